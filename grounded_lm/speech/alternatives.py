"""What else the recogniser might have heard in a segment, written as the first pass writes."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from grounded_lm.speech import segments
from grounded_lm.speech.segments import Word

_CLOSING_MARKS = regex.compile(r"[\p{Terminal_Punctuation}\p{Pf}…\"]*$")
_DIGITS = regex.compile(r"\d+")
_FIRST_LETTER = regex.compile(r"\pL")
_ALWAYS_CAPITAL = regex.compile(r"\s*(I\b|\pL\p{Lu})")  # The pronoun, and names such as "USB".

# In nats. The first pass heard the whole window, so each word that differs from it costs this much.
_CHANGE_COST = 1.0
_FIRST_PASS_LEAD = 0.1


class Hypothesis(NamedTuple):
    words: list[Word]
    score: float

    @property
    def text(self) -> str:
        return segments.text_of(self.words)


class Segment(NamedTuple):
    """One sentence, or part of a long one."""

    hypotheses: list[Hypothesis]  # Best first, and the first is the recogniser's own result.
    language: str
    start: float
    end: float


def _spread(texts: Sequence[str], start: float, end: float) -> list[Word]:
    edges = np.linspace(start, end, len(texts) + 1).tolist()
    return [Word(text, edges[index], edges[index + 1]) for index, text in enumerate(texts)]


def _open_like(text: str, model: str) -> str:
    """A stretch that is decoded alone starts with a capital or not, as it happens."""
    letter = _FIRST_LETTER.search(model)
    if letter and letter[0].isupper():
        return str(_FIRST_LETTER.sub(lambda found: found[0].title(), text, count=1))
    if letter and not _ALWAYS_CAPITAL.match(text):
        return str(_FIRST_LETTER.sub(lambda found: found[0].lower(), text, count=1))
    return text


def _close_like(text: str, model: str) -> str:
    return str(text[: _CLOSING_MARKS.search(text).start()] + _CLOSING_MARKS.search(model)[0])


def restyle(first: Sequence[Word], texts: Sequence[str]) -> tuple[list[Word], int]:
    """Gives other words the first pass's times, capitals and punctuation, as far as they agree.

    So a model compares words and not styles. Also returns how many words differ.
    """
    matcher = difflib.SequenceMatcher(
        None,
        [segments.bare(word.text) for word in first],
        [segments.bare(text) for text in texts],
        autojunk=False,
    )
    words: list[Word] = []
    changes = 0
    for action, own_start, own_end, start, end in matcher.get_opcodes():
        own = first[own_start:own_end]
        if action == "equal":
            for word, text in zip(own, texts[start:end], strict=True):
                is_no_longer_first = word is first[0] and start > 0
                words.append(word._replace(text=text) if is_no_longer_first else word)
            continue
        changes += max(len(own), end - start)
        # The cut itself can lose a word at either edge, or let one in at the end.
        if action == "delete" and (own_start == 0 or own_end == len(first)):
            words += own
        elif action == "insert" and own_start == len(first):
            continue
        elif own:
            words += _spread(texts[start:end], own[0].start, own[-1].end)
        else:
            moment = words[-1].end if words else first[0].start
            words += _spread(texts[start:end], moment, moment)
    words[0] = words[0]._replace(text=_open_like(words[0].text, first[0].text))
    words[-1] = words[-1]._replace(text=_close_like(words[-1].text, first[-1].text))
    return words, changes


def _is_whole(first: Sequence[Word], words: Sequence[Word]) -> bool:
    """Decoded alone, a stretch may break off or come twice. A model would love the short ones."""
    return bool(words) and abs(len(words) - len(first)) <= 2 + 0.15 * len(first)


def hypotheses(first: list[Word], nbest: Sequence[tuple[Sequence[str], float]]) -> list[Hypothesis]:
    """Makes one list from the first pass and a search of its stretch, as pieces and scores."""
    numbers = _DIGITS.findall(segments.text_of(first))
    found: dict[str, Hypothesis] = {}
    for pieces, log_prob in nbest:
        heard = segments.attach_punctuation([Word(piece, 0.0, 0.0) for piece in pieces])
        if not _is_whole(first, heard):
            continue
        words, changes = restyle(first, [word.text for word in heard])
        score = log_prob - _CHANGE_COST * changes
        text = segments.text_of(words)
        if _DIGITS.findall(text) != numbers:  # Which number was said, no model can judge.
            continue
        if text in found:  # The same words in another style.
            score = float(np.logaddexp(score, found[text].score))
        found[text] = Hypothesis(words, score)

    own = found.pop(segments.text_of(first), None)
    others = sorted(found.values(), key=lambda hypothesis: -hypothesis.score)
    scores = [other.score + _FIRST_PASS_LEAD for other in others[:1]]
    if own:
        scores.append(own.score)
    return [Hypothesis(first, max(scores, default=0.0)), *others]
