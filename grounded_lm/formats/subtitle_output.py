"""Writes SRT, WebVTT and JSON subtitles that fit a screen, and in which text stays text."""

import html
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import regex

FORMATS = ("srt", "vtt", "json")
LINE_CHARACTERS = 42

# SRT has no escapes, and players act on tags, {\an8} and \N. These look the same and do nothing.
_INERT = str.maketrans("<>{}\\", "＜＞｛｝＼")
# Control characters that are not white space, and the marks that override the text's direction.
_CONTROLS = regex.compile(r"(?V1)[[\p{Cc}\u202a-\u202e\u2066-\u2069]--\s]")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_BREAK = regex.compile(
    rf"""
    (?<=[ ])                                # A line may start after a space,
    | (?: (?<={_UNSPACED}|[、。，！？：；」』）]) | (?={_UNSPACED}) )  # or in a script without any,
      (?<![\p{{Ps}}\p{{Pi}}เ-ไເ-ໄ្္])       # but not after what belongs to the next character,
      (?=[\pL\pN\p{{Ps}}\p{{Pi}}])          # nor with a closing mark or an accent,
      (?![ーっゃゅょッャュョะาำະາຳๆ々])     # nor with a letter that ends a syllable.
    """,
    regex.VERBOSE,
)
_ENDS_CLAUSE = regex.compile(r"[,;:.!?…、。，！？：；،؟।] ?$")
_CLAUSE_BONUS = 10  # A break after punctuation may be this many characters further from the ideal.


class Cue(NamedTuple):
    start: float
    end: float
    text: str


def format_of(path: str) -> str | None:
    """The format that a file's name asks for, if it asks for one."""
    suffix = os.path.splitext(path)[1][1:].lower()
    return suffix if suffix in FORMATS else None


def _tidy(text: str) -> str:
    return " ".join(_CONTROLS.sub("", text).split())


def _breaks(text: str) -> list[int]:
    """Where a line may start. A word that is longer than a line breaks between its letters."""
    offsets: list[int] = []
    start = 0
    for end in [*(match.start() for match in _BREAK.finditer(text)), len(text)]:
        if len(text[start:end].rstrip()) > LINE_CHARACTERS:
            # \X is a letter with its accents. The count keeps a heap of accents within a line.
            for letter in regex.finditer(r"\X", text, pos=start, endpos=end):
                offsets.extend(range(letter.start(), letter.end(), LINE_CHARACTERS))
        else:
            offsets.append(start)
        start = end
    return [offset for offset in offsets if 0 < offset < len(text)]


def _best_break(text: str, offsets: Sequence[int], ideal: float) -> int:
    def cost(offset: int) -> float:
        ends_clause = bool(_ENDS_CLAUSE.search(text[:offset]))
        return abs(offset - ideal) - _CLAUSE_BONUS * ends_clause

    return min(offsets, key=cost)


def _wrap(text: str) -> list[str] | None:
    """One line, or two of similar length. None if the text needs more."""
    if len(text) <= LINE_CHARACTERS:
        return [text]
    fitting = []
    for offset in _breaks(text):
        if max(len(text[:offset].rstrip()), len(text) - offset) <= LINE_CHARACTERS:
            fitting.append(offset)
    if not fitting:
        return None
    offset = _best_break(text, fitting, len(text) / 2)
    return [text[:offset].rstrip(), text[offset:]]


def pages(text: str) -> list[str]:
    """Cuts a text into parts of similar length that each fit on two lines."""
    text = _tidy(text)
    most = 2 * LINE_CHARACTERS + 1
    parts: list[str] = []
    start = 0
    while start < len(text):
        left = len(text) - start
        ahead = text[start : start + 2 * most]
        if left <= most and _wrap(ahead):
            return [*parts, ahead]
        fitting = [at for at in _breaks(ahead) if at <= most + 1 and _wrap(ahead[:at].rstrip())]
        parts_left = max(2, math.ceil(left / (most - _CLAUSE_BONUS)))
        offset = _best_break(ahead, fitting, left / parts_left)
        parts.append(ahead[:offset].rstrip())
        start += offset
        if text[start : start + 1] == " ":
            start += 1
    return parts


def _fitted(cues: Iterable[tuple[float, float, str]]) -> Iterator[Cue]:
    """A text that needs several cues shares its time among them by their lengths."""
    for start, end, text in cues:
        parts = pages(text)
        characters = sum(map(len, parts))
        shown = 0
        for part in parts:
            part_start = start + (end - start) * shown / characters
            shown += len(part)
            yield Cue(part_start, start + (end - start) * shown / characters, part)


def _time(seconds: float, mark: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{milliseconds:03}"


def json_lines(segments: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Whisper's layout, which `prepare` reads: each segment has at least start, end and text."""
    yield json.dumps({"segments": list(segments)}, ensure_ascii=False, indent=1)


def lines(cues: Iterable[tuple[float, float, str]], format: str) -> Iterator[str]:
    """Lays out cues of start, end and text as a file. One without words is left out."""
    if format == "json":
        rounded = (Cue(round(c.start, 3), round(c.end, 3), c.text) for c in _fitted(cues))
        yield from json_lines(cue._asdict() for cue in rounded)
        return
    web = format == "vtt"
    mark = "." if web else ","
    if web:
        yield from ("WEBVTT", "")
    for number, cue in enumerate(_fitted(cues), 1):
        yield str(number)
        yield f"{_time(cue.start, mark)} --> {_time(cue.end, mark)}"
        for line in _wrap(cue.text) or []:
            yield html.escape(line, quote=False) if web else line.translate(_INERT)
        yield ""
