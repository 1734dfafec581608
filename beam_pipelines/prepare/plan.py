"""Reads and checks all of a job's input, before anything is written or any model is loaded."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator

from beam_pipelines.settings import Settings
from grounded_lm.errors import UserError
from grounded_lm.formats import columns, media, sources
from grounded_lm.formats.rows import Row, Source
from grounded_lm.formats.sorted_rows import SortedRows
from grounded_lm.storage import files

MAIN = ""  # The corpus of --source. That of a --text is called text/NAME, like its folder.
NO_VIDEO_ADVICE = "Check --videos or --features, or give --keep_text_only to do without video."
_TEXT_ROWS_PER_PART = 20_000
_MEDIA_ROWS_PER_PART = 2_000
_VIDEOS_PER_PART = 64
_FEATURE_FILES_PER_PART = 512


def _require_usable(rows: SortedRows, path: str, keep_text_only: bool) -> None:
    if not rows.texts:
        # A reader that found nothing says why. Whether the video is there does not matter yet.
        cause = f": {rows.reader_problem}" if rows.reader_problem else ""
        raise UserError(f"{path} holds no text{cause}.")
    if rows.with_video and rows.with_features:
        raise UserError(
            f"{rows.with_video.where} names a video, but {rows.with_features.where} names "
            "features. A dataset takes one kind."
        )
    if rows.with_problem and not (rows.with_video or rows.with_features or keep_text_only):
        raise UserError(f"no video was found: {rows.with_problem.problem}. {NO_VIDEO_ADVICE}")


def _with_media(rows: Iterator[Row], finder: media.Finder) -> Iterator[Row]:
    """Where a manifest names no media, its ids may be the names of the files."""
    first = next(rows, None)
    if first is None:
        return
    ids_are_names = not first.media and bool(finder.find(first.id)[0])
    for row in itertools.chain([first], rows):
        yield row._replace(media=row.media or row.id) if ids_are_names else row


def _read_source(settings: Settings, note: Callable[[str], None]) -> SortedRows | None:
    chosen = columns.parse(settings.columns)
    source = Source(settings.source, settings.encoding, settings.language, note, chosen)
    name = sources.recognise(source, settings.format)
    media_given = bool(settings.videos or settings.features)
    if name == sources.DATASET:
        if media_given or chosen or settings.max_frames is not None:
            raise UserError(
                f"{source.path} is a dataset, whose frames are kept as they are. Leave out "
                "--videos, --features, --columns and --max_frames."
            )
        return None
    finder = media.Finder(source.folder, settings.videos, settings.features)
    found = sources.read(source, name)
    if name == "manifest" and media_given:
        found = _with_media(found, finder)
    rows = SortedRows(found, finder)
    _require_usable(rows, source.path, settings.keep_text_only)
    if rows.with_timed_stills and settings.frame_rate is None:
        raise UserError(
            f"{rows.with_timed_stills.where} gives times in a folder of pictures. Say how many "
            "pictures make a second, with --frame_rate."
        )
    if media_given and not rows.names_media:
        raise UserError(
            f"no row of {source.path} names a video, so --videos and --features have no use. "
            "A manifest needs a column called video, or ids that are the files' names."
        )
    return rows


def _read_text(path: str, settings: Settings, note: Callable[[str], None]) -> SortedRows:
    source = Source(path, settings.encoding, settings.language, note)
    name = sources.recognise(source)
    if name == sources.DATASET:
        raise UserError(f"--text={path} is a dataset. Give the text that it came from.")
    rows = SortedRows(sources.read(source, name), finder=None)
    _require_usable(rows, path, settings.keep_text_only)
    return rows


@contextlib.contextmanager
def read(settings: Settings, note: Callable[[str], None]) -> Iterator[dict[str, SortedRows]]:
    """The rows of each corpus. MAIN is absent if the source is a dataset."""
    with contextlib.ExitStack() as stack:
        corpora = {}
        with files.listing_once():
            rows = _read_source(settings, note)
            if rows is not None:
                corpora[MAIN] = stack.enter_context(contextlib.closing(rows))
            for corpus, path in settings.text_folders().items():
                rows = _read_text(path, settings, note)
                corpora[corpus] = stack.enter_context(contextlib.closing(rows))
        yield corpora


def divide(rows: SortedRows, at_least: int) -> Iterator[list[Row]]:
    """Runs of rows that never divide a video: `at_least` of them, given enough videos."""
    limit = _FEATURE_FILES_PER_PART if rows.with_features else _VIDEOS_PER_PART
    most_videos = min(math.ceil(rows.count_media() / at_least), limit)
    part: list[Row] = []
    videos = 0
    for row in rows:
        starts_video = bool(row.media) and (not part or row.media != part[-1].media)
        if starts_video:
            is_full = videos >= most_videos or len(part) >= _MEDIA_ROWS_PER_PART
        else:
            is_full = not row.media and len(part) >= _TEXT_ROWS_PER_PART
        if is_full:
            yield part
            part, videos = [], 0
        part.append(row)
        videos += starts_video
    if part:
        yield part
