"""The predictions and references of `metrics`, from any table, matched clip by clip."""

import collections
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from grounded_lm.errors import UserError
from grounded_lm.formats import columns, cues, media, records, rows
from grounded_lm.formats.rows import Source
from grounded_lm.formats.tables import Table

_PREDICTION = (
    "prediction predictions pred pred_text pred_caption predicted predicted_caption "
    "generated generated_caption hypothesis hyp candidate output"
)
_REFERENCE = (
    "reference references ref refs reference_caption reference_captions ground_truth "
    "ground_truths ground_truth_caption gt gts gt_caption gt_captions gold target"
)
# What scripts put between the references that they join into one cell.
_JOINING_MARKS = ("|", ";", "\n", "\t", "##", "<sep>", "[SEP]", " / ")
# The fields that may name a clip, in the order in which they are tried.
_KEYS = {
    "clip": ["image_id", "video_id", "clip_id", "clip"],
    "video": [columns.VIDEO],
    "id": ["id", "key name image"],
}


def _schema(role: str, names: str) -> columns.Schema:
    return columns.Schema(
        fields={role: [names, columns.TEXT], **_KEYS, **columns.TIMES},
        required=[["id", "clip", "video"], [role]],
        numbered=["reference"],
        also_chosen_as={role: "text"},
        order=["id", role],
        keyed=True,
    )


_SCHEMAS = {
    "prediction": _schema("prediction", _PREDICTION),
    "reference": _schema("reference", _REFERENCE),
}


class _Entry(NamedTuple):
    where: str
    names: Mapping[str, str]  # By each field of _KEYS that the table has.
    span: tuple[float, float | None]
    texts: Sequence[str]


class _File:
    def __init__(self, source: Source, role: str) -> None:
        self.table = Table(source, _SCHEMAS[role])
        keys = [key for key in _KEYS if key in self.table.columns]
        self.keys = [key for key in keys if self.table.is_chosen(key)] or keys
        self.entries = []
        for record in self.table:
            names = {key: record.string(key) for key in self.keys}
            if not any(names.values()):
                raise UserError(f"{record.where}: the id is blank. Give each row its id.")
            texts = record.strings(role)
            self.entries.append(_Entry(record.where, names, record.span(), texts))
        layout = self.table.layout
        if layout and not layout.header_line and not self.table.is_chosen(role):
            self._require_ids_first()

    def _require_ids_first(self) -> None:
        texts = itertools.chain.from_iterable(entry.texts for entry in self.entries)
        if all(" " in name for name in self.names("id")) and not any(" " in t for t in texts):
            raise UserError(
                f"{self.table.source.path} seems to have its captions first and its ids second. "
                "Give --columns=text=1,id=2, or --columns=id=1,text=2 if it does not."
            )

    def names(self, key: str) -> list[str]:
        return [entry.names[key] for entry in self.entries]

    def ids(self, key: str, short: Mapping[str, str]) -> list[str]:
        """Segments of one video differ by their times. A video with one segment needs none."""
        names = [short[name] for name in self.names(key)]
        spans = collections.defaultdict(set)
        for name, entry in zip(names, self.entries, strict=True):
            spans[name].add(entry.span)
        ids = []
        for name, entry in zip(names, self.entries, strict=True):
            ids.append(rows.segment_id(name, *entry.span) if len(spans[name]) > 1 else name)
        return ids


def _matching_ids(predictions: _File, references: _File) -> tuple[list[str], list[str]]:
    """The ids under the pair of columns that matches most.

    In a tie the order of _KEYS decides: COCO's "id" numbers captions, and may match by chance.
    """
    best: tuple[list[str], list[str]] = ([], [])
    most = -1
    for own_key, their_key in itertools.product(predictions.keys, references.keys):
        short = media.short_names(predictions.names(own_key), references.names(their_key))
        own, theirs = predictions.ids(own_key, short), references.ids(their_key, short)
        matched = len(set(own) & set(theirs) - {""})
        if matched > most:
            best, most = (own, theirs), matched
    return best


def _joining_mark(cells: Sequence[str]) -> str:
    """The mark that divides most of these texts, if any does."""
    for mark in _JOINING_MARKS:
        between_words = re.compile(rf"\w\W*{re.escape(mark)}\W*\w")
        count = sum(bool(between_words.search(cell)) for cell in cells)
        # One sentence with a semicolon shows nothing.
        if count > len(cells) / 2 and (count > 1 or mark != ";"):
            return mark
    in_brackets = [cell for cell in cells if cell.startswith("[") and cell.endswith("]")]
    if in_brackets == cells and any("," in cell for cell in cells):
        return ","  # A list without quotes, as in [a cat, a pet].
    return ""


def _require_separate_references(file: _File, references: Mapping[str, list[str]]) -> None:
    if file.table.is_chosen("reference") or any(len(texts) > 1 for texts in references.values()):
        return
    mark = _joining_mark([texts[0] for texts in references.values() if texts])
    if mark:
        raise UserError(
            f"{file.table.source.path}: most references hold {mark!r}, so each may be "
            "several. Give each its own row, or write a JSON list in the cell. If each is one, "
            f"give --columns=reference={file.table.name_of('reference')}."
        )


def _holds_sentences(cell: object) -> bool:
    value = records.as_list(cell)
    text = value[0] if isinstance(value, list) and value else value
    return isinstance(text, str) and (" " in text or cues.is_unspaced(text))


def _require_real_predictions(
    file: _File, predictions: Mapping[str, str], references: Mapping[str, list[str]]
) -> None:
    """A table of results may hold the references too, under a name such as "caption"."""
    name = file.table.name_of("prediction")
    has_neutral_name = columns.plain(name) in columns.TEXT.split()
    if file.table.is_chosen("prediction") or not has_neutral_name:
        return
    if not all(text in references.get(id, ()) for id, text in predictions.items()):
        return
    others = [other for other, cells in file.table.unused().items() if _holds_sentences(cells[0])]
    if others:
        raise UserError(
            f"{file.table.source.path}: the column {name!r} would be scored against itself, and "
            f"{columns.listed(others)} would not be read. Say which is which, as in "
            f"--columns=prediction={others[0]} or --columns=reference={others[0]}."
        )


def read(
    predictions: str, references: str, chosen: str | Mapping[str, str] | None = None
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """One prediction and any number of references for each id. `chosen` is --columns."""
    usage = columns.Usage()
    source = Source(predictions, columns=columns.parse(chosen), usage=usage)
    own, theirs = _File(source, "prediction"), _File(source.at(references), "reference")
    usage.require_all_used(source.columns)
    own_ids, their_ids = _matching_ids(own, theirs)

    guesses: dict[str, str] = {}
    for id, entry in zip(own_ids, own.entries, strict=True):
        # A table with a row for each reference repeats its prediction.
        for text in entry.texts or [""]:
            if guesses.setdefault(id, text) != text:
                raise UserError(
                    f"{entry.where}: a second prediction for {id!r}. Give one for each id."
                )
    truths: dict[str, list[str]] = collections.defaultdict(list)
    for id, entry in zip(their_ids, theirs.entries, strict=True):
        truths[id] += entry.texts
    _require_separate_references(theirs, truths)
    _require_real_predictions(own, guesses, truths)
    return guesses, dict(truths)
