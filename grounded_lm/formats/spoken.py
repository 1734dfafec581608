"""The one step that turns a cue or a hypothesis into the words that were spoken."""

import collections
import html
import re
from collections.abc import Collection, Sequence

import regex

BLANK = "\0"  # Takes the place of each character that was not spoken.

_STYLE_TAGS = "b|i|u|s|c|v|p|em|strong|font|span|div|lang|ruby"
# <i>, </font>, <c.loud>, <v Ann> and <font color="red">, but not "a <b and c> d".
_STYLE_TAG = re.compile(
    rf"</?(?:{_STYLE_TAGS})(?:\.[^<>\s]*)?\s*>|<(?:v|lang)[.\s][^<>]*>|"
    rf"<(?:{_STYLE_TAGS})\s[^<>=]*=[^<>]*>",
    re.IGNORECASE,
)
_OTHER_TAG = re.compile(r"<[/|#]?[a-zA-Z][^<>\s]*>|<\|[\d.]+\|>")  # <unk>, </s>, <|0.00|>
_LINE_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
# A reading printed above a word. WebVTT lets it have a class, and lets </ruby> close it.
_RUBY_READING = re.compile(r"<r[tp](?:\.[^<>]*)?>.*?(?:</r[tp]>|(?=</ruby>)|\Z)", re.DOTALL)

# What recognisers write for noise, besides tags in brackets: ++COUGH++, !SIL, %HESITATION.
_NOISE = re.compile(r"(?<!\S)(?:\+\+\w+\+\+|!SIL|%HESITATION|\{[A-Za-z_]+\})(?!\S)")
_MARKS = re.compile("[♪♫♬\u200b\u200e\u200f\u202a-\u202e\ufeff]")  # Notes and direction marks.
_SQUARE = re.compile(r"\[[^\[\]]*\]|［[^［］]*］|【[^【】]*】")
_ROUND = re.compile(r"\([^()]*\)|（[^（）]*）|\*[^*\n]+\*")
_SOUND = re.compile(
    r"(applau[sd]|laugh|chuckl|giggl|sigh|gasp|groan|grunt|cough|sniff|sniffl|sob|sobb|scream|"
    r"whisper|mumbl|cheer|clapp|scoff|exhal|inhal|pant|cry|cri|shout|hum|humm|beep|creak|"
    r"sing|paus|throat|music|nois|silenc|inaudibl|unintelligibl|indistinct|crosstalk|voiceover)"
    r"(e|s|es|ing|ter|ly)?"
)
# A bracket that starts with one of these is an aside by the speaker.
_ASIDE = re.compile(
    r"(and|or|but|so|if|about|around|like|not|no|yes|which|that|this|it|its|i|you|we|they|he|she|"
    r"see|as|for|to|of|with|without|at|just|maybe|also|only|even|well|because|when|don|e|[b-z])"
)
# The start of a turn: ">>" anywhere, or a dash that opens a line or follows a sentence.
_TURN = re.compile(r"(?m)>>+|^[\0 ]*[-\u2010\u2013\u2014](?!\d)|(?<=[.?!] )-(?= )")
# Up to four words and a colon at the start of a line or a turn, as in "Ann Lee (host): ".
_LABEL = regex.compile(
    r"(?m)(?:^|(?<=[.?!] \0))[\0 ]*"
    r"(?P<name>\pL[\w.'#-]*(?: [\w.'#-]+){0,3})[\0 ]*(?:\([^()\n]*\))?(?::(?=[\s\0]|$)|：)"
)
_BARE_COLON = re.compile(r"(?m)^ *\0[\0 ]*[:：]")  # What is left of "[SPEAKER_00]: ".
_ROLE = re.compile(r"(speaker|spk|host|guest|narrator|interviewer|interviewee|man|woman)[ _#\d]*")
# Words that a speaker says before a colon.
_HEADING = re.compile(
    r"(step|tip|note|warning|remember|rule|question|answer|example|first|second|third|next|then|"
    r"finally|number|part|chapter|day|lesson|option|important|look|listen|ingredients|reminder|"
    r"today|now|ok|okay|well|recipe|goal|hint|update|caution|careful|summary|bonus|"
    r"fact|problem|result|here|one|two|three|the|this|that|it|i|you|we|he|she|they|so|and|but)\b"
)

# The marks with which tokenizers show where words start or go on.
_WORD_STARTS = re.compile("▁|(?<!\\S)Ġ|<space>")
_WORD_GOES_ON = re.compile(r"@@(?: |$)| ##(?=\w)")


def without_ruby(text: str) -> str:
    return _RUBY_READING.sub("", text)


def without_markup(text: str) -> str:
    """Removes tags and resolves entities. An escaped &lt;tag&gt; is text, unless it is a style."""
    if "<" in text:
        text = _STYLE_TAG.sub("", _LINE_BREAK.sub("\n", without_ruby(text)))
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
    """Square brackets hold what is not spoken, apart from the likes of a[i] and [0, 1]."""
    words = _words_in(match)
    before = match.string[match.start() - 1 : match.start()]
    is_index = before.isascii() and before.isalnum() and not any(map(_SOUND.fullmatch, words))
    is_numbers = bool(words) and all(word.isdecimal() for word in words)
    return match[0] if is_index or is_numbers else _blank(match)


def _stands_alone(match: re.Match[str]) -> bool:
    """Whether a bracket lies outside any sentence."""
    before = match.string[max(match.start() - 80, 0) : match.start()].rstrip(" \n\0")
    after = match.string[match.end() : match.end() + 80].lstrip(" \n\0")
    follows_a_stop = not before or before[-1] in ".?!:)->。？！）"
    return follows_a_stop and not after[:1].islower() and not after.startswith(",")


def _blank_round(match: re.Match[str]) -> str:
    """Round brackets hold sounds, as in "(door creaks)", but also speech."""
    words = _words_in(match)
    if not words or _ASIDE.fullmatch(words[0]) or words == ["a"] or words[0].isdecimal():
        return match[0]
    if len(words) <= 3 and (_SOUND.fullmatch(words[0]) or _SOUND.fullmatch(words[-1])):
        return _blank(match)
    is_sentence = match[0][-2] in ".?!。？！"
    if match[0][0] != "*" and len(words) <= 8 and not is_sentence and _stands_alone(match):
        return _blank(match)
    return match[0]


def _blank_sounds(text: str) -> str:
    text = _MARKS.sub(_blank, text)
    text = _NOISE.sub(_blank, text)
    text = _SQUARE.sub(_blank_square, text)
    text = _ROUND.sub(_blank_round, text)
    text = _BARE_COLON.sub(_blank, text)
    return _TURN.sub(_blank, text)


def _is_capitalised(name: str) -> bool:
    return name[0].isupper() and not name.split()[-1][0].islower()


def find_speakers(texts: Sequence[str]) -> set[str]:
    """The names that label turns in a whole transcript. One line alone cannot tell.

    "COOK: hello" is a label by its capitals. "Ann: hello" is one if labels recur in the file.
    """
    counts: collections.Counter[str] = collections.Counter()
    for text in texts:
        if ":" in text or "：" in text:
            for match in _LABEL.finditer(_blank_sounds(text)):
                counts[match["name"]] += 1
    names = [name for name in counts if not _HEADING.match(name.lower())]
    all_capitals = all(text == text.upper() for text in texts)
    labels = sum(counts[name] for name in names)
    mostly_labelled = labels >= 2 and labels >= len(texts) / 2
    capitalised = [name for name in names if _is_capitalised(name)]
    take_turns = len(capitalised) > 1 and any(counts[name] > 1 for name in capitalised)

    speakers = set()
    for name in names:
        plainly = _ROLE.fullmatch(name.lower()) or (name.isupper() and not all_capitals)
        if name in capitalised:
            by_habit = take_turns or mostly_labelled or counts[name] > 2
        else:
            by_habit = mostly_labelled and counts[name] > 1
        if plainly or by_habit:
            speakers.add(name)
    return speakers


def blank_unspoken(text: str, speakers: Collection[str]) -> str:
    """Blanks sounds, noise tags and labels in a text without markup. No character moves."""

    def blank_label(match: re.Match[str]) -> str:
        return _blank(match) if match["name"] in speakers else match[0]

    text = _blank_sounds(text)
    if speakers:
        text = _LABEL.sub(blank_label, text)
        text = _ROUND.sub(_blank_round, text)  # One that followed a label now stands alone.
    return text


def _join_pieces(text: str) -> str:
    """Turns "▁yel low ▁box", "yel@@ low box" and "b o x | u p" into words."""
    tokens = text.split()
    if "|" in tokens and all(len(token) == 1 for token in tokens):
        return "".join(tokens).replace("|", " ")
    if _WORD_STARTS.search(text):
        return "".join(_WORD_STARTS.sub("\n", text).split(" ")).replace("\n", " ")
    return _WORD_GOES_ON.sub("", text)


def clean_hypothesis(text: str, speakers: Collection[str] = ()) -> str:
    """A recogniser's line, or its reference, as spoken words with single spaces between them."""
    text = without_markup(_join_pieces(text))
    text = re.sub(r"(?<=[a-zA-Z])\(\d\)", "", text)  # Sphinx numbers a word's pronunciations.
    return " ".join(blank_unspoken(text, speakers).replace(BLANK, "").split())
