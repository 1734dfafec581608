"""The rules that turn text into the words that word pieces spell. It needs no TensorFlow.

`splitting.py` applies them in a graph. Patterns are written in what RE2 and the `regex` package
have in common. A change to the rules needs a new `splitting.Normalization`, because stored
tokenizers depend on them.
"""

import functools
import unicodedata

import regex

# The bodies of character classes.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"  # These scripts put no spaces between words.
SPOKEN_SYMBOLS = r"\p{Sc}%‰+=&@#°§×÷±≤≥≠≈√∞<>"
SPACES = "\\p{Z}\t-\r\x1c-\x1f\x85"  # Where `str.split` cuts.
_NUMBER_MARKS = r".,:/*^\-"  # As in 3.5, 1,000, 9:30, 1/2 and -5.
_JOINERS = "'\u200c"  # They count only inside a word. The second is part of Persian spelling.

# Stands for `<unk>` and for broken bytes.
UNKNOWN_MARK = "\ufffd"

# One character of an unspaced script, with its accents or half-width voicing marks.
UNSPACED_CHARACTER = f"[{UNSPACED}][\\pM\uff9e\uff9f]*"
_WRITTEN_WORD = regex.compile(f"{UNSPACED_CHARACTER}|[^{SPACES}{UNSPACED}]+")

# Applied in order to folded text. What is left between spaces is a word.
REWRITES = (
    (r"<unk>|\[unk\]", f" {UNKNOWN_MARK} "),
    # The brackets of a tag and the >> of a new speaker are not comparisons.
    (r"<(/?[a-z][^<>]*)>", r" \1 "),
    (rf"[^\pL\pN\pM {SPOKEN_SYMBOLS}{_NUMBER_MARKS}{_JOINERS}{UNKNOWN_MARK}]+", " "),
    (r"[<>]{2,}", " "),
    (r"##+", "#"),  # Two would read as the prefix of a piece that continues a word.
    (f"([{UNSPACED}])", r" \1 "),
    # A number's mark stays only if it is single, before a digit, and not after a letter.
    (f"[{_NUMBER_MARKS}]{{2,}}", " "),
    (rf"[{_NUMBER_MARKS}](\PN|$)", r" \1"),
    (rf"([\pL\pM{_JOINERS}])[{_NUMBER_MARKS}]", r"\1 "),
    # Of those marks, only a point and a minus can start a word.
    (rf"(^| )[,:/*^\pM{_JOINERS}]+", " "),
    (f"[{_JOINERS}]+( |$)", " "),
    (r"(\pL)σ( |$)", r"\1ς "),  # A capital sigma is folded without a look at its place.
    ("i\u0307+", "i"),  # Turkish İ, where it came as a letter and a dot.
)

_SPECIAL_FOLDS = {"\u2019": "'", "\u02bc": "'", "\u2212": "-", "İ": "i", "\u200c": "\u200c"}
# NFKC would respell these: fractions and powers, Thai and Lao AM, and Korean letters on their own.
_KEPT = regex.compile("[\\p{No}\u0e33\u0eb3\u3131-\u318e]")
# Soft hyphens, direction marks and the like. A zero-width space does separate words.
_INVISIBLE = regex.compile("(?!\u200b)\\p{Default_Ignorable_Code_Point}")
# The tables are those of Unicode 14, whatever Python's own version. These characters came later.
_TOO_NEW = regex.compile(
    "[\u1c89\ua7cb\ua7cc\ua7da\ua7dc\U000105c0-\U000105ff\U00010d40-\U00010d8f"
    "\U00011380-\U000113ff\U00016100-\U0001613f\U00016d40-\U00016d7f"
    "\U0001ccd6-\U0001ccf9\U0001e030-\U0001e08f]"
)
_LAST_FOLDED = 0x2FA1D  # Later planes have no case and no compatibility forms.


def _known_characters() -> str:
    return _TOO_NEW.sub("", "".join(map(chr, range(_LAST_FOLDED + 1))))


def _fold_character(character: str) -> str:
    if character in _SPECIAL_FOLDS:
        return _SPECIAL_FOLDS[character]
    if _KEPT.match(character):
        return character
    lower = unicodedata.normalize("NFKC", character).lower()
    return unicodedata.normalize("NFKC", lower).translate(str.maketrans(_SPECIAL_FOLDS))


@functools.cache
def character_folds() -> dict[int, str]:
    """What each code point becomes, for those that change: its NFKC form in lower case."""
    characters = _known_characters()
    folds = dict.fromkeys(map(ord, _INVISIBLE.findall(characters)), "")
    for character in characters:
        plain = unicodedata.is_normalized("NFKC", character) and character.lower() == character
        if character in _SPECIAL_FOLDS or not (plain or ord(character) in folds):
            folds[ord(character)] = _fold_character(character)
    return folds


@functools.cache
def compositions() -> dict[str, str]:
    """Each pair of characters that NFC joins into one, such as e and an acute accent."""
    pairs = {}
    for composed in _known_characters():
        if unicodedata.is_normalized("NFD", composed):
            continue
        parts = unicodedata.normalize("NFD", composed)
        for last in range(1, len(parts)):
            pair = unicodedata.normalize("NFC", parts[:last] + parts[last + 1 :]) + parts[last]
            if len(pair) == 2 and unicodedata.normalize("NFC", pair) == composed:
                pairs[pair] = composed
    return pairs


def fold(text: str) -> str:
    """Lower case, with one form for each character. "Straße" keeps its ß."""
    return unicodedata.normalize("NFC", text.translate(character_folds()))


def written_word_starts(text: str) -> list[int]:
    """Where each written word starts: a run between spaces, or one Han or kana character.

    Word times refer to written words, because those do not depend on a tokenizer.
    """
    return [match.start() for match in _WRITTEN_WORD.finditer(text)]
