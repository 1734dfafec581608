import keras
import numpy as np
import pytest
import tensorflow as tf

from grounded_lm.config import TrainConfig
from grounded_lm.training import gradients, optimizers

KERAS = {
    "adafactor": lambda: keras.optimizers.Adafactor(0.6),
    "sgd": lambda: keras.optimizers.SGD(0.6, momentum=0.9),
    "adam": lambda: keras.optimizers.Adam(0.6),
}


@pytest.mark.parametrize("name", KERAS)
@pytest.mark.parametrize(("shape", "sparse"), [((5,), False), ((6, 4), False), ((6, 4), True)])
def test_updates_equal_those_of_keras(name, shape, sparse):
    rng = np.random.default_rng(0)
    first = rng.normal(size=shape).astype("f4")
    ours, theirs = tf.Variable(first), keras.Variable(first)
    rule, optimizer = optimizers.rule(TrainConfig(optimizer=name), ours), KERAS[name]()
    for step in range(1, 6):
        gradient = tf.constant(rng.normal(size=shape) * step**2, tf.float32)
        if sparse:
            rows = tf.constant(rng.integers(4, size=shape[0]))
            gradient = tf.IndexedSlices(gradient, rows, tf.constant(shape))
        rule.apply(gradients.merge_repeats(gradient), *map(tf.constant, (0.25, 0.6, float(step))))
        optimizer.apply([0.25 * tf.convert_to_tensor(gradient)], [theirs])
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-4)


@pytest.mark.parametrize(
    ("lstm", "rest", "expected"),
    [(1, 10_000, [0.2, 0.2, 1]), (0, 6.5, [0.5] * 3), (9, 3, [1, 1, 0.25])],
)
def test_each_group_is_clipped_by_its_joint_norm(lstm, rest, expected):
    found = [tf.constant([value]) for value in (30.0, 40.0, 120.0)]
    config = TrainConfig(clip_lstm=lstm, clip_rest=rest)
    scales, norm = gradients.clipping_scales(found, [True, True, False], tf.constant(0.1), config)
    np.testing.assert_allclose(scales, 0.1 * np.array(expected), rtol=1e-6)
    assert float(norm) == pytest.approx(13)
