"""The processor time and peak memory of real commands on large models and large inputs.

usage: scale.py [paper] [sampled] [data] [lines] [clips]      prints one JSON line for each run

`lines` and `clips` run `prepare`, and the others `train`. Those two take other sizes after an
equals sign, as in lines=10,100000,1000000.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple


class Training(NamedTuple):
    preset: str
    vocabulary: int
    width: int
    clips: int
    pieces: int  # In a text.
    settings: list[str]


_PAPER = Training("lm_middle_paper", 66_000, 1500, 1024, 69, ["train.max_steps=3"])
_SMALL = Training("lm_middle", 2_000, 768, 10_000, 10, ["train.max_steps=600"])
TRAINING = {
    "paper": [_PAPER],
    "sampled": [_PAPER._replace(settings=[*_PAPER.settings, "train.sampled_softmax=8192"])],
    # The smaller dataset just fills the shuffle buffer.
    "data": [_SMALL, _SMALL._replace(clips=100_000)],
}
# The first size of each measures start-up.
PREPARING = {"lines": [10, 300_000, 3_000_000], "clips": [10, 10_000, 100_000]}
WORDS = 20_000
FRAMES, WIDTH = 8, 768


def write_records(folder: str, case: Training) -> None:
    import jobs

    from grounded_lm import cli, presets
    from grounded_lm import config as configs

    cli.load_tensorflow()
    sizes = {"vocabulary_size": case.vocabulary, "feature_width": case.width}
    config = configs.update(presets.get(case.preset), "model", **sizes)
    jobs.write_dataset(folder, config, case.clips, 1, 10, range(case.pieces, case.pieces + 1))


def sentences(count: int, length: int) -> Any:
    """Yields sentences of made-up words whose frequencies follow Zipf's law."""
    import numpy as np

    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(WORDS)])
    odds = 1 / np.arange(1, WORDS + 1)
    for first in range(0, count, 10_000):
        chosen = rng.choice(words, (min(count - first, 10_000), length), p=odds / odds.sum())
        yield from map(" ".join, chosen.tolist())


def write_lines(path: str, count: int) -> None:
    with open(path, "w") as stream:
        stream.writelines(f"{text}\n" for text in sentences(count, 30))


def write_clips(path: str, count: int) -> None:
    """A manifest, and beside it a file of features for each clip."""
    import numpy as np

    rng = np.random.default_rng(0)
    with open(path, "w") as stream:
        for index, text in enumerate(sentences(count, 10)):
            features = f"{os.path.dirname(path)}/{index}.npy"
            np.save(features, rng.random((FRAMES, WIDTH), np.float32).astype(np.float16))
            print(json.dumps({"features": f"{index}.npy", "text": text}), file=stream)


def in_another_process(function: Callable[..., None], *arguments: Any) -> None:
    """A command starts with its parent's peak memory, so this process must stay small."""
    process = multiprocessing.Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit("the input could not be written")


def run(*arguments: str) -> tuple[Any, dict[str, float]]:
    """A command's result, and what it cost."""
    command = [sys.executable, "-m", "grounded_lm", *arguments, "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    _, status, usage = os.wait4(process.pid, 0)
    if status or not process.stdout:
        sys.exit(f"{arguments[0]} failed")
    seconds = round(usage.ru_utime + usage.ru_stime, 1)
    cost = {"processor_seconds": seconds, "peak_mb": usage.ru_maxrss // 1024}
    return json.load(process.stdout), cost


def measure_training(case: Training) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        in_another_process(write_records, f"{folder}/data", case)
        flags = [f"--preset={case.preset}", f"--data={folder}/data", f"--out={folder}/run"]
        result, cost = run("train", *flags, *(f"--set={setting}" for setting in case.settings))
    figures = {name: result[name] for name in ("preset", "steps", "training_seconds")}
    return figures | {"clips": case.clips} | cost


def measure_preparing(kind: str, count: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        source = f"{folder}/lines.txt" if kind == "lines" else f"{folder}/clips.jsonl"
        in_another_process(write_lines if kind == "lines" else write_clips, source, count)
        result, cost = run("prepare", f"--source={source}", f"--out={folder}/data")
    return {kind: sum(split["clips"] for split in result["splits"].values())} | cost


if __name__ == "__main__":
    for argument in sys.argv[1:] or [*TRAINING, *PREPARING]:
        name, _, sizes = argument.partition("=")
        if name in PREPARING:
            for size in map(int, sizes.split(",")) if sizes else PREPARING[name]:
                print(json.dumps(measure_preparing(name, size)), flush=True)
        else:
            for training in TRAINING[name]:
                print(json.dumps(measure_training(training)), flush=True)
