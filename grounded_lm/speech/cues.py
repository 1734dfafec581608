"""Cuts a segment's chosen words into cues that fit the screen, each shown while it is said."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grounded_lm.formats import subtitle_output
from grounded_lm.speech import segments
from grounded_lm.speech.alternatives import Segment
from grounded_lm.speech.segments import Word


class Cue(NamedTuple):
    start: float
    end: float
    text: str
    first_pass: str  # What the recogniser alone wrote for the same time.


def _size(text: str) -> int:
    return len("".join(text.split()))


def _page_starts(words: Sequence[Word], pages: Sequence[str]) -> list[float]:
    """When each page's first character is said."""
    word_offsets = np.cumsum([0] + [_size(word.text) for word in words])
    word_times = [word.start for word in words] + [words[-1].end]
    page_offsets = np.cumsum([0] + [_size(page) for page in pages[:-1]])
    return list(np.interp(page_offsets, word_offsets, word_times).tolist())


def of_segment(segment: Segment, choice: int) -> list[Cue]:
    chosen = segment.hypotheses[choice]
    pages = subtitle_output.pages(chosen.text)
    turns = _page_starts(chosen.words, pages)[1:]
    first_pass: list[list[Word]] = [[] for _ in pages]
    for word in segment.hypotheses[0].words:
        first_pass[bisect.bisect(turns, word.start)].append(word)

    times = [round(time, 3) for time in (segment.start, *turns, segment.end)]
    cues = []
    for index, page in enumerate(pages):
        before = segments.text_of(first_pass[index]) if choice else page
        cues.append(Cue(times[index], times[index + 1], page, before))
    return cues
