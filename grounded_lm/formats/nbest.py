"""A recogniser's n-best lists, in layouts that are told apart by their content."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import archives, columns, json_rows, records, rows, suffixes, transcripts
from grounded_lm.formats.archives import Scored
from grounded_lm.formats.records import Record
from grounded_lm.formats.rows import Source
from grounded_lm.formats.tables import Table
from grounded_lm.formats.times import Span

ID = ("id", "utterance_id utt_id utterance utt", "segment_id key name")
RECORDING = ("clip", f"recording recording_id {columns.VIDEO}", "video_id")
REFERENCE = "reference ref reference_text ref_text ground_truth"
_TEXT = ("hypothesis hyp", "text transcript transcription sentence", "lexical")
_SCORE = ("score scores", "log_prob log_probability", "confidence")

# A row is a whole list, or one hypothesis.
_SCHEMA = columns.Schema(
    fields={
        "hypotheses": ["hypotheses alternatives nbest"],
        "text": _TEXT,
        "score": _SCORE,
        "id": ID,
        "reference": [REFERENCE],
        "video": RECORDING,
        **columns.TIMES,
    },
    required=[["hypotheses", "text"], ["hypotheses", "score"]],
    order=["text", "score"],
)
_HYPOTHESIS = columns.Schema(
    fields={"text": _TEXT, "score": _SCORE, "words": ["words", "result"]},
    required=[["text"], ["score"]],
)


@dataclasses.dataclass(frozen=True)
class Utterance:
    id: str
    hypotheses: Scored  # (text, score), where a higher score is better.
    reference: str | None = None
    span: Span | None = None
    # By a hypothesis's text: the second of the recording at which each of `text.split()` starts.
    word_times: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)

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


def span_of(record: Record, recording: str) -> Span:
    start, end = record.span()
    if start == end:
        raise UserError(f"{record.where}: {start:g} to {end:g} is not a span. Give it a length.")
    return Span(recording, start, end)


class _ListReader:
    """Reads the lists in one file. Word times stay in the texts, as stamps."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._is_delimited = False
        self._matches: dict[tuple[str, ...], dict[str, list[columns.Column]]] = {}

    def _record(self, item: dict[str, Any], where: str) -> Record:
        names = tuple(item)
        if names not in self._matches:
            source = self._source
            self._matches[names] = columns.match(_HYPOTHESIS, names, source.columns, where)
            if source.usage:
                source.usage.add(
                    f"a hypothesis in {source.path}", _HYPOTHESIS, names, source.columns
                )
        return Record(where, list(item.values()), self._matches[names])

    def hypotheses(self, items: Any, scores: Any, where: str) -> Scored:
        """Each item is an object, a pair of text and score, or a text with a place in `scores`."""
        if isinstance(items, list) and isinstance(scores, list) and len(items) == len(scores):
            items = [[item, score] for item, score in zip(items, scores, strict=True)]
        found = []
        for item in items if isinstance(items, list) else [items]:
            if isinstance(item, list) and len(item) == 2:
                item = {"text": item[0], "score": item[1]}
            if not isinstance(item, dict):
                raise UserError(
                    f'{where}: expected a list of hypotheses, each with "text" and "score".'
                )
            record = self._record(item, where)
            text = transcripts.stamped(record.string("text"), record.value("words"), where)
            found.append((text, archives.score(record.value("score"), where)))
        return found

    def _utterance(self, record: Record, id: str, hypotheses: Scored) -> Utterance:
        reference = None if record.value("reference") is None else record.string("reference")
        if reference == "" and self._is_delimited:
            reference = None  # An empty cell, where JSON can tell "" from null.
        recording = record.string("video")
        span = span_of(record, recording or id) if recording or record.has_times() else None
        return Utterance(id, hypotheses, reference, span)

    def _whole_lists(self, table: Table) -> Iterator[Utterance]:
        """Without ids, as from Vosk, the lists are named after their file."""
        for number, record in enumerate(table, 1):
            id = record.string("id")
            if not id and "id" in table.columns:
                raise UserError(f'{record.where}: expected an "id" for these hypotheses.')
            if not id:
                id = self._source.stem if number == 1 else f"{self._source.stem}~{number}"
            if "hypotheses" not in record.columns:
                raise UserError(f'{record.where}: expected a list of "hypotheses".')
            items = records.as_list(record.value("hypotheses")) or []
            found = self.hypotheses(items, records.as_list(record.value("score")), record.where)
            yield self._utterance(record, id, found)

    def _single_hypotheses(self, table: Table) -> Iterator[Utterance]:
        """Rows that share an id are one list. Without ids, as from NeMo, all are one, unnamed."""
        lists: dict[str, Utterance] = {}
        for record in table:
            id = record.string("id")
            if not id and "id" in table.columns:
                raise UserError(f"{record.where}: the id is blank. Give each row its id.")
            if id not in lists:
                lists[id] = self._utterance(record, id, [])
            value = record.value("score")
            if record.decimal_comma:
                value = value.replace(",", ".")
            lists[id].hypotheses.append(
                (record.string("text"), archives.score(value, record.where))
            )
        yield from lists.values()

    def _mlm_scoring(self, content: Any) -> Iterator[Utterance]:
        """Each id maps to hyp_1, hyp_2 and so on, or simply to its list."""
        for id, entry in content.items():
            where = f"{self._source.path}, utterance {id!r}"
            if isinstance(entry, list):
                yield Utterance(id, self.hypotheses(entry, None, where))
                continue
            ranks = [key for key in entry if key.startswith("hyp_")]
            ranks.sort(key=lambda key: (len(key), key))
            reference = entry.get("ref")
            if (not ranks and entry.keys() - {"ref"}) or not isinstance(reference, str | None):
                raise UserError(
                    f'{where}: expected "hyp_1", "hyp_2" and so on, and a "ref" string.'
                )
            items = [entry[key] for key in ranks]
            yield Utterance(id, self.hypotheses(items, None, where), reference)

    def read(self) -> Iterator[Utterance]:
        source = self._source
        is_json = source.suffix not in suffixes.PARQUET_SUFFIXES and json_rows.is_json(source)
        content = json_rows.document(source) if is_json else None
        if _maps_ids(content, source):
            return self._mlm_scoring(content)
        table = Table(source, _SCHEMA)
        self._is_delimited = table.layout is not None
        table.check_columns()
        if "video" in table.columns:
            table.require_known_times()
        if "hypotheses" in table.columns:
            return self._whole_lists(table)
        return self._single_hypotheses(table)


def _maps_ids(content: Any, source: Source) -> bool:
    if not isinstance(content, dict) or not content or content.keys() == {"results"}:
        return False
    if columns.candidates(_SCHEMA, list(content), source.columns):
        return False
    return all(isinstance(entry, dict | list) for entry in content.values())


def read(source: Source, acoustic_scale: float = 1.0, costs: bool = False) -> list[Utterance]:
    """The lists as they are written. NeMo's rows come as one list with the id ""."""
    if not source.is_folder:
        if source.suffix not in suffixes.PARQUET_SUFFIXES and not source.head:
            raise UserError(f"{source.path} is empty.")
        return list(_ListReader(source).read())
    lists = archives.read_lists(source, acoustic_scale, costs)
    if lists:
        return [Utterance(id, hypotheses) for id, hypotheses in lists.items()]
    paths = [path for path in source.contents if rows.suffix(path) in suffixes.JSON_SUFFIXES]
    if not paths:
        raise UserError(
            f"{source.path} holds neither Kaldi's text with ac_cost and lm_cost, nor ESPnet's "
            "1best_recog, nor JSON files."
        )
    return list(itertools.chain.from_iterable(read(source.at(path)) for path in paths))
