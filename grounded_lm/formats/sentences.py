"""The sentences that `score` is given in a file."""

from collections.abc import Mapping

from grounded_lm.errors import UserError
from grounded_lm.formats import columns as column_names
from grounded_lm.formats import (
    delimited,
    json_rows,
    manifest,
    subtitle_formats,
    subtitles,
    suffixes,
    transcripts,
)
from grounded_lm.formats.rows import Source
from grounded_lm.formats.tables import Table

_SCHEMA = column_names.Schema(
    fields={"text": [column_names.TEXT]}, required=[["text"]], numbered=["text"]
)


def _is_one_column(source: Source) -> bool:
    """Whether a CSV or TSV file is a list of sentences without a header."""
    if source.suffix not in suffixes.DELIMITED_SUFFIXES or source.columns:
        return False
    if delimited.find_header(source, manifest.SCHEMA):
        return False
    layout = delimited.Layout("," if source.suffix == ".csv" else "\t", ["1"])
    return all(
        len(cells) == 1 and ";" not in cells[0] for _, cells in delimited.cells(source, layout)
    )


def _is_transcript(source: Source) -> bool:
    if source.suffix == ".json":
        return transcripts.is_recogniser_json(json_rows.document(source))
    return subtitle_formats.is_subtitle_file(source)


def read(path: str, columns: str | Mapping[str, str] | None = None) -> list[tuple[str, str]]:
    """Each sentence after its place: the lines of a text, a table's texts, or subtitles' cues."""
    source = Source(path, columns=column_names.parse(columns))
    if _is_one_column(source):
        source = Source(path, columns={"text": "1"})
    if source.suffix in suffixes.OTHER_SUBTITLES:
        raise UserError(f"{subtitles.not_read(path)}.")
    is_table = source.suffix in (*suffixes.TABLE_SUFFIXES, *suffixes.WORKBOOK_SUFFIXES, ".trn")
    if _is_transcript(source):
        return [(f"{path}, at {cue.start:g} s", cue.text) for cue in subtitles.read_file(source)]
    if not is_table and not source.columns:
        return [(f"{path}, line {n}", line.strip()) for n, line in source.filled_lines()]
    found = []
    for record in Table(source, _SCHEMA):
        found += [(record.where, text) for text in record.strings("text") if text]
    return found
