"""Scripts what Whisper writes, to reach the mistakes that it makes only now and then."""

import numpy as np
import pytest

from grounded_lm.speech import first_pass, segments
from grounded_lm.speech.sound import RATE, Sound
from grounded_lm.speech.whisper import Window
from tests.speech.talks import words


class Scripted:
    """Hears the words that lie whole in a window. A whole window may get `mistaken` ones."""

    def __init__(self, said, mistaken=None, no_speech=0.1):
        self.said, self.mistaken, self.no_speech = said, mistaken or {}, no_speech
        self.starts = []

    def encode(self, samples, start):
        self.starts.append(start)
        return Window(start, start + len(samples) / RATE, np.zeros([1, 1500, 1]))

    def _within(self, window):
        return [
            w for w in self.said if window.start - 0.01 <= w.start and w.end <= window.end + 0.01
        ]

    def decode(self, window, language, timestamps):
        if timestamps and window.start in self.mistaken:
            return self.mistaken[window.start], self.no_speech
        return self._within(window), self.no_speech

    def nbest(self, part, language, like, size):
        return [([word.text for word in self._within(part)], 0.0)]

    def language_probabilities(self, window):
        return {"en": 0.99, "cy": 0.01} if window.start == 0 else {"en": 0.4, "cy": 0.6}


@pytest.fixture(autouse=True)
def voices_everywhere(monkeypatch):
    monkeypatch.setattr(first_pass, "_voices", lambda x, start: [(start, start + len(x) / RATE)])


def listen(whisper, seconds):
    heard = list(first_pass.listen(whisper, Sound(iter([np.zeros(seconds * RATE, np.float32)]))))
    assert {each.language for each in heard} <= {"en"}
    return [segments.text_of(each.words) for each in heard]


def test_no_sentence_is_cut_lost_or_doubled_between_windows():
    sentences = [f"Sentence number {index} has these seven words." for index in range(40)]
    whisper = Scripted(words(" ".join(sentences)))
    assert listen(whisper, 85) == sentences
    assert len(whisper.starts) == 4


def test_a_skipped_sentence_is_found_without_encoding_again():
    said = words("One cat sits. | Two dogs bark. | Three birds sing.")
    whisper = Scripted(said, {0: said[:3] + said[6:]})
    assert listen(whisper, 7) == ["One cat sits.", "Two dogs bark.", "Three birds sing."]
    assert whisper.starts == [0]


@pytest.mark.parametrize("rounds", [2, 9])
def test_speech_under_a_loop_does_not_get_its_text(rounds):
    whisper = Scripted(
        words("One cat sits. | Two dogs bark."), {0: words("One cat sits. " * rounds)}
    )
    assert listen(whisper, 9) == ["One cat sits.", "Two dogs bark."]


def test_a_window_that_is_all_loop_does_not_cost_the_speech_in_it():
    whisper = Scripted(words("Two dogs bark.", start=10), {0: words("la " * 30)})
    assert listen(whisper, 20) == ["Two dogs bark."]
    assert whisper.starts == [0, 4]


def test_a_sentence_that_is_really_repeated_stays():
    assert listen(Scripted(words("We will win. | " * 5)), 15) == ["We will win."] * 5


def test_unsure_words_in_noise_need_a_second_hearing():
    unsure = [word._replace(probability=0.4) for word in words("See you in the next one.")]
    assert listen(Scripted([], {0: unsure}, no_speech=0.55), 3) == []
    assert listen(Scripted(unsure, no_speech=0.55), 3) == ["See you in the next one."]
