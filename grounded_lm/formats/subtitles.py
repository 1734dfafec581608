"""A folder of videos, each with a transcript beside it or a subtitle track inside it."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import cues, rows
from grounded_lm.formats.rows import Row, Source
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.storage import files

SUFFIXES = (".vtt", ".ass", ".ssa", ".srt")
_PREFERENCE = (".json", *SUFFIXES)  # Those that can hold word times come first.
_TAGS = re.compile(r"(.+?)\.([a-z]{2,3}(?:[-_][a-z0-9]+)*)(?:\.(?:forced|sdh|cc|default))?", re.I)

T = TypeVar("T")


def _in_language(options: Sequence[tuple[str, T]], wanted: str, owner: str) -> T | None:
    """The first option in the wanted language. Without one, the choice must be plain."""
    tagged = [(re.split("[-_]", tag.lower())[0].replace("und", ""), item) for tag, item in options]
    languages = sorted({tag for tag, _ in tagged} - {""})
    if not wanted:
        if len(languages) > 1:
            raise UserError(
                f"{owner} has subtitles in {', '.join(languages)}. "
                f"Choose one, as in --language={languages[0]}."
            )
        return options[0][1] if options else None
    # File names mostly use two letters and tracks three, so several codes may be given.
    codes = [re.split("[-_]", code.strip())[0] for code in wanted.lower().split(",")]
    matches = [item for tag, item in tagged if tag in codes]
    return next(iter(matches + [item for tag, item in tagged if not tag]), None)


def _is_transcript(source: Source, has_video: bool) -> bool:
    if source.suffix != ".json":
        return source.suffix in SUFFIXES
    try:
        return not source.path.endswith(".info.json") and cues.is_whisper(source.json)
    except UserError:
        if has_video:
            raise
        return False  # Not every JSON file in a folder is meant for us.


def _owner(transcript: str, videos: dict[str, str]) -> tuple[str, str]:
    """The path, without a suffix, of the video that a transcript belongs to, and its language."""
    base = os.path.splitext(transcript)[0]
    match = None if base.lower() in videos else _TAGS.fullmatch(base)
    name, language = (match[1], match[2]) if match else (base, "")
    if f".{language.lower()}" in VIDEO_SUFFIXES:  # talk.mkv.srt
        return name, ""
    inner, suffix = os.path.splitext(name)
    return (inner if suffix.lower() in VIDEO_SUFFIXES else name), language


def _cues(source: Source, video: str, beside: list[tuple[str, str]]) -> tuple[str, list[cues.Cue]]:
    """The file that a video's cues come from, and the cues."""
    beside.sort(key=lambda option: _PREFERENCE.index(source.at(option[1]).suffix))
    if path := _in_language(beside, source.language, video or beside[0][1]):
        read = cues.read_whisper if path.lower().endswith(".json") else cues.read_subtitles
        return path, read(source.at(path))
    if not video:
        return beside[0][1], []
    with files.local_file(video) as local:
        return video, _in_language(cues.read_tracks(local), source.language, video) or []


def cues_for(video: str, folder: str | None = None, language: str = "") -> list[cues.Cue] | None:
    """The cues of the subtitle file that is named like a video, beside it or in `folder`."""
    video = files.absolute(video)
    name = rows.stem(video).lower()
    beside = []
    for path in files.walk(folder) if folder else files.siblings(video):
        owner, tag = _owner(path, {})
        if os.path.basename(owner).lower() == name and _is_transcript(Source(path), True):
            beside.append((tag, path))
    return _cues(Source(video, language=language), "", beside)[1] if beside else None


def read(source: Source) -> Iterator[Row]:
    """The source is a folder, one video, or one transcript."""
    paths = source.contents if source.is_folder else files.siblings(source.path)
    videos: dict[str, str] = {}
    for path in paths:
        if path.lower().endswith(VIDEO_SUFFIXES):
            videos.setdefault(os.path.splitext(path)[0].lower(), path)
    if source.suffix in VIDEO_SUFFIXES and not source.is_folder:
        base = os.path.splitext(source.path)[0]
        paths = [path for path in paths if _owner(path, videos)[0].lower() == base.lower()]
        videos = {base.lower(): source.path}
    elif not source.is_folder:
        paths, key = [source.path], _owner(source.path, videos)[0].lower()
        videos = {key: videos[key]} if key in videos else {}
    names = {key: os.path.splitext(path)[0] for key, path in videos.items()}
    transcripts = collections.defaultdict(list)
    for path in paths:
        owner, language = _owner(path, videos)
        if _is_transcript(source.at(path), has_video=owner.lower() in videos):
            names.setdefault(owner.lower(), owner)
            transcripts[owner.lower()].append((language, path))
    for key, owner in sorted(names.items()):
        name = owner[len(source.folder) :].lstrip("/")
        media = videos.get(key, name)
        try:
            path, found = _cues(source, videos.get(key, ""), transcripts[key])
        except MediaError as error:
            yield Row(media, name, [], media, problem=f"{media} {error.reason}")
            continue
        if not found:
            language = f" in {source.language}" if source.language else ""
            yield Row(path, name, [], media, problem=f"{path} has no subtitles{language}")
        for start, end, text, times in found:
            where, clip = f"{path}, at {start:g} s", rows.segment_id(name, start, end)
            yield Row(where, clip, [text], media, start, end, "", name, [times])
