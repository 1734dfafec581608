"""Which moments of a video stand for a segment. Moments are whole microseconds."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grounded_lm import limits
from grounded_lm.errors import MediaError

SECOND = 1_000_000
# Containers round timestamps to the millisecond.
TOLERANCE = 1_000

Span = tuple[float, float | None]  # Seconds. No end means the end of the video.


class Segment(NamedTuple):
    """What a model sees of one span of a video."""

    frames: np.ndarray  # [F, D] float32
    moments: Sequence[int]  # When each frame is shown.
    blank: bool = False  # Every frame is one colour all over.


def middles(start: float, end: float, count: int) -> list[int]:
    """The middle moments of `count` equal parts of the seconds from `start` to `end`."""
    return [round((start + (end - start) * (i + 0.5) / count) * SECOND) for i in range(count)]


def moments(
    path: str, span: Span, rate: float, length: float, cut: bool = False, max_frames: int = 0
) -> list[int]:
    """The multiples of 1/rate inside the span, or its midpoint if it holds none.

    All segments of a video share one grid, so overlapping ones share their frames. `length` is
    the video's, in seconds, and `cut` says that the file breaks off there.

    With `max_frames`, there are as many moments or at most that many, evenly spread instead.
    """
    start, end = span[0], math.inf if span[1] is None else span[1]
    if not 0 <= start <= end:
        raise MediaError(path, f"has no segment from {start:g} s to {end:g} s")
    if cut and end > length:
        raise MediaError(path, f"is truncated: it breaks off at {length:.1f} s")
    if start >= length:
        raise MediaError(path, f"ends at {length:g} s, before the segment at {start:g} s")
    end = min(end, length)
    slack = TOLERANCE / SECOND
    steps = range(math.ceil((start - slack) * rate), math.ceil((end - 2 * slack) * rate))
    count = min(len(steps), max_frames) if max_frames else len(steps)
    if count > limits.MAX_FRAMES:
        raise MediaError(
            path,
            f"gives {count:,} frames for one clip, over the limit of {limits.MAX_FRAMES:,}. "
            "Cut it into segments with a start and an end",
        )
    if max_frames or not steps:
        return middles(start, end, max(count, 1))
    return [round(step * SECOND / rate) for step in steps]


def frame_at(sampled: Sequence[int], seconds: float) -> int:
    """The position of the last of the `sampled` moments that is not after a time, or else 0."""
    return max(bisect.bisect_right(sampled, seconds * SECOND + TOLERANCE) - 1, 0)


def rows_at(sampled: Sequence[int], rate: float, count: int) -> list[int]:
    """Which of `count` rows is shown at each moment, if row i starts at i/rate."""
    # The extra microsecond undoes the rounding of a moment that is a row's start.
    return [min(math.floor((moment + 1) * rate / SECOND), count - 1) for moment in sampled]


def stored_segment(
    address: str, values: np.ndarray, span: Span, rate: float, max_frames: int = 0
) -> tuple[list[int], np.ndarray]:
    """The moments of a span and their float16 features. Row i of `values` starts at i/rate."""
    sampled = moments(address, span, rate, len(values) / rate, max_frames=max_frames)
    with np.errstate(over="ignore"):
        frames = values[rows_at(sampled, rate, len(values))].astype(np.float16)
    if not np.isfinite(frames).all():
        raise MediaError(address, "holds NaN, infinity or a value past 65,504")
    return sampled, frames
