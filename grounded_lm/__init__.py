"""Language models that watch video."""

import importlib
import os
from typing import Any

from grounded_lm.errors import UserError as UserError

__version__ = "0.2.0"
_FUNCTIONS = ("prepare", "train", "evaluate", "export", "load", "transcribe", "custom_objects")

# TensorFlow reads these once, on import. It leaves oneDNN off on many CPUs where it is faster,
# and would take all of a GPU's memory from the other processes.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def __getattr__(name: str) -> Any:
    """Offers the functions and the layers without making every import pay for them."""
    if name == "layers":
        return importlib.import_module("grounded_lm.layers")
    if name not in _FUNCTIONS:
        raise AttributeError(f"module 'grounded_lm' has no attribute {name!r}")
    return getattr(importlib.import_module("grounded_lm.api"), name)
