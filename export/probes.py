"""Small requests for every signature. They check a new export and warm its server up."""

import io
from collections.abc import Iterable, Sequence

import numpy as np

from grounded_lm.serving import backends
from grounded_lm.text import word_pieces


def _jpeg(random: np.random.Generator) -> bytes:
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(random.integers(256, size=[48, 64, 3], dtype=np.uint8)).save(stream, "JPEG")
    return stream.getvalue()


def requests(
    signatures: Iterable[str], vocabulary: Sequence[str], width: int
) -> dict[str, backends.Arrays]:
    """Three rows each, of different lengths, with one that has no video."""
    random = np.random.default_rng(0)
    entries = vocabulary[len(word_pieces.RESERVED) :]
    words = [entry for entry in entries if not entry.startswith(word_pieces.SUFFIX)] or ["a"]
    long = " ".join(random.choice(words[:500], 8))
    texts = [long, long[: len(long) // 2], "Ünheard-of, 猫!"]
    video: backends.Arrays = {
        "frames": random.normal(size=[3, 4, width]).astype(np.float32),
        "num_frames": np.array([4, 1, 0], np.int32),
    }
    lists: backends.Arrays = {
        "hypotheses": backends.strings([texts] * 3),
        "num_hypotheses": np.array([3, 1, 2], np.int32),
    }
    known: dict[str, backends.Arrays] = {
        "score": {"text": backends.strings(texts), **video},
        "score_text": {"text": backends.strings(texts)},
        "score_nbest": lists | video,
        "score_nbest_tokens": lists | video,
        "caption": video,
        "describe": {"row": np.zeros(3, np.int32)},
        "encode": {"images": np.array([_jpeg(random) for _ in range(3)], object)},
    }
    return {name: known[name] for name in signatures}
