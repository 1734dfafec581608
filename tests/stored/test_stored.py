"""What a release stored must open, whole, in every later one. Never regenerate these archives."""

import pathlib
import tarfile

import pytest

from grounded_lm import api
from grounded_lm import config as configs
from grounded_lm.data.dataset import Dataset
from grounded_lm.runs import Run
from grounded_lm.training import job
from tests import tiny


@pytest.fixture
def v1(tmp_path):
    with tarfile.open(pathlib.Path(__file__).with_name("v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "v1"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("lm_linear", 12.357898), ("s2vt_glove_deep_fusion", 28.543030), ("lm_best", 24.593451)],
)
def test_runs_score_as_they_did(name, expected, v1):
    run, dataset = Run.open(str(v1 / name)), Dataset.open(str(v1 / "dataset"))
    assert tiny.perplexities(run, dataset, "test")[0] == pytest.approx(expected, rel=1e-5)


def test_the_export_agrees_with_its_run_and_the_run_resumes(v1):
    dataset, run = Dataset.open(str(v1 / "dataset")), Run.open(str(v1 / "lm_linear"))
    clip = next(dataset.clips("test"))
    live, exported = (
        api.load(str(v1 / n)).score(clip.texts, clip.frames) for n in ("lm_linear", "export")
    )
    assert [s.log_prob for s in exported] == pytest.approx([s.log_prob for s in live], abs=1e-4)
    longer = configs.update(run.config, "train", max_steps=6)
    assert job.train(longer, [dataset], run.path).progress().history[0]["step"] == 4
