"""One row of a table, whose cells are read as strings, lists and times whatever the format."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from grounded_lm.errors import UserError
from grounded_lm.formats import times
from grounded_lm.formats.columns import Column

_PLACEHOLDERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.])\d{3}")  # 1,234 or 1.234
_BRACKETED = re.compile(r"(?:c\(|[\[({])(.*)[\])}]", re.DOTALL)  # […], (…), {…} or R's c(…)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")  # A string, as Python shows it.


def _quoted_strings(content: str) -> list[str] | None:
    """The strings in "'a', 'b'", or None if it holds anything else."""
    if _QUOTED.sub("", content).strip(", \n"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # About unknown escapes, which are kept.
            return [ast.literal_eval(string) for string in _QUOTED.findall(content)]
    except (SyntaxError, ValueError):
        return None


def as_list(value: Any) -> Any:
    """Unpacks a list that a cell holds as text, in JSON or as Python, NumPy, R or SQL print it."""
    if not isinstance(value, str) or not value.endswith(("]", ")", "}")):
        return value
    if value.startswith("["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    bracketed = _BRACKETED.fullmatch(value)
    strings = _quoted_strings(bracketed[1]) if bracketed else None
    if not strings:
        return value  # A text such as "[music] hello [laughter]".
    is_quotation = value.startswith("(") and len(strings) == 1 and not value.endswith(",)")
    return value if is_quotation else strings


def _inner(value: Any, keys: Sequence[str], where: str) -> Any:
    for key in keys:
        value = as_list(value)
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        elif value is not None and value != "":
            raise UserError(f"{where}: {value!r:.40} has no part {key!r}. Check --columns.")
    return value


class Record(NamedTuple):
    where: str
    cells: Sequence[Any]
    columns: Mapping[str, Sequence[Column]]
    decimal_comma: bool = False

    def _cell(self, column: Column) -> Any:
        value = self.cells[column.position]
        return _inner(value, column.inside, self.where) if column.inside else value

    def value(self, field: str) -> Any:
        """A field's cell as it is, or None if it has no column."""
        found = self.columns.get(field)
        return self._cell(found[0]) if found else None

    def _as_string(self, value: Any, field: str) -> str:
        if isinstance(value, str):
            return value.strip()
        if value is None or value != value:  # Data frames write NaN for a missing value.
            return ""
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise UserError(f"{self.where}: the {field} must be a string, not {value!r:.40}.")
        return str(value).removesuffix(".0")  # And 7.0 for 7, in a column with missing values.

    def string(self, field: str) -> str:
        if field not in self.columns:
            return ""
        return self._as_string(self.value(field), field)

    def strings(self, field: str) -> list[str]:
        """The one text in a cell, the list in it, or the texts of numbered columns."""
        found = []
        for column in self.columns[field]:
            value = self._cell(column)
            items = as_list(value)
            if not isinstance(items, list):
                items = [value]
            elif items is not value and not all(isinstance(item, str) for item in items):
                items = [value]  # A text such as "[1]".
            found += [self._as_string(item, field) for item in items]
        if len(self.columns[field]) > 1:
            return [text for text in found if text]
        return found

    def time(self, field: str) -> float | None:
        value = self.value(field)
        if value is None or value != value or not str(value).strip():
            return None
        unit = self.columns[field][0].option
        grouped = _THOUSANDS.fullmatch(value) if isinstance(value, str) else None
        if grouped:
            if grouped[1] == ",":
                mark, doubtful = "comma", not self.decimal_comma
            else:
                mark, doubtful = "point", self.decimal_comma and unit not in ("", "s")
            if doubtful:
                raise UserError(
                    f"{self.where}: the {mark} in the time {value!r} may mark decimals or "
                    "thousands. Write decimals with a point, and thousands with nothing."
                )
        return times.seconds(value, self.where, unit)

    def has_times(self) -> bool:
        return any(self.value(field) not in (None, "") for field in ("start", "end"))

    def _is_placeholder(self, field: str) -> bool:
        return str(self.value(field)).strip().lower() in _PLACEHOLDERS

    def span(self) -> tuple[float, float | None]:
        """The start and the end in seconds. An end of None is the end of the video."""
        start = end = None
        # Beside a real time, "n/a" stands for a time that was lost, and not for the video's edge.
        if not (self._is_placeholder("start") and self._is_placeholder("end")):
            start = self.time("start")
            if self.value("end") not in (-1, "-1", "-1.0", "-1.00"):  # Kaldi's "to the end".
                end = self.time("end")
        if end is None and (start is not None or not self._is_placeholder("duration")):
            duration = self.time("duration")
            if duration is not None:
                end = round((start or 0.0) + duration, 6)
        start = start or 0.0
        if end is not None and end < start:
            raise UserError(f"{self.where}: the end ({end:g} s) is before the start ({start:g} s).")
        return start, end
