"""Manifests (JSON Lines, a JSON list, CSV or TSV) and plain text."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import rows, tables
from grounded_lm.formats.rows import Row, Source
from grounded_lm.storage import files

# Each field's spellings. Where a manifest has several, the earliest here is the one that counts.
_FIELDS = {
    "id": "id clip_id segment_id utterance_id image image_id",
    "texts": "texts text captions caption sentences sentence transcript transcription description",
    "video": "video video_path video_file video_name file filename file_name path clip video_id",
    "features": "features feature features_path feature_path features_file feature_file",
    "start": "start start_time start_s start_sec start_seconds begin",
    "end": "end end_time end_s end_sec end_seconds stop stop_time",
    "duration": "duration",
    "split": "split subset set",
    "source_id": "source_id",
    "word_times": "word_times",
}
_PLACEHOLDERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")


@functools.lru_cache(maxsize=64)
def fields(columns: tuple[str, ...]) -> dict[str, str]:
    """The column that supplies each field."""
    named = {tables.column_name(column): column for column in columns}
    found = {
        f: [named[n] for n in names.replace("_", "").split() if n in named]
        for f, names in _FIELDS.items()
    }
    return {field: matches[0] for field, matches in found.items() if matches}


def find_header(source: Source) -> tables.Header | None:
    return tables.find_header(source, lambda columns: "texts" in fields(tuple(columns)))


def _string(value: Any, field: str, where: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | None):
        raise UserError(f"{where}: {field} must be a string, not {value!r:.40}.")
    return "" if value is None else str(value).strip()


def _time(value: Any, where: str, decimal_comma: bool) -> float | None:
    if value is None or not str(value).strip():
        return None
    if not decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", str(value)):
        raise UserError(
            f"{where}: the comma in the time {value!r} may mark decimals or thousands. "
            "Write decimals with a point, and thousands with nothing."
        )
    return rows.seconds(value, where)


def _list(value: Any, where: str) -> Any:
    """A table's cell holds a list as JSON."""
    if isinstance(value, str) and re.fullmatch(r'\[\s*["\d[].*["\d\]]\s*\]', value, re.DOTALL):
        return files.parse_json(value, f"{where}, the list in a cell")
    return value


def _word_times(value: Any, texts: Sequence[str], where: str) -> list[list[float]]:
    if not value:
        return []
    lists = value if isinstance(value, list) and isinstance(value[0], list) else [value]
    if len(lists) != len(texts) or not all(
        isinstance(times, list) and len(times) in (0, len(text.split()))
        for times, text in zip(lists, texts, strict=True)
    ):
        raise UserError(f"{where}: word_times must list one time for each word of each text.")
    return [[rows.seconds(time, where) for time in times] for times in lists]


def _row(entry: Mapping[str, Any], where: str, default_id: str, decimal_comma: bool) -> Row:
    columns = fields(tuple(entry))
    if "texts" not in columns:
        raise UserError(
            f"{where}: there is no text or texts, only {', '.join(entry) or 'nothing'}."
        )
    values = {field: entry[column] for field, column in columns.items()}
    texts = values["texts"]
    if columns["texts"].lower().endswith("s"):
        texts = _list(texts, where)
    texts = [_string(t, "a text", where) for t in (texts if isinstance(texts, list) else [texts])]
    name, video, features, split, source_id = (
        _string(values.get(field), field, where)
        for field in ("id", "video", "features", "split", "source_id")
    )
    span = [values.get(field) for field in ("start", "end", "duration")]
    # Beside a real time, "n/a" stands for a time that was lost, and not for the video's edge.
    if all(str(value).strip().lower() in _PLACEHOLDERS for value in span[:2]):
        span = [None] * 3
    start, end, duration = (_time(value, where, decimal_comma) for value in span)
    if end is None and start is not None and duration is not None:
        end = round(start + duration, 6)
    start = start or 0.0
    if end is not None and end < start:
        raise UserError(f"{where}: the end ({end:g} s) is before the start ({start:g} s).")
    media = (features or video).replace("\\", "/")
    if not name:
        name = rows.segment_id(media, start, end) if media else default_id
    elif not media:
        source_id = source_id or name
    times = _word_times(_list(values.get("word_times"), where), texts, where)
    split = rows.split_name(split, where)
    return Row(where, name, texts, media, start, end, split, source_id, times)


def _note_ignored(source: Source, columns: Iterable[str]) -> None:
    columns = tuple(columns)
    if ignored := [c for c in columns if c and c not in fields(columns).values()]:
        source.note(f"{source.path}: ignoring {', '.join(ignored)}.")


def _entries(source: Source) -> Iterator[tuple[str, Any]]:
    first = next(source.numbered(), ("", ""))[1].lstrip()
    if first.startswith("[") and source.suffix not in (".csv", ".tsv"):
        for number, entry in enumerate(source.json, 1):
            yield f"{source.path}, entry {number}", entry
    elif first.startswith("{") or source.suffix in (".jsonl", ".ndjson"):
        for number, line in enumerate(source.lines(), 1):
            if line.strip():
                yield f"{source.path}, line {number}", files.parse_json(line, source.path, number)
    elif header := find_header(source):
        yield from tables.read(source, header)
    elif first:
        raise UserError(
            f"{source.path} has no header with a column called text or caption. Add a first line "
            "such as video,start,end,text. For plain sentences, give --format=text."
        )


def read(source: Source) -> Iterator[Row]:
    header = find_header(source) if source.suffix not in (".json", ".jsonl") else None
    decimal_comma = header is not None and header.separator == ";"
    prefix = os.path.basename(source.path)
    for number, (where, entry) in enumerate(_entries(source), 1):
        if not isinstance(entry, dict):
            raise UserError(f'{where}: a row must be an object, such as {{"text": "a cat"}}.')
        if number == 1:
            _note_ignored(source, entry)
        yield _row(entry, where, f"{prefix}:{number}", decimal_comma)


def read_text(source: Source) -> Iterator[Row]:
    """One text on each line. Lines without a letter or digit are skipped like blank ones."""
    prefix = os.path.basename(source.path)
    for number, line in enumerate(source.lines(), 1):
        if rows.has_words(line):
            yield Row(f"{source.path}, line {number}", f"{prefix}:{number}", [line.strip()])
