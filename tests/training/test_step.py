"""The training step: replicas, XLA and precision."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from grounded_lm.data.batches import Batch
from grounded_lm.data.training_data import TrainingData
from grounded_lm.errors import UserError
from grounded_lm.training import strategies
from grounded_lm.training.feeding import Feed
from grounded_lm.training.step import Stepper
from grounded_lm.training.validation import Unseen, Validator
from tests import tiny
from tests.reference import weights_of
from tests.tiny import cluster

PLAIN = ("model.dropout=0", "model.feature_noise=0", "train.video_dropout=0", "train.max_length=9")
PLAIN += ("train.batch_size=8", "train.ensemble=1")
RATE, GO_ON = tf.constant(0.05), tf.constant(0.0)


def stepper(config, on):
    with on.strategy.scope():
        model = tiny.random_model(config.model, precision=config.train.precision)
        return Stepper(model, config.train, on, tokens_per_step=40.0)


def first_batches(dataset, config, count=2):
    batches = Feed(TrainingData([dataset], tiny.TOKENIZER), config, cluster()).training()[0]
    return [next(batches)[0][1] for _ in range(count)]


def step_on(subject, *batches):
    """One step, with one of these batches on each replica."""
    shares = [tf.data.Dataset.from_tensors((([0, 0], batch),)) for batch in batches]
    report = subject.run([*map(iter, shares)], 1, RATE, GO_ON)
    return weights_of(subject.model), report


def assert_same_weights(first, second, atol=1e-5):
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=atol, err_msg=name)


@pytest.mark.parametrize("name", ["lm_middle", "s2vt_paper"])
def test_one_replica_equals_two(name, dataset):
    config = tiny.resolved(name, *PLAIN)
    static = dataclasses.replace(config, train=dataclasses.replace(config.train, xla=True))
    left, right = first_batches(dataset, static)
    shifted = right.sentences._replace(clip=right.sentences.clip + len(left.frames))
    halves = (left, right._replace(sentences=shifted))
    whole = Batch(*tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *halves))
    one, one_report = step_on(stepper(config, cluster()), whole)
    two, two_report = step_on(stepper(config, cluster(2)), left, right)
    assert_same_weights(one, two)
    assert float(one_report.tokens) == float(two_report.tokens) == np.sum(whole.sentences.lengths)
    before = tiny.random_model(config.model).softmax.bias.numpy()
    assert np.abs(one["softmax/bias"] - before).max() > 1e-3


# The published recipes differ from the small ones in the optimizer, so one of each kind is here.
XLA_NAMES = [*tiny.LSTM_PRESETS, "s2vt_paper"]


@pytest.mark.parametrize("name", XLA_NAMES)
def test_the_step_compiles_with_static_shapes_and_equals_the_ordinary_one(name, dataset):
    ordinary, compiled = (tiny.resolved(name, *PLAIN, f"train.xla={x}") for x in (False, True))
    (batch,) = first_batches(dataset, compiled, 1)
    spec = (
        Feed(TrainingData([dataset], tiny.TOKENIZER), compiled, cluster())
        .training()[0]
        .element_spec
    )
    assert all(s.shape.is_fully_defined() and s.dtype != tf.string for s in tf.nest.flatten(spec))

    plain = stepper(ordinary, cluster())
    loose = tf.nest.map_structure(lambda t: tf.TensorSpec([None, *t.shape[1:]], t.dtype), batch)
    plain_step = tf.function(lambda b: plain.apply(plain.gradients(b, 0)[0], RATE), [loose])
    assert plain_step(batch)
    expected = weights_of(plain.model)
    assert_same_weights(step_on(stepper(compiled, cluster()), batch)[0], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["lm_best", "s2vt"])
def test_no_variable_is_int32_which_xla_cannot_use_on_a_gpu(name):
    subject = stepper(tiny.resolved(name), cluster())
    types = {tf.as_dtype(v.dtype) for v in [*subject.model.variables, *subject.state().values()]}
    assert types == {tf.float32, tf.int64}


def test_on_a_gpu_the_update_has_no_scatter_and_is_the_same(dataset, monkeypatch):
    config = tiny.resolved("lm_middle", *PLAIN)
    (batch,) = first_batches(dataset, config, 1)
    loose = tf.nest.map_structure(lambda t: tf.TensorSpec([None, *t.shape[1:]], t.dtype), batch)

    def step():
        subject = stepper(config, cluster())
        function = tf.function(lambda b: subject.apply(subject.gradients(b, 0)[0], RATE), [loose])
        assert function(batch)
        ops = {op.type for op in function.get_concrete_function().graph.get_operations()}
        return weights_of(subject.model), {op for op in ops if "Scatter" in op}

    sparse, scatters = step()
    assert "ResourceScatterSub" in scatters
    monkeypatch.setattr(strategies.Cluster, "on_gpu", True)
    dense, scatters = step()
    assert not scatters
    assert_same_weights(dense, sparse)


def test_gpu_memory_is_taken_as_it_is_needed():
    code = "import os, grounded_lm; print(os.environ['TF_FORCE_GPU_ALLOW_GROWTH'])"
    environment = {k: v for k, v in os.environ.items() if k != "TF_FORCE_GPU_ALLOW_GROWTH"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"true\n"


def test_training_on_the_prefix_tree_gives_the_same_step(dataset, monkeypatch):
    config = tiny.resolved("s2vt", *PLAIN)
    (batch,) = first_batches(dataset, config, 1)
    loose = tf.nest.map_structure(lambda t: tf.TensorSpec([None, *t.shape[1:]], t.dtype), batch)
    results = []
    for on_tree in (False, True):
        subject = stepper(config, cluster())
        monkeypatch.setattr(type(subject.model), "trains_on_tree", on_tree)
        gradients, entropy = tf.function(subject.gradients, [loose, tf.TensorSpec([], "int32")])(
            batch, 0
        )
        results.append([entropy, *map(tf.convert_to_tensor, gradients)])
    for grid, tree in zip(*results, strict=True):
        np.testing.assert_allclose(tree, grid, atol=1e-4)


def test_sampled_softmax_and_noise_compile_too(dataset):
    config = tiny.resolved(
        "lm_middle", "train.sampled_softmax=4", "train.max_length=9", "train.xla=true"
    )
    (batch,) = first_batches(dataset, config, 1)
    subject = stepper(config, cluster())
    first, *_, last = (step_on(subject, batch)[1] for _ in range(4))
    assert float(last.entropy) < float(first.entropy)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_is_close_to_float32(precision, dataset):
    full, mixed = (
        tiny.resolved("s2vt_paper", *PLAIN, f"train.precision={p}") for p in ("float32", precision)
    )
    (batch,) = first_batches(dataset, full, 1)
    (expected, exact), (found, rough) = (
        step_on(stepper(c, cluster()), batch) for c in (full, mixed)
    )
    assert float(rough.entropy) == pytest.approx(float(exact.entropy), rel=0.02)
    assert float(rough.entropy) != float(exact.entropy)
    assert {w.dtype for w in stepper(mixed, cluster()).model.weights} == {"float32"}
    assert_same_weights(found, expected, atol=2e-3)


def test_a_float16_overflow_skips_the_step_and_lowers_the_scale(dataset):
    config = tiny.resolved("lm_text", *PLAIN, "train.precision=float16")
    subject = stepper(config, cluster())
    subject.loss_scale.assign(2.0**16)
    before = subject.model.words.table.numpy()
    after, report = step_on(subject, *first_batches(dataset, config, 1))
    np.testing.assert_array_equal(after["words/table"], before)
    assert (float(report.faults), float(subject.loss_scale.numpy())) == (0, 2.0**15)


@pytest.mark.parametrize(("replicas", "xla"), [(1, False), (2, False), (2, True)])
def test_validation_is_exact_with_partial_batches(replicas, xla, dataset, runs):
    run = runs("lm_middle")
    config = tiny.resolved(
        "lm_middle", "train.batch_size=6", "train.max_length=3", f"train.xla={xla}"
    )
    on = cluster(replicas)
    feed = Feed(TrainingData([dataset], tiny.TOKENIZER), config, on)
    measured = Validator(stepper(config, on).model, feed, [Unseen(dataset)])()
    assert measured == pytest.approx(tiny.perplexities(run, dataset, "validation")[0], rel=1e-5)


def test_tpu_set_up_with_a_fake_resolver(monkeypatch):
    calls, strategy = [], cluster(2).strategy
    fakes = {
        (tf.distribute.cluster_resolver, "TPUClusterResolver"): "resolver",
        (tf.config, "experimental_connect_to_cluster"): None,
        (tf.tpu.experimental, "initialize_tpu_system"): None,
        (tf.distribute, "TPUStrategy"): strategy,
    }
    for (module, name), result in fakes.items():
        monkeypatch.setattr(module, name, lambda a, n=name, r=result: calls.append((n, a)) or r)
    with pytest.raises(UserError, match="needs --tpu"):
        strategies.connect("tpu")
    assert not calls
    found = strategies.connect("tpu", "my-tpu")
    assert calls == list(zip((n for _, n in fakes), ["my-tpu", *["resolver"] * 3], strict=True))
    assert (found.is_tpu, found.replicas, found.is_chief) == (True, 2, True)
