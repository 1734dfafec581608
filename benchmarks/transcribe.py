"""Times `transcribe` beside peers/transcribe.py, and counts both systems' errors in one way.

usage: transcribe.py RECOGNISER MODEL VIDEO...      e.g. tiny runs/lm_best talks/*.mp4

MODEL may be none. Each video's true subtitles lie beside it. The times leave out imports and model
loading, and ours cover the sound, the lists, the frames, rescoring and the subtitle file. Set
OMP_NUM_THREADS to give both recognisers the same number of threads.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import grounded_lm
from grounded_lm import cli
from grounded_lm.evaluation import error_rates
from grounded_lm.formats import subtitles
from grounded_lm.serving.predictor import Predictor
from grounded_lm.speech import checkpoints, plan, transcription
from grounded_lm.speech.recogniser import Recogniser

PEER = os.path.join(os.path.dirname(__file__), "peers", "transcribe.py")


def peer(recogniser: str, video: str) -> dict[str, Any]:
    command = [sys.executable, PEER, checkpoints.locate(recogniser), "sequential", video]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def ours(recogniser: Recogniser, models: list[Predictor], video: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        wall, processor = time.perf_counter(), time.process_time()
        [done] = transcription.run(plan.make(video, out), recogniser, models).transcripts
        return {
            "text": " ".join(cue.text for cue in done.cues),
            "seconds": time.perf_counter() - wall,
            "processor_seconds": time.process_time() - processor,
        }


def load(name: str, video: str) -> list[Predictor]:
    """Also loads the frame encoder and traces the model's graph."""
    if name == "none":
        return []
    cli.load_tensorflow()
    model = grounded_lm.load(name)
    model.score(["a word"], model.reader.features(video, 0, 1) if model.features else None)
    return [model]


def main(recogniser_name: str, model_name: str, *videos: str) -> None:
    recogniser, models = Recogniser(recogniser_name, "en"), load(model_name, videos[0])
    for video in videos:
        truth = " ".join(cue.text for cue in subtitles.cues_for(video) or [])
        results = {"peer": peer(recogniser_name, video), "ours": ours(recogniser, models, video)}
        for system, result in results.items():
            [errors] = error_rates.count_errors(truth, [result["text"]])
            row = {"video": video, "system": system}
            figures = {name: result[name] for name in ("seconds", "processor_seconds")}
            figures["wer"] = 100 * errors / error_rates.length(truth)
            print(json.dumps(row | {name: round(value, 1) for name, value in figures.items()}))


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
