"""Word error rates of n-best lists: the first pass, a choice among them, and the best possible."""

from collections.abc import Sequence
from typing import Any

import jiwer
import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.evaluation import bootstrap, words
from grounded_lm.formats.nbest import Utterance

SYSTEMS = ("first_pass", "rescored", "oracle")


def word_errors(utterance: Utterance) -> np.ndarray:
    """Counts substitutions, deletions and insertions [N], ignoring case and punctuation."""
    reference = words.spoken(utterance.reference or "")
    results = (jiwer.process_words(reference, words.spoken(text)) for text in utterance.texts)
    return np.array([r.substitutions + r.deletions + r.insertions for r in results])


def summarize(
    utterances: Sequence[Utterance], choices: Sequence[int], groups: Sequence[str]
) -> dict[str, Any]:
    """Returns `wer` and its 95% `interval` in percent, over the utterances with a reference.

    Both have SYSTEMS and `change`, which is rescored minus first pass on the same resamples.
    """
    rows, kept = [], []
    for utterance, choice, group in zip(utterances, choices, groups, strict=True):
        if utterance.reference is not None:
            errors = word_errors(utterance)
            length = len(words.spoken(utterance.reference).split())
            first, chosen = errors[0], errors[choice]
            rows.append([first, chosen, errors.min(), chosen - first, length])
            kept.append(group)
    totals = np.array(rows).reshape(-1, 5)
    if not totals[:, -1].any():
        raise UserError("the references hold no words, so there is no word error rate.")

    def rate(sums: np.ndarray) -> float:
        return float(100 * sums[0] / max(sums[1], 1))

    pairs = {name: totals[:, [column, -1]] for column, name in enumerate([*SYSTEMS, "change"])}
    return {
        "wer": {name: rate(pair.sum(axis=0)) for name, pair in pairs.items()},
        "interval": {name: bootstrap.interval(pair, kept, rate) for name, pair in pairs.items()},
        "reference_words": int(totals[:, -1].sum()),
    }
