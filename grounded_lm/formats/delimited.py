"""CSV and TSV as spreadsheets and scripts save them, and Kaldi's lines of spaced fields."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grounded_lm.errors import UserError
from grounded_lm.formats import columns
from grounded_lm.formats.columns import Schema
from grounded_lm.formats.rows import Source

SPACES = " "  # Stands for any run of spaces and tabs. The last cell takes the rest of the line.
_SEPARATORS = "\t,;|"
_LONGEST_HEADER = 10_000  # Characters.
_REMARK = re.compile(r"#\s|sep=.\s*$")  # A comment, or Excel's hint at the separator.
_FENCE = re.compile(r"```\w*")  # Around a table that was copied from Markdown.
_has_digit = re.compile(r"\d").search


class Layout(NamedTuple):
    separator: str
    names: Sequence[str]  # Without a header, "1", "2" and so on.
    header_line: int = 0  # 0 if there is no header.


def _split(line: str, separator: str) -> list[str]:
    line = line[:_LONGEST_HEADER]
    if separator == SPACES:
        return line.split()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_utterance(words: Sequence[str], known: int, schema: Schema, chosen: dict[str, str]) -> bool:
    """Whether a line is an id and a sentence that holds words such as "name" and "text"."""
    starts_with_id = _has_digit(words[0]) and not columns.candidates(schema, words[:1], chosen)
    return bool(starts_with_id) or len(words) > 2 * known


def find_header(source: Source, schema: Schema) -> Layout | None:
    """The line and separator that name the most fields. A title or notes may come before it."""
    chosen = {field: name for field, name in source.columns.items() if not name.isdecimal()}
    separators = _SEPARATORS + SPACES if schema.spaced else _SEPARATORS
    best, best_score = None, (False, 0)
    for number, line in source.head:
        for separator in separators:
            names = _split(line, separator)
            found = columns.candidates(schema, names, chosen)
            if schema.missing(found):
                continue
            if separator == SPACES and _is_utterance(names, len(found), schema, chosen):
                continue
            # One word alone may be a title, such as "Captions", above the real header.
            has_several_names = len(names) - names.count("") > 1
            score = (has_several_names, len(found))
            if score > best_score:
                best_score = score
                best = Layout(separator if len(names) > 1 else ",", names, number)
    return best


def _data_lines(source: Source) -> list[str]:
    lines = []
    for _, line in source.head:
        if line.strip(" \t,;") and not _REMARK.match(line) and not _FENCE.fullmatch(line.strip()):
            lines.append(line)
    return lines


def _separator(source: Source, schema: Schema) -> str:
    """The separator of a table without a known header."""
    lines = _data_lines(source)
    if schema.spaced and source.suffix != ".csv":
        filled = [line.rstrip() for line in lines if len(line.split()) > 1]
        return "\t" if filled and all("\t" in line for line in filled) else SPACES
    if any("\t" in line for line in lines):
        return "\t"
    # The first mark in a line follows an id or a path. Later ones may be part of a text.
    first_marks = re.findall(r"(?m)^[^,;|\n]*([,;|])", "\n".join(lines))
    return max(",;|", key=first_marks.count)


def _could_be_header(rows: Sequence[Sequence[str]], schema: Schema) -> bool:
    """Whether a first row names columns in words that are not all known."""
    first, *rest = rows
    cells = " ".join(first)
    if _has_digit(cells) or len(cells.split()) > 2 * len(schema.order) + 1:
        return False
    if columns.candidates(schema, first[:1], {}):
        return True
    return len(rest) > 1 and all(_has_digit(row[0]) for row in rest)


def find_layout(source: Source, schema: Schema) -> Layout:
    header = find_header(source, schema)
    if header:
        return header
    separator = _separator(source, schema)
    rows = [_split(line, separator) for line in _data_lines(source)]
    if not rows:
        raise UserError(f"{source.path} is empty.")
    numbers = []
    for field in schema.fields:
        choice = source.columns.get(schema.flag_name(field, source.columns), "")
        name, _ = columns.split_option(choice)
        if name.isdecimal():
            numbers.append(min(int(name), _LONGEST_HEADER))
    if not numbers and (not schema.order or _could_be_header(rows, schema)):
        shown = rows[0] if schema.order else max(rows[:5], key=len)
        fields = schema.order or [group[0] for group in schema.required]
        named = ",".join(f"{field}=NAME" for field in fields)
        raise UserError(
            f"{source.path} has no header with known names. It starts with the columns "
            f"{columns.listed(shown)}. Say what they hold, as in --columns={named}. "
            "If there is no header, give numbers for names, from 1."
        )
    width = max([len(schema.order), *numbers])
    if numbers and separator != SPACES:
        width = max(len(schema.order), len(rows[0]))
    return Layout(separator, [str(number) for number in range(1, width + 1)])


def _parse(source: Source, layout: Layout, quoting: bool) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(source.lines(), layout.header_line, None)
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in lines),
        delimiter=layout.separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        strict=True,
    )
    number = layout.header_line + 1
    try:
        for cells in reader:
            following = layout.header_line + reader.line_num + 1
            if following > number + 1 and _swallows_rows(cells, layout):
                raise csv.Error(f"a quote runs over the rows down to line {following - 1}")
            yield number, cells
            number = following
    except csv.Error as error:
        raise UserError(
            f"{source.path}, line {number}: {error}. Close each quoted cell, and write a quote "
            'inside one as "".'
        ) from error


def _swallows_rows(cells: Sequence[str], layout: Layout) -> bool:
    """Whether the lines of one quoted cell are really rows, between two stray quotes."""
    if not any("\n" in cell and layout.separator in cell for cell in cells):
        return False
    lines = [line for line in layout.separator.join(cells).split("\n") if line]
    if layout.separator == "\t":
        return len(lines) > 1 and all("\t" in line for line in lines)
    # A text may hold commas and line breaks, but its lines do not start like 17,… or a.mp4,…
    row_start = re.compile(rf"[^\s,;|]*(\d|\.\w)[^\s,;|]*{re.escape(layout.separator)}\S")
    whole = all(line.count(layout.separator) >= len(layout.names) - 1 for line in lines)
    return whole and len(lines) > 1 and all(row_start.match(line) for line in lines)


def _uses_quoting(source: Source, layout: Layout) -> bool:
    """Spreadsheets quote the cells of a TSV file. Scripts leave quotes as part of the text."""
    if layout.separator != "\t" or not any('"' in line for line in source.lines()):
        return True
    try:
        for _ in _parse(source, layout, quoting=True):
            pass
    except UserError:
        return False
    return True


def cells(source: Source, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """The line number and the cells of each row that is not empty, however many it has."""
    if layout.separator == SPACES:
        lines = itertools.islice(enumerate(source.lines(), 1), layout.header_line, None)
        rows: Iterator[tuple[int, list[str]]] = (
            (number, line.split(maxsplit=len(layout.names) - 1)) for number, line in lines
        )
    else:
        rows = _parse(source, layout, _uses_quoting(source, layout))
    for number, row in rows:
        row = [cell.strip() for cell in row]
        if any(row) and not (len(row) == 1 and _FENCE.fullmatch(row[0])):
            row[0] = row[0].removeprefix("\ufeff")  # Joined files keep their byte order marks.
            yield number, row


def _too_wide(where: str, row: Sequence[str], layout: Layout, schema: Schema) -> UserError:
    quotes = f"Put quotes around a text that holds {layout.separator!r}"
    if layout.header_line:
        return UserError(
            f"{where}: {len(row)} cells, but the header has {len(layout.names)}. {quotes}."
        )
    last = schema.order[-1] if schema.order else "text"
    return UserError(
        f"{where}: expected {len(layout.names)} cells, but found {columns.listed(row)}. {quotes}. "
        f"For more columns, add a header or give numbers, as in --columns={last}={len(row)}."
    )


def read(source: Source, layout: Layout, schema: Schema) -> Iterator[tuple[str, list[str]]]:
    """The place of each row, and one cell for each of the layout's names."""
    names = list(layout.names)
    width = len(names)
    while not names[width - 1]:  # A spreadsheet may save empty columns after the last.
        width -= 1
    remarks = set()
    if not layout.header_line:
        remarks = {number for number, line in source.head if _REMARK.match(line)}
    for number, row in cells(source, layout):
        if number in remarks or (layout.header_line and row == names):
            continue  # Joined files repeat their header.
        where = f"{source.path}, line {number}"
        if len(row) > 1 and len(names) == 1:
            row = [f"{layout.separator} ".join(row)]  # One column needs no quotes.
        if any(row[width:]):
            raise _too_wide(where, row, layout, schema)
        if len(row) == 1 and not layout.header_line and not schema.spaced and width > 1:
            raise UserError(f"{where}: expected {width} cells, between {layout.separator!r}.")
        yield where, row + [""] * (len(names) - len(row))
