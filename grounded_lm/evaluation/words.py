"""Splits text into the words that metrics compare, whatever its case and punctuation."""

import regex

from grounded_lm.text import normalization

_IDEOGRAPHS = normalization.UNSPACED  # Each of these characters counts as a word.
# Thai, Lao, Khmer and Burmese put no spaces between words either, but spell them with letters.
_UNSPACED = regex.compile(rf"[{_IDEOGRAPHS}\p{{Line_Break=Complex_Context}}]")
_LETTER = regex.compile(r"[\pL\pM]")

_RUN = rf"[[\pL\pN\pM]--[{_IDEOGRAPHS}]]+"  # Letters and digits.
_JOINER = r"(?:['/-]|(?<=\d)[.,:](?=\d))"  # As in "don't", "t-shirt" and "3.5".
_PLAIN_WORD = rf"[{_IDEOGRAPHS}]|{_RUN}(?:{_JOINER}{_RUN})*"
_WORD = regex.compile(rf"(?V1){_PLAIN_WORD}")

_SYMBOL = "|".join(
    [
        rf"[[{normalization.SPOKEN_SYMBOLS}]--[<>]]",
        r"(?<![<>])[<>](?=\s*\d)|(?<!\S)[<>](?!\S)",  # Elsewhere they mark tags and speakers.
        r"(?<!\S)-(?=\d)",  # A hyphen is a minus only where it starts a number.
    ]
)
_SPOKEN_WORD = regex.compile(rf"(?V1){_PLAIN_WORD}|{_SYMBOL}")

_CLITICS = r"n't|'(?:s|m|d|re|ve|ll)"
_CLITIC = regex.compile(rf"(?<=\w)({_CLITICS})(?= |$)")  # At the end of a word.
_LONE_CLITIC = regex.compile(rf" ({_CLITICS})\b")  # Already split off.


def spoken(text: str) -> str:
    """Keeps the words, in lower case, for error rates. A spoken symbol is a word: "$ 20"."""
    return " ".join(_SPOKEN_WORD.findall(normalization.fold(text)))


def is_unspaced(text: str) -> bool:
    """Whether most letters are of a script that puts no spaces between words."""
    return 2 * len(_UNSPACED.findall(text)) > len(_LETTER.findall(text))


def treebank(text: str) -> str:
    """Drops symbols and splits clitics off, like the tokenizer behind published caption figures."""
    joined = _LONE_CLITIC.sub(r"\1", normalization.fold(text))
    return str(_CLITIC.sub(r" \1", " ".join(_WORD.findall(joined))))
