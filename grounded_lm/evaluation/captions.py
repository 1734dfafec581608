"""BLEU, METEOR, ROUGE-L and CIDEr, as pycocoevalcap computes them."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import regex
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from grounded_lm.errors import UserError
from grounded_lm.evaluation import caption_totals, words
from grounded_lm.formats import caption_files

TITLES = {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)} | {
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
}

# Chinese and Japanese put no spaces between words, unless a segmenter has.
_IDEOGRAPHS = regex.compile(r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}]+")
_LONGEST_MEAN_WORD = 3  # Characters. Segmented text has under 2, and a clause far more.

_Texts = dict[str, list[str]]


def _some(ids: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(ids)[:3])) + (", ..." if len(ids) > 3 else "")


def _is_segmented(texts: Iterable[str]) -> bool:
    runs = _IDEOGRAPHS.findall(regex.sub(r"[\pP\pN\p{Latin}]", "", " ".join(texts)))
    return bool(runs) and sum(map(len, runs)) < _LONGEST_MEAN_WORD * len(runs)


def _keeping_segments(text: str) -> str:
    """Normalises a text whose spaces already mark its words."""
    kept = []
    for word in text.split():
        plain = words.treebank(word)
        kept.append(plain.replace(" ", "") if _IDEOGRAPHS.search(word) else plain)
    return " ".join(filter(None, kept))


def normalize(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> tuple[_Texts, _Texts]:
    """The references and the predictions as pycocoevalcap takes them: words between spaces.

    That also removes the line breaks and bars that derail METEOR's line protocol.
    """
    extra = predictions.keys() - references.keys()
    if extra:
        raise UserError(f"the references lack {len(extra):,} of the predicted ids: {_some(extra)}.")
    missing = references.keys() - predictions.keys()
    if missing:
        raise UserError(
            f"the predictions lack {len(missing):,} of the references' ids: {_some(missing)}."
        )
    if not predictions:
        raise UserError("there are no captions to compare.")

    # Words on one side and characters on the other would never match.
    all_references = itertools.chain.from_iterable(references.values())
    segmented = _is_segmented(predictions.values()) and _is_segmented(all_references)
    split = _keeping_segments if segmented else words.treebank
    truths = {}
    for id in predictions:
        truths[id] = [text for text in map(split, references[id]) if text]
    empty = [id for id, texts in truths.items() if not texts]
    if empty:
        raise UserError(f"no reference has any words for {_some(empty)}.")
    return truths, {id: [split(text)] for id, text in predictions.items()}


def caption_metrics(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]], meteor: bool = True
) -> dict[str, float | None]:
    """Returns the metrics of TITLES in percent. METEOR is None if not asked for or without Java."""
    truths, guesses = normalize(predictions, references)
    metrics: dict[str, float | None] = {}
    bleus, _ = Bleu(4).compute_score(truths, guesses, verbose=0)
    for order, bleu in enumerate(bleus, 1):
        metrics[f"bleu{order}"] = 100 * float(bleu)
    with caption_totals.MeteorAligner(meteor) as aligner:
        totals = aligner.totals(truths, guesses)
    metrics["meteor"] = None if totals is None else caption_totals.meteor(totals.sum(0))
    metrics["rouge_l"] = 100 * float(Rouge().compute_score(truths, guesses)[0])
    metrics["cider"] = 100 * float(Cider().compute_score(truths, guesses)[0])
    return metrics


def cider_per_clip(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """Returns each clip's CIDEr in percent. Their mean is the CIDEr of the whole set."""
    truths, guesses = normalize(predictions, references)
    scores = Cider().compute_score(truths, guesses)[1]
    return {id: 100 * float(score) for id, score in zip(truths, scores, strict=True)}


def compare_files(
    predictions: str,
    references: str,
    columns: str | Mapping[str, str] | None = None,
    meteor: bool = True,
    subset: bool = False,
) -> dict[str, float | None]:
    """What `metrics` prints: the number of clips, then the metrics of TITLES."""
    guesses, truths = caption_files.read(predictions, references, columns)
    if subset:
        truths = {id: texts for id, texts in truths.items() if id in guesses}
    try:
        return {"clips": len(guesses), **caption_metrics(guesses, truths, meteor)}
    except UserError as error:
        hint = " Pass --subset to leave them out." if guesses.keys() < truths.keys() else ""
        raise UserError(f"{predictions} against {references}: {error}{hint}") from error
