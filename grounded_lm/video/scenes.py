"""Finds the shots of a video with FFmpeg's scene change filter, in one pass over small frames."""

import fractions
from collections.abc import Iterator
from typing import NamedTuple

import av
import av.filter
import numpy as np

from grounded_lm.video import blank, decode

_SIDE = 64  # Of the square to which frames are squashed.
# `scdet` scores a frame by its mean difference from the one before, in percent, less the previous
# such difference. So steady motion scores little, however fast it is.
_THRESHOLD = 10.0
_SHORTEST = 0.9  # Seconds. A shorter shot, such as a flash, stays with the next.


class Shot(NamedTuple):
    start: float
    end: float
    blank: bool  # Every frame is one colour all over.


class _ChangeScorer:
    def __init__(self) -> None:
        self._graph = av.filter.Graph()
        self._graph.threads = 1
        source = self._graph.add_buffer(
            width=_SIDE, height=_SIDE, format="rgb24", time_base=fractions.Fraction(1)
        )
        self._graph.link_nodes(
            source, self._graph.add("scdet", "threshold=100"), self._graph.add("buffersink")
        )
        self._graph.configure()

    def score(self, image: np.ndarray) -> float:
        self._graph.push(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24"))
        return float(self._graph.pull().metadata["lavfi.scd.score"])


def shots(video: decode.Video | decode.FrameFolder) -> Iterator[Shot]:
    """The shots in order, from the video's start to its end."""
    scorer = _ChangeScorer()
    start = 0.0
    was_blank = all_blank = True
    for second, image in video.skim(lambda side, shorter: _SIDE, "area"):
        second = round(float(second), 3)
        is_blank = blank.is_blank(image)
        # A fade has no sudden change, but one that passes through black ends a shot too.
        changes = scorer.score(image) > _THRESHOLD or is_blank != was_blank
        if changes and min(second - start, video.length - second) >= _SHORTEST:
            yield Shot(start, second, all_blank)
            start, all_blank = second, True
        was_blank, all_blank = is_blank, all_blank and is_blank
    yield Shot(start, video.length, all_blank)
