"""The peak memory of the real `train` command on large models and large datasets.

usage: scale.py [paper] [sampled] [data]      prints one JSON line for each run
"""

import json
import os
import subprocess
import sys
import tempfile

CASES = {
    # preset, vocabulary, feature width, clips, pieces in a text, settings
    "paper": [("lm_middle_paper", 66_000, 1500, 1024, 69, ["train.max_steps=3"])],
    "sampled": [
        (
            "lm_middle_paper",
            66_000,
            1500,
            1024,
            69,
            ["train.max_steps=3", "train.sampled_softmax=8192"],
        )
    ],
    # The smaller dataset just fills the shuffle buffer.
    "data": [("lm_middle", 2_000, 768, n, 10, ["train.max_steps=600"]) for n in (10_000, 100_000)],
}


def write(folder: str, preset: str, size: int, width: int, clips: int, pieces: int) -> None:
    import jobs

    from grounded_lm import cli, presets
    from grounded_lm import config as configs

    cli.load_tensorflow()
    config = configs.update(presets.get(preset), "model", vocabulary_size=size, feature_width=width)
    jobs.write_dataset(folder, config, clips, 1, 10, range(pieces, pieces + 1))


def measure(
    preset: str, size: int, width: int, clips: int, pieces: int, settings: list[str]
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # In another process, since a child starts with its parent's memory.
        sizes = json.dumps([f"{folder}/data", preset, size, width, clips, pieces])
        subprocess.run([sys.executable, __file__, "--write", sizes], check=True)
        command = [sys.executable, "-m", "grounded_lm", "train", "--json", f"--preset={preset}"]
        command += [
            f"--data={folder}/data",
            f"--out={folder}/run",
            *(f"--set={s}" for s in settings),
        ]
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        _, status, usage = os.wait4(process.pid, 0)
        if status or not process.stdout:
            sys.exit("training failed")
        result = json.load(process.stdout)
    figures = {name: result[name] for name in ("preset", "steps", "training_seconds")}
    print(json.dumps({**figures, "clips": clips, "peak_mb": usage.ru_maxrss // 1024}), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write(*json.loads(sys.argv[2]))
    else:
        for name in sys.argv[1:] or CASES:
            for case in CASES[name]:
                measure(*case)
