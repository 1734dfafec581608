"""Frames per second of the whole `prepare` pipeline, to set beside peers/extract.py.

usage: extract.py [--precision=auto] ENCODER OUT_DIR VIDEO...

As with the peer, the time leaves out imports and model loading. It covers reading a manifest,
decoding, encoding, learning a vocabulary and writing the shards, with an empty feature cache.
"""

import argparse
import json
import os
import sys
import tempfile
import time

from beam_pipelines import pipeline
from beam_pipelines.settings import Settings
from grounded_lm import cli
from grounded_lm import precision as precisions
from grounded_lm.storage import files


def timed(encoder: str, precision: str, out: str, videos: list[str]) -> tuple[int, float]:
    """The frames encoded, and the seconds that it took."""
    folder = tempfile.mkdtemp(dir=out)
    manifest = os.path.join(folder, "manifest.jsonl")
    rows = [{"video": os.path.abspath(video), "text": "a clip"} for video in videos]
    files.write_lines(manifest, map(json.dumps, rows))
    start = time.perf_counter()
    data = os.path.join(folder, "data")
    result = pipeline.prepare(Settings(manifest, data, encoder=encoder, precision=precision))
    seconds = time.perf_counter() - start
    if result.videos_encoded != len(videos):
        sys.exit(f"only {result.videos_encoded} of {len(videos)} videos were encoded; see {folder}")
    return sum(split.frames for split in result.dataset.splits.values()), seconds


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--precision", choices=precisions.CHOICES, default=precisions.FLOAT32)
    parser.add_argument("encoder")
    parser.add_argument("out")
    parser.add_argument("videos", nargs="+")
    given = parser.parse_args()
    os.makedirs(given.out, exist_ok=True)
    with cli.hushed():
        # The first call imports the libraries and loads the model.
        timed(given.encoder, given.precision, given.out, given.videos[:1])
        frames, seconds = timed(given.encoder, given.precision, given.out, given.videos)
    job = f"extract {given.encoder}"
    if given.precision != precisions.FLOAT32:
        job += " fastest"
    print(json.dumps({"job": job, "frames_per_s": round(frames / seconds, 1)}))


if __name__ == "__main__":
    main()
