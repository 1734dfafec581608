"""CSV and TSV as spreadsheets and people save them."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from grounded_lm.errors import UserError
from grounded_lm.formats.rows import Source

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 30  # Lines. A title or notes may come first.


class Header(NamedTuple):
    line: int
    separator: str
    columns: list[str]


def column_name(cell: str) -> str:
    """Maps "Start Time (s)", "start_time" and "startTime" to "starttime"."""
    return re.sub(r"[(\[](s|secs?|seconds)[)\]]|[\W_]", "", cell.lower())


def find_header(source: Source, is_header: Callable[[Sequence[str]], bool]) -> Header | None:
    """The first line that, at some separator, gives columns that `is_header` accepts."""
    lone = None
    for number, line in enumerate(itertools.islice(source.lines(), _HEADER_WITHIN), 1):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            columns = [column_name(cell) for cell in cells]
            if not is_header(columns):
                continue
            if sum(map(bool, columns)) > 1:
                return Header(number, separator, columns)
            # One word alone may be a title, such as "Captions", above the real header.
            lone = lone or Header(number, "," if len(cells) == 1 else separator, columns)
    return lone


def _parse(source: Source, header: Header, quoted: bool) -> Iterator[tuple[str, list[str]]]:
    lines = itertools.islice(source.lines(), header.line, None)
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in lines),
        delimiter=header.separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
    )
    while True:
        where = f"{source.path}, line {header.line + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise UserError(
                f'{where}: {error}. Close each quoted cell, and write a quote inside one as "".'
            ) from error
        if cells is None:
            return
        yield where, [cell.strip() for cell in cells]


def _is_quoted(source: Source, header: Header) -> bool:
    """Spreadsheets quote the cells of a TSV file. Scripts leave quotes as part of the text."""
    try:
        return header.separator != "\t" or all(_parse(source, header, True))
    except UserError:
        return False


def read(source: Source, header: Header) -> Iterator[tuple[str, dict[str, str]]]:
    """The place and the cells of each row. Empty rows and repeats of the header are skipped."""
    named = [column for column in header.columns if column]
    if repeated := [column for column in named if named.count(column) > 1]:
        raise UserError(f"{source.path}, line {header.line}: two columns are {repeated[0]!r}.")
    width = header.columns.index(named[-1]) + 1
    for where, cells in _parse(source, header, _is_quoted(source, header)):
        if not any(cells):
            continue
        if len(cells) > len(header.columns) and header.columns == named and width == 1:
            cells = [f"{header.separator} ".join(cells)]  # One column needs no quotes.
        if any(cells[width:]):
            raise UserError(
                f"{where}: {len(cells)} cells, but the header has {width}. "
                f"Put quotes around a text that holds {header.separator!r}."
            )
        first = cells[0]
        if (
            first[:1].lower() == header.columns[0][:1]
            and [*map(column_name, cells)] == header.columns
        ):
            continue
        yield where, dict(itertools.zip_longest(header.columns, cells[:width], fillvalue=""))
