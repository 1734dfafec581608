"""The small files that go with n-best lists: Kaldi archives, references and segments."""

import collections
import math
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from grounded_lm.errors import UserError
from grounded_lm.storage import files


class Span(NamedTuple):
    """Where an utterance was spoken, in seconds from the start of a recording or clip."""

    recording: str
    start: float = 0.0
    end: float | None = None

    @classmethod
    def parse(cls, recording: str, start: Any, end: Any, where: str) -> "Span":
        """As in Kaldi, an end of -1 is the end of the recording."""
        try:
            first, last = float(start or 0), -1.0 if end is None else float(end)
        except (TypeError, ValueError):
            first = last = math.nan
        if not (0 <= first < math.inf and (last == -1 or first < last < math.inf)):
            raise UserError(
                f"{where}: {start} to {end} is not a span. Give seconds such as 1.5, start first."
            )
        return cls(recording, first, None if last == -1 else last)


def lines(path: str) -> Iterator[tuple[str, str]]:
    """Yields each line that is not blank, after the words that locate it in a message."""
    for number, line in enumerate(files.read_lines(path), 1):
        if line.strip():
            yield f"{path}, line {number}", line


def first_line(path: str) -> str:
    for _, line in lines(path):
        return line.strip()
    raise UserError(f"{path} is empty.")


def json_objects(path: str) -> Iterator[tuple[str, Any]]:
    """Yields the items of JSON Lines or of one JSON array, each after its location."""
    if first_line(path).startswith("["):
        for number, item in enumerate(files.read_json(path), 1):
            yield f"{path}, item {number}", item
        return
    for number, line in enumerate(files.read_lines(path), 1):
        if line.strip():
            yield f"{path}, line {number}", files.parse_json(line, path, number)


def text_at(row: Mapping[str, Any], key: str, where: str) -> str | None:
    value = row.get(key)
    if value is not None and not isinstance(value, str):
        raise UserError(f'{where}: "{key}" must be a string.')
    return value


def read_archive(path: str) -> dict[str, tuple[str, str]]:
    """Maps the first word of each line to the rest of it and its location."""
    entries: dict[str, tuple[str, str]] = {}
    for where, line in lines(path):
        key, *rest = line.split(maxsplit=1)
        if key in entries:
            raise UserError(f"{where}: the key {key!r} is already at {entries[key][1]}.")
        entries[key] = ("".join(rest).strip(), where)
    return entries


def read_references(path: str) -> dict[str, str | None]:
    """Reads a Kaldi text archive or a NeMo manifest, in order."""
    if not first_line(path).startswith("{"):
        return {key: text for key, (text, _) in read_archive(path).items()}
    references: dict[str, str | None] = {}
    seen: collections.Counter[str] = collections.Counter()
    for where, row in json_objects(path):
        if not isinstance(row, dict) or not row.keys() & {"id", "audio_filepath"}:
            raise UserError(f'{where}: expected an object with "audio_filepath" or "id".')
        name = str(row["id"] if "id" in row else pathlib.PurePath(str(row["audio_filepath"])).stem)
        seen[name] += 1  # Utterances at different offsets share one audio file.
        id = name if seen[name] == 1 else f"{name}~{seen[name]}"
        references[id] = text_at(row, "text", where)
    return references


def read_segments(path: str) -> dict[str, Span]:
    """Reads lines of `utterance recording [start end]`."""
    spans = {}
    for key, (rest, where) in read_archive(path).items():
        fields = rest.split()
        if len(fields) not in (1, 3):
            raise UserError(
                f"{where}: expected UTTERANCE RECORDING START END, separated by spaces or tabs."
            )
        start, end = fields[1:] or (None, None)
        spans[key] = Span.parse(fields[0], start, end, where)
    if not spans:
        raise UserError(f"{path} is empty.")
    return spans
