"""Scores every hypothesis of n-best lists once, so that any weights can then be tried for free."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from grounded_lm.decoding.rescoring import Evidence, Reading, Word
from grounded_lm.errors import UserError
from grounded_lm.evaluation import words
from grounded_lm.evaluation.footage import Footage, Found
from grounded_lm.formats.nbest import Utterance
from grounded_lm.serving.predictor import BadText, Predictor, Score

_LISTS_AT_ONCE = 64


class _Scored(NamedTuple):
    """One list, as one model reads it."""

    reading: Reading
    num_words: np.ndarray
    source: str | None


def _words(score: Score) -> list[Word]:
    *slices, end = score.word_slices()
    sizes: list[float] = [len(word.encode()) for word in words.spoken(score.text).split()]
    if len(sizes) != len(slices):  # This tokenizer parts words elsewhere.
        sizes = [sum(sizes) / len(slices) for _ in slices]
    found = []
    for tokens, size in zip([*slices, end], [*sizes, 0], strict=True):
        unknown = "[UNK]" in score.tokens[tokens]
        found.append(Word(sum(score.token_log_probs[tokens]), size, unknown))
    return found


def _score(
    model: Predictor, utterances: Sequence[Utterance], jobs: Iterable[Found], name: str
) -> dict[int, _Scored]:
    """Scores the utterances that `jobs` names, by index. It holds only a few clips at a time."""
    scored: dict[int, _Scored] = {}
    pending = iter(jobs)
    while True:
        batch = list(itertools.islice(pending, _LISTS_AT_ONCE))
        if not batch:
            return scored
        lists = [utterances[job.utterance].texts for job in batch]
        try:
            results = model.score_nbest(lists, [job.video for job in batch], tokens=True)
        except BadText as error:
            at_fault = next(each for each in utterances if error.text in each.texts)
            raise UserError(f"{name}, utterance {at_fault.id!r}: {error}") from error
        for job, scores in zip(batch, results, strict=True):
            reading = Reading.of([_words(score) for score in scores])
            num_words = np.array([score.num_words for score in scores])
            scored[job.utterance] = _Scored(reading, num_words, job.source)


def _with_and_without_video(
    model: Predictor,
    utterances: Sequence[Utterance],
    footage: Footage | None,
    name: str,
    blind: bool,
) -> tuple[dict[int, _Scored], dict[int, _Scored]]:
    """Both results hold every utterance. One that was scored only once is the same in both."""
    seen = {}
    if footage and model.features:
        spans = [utterance.place for utterance in utterances]
        seen = _score(model, utterances, footage(model, spans), name)
        if not seen:
            raise UserError(
                f"no utterance of {name} has video: nothing usable is named like "
                f'{spans[0].recording!r}. Name the clips with --segments or a "clip" key.'
            )
    as_text = [Found(i, None, None) for i in range(len(utterances)) if blind or i not in seen]
    unseen = _score(model, utterances, as_text, name)
    return unseen | seen, seen | unseen


def gather(
    models: Sequence[Predictor],
    utterances: Sequence[Utterance],
    footage: Footage | None = None,
    name: str = "the lists",
    blind: bool = True,
) -> list[Evidence]:
    """Scores each list with each model. The result can be pickled.

    Without `blind`, the pass without video is saved, and `Evidence.blind` repeats `with_video`.
    """
    passes = [_with_and_without_video(each, utterances, footage, name, blind) for each in models]
    lists = []
    for index, utterance in enumerate(utterances):
        seen = [with_video[index] for with_video, _ in passes]
        unseen = [without_video[index] for _, without_video in passes]
        evidence = Evidence(
            first_pass=np.array(utterance.scores),
            num_words=seen[0].num_words,
            with_video=tuple(scored.reading for scored in seen),
            blind=tuple(scored.reading for scored in unseen),
            source=next((scored.source for scored in seen if scored.source), None),
        )
        lists.append(evidence)
    return lists
