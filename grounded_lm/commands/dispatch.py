"""The `grounded-lm` command: it imports only the binary that was asked for."""

import sys

import grounded_lm
from grounded_lm import interrupts

COMMANDS = {
    "demo": ("grounded_lm.commands.demo", "Run everything once on synthetic clips."),
    "prepare": ("beam_pipelines.prepare", "Turn videos and text into a dataset."),
    "inspect": ("grounded_lm.commands.inspect_dataset", "Show what a dataset holds."),
    "train": ("grounded_lm.commands.train", "Train a preset on a dataset."),
    "evaluate": ("grounded_lm.commands.evaluate", "Measure a model beside its controls."),
    "score": ("grounded_lm.commands.score", "Score sentences against a video."),
    "score-dataset": ("beam_pipelines.score_dataset", "Score a whole dataset with an export."),
    "rescore": ("grounded_lm.commands.rescore", "Rescore a recogniser's n-best lists."),
    "transcribe": ("grounded_lm.commands.transcribe", "Write subtitles for the speech in videos."),
    "caption": ("grounded_lm.commands.caption", "Describe videos."),
    "combine": ("grounded_lm.commands.combine", "Mix models: late fusion and ensembles."),
    "metrics": ("grounded_lm.commands.metrics", "Compare captions with references."),
    "export": ("export.main", "Write a SavedModel for TF Serving."),
    "zoo": ("grounded_lm.commands.zoo", "Train and compare presets over several seeds."),
}


def usage() -> str:
    rows = [f"  {name:<15}{summary}" for name, (_, summary) in COMMANDS.items()]
    footer = "grounded-lm COMMAND --help lists a command's flags."
    return "\n".join(["usage: grounded-lm COMMAND [FLAGS]", "", *rows, "", footer])


@interrupts.exiting_at_once()
def main() -> None:
    # Imported here, where Ctrl-C gives no traceback.
    import difflib
    import runpy

    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help", "help"):
        print(usage())
    elif name == "--version":
        print(grounded_lm.__version__)
    elif name in COMMANDS:
        sys.argv[1:] = arguments
        runpy.run_module(COMMANDS[name][0], run_name="__main__", alter_sys=True)
    else:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f"Did you mean {close[0]}?" if close else "See grounded-lm --help."
        sys.exit(f"error: there is no command {name!r}. {hint}")
