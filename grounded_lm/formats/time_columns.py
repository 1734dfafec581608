"""Finds the columns that may say where a segment lies, though their names are not known."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from grounded_lm.formats import columns, records, times

# What the words in a column's name suggest.
_EDGE_WORD = re.compile(r"start|begin|end|stop")
_TIME_WORD = re.compile(
    r"(start|begin|end|stop|finish|time|onset|offset)(s|ed|ing|frames?|stamps?|codes?|times?)?\d*|"
    r"from|to|until|in|out|tc|t[0-2]?|ts|te|st|et|sec(ond)?s?|ms|frame|"
    r"von|bis|anfang|beginn|ende|d[eé]but|fin|in[ií]cio|inizio|fim|(开始|结束|開始|終了)\w*"
)
_RANGE_WORD = re.compile(r"(segment|span|interval|range|moment|window|frame)s?\d*")
_LENGTH_WORD = re.compile(r"length|len|dur|duration")
_OTHER_WORD = re.compile(
    r"id|num|number|count|total|n|rate|fps|index|idx|size|width|height|created|updated|upload|"
    r"annotation|work|score|confidence|rating|is|has|label|speaker|lat|latitude|"
    r"spent|elapsed|decode|decoding|processing|inference|watch"
)
_CLOCK = re.compile(r"\d:\d\d")
_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d|\d\d?[-/.]\d\d?[-/.]\d{4}\b|1\d{9}\b")  # Or Unix time.
_RANGE_MARK = re.compile(r"(?<=\S)\s*(?:-|\u2013|to\b|, )")  # As in 5-9, "5 to 9" and (5, 9).


def _mentions(name: str, word: re.Pattern[str]) -> bool:
    return any(map(word.fullmatch, columns.words(name)))


def _holds_times(value: Any) -> bool:
    """Whether a cell holds a time, a range such as 0:05-0:09, or a list or object of times."""
    value = records.as_list(value)
    if isinstance(value, dict):
        return any(map(_holds_times, value.values()))
    if isinstance(value, list):
        return bool(value) and _holds_times(value[0])
    first = _RANGE_MARK.split(str(value).strip("([ "))[0]
    return times.parse(first, "25fps") is not None


def _is_time_like(name: str, value: Any, has_start: bool) -> bool:
    part = value[0] if isinstance(value, list) and value else value
    if isinstance(part, dict) and any(_mentions(key, _EDGE_WORD) for key in part):
        # With a start, a list of timed objects only divides the segment, as into words.
        return _holds_times(part) and not (has_start and part is not value)
    if not _holds_times(value):
        return False
    if _mentions(name, _EDGE_WORD):
        return True
    if _mentions(name, _LENGTH_WORD):
        return has_start  # Without a start, it is the length of the video.
    if _mentions(name, _OTHER_WORD) or _DATE.match(str(value)):
        return False
    if _mentions(name, _RANGE_WORD) and not str(value).isdecimal():
        return True  # A whole number would count segments or frames.
    on_a_clock = isinstance(value, str) and bool(_CLOCK.search(value))
    return on_a_clock or _mentions(name, _TIME_WORD)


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


def other_edge(
    unused: Mapping[str, Sequence[Any]],
    names: Sequence[str],
    known: Mapping[str, Sequence[columns.Column]],
) -> list[str]:
    """The column of numbers that follows a lone start, or comes before a lone end."""
    if "start" in known:
        following = dict(itertools.pairwise(names))
        name = following.get(known["start"][0].name, "")
    elif "end" in known:
        preceding = dict(itertools.pairwise(reversed(names)))
        name = preceding.get(known["end"][0].name, "")
    else:
        return []
    if name in unused and _holds_times(unused[name][0]) and not _mentions(name, _OTHER_WORD):
        return [name]
    return []


def find(unused: Mapping[str, Sequence[Any]], has_start: bool, videos_repeat: bool) -> list[str]:
    """The suspects among some columns, each given with its first values."""
    found = [name for name, values in unused.items() if _is_time_like(name, values[0], has_start)]
    if found or has_start:
        return found
    for first, second in itertools.pairwise(unused):
        names = f"{first} {second}"
        if _mentions(names, _OTHER_WORD) or _mentions(names, _LENGTH_WORD):
            continue
        if _are_start_and_end(unused[first], unused[second], videos_repeat):
            return [first, second]
    return []
