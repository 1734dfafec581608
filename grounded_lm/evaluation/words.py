"""Splits text into the words that metrics compare, whatever its case and punctuation."""

import unicodedata

import regex

# These scripts put no spaces between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_RUN = rf"[[\pL\pN\pM]--[{_UNSPACED}]]+"
_WORD = regex.compile(rf"(?V1)[{_UNSPACED}]|{_RUN}(?:(?:['/-]|(?<=\d)[.,:](?=\d)){_RUN})*")
_CLITIC = regex.compile(r"(?<=\w)(n't|'(?:s|m|d|re|ve|ll))(?= |$)")
_LONE_CLITIC = regex.compile(r" (n't|'(?:s|m|d|re|ve|ll))\b")


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


def spoken(text: str) -> str:
    """Keeps only words, in lower case. "don't", "t-shirt" and "3.5" stay whole."""
    return " ".join(_WORD.findall(_fold(text)))


def treebank(text: str) -> str:
    """Also splits clitics off, as the Penn Treebank tokenizer behind published figures does."""
    return str(_CLITIC.sub(r" \1", spoken(_LONE_CLITIC.sub(r"\1", _fold(text)))))
