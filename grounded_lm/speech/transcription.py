"""Videos in, rescored and timed subtitles out."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from grounded_lm import cli
from grounded_lm.decoding.rescoring import Weights
from grounded_lm.errors import FileError, MediaError, UserError
from grounded_lm.evaluation import rescore, verdicts
from grounded_lm.formats import subtitle_output
from grounded_lm.formats.nbest import Utterance
from grounded_lm.serving.predictor import Predictor
from grounded_lm.speech import DEFAULT_RECOGNISER, cues, fit, lists, plan
from grounded_lm.speech.alternatives import Segment
from grounded_lm.speech.plan import Path, Plan, Task
from grounded_lm.storage import files
from grounded_lm.video.spec import PRECOMPUTED

if TYPE_CHECKING:
    from grounded_lm.speech.recogniser import Recogniser


class Transcript(NamedTuple):
    video: str
    cues: list[cues.Cue]
    file: str | None  # Where the subtitles were written, if they were.


@dataclasses.dataclass
class Transcription:
    transcripts: list[Transcript] = dataclasses.field(default_factory=list)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)  # Why, for each video.
    result: dict[str, Any] | None = None  # With references: what `rescore --json` prints.


class _Recognised(NamedTuple):
    task: Task
    segments: list[Segment]
    utterances: list[Utterance]


def _recognise(
    recogniser: "Recogniser", tasks: Sequence[Task], with_lists: bool, failures: dict[str, str]
) -> Iterator[_Recognised]:
    """A video that cannot be heard costs only itself."""
    for task in tasks:
        try:
            found = recogniser.recognise(task.video, with_lists)
        except (MediaError, FileError) as error:
            failures[task.video] = str(error)
            if len(tasks) == 1:
                raise
            cli.log(f"skipped: {error}")
        else:
            yield _Recognised(task, found, lists.utterances(task.video, found, task.truth))


def _to_rescore(
    models: Sequence[Predictor], videos: Sequence[_Recognised], vouched: set[str]
) -> list[Utterance]:
    """In a language that the models do not know, a list keeps only the first pass."""
    utterances = []
    for video in videos:
        unknown = fit.unknown_languages(models, video.segments) - vouched
        if unknown:
            cli.log(
                f"{video.task.video}: the model does not know the language "
                f"({', '.join(sorted(unknown))}), so the first pass stands."
            )
        own = list(video.utterances)
        for index, segment in enumerate(video.segments):
            if segment.language in unknown:
                own[index] = lists.first_pass_only(own[index])
        utterances += own
    return utterances


def _write(video: _Recognised, choices: Sequence[int]) -> Transcript:
    shown = []
    for segment, choice in zip(video.segments, choices, strict=False):
        shown += cues.of_segment(segment, choice)
    target = video.task.target
    if target:
        format = subtitle_output.format_of(target)
        if format == "json":
            lines = subtitle_output.json_lines(cue._asdict() for cue in shown)
        else:
            lines = subtitle_output.lines((cue[:3] for cue in shown), str(format))
        files.write_lines(target, lines, replace=False)
    return Transcript(video.task.video, shown, target)


def check(work: Plan, num_models: int, weights: Weights | None, has_baseline: bool) -> None:
    """Finds options that do not go together, before any long work."""
    if not num_models and (work.tuning or weights or has_baseline):
        raise UserError("--tune_on, --lm_weight and --baseline need a --model to rescore with.")
    rescore.check_weights(weights, num_models, is_tuning=bool(work.tuning))
    if has_baseline and not work.has_references:
        raise UserError("--baseline compares error rates, so it needs --references.")


def run(
    work: Plan,
    recogniser: "Recogniser",
    models: Sequence[Predictor] = (),
    weights: Weights | None = None,
    baseline: Predictor | None = None,
    on_video: Callable[[Transcript], None] = lambda transcript: None,
) -> Transcription:
    """Writes each video's subtitles as soon as they are ready, and tells `on_video`."""
    check(work, len(models), weights, bool(baseline))
    for model in models:
        if model.features and model.features.encoder == PRECOMPUTED:
            raise UserError(
                f"{model.name} was trained on {model.features}, so it cannot read video files. "
                "Give a model whose dataset was prepared from videos, or a text-only one."
            )
    if baseline:
        verdicts.require_text_only(baseline)
    # Weights that were tuned on a language, or given with it, say how well the models know it.
    vouched = {recogniser.language} if weights and recogniser.language else set()
    development: list[Utterance] = []
    for video in _recognise(recogniser, work.tuning, True, {}):
        development += video.utterances
        vouched.update(segment.language for segment in video.segments)
    if work.tuning and not development:
        raise UserError("--tune_on holds no video with sound, so there is nothing to tune on.")
    if models and not development:
        weights = weights or fit.default_weights(len(models))

    done = Transcription()
    with_lists = bool(models or work.nbest_out or work.has_references)
    recognised = _recognise(recogniser, work.tasks, with_lists, done.failures)
    # Error rates and the verdict are over all the videos, which are then rescored together.
    groups = [list(recognised)] if work.has_references else ([video] for video in recognised)
    rows: list[dict[str, Any]] = []
    for group in groups:
        utterances = _to_rescore(models, group, vouched)
        choices = [0] * len(utterances)
        if utterances and (work.has_references or fit.is_worthwhile(models, utterances, weights)):
            rescored = rescore.rescore(
                models, utterances, lists.footage, development, weights, baseline
            )
            choices = rescored.choices
            done.result = rescored.result if work.has_references else None
            if development:
                cli.log(f"Tuned: {rescore.weight_flags(rescored.result)}")
                weights, development = rescored.weights, []
        for video in group:
            done.transcripts.append(_write(video, choices))
            choices = choices[len(video.utterances) :]
            on_video(done.transcripts[-1])
            if work.nbest_out:
                rows += map(lists.to_json, video.utterances)
    if work.nbest_out and done.transcripts:
        files.write_json_lines(work.nbest_out, rows, replace=False)
    return done


def transcribe(
    videos: Path | Sequence[Path],
    model: Predictor | Sequence[Predictor] | None = None,
    *,
    recogniser: Path = DEFAULT_RECOGNISER,
    language: str | None = None,
    device: str = "cpu",
    out: Path | None = None,
    subtitle_format: str = "srt",
    references: Path | None = None,
    tune_on: Path | None = None,
    nbest_out: Path | None = None,
    weights: Weights | None = None,
    baseline: Predictor | None = None,
) -> Transcription:
    """Mirrors the command. `model` comes from `grounded_lm.load`, and None keeps the first pass."""
    work = plan.make(videos, out, subtitle_format, references, tune_on, nbest_out, language)
    from grounded_lm.speech.recogniser import Recogniser  # The plan has checked for the extra.

    models = [model] if isinstance(model, Predictor) else model or []
    return run(work, Recogniser(str(recogniser), language, device), models, weights, baseline)
