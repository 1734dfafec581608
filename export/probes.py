"""Small requests for every signature. They check an export and warm its server up."""

import io
from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf

from grounded_lm.errors import UserError
from grounded_lm.precision import BFLOAT16, FLOAT32, INT8
from grounded_lm.serving import backends
from grounded_lm.text.tokenizer import Tokenizer

# Absolute and relative. The second is for long sentences, whose totals have only so many digits.
_TOLERANCES = {FLOAT32: (1e-4, 1e-5), BFLOAT16: (0.1, 0.01), INT8: (0.1, 0.01)}
# In bfloat16 and int8, single features move too much for that, so their directions are compared.
_LEAST_COSINE = 0.99


def _jpeg(random: np.random.Generator) -> bytes:
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(random.integers(256, size=[48, 64, 3], dtype=np.uint8)).save(stream, "JPEG")
    return stream.getvalue()


def _sentence(tokenizer: Tokenizer, random: np.random.Generator) -> str:
    """Eight tokens that the model knows."""
    ordinary = set(range(min(len(tokenizer), 500))) - {*tokenizer.reserved_ids, tokenizer.end_id}
    if not ordinary:
        return "a"
    ids = tf.constant(random.choice(sorted(ordinary), 8), tf.int32)
    return str(tokenizer.decode(ids).numpy().decode())


def requests(
    signatures: Iterable[str], tokenizer: Tokenizer, description: backends.Description
) -> dict[str, backends.Arrays]:
    """Three rows each, of different lengths, with one that has no video."""
    random = np.random.default_rng(0)
    long = _sentence(tokenizer, random)
    texts = ["Ünheard-of, 猫!", long, long[: len(long) // 2]]
    width = description.features.width if description.features else 1
    count = min(description.max_frames or 4, 4)
    video: backends.Arrays = {
        "frames": random.normal(size=[3, count, width]).astype(np.float32),
        "num_frames": np.array([count, 1, 0], np.int32),
    }
    lists: backends.Arrays = {
        "hypotheses": backends.strings([texts] * 3),
        "num_hypotheses": np.array([3, 1, 2], np.int32),
    }
    # Only the first text of the first row has word frames, for its three written words.
    word_frames = np.zeros([3, 3, 3], np.int32)
    word_frames[0, 0] = [count - 1, 0, count - 1]
    timed: backends.Arrays = {
        "frame_width": np.full(3, width, np.int32),
        "word_frames": word_frames,
        "num_word_frames": np.array([[3, 0, 0], [0, 0, 0], [0, 0, 0]], np.int32),
    }
    known: dict[str, backends.Arrays] = {
        "score": {"text": backends.strings(texts), **video},
        "score_text": {"text": backends.strings(texts)},
        "score_nbest": lists | video,
        "score_nbest_tokens": lists | video,
        "score_aligned": lists | video | timed,
        "caption": video,
        "describe": {"row": np.zeros(3, np.int32)},
        "encode": {"images": np.array([_jpeg(random) for _ in range(3)], object)},
    }
    return {name: known[name] for name in signatures}


def _difference(found: np.ndarray, expected: np.ndarray, precision: str) -> float | None:
    """How far apart two outputs are, or None if that is too far."""
    if found.shape != expected.shape:
        return None
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(found, expected) else None
    absolute, relative = _TOLERANCES[precision]
    if not np.allclose(found, expected, rtol=relative, atol=absolute):
        return None
    finite = np.isfinite(expected)
    return float(np.abs(found[finite] - expected[finite]).max(initial=0))


def _point_alike(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether two sets of features [B, D] agree row by row."""
    if found.shape != expected.shape:
        return False
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return bool(np.all(np.sum(found * expected, axis=1) / lengths >= _LEAST_COSINE))


class Disagreement(UserError):
    pass


def compare(
    served: backends.Backend, live: backends.Backend, probes: Mapping[str, backends.Arrays]
) -> float:
    """Returns the largest difference between two back ends, or raises `Disagreement`."""
    precision = live.describe().precision
    largest = 0.0
    for signature, inputs in probes.items():
        found = served.call(signature, **inputs)
        for name, expected in live.call(signature, **inputs).items():
            if name == "captions" and precision != FLOAT32:
                continue  # Rounding may swap two that are about as likely.
            if name == "features" and precision != FLOAT32 and _point_alike(found[name], expected):
                continue
            difference = _difference(found[name], expected, precision) if name in found else None
            if difference is None:
                raise Disagreement(f"its {signature} gives another {name} than {live.name}")
            largest = max(largest, difference)
    return largest
