"""Word and character error rates of n-best lists: the first pass, a choice, and the oracle."""

from collections.abc import Iterable, Sequence
from typing import Any

import jiwer
import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.evaluation import intervals, words
from grounded_lm.formats.nbest import Utterance

SYSTEMS = ("first_pass", "rescored", "oracle")
# The JSON keys of each unit's intervals and of the references' length in it.
KEYS = {"wer": ("interval", "reference_words"), "cer": ("cer_interval", "reference_characters")}


def unit_for(references: Iterable[str]) -> str:
    """Returns "cer" for a script without spaces, whose words cannot be counted, and else "wer"."""
    return "cer" if words.is_unspaced(" ".join(references)) else "wer"


def _split(text: str, unit: str) -> list[str]:
    """Spaces are not among the characters, since such scripts' transcripts differ in them."""
    spoken = words.spoken(text).split()
    return spoken if unit == "wer" else list("".join(spoken))


def length(reference: str, unit: str = "wer") -> int:
    return len(_split(reference, unit))


def count_errors(reference: str, texts: Iterable[str], unit: str = "wer") -> np.ndarray:
    """Counts each text's substitutions, deletions and insertions [N], in words or characters."""
    truth = " ".join(_split(reference, unit))
    counts = []
    for text in texts:
        found = jiwer.process_words(truth, " ".join(_split(text, unit)))
        counts.append(found.substitutions + found.deletions + found.insertions)
    return np.array(counts)


def _summarize_unit(
    utterances: Sequence[Utterance], choices: Sequence[int], sources: Sequence[str], unit: str
) -> dict[str, Any]:
    errors: dict[str, list[int]] = {name: [] for name in (*SYSTEMS, "change")}
    lengths, kept_sources = [], []
    for utterance, choice, source in zip(utterances, choices, sources, strict=True):
        if utterance.reference is None:
            continue
        counts = count_errors(utterance.reference, utterance.texts, unit)
        errors["first_pass"].append(counts[0])
        errors["rescored"].append(counts[choice])
        errors["oracle"].append(counts.min())
        errors["change"].append(counts[choice] - counts[0])
        lengths.append(length(utterance.reference, unit))
        kept_sources.append(source)
    if not any(lengths):
        raise UserError("the references hold no words, so there is no word error rate.")

    rates, bounds = {}, {}
    for name, column in errors.items():
        totals = np.stack([100 * np.array(column), lengths], axis=1)
        rates[name] = intervals.ratio(totals.sum(axis=0))
        found = intervals.interval(totals, kept_sources)
        if found and name in SYSTEMS:
            found = max(found[0], 0.0), found[1]
        bounds[name] = found
    interval_key, length_key = KEYS[unit]
    return {unit: rates, interval_key: bounds, length_key: sum(lengths)}


def summarize(
    utterances: Sequence[Utterance], choices: Sequence[int], sources: Sequence[str]
) -> dict[str, Any]:
    """Returns `wer`, `cer` and their 95% intervals in percent, over the lists with a reference.

    Each has SYSTEMS and `change`, which is rescored minus first pass on the same utterances.
    """
    summary: dict[str, Any] = {}
    for unit in KEYS:
        summary |= _summarize_unit(utterances, choices, sources, unit)
    return summary
