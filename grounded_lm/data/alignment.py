"""Which frame goes with which word or piece. `sentences.py` does the part that needs tensors."""

import bisect
from collections.abc import Sequence

from grounded_lm.text import normalization


def uniform[Integers](position: Integers, num_pieces: Integers, num_frames: Integers) -> Integers:
    """Of N pieces and K frames, piece i gets frame (2i + 1)K // 2N. N is at least 1.

    The arithmetic suits numbers, NumPy arrays and tensors alike.
    """
    return (2 * position + 1) * num_frames // (2 * num_pieces)  # type: ignore[operator,return-value]


def by_written_word(text: str, parts: Sequence[str], frames: Sequence[int]) -> list[int]:
    """Gives each written word the frame of the part of `text` in which it starts.

    `parts` are the stretches that have a time each, such as `text.split()`.
    """
    if not frames:
        return []
    part_starts = []
    position = 0
    for part, _ in zip(parts, frames, strict=True):
        position = text.index(part, position)
        part_starts.append(position)
        position += len(part)
    word_frames = []
    for start in normalization.written_word_starts(text):
        latest_part = max(bisect.bisect_right(part_starts, start) - 1, 0)
        word_frames.append(frames[latest_part])
    return word_frames
