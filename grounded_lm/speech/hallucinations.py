"""Recognises what Whisper writes when nobody said it: loops, and guesses at noise."""

import difflib
import math
from collections.abc import Sequence

from grounded_lm.speech import segments
from grounded_lm.speech.segments import Word

_PHRASE_WORDS = 3
_WORD_REPEATS, _PHRASE_REPEATS = 5, 3  # So many rounds in a row are a loop.
_MOST_REPEATS = 12
_FASTEST_SPEECH = 40  # Characters a second, which is about twice a fast talker's rate.
_NO_SPEECH, _UNSURE = 0.6, -1.0  # Whisper's own thresholds.
_PERHAPS_NO_SPEECH, _RATHER_UNSURE = 0.5, -0.7  # Babble gets past those, but seldom past these.
_ALIKE = 0.75  # The share of their letters that two hearings of the same speech have in common.


def _repeats(keys: Sequence[str], start: int, period: int) -> int:
    unit = keys[start : start + period]
    count = 1
    while keys[start + count * period : start + (count + 1) * period] == unit:
        count += 1
    return count


def cut_loop(words: Sequence[Word], phrase_repeats: int = _PHRASE_REPEATS) -> list[Word]:
    """Stops at the first loop. A phrase keeps its first round, and a word or two keep none."""
    keys = [segments.bare(word.text) for word in words]
    for start in range(len(keys)):
        for period in range(1, (len(keys) - start) // 2 + 1):
            repeats = _repeats(keys, start, period)
            # A speaker who says "no" six times goes on to something else. Whisper does not.
            never_ends = start + (repeats + 1) * period >= len(keys) or repeats >= _MOST_REPEATS
            if period < _PHRASE_WORDS and repeats >= _WORD_REPEATS and never_ends:
                return list(words[:start])
            if period >= _PHRASE_WORDS and repeats >= phrase_repeats:
                return list(words[: start + period])
    return list(words)


def confidence(words: Sequence[Word]) -> float:
    """The mean log probability of a word where it first comes. Whisper is sure of any repeat."""
    log_probs: dict[str, float] = {}
    for word in words:
        log_probs.setdefault(segments.bare(word.text), math.log(max(word.probability, 1e-9)))
    return sum(log_probs.values()) / len(log_probs)


def is_noise(words: Sequence[Word], no_speech_probability: float) -> bool:
    return no_speech_probability > _NO_SPEECH and confidence(words) < _UNSURE


def is_doubtful(words: Sequence[Word], no_speech_probability: float) -> bool:
    """Whether a window's words need a second hearing."""
    if not words or no_speech_probability <= _PERHAPS_NO_SPEECH:
        return False
    return confidence(words) < _RATHER_UNSURE


def is_filler(words: Sequence[Word]) -> bool:
    """In any noise, Whisper hears a word or two, or the thanks with which so many videos end."""
    text = segments.bare(segments.text_of(words))
    return len(words) < _PHRASE_WORDS or text.startswith(("thankyou", "thanksfor"))


def are_alike(text: str, other: str) -> bool:
    matcher = difflib.SequenceMatcher(None, segments.bare(text), segments.bare(other), False)
    return matcher.ratio() > _ALIKE


def is_crammed(words: Sequence[Word]) -> bool:
    """Words that are not in the sound get squeezed into no time when they are aligned."""
    seconds = words[-1].end - words[0].start
    return seconds <= 0 or len(segments.text_of(words)) > _FASTEST_SPEECH * (seconds + 0.1)
