"""Removes the repeats with which subtitles animate a line. A line spoken twice stays twice."""

import re
from collections.abc import Sequence

from grounded_lm.formats import cues, rows
from grounded_lm.formats.cues import STAMP, RawCue

_FLASH = 0.05  # Seconds. Rolling captions show a finished line for 10 ms.
_LONGEST_PAUSE = 1.0  # Seconds between two cues that highlight words of one line.
_STYLE = re.compile(r"</?(?:[biuc]|font|span|em|strong|mark)\b[^<>]*>", re.IGNORECASE)


def _words(text: str) -> list[str]:
    return cues.plain(text).split()


def _highlight(cue: RawCue) -> int:
    """How far into the text the style first changes, or 0 if it is the same throughout."""
    before = ""
    parts = _STYLE.split(cue.text)
    for index, part in enumerate(parts[:-1]):
        before += cues.plain(part)
        if rows.has_words(before) and rows.has_words(cues.plain("".join(parts[index + 1 :]))):
            return len(before.lstrip())
    return 0


def _join_highlights(raw: Sequence[RawCue]) -> list[RawCue]:
    """Makes one cue of a line that is shown again for each word, or twice at once."""
    joined: list[RawCue] = []
    previous = None
    reached = 0  # How far the highlight has come in the last of `joined`.
    for cue in raw:
        position = _highlight(cue)
        same_line = False
        if previous and _words(cue.text) == _words(previous.text):
            pause = cue.start - joined[-1].end
            moves_on = position >= max(reached, 1) or (reached > 0 and position == 0)
            restyled = cue.text != previous.text and moves_on and pause <= _LONGEST_PAUSE
            same_line = restyled or pause < -_FLASH
        if same_line:
            joined[-1] = joined[-1]._replace(end=max(cue.end, joined[-1].end))
            reached = max(reached, position)
        else:
            joined.append(cue)
            reached = position
        previous = cue
    return joined


def _extends(cue: RawCue, previous: RawCue) -> bool:
    old, new = _words(previous.text), _words(cue.text)
    adds_a_word = bool(old) and new[:-1] == old
    return adds_a_word and cue.start - previous.end < _FLASH


def _join_growing(raw: Sequence[RawCue]) -> list[RawCue]:
    """Makes one cue of a line that appears word by word, in three steps or more."""
    runs: list[list[RawCue]] = []
    for cue in raw:
        if runs and _extends(cue, runs[-1][-1]):
            runs[-1].append(cue)
        else:
            runs.append([cue])
    joined = []
    for run in runs:
        if len(run) >= 3:
            joined.append(run[-1]._replace(start=run[0].start))
        else:
            joined += run
    return joined


def _carried_over(lines: Sequence[str], previous: Sequence[str]) -> int:
    """How many of a cue's first lines were the last lines of the cue before it."""
    for count in range(min(len(lines) - 1, len(previous), 3), 1, -1):
        if list(map(_words, lines[:count])) == list(map(_words, previous[-count:])):
            return count
    return int(bool(lines and previous) and _words(lines[0]) == _words(previous[-1]))


def _unroll(raw: Sequence[RawCue], stamped: bool) -> list[RawCue]:
    """Keeps only the new lines of captions that still show earlier ones as they roll up."""
    shown, carried = [], []
    previous: list[str] = []
    for cue in raw:
        lines = [line for line in cue.text.split("\n") if _words(line)]
        shown.append(lines)
        carried.append(_carried_over(lines, previous))
        previous = lines

    # Ordinary subtitles repeat a line now and then. Rolling ones do so in most longer cues.
    longer = [count for count, lines in zip(carried, shown, strict=True) if len(lines) > 1]
    if not stamped and sum(map(bool, longer)) < max(2, len(longer) / 2):
        return list(raw)

    unrolled = []
    for cue, lines, count in zip(raw, shown, carried, strict=True):
        # A line that is spoken again lasts, and has stamps of its own unless it is one word.
        if count and not STAMP.search(lines[0]):
            only_held = cue.end - cue.start < _FLASH or (stamped and len(_words(lines[0])) > 1)
            if len(lines) > 1 or only_held:
                lines = lines[count:]
        unrolled.append(cue._replace(text="\n".join(lines)))
    return unrolled


def remove(raw: Sequence[RawCue], stamped: bool) -> list[RawCue]:
    """`stamped` says whether the file has word times, as YouTube's rolling captions do."""
    in_order = sorted(raw, key=lambda cue: cue.start)
    once = list(dict.fromkeys(in_order))  # An ASS file may draw one line in several layers.
    if not stamped:
        once = _join_growing(_join_highlights(once))
    return _unroll(once, stamped)
