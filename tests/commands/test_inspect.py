import json
import subprocess
import sys

import pytest

from tests.beam_pipelines import jobs


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    jobs.write_video(folder / "a.mp4", [10, 20])
    rows = [{"id": "a", "video": "a.mp4", "texts": ["cat cat cat zebra"]}]
    rows += [{"id": name, "video": f"{name}.mp4", "text": "gone"} for name in "bc"]
    jobs.prepare(jobs.write_rows(folder / "m.jsonl", rows), folder / "out", tokenizer="word")
    return folder / "out"


def inspect(*arguments):
    command = [sys.executable, "-m", "grounded_lm", "inspect", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_figures(data):
    report = json.loads(inspect(f"--data={data}", "--json"))
    train = report["splits"]["train"]
    assert (train["texts"], train["frames"], train["unknown_rate"]) == (1, 2, 0.25)
    assert train["pieces_per_text"] == {"min": 4, "median": 4, "max": 4}
    assert [(kind["count"], kind["id"]) for kind in report["problem_kinds"]] == [(2, "b")]


def test_people_see_the_alignment(data):
    assert "  frame 0: cat cat\n  frame 1: cat [UNK]" in inspect(data)
