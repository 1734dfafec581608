"""Small inputs for `prepare`, and ways to run it and to read what it wrote."""

import json
import pathlib

import av
import numpy as np

from beam_pipelines import pipeline
from beam_pipelines.prepare import plan
from beam_pipelines.settings import Settings
from grounded_lm.data.dataset import SPLITS, Dataset


def write_video(path, levels):
    """A grey video that has the next of `levels` in each second."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=2, width=32, height=32)
        for level in np.repeat(levels, 2):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, np.uint8))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def levels(clip):
    """The grey levels that the `pixels` encoder saw, to the nearest ten."""
    return [int(round(127.5 * (frame.mean() + 1), -1)) for frame in clip.frames.astype(float)]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_corpus(folder, count):
    """A manifest of two segments in each of `count` videos."""
    folder.mkdir(exist_ok=True)
    rows = []
    for i in range(count):
        if not (folder / f"{i}.mp4").exists():
            write_video(folder / f"{i}.mp4", [10 * (i % 20), 200, 100])
        rows.append({"video": f"{i}.mp4", "end": 2, "text": f"the cook stirs pot {i}"})
        rows.append({"video": f"{i}.mp4", "start": 1, "text": "the cook is stirring"})
    return write_rows(folder / "manifest.jsonl", rows)


def prepare(source, out, *beam_flags, **settings):
    return pipeline.prepare(Settings(source, out, **{"encoder": "pixels"} | settings), beam_flags)


def read_rows(source, **settings):
    settings = Settings(source, **{"keep_text_only": True} | settings)
    with plan.read(settings, lambda message: None) as plans:
        return sorted(plans[""], key=lambda row: (row.source_id, row.start, row.id))


def clips(out):
    dataset = Dataset.open(str(out))
    return {clip.id: clip for split in SPLITS for clip in dataset.clips(split)}


def problems(out):
    lines = (out / "problems.jsonl").read_text().splitlines()
    return {problem["id"]: problem["reason"] for problem in map(json.loads, lines)}


def contents(out):
    """The bytes of a dataset's own files."""
    patterns = (
        "*.tfrecord",
        "tokenizer/*",
        "details-*/sources.jsonl",
        "dataset.json",
        "problems.jsonl",
    )
    paths = [path for pattern in patterns for path in pathlib.Path(out).glob(pattern)]
    assert len(paths) > 4
    return {path.name: path.read_bytes() for path in paths}
