"""The floating-point types that inference can use, and which of them is fast on this machine."""

import contextlib
import functools
import os

from grounded_lm.errors import UserError

AUTO, FLOAT32, BFLOAT16 = CHOICES = ("auto", "float32", "bfloat16")


@functools.cache
def has_bfloat16() -> bool:
    """Whether TensorFlow can use bfloat16 instructions here. Emulation is slower than float32."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "1":
        return False
    with contextlib.suppress(OSError), open("/proc/cpuinfo", "rb") as stream:
        return b"avx512_bf16" in stream.read()
    return False


def resolve(precision: str) -> str:
    """The type to compute in: bfloat16 only if it is allowed and the processor has it."""
    if precision not in CHOICES:
        raise UserError(f"there is no precision {precision!r}. Choose from {', '.join(CHOICES)}.")
    if precision != FLOAT32 and has_bfloat16():
        return BFLOAT16
    return FLOAT32
