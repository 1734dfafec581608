"""Describes videos. A long one is captioned window by window.

usage: grounded-lm caption --model=MODEL VIDEO_OR_FOLDER...
"""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from absl import flags

from grounded_lm import cli
from grounded_lm.commands import model_flags
from grounded_lm.errors import UserError
from grounded_lm.formats import subtitle_output
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.storage import files

if TYPE_CHECKING:
    from grounded_lm.serving.predictor import Caption, Predictor

WINDOW = flags.DEFINE_float(
    "window", None, "Seconds for each caption, or 0 for one. Default: 10, for videos over 60 s."
)
NBEST = flags.DEFINE_integer("nbest", 1, "Captions to show, at most the beam width.", lower_bound=1)
BEAM_WIDTH = flags.DEFINE_integer("beam_width", None, "1 is greedy. Default: the run's.")
LENGTH_PENALTY = flags.DEFINE_float("length_penalty", None, "Above 0 favours longer captions.")
SUBTITLES = flags.DEFINE_string(
    "subtitles", None, "A new .srt or .vtt file, or a folder for one file for each video."
)
SUBTITLE_FORMAT = flags.DEFINE_enum(
    "subtitle_format", "srt", subtitle_output.FORMATS, "For a folder.", case_sensitive=False
)

_LONG_SECONDS, _WINDOW_SECONDS, _SHORTEST_WINDOW = 60.0, 10.0, 0.1


def _media(arguments: Sequence[str]) -> dict[str, str]:
    """Maps each file to its name inside the folder that was given."""
    from grounded_lm.formats import feature_files
    from grounded_lm.storage import files

    found = {}
    for argument in arguments:
        if not files.is_folder(argument):
            model_flags.require_media(argument)
            found[argument] = os.path.basename(argument)
            continue
        inside = files.walk(argument)
        videos = [path for path in inside if path.lower().endswith(VIDEO_SUFFIXES)]
        paths = videos or [path for path in inside if feature_files.is_features(path)]
        if not paths:
            raise UserError(f"{argument} holds no video or feature files.")
        found |= {path: os.path.relpath(path, argument) for path in paths}
    if not found:
        raise UserError("there is nothing to caption. Give video files or a folder.")
    return found


def _subtitle_files(media: dict[str, str]) -> dict[str, str]:
    if not (out := SUBTITLES.value):
        return {}
    single = out.lower().endswith(tuple(f".{format}" for format in subtitle_output.FORMATS))
    owners: dict[str, str] = {}
    for path, name in media.items():
        name = f"{os.path.splitext(name)[0]}.{SUBTITLE_FORMAT.value.lower()}"
        target = out if single else os.path.join(out, name)
        files.require_absent(target)
        if owners.setdefault(target, path) != path:
            advice = "Give --subtitles a folder" if single else "Caption them separately"
            raise UserError(f"{owners[target]} and {path} would both write {target}. {advice}.")
    return {path: target for target, path in owners.items()}


def windows(length: float, size: float | None) -> list[tuple[float, float]]:
    """A remainder of under half a window joins the window before it."""
    if size is None:
        size = _WINDOW_SECONDS if length > _LONG_SECONDS else 0
    count = max(1, math.floor(length / size + 0.5)) if size else 1
    return list(itertools.pairwise([*(round(i * size, 6) for i in range(count)), length]))


def _length(path: str, frame_rate: float) -> float:
    from grounded_lm.formats import feature_files
    from grounded_lm.storage import files
    from grounded_lm.video import decode

    file, _ = feature_files.split_address(path)
    with files.local_file(file) as local:
        if feature_files.is_features(path):
            return len(feature_files.read(local + path[len(file) :])) / frame_rate
        return decode.duration(local)


def _caption(model: "Predictor", path: str) -> Iterator[tuple[float, float, list["Caption"]]]:
    spans = windows(_length(path, model.reader.spec.frame_rate), WINDOW.value)
    for span, found in zip(spans, model.caption(model.reader.segments(path, spans)), strict=True):
        yield *span, found[: NBEST.value]


def _show(path: str, start: float, end: float, found: list["Caption"], label: str) -> None:
    result = {"video": path, "start": start, "end": end, **vars(found[0])}
    lines = [f"{label}{found[0].caption}"]
    if NBEST.value > 1:
        result["nbest"] = [vars(caption) for caption in found]
        lines = [f"{label}{caption.log_prob:.2f}\t{caption.caption}" for caption in found]
    cli.show(result, "\n".join(lines))


def main(arguments: list[str]) -> None:
    cli.required(model_flags.MODEL)
    if WINDOW.value and not _SHORTEST_WINDOW <= WINDOW.value < math.inf:
        raise UserError(f"--window is {WINDOW.value}. Give 0, or {_SHORTEST_WINDOW} s or more.")
    media = _media(arguments)
    targets = _subtitle_files(media)
    model = model_flags.open_model(
        any(map(model_flags.is_video, media)),
        beam_width=BEAM_WIDTH.value,
        length_penalty=LENGTH_PENALTY.value,
    )
    model.require_captioner()
    from grounded_lm.errors import MediaError

    failures = 0
    for path in media:
        try:
            cues = list(_caption(model, path))
        except MediaError as error:
            if len(media) == 1:
                raise
            cli.log(f"skipped: {error}")
            failures += 1
            continue
        for start, end, found in cues:
            name = "" if arguments == [path] else f"{path}\t"
            _show(path, start, end, found, name + f"{start:.1f}\t{end:.1f}\t" * (len(cues) > 1))
        if target := targets.get(path):
            best = [(start, end, found[0].caption) for start, end, found in cues]
            files.write_lines(target, subtitle_output.lines(best, target[-3:].lower()))
    if failures:
        raise UserError(f"{failures:,} of {len(media):,} videos were skipped. The rest are done.")


if __name__ == "__main__":
    model_flags.show_in_help()
    cli.run(main)
