"""Cues: spoken words with the time at which they are shown, and perhaps a time for each word."""

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import regex

from grounded_lm.formats import rows, spoken

STAMP = re.compile(r"<@([\d.]+)>")  # In a raw cue: what follows is spoken from this second on.
# A letter of a script without spaces between words. Thai and its neighbours are Complex_Context.
_UNSPACED = regex.compile(
    r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}]"
)


class RawCue(NamedTuple):
    """A cue as its file has it, with markup, line breaks and stamps."""

    start: float
    end: float  # Infinite if it lasts to the end of the video.
    text: str


class Cue(NamedTuple):
    start: float
    end: float
    text: str
    word_times: Sequence[float] = ()  # As in `rows.Row`, for one text.
    word_offsets: Sequence[int] = ()

    def times_at_spaces(self) -> Sequence[float]:
        """One time for each of `text.split()`."""
        if not self.word_offsets:
            return self.word_times
        pairs = zip(self.word_offsets, self.word_times, strict=True)
        return [time for offset, time in pairs if offset == 0 or self.text[offset - 1] == " "]

    def as_row(self, path: str, name: str, media: str) -> rows.Row:
        end = None if self.end == math.inf else self.end
        return rows.Row(
            where=f"{path}, at {self.start:g} s",
            id=rows.segment_id(name, self.start, end),
            texts=[self.text],
            media=media,
            start=self.start,
            end=end,
            source_id=name,
            word_times=[self.word_times],
            word_offsets=[self.word_offsets] if self.word_offsets else (),
        )


def stamp(seconds: float) -> str:
    return f"<@{seconds:f}>"


def plain(text: str) -> str:
    """A raw cue's text without stamps or markup."""
    return spoken.without_markup(STAMP.sub("", text))


def _timed_characters(cue: RawCue) -> tuple[str, list[float]]:
    """The text without markup, and for each character the last time that comes before it."""
    parts = STAMP.split(spoken.without_ruby(cue.text))  # Text, time, text, time, text.
    starts = [cue.start, *map(float, parts[1::2])]
    text, times = "", []
    for start, part in zip(starts, parts[::2], strict=True):
        part = spoken.without_markup(part)
        text += part
        times += [start] * len(part)
    return text, times


def is_unspaced(text: str) -> bool:
    return bool(_UNSPACED.search(text))


def _starts_a_word(previous: str, character: str) -> bool:
    """Whether a word may start here with no space before it, as "USB" may not within itself."""
    return character.isalnum() and is_unspaced(previous + character)


def timed(cue: RawCue, speakers: Collection[str]) -> Cue:
    marked, character_times = _timed_characters(cue)
    characters: list[str] = []
    word_times: list[float] = []
    offsets = []
    after_space = True
    for character, time in zip(
        spoken.blank_unspoken(marked, speakers), character_times, strict=True
    ):
        if character == spoken.BLANK:
            continue
        if character.isspace():
            after_space = True
            continue
        if after_space and characters:
            characters.append(" ")
        if after_space or (time != word_times[-1] and _starts_a_word(characters[-1], character)):
            offsets.append(len(characters))
            word_times.append(time)
        characters.append(character)
        after_space = False
    text = "".join(characters)
    if len(offsets) == len(text.split()):
        offsets = []
    return Cue(cue.start, cue.end, text, word_times, offsets)


def clean(raw: Sequence[RawCue], all_timed: bool = False) -> list[Cue]:
    """The cues of one transcript that hold speech. With `all_timed`, each gets word times."""
    speakers = spoken.find_speakers([plain(cue.text) for cue in raw])
    found = []
    for raw_cue in raw:
        cue = timed(raw_cue, speakers)
        if not all_timed and not STAMP.search(raw_cue.text):
            cue = cue._replace(word_times=(), word_offsets=())
        if rows.has_words(cue.text):
            found.append(cue)
    return found
