"""The cues of a subtitle file or track. pysubs2 parses files, and FFmpeg tracks."""

import re
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

import pysubs2
from pysubs2.formats.subrip import SubripFormat

from grounded_lm.errors import UserError
from grounded_lm.formats import cues, repeats, times
from grounded_lm.formats.cues import Cue, RawCue
from grounded_lm.formats.rows import Source
from grounded_lm.formats.suffixes import SUBTITLE_SUFFIXES

_TIME = r"(\d+:[\d:.,]*\d)"
_ARROW_LINE = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")  # Cue settings may follow.
# A time before an arrow, or two exact times with any marks between them. Not "3.5 -> 4".
_BROKEN_ARROW_LINE = re.compile(
    r"\s*-?\d+[:.]\d.*-->|\s*-?\d+[:.]\d+[:.,]\d.*->|"
    r"\s*(?:\d+:)+\d\d[.,]\d+\W+(?:\d+:)+\d\d[.,]\d+\s*$"
)
_SBV_LINE = re.compile(r"(\d+:\d\d:\d\d\.\d+),(\d+:\d\d:\d\d\.\d+)")
_CONSOLE_LINE = re.compile(rf"\[{_TIME} --> {_TIME}\](.*)")  # As Whisper prints while it works.
_INLINE_TIME = re.compile(r"<((?:\d+:)?\d\d:\d\d\.\d+)>")
_VTT_HEADER = re.compile(r"\ufeff?WEBVTT(\s|$)")
_VTT_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")  # It runs to the next blank line.
_TTML_PARAGRAPH = re.compile(r"<(?:\w+:)?p[\s>]")
_ASS_OVERRIDE = re.compile(r"\{[^{}]*\\[^{}]*\}")  # Such as {\i1} or {\c&H00FF00&}.
_MPEG_CLOCK = 90_000  # Ticks a second.


def _timing(line: str) -> re.Match[str] | None:
    return _ARROW_LINE.fullmatch(line) or _SBV_LINE.fullmatch(line) or _CONSOLE_LINE.match(line)


def kind_by_content(source: Source) -> str:
    """pysubs2's name for the format of a file's first lines, or nothing."""
    head = [line.strip() for _, line in source.head[:5]]
    if head and _VTT_HEADER.match(head[0]):
        return "vtt"
    if head and head[0].lower() == "[script info]":
        return "ass"
    if any(re.search(r"<(\w+:)?tt\b.*w3\.org|w3\.org/ns/ttml", line[:2000]) for line in head):
        return "ttml"
    return "srt" if any(map(_timing, head[:3])) else ""


def _strict_srt(lines: Sequence[tuple[int, str]], path: str, is_vtt: bool) -> str:
    """Rewrites WebVTT, SBV or loose SRT as strict SRT, as pysubs2 takes all else for cue text."""
    output: list[str] = []
    block: list[str] = []  # The lines since the last blank or timing line.
    after_blank = True

    def end_block() -> None:
        if not (is_vtt and after_blank and block and _VTT_BLOCK.match(block[0])):
            output.extend(block)
        block.clear()

    for number, line in lines:
        where = f"{path}, line {number}"
        timing = _timing(line)
        if timing:
            if is_vtt and after_blank:
                block.clear()  # The cue's name.
            elif block and block[-1].strip().isdecimal():
                block.pop()  # Its number.
            end_block()
            start, end = (round(1000 * times.seconds(time, where)) for time in timing.groups()[:2])
            if end < start:
                raise UserError(f"{where}: the cue ends before it starts. Correct its times.")
            # pysubs2 takes a number that ends a cue for the next cue's own, so each gets one.
            output += ["", "0", " --> ".join(map(SubripFormat.ms_to_timestamp, (start, end)))]
            block.extend(timing.groups()[2:])  # Whisper's console has the text on this line.
            after_blank = False
        elif _BROKEN_ARROW_LINE.match(line):
            raise UserError(
                f"{where}: the times are not written like 00:01:15,500 --> 00:01:18,000."
            )
        elif line:
            block.append(_INLINE_TIME.sub(lambda m: cues.stamp(times.seconds(m[1], path)), line))
        elif is_vtt:
            end_block()
            after_blank = True
    end_block()
    return "\n".join([*output, "", "0", ""])


def _events(content: str, kind: str, path: str) -> list[pysubs2.SSAEvent]:
    try:
        return pysubs2.SSAFile.from_string(content, kind, keep_html_tags=True).events
    except (
        *(pysubs2.Pysubs2Error, ElementTree.ParseError),
        *(ValueError, IndexError, KeyError, NotImplementedError),
    ) as error:
        raise UserError(
            f"{path} cannot be read as {kind.upper()} subtitles ({error}). Convert it to SRT."
        ) from error


def _clock_offset(lines: Sequence[tuple[int, str]], path: str) -> float:
    """Where time 0 of one HLS segment lies on the stream's clock, in seconds."""
    for number, line in lines[:5]:
        local = re.search(r"^X-TIMESTAMP-MAP=.*LOCAL:([\d:.]+)", line)
        ticks = re.search(r"MPEGTS:(\d+)", line)
        if local and ticks:
            return int(ticks[1]) / _MPEG_CLOCK - times.seconds(local[1], f"{path}, line {number}")
    return 0.0


def _srt_or_vtt(source: Source, is_vtt: bool) -> list[pysubs2.SSAEvent]:
    """Also reads the segments of an HLS stream joined end to end, each with its own header."""
    parts: list[list[tuple[int, str]]] = [[]]
    for number, line in enumerate(source.lines(), 1):
        if is_vtt and parts[-1] and line.endswith("WEBVTT"):
            # A segment that lacks its last line break shares a line with the next header.
            parts[-1].append((number, line.removesuffix("WEBVTT").rstrip("\ufeff")))
            line = "WEBVTT"
        if parts[-1] and _VTT_HEADER.match(line):
            parts.append([])
        parts[-1].append((number, line.removeprefix("\ufeff").rstrip()))
    origin = _clock_offset(parts[0], source.path)
    events: list[pysubs2.SSAEvent] = []
    for part in parts:
        new = _events(_strict_srt(part, source.path, is_vtt), "srt", source.path)
        shift = _clock_offset(part, source.path) - origin
        for event in new:
            event.shift(s=shift)
        if events and new and (new[0].text, new[0].start) == (events[-1].text, events[-1].end):
            events[-1].end = new.pop(0).end  # One cue, cut in two at the segment's edge.
        events += new
    return events


def _is_spoken(event: pysubs2.SSAEvent) -> bool:
    """A karaoke script turns a line into a comment, and draws it as many "fx" syllables."""
    effect = event.effect.strip().lower()
    if event.is_comment:
        return effect == "karaoke"
    return effect != "fx" and not event.is_drawing


def _cues(events: Iterable[pysubs2.SSAEvent]) -> list[Cue]:
    raw = []
    for event in filter(_is_spoken, events):
        # A change of style is kept as a tag, since it may be a highlight that moves.
        event.text = _ASS_OVERRIDE.sub("<c>", event.text)
        raw.append(RawCue(max(event.start, 0) / 1000, event.end / 1000, event.plaintext))
    stamped = any(cues.STAMP.search(cue.text) for cue in raw)
    return cues.clean(repeats.remove(raw, stamped), all_timed=stamped)


def is_subtitle_file(source: Source) -> bool:
    if source.suffix in SUBTITLE_SUFFIXES:
        return True
    return source.suffix in (".txt", ".xml", "") and bool(kind_by_content(source))


def read_file(source: Source) -> list[Cue]:
    by_suffix = {".vtt": "vtt", ".ass": "ass", ".ssa": "ssa", ".ttml": "ttml", ".dfxp": "ttml"}
    kind = by_suffix.get(source.suffix, "srt")
    if kind != "ssa":
        kind = kind_by_content(source) or kind
    if kind in ("srt", "vtt"):
        return _cues(_srt_or_vtt(source, kind == "vtt" or source.suffix == ".vtt"))
    content = "\n".join(line.rstrip() for line in source.lines()).strip()
    if kind == "ttml":
        content = re.sub(r"(?<=\s)dur=", "duration=", content)  # pysubs2 misspells it.
    events = _events(content, kind, source.path)
    if kind == "ttml" and len(events) != len(_TTML_PARAGRAPH.findall(content)):
        raise UserError(f"{source.path} is a kind of TTML that is not read. Convert it to SRT.")
    return _cues(events)


def read_tracks(path: str) -> list[tuple[str, set[str], list[Cue]]]:
    """The language, the flags (forced, sdh, default) and the cues of a video's text tracks."""
    import av

    from grounded_lm.formats import containers

    flags = av.stream.Disposition
    marks = {"forced": flags.forced, "sdh": flags.hearing_impaired, "default": flags.default}
    with containers.opened(path) as container:
        origin = (container.start_time or 0) / av.time_base
        streams = [s for s in container.streams.subtitles if s.codec_context is not None]
        if not streams:
            return []
        events: dict[int, list[pysubs2.SSAEvent]] = {stream.index: [] for stream in streams}
        for packet in container.demux(*streams):
            if packet.pts is None or not packet.size:
                continue
            start = max(float(packet.pts * packet.time_base) - origin, 0)
            end = start + float((packet.duration or 0) * packet.time_base)
            for subtitle in packet.decode():
                line = getattr(subtitle, "ass", None)  # Picture subtitles have no text.
                if line:
                    # FFmpeg gives any text format as an ASS line, which ends in these two fields.
                    effect, text = line.decode(errors="replace").split(",", 8)[-2:]
                    event = pysubs2.SSAEvent(round(1000 * start), round(1000 * end), text)
                    event.effect = effect
                    events[packet.stream_index].append(event)
        tracks = []
        for stream in streams:
            title = stream.metadata.get("title", "").lower()
            marked = {name for name, flag in marks.items() if stream.disposition & flag}
            marked.update(name for name in marks if name in title)
            if events[stream.index]:
                tracks.append((stream.language or "", marked, _cues(events[stream.index])))
        return tracks
