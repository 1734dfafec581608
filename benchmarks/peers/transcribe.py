"""faster-whisper peer: a video in, its transcript out, with the usual settings and no rescoring.

usage: transcribe.py MODEL_FOLDER {batched,sequential} VIDEO...      prints one JSON line a video

The times leave out imports and model loading. It needs ffmpeg, and a model in CTranslate2's layout.
"""

import json
import subprocess
import sys
import time

import numpy as np
from faster_whisper import BatchedInferencePipeline, WhisperModel


def sound(video: str) -> np.ndarray:
    command = ["ffmpeg", "-v", "error", "-i", video, "-ac", "1", "-ar", "16000", "-f", "f32le", "-"]
    return np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.float32).copy()


if __name__ == "__main__":
    folder, mode, *videos = sys.argv[1:]
    model = WhisperModel(folder, device="cpu", compute_type="int8")
    recogniser = BatchedInferencePipeline(model) if mode == "batched" else model
    for video in videos:
        wall, processor = time.perf_counter(), time.process_time()
        segments, _ = recogniser.transcribe(sound(video), language="en", beam_size=5, vad_filter=True, word_timestamps=True)
        text = " ".join(segment.text for segment in segments)
        seconds = {"seconds": time.perf_counter() - wall, "processor_seconds": time.process_time() - processor}
        print(json.dumps({"video": video, "text": text, **seconds}), flush=True)
