"""Speakers' labels, such as "Ann Lee:", as opposed to words that are spoken before a colon."""

import collections
import re
from collections.abc import Sequence

import regex

# In these patterns \0 is a character that has been blanked.
LABEL = regex.compile(
    r"""
    (?: ^ | (?<=[.?!][ ]) | (?<=[。？！]) ) [\0 ]*  # The start of a line or a sentence.
    (?P<name>
        (?=\pL) (?&word)
        (?: ,?[ ] (?&word) ){0,3}                 # Lee, Ann
    )
    [\0 ]* (?: \([^()\n]*\) )?                    # Ann (host)
    (?: :(?=[\s\0]|$) | :(?=\p{Lu}) | ： )
    (?(DEFINE) (?P<word>
        (?i: dr|mrs?|ms|prof|sgt|lt|capt|det|rev|sen|rep|gov|st|jr ) \.
        | \p{Lu}\.                                # An initial.
        | [\w'\u2019\#&-]++ (?: \.\w++ )*+
    ))
    """,
    regex.MULTILINE | regex.VERBOSE,
)
_ROLE = re.compile(r"(speaker|spk|host|guest|narrator|interviewer|interviewee|man|woman)[ _#\d]*")
# Words that a speaker says before a colon.
_HEADING = re.compile(
    r"(step|tip|note|warning|remember|rule|question|answer|example|first|second|third|next|then|"
    r"finally|number|part|chapter|day|lesson|option|important|look|listen|ingredients|reminder|"
    r"today|now|ok|okay|well|recipe|goal|hint|update|caution|careful|summary|bonus|attention|"
    r"fyi|ps|btw|pro|spoiler|breaking|disclaimer|conclusion|solution|reason|plus|also|again|"
    r"fact|problem|result|here|one|two|three|the|this|that|it|i|you|we|he|she|they|so|and|but)\b"
)
_PARTICLES = {"van", "von", "der", "den", "de", "del", "da", "di", "la", "le", "al", "bin", "of"}


def _is_capitalised(name: str) -> bool:
    """Whether a name is written like "Ann de Vries", and not like "My friend Ann"."""
    words = [word for word in name.split() if word not in _PARTICLES]
    return name[0].isupper() and not any(word[0].islower() for word in words)


def _starts_sentences_in_capitals(texts: Sequence[str]) -> bool:
    initials = [LABEL.sub("", text).lstrip("\0 \n")[:1] for text in texts]
    return sum(map(str.isupper, initials)) > sum(map(str.islower, initials))


def _count_labels(texts: Sequence[str]) -> collections.Counter[str]:
    """How often each name comes before a colon at which a turn could start."""
    labels = []
    for text in texts:
        if ":" in text or "：" in text:
            labels += LABEL.finditer(text)
    counts = collections.Counter(label["name"] for label in labels)
    in_capitals = bool(labels) and _starts_sentences_in_capitals(texts)
    for label in labels:
        name = label["name"]
        following = label.string[label.end() :].lstrip()[:1]
        is_amount = following.isdecimal() and not name.isupper()  # Flour: 200 grams
        goes_on = following.islower() and in_capitals  # USB: a kind of plug
        is_speech = counts[name] == 1 and (is_amount or goes_on)
        if _HEADING.match(name.lower()) or (is_speech and not _ROLE.fullmatch(name.lower())):
            del counts[name]
    return counts


def find(texts: Sequence[str]) -> set[str]:
    """The names that label turns in a whole transcript. One line alone cannot tell.

    "COOK: hello" is a label by its capitals. "Ann: hello" is one if labels recur in the file.
    """
    counts = _count_labels(texts)
    if not counts:
        return set()
    all_capitals = all(text == text.upper() for text in texts)
    mostly_labelled = counts.total() >= max(2, len(texts) / 2)
    capitalised = set(filter(_is_capitalised, counts))
    opening = LABEL.match(texts[0])
    opens_with_a_name = opening is not None and opening["name"] in capitalised
    one_recurs = any(counts[name] > 1 for name in capitalised)
    take_turns = len(capitalised) > 1 and (one_recurs or opens_with_a_name)

    speakers = set()
    for name, count in counts.items():
        plainly = _ROLE.fullmatch(name.lower()) or (name.isupper() and not all_capitals)
        if name in capitalised:
            by_habit = take_turns or mostly_labelled or count > 2
        else:
            by_habit = mostly_labelled and count > 1
        if plainly or by_habit:
            speakers.add(name)
    return speakers
