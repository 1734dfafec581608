"""What a release stored must open, whole, in every later one. Never regenerate these archives.

Each figure is what the code that wrote the archive gave.
"""

import pathlib
import tarfile

import numpy as np
import pytest

import grounded_lm
from grounded_lm import config as configs
from grounded_lm.data.dataset import Dataset
from grounded_lm.runs import Run
from grounded_lm.training import job
from tests import tiny


@pytest.fixture
def stored(version, tmp_path):
    with tarfile.open(pathlib.Path(__file__).with_name(f"{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / version


@pytest.mark.parametrize(
    ("version", "name", "expected"),
    [
        ("v1", "lm_linear", 12.357898),
        ("v1", "s2vt_glove_deep_fusion", 28.543030),
        ("v1", "lm_best", 24.593451),
        ("v2", "lm_linear", 26.560032),
        ("v2", "s2vt_glove_deep_fusion", 25.611461),
        ("v2", "lm_best", 28.507954),
    ],
)
def test_runs_score_as_they_did(name, expected, stored):
    clips = list(Dataset.open(stored / "dataset").clips("test"))
    scored = grounded_lm.load(stored / name).score_clips(clips, tokens=True)
    log_probs = np.concatenate([score.token_log_probs for scores in scored for score in scores])
    assert np.exp(-log_probs.mean()) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_export_agrees_with_its_run(stored):
    clip = next(Dataset.open(stored / "dataset").clips("test"))
    live, exported = (
        grounded_lm.load(stored / name).score(clip.texts, clip.frames)
        for name in ("lm_linear", "export")
    )
    assert [s.log_prob for s in exported] == pytest.approx([s.log_prob for s in live], abs=1e-4)


@pytest.mark.parametrize(("version", "expected"), [("v1", 12.613361), ("v2", 17.530096)])
def test_a_run_resumes_with_its_optimizer_and_its_place_in_the_data(expected, stored):
    dataset, run = Dataset.open(stored / "dataset"), Run.open(stored / "lm_linear")
    job.train(configs.update(run.config, "train", max_steps=6), [dataset], run.path)
    resumed = Run.open(run.path)
    assert [row["step"] for row in resumed.progress().history] == [4, 6]
    assert resumed.progress().best_perplexity == pytest.approx(expected, rel=1e-5)
    assert resumed.trained_on(dataset) == dataset.sources("train")


@pytest.mark.parametrize("version", ["v1"])
def test_a_run_that_cannot_know_its_videos_says_so(stored, dataset, monkeypatch):
    def unchecked():
        return grounded_lm.evaluate(stored / "lm_linear", dataset).get("unchecked_runs")

    assert dataset.features == tiny.FEATURES
    assert unchecked() == 1
    monkeypatch.chdir(stored)  # Its dataset's path is relative.
    assert Run.open(stored / "lm_linear").knows_its_videos(dataset)
