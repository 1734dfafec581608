"""The one step that turns a cue or a hypothesis into the words that were spoken."""

import html
import re
from collections.abc import Collection, Sequence

from grounded_lm.formats import speakers as speaker_labels

BLANK = "\0"  # Takes the place of each character that was not spoken.

_STYLE_TAGS = "b|i|u|s|c|v|p|em|strong|mark|font|span|div|lang|ruby"
# <i>, </font>, <c.loud>, <v Ann> and <font color="red">, but not "a <b and c> d".
_STYLE_TAG = re.compile(
    rf"</?(?:{_STYLE_TAGS})(?:\.[^<>\s]*)?\s*>|<(?:v|lang)[.\s][^<>]*>|"
    rf"<(?:{_STYLE_TAGS})\s[^<>=]*=[^<>]*>",
    re.IGNORECASE,
)
_OTHER_TAG = re.compile(r"<[/|#]?[a-zA-Z][^<>\s]*>|<\|[\d.]+\|>")  # <unk>, </s>, <|0.00|>
_COLOUR = re.compile(
    r"\x1b\[[\d;]*m"
)  # A terminal's code, with which whisper.cpp shows confidence.
_LINE_BREAK = re.compile(r"<br\s*/?>|\[br\]", re.IGNORECASE)
# A reading printed above a word. WebVTT lets it have a class, and lets </ruby> close it.
_RUBY_READING = re.compile(r"<r[tp](?:\.[^<>]*)?>.*?(?:</r[tp]>|(?=</ruby>)|\Z)", re.DOTALL)

# What recognisers write for noise, besides tags in brackets: ++COUGH++, !SIL, %HESITATION.
_NOISE = re.compile(r"(?<!\S)(?:\+\+\w+\+\+|!SIL|%HESITATION|\{[a-z_]+\}|⁇)(?!\S)", re.IGNORECASE)
_MARKS = re.compile("[♪♫♬♩🎵🎶\u200b\u200e\u200f\u202a-\u202e\ufeff]")  # Notes and direction marks.
_SUNG_LINE = re.compile(r"(?m)^ *[#¶]+ .*")  # Where a file cannot hold ♪, these stand for it.
_SQUARE = re.compile(r"\[[^\[\]]*\]|［[^［］]*］|【[^【】]*】")
_ROUND = re.compile(r"\([^()]*\)|（[^（）]*）|\*[^*\n]+\*")
_SOUND = re.compile(
    r"(applau[sd]|laugh|chuckl|giggl|sigh|gasp|groan|grunt|cough|sniff|sniffl|sob|sobb|scream|"
    r"whisper|mumbl|cheer|clapp|scoff|exhal|inhal|pant|cry|cri|shout|hum|humm|beep|creak|"
    r"rustl|rumbl|honk|yawn|sneez|snor|whistl|stammer|mutter|hesitation|"
    r"sing|paus|throat|music|nois|silenc|inaudibl|unintelligibl|indistinct|crosstalk|voiceover)"
    r"(e|s|es|ing|ming|ter|ly)?"
)
# Within a sentence these may be things, as in "(onion rings)".
_SOUND_OR_THING = re.compile(r"(ring|bark|knock|slamm?|buzz|open|clos|play|click|bang)(s|es|ing)")
# A bracket that starts with one of these is an aside by the speaker.
_ASIDE = re.compile(
    r"(and|or|but|so|if|about|around|like|not|no|yes|which|that|this|it|its|i|you|we|they|he|she|"
    r"see|as|for|to|of|with|without|at|just|maybe|also|only|even|well|because|when|don|e|[b-z])"
)
# The start of a turn: ">>" anywhere, or a dash that opens a line or follows a sentence.
_TURN = re.compile(r"(?m)>>+|^[\0 ]*[-\u2010\u2013\u2014](?!\d)|(?<=[.?!] )-(?= )")
_BARE_COLON = re.compile(r"(?m)^ *\0[\0 ]*[:：]")  # What is left of "[SPEAKER_00]: ".

# The marks with which tokenizers show where words start, end or go on.
_WORD_EDGES = re.compile("▁|(?<!\\S)Ġ|<space>|</w>")
_WORD_GOES_ON = re.compile(r"@@(?: |$)| ##(?=\w)|(?<=\w)\+ \+(?=\w)")


def without_ruby(text: str) -> str:
    return _RUBY_READING.sub("", text)


def without_markup(text: str) -> str:
    """Removes tags and resolves entities. An escaped &lt;tag&gt; is text, unless it is a style."""
    text = _LINE_BREAK.sub("\n", _COLOUR.sub("", text))
    if "<" in text:
        text = _STYLE_TAG.sub("", without_ruby(text))
        text = _OTHER_TAG.sub("", text)
    if "&" in text:
        # Only whole entities: HTML would also read the start of "R&regional" as one.
        text = re.sub(r"&#?\w+;", lambda match: html.unescape(match[0]), text)
        text = _STYLE_TAG.sub("", text)
    return text


def _blank(match: re.Match[str]) -> str:
    return BLANK * len(match[0])


def _words_in(match: re.Match[str]) -> list[str]:
    return re.findall(r"[^\W_]+", match[0].lower())


def _blank_square(match: re.Match[str]) -> str:
    """Square brackets hold what is not spoken, such as [0:05], but also a[i] and [0, 1]."""
    words = _words_in(match)
    before = match.string[match.start() - 1 : match.start()]
    is_index = before.isascii() and before.isalnum() and not any(map(_SOUND.fullmatch, words))
    is_numbers = bool(words) and all(word.isdecimal() for word in words) and ":" not in match[0]
    return match[0] if is_index or is_numbers else _blank(match)


def _follows_a_stop(match: re.Match[str]) -> bool:
    before = match.string[max(match.start() - 80, 0) : match.start()].rstrip(" \n\0")
    return not before or before[-1] in ".?!:)->。？！）"


def _stands_alone(match: re.Match[str]) -> bool:
    """Whether a bracket lies outside any sentence."""
    after = match.string[match.end() : match.end() + 80].lstrip(" \n\0")
    return _follows_a_stop(match) and not after[:1].islower() and not after.startswith(",")


def _names_a_sound(words: Sequence[str]) -> bool:
    """As in "laughs", "phone rings" and "he sighs", but not "I laughed" or "or music"."""
    if len(words) > 3:
        return False
    if words[0] in ("he", "she", "they"):
        return len(words) > 1 and bool(_SOUND.fullmatch(words[1]))
    if _ASIDE.fullmatch(words[0]):
        return False
    if words[0] in ("a", "an", "the") and len(words) == 2:  # "the music", but "the crowd cheers"
        return False
    return bool(_SOUND.fullmatch(words[0]) or _SOUND.fullmatch(words[-1]))


def _blank_round(match: re.Match[str]) -> str:
    """Round brackets hold sounds, as in "(door creaks)", but also speech."""
    words = _words_in(match)
    if not words or words == ["a"] or words[0].isdecimal():
        return match[0]
    if _names_a_sound(words):
        return _blank(match)
    is_sentence = match[0][-2] in ".?!。？！"
    is_emphasis = bool(re.fullmatch(r"\*\S+\*", match[0]))  # *really*, but not * Lachen *
    if is_emphasis or is_sentence or len(words) > 8:
        return match[0]
    # Subtitles for the deaf put sounds in capitals. One word may be a name, as in "(NASA)".
    in_capitals = match[0].isupper() and len(words) > 1
    if in_capitals and (_stands_alone(match) or not match.string.isupper()):
        return _blank(match)
    if _ASIDE.fullmatch(words[0]):
        return match[0]
    if _stands_alone(match) or (_follows_a_stop(match) and _SOUND_OR_THING.fullmatch(words[-1])):
        return _blank(match)
    return match[0]


def _blank_sounds(text: str) -> str:
    text = _MARKS.sub(_blank, text)
    text = _SUNG_LINE.sub(lambda line: re.sub("[#¶]", BLANK, line[0]), text)
    text = _NOISE.sub(_blank, text)
    text = _SQUARE.sub(_blank_square, text)
    text = _ROUND.sub(_blank_round, text)
    text = _BARE_COLON.sub(_blank, text)
    return _TURN.sub(_blank, text)


def find_speakers(texts: Sequence[str]) -> set[str]:
    """The names that label turns in a whole transcript."""
    return speaker_labels.find([_blank_sounds(text) for text in texts])


def blank_unspoken(text: str, speakers: Collection[str]) -> str:
    """Blanks sounds, noise tags and labels in a text without markup. No character moves."""

    def blank_label(match: re.Match[str]) -> str:
        return _blank(match) if match["name"] in speakers else match[0]

    text = _blank_sounds(text)
    if speakers:
        text = speaker_labels.LABEL.sub(blank_label, text)
        text = _ROUND.sub(_blank_round, text)  # One that followed a label now stands alone.
    return text


def _join_pieces(text: str) -> str:
    """Turns "▁yel low ▁box", "yel@@ low box" and "b o x | u p" into words."""
    tokens = text.split()
    spelled_out = len(tokens) == 1 or all(len(token) == 1 for token in tokens)
    if "|" in text and spelled_out:
        return "".join(tokens).replace("|", " ")
    if _WORD_EDGES.search(text):
        words = [word.replace(" ", "") for word in _WORD_EDGES.split(text)]
        return " ".join(words)
    return _WORD_GOES_ON.sub("", text)


def clean_hypothesis(text: str, speakers: Collection[str] = ()) -> str:
    """A recogniser's line, or its reference, as spoken words with single spaces between them."""
    text = without_markup(_join_pieces(text))
    text = re.sub(r"(?<=[a-zA-Z])\(\d\)", "", text)  # Sphinx numbers a word's pronunciations.
    return " ".join(blank_unspoken(text, speakers).replace(BLANK, "").split())
