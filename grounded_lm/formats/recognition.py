"""Telling the format of a source from its name and content."""

from collections.abc import Collection
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.formats import (
    benchmarks,
    columns,
    delimited,
    json_rows,
    line_layouts,
    manifest,
    rows,
    subtitle_formats,
    subtitles,
    suffixes,
    transcripts,
)
from grounded_lm.formats.rows import Source
from grounded_lm.formats.tables import Table
from grounded_lm.storage import files

DATASET = "dataset"
_FILES_SAMPLED = 20


def annotations(source: Source) -> list[str]:
    """The files in a folder that may hold text."""
    readable = (*suffixes.TABLE_SUFFIXES, *suffixes.SUBTITLE_SUFFIXES, ".txt")
    refused = (*suffixes.OTHER_SUBTITLES, *suffixes.WORKBOOK_SUFFIXES)
    return [path for path in source.contents if rows.suffix(path) in readable + refused]


def _keys(entry: Any) -> set[str]:
    return set(entry) if isinstance(entry, dict) else set()


def _published_json(content: Any) -> str:
    if not content or not isinstance(content, list | dict):
        return ""
    if isinstance(content, list):
        is_labelled = {"id", "label", "template"} <= _keys(content[0])
        return "something-something" if is_labelled else ""
    inner = _keys(next(iter(content.values())))  # Of the first video's entry.
    if {"videos", "sentences"} <= content.keys():
        return "msrvtt"
    if "database" in content:
        return "youcook2"
    if {"timestamps", "sentences"} <= inner:
        return "activitynet"
    return "howto100m" if {"start", "end", "text"} <= inner else ""


def _table_format(source: Source, videos: Collection[str]) -> str:
    """Timed text that names no video is about the one that its file is named after."""
    table = Table(source, manifest.SCHEMA)
    if "text" not in table.columns:
        table.check_columns()  # It says what is missing.
    msvd_columns = columns.candidates(benchmarks.MSVD_TABLE, table.names, {})
    if not benchmarks.MSVD_TABLE.missing(msvd_columns):
        return "manifest" if source.columns else "msvd"
    if transcripts.is_timed_text(table):
        if subtitles.has_video(source.path, videos) or {"words", "tokens"} & set(table.names):
            return "subtitles"
        if table.columns.keys() <= {"text", *columns.TIMES}:
            return "howto100m" if table.layout else "subtitles"
    elif not manifest.names_media(table) and subtitles.has_video(source.path, videos):
        table.require_known_times()
        if "start" in table.columns:
            raise UserError(
                f"{source.path} gives each text a start but no end. Add a column called end, or "
                "give --columns=start= to read it without video."
            )
    return "manifest"


def is_table(source: Source) -> bool:
    """Whether a file under another name, such as .txt, is a table and not plain text."""
    if source.columns or json_rows.is_json(source) or line_layouts.find(source):
        return True
    if source.head and all("\t" in line.strip() for _, line in source.head):
        return True
    header = delimited.find_header(source, manifest.SCHEMA)
    if not header or len(columns.candidates(manifest.SCHEMA, header.names, {})) < 2:
        return False
    # Prose may hold a line like "text, video". A table starts with its header, or has tabs.
    return header.header_line == source.head[0][0] or header.separator == "\t"


def file_format(source: Source, videos: Collection[str]) -> str:
    """`videos` is `subtitles.video_keys` of the file's neighbours."""
    if source.suffix in suffixes.VIDEO_SUFFIXES:
        return "subtitles"
    if source.suffix in suffixes.OTHER_SUBTITLES:
        raise UserError(f"{subtitles.not_read(source.path)}.")
    if source.suffix in suffixes.PARQUET_SUFFIXES + suffixes.WORKBOOK_SUFFIXES:
        return _table_format(source, videos)
    if source.suffix == ".json":
        content = json_rows.document(source)
        if transcripts.is_recogniser_json(content):
            return "subtitles"
        published = "" if source.columns else _published_json(content)
        return published or _table_format(source, videos)
    first_lines = [line for _, line in source.head[:3]]
    if subtitle_formats.is_subtitle_file(source):
        return "mvad" if benchmarks.MVAD_CUE.match("\n".join(first_lines)) else "subtitles"
    if not source.columns and benchmarks.lsmdc_separator(source):
        return "lsmdc"
    if source.suffix in suffixes.TABLE_SUFFIXES:
        return _table_format(source, videos)
    if first_lines and first_lines[0].lstrip().lower().startswith(("<?xml", "<!doctype", "<html")):
        raise UserError(f"{source.path} is XML or HTML, which is not read. Save it as SRT or CSV.")
    if not is_table(source):
        line_layouts.require_prose(source)
        return "text"
    try:
        return _table_format(source, videos)
    except UserError as error:
        raise UserError(f"{error} For plain sentences, give --format=text.") from error


def _sample_formats(
    source: Source, videos: Collection[str]
) -> tuple[dict[str, str], dict[str, UserError]]:
    """A file of each format in a folder, and the fault of each file that has none."""
    paths = annotations(source)
    subtitle_files = [path for path in paths if rows.suffix(path) in suffixes.SUBTITLE_SUFFIXES]
    # Files that are named after no video come first, as a manifest would be among them.
    others = sorted(
        set(paths) - set(subtitle_files),
        key=lambda path: (subtitles.has_video(path, videos), path.endswith(".txt"), path),
    )
    examples: dict[str, str] = {}
    faults = {}
    for path in subtitle_files[:1] + others[:_FILES_SAMPLED]:
        try:
            examples.setdefault(file_format(source.at(path), videos), path)
        except UserError as error:
            faults[path] = error  # Not every file in a folder is meant for us.
    if subtitle_files and "mvad" not in examples:
        examples.setdefault("subtitles", subtitle_files[0])
    return examples, faults


def folder_format(source: Source) -> str:
    if files.is_file(f"{source.path}/dataset.json"):
        return DATASET
    if files.is_file(f"{source.path}/{benchmarks.MSVD_SENTENCES['train']}"):
        return "msvd"
    videos = subtitles.video_keys(source.contents)
    examples, faults = _sample_formats(source, videos)
    known = examples.keys() - {"text"}
    if "subtitles" in known:
        known.discard("howto100m")  # A transcript whose video is missing.
        if "manifest" in known and not _lists_videos(source.at(examples["manifest"])):
            known.discard("manifest")
    if len(known) > 1:
        found = " and ".join(f"{examples[name]} is {name}" for name in sorted(known))
        raise UserError(
            f"{source.path} holds files in several formats: {found}. "
            "Give one file as --source, or choose with --format."
        )
    if known:
        return known.pop()
    for path, fault in faults.items():
        tabular = rows.suffix(path) in suffixes.TABLE_SUFFIXES and not path.endswith(".json")
        if tabular or not (videos or examples):
            raise UserError(f"{fault} If that file is not the source, choose with --format.")
    if videos:
        return "subtitles"
    return "text" if examples else ""


def _lists_videos(source: Source) -> bool:
    return manifest.names_media(Table(source, manifest.SCHEMA))
