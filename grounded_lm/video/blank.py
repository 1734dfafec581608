"""Tells a picture that shows nothing, which a captioner would only make up words for."""

import numpy as np
from PIL import Image

_CELLS = 32  # Along each side. Their means hide a camera's noise, but not a line of text.
_MAX_SPREAD = 8  # Levels out of 255.


def is_blank(image: np.ndarray) -> bool:
    """Whether uint8 RGB [H, W, 3] is one colour all over."""
    cells = np.asarray(Image.fromarray(image).resize((_CELLS, _CELLS), Image.Resampling.BOX))
    return bool(np.ptp(cells, axis=(0, 1)).max() <= _MAX_SPREAD)
