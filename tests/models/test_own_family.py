"""A family from outside the package, of stock keras-nlp layers and with its own tokenizer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import grounded_lm
from grounded_lm.data import sentences
from grounded_lm.decoding import scoring
from grounded_lm.models import families
from grounded_lm.models.contract import Context
from tests import tiny

SETTINGS = {"train.batch_size": 16, "train.validate_every": 100, "train.patience": 9}


@pytest.fixture(scope="module", autouse=True)
def family():
    from examples import byte_transformer

    families.register(byte_transformer.ByteTransformers())
    yield
    del families.FAMILIES["byte_transformer"]


def train(dataset, out, steps):
    settings = SETTINGS | {"train.max_steps": steps}
    return grounded_lm.train(data=dataset, preset="byte_transformer", out=out, settings=settings)


@pytest.fixture(scope="module")
def run(family, dataset, tmp_path_factory):
    return train(dataset, tmp_path_factory.mktemp("own"), 300)


def test_it_resumes_to_the_weights_of_an_unbroken_run(run, dataset, tmp_path):
    first = train(dataset, tmp_path, 200).model.decoder.get_weights()
    resumed = train(dataset, tmp_path, 300)
    assert resumed.progress().best_step == 300
    np.testing.assert_equal(resumed.model.get_weights(), run.model.get_weights())
    assert all((a != b).any() for a, b in zip(first, run.model.decoder.get_weights(), strict=True))


def test_a_tree_equals_a_grid(run, dataset):
    frames = next(dataset.clips("test")).frames[None]
    context = Context(tf.constant(frames), tf.constant([frames.shape[1]]))
    pieces = run.tokenizer.encode(tf.constant(["a cat", "a cow", "", "a cat runs"])).pieces
    laid = sentences.from_pieces(run.tokenizer, pieces, tf.zeros(4, "int32"), context.num_frames, 1)
    tree, grid = (s(run.model, context, laid) for s in (scoring.score_tree, scoring.score_grid))
    np.testing.assert_allclose(tree, grid, atol=1e-4)


def test_it_captions_what_the_video_shows_and_so_does_its_export(run, dataset, tmp_path):
    clips = list(dataset.clips("test"))
    live, exported = grounded_lm.load(run), grounded_lm.load(grounded_lm.export(run, out=tmp_path))
    captions = [found[0].caption for found in live.caption([clip.frames for clip in clips])]
    for caption, clip in zip(captions, clips, strict=True):
        assert caption.split()[1] == clip.texts[0].split()[1]
    assert [found[0].caption for found in exported.caption([c.frames for c in clips])] == captions
    ours, theirs = (model.score(["a cat", "é"], clips[0].frames) for model in (live, exported))
    assert [s.log_prob for s in theirs] == pytest.approx([s.log_prob for s in ours], abs=1e-4)
    assert theirs[1].tokens == ["<C3>", "<A9>", "<end>"]


def test_it_survives_a_keras_file(run, tmp_path):
    run.model.save(tmp_path / "own.keras")
    inputs = {"tokens": np.array([[256, 97]]), "frames": np.ones([1, 2, tiny.WIDTH], "f4")}
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    np.testing.assert_array_equal(loaded(inputs), run.model(inputs))
