import shutil

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

from grounded_lm.evaluation import caption_totals

WORDS = [
    "a",
    "the",
    "man",
    "woman",
    "person",
    "is",
    "are",
    "running",
    "runs",
    "cutting",
    "slices",
    "an",
    "onion",
    "in",
    "of",
    "kitchen",
]


def corpus():
    rng = np.random.default_rng(0)
    truths, guesses = {}, {}
    for index in range(12):
        references = [list(rng.choice(WORDS, rng.integers(5, 11))) for _ in range(3)]
        guess = references[0] if index % 4 == 0 else [*references[1][:4], rng.choice(WORDS)]
        truths[str(index)] = [" ".join(words) for words in references]
        guesses[str(index)] = [" ".join(guess) if index != 5 else ""]
    return truths, guesses


def test_bleu_equals_pycocoevalcaps():
    truths, guesses = corpus()
    expected = 100 * Bleu(4).compute_score(truths, guesses, verbose=0)[0][3]
    found = caption_totals.bleu4(caption_totals.bleu_totals(truths, guesses).sum(axis=0))
    assert found == pytest.approx(expected) and 10 < found < 90


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_equals_the_programs_own_for_the_corpus_and_for_each_clip():
    truths, guesses = corpus()
    with caption_totals.MeteorAligner() as aligner:
        totals = aligner.totals(truths, guesses)
        whole, by_clip = aligner._program.compute_score(truths, guesses)
    assert caption_totals.meteor(totals.sum(axis=0)) == pytest.approx(100 * whole)
    assert [caption_totals.meteor(row) / 100 for row in totals] == pytest.approx(by_clip)


def test_a_java_that_does_not_start_gives_no_meteor(tmp_path, monkeypatch):
    (tmp_path / "java").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with caption_totals.MeteorAligner() as aligner:
        assert aligner.totals(*corpus()) is None
