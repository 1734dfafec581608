"""Recognising a source's format, and reading it with the right reader."""

import contextlib
import itertools
from collections.abc import Iterator

from grounded_lm.errors import UserError
from grounded_lm.formats import benchmarks, cues, manifest, rows, subtitles
from grounded_lm.formats.rows import Row, Source
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.storage import files

DATASET = "dataset"
READERS = {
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
_ANNOTATIONS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", *subtitles.SUFFIXES)
_FILES_SAMPLED = 20


def _json_format(source: Source) -> str:
    head = [line.strip() for _, line in itertools.islice(source.numbered(), 2)]
    if len(head) == 2 and all(line[0] + line[-1] == "{}" for line in head):
        return "manifest"  # JSON Lines under another name.
    content = source.json
    if cues.is_whisper(content):
        return "subtitles"
    if not content or not isinstance(content, list | dict):
        return ""
    first = content[0] if isinstance(content, list) else next(iter(content.values()))
    inner = set(first) if isinstance(first, dict) else set()
    if isinstance(content, list):
        if {"id", "label", "template"} <= inner:
            return "something-something"
        return "manifest" if "texts" in manifest.fields(tuple(inner)) else ""
    signs = {
        "msrvtt": {"videos", "sentences"} <= content.keys(),
        "youcook2": "database" in content,
        "activitynet": {"timestamps", "sentences"} <= inner,
        "howto100m": {"start", "end", "text"} <= inner,
    }
    return next((name for name, found in signs.items() if found), "")


def _file_format(source: Source) -> str:
    """The format's name, or nothing."""
    if source.suffix in VIDEO_SUFFIXES:
        return "subtitles"
    if source.suffix in (".jsonl", ".ndjson"):
        return "manifest"
    if source.suffix == ".json":
        return _json_format(source)
    if source.suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{source.path} is a workbook. Save its sheet as CSV (UTF-8).")
    head = [line for _, line in itertools.islice(source.numbered(), 3)]
    if source.suffix in subtitles.SUFFIXES:
        return "mvad" if benchmarks.MVAD_CUE.match("\n".join(head)) else "subtitles"
    if head and benchmarks.LSMDC_LINE.fullmatch(head[0].rstrip()):
        return "lsmdc"
    header = manifest.find_header(source)
    found = set(manifest.fields(tuple(header.columns))) if header else set()
    if header and set(header.columns) >= benchmarks.MSVD_COLUMNS:
        return "msvd"
    if found == {"start", "end", "texts"} and header and sum(map(bool, header.columns)) == 3:
        return "howto100m"
    # Prose may hold a line like "text, video". A table in a .txt file starts with its header.
    tabled = (
        header is not None and len(found) > 1 and (header.line == 1 or header.separator == "\t")
    )
    return "manifest" if source.suffix in (".csv", ".tsv") or tabled else "text"


def _annotations(source: Source) -> Iterator[Source]:
    return (source.at(path) for path in source.contents if path.lower().endswith(_ANNOTATIONS))


def _folder_format(source: Source) -> str:
    if files.is_file(f"{source.path}/dataset.json"):
        return DATASET
    if files.is_file(f"{source.path}/{benchmarks.MSVD_SENTENCES['train']}"):
        return "msvd"
    if first := next((f for f in _annotations(source) if f.suffix in subtitles.SUFFIXES), None):
        return _file_format(first)
    found = set()
    for file in itertools.islice(_annotations(source), _FILES_SAMPLED):
        with contextlib.suppress(UserError):  # Not every file in a folder is meant for us.
            found.add(_file_format(file))
    if len(known := found - {"", "text"}) > 1:
        raise UserError(
            f"{source.path} holds files in several formats ({', '.join(sorted(known))}). "
            "Give one file as --source, or choose with --format."
        )
    if known:
        return known.pop()
    if any(path.lower().endswith(VIDEO_SUFFIXES) for path in source.contents):
        return "subtitles"
    return "text" if "text" in found else ""


def recognise(source: Source, name: str = "") -> str:
    """Checks the source, and gives its format: `name`, or else the one that it plainly has."""
    if name and name not in NAMES:
        raise UserError(f"there is no format {name!r}. Choose from {', '.join(NAMES)}.")
    if not source.is_folder and not files.is_file(source.path):
        raise UserError(f"{source.path} does not exist, or is not a regular file. Check the path.")
    name = name or (_folder_format(source) if source.is_folder else _file_format(source))
    if not name:
        raise UserError(
            f"the format of {source.path} is not one that can be recognised. "
            f"Give --format, from {', '.join(NAMES)}."
        )
    return name


def _read(source: Source, name: str) -> Iterator[Row]:
    try:
        for row in READERS[name](source):
            if not all(isinstance(value, str) for value in (row.id, *row.texts)):
                raise UserError(f"{row.where}: an id or a text is not a string.")
            yield row
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{source.path} is not laid out as {name} files are: {cause}.") from error


def read(source: Source, name: str) -> Iterator[Row]:
    """Reads a file, or each file of that format in a folder, whose name may give its split."""
    if not source.is_folder or name in ("subtitles", "msvd"):
        yield from _read(source, name)
        return
    for file in _annotations(source):
        if READERS.get(_file_format(file)) is READERS[name]:
            # These files are named after videos and films, which may be called anything.
            split = "" if name in ("howto100m", "mvad") else rows.split_in_name(file.path)
            inside = file.folder[len(source.path) :].lstrip("/")
            for row in _read(file, name):
                if inside and name in ("manifest", "text"):
                    beside = f"{file.folder}/{row.media}"
                    media = beside if row.media and files.is_file(beside) else row.media
                    row = row._replace(id=f"{inside}/{row.id}", media=media)
                yield row._replace(split=row.split or split)
