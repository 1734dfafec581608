"""The hand-written gradients and the shortcuts, against automatic differentiation."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from grounded_lm.layers import softmax
from grounded_lm.layers.frames import FrameEmbedding
from grounded_lm.layers.lstm import ProjectedLSTM
from grounded_lm.layers.noise import Noise, dropout
from grounded_lm.layers.recurrence import LSTMState

quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)


def normal(*shape, seed=0):
    return tf.constant(np.random.default_rng([seed, *shape]).normal(size=shape), tf.float32)


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(a), tf.convert_to_tensor(b), atol=1e-4)


@quick
@given(st.integers(1, 4), st.integers(1, 3), st.sampled_from([0, 3]))
def test_lstm_gradient(steps, rows, projection):
    lstm = ProjectedLSTM(5, projection)
    lstm.build((None, 4))
    inputs, carry = (
        normal(steps * rows, 4),
        LSTMState(normal(rows, lstm.output_width), normal(rows, 5, seed=1)),
    )
    results = []
    for training in (True, False):
        with tf.GradientTape() as tape:
            tape.watch([inputs, *carry])
            outputs, last = lstm.unroll(lstm.gate_inputs(inputs), carry, training=training)
            loss = sum(
                tf.reduce_sum(part * normal(*part.shape, seed=2)) for part in (outputs, *last)
            )
        sources = [inputs, *carry, *(weight.value for weight in lstm.trainable_weights)]
        results.append([loss, *tape.gradient(loss, sources)])
    assert_same(*results)


@pytest.mark.parametrize("piece_rows", [1, 3, 100])
def test_softmax_in_pieces_equals_the_whole(piece_rows, monkeypatch):
    monkeypatch.setattr(softmax, "PIECE_ELEMENTS", 11 * piece_rows)
    monkeypatch.setattr(softmax, "CACHED_WORDS", 4 * piece_rows)
    hidden, targets = 5 * normal(7, 4), tf.constant([0, 3, 3, 10, 5, 1, 2])
    readout = softmax.Readout(tf.Variable(normal(11, 4)), tf.Variable(normal(11)))
    weights, sources = tf.constant([1, 1, 0, 2, 1, 1, 0.5]), [hidden, *readout]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(hidden)
        logits = tf.matmul(hidden, readout.table, transpose_b=True) + readout.bias
        each = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        plain = 0.5 * tf.reduce_sum(weights * each)
        fused = 0.5 * softmax.cross_entropy(hidden, readout, targets, weights)
    assert_same(*([loss, *tape.gradient(loss, sources)] for loss in (fused, plain)))
    assert_same([softmax.target_log_probs(hidden, readout, tf.range(7), targets)], [-each])


@pytest.mark.parametrize("static", [False, True])
def test_sampled_softmax_estimates_the_normaliser_without_bias(static):
    readout, targets = softmax.Readout(0.3 * normal(40, 4), normal(40)), tf.constant([7, 7, 30])
    hidden = normal(3, 4)
    full = softmax.logits(hidden, readout).numpy()

    @tf.function
    def draw(seed):
        narrow, labels = softmax.sample_vocabulary(readout, targets, 10, Noise([0, seed]), static)
        logits = softmax.logits(hidden, narrow)
        return tf.reduce_sum(tf.exp(logits), 1), tf.gather(logits, labels, batch_dims=1)

    sums, own = zip(*(draw(tf.constant(seed)) for seed in range(1000)), strict=True)
    np.testing.assert_allclose(np.mean(sums, 0), np.exp(full).sum(1), rtol=0.03)
    np.testing.assert_allclose(own[0], full[range(3), targets], atol=1e-5)


def test_feature_noise_has_the_covariance_of_the_training_frames():
    frames = (normal(512, 3).numpy() @ [[2, 1, 0], [0, 1, 0], [0, 0, 0.1]] + 5).astype("f4")
    layer = FrameEmbedding(3, feature_noise=1.0)
    layer.adapt(frames)
    layer.kernel.assign(np.eye(3))
    noise = layer(tf.zeros([4000, 1, 3]), tf.ones([4000, 1], bool), noise=Noise([0, 0]))[:, 0]
    np.testing.assert_allclose(np.cov(noise.numpy().T), np.cov(frames.T), atol=0.2)


def test_dropout_keeps_the_mean_and_draws_afresh():
    noise, ones = Noise([0, 0]), tf.ones([10_000])
    first, second = (dropout(ones, 0.3, noise).numpy() for _ in range(2))
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert ((first > 0) & (second > 0)).mean() == pytest.approx(0.49, abs=0.03)
