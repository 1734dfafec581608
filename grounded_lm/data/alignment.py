"""Which frame goes with which word piece. The arithmetic suits NumPy arrays and tensors alike."""

from typing import TypeVar

Integers = TypeVar("Integers")


def uniform(position: Integers, num_pieces: Integers, num_frames: Integers) -> Integers:
    """Of N pieces and K frames, piece i gets frame (2i + 1)K // 2N. N is at least 1."""
    return (2 * position + 1) * num_frames // (2 * num_pieces)  # type: ignore[operator,return-value]
