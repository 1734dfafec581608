"""Manifests, which are tables of texts with their videos and times, and plain text."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import columns, records, rows, split_names, times
from grounded_lm.formats.records import Record
from grounded_lm.formats.rows import Row, Source
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.formats.tables import Table

SCHEMA = columns.Schema(
    fields={
        "text": [columns.TEXT],
        "video": [columns.VIDEO, "clip", "video_id"],
        "features": ["features feature features_path feature_path features_file feature_file"],
        **columns.TIMES,
        "id": ["id", "clip_id", "segment_id", "utterance_id", "image", "image_id"],
        "split": ["split", "subset", "set"],
        "source_id": ["source_id"],
        "word_times": ["word_times"],
        "word_offsets": ["word_offsets"],
    },
    required=[["text"]],
    numbered=["text"],
    also_chosen_as={"text": "texts"},
)


def names_media(table: Table) -> bool:
    return "video" in table.columns or "features" in table.columns


def _for_each_text(record: Record, field: str, texts: Sequence[str]) -> list[list[Any]]:
    """A list for each text. A row with one text may give its list alone."""
    value = records.as_list(record.value(field))
    if not value or value != value:  # NaN, which data frames write for a missing value.
        return []
    lists = value if isinstance(value, list) and isinstance(value[0], list) else [value]
    if len(lists) != len(texts) or not all(isinstance(item, list) for item in lists):
        raise UserError(f"{record.where}: {field} must list one number for each word of each text.")
    return lists


def _with_word_times(row: Row, record: Record) -> Row:
    starts = _for_each_text(record, "word_times", row.texts)
    if not starts:
        return row
    offsets = _for_each_text(record, "word_offsets", row.texts)
    word_times = []
    for index, text in enumerate(row.texts):
        cuts = offsets[index] if offsets else []
        inside = all(isinstance(cut, int) and 0 <= cut < len(text) for cut in cuts)
        if cuts and not (inside and cuts == sorted(set(cuts)) and text == " ".join(text.split())):
            raise UserError(
                f"{row.where}: word_offsets must be rising positions in a text with single spaces."
            )
        if len(starts[index]) not in (0, len(rows.timed_words(text, cuts))):
            raise UserError(
                f"{row.where}: word_times must list one time for each word of each text."
            )
        word_times.append([times.seconds(time, row.where) for time in starts[index]])
    return row._replace(word_times=word_times, word_offsets=offsets)


def _fill_down(row: Row, above: Row, table: Table) -> Row:
    """A spreadsheet saves merged cells as one value with blanks below it."""
    field = "video" if "video" in table.columns else "features"
    column = table.columns[field][0]
    if column.option == "optional":
        return row
    timed = bool(row.start) or row.end is not None
    if column.option != "fill":
        if not table.layout:
            return row  # Only a spreadsheet has merged cells.
        if not timed:
            raise UserError(
                f"{row.where}: {column.name!r} is blank. If the row belongs to the video above it, "
                f"as with merged cells, give --columns={field}={column.name}:fill. If it has no "
                f"video, give --columns={field}={column.name}:optional."
            )
    if not timed:
        row = row._replace(id=row.id or above.id, start=above.start, end=above.end)
    return row._replace(
        media=above.media,
        split=row.split or above.split,
        source_id=row.source_id or above.source_id,
    )


def _row(record: Record) -> Row:
    media = record.string("features") or record.string("video")
    start, end = record.span()
    row = Row(
        where=record.where,
        id=record.string("id"),
        texts=record.strings("text"),
        media=media.replace("\\", "/"),
        start=start,
        end=end,
        split=split_names.in_cell(record.string("split"), record.where),
        source_id=record.string("source_id"),
    )
    return _with_word_times(row, record) if "word_times" in record.columns else row


def _check(table: Table) -> None:
    table.check_columns()
    # Without media or ids to find it by, times change nothing.
    if names_media(table) or "id" in table.columns:
        table.require_known_times()
    ignored = table.unused()
    if not names_media(table) and not table.is_chosen("video"):
        for name, values in ignored.items():
            if rows.suffix(str(values[0])) in VIDEO_SUFFIXES:
                raise UserError(
                    f"{table.source.path}: the column {name!r} seems to name videos. Give "
                    f"--columns=video={name}, or --columns=video= to read the texts alone."
                )
    if ignored:
        table.source.note(f"{table.source.path}: ignoring {columns.listed(list(ignored))}.")


def read(source: Source) -> Iterator[Row]:
    table = Table(source, SCHEMA)
    _check(table)
    prefix = os.path.basename(source.path)
    above = None
    filled = 0
    for number, record in enumerate(table, 1):
        row = _row(record)
        if above and not row.media and any(row.texts):
            row = _fill_down(row, above, table)
            filled += bool(row.media)
        if row.media:
            above = row
            if not row.id:
                row = row._replace(id=rows.segment_id(row.media, row.start, row.end))
        elif row.id:
            row = row._replace(source_id=row.source_id or row.id)
        elif any(row.texts):
            row = row._replace(id=f"{prefix}:{number}")
        else:
            continue
        yield row
    if filled:
        source.note(f"{source.path}: a blank video takes the one above it ({filled:,} rows).")


def read_text(source: Source) -> Iterator[Row]:
    """One text on each line. Lines without a letter or digit are skipped like blank ones."""
    prefix = os.path.basename(source.path)
    for number, line in enumerate(source.lines(), 1):
        if rows.has_words(line):
            yield Row(f"{source.path}, line {number}", f"{prefix}:{number}", [line.strip()])
