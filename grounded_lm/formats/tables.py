"""The one reader of tables: CSV, TSV, JSON, JSON Lines, Parquet and Kaldi's archives."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import columns, delimited, json_rows, line_layouts, suffixes, time_columns
from grounded_lm.formats.columns import Column, Schema
from grounded_lm.formats.records import Record
from grounded_lm.formats.rows import Source
from grounded_lm.storage import files

_SAMPLE_ROWS = 1_000

_Row = tuple[str, tuple[str, ...], Sequence[Any]]  # Its place, its columns' names, its cells.


def _parquet_rows(path: str) -> Iterator[_Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with files.local_file(path) as local, pyarrow.parquet.ParquetFile(local) as file:
            # Some data sets store whole videos in a column, which must not be loaded.
            names = [field.name for field in file.schema_arrow if "binary" not in str(field.type)]
            number = 0
            for batch in file.iter_batches(batch_size=4096, columns=names):
                present = tuple(batch.schema.names)
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    number += 1
                    yield f"{path}, row {number}", present, cells
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path} is not a readable Parquet file ({error}).") from error


def _object_rows(objects: Iterator[tuple[str, dict[str, Any]]]) -> Iterator[_Row]:
    for where, row in objects:
        yield where, tuple(row), list(row.values())


class Table:
    """A file's rows, with its columns matched to the fields of a schema. It can be read once."""

    def __init__(self, source: Source, schema: Schema) -> None:
        self.source = source
        self.layout: delimited.Layout | None = None  # Only where a separator divides the cells.
        self._schema = schema
        self._chosen = dict(source.columns)
        self._rows = self._open()
        self._sample = list(itertools.islice(self._rows, _SAMPLE_ROWS))
        # In JSON each row has its own keys.
        names: dict[str, None] = dict.fromkeys(self.layout.names if self.layout else ())
        for _, row_names, _ in self._sample:
            names.update(dict.fromkeys(row_names))
        self.names = list(names)
        if self.layout and not self.layout.header_line:
            self._assume_usual_order()
        self.columns = columns.candidates(schema, self.names, self._chosen)

    def _assume_usual_order(self) -> None:
        """Without a header, each field that --columns does not number has its usual place."""
        for number, field in enumerate(self._schema.order, 1):
            choice = self._chosen.get(self._schema.flag_name(field, self._chosen), "")
            name, _ = columns.split_option(choice)
            if name not in self.names:
                self._chosen[field] = str(number)

    def _open(self) -> Iterator[_Row]:
        source, schema = self.source, self._schema
        if source.suffix in suffixes.WORKBOOK_SUFFIXES:
            raise UserError(f"{source.path} is a workbook. Save its sheet as CSV (UTF-8).")
        if source.suffix in suffixes.SUBTITLE_SUFFIXES:
            raise UserError(f"{source.path} holds subtitles, where a table with ids is needed.")
        if source.suffix in suffixes.PARQUET_SUFFIXES:
            return _parquet_rows(source.path)
        if json_rows.is_json(source):
            return _object_rows(json_rows.read(source, schema))
        shape = line_layouts.find(source)
        if shape:
            return _object_rows(line_layouts.read(source, shape))
        self.layout = delimited.find_layout(source, schema)
        names = tuple(self.layout.names)
        lines = delimited.read(source, self.layout, schema)
        return ((where, names, cells) for where, cells in lines)

    def is_chosen(self, field: str) -> bool:
        """Whether the user named this field's column, or said that it has none."""
        choice = self.source.columns.get(self._schema.flag_name(field, self.source.columns))
        if not choice:
            return choice == ""
        if self.layout and not self.layout.header_line:
            return columns.split_option(choice)[0] in self.names
        return field in self.columns and self.columns[field][0].chosen

    def name_of(self, field: str) -> str:
        return self.columns[field][0].name if field in self.columns else ""

    def _sampled(self) -> dict[str, list[Any]]:
        """The first values of each column, without the blank ones."""
        values = collections.defaultdict(list)
        for _, names, cells in self._sample:
            for name, cell in zip(names, cells, strict=False):
                if name and cell is not None and cell != "":
                    values[name].append(cell)
        return values

    def unused(self) -> dict[str, list[Any]]:
        """The columns that hold no field, each with its first values."""
        values = self._sampled()
        for found in self.columns.values():
            for column in found:
                values.pop(column.name, None)
        return dict(values)

    def require_known_times(self) -> None:
        """Stops if a column may say where a segment lies, and would be passed over."""
        has_start = "start" in self.columns or self.is_chosen("start")
        has_end = "end" in self.columns or "duration" in self.columns or self.is_chosen("end")
        if has_start and has_end:
            return
        unused = self.unused()
        videos = list(map(str, self._sampled()[self.name_of("video")]))
        found = time_columns.find(unused, has_start, len(set(videos)) < len(videos))
        if not found and not self.is_chosen("start"):
            found = time_columns.other_edge(unused, self.names, self.columns)
        if not found:
            return
        shown = ", ".join(f"{name!r} ({unused[name][0]!r:.30})" for name in found)
        raise UserError(
            f"{self.source.path}: {shown} may give the times of segments, in a way that is not "
            "understood. Name them, as in --columns=start=NAME,end=NAME, with NAME:ms for "
            "milliseconds, NAME:25fps for frames, or NAME.0 and NAME.1 for a pair. To use whole "
            "videos, give --columns=start=,end=."
        )

    def check_columns(self) -> None:
        """Stops on a --columns that does not fit, and on missing or doubtful columns."""
        source = self.source
        if not self._sample:
            return
        usage = source.usage or columns.Usage()
        usage.add(source.path, self._schema, self.names, source.columns)
        if not source.usage:
            usage.require_all_used(source.columns)
        self._match(self._sample[0])

    def _match(self, row: _Row) -> dict[str, list[Column]]:
        where, names, _ = row
        chosen = dict(self._chosen)
        for field, found in self.columns.items():
            if found[0].chosen and found[0].name not in names:
                chosen[field] = ""  # This row lacks the key, and no other may stand in for it.
        return columns.match(
            self._schema, names, chosen, self.source.path if self.layout else where
        )

    def __iter__(self) -> Iterator[Record]:
        self.check_columns()
        decimal_comma = self.layout is not None and self.layout.separator == ";"
        matches: dict[tuple[str, ...], dict[str, list[Column]]] = {}
        for row in itertools.chain(self._sample, self._rows):
            where, names, cells = row
            if names not in matches:
                matches[names] = self._match(row)
            yield Record(where, cells, matches[names], decimal_comma)
