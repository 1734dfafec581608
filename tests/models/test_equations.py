"""Each model against its equations."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from grounded_lm.data import sentences
from grounded_lm.decoding import scoring
from grounded_lm.models.contract import Context
from grounded_lm.models.mixture.model import Mixture
from tests import reference, tiny

FRAMES = np.random.default_rng(1).normal(size=(6, tiny.WIDTH)).astype("f4")
TOKENS, SHOWN = [2, 5, 9, 4], [0, 2, 2, 5]


def log_probs(model):
    state = model.start(Context(tf.constant(FRAMES[None]), tf.constant([len(FRAMES)])))
    return model.advance(tf.constant([TOKENS]), state, tf.constant([SHOWN]))[0].numpy()[0]


@pytest.mark.parametrize("name", ["text", "early", "middle", "late", "linear", "gated"])
def test_language_models(name):
    model = tiny.random_model(tiny.resolved(f"lm_{name}").model)
    weights = reference.weights_of(model)
    expected = reference.language_model(weights, model.config.fusion, TOKENS, FRAMES[SHOWN])
    np.testing.assert_allclose(log_probs(model), expected, atol=1e-5)


@pytest.mark.parametrize("layers", [1, 3])
def test_middle_fusions_shortcut_holds_at_any_depth(layers):
    model = tiny.random_model(tiny.resolved("lm_middle", f"model.layers={layers}").model)
    context = Context(tf.constant(FRAMES[None]), tf.constant([len(FRAMES)]))
    rows = tf.ragged.constant([[5, 9, 4], [5, 9], [5, 9, 4, 7, 8]])
    laid = sentences.from_pieces(tiny.TOKENIZER, rows, tf.zeros(3, "int32"), context.num_frames, 1)
    tree, grid = (score(model, context, laid) for score in (scoring.score_tree, scoring.score_grid))
    np.testing.assert_allclose(tree, grid, atol=1e-5)


@pytest.mark.parametrize("name", ["s2vt", "s2vt_deep_fusion"])
def test_s2vt_on_four_evenly_spaced_frames(name):
    model = tiny.random_model(tiny.resolved(name).model)
    expected = reference.s2vt(reference.weights_of(model), TOKENS, FRAMES[[0, 2, 3, 5]])
    np.testing.assert_allclose(log_probs(model), expected, atol=1e-5)


def test_late_fusion_mixes_probabilities_and_alpha_one_is_the_captioner():
    model = tiny.random_model(tiny.resolved("mixture").model)
    captioner, text = map(log_probs, model.members)
    mixed = np.log(0.7 * np.exp(captioner) + 0.3 * np.exp(text))
    np.testing.assert_allclose(log_probs(model), mixed, atol=1e-5)
    alone = Mixture(dataclasses.replace(model.config, weights=(1.0, 0.0)), model.members)
    np.testing.assert_array_equal(log_probs(alone), captioner)


def test_predicting_word_vectors_counts_only_words_that_have_one():
    config = tiny.resolved("s2vt", "model.word_vectors=predict", "model.vector_loss_weight=2")
    model, rng = tiny.random_model(config.model), np.random.default_rng(0)
    vectors = rng.normal(size=(len(tiny.TOKENIZER), 8)).astype("f4")
    model.words.adapt(vectors, np.arange(len(vectors)) != 5)
    model.has_vector.assign(np.arange(len(vectors)) != 5)
    hidden, w = rng.normal(size=(2, 12)).astype("f4"), reference.weights_of(model)
    miss = hidden[0] @ w["predict_vector/kernel"] + w["predict_vector/bias"] - vectors[4]
    loss = model.extra_loss(tf.constant(hidden), tf.constant([4, 5]))
    np.testing.assert_allclose(loss, [2 * miss @ miss, 0], rtol=1e-5)


def memory_ratios(w, look, remembered):
    shares = np.array(
        [
            np.bincount(p.astype(int), s, 18)
            for p, s in zip(w["memory/pieces"], w["memory/shares"], strict=True)
        ]
    )
    shares, query = shares[remembered], look - w["memory/centre"]
    cosines = w["memory/keys"][remembered] @ query / np.linalg.norm(query)
    local = (
        np.exp(reference.log_softmax(np.outer(np.exp(w["memory/log_sharpness"]), cosines))) @ shares
    )
    return np.log(((local + 0.1 * shares.mean(0)) / 1.1 + 3e-5) / (shares.mean(0) + 3e-5))


def test_the_memory_model_adds_gated_log_ratios_to_the_text_logits():
    model = tiny.random_model(tiny.resolved("lm_best").model)
    w = reference.weights_of(model)
    ratios, lstm = (
        memory_ratios(w, FRAMES[[0, 2, 3, 5]].mean(0), range(5)),
        reference.LSTM(w, "lstm_0/"),
    )
    hidden = np.array([lstm(w["words/table"][token]) for token in TOKENS])
    logits = hidden @ w["words/table"].T + w["softmax/bias"]
    logits += (hidden @ w["gate_kernel"] + w["gate_bias"]) @ ratios
    np.testing.assert_allclose(log_probs(model), reference.log_softmax(logits), atol=1e-4)


def test_in_training_the_memory_forgets_the_clips_own_source():
    model = tiny.random_model(tiny.resolved("lm_best").model)
    found = model.memory(tf.constant(FRAMES[:1]), source=tf.constant([0]))[0]
    expected = memory_ratios(reference.weights_of(model), FRAMES[0], [2, 3, 4])
    np.testing.assert_allclose(found, expected, atol=1e-3)
    model.memory.sources.assign(np.zeros(5, "i8"))
    assert not model.memory(tf.constant(FRAMES[:1]), source=tf.constant([0])).numpy().any()
