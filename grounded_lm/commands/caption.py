"""Describes videos. A long one gets a caption for each shot.

usage: grounded-lm caption [--model=MODEL] VIDEO_OR_FOLDER...
"""

import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from grounded_lm import cli
from grounded_lm.commands import model_flags
from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import subtitle_output, subtitle_targets
from grounded_lm.formats.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from grounded_lm.storage import files

if TYPE_CHECKING:
    from grounded_lm.serving.predictor import Predictor
    from grounded_lm.serving.video_captions import CaptionedWindow

WINDOW = flags.DEFINE_string(
    "window",
    None,
    "Seconds for each caption, 0 for one, or scenes for one a shot. "
    "Default: scenes with --subtitles and for videos over 60 s.",
)
NBEST = flags.DEFINE_integer("nbest", 1, "Captions to show, at most the beam width.", lower_bound=1)
BEAM_WIDTH = flags.DEFINE_integer("beam_width", None, "1 is greedy. Default: the run's.")
LENGTH_PENALTY = flags.DEFINE_float("length_penalty", None, "Above 0 favours longer captions.")
SUBTITLES = flags.DEFINE_string(
    "subtitles", None, "A new .srt, .vtt or .json file, or a folder for one file for each video."
)
SUBTITLE_FORMAT = flags.DEFINE_enum(
    "subtitle_format", "srt", subtitle_output.FORMATS, "For a folder.", case_sensitive=False
)


def _media(arguments: Sequence[str]) -> dict[str, str]:
    """Maps each video to its name inside the folder that was given."""
    from grounded_lm.formats import feature_files

    found = {}
    for argument in arguments:
        if not files.is_folder(argument):
            model_flags.require_media(argument)
            found[argument] = os.path.basename(argument)
            continue
        inside = files.walk(argument)
        videos = [path for path in inside if path.lower().endswith(VIDEO_SUFFIXES)]
        features = [path for path in inside if feature_files.is_features(path)]
        images = [path for path in inside if path.lower().endswith(IMAGE_SUFFIXES)]
        paths = videos or features or sorted(set(map(os.path.dirname, images)))
        if not paths:
            raise UserError(f"{argument} holds no videos, feature files or images.")
        for path in paths:
            name = os.path.relpath(path, argument)
            found[path] = os.path.basename(files.absolute(path)) if name == "." else name
    if not found:
        raise UserError("there is nothing to caption. Give video files or a folder.")
    return found


def _subtitle_files(media: dict[str, str]) -> dict[str, str]:
    out = SUBTITLES.value
    if not out:
        return {}
    targets = subtitle_targets.targets(media, out, SUBTITLE_FORMAT.value.lower(), "--subtitles")
    for target in targets.values():
        files.require_absent(target)
    return targets


def _show(path: str, window: "CaptionedWindow", label: str) -> None:
    shown = window.captions[: NBEST.value]
    result = {"video": path, "start": window.start, "end": window.end, **vars(shown[0])}
    lines = [f"{label}{shown[0].caption}"]
    if NBEST.value > 1:
        result["nbest"] = [vars(caption) for caption in shown]
        lines = [f"{label}{caption.log_prob:.2f}\t{caption.caption}" for caption in shown]
    cli.show(result, "\n".join(lines))


def _caption(model: "Predictor", path: str, label: str, subtitle_file: str | None) -> None:
    from grounded_lm.serving.video_captions import caption_video
    from grounded_lm.video import windows

    choice = WINDOW.value
    if choice is None and subtitle_file and model_flags.is_video(path):
        choice = windows.SCENES
    captioned = caption_video(model, path, choice)
    first_two = list(itertools.islice(captioned, 2))
    cues = []
    for window in itertools.chain(first_two, captioned):
        times = f"{window.start:.1f}\t{window.end:.1f}\t" if len(first_two) > 1 else ""
        _show(path, window, label + times)
        cues.append((window.start, window.end, window.captions[0].caption))
    if not any(text for _, _, text in cues):
        cli.log(f"{path} gets no words. A picture of one colour all over has no caption.")
    if subtitle_file:
        lines = subtitle_output.lines(cues, str(subtitle_output.format_of(subtitle_file)))
        files.write_lines(subtitle_file, lines, replace=False)


def main(arguments: list[str]) -> None:
    from grounded_lm.video import windows

    windows.parse(WINDOW.value)
    media = _media(arguments)
    subtitle_files = _subtitle_files(media)
    model = model_flags.open_model(
        any(map(model_flags.is_video, media)),
        beam_width=BEAM_WIDTH.value,
        length_penalty=LENGTH_PENALTY.value,
    )
    failures = 0
    for path in media:
        label = "" if arguments == [path] else f"{path}\t"
        try:
            _caption(model, path, label, subtitle_files.get(path))
        except MediaError as error:
            if len(media) == 1:
                raise
            cli.log(f"skipped: {error}")
            failures += 1
    if failures:
        raise UserError(f"{failures:,} of {len(media):,} videos were skipped. The rest are done.")


if __name__ == "__main__":
    model_flags.show_in_help()
    cli.run(main)
