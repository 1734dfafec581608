"""Whole runs, in this process."""

import gzip
import os
import shutil

import filelock
import numpy as np
import pytest
import tensorflow as tf

from grounded_lm import checkpoints
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.evaluation.perplexity import Perplexity
from grounded_lm.models.build import build_model
from grounded_lm.models.contract import Context
from grounded_lm.runs import Run
from grounded_lm.text.word_pieces import RESERVED, WordPieces
from grounded_lm.training import job
from grounded_lm.training.warm_start import Parents, WarmStart
from tests import tiny

SHORT = ("train.batch_size=8", "train.max_steps=6", "train.validate_every=3")


def train(out, datasets, name, *settings, cluster=None, **parents):
    config = tiny.config(name, *SHORT, *settings)
    return job.train(config, datasets, str(out), Parents(**parents), cluster)


def weights(layer):
    return {name: weight.numpy() for name, weight in layer.named_weights().items()}


def listing(folder):
    return {
        p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and "tensorboard" not in str(p)
    }


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), [dataset], "lm_middle")


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained.path, tmp_path / "run")


def test_fusion_beats_text_and_blinding_removes_the_gain(dataset, tmp_path):
    settings = ("train.max_steps=500", "train.validate_every=250", "train.batch_size=16")
    settings += ("model.dropout=0", "model.feature_noise=0.3")
    text, fused = (
        Perplexity(
            train(tmp_path / name, [dataset], name, *settings).model, dataset, "test"
        ).result()
        for name in ("lm_text", "lm_middle")
    )
    key = "perplexity_per_word"
    assert fused[key] < 0.85 * text[key]
    assert fused["controls"]["blind"][key] > 0.92 * text[key]
    assert fused["controls"]["other_clip"][key] > text[key]


def test_resuming_and_several_steps_per_call_change_nothing(dataset, copy, tmp_path):
    longer = ("train.max_steps=12", "train.patience=9")
    resumed = train(copy, [dataset], "lm_middle", *longer)
    whole = train(tmp_path / "whole", [dataset], "lm_middle", *longer, "train.steps_per_call=2")
    assert resumed.progress().best_step == 12
    np.testing.assert_equal(weights(resumed.model), weights(whole.model))
    assert sorted(os.listdir(copy / "checkpoints"))[1::2] == ["best-12.index", "latest-12.index"]


def test_two_replicas_equal_accumulation_and_the_seed_matters(dataset, tmp_path):
    spread = train(tmp_path / "a", [dataset], "s2vt", cluster=tiny.cluster(2))
    summed = train(tmp_path / "b", [dataset], "s2vt", "train.accumulate=2")
    other = train(tmp_path / "c", [dataset], "s2vt", "train.accumulate=2", "train.seed=1")
    for name, weight in weights(spread.model).items():
        np.testing.assert_allclose(weight, weights(summed.model)[name], atol=1e-5)
    assert spread.progress().best_perplexity != other.progress().best_perplexity


def test_it_stops_early_when_validation_stalls(dataset, tmp_path):
    settings = (
        "train.learning_rate=0",
        "train.average=0",
        "train.max_steps=99",
        "train.patience=2",
    )
    progress = train(tmp_path, [dataset], "lm_text", *settings).progress()
    assert (progress.best_step, progress.step) == (3, 9)


def test_the_run_records_where_it_came_from(trained, dataset):
    provenance = Run.open(trained.path).provenance
    assert provenance["versions"]["tensorflow"] == tf.__version__
    assert provenance["datasets"][0]["hash"] == dataset.hash
    assert os.listdir(trained.file("tensorboard"))


def test_refusals_leave_the_folder_alone(dataset, copy, tmp_path):
    before = listing(copy)
    with pytest.raises(UserError, match=r"started with model\.cell = 12, and cannot resume with 9"):
        train(copy, [dataset], "lm_middle", "model.cell=9")
    with pytest.raises(UserError, match="hash of --data"):
        train(copy, [tiny.write_dataset(str(tmp_path / "other"), seed=1)], "lm_middle")
    with filelock.FileLock(copy / job.LOCK_FILE), pytest.raises(UserError, match="another trainer"):
        train(copy, [dataset], "lm_middle", "train.max_steps=9")
    assert {p: v for p, v in listing(copy).items() if p in before} == before

    for name in ("notes.txt", "config.json"):
        (tmp_path / name[0]).mkdir()
        (tmp_path / name[0] / name).write_text("{}")
        with pytest.raises(UserError, match=r"other work|did not write it"):
            train(tmp_path / name[0], [dataset], "lm_middle")
        assert listing(tmp_path / name[0]) == {tmp_path / name[0] / name: b"{}"}


def test_a_failed_write_keeps_the_last_checkpoint(dataset, trained, copy, monkeypatch):
    def disk_full(prefix, **_):
        with open(f"{prefix}.data-00000-of-00001", "wb") as half:
            half.write(b"half")
        raise tf.errors.ResourceExhaustedError(None, None, f"{prefix}; No space left on device")

    before = listing(copy / "checkpoints")
    monkeypatch.setattr(checkpoints.tf.raw_ops, "SaveV2", disk_full)
    with pytest.raises(UserError, match="No space left on device"):
        train(copy, [dataset], "lm_middle", "train.max_steps=9")
    assert listing(copy / "checkpoints") == before
    np.testing.assert_equal(weights(Run.open(str(copy)).model), weights(trained.model))


def test_a_loss_that_is_not_finite_keeps_the_best_weights(dataset, trained, copy):
    prefix = Run.open(str(copy)).checkpoint("latest-6")
    reader = tf.train.load_checkpoint(prefix)
    state = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    checkpoints.write(prefix, {**state, "softmax/bias": state["softmax/bias"] * np.nan})
    with pytest.raises(UserError, match=r"stopped being finite by step 7.*best weights, of step 6"):
        train(copy, [dataset], "lm_middle", "train.max_steps=9")
    np.testing.assert_equal(weights(Run.open(str(copy)).model), weights(trained.model))


def test_a_corrupt_shard_is_named(dataset, copy, tmp_path):
    damaged = Dataset.open(str(shutil.copytree(dataset.path, tmp_path / "data")))
    with open(damaged.shards("train")[1], "r+b") as shard:
        shard.seek(100)
        shard.write(b"damage")
    for out in (copy, tmp_path / "new"):
        with pytest.raises(UserError, match=r"train-00001-of-00003\.tfrecord is corrupt"):
            train(out, [damaged], "lm_middle", "train.max_steps=9")


def test_fine_tuning_on_video_and_text_starts_from_the_earlier_weights(trained, dataset, tmp_path):
    text = tiny.write_dataset(str(tmp_path / "text"), video=False, seed=2)
    frozen = ("train.learning_rate=0", "train.average=0")
    tuned = train(tmp_path / "a", [text, dataset], "lm_middle", *frozen, init_from=trained.path)
    np.testing.assert_equal(weights(tuned.model), weights(trained.model))
    with pytest.raises(UserError, match="another architecture"):
        train(tmp_path / "b", [dataset], "lm_late", init_from=trained.path)


def test_the_frozen_parts_stay_bit_identical_and_outlive_their_files(dataset, runs, tmp_path):
    lm, vectors = shutil.copytree(runs("s2vt_lm").path, tmp_path / "lm"), tmp_path / "glove.txt.gz"
    vectors.write_bytes(gzip.compress(b"cat 1 2 3\ndog 4 5 6\n"))
    parents = {"lm": str(lm), "vectors": str(vectors)}
    train(tmp_path / "run", [dataset], "s2vt_glove_deep_fusion", **parents)
    shutil.rmtree(lm)
    vectors.unlink()
    run = train(
        tmp_path / "run", [dataset], "s2vt_glove_deep_fusion", "train.max_steps=9", **parents
    )
    np.testing.assert_equal(weights(run.model.language_model), weights(runs("s2vt_lm").model))
    assert run.model.words.table.numpy()[tiny.TOKENIZER.vocabulary.index("dog")].tolist() == [
        4,
        5,
        6,
    ]


def test_early_fusion_without_frames_equals_the_language_model(dataset, runs):
    lm = runs("s2vt_lm")
    start = WarmStart(tiny.config("s2vt_early_fusion").model, [dataset], Parents(lm=lm.path))
    captioner = build_model(start.config)
    start.initialize(captioner)
    context, tokens = (
        Context(tf.ones([1, 2, tiny.WIDTH]), tf.constant([0])),
        tf.constant([[2, 5, 7]]),
    )
    ours, theirs = (
        model.advance(tokens, model.start(context))[0] for model in (captioner, lm.model)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_an_ensemble_is_an_ordinary_run_of_distinct_members(dataset, tmp_path):
    train(tmp_path, [dataset], "lm_text", "train.ensemble=2")
    members = [weights(Run.open(str(tmp_path / "members" / n)).model) for n in "01"]
    shutil.rmtree(tmp_path / "members")
    np.testing.assert_equal([weights(m) for m in Run.open(str(tmp_path)).model.members], members)
    assert not np.allclose(members[0]["words/table"], members[1]["words/table"])


def test_missing_or_mismatched_inputs_are_explained(dataset, runs, tmp_path):
    splits = {name: list(dataset.clips(name)) for name in dataset.splits}
    tokenizer = WordPieces([*RESERVED, *reversed(tiny.WORDS)], "wordpiece")
    other = tiny.write_clips(str(tmp_path / "other"), splits, tokenizer=tokenizer)
    text = tiny.write_dataset(str(tmp_path / "text"), video=False)
    for datasets, name, parents, message in [
        ([dataset], "s2vt_deep_fusion", {}, "needs --lm"),
        ([dataset], "s2vt_glove", {}, "needs --vectors"),
        ([dataset], "s2vt", {"lm": runs("s2vt_lm").path}, "would not use --lm"),
        ([dataset], "s2vt_deep_fusion", {"lm": runs("lm_middle").path}, "not a single text-only"),
        ([dataset], "s2vt_early_fusion", {"lm": runs("lm_text").path}, "sizes differ"),
        ([other], "s2vt_deep_fusion", {"lm": runs("s2vt_lm").path}, "one vocabulary"),
        ([dataset, other], "lm_text", {}, "one vocabulary"),
        ([dataset], "s2vt", {"init_from": runs("mixture").path}, "is a mixture"),
        ([text], "lm_middle", {}, "no video to train on"),
    ]:
        with pytest.raises(UserError, match=message):
            train(tmp_path / "run", datasets, name, **parents)
        assert not (tmp_path / "run").exists()
