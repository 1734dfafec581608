"""Sizes past which input is refused. Each is set well above real use."""

MAX_TEXT_BYTES = 10_000
MAX_PIECES = 2_048  # In one text.
MAX_FRAMES = 4_096  # In one clip or segment.
MAX_HYPOTHESES = 1_000  # In one n-best list.
MAX_TEXTS_PER_CLIP = 10_000
