import concurrent.futures
import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from grounded_lm import int8, precision

pytestmark = pytest.mark.skipif(not precision.has_int8(), reason="the processor has no VNNI")
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(70, 130)) * RNG.uniform(0.01, 10, 130)
WEIGHTS[:, 5] = 0


def rounded(values, axis):
    """Each value, moved to the nearest of the 255 levels of its row or column."""
    step = np.abs(values).max(axis=axis, keepdims=True) / 127 + 1e-30
    return np.rint(values / step) * step


def traced(product, width=70):
    function = tf.function(product, input_signature=[tf.TensorSpec([None, width])])
    return lambda inputs: function(np.float32(inputs)).numpy()


def assert_equal_sums(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max(initial=0))


@pytest.fixture(scope="module", params=[False, True])
def product(request):
    matrix = int8.Matrix.of(WEIGHTS.T if request.param else WEIGHTS, transposed=request.param)
    return traced(lambda inputs: int8.matmul(inputs, matrix))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 1e-6, 1, 1e4]), max_size=40))
def test_a_product_is_that_of_the_rounded_operands_whatever_the_other_rows(product, scales):
    inputs = np.random.default_rng(len(scales)).normal(size=(len(scales), 70))
    inputs *= np.reshape(scales, (-1, 1))
    found = product(inputs)
    assert found.shape == (len(scales), 130)
    for row, expected in zip(found, rounded(inputs, 1) @ rounded(WEIGHTS, 0), strict=True):
        assert_equal_sums(row, expected)


def test_inputs_past_a_limit_are_clipped():
    matrix, inputs = int8.Matrix.of(WEIGHTS), RNG.normal(size=(9, 70))
    found = traced(lambda given: int8.matmul(given, matrix, limit=1.0))(inputs)
    assert_equal_sums(found, np.rint(inputs.clip(-1, 1) * 127) / 127 @ rounded(WEIGHTS, 0))


def test_slices_and_rows_of_a_matrix():
    table, kernel = int8.Matrix.of(WEIGHTS.T, transposed=True), int8.Matrix.of(WEIGHTS)
    inputs, weights = rounded(RNG.normal(size=(3, 70)), 1), rounded(WEIGHTS, 0)
    found = traced(lambda given: int8.matmul(given, table[33:99]))(inputs)
    assert_equal_sums(found, inputs @ weights[:, 33:99])
    found = traced(lambda given: int8.matmul(given, kernel[9:]), 61)(inputs[:, 9:])
    assert_equal_sums(found, rounded(inputs[:, 9:], 1) @ weights[9:])
    assert_equal_sums(table.read().weights_of([7, 0, 7]), weights.T[[7, 0, 7]])


def test_matrices_of_one_shape_keep_their_own_weights_on_many_threads():
    matrices = [int8.Matrix.of(scale * WEIGHTS[::order]) for scale, order in [(1, 1), (3, -1)]]

    def multiply(matrix, given):
        return int8.matmul(given, matrix)

    products = [traced(functools.partial(multiply, each)) for each in matrices]

    def check(number):
        inputs = np.random.default_rng(number).normal(size=(1 + number % 7, 70))
        weights = 3 * WEIGHTS[::-1] if number % 2 else WEIGHTS
        assert_equal_sums(products[number % 2](inputs), rounded(inputs, 1) @ rounded(weights, 0))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(60)))
