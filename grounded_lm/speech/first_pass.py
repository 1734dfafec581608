"""The recogniser's own result, window by window. Each window is encoded once."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from faster_whisper import vad

from grounded_lm.speech import hallucinations, segments
from grounded_lm.speech.segments import Word
from grounded_lm.speech.sound import RATE, Sound
from grounded_lm.speech.whisper import Whisper, Window

# All in seconds.
_WINDOW = 28.0  # Whisper takes 30. `Window.part` needs the padding that the rest becomes.
_EDGE = 1.0  # Speech this near to a window's end may go on in the next.
_MARGIN = 0.3  # Word times are good to about this.
_LONG_SILENCE = 4.0
_LOOP_STEP = 4.0  # How much later a window is tried again if it gave nothing but a loop.
_GAP = 2.5  # Voices for this long without a word may be a sentence that Whisper skipped.

_GAP_CONFIDENCE = -0.9  # What is found in a gap must be this sure.
_SURE_LANGUAGE, _SURE_SECONDS = 0.9, 5.0
_VOICE_OPTIONS = vad.VadOptions(min_silence_duration_ms=500)

_Spans = list[tuple[float, float]]


class Heard(NamedTuple):
    """One segment of the first pass."""

    words: list[Word]
    language: str
    part: Window  # The states of the sound in which it was said.


class _Language:
    """Follows the language, which a window changes only if it leaves no doubt."""

    def __init__(self, whisper: Whisper, given: str | None) -> None:
        self._whisper = whisper
        self._given = given
        self._seconds: dict[str, float] = collections.defaultdict(float)

    def of(self, window: Window) -> str:
        if self._given:
            return self._given
        seconds = window.end - window.start
        probabilities = self._whisper.language_probabilities(window)
        for language, probability in probabilities.items():
            self._seconds[language] += probability * seconds
        best = max(probabilities, key=probabilities.__getitem__)
        if probabilities[best] > _SURE_LANGUAGE and seconds > _SURE_SECONDS:
            return best
        return max(self._seconds, key=self._seconds.__getitem__)


def _voices(samples: np.ndarray, start: float) -> _Spans:
    """When voices are heard, up to the first long silence, where Whisper would lose its place."""
    voices: _Spans = []
    for span in vad.get_speech_timestamps(samples, _VOICE_OPTIONS):
        since, until = start + span["start"] / RATE, start + span["end"] / RATE
        if voices and since - voices[-1][1] > _LONG_SILENCE:
            break
        voices.append((since, until))
    return voices


def _voiced_seconds(voices: _Spans, start: float, end: float) -> float:
    return sum(max(0.0, min(end, until) - max(start, since)) for since, until in voices)


def _believable(words: Sequence[Word], no_speech: float, voices: _Spans) -> list[list[Word]]:
    kept = []
    for segment in segments.split(words):
        voiced = _voiced_seconds(voices, segment[0].start - _MARGIN, segment[-1].end + _MARGIN)
        invented = hallucinations.is_crammed(segment) or hallucinations.is_noise(segment, no_speech)
        if voiced and not invented:
            kept.append(segment)
    return kept


def _hold_back(found: list[list[Word]], window: Window) -> tuple[list[list[Word]], float]:
    """Leaves a sentence that the window cuts short to the next. Also says where that starts."""
    if not found:
        return found, window.end - 2 * _EDGE
    last = found[-1]
    finished = segments.ends_sentence(last[-1]) and last[-1].end < window.end - _EDGE
    if finished or last[0].start < window.start + _GAP:
        return found, min(last[-1].end + _MARGIN, window.end)
    pause_start = found[-2][-1].end if len(found) > 1 else window.start
    return found[:-1], max((pause_start + last[0].start) / 2, last[0].start - _EDGE)


def _fill_gaps(
    whisper: Whisper,
    window: Window,
    language: str,
    voices: _Spans,
    found: list[list[Word]],
    end: float,
) -> list[list[Word]]:
    """Whisper often jumps over a sentence in noise, but writes it when shown nothing else."""
    starts = [window.start] + [segment[-1].end + _MARGIN for segment in found]
    ends = [segment[0].start - _MARGIN for segment in found] + [end]
    filled = list(found)
    for gap in zip(starts, ends, strict=True):
        if _voiced_seconds(voices, *gap) < _GAP - 2 * _MARGIN:
            continue
        pieces, no_speech = whisper.decode(window.part(*gap), language, timestamps=False)
        words = hallucinations.cut_loop(segments.attach_punctuation(pieces), phrase_repeats=2)
        for segment in _believable(words, no_speech, voices):
            is_sure = hallucinations.confidence(segment) > _GAP_CONFIDENCE
            if is_sure and not hallucinations.is_filler(segment):
                filled.append(segment)
    return sorted(filled, key=lambda segment: segment[0].start)


def _with_parts(
    found: list[list[Word]], window: Window, language: str, end: float
) -> Iterator[Heard]:
    """Gives each segment a margin, but no more than half of the pause beside it."""
    for index, words in enumerate(found):
        since, until = words[0].start - _MARGIN, min(words[-1].end + _MARGIN, end)
        if index > 0:
            since = max(since, (found[index - 1][-1].end + words[0].start) / 2)
        if index + 1 < len(found):
            until = min(until, (words[-1].end + found[index + 1][0].start) / 2)
        yield Heard(words, language, window.part(since, until))


def _is_heard_again(whisper: Whisper, heard: Heard) -> bool:
    """What Whisper invents depends on the rest of the window. What was said is there without it."""
    text = segments.text_of(heard.words)
    for pieces, _ in whisper.nbest(heard.part, heard.language, like=text, size=4):
        if hallucinations.are_alike(text, "".join(pieces)):
            return True
    return False


def listen(whisper: Whisper, sound: Sound, language: str | None = None) -> Iterator[Heard]:
    """Yields the segments in order. Without `language`, it is detected where there are voices."""
    languages = _Language(whisper, language)
    position, previous = 0.0, ""
    while True:
        samples = sound.read(position, _WINDOW)
        is_last = len(samples) < _WINDOW * RATE
        voices = _voices(samples, position) if len(samples) > _MARGIN * RATE else []
        if not voices:
            if is_last:
                return
            position += _WINDOW - _EDGE
            continue
        if voices[0][0] > position + _EDGE / 2:  # A window starts where the voices do.
            position = voices[0][0]
            continue

        window = whisper.encode(samples[: round((voices[-1][1] - position) * RATE)], position)
        spoken = languages.of(window)
        pieces, no_speech = whisper.decode(window, spoken, timestamps=True)
        written = segments.attach_punctuation(pieces)
        words = hallucinations.cut_loop(written)
        found = _believable(words, no_speech, voices)
        doubtful = hallucinations.is_doubtful(words, no_speech)
        end = window.end
        if len(words) < len(written):  # A fresh window gets Whisper out of a loop.
            end = found[-1][-1].end if found else min(position + _LOOP_STEP, window.end)
        elif not is_last and window.end > position + _WINDOW - _MARGIN:
            found, end = _hold_back(found, window)
        found = _fill_gaps(whisper, window, spoken, voices, found, end)
        for heard in _with_parts(found, window, spoken, end):
            text = segments.bare(segments.text_of(heard.words))
            if doubtful and hallucinations.is_filler(heard.words):
                continue
            if (doubtful or text == previous) and not _is_heard_again(whisper, heard):
                continue
            previous = text
            yield heard
        position = max(end, position + _MARGIN)
