import dataclasses

import numpy as np
import pytest

from grounded_lm.data import controls
from grounded_lm.evaluation.held_out import HeldOut
from grounded_lm.evaluation.perplexity import Perplexity
from grounded_lm.serving.predictor import Predictor
from grounded_lm.text.word_pieces import RESERVED, WordPieces
from tests import tiny

KEYS = ("perplexity_per_piece", "perplexity_per_word")


def measure(run, dataset):
    return Perplexity(Predictor.from_run(run), HeldOut.of(dataset, "test", [run]))


@pytest.mark.parametrize("name", ["lm_text", "lm_middle", "s2vt"])
def test_it_equals_scoring_raw_sentences_one_by_one(name, runs, dataset, tmp_path):
    clips = list(dataset.clips("test"))
    clips[0] = controls.blinded(clips[0])
    blind = [dataclasses.replace(clip, frames=clip.frames[:0]) for clip in clips]
    other = tiny.write_clips(str(tmp_path), {"train": [], "validation": blind, "test": clips})
    result = measure(runs(name), other).result()
    for found, split in ((result, "test"), (result["controls"]["blind"], "validation")):
        expected = tiny.perplexities(runs(name), other, split)
        np.testing.assert_allclose([found[key] for key in KEYS], expected, rtol=1e-5)
    assert (result["controls"]["other_clip"][KEYS[0]] == result[KEYS[0]]) == (name == "lm_text")


def test_stored_word_times_give_the_score_that_the_python_api_gives(runs, dataset, tmp_path):
    text, times = "the cat is playing", [4, 4, 4, 5]
    frames = np.random.default_rng(0).normal(size=[6, tiny.WIDTH]).astype("f2")
    first, second, *_ = dataset.clips("test")
    one_text = {"pieces": first.pieces[:1], "piece_frames": first.piece_frames[:1]}
    timed = dataclasses.replace(first, frames=frames, texts=[text], word_frames=[times], **one_text)
    lender = dataclasses.replace(second, frames=frames[:2])
    data = tiny.write_clips(str(tmp_path), {"train": [lender], "validation": [], "test": [timed]})

    measured = measure(runs("lm_middle"), data)
    [aligned], [even] = (measured.predictor.score(text, frames, t) for t in (times, None))
    [borrowed] = measured.predictor.score(text, frames[:2], [1, 1, 1, 1])
    assert measured.own.losses == pytest.approx([-aligned.log_prob], abs=1e-4)
    assert measured.other_clip.losses == pytest.approx([-borrowed.log_prob], abs=1e-4)
    assert abs(aligned.log_prob - even.log_prob) > 0.01


def test_a_dataset_with_another_vocabulary_gives_the_same_figures(runs, dataset, tmp_path):
    splits = {"train": [], "validation": [], "test": list(dataset.clips("test"))}
    other = tiny.write_clips(str(tmp_path), splits, tokenizer=WordPieces([*RESERVED, "a"], "word"))
    expected = measure(runs("lm_text"), dataset).rates()
    assert measure(runs("lm_text"), other).rates() == pytest.approx(expected)
