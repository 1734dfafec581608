"""Finds the columns that may say where a segment lies, though their names are not known."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from grounded_lm.formats import columns, records, times

# Words that, in a column's name, suggest a place in the video.
_TIME_WORD = re.compile(
    r"(start|begin|end|stop|finish|time|onset|offset|segment|span|interval|range|moment|window)"
    r"(s|ed|ing|frames?|stamps?|codes?|times?)?\d*|from|to|until|in|out|tc|t[0-2]?|ts|te|"
    r"sec(ond)?s?|ms|frames?"
)
_EDGE_WORD = re.compile(r"start|begin|end|stop")
_LENGTH_WORD = re.compile(r"length|len|dur")
# Words that suggest something else.
_OTHER_WORD = re.compile(
    r"id|num|number|count|total|n|rate|fps|index|idx|size|width|height|created|updated|upload|"
    r"annotation|work|score|confidence|rating"
)
_CLOCK = re.compile(r"\d:\d\d")


def _mentions(name: str, word: re.Pattern[str]) -> bool:
    return any(map(word.fullmatch, columns.words(name)))


def _holds_times(value: Any) -> bool:
    """Whether a cell holds a time, a range such as 0:05-0:09, or a list or object of times."""
    value = records.as_list(value)
    if isinstance(value, dict):
        return any(map(_holds_times, value.values()))
    if isinstance(value, list):
        return bool(value) and _holds_times(value[0])
    first = re.split(r"(?<=\S)\s*(?:-|\u2013|to\b|, )", str(value).strip("([ "))[0]
    return times.parse(first, "25fps") is not None


def _is_time_like(name: str, value: Any, has_start: bool) -> bool:
    if isinstance(value, dict) and any(_mentions(key, _EDGE_WORD) for key in value):
        return _holds_times(value)
    if not _holds_times(value):
        return False
    if _mentions(name, _EDGE_WORD):
        return True
    if _mentions(name, _LENGTH_WORD):
        return has_start  # Without a start, it is the length of the video.
    on_a_clock = isinstance(value, str) and bool(_CLOCK.search(value))
    return not _mentions(name, _OTHER_WORD) and (on_a_clock or _mentions(name, _TIME_WORD))


def _are_start_and_end(first: Sequence[Any], second: Sequence[Any], videos_repeat: bool) -> bool:
    """Whether two columns of numbers, named in any language, behave like a segment's edges."""
    starts, ends = list(map(times.parse, first)), list(map(times.parse, second))
    if len(starts) != len(ends):
        return False
    fractions = False
    for start, end in zip(starts, ends, strict=True):
        if start is None or end is None or start >= end:
            return False
        fractions = fractions or bool(start % 1 or end % 1)
    return fractions or (videos_repeat and len(set(starts)) > 1)


def find(unused: Mapping[str, Sequence[Any]], has_start: bool, videos_repeat: bool) -> list[str]:
    """The suspects among some columns, each given with its first values."""
    found = [name for name, values in unused.items() if _is_time_like(name, values[0], has_start)]
    if found or has_start:
        return found
    open_names = [name for name in unused if not _mentions(name, _OTHER_WORD)]
    for first, second in itertools.pairwise(open_names):
        if _are_start_and_end(unused[first], unused[second], videos_repeat):
            return [first, second]
    return []
