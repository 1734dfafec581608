"""Timed text from subtitle files, Whisper's JSON and the subtitle tracks inside a video."""

import html
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pysubs2
from pysubs2.formats.subrip import SubripFormat

from grounded_lm.errors import UserError
from grounded_lm.formats import rows
from grounded_lm.formats.rows import Source

# A time inside a cue passes through pysubs2 between two private-use characters.
_STAMP = re.compile("\ue000([\\d.]+)\ue001")
_INLINE_TIME = re.compile(r"<((?:\d+:)?\d\d:\d\d\.\d+)>")
_TIMING = re.compile(r"(?m)^ *(\d+:[\d:.,]+) *--> *(\d+:[\d:.,]+).*")
_VTT_EXTRAS = re.compile(
    r"(?<=\n\n)(?:NOTE|STYLE|REGION)\b.*(?:\n(?!.*-->).+)*|(?<=\n\n)(?!.*-->).+\n(?=.*-->)"
)
# Ruby readings, tags, and descriptions of sound such as [Music].
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|\[[^\[\]]*\]|^\s*(?:>>+|-(?!\d))|[♪♫\u200e\u200f]")
_RUBY = re.compile(r"<rt>.*?</rt>")
_FLASH = 0.05  # Seconds. Rolling captions show a finished line for 10 ms.


class Cue(NamedTuple):
    start: float
    end: float
    text: str
    word_times: Sequence[float] = ()


def _stamp(time: Any, where: str) -> str:
    return f"\ue000{rows.seconds(time, where):f}\ue001"


def _words(line: str) -> list[str]:
    return _STAMP.sub("", line).split()


def _unroll(cues: Sequence[Cue]) -> Iterator[Cue]:
    """Keeps only the new lines of captions that show the line before as they roll."""
    shown = [[line for line in cue.text.split("\n") if _words(line)] for cue in cues]
    pairs = list(itertools.pairwise([[], *shown]))
    repeats = [bool(a and b) and _words(a[-1]) == _words(b[0]) for a, b in pairs]
    doubles = [repeat for repeat, lines in zip(repeats, shown, strict=True) if len(lines) > 1]
    stamped = any(_STAMP.search(cue.text) for cue in cues)
    rolling = stamped or sum(doubles) >= max(2, len(doubles) / 2)
    for cue, lines, repeat in zip(cues, shown, repeats, strict=True):
        if rolling and repeat and not _STAMP.search(lines[0]):
            # A line that is spoken again lasts, and has times of its own unless it is one word.
            held = cue.end - cue.start < _FLASH or (stamped and len(_words(lines[0])) > 1)
            lines = lines[1:] if len(lines) > 1 or held else lines
        yield cue._replace(text="\n".join(lines))


def _finish(cue: Cue, stamped: bool) -> Cue:
    """Removes the markup, and gives each word the last time that comes before it."""
    text = " ".join(_MARKUP.sub("", html.unescape(line)) for line in cue.text.split("\n"))
    words, times, now = [], [], cue.start
    for token in re.sub(r"\[[^\[\]]*\]", " ", text).split():
        lead = _STAMP.match(token)
        if word := _STAMP.sub("", token):
            words.append(word)
            times.append(float(lead[1]) if lead else now)
        now = float([now, *_STAMP.findall(token)][-1])
    return cue._replace(text=" ".join(words), word_times=times if stamped else ())


def _spoken(events: Sequence[pysubs2.SSAEvent]) -> list[Cue]:
    # An ASS file may draw one line several times, in layers.
    cues = dict.fromkeys(
        Cue(event.start / 1000, event.end / 1000, event.plaintext)
        for event in sorted(events, key=lambda event: event.start)
        if not event.is_comment and not event.is_drawing
    )
    stamped = any(_STAMP.search(cue.text) for cue in cues)
    finished = (_finish(cue, stamped) for cue in _unroll(list(cues)))
    return [cue for cue in finished if rows.has_words(cue.text)]


def _as_srt(lines: Sequence[str], path: str) -> str:
    """Rewrites WebVTT or loose SRT as strict SRT, since pysubs2 reads all else as cue text."""
    for number, line in enumerate(lines, 1):
        if re.match(r" *-?\d+[:.]\d.*->", line) and not _TIMING.match(line):
            raise UserError(
                f"{path}, line {number}: the times are not written like "
                "00:01:15,500 --> 00:01:18,000."
            )

    def timing(match: re.Match[str]) -> str:
        times = (round(1000 * rows.seconds(time, path)) for time in match.groups())
        return "\n0\n" + " --> ".join(map(SubripFormat.ms_to_timestamp, times))

    content = "\n".join(lines).strip()
    if content.startswith("WEBVTT") or path.lower().endswith(".vtt"):
        content = _RUBY.sub("", _VTT_EXTRAS.sub("", content))
    else:
        content = re.sub(r"(?m)^ *\d+\n+(?=.*-->)", "", content)
    content = _INLINE_TIME.sub(lambda match: _stamp(match[1], path), content)
    # pysubs2 takes a number that ends a cue for the next cue's own, so each gets one.
    return _TIMING.sub(timing, content) + "\n\n0\n"


def read_subtitles(source: Source) -> list[Cue]:
    lines, kind = [line.rstrip() for line in source.lines()], source.suffix[1:]
    if kind in ("ass", "ssa"):
        content = "\n".join(lines)
    else:
        content, kind = _as_srt(lines, source.path), "srt"
    try:
        events = pysubs2.SSAFile.from_string(content, kind).events
    except (pysubs2.Pysubs2Error, ValueError, IndexError, KeyError) as error:
        raise UserError(f"{source.path} is not a valid subtitle file ({error}).") from error
    return _spoken(events)


def is_whisper(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("segments"), list)


def _whisper_cue(segment: dict[str, Any], where: str) -> Cue:
    start, end = (rows.seconds(segment[name], where) for name in ("start", "end"))
    words = [(w.get("word", w.get("text")), w.get("start")) for w in segment.get("words") or ()]
    # Whisper's own words carry their spaces. WhisperX strips them, and gives numbers no time.
    gap = "" if any(word.startswith(" ") for word, _ in words) else " "
    text = gap.join(word if time is None else _stamp(time, where) + word for word, time in words)
    return _finish(Cue(start, end, text or segment["text"]), bool(words))


def read_whisper(source: Source) -> list[Cue]:
    cues = []
    for number, segment in enumerate(source.json["segments"], 1):
        where = f"{source.path}, segment {number}"
        try:
            cues.append(_whisper_cue(segment, where))
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{where}: expected Whisper's start, end and text.") from error
    return [cue for cue in cues if rows.has_words(cue.text)]


def read_tracks(path: str) -> list[tuple[str, list[Cue]]]:
    """The language and cues of each text track in a local video, the default track first."""
    import av

    from grounded_lm.video import timeline

    with timeline.opened(path) as container:
        origin = (container.start_time or 0) / av.time_base
        streams = [s for s in container.streams.subtitles if s.codec_context is not None]
        flags = av.stream.Disposition
        streams.sort(
            key=lambda s: (s.disposition & flags.forced, not s.disposition & flags.default)
        )
        events: dict[int, list[pysubs2.SSAEvent]] = {stream.index: [] for stream in streams}
        for packet in container.demux(streams) if streams else ():
            if packet.pts is None or not packet.size:
                continue
            start = max(float(packet.pts * packet.time_base) - origin, 0)
            end = start + float((packet.duration or 0) * packet.time_base)
            for subtitle in packet.decode():
                if line := getattr(subtitle, "ass", None):  # Picture subtitles have no text.
                    text = line.decode(errors="replace").split(",", 8)[-1]
                    event = pysubs2.SSAEvent(round(1000 * start), round(1000 * end), text)
                    events[packet.stream_index].append(event)
        return [(s.language or "", _spoken(events[s.index])) for s in streams if events[s.index]]
