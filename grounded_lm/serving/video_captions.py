"""Captions for a whole video, one for each shot or window."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from grounded_lm.serving.predictor import Caption, Predictor
from grounded_lm.video import windows

_WINDOWS_AT_ONCE = 16  # Enough to fill a batch, and few enough that captions keep appearing.


class CaptionedWindow(NamedTuple):
    start: float
    end: float
    captions: list[Caption]  # Best first. A blank picture has one, which is empty.


def caption_video(
    model: Predictor, video: str | os.PathLike[str], window: windows.Choice = None
) -> Iterator[CaptionedWindow]:
    """Yields each window's captions as they are written. Memory does not grow with the video.

    `window` is seconds, 0 for the whole video, or "scenes". By default a video of up to a minute
    is one window, and a longer one is divided into scenes.
    """
    model.require_captioner()
    path = os.fspath(video)
    stretches = windows.divide(model.reader, path, window)
    spans = [(each.start, each.end) for each in stretches if not each.blank]
    segments = model.reader.read(path, spans)
    for first in range(0, len(stretches), _WINDOWS_AT_ONCE):
        group = stretches[first : first + _WINDOWS_AT_ONCE]
        written = iter(model.caption(next(segments) for each in group if not each.blank))
        for start, end, blank in group:
            yield CaptionedWindow(start, end, [Caption("", 0.0)] if blank else next(written))
