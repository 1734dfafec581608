"""The training step: replicas, XLA and precision."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from grounded_lm import presets
from grounded_lm.data.batches import Batch
from grounded_lm.errors import UserError
from grounded_lm.training import strategies
from grounded_lm.training.feeding import Feed, Validator
from grounded_lm.training.step import Stepper
from tests import tiny
from tests.tiny import cluster

PLAIN = ("model.dropout=0", "model.feature_noise=0", "train.video_dropout=0", "train.max_length=9")
PLAIN += ("train.batch_size=8", "train.ensemble=1")
RATE, GO_ON = tf.constant(0.05), tf.constant(0.0)


def stepper(config, on):
    with on.strategy.scope():
        model = tiny.random_model(config.model, precision=config.train.precision)
        return Stepper(model, config.train, on, tokens_per_step=40.0)


def first_batches(dataset, config, count=2):
    batches = Feed([dataset], config, cluster()).training()[0]
    return [next(batches)[0][1] for _ in range(count)]


def step_on(subject, *batches):
    """One step, with one of these batches on each replica."""
    shares = [tf.data.Dataset.from_tensors((([0, 0], batch),)) for batch in batches]
    report = subject.run([*map(iter, shares)], 1, RATE, GO_ON)
    return {n: w.numpy() for n, w in subject.model.named_weights().items()}, report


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
XLA_NAMES = [n for n in presets.PRESETS if not n.endswith("_paper")] + ["s2vt_paper"]


@pytest.mark.parametrize("name", XLA_NAMES)
def test_the_step_compiles_with_static_shapes_and_equals_the_ordinary_one(name, dataset):
    ordinary, compiled = (tiny.resolved(name, *PLAIN, f"train.xla={x}") for x in (False, True))
    (batch,) = first_batches(dataset, compiled, 1)
    spec = Feed([dataset], compiled, cluster()).training()[0].element_spec
    assert all(s.shape.is_fully_defined() and s.dtype != tf.string for s in tf.nest.flatten(spec))

    plain = stepper(ordinary, cluster())
    loose = tf.nest.map_structure(lambda t: tf.TensorSpec([None, *t.shape[1:]], t.dtype), batch)
    plain_step = tf.function(lambda b: plain.apply(plain.gradients(b, 0)[0], RATE), [loose])
    assert plain_step(batch)
    expected = {n: w.numpy() for n, w in plain.model.named_weights().items()}
    assert_same_weights(step_on(stepper(compiled, cluster()), batch)[0], expected, atol=1e-4)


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
    assert {weight.dtype for weight in found.values()} == {np.dtype("f4")}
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
    measured = Validator(stepper(config, on).model, Feed([dataset], config, on))()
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
