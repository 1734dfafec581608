"""Language models that watch video."""

import os

__version__ = "0.1.0"

# TensorFlow reads these once, on import. It leaves oneDNN off on many CPUs where it is faster.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
