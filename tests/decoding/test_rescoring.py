import dataclasses

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from grounded_lm.decoding import rescoring, tuning
from grounded_lm.decoding.rescoring import Evidence, Reading, Weights, Word


def reading(log_probs):
    """Each hypothesis as six ordinary words that share its log-probability."""
    return Reading.of([[Word(total / 6, 4)] * 6 for total in log_probs])


def problem(seed, count=60, lm_weights=(3,), blind_weights=(0,)):
    """Lists whose one correct entry wins under these weights and a bonus of 6."""
    random = np.random.default_rng(seed)
    lists, errors = [], []
    for _ in range(count):
        first, words = np.sort(random.normal(0, 10, 8))[::-1], random.integers(3, 9, 8)
        blind = random.normal(-20, 4, [len(lm_weights), 8])
        seen = blind + random.normal(0, 2, blind.shape)
        lists.append(Evidence(first, words, (*map(reading, seen),), (*map(reading, blind),)))
        totals = first + np.dot(lm_weights, seen) + np.dot(blind_weights, blind) + 6 * words
        errors.append(1 - np.eye(8, dtype=int)[np.argmax(totals)])
    return lists, errors


def test_tuning_recovers_the_true_weights_and_adds_none():
    found = tuning.tune(*problem(0, 400))
    assert found.lm_weights == pytest.approx([3], rel=0.1)
    assert found.word_bonus / found.lm_weights[0] == pytest.approx(2, abs=0.2)
    assert not any(found.blind_weights)


def test_tuning_weights_each_model_with_and_without_video_apart():
    found = tuning.tune(*problem(0, 500, lm_weights=(5, 1), blind_weights=(-4, 2)))
    assert found.lm_weights == pytest.approx([5, 1], abs=0.7)
    assert found.blind_weights == pytest.approx([-4, 2], abs=0.7)


def test_tuning_never_rewards_unlikely_text():
    found = tuning.tune(*problem(0, 100, lm_weights=(2, 3), blind_weights=(-4, 0)))
    assert found.lm_weights[0] + found.blind_weights[0] == pytest.approx(0, abs=1e-9)


@hypothesis.settings(max_examples=8, derandomize=True, deadline=None)
@hypothesis.given(st.integers(0, 99), st.floats(1e-4, 1e4), st.floats(-1e3, 1e3))
def test_the_scale_of_first_pass_scores_changes_no_choice(seed, scale, shift):
    lists, errors = problem(seed)
    scaled = [e._replace(first_pass=scale * (e.first_pass + shift)) for e in lists]
    for find in (lambda each: tuning.tune(each, errors), rescoring.default_weights):
        plain, other = find(lists), find(scaled)
        assert [plain.choose(e) for e in lists] == [other.choose(e) for e in scaled]


def test_tuning_keeps_a_rare_word_from_outvoting_the_first_pass():
    def evidence(first_pass, last_words):
        readings = (Reading.of([[Word(-1, 9), Word(last, 5)] for last in last_words]),)
        return Evidence(np.array(first_pass), np.ones(2), readings, readings)

    misheard, rare = evidence([0.0, -4], [-9.0, -1]), evidence([0.0, -12], [-40.0, -3])
    found = tuning.tune([misheard, rare], [np.array([1, 0]), np.array([0, 1])])
    assert (found.choose(misheard), found.choose(rare)) == (1, 0)


def test_a_model_that_cannot_help_gets_no_weight():
    lists, _ = problem(0)
    assert tuning.tune(lists, [np.arange(8)] * len(lists)) == Weights((0,))


def test_the_floor_applies_to_each_word_and_to_each_16_bytes_of_a_longer_run():
    found = Reading.of([[Word(-1, 1), Word(-12, 2), Word(-2, 0)], [Word(-3, 0)], [Word(-36, 48)]])
    assert found.log_prob(None).tolist() == [-15, -3, -36]
    assert found.log_prob(-10).tolist() == [-13, -3, -30]


KNOWN_WORDS = st.builds(Word, st.floats(-13, 0), st.integers(1, 30), st.just(False))
FLOORS = st.none() | st.floats(-20, -1)


@hypothesis.settings(max_examples=60, derandomize=True, deadline=None)
@hypothesis.given(st.lists(KNOWN_WORDS, min_size=1, max_size=12), st.integers(1, 90), FLOORS)
def test_what_a_model_cannot_read_never_beats_what_it_can(sentence, size, floor):
    unknown, spelled_out = Word(-0.1, size, unknown=True), Word(-15 * max(size / 16, 1), size)
    for rival in ([unknown], [spelled_out], [*sentence[:-1], unknown]):
        right, wrong = Reading.of([sentence, rival]).log_prob(floor)
        assert right > wrong


def speech(seed, nats_per_word, penalty, count=150):
    """Lists of a right sentence and copies with one word wrong or dropped, and their errors.

    The recogniser prefers the right one more often than not. A word costs the model `nats_per_word`
    on average, and a wrong word `penalty` more.
    """
    random = np.random.default_rng(seed)
    lists, errors = [], []
    for _ in range(count):
        right = -nats_per_word + random.normal(0, 1, 8)
        wrong = [[*right[:-1], -nats_per_word - penalty + random.normal(0, 1)] for _ in range(3)]
        sentences = [right, right[1:], *wrong]
        first_pass = 100 * random.normal([1.5, 0, 0, 0, 0], 1)
        order = np.argsort(-first_pass)
        readings = (Reading.of([[Word(value, 4) for value in sentences[i]] for i in order]),)
        words = np.array([len(sentences[i]) for i in order])
        lists.append(Evidence(first_pass[order], words, readings, readings))
        errors.append(np.minimum(order, 1))
    return lists, errors


def errors_by_default(lists, errors):
    weights = rescoring.default_weights(lists)
    return sum(counts[weights.choose(e)] for e, counts in zip(lists, errors, strict=True))


def test_the_default_weights_correct_speech_that_the_model_fits_and_drop_no_words():
    lists, errors = speech(0, nats_per_word=3.5, penalty=5)
    assert errors_by_default(lists, errors) < 0.8 * sum(counts[0] for counts in errors)


def test_by_default_a_model_that_does_not_fit_the_speech_changes_nothing():
    lists, errors = speech(0, nats_per_word=7.5, penalty=-2)
    assert errors_by_default(lists, errors) == sum(counts[0] for counts in errors)


def test_by_default_a_clear_first_pass_outvotes_a_model_that_fits():
    lists, _ = speech(0, nats_per_word=3.5, penalty=5)
    readings = (reading([-26, -20]),)
    clear, close = (Evidence(np.array([0, -gap]), np.ones(2), readings, ()) for gap in (800, 100))
    weights = rescoring.default_weights(lists)
    assert (weights.choose(clear), weights.choose(close)) == (0, 1)


def test_by_default_a_name_that_the_model_must_spell_out_is_kept():
    lists, _ = speech(0, nats_per_word=3.5, penalty=5)
    readings = (Reading.of([[Word(-3, 9), Word(last, 9)] for last in (-60, -5)]),)
    named = Evidence(np.array([0, -500]), np.ones(2), readings, ())
    assert rescoring.default_weights(lists).choose(named) == 0


def test_by_default_a_model_that_does_not_fit_takes_nothing_from_one_that_does():
    good, bad = speech(0, 3.5, 5)[0], speech(0, 7.5, -2)[0]
    both = [
        g._replace(with_video=b.with_video + g.with_video) for g, b in zip(good, bad, strict=True)
    ]
    alone, together = rescoring.default_weights(good), rescoring.default_weights(both)
    assert together == Weights((0, *alone.lm_weights), (), alone.word_bonus, alone.word_floor)


def test_a_recording_that_the_model_does_not_fit_is_left_alone_among_those_that_it_does():
    good = [e._replace(recording="cooking") for e in speech(0, 3.5, 5)[0]]
    bad = [e._replace(recording="lecture") for e in speech(1, 7.5, -2, count=25)[0]]
    assert not any(rescoring.default_weights(good + bad).choose_all(bad))
    weights = rescoring.default_weights(good)
    assert any(weights.choose_all(bad)) and any(weights.choose_all(good))
    by_fit = dataclasses.replace(weights, by_fit=True)
    assert by_fit.choose_all(good + bad) == weights.choose_all(good) + [0] * len(bad)
