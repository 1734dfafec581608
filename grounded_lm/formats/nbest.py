"""Reads a recogniser's n-best lists, in five layouts that are told apart by their content."""

import collections
import dataclasses
import glob
import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from grounded_lm import limits
from grounded_lm.errors import UserError
from grounded_lm.formats import archives
from grounded_lm.formats.archives import Span
from grounded_lm.storage import files

_Scored = list[tuple[str, float]]


@dataclasses.dataclass(frozen=True)
class Utterance:
    id: str
    hypotheses: _Scored  # (text, score), where a higher score is better.
    reference: str | None = None
    span: Span | None = None

    @property
    def place(self) -> Span:
        """Unless something says otherwise, an utterance has a clip of its own name."""
        return self.span or Span(self.id)

    @property
    def texts(self) -> list[str]:
        """An utterance without hypotheses has the one empty transcript."""
        return [text for text, _ in self.hypotheses] or [""]

    @property
    def scores(self) -> list[float]:
        return [score for _, score in self.hypotheses] or [0.0]


def _score(value: Any, where: str) -> float:
    """Accepts ESPnet's `tensor(-3.2, device='cuda:0')`, and infinity for a lost hypothesis."""
    tensor = re.fullmatch(r"tensor\(([^,]+)(,.*)?\)", str(value).strip())
    try:
        score = float(tensor[1] if tensor else str(value))
    except ValueError:
        score = math.nan
    if math.isnan(score):
        raise UserError(f"{where}: the score {value!r} is not a number such as -3.2.")
    return score


def _hypotheses(items: Any, where: str) -> _Scored:
    if not isinstance(items, list) or not all(
        isinstance(item, dict) and isinstance(item.get("text"), str) and "score" in item
        for item in items
    ):
        raise UserError(f'{where}: expected a list of hypotheses, each with "text" and "score".')
    return [(item["text"], _score(item["score"], where)) for item in items]


def _from_object(row: Any, where: str) -> Utterance:
    if not isinstance(row, dict) or row.get("id") is None or "hypotheses" not in row:
        raise UserError(f'{where}: expected an object with "id" and "hypotheses".')
    clip = row.get("clip")
    span = None if clip is None else Span.parse(str(clip), row.get("start"), row.get("end"), where)
    hypotheses = _hypotheses(row["hypotheses"] or [], where)
    return Utterance(str(row["id"]), hypotheses, archives.text_at(row, "reference", where), span)


def _mlm_scoring(path: str) -> Iterator[Utterance]:
    content = files.read_json(path)
    for id, entry in content.items():
        where = f"{path}, utterance {id!r}"
        if not isinstance(entry, dict):
            raise UserError(
                f'{where}: expected "hyp_1", "hyp_2" and so on. If this is JSON Lines, give each '
                'utterance one line, with "id" and "hypotheses".'
            )
        ranks = sorted((key for key in entry if key != "ref"), key=lambda key: (len(key), key))
        items = [entry[key] for key in ranks if key.startswith("hyp_")]
        if ranks and not items:
            raise UserError(f'{where}: expected "hyp_1", "hyp_2" and so on, not {ranks[0]!r}.')
        yield Utterance(id, _hypotheses(items, where), archives.text_at(entry, "ref", where))


def _nemo(path: str, manifest: str | None) -> Iterator[Utterance]:
    rows = []
    for where, line in archives.lines(path):
        text, tab, score = line.rstrip().rpartition("\t")
        if not tab:
            raise UserError(f"{where}: expected JSON, or NeMo's text, tab and score.")
        rows.append((text, _score(score, where)))
    if manifest is None:
        raise UserError(f"{path} has NeMo's layout, which names no utterances. Give its manifest.")
    ids = list(archives.read_references(manifest))
    if len(rows) % len(ids):
        raise UserError(
            f"the {len(rows):,} rows of {path} do not divide evenly among the {len(ids):,} "
            f"utterances of {manifest}. Give the manifest that was decoded."
        )
    size = len(rows) // len(ids)
    for index, id in enumerate(ids):
        yield Utterance(id, rows[index * size : (index + 1) * size])


def _scored_archive(folder: str, scales: dict[str, float]) -> Iterator[tuple[str, str, float]]:
    """Yields each key of the archive `text` with its text and its sum of scaled scores."""
    texts = archives.read_archive(os.path.join(folder, "text"))
    scores = {name: archives.read_archive(os.path.join(folder, name)) for name in scales}
    for name, archive in scores.items():
        if odd := texts.keys() ^ archive.keys():
            raise UserError(f"{folder}: only one of text and {name} has the key {min(odd)!r}.")
    for key, (text, _) in texts.items():
        yield key, text, sum(scale * _score(*scores[name][key]) for name, scale in scales.items())


def _espnet(ranks: list[str]) -> Iterator[tuple[str, int, str, float]]:
    for folder in ranks:
        rank = int(os.path.basename(folder).removesuffix("best_recog"))
        for key, text, score in _scored_archive(folder, {"score": 1.0}):
            yield key, rank, text, score


def _kaldi(folder: str, acoustic_scale: float) -> Iterator[tuple[str, int, str, float]]:
    costs = {"ac_cost": -acoustic_scale, "lm_cost": -1.0}
    scales = {n: scale for n, scale in costs.items() if files.exists(os.path.join(folder, n))}
    if not scales:
        raise UserError(
            f"{folder} holds neither Kaldi's text with ac_cost and lm_cost, nor ESPnet's "
            "1best_recog."
        )
    for key, text, score in _scored_archive(folder, scales):
        id, _, rank = key.rpartition("-")
        if not id or not rank.isdecimal():
            raise UserError(f"{folder}/text: the key {key!r} is not of the form UTTERANCE-N.")
        yield id, int(rank), text, score


def _folder(path: str, acoustic_scale: float) -> Iterator[Utterance]:
    # ESPnet's parallel jobs each write a folder output.N.
    found = glob.glob(os.path.join(glob.escape(path), "**", "*best_recog"), recursive=True)
    ranks = sorted(f for f in found if re.fullmatch(r"\d+best_recog", os.path.basename(f)))
    lists: dict[str, dict[int, tuple[str, float]]] = collections.defaultdict(dict)
    for id, rank, text, score in _espnet(ranks) if ranks else _kaldi(path, acoustic_scale):
        if rank in lists[id]:
            raise UserError(f"{path} has hypothesis {rank} of {id!r} twice. Give one decoding.")
        lists[id][rank] = (text, score)
    for id, ranked in lists.items():
        yield Utterance(id, [ranked[rank] for rank in sorted(ranked)])


def _utterances(path: str, references: str | None, acoustic_scale: float) -> Iterable[Utterance]:
    if os.path.isdir(path):
        return _folder(path, acoustic_scale)
    first = archives.first_line(path)
    if not first.startswith(("{", "[{")) and first != "[":
        return _nemo(path, references)
    if first.startswith("{") and not re.search(r'"hypotheses"\s*:', first):
        return _mlm_scoring(path)
    return (_from_object(row, where) for where, row in archives.json_objects(path))


def read(path: str, references: str | None = None, acoustic_scale: float = 1.0) -> list[Utterance]:
    """Reads lists in their given order. Follow with `best_first`.

    `references` is a Kaldi text archive or a NeMo manifest. An utterance that only it names gets
    an empty list, so that its words count as deleted.
    """
    utterances: dict[str, Utterance] = {}
    for utterance in _utterances(path, references, acoustic_scale):
        if utterances.setdefault(utterance.id, utterance) is not utterance:
            raise UserError(f"{path} lists the utterance {utterance.id!r} twice.")
        if len(utterance.hypotheses) > limits.MAX_HYPOTHESES:
            raise UserError(
                f"{path}: {utterance.id!r} has {len(utterance.hypotheses):,} hypotheses. "
                f"Keep the best {limits.MAX_HYPOTHESES:,}."
            )
    if not utterances:
        raise UserError(f"{path} holds no n-best lists.")
    if references:
        truths = archives.read_references(references)
        if not truths.keys() & utterances.keys():
            raise UserError(f"{references} has none of the utterance ids of {path}.")
        for id, text in truths.items():
            utterance = utterances.get(id, Utterance(id, []))
            utterances[id] = dataclasses.replace(utterance, reference=text)
    return list(utterances.values())


def best_first(utterance: Utterance, costs: bool = False) -> Utterance:
    """Sorts by score, keeps the best of duplicates and drops hypotheses with an infinite score."""
    scored = [(" ".join(t.split()), -s if costs else s) for t, s in utterance.hypotheses]
    best: dict[str, float] = {}
    for text, score in sorted(scored, key=lambda pair: -pair[1]):
        if math.isfinite(score):
            best.setdefault(text, score)
    return dataclasses.replace(utterance, hypotheses=list(best.items()))
