"""Shares a video's true subtitles among the recogniser's segments, whose boundaries differ."""

import bisect
import itertools
from collections.abc import Iterable, Sequence

import jiwer

from grounded_lm.evaluation import words
from grounded_lm.speech.alternatives import Segment


def _timed_words(cues: Iterable[tuple[float, float, str]]) -> tuple[list[str], list[float]]:
    """Each cue's words are spread evenly over its time."""
    texts: list[str] = []
    times = []
    for start, end, text in sorted(cues, key=lambda cue: cue[0]):
        spoken = words.spoken(text).split()
        texts += spoken
        for index in range(len(spoken)):
            times.append(start + (end - start) * (index + 0.5) / len(spoken))
    return texts, times


def _matches(truth: Sequence[str], heard: Sequence[str]) -> list[tuple[int, int]]:
    """The words that were heard rightly, as an index into `heard` and one into `truth`."""
    pairs = [(-1, -1)]
    for chunk in jiwer.process_words(" ".join(truth), " ".join(heard)).alignments[0]:
        if chunk.type == "equal":
            for step in range(chunk.ref_end_idx - chunk.ref_start_idx):
                pairs.append((chunk.hyp_start_idx + step, chunk.ref_start_idx + step))
    return [*pairs, (len(heard), len(truth))]


def share(cues: Iterable[tuple[float, float, str]], found: Sequence[Segment]) -> list[str]:
    """Returns each segment's reference, or the whole as one if there are no segments.

    Every true word goes to one segment, so that the first pass's errors add up to those of the
    whole video. Where several cuts would give that sum, time decides.
    """
    truth, times = _timed_words(cues)
    heard: list[str] = []
    boundaries = []
    for segment in found:
        heard += words.spoken(segment.hypotheses[0].text).split()
        boundaries.append(len(heard))
    matches = _matches(truth, heard)

    cuts = [0]
    for index, (before, after) in enumerate(itertools.pairwise(found)):
        boundary = boundaries[index]
        following = bisect.bisect_left(matches, (boundary, 0))
        # Between two matches, only the numbers of words on each side of the cut count.
        heard_from, true_from = (place + 1 for place in matches[following - 1])
        if index and boundaries[index - 1] >= heard_from:
            heard_from, true_from = boundaries[index - 1], cuts[-1]
        heard_until, true_until = matches[following]
        low, high = sorted([true_from + boundary - heard_from, true_until - heard_until + boundary])
        low, high = max(low, true_from), min(high, true_until)
        middle = (before.end + after.start) / 2
        cuts.append(bisect.bisect(times, middle, low, high))
    cuts.append(len(truth))
    return [" ".join(truth[start:end]) for start, end in itertools.pairwise(cuts)]
