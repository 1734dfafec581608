"""From the times at which words are spoken to the frames that go with them."""

from collections.abc import Sequence

import numpy as np

from grounded_lm.data import alignment
from grounded_lm.serving.results import BadText
from grounded_lm.text import normalization
from grounded_lm.video import sampling

# The second of the video at which each word of a text starts. None or empty where not known.
WordTimes = Sequence[float] | np.ndarray | None

_SLACK = 2.0  # Seconds by which a recogniser's words may overhang their segment.


def _seconds(text: str, times: WordTimes) -> np.ndarray:
    try:
        seconds = np.asarray([] if times is None else times, np.float64)
    except (TypeError, ValueError) as error:
        raise BadText(text, "its word times are not numbers") from error
    if seconds.ndim != 1 or not np.isfinite(seconds).all():
        raise BadText(text, "its word times must be a list of seconds, one for each word")
    return seconds


def word_frames(text: str, times: WordTimes, moments: Sequence[int]) -> tuple[int, ...]:
    """The frame of each written word, as `prepare` would store it. `moments` are the frames'.

    There is a time for each word between spaces, or else for each Han or kana character too.
    """
    seconds = _seconds(text, times)
    if not len(seconds):
        return ()
    frames = [sampling.frame_at(moments, second) for second in seconds]
    words = text.split()
    if len(frames) == len(words):
        frames = alignment.by_written_word(text, words, frames)
    elif len(frames) != len(normalization.written_word_starts(text)):
        raise BadText(text, f"it has {len(words)} words but {len(frames)} word times")
    return tuple(frames) if len(moments) else ()


def require_inside(text: str, times: WordTimes, moments: Sequence[int]) -> None:
    """Refuses times on another clock, which would all get the first or the last frame."""
    seconds = _seconds(text, times)
    if not len(seconds) or len(moments) < 2:
        return
    first, second, last = (moments[index] / sampling.SECOND for index in (0, 1, -1))
    margin = second - first + _SLACK
    if seconds.min() < first - margin or seconds.max() > last + margin:
        raise BadText(
            text,
            f"its word times run from {seconds.min():g} to {seconds.max():g}, but the frames from "
            f"{first:g} s to {last:g} s. Give seconds from the start of the video",
        )
