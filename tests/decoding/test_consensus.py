import collections

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from grounded_lm.config import SearchConfig
from grounded_lm.decoding import consensus, search
from grounded_lm.layers.phrases import PhraseRarity
from grounded_lm.models.contract import Context, Model, State
from grounded_lm.text.tokenizer import NO_TOKEN
from grounded_lm.text.word_pieces import BOS, EOS
from tests import tiny

FRAMES = np.random.default_rng(0).normal(size=(2, 3, tiny.WIDTH)).astype("f4")
# Without repeats in a sentence, our similarity and CIDEr-D agree.
SENTENCE = st.lists(st.integers(4, 9), min_size=2, max_size=6, unique=True)


def padded(rows):
    return tf.constant([row + [NO_TOKEN] * (6 - len(row)) for row in rows])


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(SENTENCE, min_size=2, max_size=4), min_size=3, max_size=3))
def test_agreement_is_cider(clips):
    def spell(rows):
        return [" ".join(map(str, row)) for row in rows]

    rarity = PhraseRarity()
    rarity.adapt([np.array([p for row in rows[1:] for p in (*row, NO_TOKEN)]) for rows in clips])
    guesses, truths = ({n: spell(r[part]) for n, r in enumerate(clips)} for part in np.s_[:1, 1:])
    ours = [consensus.agreement(padded(rows[:1]), padded(rows[1:]), rarity)[0] for rows in clips]
    np.testing.assert_allclose(
        10 / 4 * np.array(ours), Cider().compute_score(truths, guesses)[1], atol=1e-4
    )


def test_samples_follow_the_model(runs):
    model, context = runs("s2vt").model, Context(tf.constant(FRAMES[:1]), tf.constant([3]))
    drawn = consensus.sample(model, tiny.TOKENIZER, model.start(context), 4000, 3).numpy()
    expected = np.exp(model.advance(tf.constant([[BOS]]), model.start(context))[0][0, 0, EOS:])
    counts = collections.Counter(drawn[:, 0])
    found = [counts[EOS + n] / 4000 for n in range(len(expected))]
    assert found == pytest.approx(expected / expected.sum(), abs=0.025)
    assert (drawn[drawn[:, 0] == EOS, 1:] == NO_TOKEN).all()


def test_the_caption_with_the_highest_expected_cider_wins_over_the_likeliest():
    """A model whose likeliest sentence is unlike the many, similar ones that hold most mass."""
    follows = {BOS: {4: 0.3, 5: 0.7}, 4: {6: 1.0}, 5: {7: 1.0}, 7: {8: 0.4, 9: 0.3, 10: 0.3}}
    table = np.full([len(tiny.TOKENIZER)] * 2, 1e-9, "f4")
    for token in range(len(table)):
        for following, probability in follows.get(token, {EOS: 1.0}).items():
            table[token, following] = probability

    class Bigrams(Model):
        def start(self, context, noise=None):
            return State(tf.range(tf.size(context.num_frames)), (), ())

        def read(self, steps, state, noise=None):
            return steps.tokens, state

        def log_probs(self, hidden, state):
            return tf.gather(np.log(table), hidden)

    def best(samples):
        model, context = Bigrams(tiny.resolved("s2vt").model), Context(FRAMES[:1], tf.constant([3]))
        config = SearchConfig(4, max_length=4, consensus=samples)
        tokens, _ = consensus.decode(model, tiny.TOKENIZER, context, config)
        return [token for token in tokens[0, 0].numpy() if token > EOS]

    assert (best(0), best(1000)) == ([4, 6], [5, 7, 8])


@pytest.mark.parametrize("name", ["s2vt", "captioner_best"])
def test_it_reorders_the_beam_whatever_else_is_in_the_batch(name, runs):
    model, config = runs(name).model, SearchConfig(6, max_length=4, consensus=50)
    both = Context(tf.constant(FRAMES), tf.constant([3, 2]))
    tokens, log_probs = consensus.decode(model, tiny.TOKENIZER, both, config)
    beam = search.beam_search(model, tiny.TOKENIZER, model.start(both), config).log_probs
    np.testing.assert_allclose(np.sort(log_probs), np.sort(beam), atol=1e-4)
    alone = consensus.decode(
        model, tiny.TOKENIZER, Context(tf.constant(FRAMES[1:, :2]), tf.constant([2])), config
    )
    np.testing.assert_array_equal(alone[0][0], tokens[1])
