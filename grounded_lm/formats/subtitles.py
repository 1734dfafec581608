"""A folder of videos, each with a transcript beside it or a subtitle track inside it."""

import collections
import dataclasses
import functools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import (
    json_rows,
    manifest,
    media,
    rows,
    split_names,
    subtitle_choice,
    subtitle_formats,
    suffixes,
    transcripts,
)
from grounded_lm.formats.cues import Cue
from grounded_lm.formats.rows import Row, Source
from grounded_lm.formats.subtitle_choice import Candidate
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.formats.tables import Table
from grounded_lm.storage import files

_FLAGS = ("forced", "sdh", "cc", "default")
_LANGUAGE = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]+)*", re.IGNORECASE)  # en, eng, pt-BR
_FLAG_AFTER_LANGUAGE = re.compile(r"(?P<language>.+)[-_ ](?P<flag>forced|sdh|cc)", re.IGNORECASE)
_READABLE = (*suffixes.SUBTITLE_SUFFIXES, *suffixes.TABLE_SUFFIXES, ".txt", ".xml")


@dataclasses.dataclass
class _Recording:
    base: str  # The video's path without its suffix.
    videos: list[str] = dataclasses.field(default_factory=list)
    candidates: list[Candidate] = dataclasses.field(default_factory=list)
    unreadable: str = ""  # A subtitle file in a format that is not read.


def _key(path: str) -> str:
    """File systems differ on letter case, and on how they spell an accented letter."""
    return unicodedata.normalize("NFC", path).lower()


def _take_apart(path: str, known: Collection[str]) -> tuple[str, str, set[str]]:
    """Splits talk.en.forced.srt into its video's path, its language and its flags."""
    base = os.path.splitext(path)[0]
    language = ""
    flags: set[str] = set()
    while _key(base) not in known:
        shorter, suffix = os.path.splitext(base)
        tag = suffix[1:]
        joined = _FLAG_AFTER_LANGUAGE.fullmatch(tag)
        if joined:
            tag = joined["language"]
            flags.add(joined["flag"].lower())
        if suffix.lower() in VIDEO_SUFFIXES + suffixes.SOUND_SUFFIXES:  # talk.wav.srt
            return shorter, language, flags
        if tag.lower() in _FLAGS:
            flags.add(tag.lower())
        elif not _LANGUAGE.fullmatch(tag) or language not in ("", "hi"):
            break
        elif language:  # After a language, "hi" is for the hearing impaired, and not Hindi.
            flags.add("hi")
            language = tag
        else:
            language = tag
        base = shorter
    return base, language, flags


def not_read(path: str) -> str:
    name = suffixes.OTHER_SUBTITLES[rows.suffix(path)]
    return f"{path} holds {name} subtitles, which are not read. Convert them to SRT"


def is_transcript(source: Source) -> bool:
    if source.suffix not in suffixes.TABLE_SUFFIXES:
        return subtitle_formats.is_subtitle_file(source)
    if source.path.endswith(".info.json"):  # yt-dlp's description of a video.
        return False
    if source.suffix == ".json" and transcripts.is_recogniser_json(json_rows.document(source)):
        return True
    return transcripts.is_timed_text(Table(source, manifest.SCHEMA))


def read_file(source: Source) -> list[Cue]:
    if source.suffix in suffixes.TABLE_SUFFIXES:
        return transcripts.read(source)
    return subtitle_formats.read_file(source)


def video_keys(paths: Sequence[str]) -> set[str]:
    videos = [path for path in paths if path.lower().endswith(VIDEO_SUFFIXES)]
    return {_key(os.path.splitext(path)[0]) for path in videos}


def has_video(path: str, keys: Collection[str]) -> bool:
    """Whether a file is named after one of the videos that `video_keys` was given."""
    return _key(_take_apart(path, keys)[0]) in keys


def _pair(source: Source, videos: Sequence[str], others: Sequence[str]) -> list[_Recording]:
    """Groups videos and transcripts by name, and says which files are of no use."""
    recordings: dict[str, _Recording] = {}
    for path in videos:
        base = os.path.splitext(path)[0]
        recordings.setdefault(_key(base), _Recording(base)).videos.append(path)
    known = set(recordings)
    skipped = []
    for path in others:
        file = source.at(path)
        base, language, flags = _take_apart(path, known)
        recording = recordings.get(_key(base)) or _Recording(base)
        if file.suffix in suffixes.OTHER_SUBTITLES:
            recording.unreadable = path
        elif path == source.path or _is_meant_for_us(file, bool(recording.videos)):
            read = functools.partial(read_file, source.at(path))
            recording.candidates.append(Candidate(path, language, flags, read))
        else:
            skipped.append(source.inside(path))
            continue
        recordings[_key(base)] = recording
    if skipped:
        source.note(f"{source.folder}: skipping what holds no timed text: {rows.some(skipped)}.")
    return [recordings[key] for key in sorted(recordings)]


def _is_meant_for_us(file: Source, has_video: bool) -> bool:
    try:
        return is_transcript(file)
    except UserError:
        if has_video and file.suffix == ".json":
            raise  # A damaged transcript must not pass for a missing one.
        return False


def _tracks(video: str) -> list[Candidate]:
    with files.local_file(video) as local:
        tracks = subtitle_formats.read_tracks(local)
    return [Candidate(video, language, flags, cues.copy) for language, flags, cues in tracks]


def _cues(recording: _Recording, video: str, source: Source) -> tuple[str, list[Cue]]:
    """The file that a video's cues come from, and the cues. Files come before tracks."""
    owner = video or recording.base
    options = subtitle_choice.in_language(recording.candidates, source.language, owner)
    if video and all("forced" in option.flags for option in options):
        tracks = subtitle_choice.in_language(_tracks(video), source.language, owner)
        options = [*options, *tracks]
    if not options:
        return owner, []
    path, cues = subtitle_choice.choose(options, owner, source)
    tagged = [option.path for option in recording.candidates if option not in options]
    if tagged and not source.language:
        source.note(f"{path} is read, and not {rows.some(tagged)}. --language chooses another.")
    return path, cues


def _rows(recording: _Recording, source: Source) -> Iterator[Row]:
    name = source.inside(recording.base)
    # talk.mkv.srt says which of talk.mkv and talk.mp4 it belongs to.
    stems = tuple(_key(option.path) for option in recording.candidates)
    named = []
    for video in recording.videos:
        if any(stem.startswith(f"{_key(video)}.") for stem in stems):
            named.append(video)
    videos = media.without_previews(named or recording.videos)
    if len(videos) > 1:
        problem = (
            f"{name} could be {videos[0]} or {videos[1]}. Keep one, or name the subtitles after "
            f"it, as in {os.path.basename(videos[0])}.srt"
        )
        yield Row(videos[0], name, [], videos[0], problem=problem)
        return
    video = videos[0] if videos else ""
    try:
        path, cues = _cues(recording, video, source)
    except MediaError as error:
        yield Row(video, name, [], video, problem=f"{video} {error.reason}")
        return
    if not cues:
        language = f" in {source.language}" if source.language else ""
        problem = f"{path} has no subtitles{language}"
        if recording.unreadable:
            problem = not_read(recording.unreadable)
        yield Row(path, name, [], video or name, problem=problem)
    for cue in cues:
        yield cue.as_row(path, name, video or name)


def _possible(paths: Sequence[str], only: str = "") -> list[str]:
    wanted = (only,) if only else (*_READABLE, *suffixes.OTHER_SUBTITLES)
    return [path for path in paths if rows.suffix(path) in wanted]


def read(source: Source, only: str = "") -> Iterator[Row]:
    """The source is a folder, one video, or one transcript. `only` is the one suffix to read."""
    videos = [path for path in source.contents if path.lower().endswith(VIDEO_SUFFIXES)]
    others = _possible(source.contents, only)
    keys = video_keys(videos)
    if not source.is_folder and source.suffix in VIDEO_SUFFIXES:
        videos, key = [source.path], _key(os.path.splitext(source.path)[0])
        others = [path for path in others if _key(_take_apart(path, keys)[0]) == key]
    elif not source.is_folder:
        others, key = [source.path], _key(_take_apart(source.path, keys)[0])
        videos = [path for path in videos if _key(os.path.splitext(path)[0]) == key]
    recordings = _pair(source, videos, others)
    bases = [recording.base for recording in recordings]
    splits = dict.fromkeys(bases, "")
    if source.is_folder:
        splits.update(split_names.in_paths(source, bases, by_file=False, published=False))
    for recording in recordings:
        for row in _rows(recording, source):
            yield row._replace(split=splits[recording.base])


def cues_for(video: str, folder: str | None = None, language: str = "") -> list[Cue] | None:
    """The cues of the subtitle file that is named like a video, beside it or in `folder`."""
    video = files.absolute(video)
    source = Source(video, language=language)
    paths = _possible(files.walk(files.absolute(folder)) if folder else source.contents)
    name = _key(rows.stem(video))
    by_base = collections.defaultdict(list)
    for path in paths:
        if _key(os.path.basename(path)).startswith(f"{name}."):
            base = os.path.join(os.path.dirname(path), rows.stem(video))
            if has_video(path, {_key(base)}):
                by_base[base].append(path)
    if not by_base:
        return None
    # Of bread/intro.srt and soup/intro.srt, the video bread/intro.mp4 takes the first.
    bases = media.closest(os.path.splitext(video)[0], list(by_base))
    if len(bases) > 1:
        raise UserError(
            f"the subtitles of {video} could be {bases[0]}.* or {bases[1]}.*. Keep one."
        )
    [recording] = _pair(source, [f"{bases[0]}.mp4"], by_base[bases[0]])
    if recording.unreadable and not recording.candidates:
        raise UserError(f"{not_read(recording.unreadable)}.")
    options = subtitle_choice.in_language(recording.candidates, language, video)
    return subtitle_choice.choose(options, video, source)[1] if options else None
