"""The family through the shared code: training, resuming, Keras files and exports."""

import dataclasses
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import grounded_lm
from grounded_lm import config as configs
from grounded_lm import presets
from grounded_lm.errors import UserError
from grounded_lm.runs import Run
from grounded_lm.training import job
from grounded_lm.video import catalog
from tests import tiny
from tests.models.smolvlm import tiny_weights

WIDTH = tiny_weights.FRAME_TOKENS * tiny_weights.WIDTH
LOOKS = np.random.default_rng(0).normal(size=(len(tiny.NOUNS), 1, WIDTH)).astype("f4")
TEXTS = [f"a {noun} runs" for noun in tiny.NOUNS]
QUICK = ["model.rank=8", "train.learning_rate=0.04", "train.precision=float32"]
close = functools.partial(np.testing.assert_allclose, atol=1e-3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_weights.write(tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="module")
def data(folder, tmp_path_factory):
    """Only a clip's frame reveals its noun."""
    rng = np.random.default_rng(0)

    def clip(name, noun):
        frames = LOOKS[noun] + 0.1 * rng.normal(size=(1, WIDTH))
        without_video = tiny.clip(name, noun, rng, video=False)
        return dataclasses.replace(without_video, frames=frames.astype("f2"))

    splits = {
        split: [clip(f"{split}{i}", i % len(tiny.NOUNS)) for i in range(size)]
        for split, size in (("train", 24), ("validation", 4), ("test", 4))
    }
    features = catalog.feature_spec(folder, precision="float32")
    return tiny.write_clips(str(tmp_path_factory.mktemp("data")), splits, features)


def train(data, out, *settings, replicas=1):
    config = configs.override(presets.get("smolvlm"), [*QUICK, *settings])
    job.train(config, [data], str(out), cluster=tiny.cluster(replicas))
    return Run.open(out)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    search = ["search.max_length=8", "search.min_length=1"]
    return train(
        data,
        tmp_path_factory.mktemp("run"),
        "train.max_steps=150",
        "train.validate_every=150",
        *search,
        replicas=2,
    )


@pytest.fixture(scope="module")
def model(run):
    return grounded_lm.load(run)


def scores(model, video):
    return np.array([score.log_prob for score in model.score(TEXTS, video)])


def test_training_learns_the_noun_from_video_and_blinding_removes_the_gain(model):
    seeing = np.array([scores(model, look) for look in LOOKS])
    assert seeing.argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert np.mean(seeing.diagonal() - scores(model, None)) > 0.7  # At best it is log 4.
    for noun, captions in zip(tiny.NOUNS, model.caption(list(LOOKS)), strict=True):
        assert noun in captions[0].caption


def test_a_run_stores_no_pretrained_weight_and_names_them_by_hash(run, folder):
    assert {weight.name for weight in run.model.stored_weights()} == {"down", "up"}
    assert run.config.model.weights == folder
    assert run.config.model.weights_hash == catalog.feature_spec(folder).weights


def test_an_export_scores_and_captions_as_its_run_does(run, model, tmp_path):
    exported = grounded_lm.load(grounded_lm.export(run, tmp_path / "export"))
    close(scores(exported, LOOKS[0]), scores(model, LOOKS[0]))
    ours, theirs = (each.caption(list(LOOKS))[1] for each in (model, exported))
    assert [each.caption for each in ours] == [each.caption for each in theirs]


def test_a_keras_file_holds_everything(run, tmp_path):
    inputs = {"tokens": np.array([[run.tokenizer.start_id, 70, 80]] * 4), "frames": LOOKS}
    wanted = run.model(inputs)
    close(np.exp(wanted).sum(-1), 1)
    run.model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(inputs), wanted)
    assert len(loaded.trainable_weights) == 8


def test_the_model_as_it_came_is_the_first_to_be_validated(run):
    first, last = run.progress().history
    assert first["step"] == 0
    assert last["validation_perplexity"] < first["validation_perplexity"]


def test_a_bad_row_spoils_only_itself(run, model):
    score = run.signatures()["score"]
    frames = np.stack([LOOKS[0], LOOKS[0] * np.nan, LOOKS[0]])
    found = score([TEXTS[0], TEXTS[0], "7" * 5_000], frames, [1, 1, 1])
    assert (found["status"].numpy() > 0).tolist() == [False, True, True]
    close(found["log_prob"][0], scores(model, LOOKS[0])[0])
    assert score([TEXTS[0]], frames[1:2], [1])["status"][0] > 0
    assert score(tf.constant([], tf.string), frames[:0], np.array([], "i4"))["status"].shape == [0]


def test_features_of_another_encoder_are_refused(folder, dataset, tmp_path):
    with pytest.raises(UserError, match=f"--encoder={folder}"):
        train(dataset, tmp_path / "run", f"model.weights={folder}")


@pytest.mark.slow
def test_it_resumes_to_the_weights_of_an_unbroken_run(data, tmp_path):
    steady = ("train.schedule=plateau", "train.validate_every=3", "train.patience=9")
    train(data, tmp_path / "resumed", *steady, "train.max_steps=3")
    resumed = train(data, tmp_path / "resumed", *steady, "train.max_steps=6")
    whole = train(data, tmp_path / "whole", *steady, "train.max_steps=6")
    assert resumed.progress().best_step == 6
    np.testing.assert_equal(resumed.model.get_weights(), whole.model.get_weights())
