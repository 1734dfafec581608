"""PyTorch peer: one feature vector per second of video, with PyAV and timm.

usage: extract.py MODEL OUT_DIR VIDEO...      e.g. MODEL = timm/efficientnet_b0.ra_in1k

Takes the first frame at or after each whole second, applies the model's own evaluation
transform, and saves one [seconds, width] .npy per video. It ignores rotation and broken files.
The time printed leaves out imports and model loading.
"""

import json
import pathlib
import sys
import time
from collections.abc import Iterator

import av
import numpy as np
import timm
import torch
from PIL.Image import Image


def frames_each_second(path: str) -> Iterator[Image]:
    with av.open(path) as container:
        container.streams.video[0].thread_type = "AUTO"
        due, origin = 0, None
        for frame in container.decode(video=0):
            origin = frame.time if origin is None else origin
            if frame.time - origin >= due:
                due += 1
                yield frame.to_image()


if __name__ == "__main__":
    name, out, *videos = sys.argv[1:]
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
    model = model.eval().to(memory_format=torch.channels_last)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pathlib.Path(out).mkdir(parents=True, exist_ok=True)
    start, count = time.perf_counter(), 0
    for video in videos:
        images = torch.stack([transform(image) for image in frames_each_second(video)])
        with torch.inference_mode():
            chunks = [
                model(c.contiguous(memory_format=torch.channels_last)) for c in images.split(8)
            ]
        np.save(pathlib.Path(out, pathlib.Path(video).stem + ".npy"), torch.cat(chunks).numpy())
        count += len(images)
    print(
        json.dumps(
            {
                "job": f"extract {name}",
                "frames_per_s": round(count / (time.perf_counter() - start), 1),
            }
        )
    )
