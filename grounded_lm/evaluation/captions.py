"""BLEU, METEOR, ROUGE-L and CIDEr, as pycocoevalcap computes them."""

import contextlib
import shutil
from collections.abc import Collection, Mapping, Sequence

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from grounded_lm.errors import UserError
from grounded_lm.evaluation import words

TITLES = {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)} | {
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
}

_Texts = dict[str, list[str]]


def _some(ids: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(ids)[:3])) + (", ..." if len(ids) > 3 else "")


def _normalize(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> tuple[_Texts, _Texts]:
    """Also removes the line breaks and bars that derail METEOR's line protocol."""
    if extra := predictions.keys() - references.keys():
        raise UserError(f"the references lack {len(extra):,} of the predicted ids: {_some(extra)}.")
    if missing := references.keys() - predictions.keys():
        raise UserError(
            f"the predictions lack {len(missing):,} of the references' ids: {_some(missing)}."
        )
    if not predictions:
        raise UserError("there are no captions to compare.")
    truths = {id: [*filter(None, map(words.treebank, references[id]))] for id in predictions}
    if empty := [id for id, texts in truths.items() if not texts]:
        raise UserError(f"no reference has any words for {_some(empty)}.")
    return truths, {id: [words.treebank(text)] for id, text in predictions.items()}


def _meteor(truths: _Texts, guesses: _Texts) -> float | None:
    if not shutil.which("java"):
        return None
    scorer = Meteor()
    try:
        return float(scorer.compute_score(truths, guesses)[0])
    except (OSError, ValueError):  # Java did not start, as with the stub that macOS ships.
        # The scorer's destructor would wait for this lock for ever, and flush a dead pipe.
        scorer.lock.release()
        with contextlib.suppress(OSError):
            scorer.meteor_p.stdin.close()
        return None


def caption_metrics(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]], meteor: bool = True
) -> dict[str, float | None]:
    """Returns the metrics of TITLES in percent. METEOR is None if not asked for or without Java."""
    truths, guesses = _normalize(predictions, references)
    values = [
        *Bleu(4).compute_score(truths, guesses, verbose=0)[0],
        _meteor(truths, guesses) if meteor else None,
        Rouge().compute_score(truths, guesses)[0],
        Cider().compute_score(truths, guesses)[0],
    ]
    return {n: None if v is None else 100 * float(v) for n, v in zip(TITLES, values, strict=True)}


def cider_per_clip(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """Returns each clip's CIDEr in percent. Their mean is the CIDEr of the whole set."""
    truths, guesses = _normalize(predictions, references)
    scores = Cider().compute_score(truths, guesses)[1]
    return {id: 100 * float(score) for id, score in zip(truths, scores, strict=True)}
