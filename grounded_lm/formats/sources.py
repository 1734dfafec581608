"""Reading the source of `prepare`, a file or a folder, with the right reader."""

import functools
import os
from collections.abc import Callable, Iterator

from grounded_lm.errors import UserError
from grounded_lm.formats import (
    benchmarks,
    feature_files,
    json_rows,
    manifest,
    recognition,
    rows,
    split_names,
    subtitles,
    suffixes,
)
from grounded_lm.formats.recognition import DATASET
from grounded_lm.formats.rows import Row, Source
from grounded_lm.storage import files

_Reader = Callable[[Source], Iterator[Row]]
# As --format, each of these means subtitles, and settles which of a video's files is read.
_SUBTITLE_KINDS = [suffix[1:] for suffix in suffixes.SUBTITLE_SUFFIXES + suffixes.TABLE_SUFFIXES]
READERS: dict[str, _Reader] = {
    "manifest": manifest.read,
    "text": manifest.read_text,
    "subtitles": subtitles.read,
    "msvd": benchmarks.read_msvd,
    "msrvtt": benchmarks.read_msrvtt,
    "youcook2": benchmarks.read_youcook2,
    "activitynet": benchmarks.read_activitynet,
    "something-something": benchmarks.read_something_something,
    "howto100m": benchmarks.read_howto100m,
    "lsmdc": benchmarks.read_lsmdc,
    "mpii-md": benchmarks.read_lsmdc,
    "mvad": benchmarks.read_mvad,
}
NAMES = (*READERS, DATASET)
_WITH_COLUMNS = ("manifest", "subtitles", "howto100m", "msvd", *_SUBTITLE_KINDS)
_MEDIA_SUFFIXES = (*suffixes.VIDEO_SUFFIXES, *suffixes.IMAGE_SUFFIXES, *feature_files.SUFFIXES)


def _recognised(source: Source) -> str:
    if source.is_folder:
        return recognition.folder_format(source)
    return recognition.file_format(source, subtitles.video_keys(source.contents))


def recognise(source: Source, name: str = "") -> str:
    """Checks the source, and gives its format: `name`, or else the one that it plainly has."""
    if name and name not in (*NAMES, *_SUBTITLE_KINDS):
        raise UserError(f"there is no format {name!r}. Choose from {', '.join(NAMES)}.")
    if not source.is_folder and not files.is_file(source.path):
        raise UserError(f"{source.path} does not exist, or is not a regular file. Check the path.")
    if f".{name}" in suffixes.TABLE_SUFFIXES and source.suffix == f".{name}":
        name = ""  # --format=csv for a CSV file says nothing of what the file holds.
    name = name or _recognised(source)
    if not name:
        raise UserError(
            f"the format of {source.path} is not one that can be recognised. "
            f"Give --format, from {', '.join(NAMES)}."
        )
    if source.columns and name not in _WITH_COLUMNS:
        raise UserError(f"--columns names the columns of a table, but {source.path} is {name}.")
    return name


def _read_file(source: Source, name: str) -> Iterator[Row]:
    if name in ("manifest", "text"):
        yield from READERS[name](source)
        return
    # The readers of published layouts index their files freely.
    try:
        for row in READERS[name](source):
            if not all(isinstance(value, str) for value in (row.id, *row.texts)):
                raise UserError(f"{row.where}: an id or a text is not a string.")
            yield row
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{source.path} is not laid out as {name} files are: {cause}.") from error


def _files_in_format(source: Source, name: str) -> list[str]:
    """The files of a folder that a reader takes. A note names the others."""
    videos = subtitles.video_keys(source.contents)
    paths, skipped = [], []
    for path in recognition.annotations(source):
        file = source.at(path)
        try:
            found = recognition.file_format(file, videos)
        except UserError:
            # A file of the kind that is being read must not be lost to a slip in it.
            found = name if _is_of_a_kind(file, name) else ""
        if found == "subtitles" and name == "howto100m" and file.suffix == ".csv":
            found = name
        if READERS.get(found) is READERS[name] or (name, file.suffix) == ("text", ".txt"):
            paths.append(path)
        else:
            skipped.append(source.inside(path))
    if skipped:
        source.note(
            f"{source.path}: skipping what is not in the {name} format: {rows.some(skipped)}."
        )
    return paths


def _is_of_a_kind(file: Source, name: str) -> bool:
    if name == "mvad":
        return file.suffix == ".srt"
    if file.suffix == ".json":
        return name not in ("text", "lsmdc", "mpii-md") and not _is_json(file)
    return name in ("manifest", "howto100m") and file.suffix in suffixes.TABLE_SUFFIXES


def _is_json(file: Source) -> bool:
    try:
        json_rows.document(file)
    except UserError:
        return False
    return True


class _Folder:
    """Reads the files of a folder as one source."""

    def __init__(self, source: Source, name: str) -> None:
        self._source, self._name = source, name
        self._first_file: dict[int, str] = {}  # By the hash of a row's video, times and texts.

    @functools.cached_property
    def _with_media(self) -> set[str]:
        """The folders that have media in or below them."""
        found = set()
        for path in self._source.contents:
            folder = os.path.dirname(self._source.inside(path))
            while folder and folder not in found and path.lower().endswith(_MEDIA_SUFFIXES):
                found.add(folder)
                folder = os.path.dirname(folder)
        return found

    @functools.cached_property
    def _paths(self) -> set[str]:
        return set(map(self._source.inside, self._source.contents))

    def _from_root(self, row: Row, inside: str) -> Row:
        """A manifest among media names those. One in a folder of annotations starts at the root."""
        media = row.media
        if media and not os.path.isabs(media) and not files.is_remote(media):
            beside = os.path.normpath(f"{inside}/{media}")
            if beside in self._paths or (inside in self._with_media and media not in self._paths):
                media = beside
        return row._replace(id=f"{inside}/{row.id}", media=media)

    def _file_rows(self, path: str, split: str) -> Iterator[Row]:
        inside = os.path.dirname(self._source.inside(path))
        count = repeated = 0
        earlier = ""
        for row in _read_file(self._source.at(path), self._name):
            if inside and self._name in ("manifest", "text"):
                row = self._from_root(row, inside)
            if row.media and self._name != "howto100m":
                content = hash((row.media, row.start, row.end, *row.texts))
                first = self._first_file.setdefault(content, path)
                if first != path:
                    repeated, earlier = repeated + 1, first
            count += 1
            yield row._replace(split=split) if split and not row.split else row
        if 2 * repeated > count:
            raise UserError(
                f"{path} repeats the rows of {earlier}, so each would count twice. Give --source "
                "a file or a folder that has one copy."
            )

    def rows(self) -> Iterator[Row]:
        paths = _files_in_format(self._source, self._name)
        # These files are named after videos and films, which may be called anything.
        by_file = self._name not in ("howto100m", "mvad")
        published = self._name not in ("manifest", "text", "howto100m")
        splits = split_names.in_paths(self._source, paths, by_file, published)
        for path in paths:
            yield from self._file_rows(path, splits[path])


def read(source: Source, name: str) -> Iterator[Row]:
    """Reads a file, or each file of that format in a folder, whose name may give its split."""
    if name in _SUBTITLE_KINDS:
        return subtitles.read(source, only=f".{name}")
    if name == "subtitles":
        return subtitles.read(source)
    if source.is_folder and name != "msvd":
        return _Folder(source, name).rows()
    return _read_file(source, name)
