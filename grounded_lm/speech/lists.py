"""A video's segments as the n-best lists that `rescore` takes."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from grounded_lm.evaluation.footage import Found, from_paths
from grounded_lm.formats.nbest import Utterance
from grounded_lm.formats.times import Span
from grounded_lm.serving.predictor import Predictor
from grounded_lm.speech import references
from grounded_lm.speech.alternatives import Hypothesis, Segment

_SECONDS_SEEN = 2.0


def _word_starts(hypothesis: Hypothesis) -> list[float]:
    """The second at which each of `text.split()` starts."""
    starts: list[float] = []
    text = ""
    for word in hypothesis.words:
        text += word.text
        starts += [round(word.start, 3)] * (len(text.split()) - len(starts))
    return starts


def utterances(
    path: str, found: Sequence[Segment], truth: Iterable[tuple[float, float, str]] | None
) -> list[Utterance]:
    """One for each segment. If nothing was heard, one empty list carries all the true words."""
    shares = None if truth is None else references.share(truth, found)
    if shares and not found:
        return [Utterance(f"{path}-1", [], shares[0], Span(path))]
    lists = []
    for index, segment in enumerate(found):
        utterance = Utterance(
            id=f"{path}-{index + 1}",
            hypotheses=[(each.text, round(each.score, 4)) for each in segment.hypotheses],
            reference=shares[index] if shares else None,
            span=Span(path, round(segment.start, 3), round(segment.end, 3)),
            word_times={each.text: _word_starts(each) for each in segment.hypotheses},
        )
        lists.append(utterance)
    return lists


def footage(model: Predictor, spans: Sequence[Span]) -> Iterator[Found]:
    """A model that does not follow the frames word by word sees only a sentence's middle."""
    seen = []
    for span in spans:
        if span.end is not None and not model.description.aligned:
            margin = max(0.0, (span.end - span.start - _SECONDS_SEEN) / 2)
            span = Span(span.recording, span.start + margin, span.end - margin)
        seen.append(span)
    return from_paths()(model, seen)


def first_pass_only(utterance: Utterance) -> Utterance:
    return dataclasses.replace(utterance, hypotheses=utterance.hypotheses[:1])


def to_json(utterance: Utterance) -> dict[str, Any]:
    recording, start, end = utterance.place
    row: dict[str, Any] = {"id": utterance.id, "clip": recording, "start": start, "end": end}
    if utterance.reference is not None:
        row["reference"] = utterance.reference
    row["hypotheses"] = []
    for text, score in utterance.hypotheses:
        timed = zip(text.split(), utterance.word_times[text], strict=True)
        words = [{"word": word, "start": second} for word, second in timed]
        row["hypotheses"].append({"text": text, "score": score, "words": words})
    return row
