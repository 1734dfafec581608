"""The few things that we ask of Whisper, through faster-whisper and CTranslate2."""

import dataclasses
from typing import Any

import ctranslate2
import faster_whisper
import numpy as np
from faster_whisper.audio import pad_or_trim
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_suppressed_tokens

from grounded_lm.errors import UserError
from grounded_lm.speech.segments import Word
from grounded_lm.speech.sound import RATE

_STATES_PER_SECOND = 50
_BEAM_WIDTH = 5
_MOST_TOKENS = 224  # Whisper's own limit for one window.
_TOKENS_PER_SECOND = 12
# The states that tell the decoder that the sound is over: its last few, and some of the padding.
_END_STATES, _PADDING_STATES = 5, 100


@dataclasses.dataclass(frozen=True)
class Window:
    """Up to 30 seconds of sound, encoded. Times count from the start of the video."""

    start: float
    end: float
    states: np.ndarray  # [1, T, H]. Those past `end` stand for padding.

    def part(self, start: float, end: float) -> "Window":
        """One stretch, as if the sound ended there.

        The encoder saw the whole window, so these states keep their context and cost nothing.
        Without the states of the window's end, the decoder repeats itself and does not stop.
        """
        start, end = max(start, self.start), min(end, self.end)
        first, last, length = self._index(start), self._index(end), self._index(self.end)
        ending = self.states[:, max(last, length - _END_STATES) : length + _PADDING_STATES]
        return Window(start, end, np.concatenate([self.states[:, first:last], ending], axis=1))

    def _index(self, second: float) -> int:
        return round((second - self.start) * _STATES_PER_SECOND)


def _storage(array: np.ndarray) -> ctranslate2.StorageView:
    return ctranslate2.StorageView.from_array(np.ascontiguousarray(array))


class Whisper:
    """A checkpoint in CTranslate2's layout."""

    def __init__(self, folder: str, device: str = "cpu") -> None:
        compute_type = "int8" if device == "cpu" else "auto"
        try:
            self._model = faster_whisper.WhisperModel(folder, device, compute_type=compute_type)
        except Exception as error:  # The tokenizer's library raises a bare Exception.
            raise UserError(
                f"the recogniser in {folder} cannot be loaded on the {device} device: {error}"
            ) from error
        self._network = self._model.model
        self._suppressed = get_suppressed_tokens(self._tokenizer("en"), [-1])

    def _tokenizer(self, language: str) -> Tokenizer:
        multilingual = self._network.is_multilingual
        return Tokenizer(self._model.hf_tokenizer, multilingual, "transcribe", language)

    @property
    def languages(self) -> list[str]:
        """Only the later checkpoints have a token for every language that the library names."""
        token_id = self._model.hf_tokenizer.token_to_id
        return [code for code in self._model.supported_languages if token_id(f"<|{code}|>")]

    def encode(self, samples: np.ndarray, start: float) -> Window:
        spectrogram = pad_or_trim(self._model.feature_extractor(samples)[:, :-1])
        states = self._network.encode(_storage(spectrogram[np.newaxis]), to_cpu=True)
        return Window(start, start + len(samples) / RATE, np.array(states))

    def language_probabilities(self, window: Window) -> dict[str, float]:
        if not self._network.is_multilingual:
            return {"en": 1.0}
        [tokens] = self._network.detect_language(_storage(window.states))
        return {token.strip("<|>"): probability for token, probability in tokens}

    def _generate(self, window: Window, prompt: list[int], tokens: int, **options: Any) -> Any:
        [result] = self._network.generate(
            _storage(window.states),
            [prompt],
            max_length=2 * min(tokens, _MOST_TOKENS),  # Half of it is reserved for the prompt.
            suppress_tokens=self._suppressed,
            **options,
        )
        return result

    def decode(self, window: Window, language: str, timestamps: bool) -> tuple[list[Word], float]:
        """Returns the timed pieces of the best text, and the probability that nobody speaks.

        Timestamps make Whisper skip less, but mean nothing in a part of a window.
        """
        tokenizer = self._tokenizer(language)
        prompt = tokenizer.sot_sequence
        tokens = _MOST_TOKENS
        if not timestamps:
            prompt.append(tokenizer.no_timestamps)
            tokens = round(_TOKENS_PER_SECOND * (window.end - window.start + 1))
        result = self._generate(
            window, prompt, tokens, beam_size=_BEAM_WIDTH, return_no_speech_prob=True
        )
        return self._align(window, tokenizer, result.sequences_ids[0]), result.no_speech_prob

    def _align(self, window: Window, tokenizer: Tokenizer, ids: list[int]) -> list[Word]:
        """Times each piece by the decoder's attention, and marks those that follow a timestamp."""
        text_ids: list[int] = []
        timestamps = set()
        for id in ids:
            if id < tokenizer.eot:
                text_ids.append(id)
            else:
                timestamps.add(len(text_ids))
        if not text_ids:
            return []
        # Alignment uses all the sound that it gets, even where Whisper has stopped writing.
        seconds = window.end - window.start
        if ids[-1] >= tokenizer.timestamp_begin:
            seconds = min(seconds, (ids[-1] - tokenizer.timestamp_begin) / _STATES_PER_SECOND + 1)
        num_frames = round(seconds * self._model.frames_per_second)
        states = _storage(window.states)
        [aligned] = self._model.find_alignment(tokenizer, [text_ids], states, num_frames)
        pieces = []
        position = 0
        for piece in aligned:
            start, end = window.start + float(piece["start"]), window.start + float(piece["end"])
            probability = float(piece["probability"])
            pieces.append(Word(piece["word"], start, end, probability, position in timestamps))
            position += len(piece["tokens"])
        return pieces

    def nbest(
        self, part: Window, language: str, like: str, size: int
    ) -> list[tuple[list[str], float]]:
        """The likeliest texts that are not much longer than `like`: pieces and log probability."""
        tokenizer = self._tokenizer(language)
        tokens = round(1.3 * len(tokenizer.encode(like))) + 6
        result = self._generate(
            part,
            [*tokenizer.sot_sequence, tokenizer.no_timestamps],
            tokens,
            beam_size=size,
            num_hypotheses=size,
            length_penalty=0,  # Scores are then sums over tokens.
            return_scores=True,
        )
        found = []
        for ids, score in zip(result.sequences_ids, result.scores, strict=True):
            if len(ids) < min(tokens, _MOST_TOKENS):  # The others were cut short.
                pieces, _ = tokenizer.split_to_word_tokens([id for id in ids if id < tokenizer.eot])
                found.append((pieces, score))
        return found
