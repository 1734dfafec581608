"""The n-best lists in Kaldi's and ESPnet's folders of parallel text archives."""

import collections
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import delimited
from grounded_lm.formats.rows import Source
from grounded_lm.storage import files

_LAYOUT = delimited.Layout(delimited.SPACES, ["key", "value"])
_ESPNET_RANK = re.compile(r"(\d+)best_recog")
_TENSOR = re.compile(r"tensor\(([^,]+)(,.*)?\)")  # As in tensor(-3.2, device='cuda:0').

Scored = list[tuple[str, float]]
_Ranked = Iterator[tuple[str, int, str, float]]  # Utterance, rank, text and score.


def score(value: Any, where: str) -> float:
    """A first-pass score. It is infinite for a hypothesis that was lost."""
    text = str(value).strip().replace("\u2212", "-")
    tensor = _TENSOR.fullmatch(text)
    try:
        number = float(tensor[1] if tensor else text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise UserError(f"{where}: the score {value!r:.40} is not a number such as -3.2.")
    return number


def _archive(path: str) -> dict[str, tuple[str, str]]:
    """Maps the first word of each line to the rest of it and its place."""
    entries: dict[str, tuple[str, str]] = {}
    for number, (key, *rest) in delimited.cells(Source(path), _LAYOUT):
        where = f"{path}, line {number}"
        if key in entries:
            raise UserError(f"{where}: the key {key!r} is already at {entries[key][1]}.")
        entries[key] = ("".join(rest), where)
    return entries


def _scored(folder: str, scales: Mapping[str, float]) -> Iterator[tuple[str, str, float]]:
    """Each key of the archive `text`, with its text and its sum of scaled scores."""
    texts = _archive(f"{folder}/text")
    totals = dict.fromkeys(texts, 0.0)
    for name, scale in scales.items():
        scores = _archive(f"{folder}/{name}")
        unpaired = texts.keys() ^ scores.keys()
        if unpaired:
            raise UserError(f"{folder}: only one of text and {name} has the key {min(unpaired)!r}.")
        for key, (value, where) in scores.items():
            totals[key] += scale * score(value, where)
    for key, (text, _) in texts.items():
        yield key, text, totals[key]


def _espnet(folders: Sequence[str]) -> _Ranked:
    for folder in folders:
        rank = int(os.path.basename(folder).removesuffix("best_recog"))
        for key, text, total in _scored(folder, {"score": 1.0}):
            yield key, rank, text, total


def _kaldi(folder: str, scales: Mapping[str, float]) -> _Ranked:
    for key, text, total in _scored(folder, scales):
        id, _, rank = key.rpartition("-")
        if not id or not rank.isdecimal():
            raise UserError(f"{folder}/text: the key {key!r} is not of the form UTTERANCE-N.")
        yield id, int(rank), text, total


def _ranked(paths: Sequence[str], acoustic_scale: float, costs: bool) -> _Ranked:
    """Parallel jobs each write a folder, such as output.1 or archives.1."""
    names = collections.defaultdict(set)
    for path in paths:
        names[os.path.dirname(path)].add(os.path.basename(path))
    espnet = [folder for folder in names if _ESPNET_RANK.fullmatch(os.path.basename(folder))]
    if espnet:
        yield from _espnet(espnet)
        return
    for folder in names:
        scales = {"ac_cost": -acoustic_scale, "lm_cost": -1.0}
        scales = {name: scale for name, scale in scales.items() if name in names[folder]}
        if scales and costs:
            raise UserError(f"{folder} is Kaldi's, and is read as costs anyway. Leave out --costs.")
        if scales:
            yield from _kaldi(folder, scales)


def read_lists(source: Source, acoustic_scale: float, costs: bool) -> dict[str, Scored]:
    """Each utterance's hypotheses by rank, or nothing if this is no such folder."""
    lists: dict[str, dict[int, tuple[str, float]]] = collections.defaultdict(dict)
    for id, rank, text, total in _ranked(source.contents, acoustic_scale, costs):
        # A recipe may keep both the jobs' own files and their merged copy.
        if lists[id].setdefault(rank, (text, total)) != (text, total):
            raise UserError(
                f"{source.path} has hypothesis {rank} of {id!r} twice. Give one decoding."
            )
    return {id: [ranked[rank] for rank in sorted(ranked)] for id, ranked in lists.items()}


def read_symbols(source: Source) -> dict[str, str]:
    """The word for each number in Kaldi's words.txt, if the folder has one."""
    path = f"{source.path}/words.txt"
    if not source.is_folder or not files.is_file(path):
        return {}
    return {number: word for word, (number, _) in _archive(path).items()}
