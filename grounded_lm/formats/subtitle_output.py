"""Writes SRT and WebVTT in which a caption stays text, whatever it holds."""

import html
from collections.abc import Iterable, Iterator

FORMATS = ("srt", "vtt")
# SRT has no escapes, and players act on tags, {\an8} and \N. These look the same and do nothing.
_INERT = str.maketrans("<>{}\\", "＜＞｛｝＼")


def _time(seconds: float, mark: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{milliseconds:03}"


def lines(cues: Iterable[tuple[float, float, str]], format: str) -> Iterator[str]:
    """Lays out cues of start, end and text. One without words is left out."""
    web = format == "vtt"
    mark = "." if web else ","
    if web:
        yield from ("WEBVTT", "")
    for number, (start, end, text) in enumerate((cue for cue in cues if cue[2].strip()), 1):
        text = " ".join(text.split())
        yield from (str(number), f"{_time(start, mark)} --> {_time(end, mark)}")
        yield from (html.escape(text, quote=False) if web else text.translate(_INERT), "")
