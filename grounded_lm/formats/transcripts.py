"""Recognisers' transcripts: Whisper's JSON in its several layouts, and tables of timed text."""

import difflib
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from grounded_lm import limits
from grounded_lm.errors import UserError
from grounded_lm.formats import columns, cues, json_rows, manifest, records, times
from grounded_lm.formats.cues import Cue, RawCue
from grounded_lm.formats.rows import Source
from grounded_lm.formats.tables import Table

_SCHEMA = columns.Schema(
    fields={"text": [columns.TEXT], **columns.TIMES, "words": ["words"]},
    required=[["text"], ["start"], ["end", "duration"]],
)
# The key under which each recogniser lists its segments, and a key that each of them has.
_SEGMENT_LISTS = {"segments": "start", "transcription": "offsets", "chunks": "timestamp"}
_SENTENCE_PAUSE = 1.0  # Seconds of silence that end a cue which is put together from words.
_LONGEST_CUE = 10.0  # Seconds, for such a cue.


def _segment_list(content: Any) -> str:
    """The key of the list of segments, if this is a recogniser's JSON."""
    if not isinstance(content, dict):
        return ""
    for key, sign in _SEGMENT_LISTS.items():
        segments = content.get(key)
        if not isinstance(segments, list):
            continue
        if not segments or (isinstance(segments[0], dict) and sign in segments[0]):
            return key
    return ""


def is_recogniser_json(content: Any) -> bool:
    return bool(_segment_list(content))


def is_timed_text(table: Table) -> bool:
    """Whether a table has texts with times, but no column that says of which video."""
    has_end = "end" in table.columns or "duration" in table.columns
    has_times = "start" in table.columns and has_end
    return has_times and "text" in table.columns and not manifest.names_media(table)


def _positions(words: Sequence[str], text: str) -> list[int | None]:
    """Where each word starts in the text, which someone may have corrected since."""
    places = [index for index, character in enumerate(text) if not character.isspace()]
    letters = "".join(text[index] for index in places)
    heard = "".join(words)
    matched: dict[int, int] = {}  # From a position in `heard` to one in `letters`.
    if heard == letters:
        matched = {index: index for index in range(len(letters))}
    elif max(len(heard), len(letters)) <= limits.MAX_TEXT_BYTES // 5:  # Matching is quadratic.
        matcher = difflib.SequenceMatcher(None, heard, letters, autojunk=False)
        for kind, first, last, target, _ in matcher.get_opcodes():
            if kind == "equal":
                matched.update({index: target + index - first for index in range(first, last)})
            elif kind == "replace":
                matched[first] = target
    positions, start = [], 0
    for word in words:
        positions.append(places[matched[start]] if word and start in matched else None)
        start += len(word)
    return positions


def stamped(text: str, words: Any, where: str) -> str:
    """Puts the start of each of a recogniser's words into its segment's own text."""
    words = records.as_list(words)
    if not isinstance(words, list) or not all(isinstance(word, dict) for word in words):
        return text
    spellings = ["".join(str(word.get("word", word.get("text", ""))).split()) for word in words]
    parts, done = [], 0
    for word, position in zip(words, _positions(spellings, text), strict=True):
        # WhisperX gives numbers no time.
        if position is not None and word.get("start") is not None:
            parts += [text[done:position], cues.stamp(times.seconds(word["start"], where))]
            done = position
    return "".join(parts) + text[done:]


def _segment(segment: dict[str, Any], layout: str, where: str) -> RawCue:
    unit = ""
    if layout == "transcription":  # whisper.cpp
        start, end, unit = segment["offsets"]["from"], segment["offsets"]["to"], "ms"
    elif layout == "chunks":  # Transformers
        start, end = segment["timestamp"]
    else:
        start, end = segment["start"], segment["end"]
    text = stamped(segment["text"] + "", segment.get("words"), where)
    last = math.inf if end is None else times.seconds(end, where, unit)
    return RawCue(times.seconds(start, where, unit), last, text)


def _from_json(source: Source, content: Any) -> Iterator[RawCue]:
    layout = _segment_list(content)
    for number, segment in enumerate(content[layout], 1):
        where = f"{source.path}, segment {number}"
        try:
            yield _segment(segment, layout, where)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{where}: expected a recogniser's start, end and text.") from error


def _in_milliseconds(table: Table, raw: Sequence[RawCue]) -> bool:
    """Whisper's TSV and whisper.cpp's CSV count milliseconds, and their headers do not say so."""
    has_unit = any(found[0].option for found in table.columns.values())
    lengths = [cue.end - cue.start for cue in raw if cue.end < math.inf]
    if has_unit or not lengths or any(cue.start % 1 or cue.end % 1 for cue in raw):
        return False
    usual = statistics.median(lengths)
    if usual < 100:
        return False
    start, end = table.name_of("start"), table.name_of("end") or table.name_of("duration")
    field = "end" if "end" in table.columns else "duration"
    if usual < 500:
        raise UserError(
            f"{table.source.path}: its segments last about {usual:g}, which could be seconds or "
            f"milliseconds. Give --columns=start={start}:s,{field}={end}:s, or the same with :ms."
        )
    table.source.note(
        f"{table.source.path}: reading the times as milliseconds. If they are seconds, give "
        f"--columns=start={start}:s,{field}={end}:s."
    )
    return True


def timed_text(source: Source) -> list[RawCue]:
    """The rows of a table of start, end and text."""
    table = Table(source, _SCHEMA)
    raw = []
    on_a_clock = False
    for record in table:
        if not any(record.strings("text")):
            continue
        start, end = record.span()
        on_a_clock = on_a_clock or ":" in str(record.value("end"))
        text = stamped(" ".join(record.strings("text")), record.value("words"), record.where)
        raw.append(RawCue(start, math.inf if end is None else end, text))
    if not on_a_clock and _in_milliseconds(table, raw):
        return [RawCue(cue.start / 1000, cue.end / 1000, cue.text) for cue in raw]
    return raw


def _is_word_by_word(raw: Sequence[RawCue]) -> bool:
    if len(raw) < 3 or any(len(cue.text.split()) > 1 for cue in raw):
        return False
    return statistics.median(cue.end - cue.start for cue in raw) < 1


def _sentences(words: Sequence[RawCue]) -> list[RawCue]:
    """Puts together the cues of a recogniser that was asked for one word in each."""
    has_spaces = any(word.text.startswith(" ") for word in words)
    joined: list[RawCue] = []
    for word in words:
        text = cues.stamp(word.start) + word.text
        last = joined[-1] if joined else None
        if (
            last is None
            or last.text.rstrip().endswith(tuple(".?!。？！"))
            or word.start - last.end > _SENTENCE_PAUSE
            or word.start - last.start > _LONGEST_CUE
        ):
            joined.append(word._replace(text=text))
        else:
            space = "" if has_spaces or cues.is_unspaced(word.text) else " "
            joined[-1] = RawCue(last.start, word.end, last.text + space + text)
    return joined


def read(source: Source) -> list[Cue]:
    content = json_rows.document(source) if source.suffix == ".json" else None
    is_recognisers = is_recogniser_json(content)
    raw = list(_from_json(source, content)) if is_recognisers else timed_text(source)
    if is_recognisers and _is_word_by_word(raw):
        raw = _sentences(raw)
    return cues.clean(raw)
