"""The one parser of times, and the span that two of them make."""

import datetime
import math
import re
from typing import Any, NamedTuple

from grounded_lm.errors import UserError

_PER_SECOND = {"": 1, "s": 1, "ms": 1e3, "us": 1e6, "min": 1 / 60}
# A unit is one of those, or a frame rate such as 29.97fps for frame numbers and time codes.
UNIT = re.compile(r"s|ms|us|min|[1-9]\d*(?:\.\d+)?fps")

_NUMBER = r"(\d+(?:\.\d*)?)"
# Each of these gives hours, minutes and seconds.
_SPELLINGS = (
    re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d*)?)"),  # 1:15.5 or 0:01:15.5
    re.compile(r"(\d+)\.(\d\d)\.(\d\d\.\d+)"),  # 00.01.15.500
    # 1m15.5s, 1 min 15.5 sec, or PT1M15.5S
    re.compile(
        rf"(?:pt)?(?=\d)(?:{_NUMBER} ?h ?)?(?:{_NUMBER} ?m(?:in)? ?)?"
        rf"(?:{_NUMBER} ?s(?:ecs?|econds?)?)?"
    ),
)
_MILLISECONDS = re.compile(rf"{_NUMBER} ?ms")
_TIME_CODE = re.compile(r"(\d+):(\d\d):(\d\d):(\d\d)")  # The last part counts frames.


class Span(NamedTuple):
    """Where an utterance was spoken, in seconds from the start of a recording or clip."""

    recording: str
    start: float = 0.0
    end: float | None = None


def _per_second(unit: str) -> float:
    if unit.endswith("fps"):
        return float(unit.removesuffix("fps"))
    return _PER_SECOND[unit]


def _spelled_out(text: str, unit: str) -> float:
    for spelling in _SPELLINGS:
        match = spelling.fullmatch(text)
        if match:
            hours, minutes, rest = map(float, match.groups("0"))
            return round(3600 * hours + 60 * minutes + rest, 6)
    match = _MILLISECONDS.fullmatch(text)
    if match:
        return float(match[1]) / 1000
    match = _TIME_CODE.fullmatch(text)
    if match and unit.endswith("fps"):
        hours, minutes, whole, frames = map(int, match.groups())
        rate = _per_second(unit)
        # At 29.97 frames a second, a time code still counts 30 frames to each of its seconds.
        return ((3600 * hours + 60 * minutes + whole) * round(rate) + frames) / rate
    return math.nan


def parse(value: Any, unit: str = "") -> float | None:
    """Seconds, or None if `value` is no time. `unit` applies to bare numbers."""
    if isinstance(value, datetime.timedelta):
        value, unit = value.total_seconds(), "s"
    text = str(value).replace(",", ".")
    try:
        time = float(text) / _per_second(unit)
    except ValueError:
        time = _spelled_out(text.strip().lower(), unit)
    return time if 0 <= time < math.inf else None


def seconds(value: Any, where: str, unit: str = "") -> float:
    """Reads 75.5, "75,5", "1:15.5", "00:01:15,500", "00.01.15.500", "1m15.5s" or "75500ms"."""
    time = parse(value, unit)
    if time is not None:
        return time
    if _TIME_CODE.fullmatch(str(value)):
        raise UserError(
            f"{where}: the time code {value} counts frames. Give their rate, as in "
            "--columns=start=NAME:25fps,end=NAME:25fps."
        )
    raise UserError(f"{where}: {value!r:.60} is not a time. Write seconds (75.5) or 0:01:15.5.")
