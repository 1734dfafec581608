"""A folder of images that stands for a video: which files are its frames, and in what order."""

import os
import re

from grounded_lm.errors import MediaError
from grounded_lm.formats.suffixes import IMAGE_SUFFIXES
from grounded_lm.storage import files

_NUMBER = re.compile(r"([0-9]+)")


def _as_people_sort(path: str) -> list[str | int]:
    """Puts frame2 before frame10. Splitting at a group leaves the numbers at the odd places."""
    parts = _NUMBER.split(os.path.basename(path).lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _require_one_series(folder: str, images: list[str]) -> None:
    """Optical flow or a poster beside numbered frames would be read as more of the video."""
    examples: dict[str, str] = {}
    for path in images:
        name = os.path.basename(path)
        examples.setdefault(_NUMBER.sub("0", name.lower()), name)
    if 1 < len(examples) < len(images):
        first, second, *_ = examples.values()
        raise MediaError(
            folder,
            f"holds more than one series of images, such as {first} and {second}. "
            "Keep only the video's frames in it",
        )


def paths(folder: str) -> list[str]:
    """The images directly inside a folder, in the order in which they are shown."""
    images = []
    for path in files.walk(folder):
        is_child = not os.path.dirname(os.path.relpath(path, folder))
        if is_child and path.lower().endswith(IMAGE_SUFFIXES):
            images.append(path)
    if not images:
        raise MediaError(folder, "is a folder without images")
    images.sort(key=_as_people_sort)
    _require_one_series(folder, images)
    return images
