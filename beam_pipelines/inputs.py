"""Reads and checks all of a job's input, before anything is written or any model is loaded."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from beam_pipelines.plan import Plan
from beam_pipelines.settings import Settings
from grounded_lm.errors import UserError
from grounded_lm.formats import media, sources
from grounded_lm.formats.rows import Row, Source

NO_VIDEO_ADVICE = "Check --videos or --features, or give --keep_text_only to do without video."


def _require_rows(plan: Plan, source: Source, keep_text_only: bool) -> None:
    problem = plan.examples.get("problem")
    if not plan.texts:
        # A reader that found nothing says why. Whether the video is there does not matter yet.
        cause = f": {plan.reader_problem}" if plan.reader_problem else ""
        raise UserError(f"{source.path} holds no text{cause}.")
    video, features = plan.examples.get("video"), plan.examples.get("features")
    if video and features:
        raise UserError(
            f"{video.where} names a video, but {features.where} names features. "
            "A dataset takes one kind."
        )
    if problem and not (video or features or keep_text_only):
        raise UserError(f"no video was found: {problem.problem}. {NO_VIDEO_ADVICE}")


@contextlib.contextmanager
def read(settings: Settings, note: Callable[[str], None]) -> Iterator[dict[str, Plan]]:
    """Each corpus by its folder in the output. "" is absent if the source is a dataset."""
    with contextlib.ExitStack() as stack:
        plans = {}
        for corpus, path in {"": settings.source, **settings.text_folders()}.items():
            source = Source(path, settings.encoding, settings.language, note)
            name = sources.recognise(source, "" if corpus else settings.format)
            if name == sources.DATASET:
                if corpus:
                    raise UserError(f"--text={path} is a dataset. Give the text that it came from.")
                continue
            finder = None
            if not corpus:
                finder = media.Finder(source.folder, settings.videos, settings.features)
            rows = sources.read(source, name)
            if finder and name == "manifest" and (settings.videos or settings.features):
                rows = _with_media(rows, finder)
            plan = plans[corpus] = stack.enter_context(Plan(rows, finder))
            _require_rows(plan, source, settings.keep_text_only)
            if finder and (settings.videos or settings.features) and not plan.names_media:
                raise UserError(
                    f"no row of {path} names a video, so --videos and --features have no use. "
                    "A manifest needs a column called video, or ids that are the files' names."
                )
        yield plans


def _with_media(rows: Iterator[Row], finder: media.Finder) -> Iterator[Row]:
    """Where a manifest names no media, its ids may be the names of the files."""
    first = next(rows, None)
    by_id = first is not None and not first.media and bool(finder.find(first.id)[0])
    for row in itertools.chain([first] if first else [], rows):
        yield row._replace(media=row.media or row.id) if by_id else row
