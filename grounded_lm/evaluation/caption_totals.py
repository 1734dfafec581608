"""BLEU-4 and METEOR as functions of totals that add up over clips, which intervals need.

Neither is a mean over clips. Texts come normalised, as pycocoevalcap takes them.
"""

import contextlib
import shutil
from collections.abc import Mapping
from typing import Self

import numpy as np
from pycocoevalcap.bleu import bleu_scorer
from pycocoevalcap.meteor import meteor as reference_meteor

Texts = Mapping[str, list[str]]  # By clip id. A clip has one guess.

# METEOR 1.5's parameters for English (Denkowski and Lavie 2014).
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCHER_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # Exact, stem, synonym and paraphrase.
# Where its totals are. Each pair is the guess's, then the reference's.
_LENGTHS, _FUNCTION_WORDS = slice(0, 2), slice(2, 4)
_MATCHES = slice(4, 20)  # For each matcher, a pair for content words and one for function words.
_CHUNKS, _MATCHED_WORDS = 20, slice(21, 23)


def bleu_totals(truths: Texts, guesses: Texts) -> np.ndarray:
    """For each clip [N, 10]: its right and all 1- to 4-grams, its length and its reference's."""
    rows = []
    for id, references in truths.items():
        counts = bleu_scorer.cook_test(guesses[id][0], bleu_scorer.cook_refs(references), "closest")
        rows.append([*counts["correct"], *counts["guess"], counts["testlen"], counts["reflen"]])
    return np.array(rows, np.float64)


def bleu4(sums: np.ndarray) -> float:
    """In percent. The small constants are pycocoevalcap's."""
    precisions = (sums[:4] + 1e-15) / (sums[4:8] + 1e-9)
    brevity_penalty = np.exp(min(1 - (sums[9] + 1e-9) / (sums[8] + 1e-15), 0))
    return float(100 * brevity_penalty * np.prod(precisions) ** 0.25)


def meteor(sums: np.ndarray) -> float:
    """In percent."""
    matched_words = sums[_MATCHED_WORDS].mean()
    if not matched_words:
        return 0.0
    content, function = np.tensordot(_MATCHER_WEIGHTS, sums[_MATCHES].reshape(4, 2, 2), axes=1)
    content_words = sums[_LENGTHS] - sums[_FUNCTION_WORDS]
    matches = _DELTA * content + (1 - _DELTA) * function
    lengths = _DELTA * content_words + (1 - _DELTA) * sums[_FUNCTION_WORDS]
    precision, recall = matches / lengths
    f_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
    penalty = _GAMMA * (sums[_CHUNKS] / matched_words) ** _BETA
    return float(100 * f_mean * (1 - penalty))


class MeteorAligner:
    """METEOR's Java program. It is slow to start, so one `with` block can serve many calls."""

    def __init__(self, wanted: bool = True) -> None:
        self.available = wanted and bool(shutil.which("java"))
        self._program: reference_meteor.Meteor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._program:
            with contextlib.suppress(OSError):  # Its destructor would flush a dead pipe.
                self._program.meteor_p.stdin.close()
        self._program = None  # That ends the process.

    def totals(self, truths: Texts, guesses: Texts) -> np.ndarray | None:
        """Each clip's totals [N, 23]. None if METEOR is not wanted, or without Java."""
        if not self.available:
            return None
        try:
            self._program = self._program or reference_meteor.Meteor()
            lines = [self._program._stat(guesses[id][0], truths[id]) for id in truths]
            totals = np.array([line.split() for line in lines], np.float64).reshape(len(lines), 23)
        except (OSError, ValueError):  # Java did not start, as with the stub that macOS ships.
            self.available = False
            return None
        # A guess that matches its whole reference in one chunk is not fragmented at all.
        whole = np.all(totals[:, _MATCHED_WORDS] == totals[:, _LENGTHS], axis=1)
        totals[whole & (totals[:, _CHUNKS] == 1), _CHUNKS] = 0
        return totals
