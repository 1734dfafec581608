"""A video in, and for each segment of its speech a list of hypotheses out."""

import contextlib
import os
import sys

import tqdm

from grounded_lm import terminal
from grounded_lm.errors import UserError
from grounded_lm.speech import alternatives, checkpoints, first_pass, segments, sound
from grounded_lm.speech.alternatives import Segment
from grounded_lm.speech.whisper import Whisper

_LIST_BEAM_WIDTH = 12  # About half of a beam differs only in capitals and punctuation.


class Recogniser:
    """`name` is a size, a Hugging Face name or a folder. Without `language`, it is detected."""

    def __init__(self, name: str, language: str | None = None, device: str = "cpu") -> None:
        self._whisper = Whisper(checkpoints.locate(name), device)
        self.language = language
        if language and language not in self._whisper.languages:
            raise UserError(
                f"{name} does not know --language={language}. Leave it out, or give one of "
                f"{', '.join(self._whisper.languages)}."
            )

    def _segment(self, heard: first_pass.Heard, with_alternatives: bool) -> Segment:
        nbest = []
        if with_alternatives:
            text = segments.text_of(heard.words)
            nbest = self._whisper.nbest(heard.part, heard.language, text, _LIST_BEAM_WIDTH)
        hypotheses = alternatives.hypotheses(heard.words, nbest)
        return Segment(hypotheses, heard.language, heard.words[0].start, heard.part.end)

    def recognise(self, path: str, with_alternatives: bool = True) -> list[Segment]:
        """Holds one window of sound at a time. Raises `MediaError` for a file without sound."""
        pause = 1 if sys.stderr.isatty() else 20  # A log file gets few updates.
        bar = tqdm.tqdm(
            desc=terminal.inert(os.path.basename(path)),
            total=round(sound.duration(path) or 0) or None,
            bar_format="{desc}: {n_fmt} of {total_fmt} s heard {bar} {remaining} left",
            leave=False,
            delay=pause,
            mininterval=pause,
        )
        found = []
        with bar, contextlib.closing(sound.blocks(path)) as blocks:
            for heard in first_pass.listen(self._whisper, sound.Sound(blocks), self.language):
                found.append(self._segment(heard, with_alternatives))
                bar.update(int(heard.part.end) - bar.n)
        return found
