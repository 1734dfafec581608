import dataclasses

import numpy as np
import pytest

from grounded_lm.evaluation.perplexity import Perplexity
from tests import tiny

KEYS = ("perplexity_per_piece", "perplexity_per_word")


@pytest.mark.parametrize("name", ["lm_text", "lm_middle", "s2vt", "lm_best"])
def test_it_equals_scoring_raw_sentences_one_by_one(name, runs, dataset, tmp_path):
    clips = list(dataset.clips("test"))
    blind = [dataclasses.replace(clip, frames=clip.frames[:0]) for clip in clips]
    other = tiny.write_clips(str(tmp_path), {"train": [], "validation": blind, "test": clips})
    result = Perplexity(runs(name).model, dataset, "test").result()
    for found, split in ((result, "test"), (result["controls"]["blind"], "validation")):
        expected = tiny.perplexities(runs(name), other, split)
        np.testing.assert_allclose([found[key] for key in KEYS], expected, rtol=1e-5)
    assert (result["controls"]["other_clip"][KEYS[0]] == result[KEYS[0]]) == (name == "lm_text")
