import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from grounded_lm.config import SearchConfig
from grounded_lm.data import sentences
from grounded_lm.decoding import scoring
from grounded_lm.decoding.scores import NO_SCORE
from grounded_lm.decoding.search import beam_search, top_k
from grounded_lm.models.contract import Context
from grounded_lm.text.word_pieces import BOS, EOS
from tests import tiny

FRAMES = np.random.default_rng(0).normal(size=(2, 3, tiny.WIDTH)).astype("f4")
CONTEXT = Context(tf.constant(FRAMES), tf.constant([3, 2]))
WORDS = range(EOS + 1, len(tiny.TOKENIZER))


def teacher_forced(model, rows, clip):
    clips = tf.fill([len(rows)], clip)
    laid = sentences.from_pieces(
        tiny.TOKENIZER, tf.ragged.constant(rows), clips, CONTEXT.num_frames, 1
    )
    return scoring.score_grid(model, CONTEXT, laid).numpy().sum(1)


def hypotheses(beams, clip):
    pairs = zip(beams.tokens[clip].numpy().tolist(), beams.log_probs[clip], strict=True)
    return [row[: row.index(EOS)] for row, score in pairs if score > NO_SCORE]


@pytest.mark.parametrize(("name", "penalty"), [("s2vt", 0), ("s2vt", 1), ("mixture", 0.6)])
def test_a_wide_beam_equals_exhaustive_search(name, penalty, runs):
    model = runs(name).model
    every = [list(row) for n in (1, 2) for row in itertools.product(WORDS, repeat=n)]
    beams = beam_search(
        model,
        tiny.TOKENIZER,
        model.start(CONTEXT),
        SearchConfig(len(every) + 5, penalty, max_length=2),
    )
    for clip in range(2):
        scores = teacher_forced(model, every, clip)
        order = np.argsort(-scores / np.array([len(row) + 1 for row in every]) ** penalty)
        assert hypotheses(beams, clip)[:20] == [every[index] for index in order[:20]]
        assert sorted(hypotheses(beams, clip)) == sorted(every)
        np.testing.assert_allclose(beams.log_probs[clip, : len(every)], scores[order], atol=1e-4)


@pytest.mark.parametrize("name", ["s2vt", "s2vt_deep_fusion"])
def test_a_narrow_beam_has_its_teacher_forced_scores(name, runs):
    model = runs(name).model
    beams = beam_search(
        model,
        tiny.TOKENIZER,
        model.start(CONTEXT),
        SearchConfig(3, 1.0, min_length=2, max_length=7),
    )
    for clip in range(2):
        rows = hypotheses(beams, clip)
        assert all(2 <= len(row) <= 7 for row in rows)
        np.testing.assert_allclose(
            beams.log_probs[clip], teacher_forced(model, rows, clip), atol=1e-4
        )


def test_width_one_is_greedy_and_never_picks_a_reserved_token():
    model = tiny.random_model(tiny.resolved("s2vt").model)
    model.softmax.bias.assign_add(np.where(np.arange(len(tiny.TOKENIZER)) < EOS, 20.0, 0.0))
    beams = beam_search(
        model, tiny.TOKENIZER, model.start(CONTEXT), SearchConfig(1, min_length=0, max_length=5)
    )
    row, state = [BOS], model.start(CONTEXT).take(tf.constant([1]))
    while len(row) <= 5:
        log_probs, state = model.advance(tf.constant([row[-1:]]), state)
        if (best := EOS + int(np.argmax(log_probs[0, 0, EOS:]))) == EOS:
            break
        row.append(best)
    assert hypotheses(beams, 1) == [row[1:]]


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 8), st.integers(8, 5_000), st.sampled_from([3, 300, 10**6]))
def test_top_k_equals_a_stable_sort_even_with_ties(k, size, levels):
    values = -np.random.default_rng(size).integers(levels, size=(3, size)).astype(np.float32)
    values[0, -1] = 1  # In the last block, which is short.
    best, places = top_k(tf.constant(values), k)
    expected = np.argsort(-values, kind="stable")[:, :k]
    np.testing.assert_array_equal(places, expected)
    np.testing.assert_array_equal(best, np.take_along_axis(values, expected, 1))
