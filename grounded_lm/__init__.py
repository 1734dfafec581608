"""Language models that watch video."""

import importlib
import os
from typing import Any

__version__ = "0.1.0"

# TensorFlow reads these once, on import. It leaves oneDNN off on many CPUs where it is faster.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def __getattr__(name: str) -> Any:
    """Offers `grounded_lm.load` without making every import of the package pay for it."""
    if name != "load":
        raise AttributeError(f"module 'grounded_lm' has no attribute {name!r}")
    return importlib.import_module("grounded_lm.api").load
