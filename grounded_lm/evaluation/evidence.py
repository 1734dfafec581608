"""Scores every hypothesis of n-best lists once, so that any weights can then be tried for free."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tqdm

from grounded_lm.decoding.rescoring import Evidence, Reading, Word
from grounded_lm.errors import UserError
from grounded_lm.evaluation import words
from grounded_lm.evaluation.footage import Footage, Found
from grounded_lm.formats.nbest import Utterance
from grounded_lm.serving.predictor import BadText, Predictor, Score
from grounded_lm.serving.word_times import WordTimes
from grounded_lm.video.sampling import Segment

_LISTS_AT_ONCE = 32


class _Scored(NamedTuple):
    """One list, as one model reads it."""

    reading: Reading
    num_words: np.ndarray
    source: str | None


def _words(score: Score) -> list[Word]:
    found = []
    for text, tokens in zip([*score.words, ""], score.word_slices(), strict=True):
        unknown = any(score.token_unknown[tokens])
        found.append(Word(sum(score.token_log_probs[tokens]), len(text.encode()), unknown))
    if not score.num_unknown:
        return found
    # A tokenizer does not say what an unknown word was. They share the rest of the text.
    all_bytes = len(words.spoken(score.text).replace(" ", "").encode())
    known_bytes = sum(word.num_bytes for word in found if not word.unknown)
    share = max((all_bytes - known_bytes) / sum(word.unknown for word in found), 1)
    return [word._replace(num_bytes=share) if word.unknown else word for word in found]


def _word_times(utterance: Utterance, job: Found) -> list[WordTimes] | None:
    """All of a list's or none, since timed words score better than the same ones spread evenly."""
    all_timed = all(text in utterance.word_times for text in utterance.texts if text)
    if not (all_timed and isinstance(job.video, Segment)):
        return None
    return [utterance.word_times.get(text) for text in utterance.texts]


def _score_batch(
    model: Predictor, utterances: Sequence[Utterance], jobs: Sequence[Found], name: str
) -> list[list[Score]]:
    lists = [utterances[job.utterance].texts for job in jobs]
    times = [_word_times(utterances[job.utterance], job) for job in jobs]
    try:
        return model.score_nbest(lists, [job.video for job in jobs], tokens=True, word_times=times)
    except BadText as error:
        at_fault = next(each for each in utterances if error.text in each.texts)
        raise UserError(f"{name}, utterance {at_fault.id!r}: {error}") from error


def _score(
    model: Predictor, utterances: Sequence[Utterance], jobs: Iterable[Found], name: str
) -> dict[int, _Scored]:
    """Scores the utterances that `jobs` names, by index. It holds only a few clips at a time."""
    scored: dict[int, _Scored] = {}
    pending = iter(jobs)
    with tqdm.tqdm(
        desc="Scoring", total=len(utterances), unit=" lists", disable=None, leave=False
    ) as progress:
        while True:
            batch = list(itertools.islice(pending, _LISTS_AT_ONCE))
            if not batch:
                return scored
            for job, scores in zip(
                batch, _score_batch(model, utterances, batch, name), strict=True
            ):
                reading = Reading.of([_words(score) for score in scores])
                num_words = np.array([score.num_words for score in scores])
                scored[job.utterance] = _Scored(reading, num_words, job.source)
            progress.update(len(batch))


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
    as_text = []
    for index in range(len(utterances)):
        if index not in seen or (blind and seen[index].source):
            as_text.append(Found(index, None, None))
    unseen = _score(model, utterances, as_text, name)
    return unseen | seen, seen | unseen


def _gather(
    models: Sequence[Predictor],
    utterances: Sequence[Utterance],
    footage: Footage | None,
    name: str,
    blind: bool,
) -> list[Evidence]:
    passes = [_with_and_without_video(each, utterances, footage, name, blind) for each in models]
    lists = []
    for index, utterance in enumerate(utterances):
        seen = [with_video[index] for with_video, _ in passes]
        unseen = [without_video[index] for _, without_video in passes]
        evidence = Evidence(
            first_pass=np.array(utterance.scores),
            num_words=seen[0].num_words if seen else np.zeros(len(utterance.texts)),
            with_video=tuple(scored.reading for scored in seen),
            blind=tuple(scored.reading for scored in unseen),
            source=next((scored.source for scored in seen if scored.source), None),
            recording=utterance.place.recording,
        )
        lists.append(evidence)
    return lists


def gather(
    models: Sequence[Predictor],
    utterances: Sequence[Utterance],
    footage: Footage | None = None,
    name: str = "the lists",
    blind: bool = True,
) -> list[Evidence]:
    """Scores each list with each model. The result can be pickled.

    Without `blind`, the pass without video is saved, and `Evidence.blind` repeats `with_video`. A
    list that offers no choice is not scored, if another list tells whether its recording has video.
    """
    contested = {each.place.recording for each in utterances if len(each.texts) > 1}
    wanted = {}
    for index, utterance in enumerate(utterances):
        if len(utterance.texts) > 1 or utterance.place.recording not in contested:
            wanted[index] = utterance
    gathered = _gather(models, list(wanted.values()), footage, name, blind)
    lists = dict(zip(wanted, gathered, strict=True))

    sources = {evidence.recording: evidence.source for evidence in gathered if evidence.source}
    unread = (Reading.of([[Word(0.0, 0)]]),) * len(models)
    for index, utterance in enumerate(utterances):
        if index not in lists:
            recording, first_pass = utterance.place.recording, np.array(utterance.scores)
            source = sources.get(recording)
            lists[index] = Evidence(first_pass, np.zeros(1), unread, unread, source, recording)
    return [lists[index] for index in range(len(utterances))]
