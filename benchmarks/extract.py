"""Frames per second of the whole `prepare` pipeline, to set beside peers/extract.py.

usage: extract.py [--precision=float32] ENCODER OUT_DIR VIDEO...      e.g. ENCODER = dinov2-small

As with the peer, the time leaves out imports and model loading. It covers reading a manifest,
decoding, encoding, learning a vocabulary and writing the shards, with an empty feature cache.
"""

import json
import os
import sys
import tempfile
import time

from beam_pipelines import pipeline
from beam_pipelines.settings import Settings
from grounded_lm import cli
from grounded_lm.storage import files


def timed(encoder: str, out: str, videos: list[str]) -> tuple[int, float]:
    """The frames encoded, and the seconds that it took."""
    folder = tempfile.mkdtemp(dir=out)
    manifest = os.path.join(folder, "manifest.jsonl")
    rows = [{"video": os.path.abspath(video), "text": "a clip"} for video in videos]
    files.write_lines(manifest, map(json.dumps, rows))
    start = time.perf_counter()
    result = pipeline.prepare(Settings(manifest, os.path.join(folder, "data"), encoder=encoder))
    seconds = time.perf_counter() - start
    if result.videos_encoded != len(videos):
        sys.exit(f"only {result.videos_encoded} of {len(videos)} videos were encoded; see {folder}")
    return sum(split.frames for split in result.dataset.splits.values()), seconds


def main(encoder: str, out: str, *videos: str) -> None:
    os.makedirs(out, exist_ok=True)
    with cli.hushed():
        timed(encoder, out, list(videos[:1]))  # Imports the libraries and loads the model.
        frames, seconds = timed(encoder, out, list(videos))
    print(json.dumps({"job": f"extract {encoder}", "frames_per_s": round(frames / seconds, 1)}))


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
