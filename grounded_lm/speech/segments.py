"""Groups the recogniser's timed words into segments: the sentences that a model can score."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

_LETTER = regex.compile(r"[\pL\pN\pM]")
# A full stop or its like, and then perhaps closing quotes.
_ENDS_SENTENCE = regex.compile(r"[\p{Sentence_Terminal}…][\p{Pf}\p{Pe}\"']*$")
_ABBREVIATION = regex.compile(r"^ (\p{Lu}|Mr|Mrs|Ms|Dr|St|Prof|vs)\.$")
_ENDS_CLAUSE = regex.compile(r"\p{Terminal_Punctuation}$")

_PAUSE, _LONG_PAUSE, _STRAY_PAUSE, _SHORT_WORD = 0.5, 0.8, 2.0, 0.3  # Seconds.
_STRAY_WORDS = 2  # So many words at a sentence's edge may be aligned to noise far from it.
_LONGEST_SEGMENT = 10.0  # Seconds. In a longer one, a short list would vary too few of the words.


class Word(NamedTuple):
    text: str  # With the space before it, if it has one.
    start: float
    end: float
    probability: float = 1.0
    after_timestamp: bool = False  # Whisper started a segment of its own here.


def text_of(words: Sequence[Word]) -> str:
    return "".join(word.text for word in words).strip()


def bare(text: str) -> str:
    """What two spellings of one word have in common: letters and digits, in lower case."""
    return "".join(_LETTER.findall(text.lower()))


def attach_punctuation(pieces: Sequence[Word]) -> list[Word]:
    """Joins each mark to its word. A mark's own time is the pause around it, so it is left out."""
    words: list[Word] = []
    opening = ""
    for piece in pieces:
        if _LETTER.search(piece.text):
            words.append(piece._replace(text=opening + piece.text))
            opening = ""
        elif opening or not words or piece.text.startswith(" "):
            opening += piece.text
        else:
            words[-1] = words[-1]._replace(text=words[-1].text + piece.text)
    return words


def _longest(word: Word) -> float:
    """The most seconds that a word of this length can take. A digit may be a whole word."""
    digits = sum(character.isdigit() for character in word.text)
    return 0.3 + 0.08 * len(word.text.encode()) + 0.4 * digits


def _trim_pauses(words: Sequence[Word]) -> list[Word]:
    """Alignment gives a pause to the word after it, or to a word that ends a clause before it."""
    trimmed = []
    for word in words:
        if word.end - word.start > _longest(word):
            if _ENDS_CLAUSE.search(word.text) and not word.after_timestamp:
                word = word._replace(end=word.start + _longest(word))
            else:
                word = word._replace(start=word.end - _longest(word))
        trimmed.append(word)
    return trimmed


def ends_sentence(word: Word) -> bool:
    return bool(_ENDS_SENTENCE.search(word.text)) and not _ABBREVIATION.search(word.text)


def _is_boundary(before: Word, after: Word) -> bool:
    return ends_sentence(before) or (after.after_timestamp and after.start - before.end > _PAUSE)


def _close_up(words: list[Word]) -> list[Word]:
    """Moves a sentence's stray first and last words up to the rest."""
    words = list(words)
    strays = min(_STRAY_WORDS, len(words) // 2)
    for index in reversed(range(strays)):
        word, following = words[index], words[index + 1]
        if following.start - word.end > _PAUSE and not _ENDS_CLAUSE.search(word.text):
            lasts = min(word.end - word.start, _SHORT_WORD)
            words[index] = word._replace(start=following.start - lasts, end=following.start)
    for index in range(len(words) - strays, len(words)):
        previous, word = words[index - 1], words[index]
        if word.start - previous.end > _STRAY_PAUSE and not _ENDS_CLAUSE.search(previous.text):
            end = min(previous.end + _longest(word), word.end)
            words[index] = word._replace(start=previous.end, end=end)
    return words


def _split_at_pauses(words: list[Word]) -> list[list[Word]]:
    """Whisper sometimes writes a whole window without full stops."""
    parts = [[words[0]]]
    for index in range(1, len(words)):
        is_inside = min(len(parts[-1]), len(words) - index) > _STRAY_WORDS
        if is_inside and words[index].start - words[index - 1].end > _LONG_PAUSE:
            parts.append([])
        parts[-1].append(words[index])
    return parts


def _shorten(words: list[Word]) -> list[list[Word]]:
    """Halves a long sentence where a speaker would breathe, until its parts are short."""
    seconds = words[-1].end - words[0].start
    if seconds <= _LONGEST_SEGMENT or len(words) < 4:
        return [words]

    def merit(index: int) -> float:
        before, after = words[index - 1], words[index]
        pause = min(after.start - before.end, 1.0)
        marked = bool(_ENDS_CLAUSE.search(before.text)) + after.after_timestamp
        return pause + 0.5 * marked - 2 * abs(index / len(words) - 0.5)

    index = max(range(2, len(words) - 1), key=merit)
    return _shorten(words[:index]) + _shorten(words[index:])


def split(words: Sequence[Word]) -> list[list[Word]]:
    """Maps one window's words to those of each segment."""
    sentences: list[list[Word]] = []
    for word in _trim_pauses(words):
        if not sentences or _is_boundary(sentences[-1][-1], word):
            sentences.append([])
        sentences[-1].append(word)
    segments = []
    for sentence in sentences:
        for part in _split_at_pauses(sentence):
            segments += _shorten(_close_up(part))
    return segments
