"""What `transcribe` has to do, with the checks that need no model."""

import dataclasses
import importlib.util
import os
from collections.abc import Sequence

from grounded_lm import cli
from grounded_lm.errors import UserError
from grounded_lm.formats import subtitle_output, subtitle_targets, subtitles
from grounded_lm.storage import files

Path = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Task:
    video: str
    target: str | None = None  # The subtitle file to write.
    truth: list[tuple[float, float, str]] | None = None


@dataclasses.dataclass(frozen=True)
class Plan:
    tasks: list[Task]
    tuning: list[Task]
    nbest_out: str | None

    @property
    def has_references(self) -> bool:
        return any(task.truth is not None for task in self.tasks)


def _require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("faster_whisper", "ctranslate2"))):
        raise UserError(
            "transcribe needs a speech recogniser. Install the extra: "
            "pip install 'grounded-lm[speech]'"
        )


def _with_truth(tasks: Sequence[Task], folder: str | None, language: str, flag: str) -> list[Task]:
    """Adds each video's true subtitles, which are in `folder`, or else beside it."""
    found = []
    with files.listing_once():
        for task in tasks:
            cues = subtitles.cues_for(task.video, folder, language)
            truth = None if cues is None else [(cue.start, cue.end, cue.text) for cue in cues]
            found.append(dataclasses.replace(task, truth=truth))
    missing = [task.video for task in found if task.truth is None]
    if len(missing) == len(found):
        raise UserError(
            f"{flag} has no subtitles named like the videos, such as {missing[0]}. "
            "Give each file its video's name and .srt or .vtt."
        )
    if missing:
        cli.log(f"{flag}: {len(missing):,} videos have no true subtitles, such as {missing[0]}.")
    return found


def _tuning_tasks(folder: str, language: str, tasks: Sequence[Task]) -> list[Task]:
    tuning = [Task(video) for video in subtitle_targets.find_videos([folder])]
    tuning = _with_truth(tuning, None, language, "--tune_on")
    tuning = [task for task in tuning if task.truth is not None]
    measured = {files.absolute(task.video) for task in tasks if task.truth is not None}
    if any(files.absolute(task.video) in measured for task in tuning):
        cli.log("Some of the videos are also in --tune_on, so the error rates will be too good.")
    return tuning


def make(
    videos: Path | Sequence[Path],
    out: Path | None = None,
    subtitle_format: str = "srt",
    references: Path | None = None,
    tune_on: Path | None = None,
    nbest_out: Path | None = None,
    language: str | None = None,
) -> Plan:
    """A video whose subtitle file exists is skipped, unless error rates or lists are wanted."""
    _require_extra()
    if subtitle_format not in subtitle_output.FORMATS:
        raise UserError(f"--subtitle_format is one of {', '.join(subtitle_output.FORMATS)}.")
    if nbest_out:
        files.require_absent(os.fspath(nbest_out))
    if references and not files.is_folder(os.fspath(references)):
        raise UserError(f"--references={references} is not a folder. Give the subtitles' folder.")
    arguments = [videos] if isinstance(videos, str | os.PathLike) else videos
    names = subtitle_targets.find_videos([os.fspath(argument) for argument in arguments])
    folder = os.fspath(out) if out else None

    tasks = []
    for video, target in subtitle_targets.targets(names, folder, subtitle_format, "--out").items():
        if not files.exists(target):
            tasks.append(Task(video, target))
        elif references or nbest_out:
            cli.log(f"{target} already exists, and stays as it is.")
            tasks.append(Task(video))
        else:
            cli.log(f"{target} already exists, so {video} is skipped. --out writes elsewhere.")
    if references:
        tasks = _with_truth(tasks, os.fspath(references), language or "", "--references")
    tuning = _tuning_tasks(os.fspath(tune_on), language or "", tasks) if tune_on else []
    return Plan(tasks, tuning, os.fspath(nbest_out) if nbest_out else None)
