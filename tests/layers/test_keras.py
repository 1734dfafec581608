"""The layers in a user's own Keras model."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import grounded_lm

RNG = np.random.default_rng(0)


def own_model(fusion):
    layers = grounded_lm.layers
    tokens, frames = keras.Input([5], dtype="int32"), keras.Input([5, 3])
    fused = fusion(layers.WordEmbedding(7, 8)(tokens), layers.FrameEmbedding(8)(frames))
    hidden = layers.ProjectedLSTM(cell=64, projection=16)(fused)
    assert hidden.shape == (None, 5, 16)
    return keras.Model([tokens, frames], layers.OutputLayer(3)(hidden))


@pytest.mark.parametrize("fusion", ["GatedFusion", "LinearFusion"])
def test_they_train_under_fit_and_survive_a_keras_file(fusion, tmp_path):
    keras.utils.set_random_seed(0)
    tf.random.set_seed(None)  # Only the first weights need a seed, and other tests want none.
    model = own_model(getattr(grounded_lm.layers, fusion)())
    # Each step must name the frame before it, which takes both the video and the recurrence.
    shown = RNG.integers(3, size=(64, 5))
    inputs = [RNG.integers(7, size=(64, 5)), np.eye(3, dtype="f4")[shown]]
    targets = np.pad(shown[:, :-1], [(0, 0), (1, 0)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss)
    assert model.fit(inputs, targets, 64, epochs=60, verbose=0).history["loss"][-1] < 0.1
    model.save(tmp_path / "own.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "own.keras")(inputs), model(inputs)
    )


@pytest.mark.parametrize("masked", [False, True])
def test_without_projection_it_is_the_keras_lstm(masked):
    inputs = RNG.normal(size=(3, 4, 2)).astype("f4")
    mask = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0]], bool) if masked else None
    ours = grounded_lm.layers.ProjectedLSTM(cell=5)
    found = ours(inputs, mask=mask)
    theirs = keras.layers.LSTM(5, return_sequences=True)
    theirs.build(inputs.shape)
    theirs.set_weights(ours.get_weights())
    np.testing.assert_allclose(found, theirs(inputs, mask=mask), atol=1e-5)
