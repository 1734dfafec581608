"""Frame encoders: pretrained image models that map a picture to one vector."""

from grounded_lm.video.encoders.encoder import Encoder
from grounded_lm.video.encoders.loading import load, load_for

__all__ = ["Encoder", "load", "load_for"]
