"""Divides a video into the stretches that each get a caption."""

import itertools
import math
from typing import Literal, NamedTuple

from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import feature_files
from grounded_lm.video.features import VideoReader

SCENES = "scenes"
# Seconds for each window, 0 for the whole video, SCENES, or None to choose by the video's length.
Choice = float | str | None

LONG_SECONDS = 60.0  # One sentence cannot stand for more.
_PIECE_SECONDS = 10.0
_SHORTEST_WINDOW = 0.1


class Window(NamedTuple):
    start: float
    end: float
    blank: bool = False  # Known to show nothing.


def parse(choice: Choice) -> float | Literal["scenes"] | None:
    """Checks a choice, in which a number may be written as text."""
    if choice is None:
        return None
    if choice == SCENES:
        return "scenes"
    try:
        seconds = float(choice)
    except ValueError:
        seconds = math.nan
    if seconds != 0 and not _SHORTEST_WINDOW <= seconds < math.inf:
        raise UserError(f"--window is {choice}. Give {SCENES}, 0, or {_SHORTEST_WINDOW} s or more.")
    return seconds


def evenly(start: float, end: float, seconds: float) -> list[Window]:
    """A remainder of under half a window joins the window before it."""
    count = max(1, math.floor((end - start) / seconds + 0.5)) if seconds else 1
    starts = [round(start + number * seconds, 6) for number in range(count)]
    return [Window(*edges) for edges in itertools.pairwise([*starts, end])]


def _by_shot(path: str, rate: float) -> list[Window]:
    from grounded_lm.video import decode, scenes

    windows = []
    for shot in scenes.shots(decode.open_video(path, rate)):
        if shot.end - shot.start > LONG_SECONDS and not shot.blank:
            windows.extend(evenly(shot.start, shot.end, _PIECE_SECONDS))
        else:
            windows.append(Window(*shot))
    return windows


def divide(reader: VideoReader, path: str, choice: Choice = None) -> list[Window]:
    """The windows of a video or feature file, in order and without gaps."""
    choice = parse(choice)
    has_pictures = not feature_files.is_features(path)
    if choice == "scenes":
        if not has_pictures:
            raise MediaError(path, "has no pictures to find scenes in. Give --window in seconds")
        return _by_shot(path, reader.spec.frame_rate)
    length = reader.length(path)
    if choice is not None:
        return evenly(0.0, length, choice)
    if length <= LONG_SECONDS:
        return [Window(0.0, length)]
    if has_pictures:
        return _by_shot(path, reader.spec.frame_rate)
    return evenly(0.0, length, _PIECE_SECONDS)
