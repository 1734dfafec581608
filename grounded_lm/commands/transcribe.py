"""Writes subtitles for the speech in videos: Whisper's words, rescored by a model that sees them.

usage: grounded-lm transcribe [--model=MODEL] [--recogniser=SIZE] [--out=DIR] VIDEO_OR_FOLDER...

The default model is smolvlm2-256m, and --model=none gives the recogniser's own result.
"""

from typing import TYPE_CHECKING

from absl import flags

from grounded_lm import cli
from grounded_lm.commands import rescoring_flags
from grounded_lm.errors import UserError
from grounded_lm.formats import subtitle_output
from grounded_lm.speech import DEFAULT_RECOGNISER
from grounded_lm.storage import pretrained

if TYPE_CHECKING:
    from grounded_lm.speech.transcription import Transcript

RECOGNISER = flags.DEFINE_string(
    "recogniser", DEFAULT_RECOGNISER, "A Whisper size, a Hugging Face name or a folder."
)
LANGUAGE = flags.DEFINE_string("language", None, "A code such as en or ja. Default: detected.")
DEVICE = flags.DEFINE_enum("device", "cpu", ("cpu", "cuda"), "Where the recogniser runs.")
OUT = flags.DEFINE_string(
    "out", None, "A folder, or one video's .srt, .vtt or .json file. Default: beside each video."
)
SUBTITLE_FORMAT = flags.DEFINE_enum(
    "subtitle_format", "srt", subtitle_output.FORMATS, "Unless --out says.", case_sensitive=False
)
REFERENCES = flags.DEFINE_string("references", None, "A folder of true subtitles, for error rates.")
TUNE_ON = flags.DEFINE_string(
    "tune_on", None, "A folder of videos with true subtitles beside them, to tune the weights on."
)
NBEST_OUT = flags.DEFINE_string("nbest_out", None, "A new file for the lists, as `rescore` reads.")


def _model_names() -> list[str]:
    names = rescoring_flags.MODEL.value or [pretrained.SMOLVLM2_NAME]
    return [name for name in names if name != "none"]


def _show(transcript: "Transcript") -> None:
    if cli.JSON.value:
        for cue in transcript.cues:
            cli.show({"video": transcript.video, **cue._asdict()}, "")
        return
    name = transcript.file or transcript.video
    changed = sum(cue.text != cue.first_pass for cue in transcript.cues)
    summary = f"{len(transcript.cues):,} cues, {changed:,} changed by rescoring"
    cli.show({}, f"{name}: {summary if transcript.cues else 'no speech'}.")


def main(arguments: list[str]) -> None:
    from grounded_lm.evaluation import rescore
    from grounded_lm.speech import plan, transcription

    weights = rescoring_flags.given_weights(is_tuning=bool(TUNE_ON.value))
    work = plan.make(
        arguments,
        OUT.value,
        SUBTITLE_FORMAT.value.lower(),
        REFERENCES.value,
        TUNE_ON.value,
        NBEST_OUT.value,
        LANGUAGE.value,
    )
    names = _model_names()
    transcription.check(work, len(names), weights, bool(rescoring_flags.BASELINE.value))
    if not work.tasks:
        return
    from grounded_lm.speech.recogniser import Recogniser  # The plan has checked for the extra.

    recogniser = Recogniser(RECOGNISER.value, LANGUAGE.value, DEVICE.value)
    models, baseline = rescoring_flags.open_models(names, needs_tensorflow=bool(names))
    done = transcription.run(work, recogniser, models, weights, baseline, on_video=_show)
    if done.result:
        cli.show(done.result, f"\n{rescore.for_people(done.result)}")
    if done.failures:
        raise UserError(
            f"{len(done.failures):,} of {len(work.tasks):,} videos were skipped. The rest are done."
        )


if __name__ == "__main__":
    rescoring_flags.show_in_help()
    cli.run(main)
