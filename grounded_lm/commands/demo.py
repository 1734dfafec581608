"""Runs the whole toolkit once on synthetic clips, through the real commands.

grounded-lm demo [--out=DIR]
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from typing import Any

from absl import flags

from grounded_lm import cli
from grounded_lm.errors import UserError
from grounded_lm.storage import files

OUT = flags.DEFINE_string("out", "demo-output", "Where the clips, runs and export go.")
CLIPS = flags.DEFINE_integer("clips", 300, "How many clips to render.", lower_bound=20)
STEPS = flags.DEFINE_integer("steps", 400, "Training steps for each model.", lower_bound=1)
MARKER = "demo.json"

NEXT_STEPS = """\
These clips are synthetic, so the figures only show that the parts work together.
On your own footage, a pretrained model needs no training:

  grounded-lm caption clip.mp4
  grounded-lm score --video=clip.mp4 "a sentence to score"

With subtitles beside each video, you can tune it:

  grounded-lm prepare --source=my_videos --encoder=smolvlm2-256m --out=data/mine
  grounded-lm train --data=data/mine --preset=smolvlm --out=runs/mine
  grounded-lm evaluate --model=runs/mine --data=data/mine
  grounded-lm export --model=runs/mine --out=exports/mine"""


def _call(*arguments: str) -> list[dict[str, Any]]:
    cli.log(f"\n$ {shlex.join(['grounded-lm', *arguments])}")
    command = [sys.executable, "-m", "grounded_lm", arguments[0], "--json", *arguments[1:]]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise UserError(f"the demo stopped, because `grounded-lm {arguments[0]}` failed.")
    return [json.loads(line) for line in done.stdout.splitlines()]


def _claim(out: str) -> None:
    """An earlier demo's runs resume. One of another size would not match them."""
    files.require_own_folder(out, MARKER)
    marker, settings = os.path.join(out, MARKER), {"clips": CLIPS.value, "steps": STEPS.value}
    if files.exists(marker) and files.read_versioned(marker) != settings:
        raise UserError(f"{out} holds a demo of another size. Give a new --out.")
    files.write_versioned(marker, settings)
    shutil.rmtree(os.path.join(out, "report"), ignore_errors=True)


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    from grounded_lm.commands import demo_clips

    out = OUT.value
    _claim(out)
    cli.log(f"Rendering {CLIPS.value} synthetic clips in {out}/clips")
    video, scene = demo_clips.write(f"{out}/clips", CLIPS.value)
    data, page = f"--data={out}/data", f"{out}/report/lm_middle.html"
    if not files.exists(f"{out}/data/dataset.json"):
        source = f"--source={out}/clips/manifest.jsonl"
        _call("prepare", source, "--encoder=pixels", f"--out={out}/data")

    results = {}
    options = {
        "lm_text": [],
        "lm_middle": [f"--report={page}", f"--baseline={out}/runs/lm_text"],
        "s2vt": ["--nometeor"],
    }
    for preset, extra in options.items():
        run = f"{out}/runs/{preset}"
        steps = [f"--set=train.max_steps={STEPS.value}", "--set=train.validate_every=100"]
        if preset == "s2vt":  # Noise meant for real footage would drown a thin ring's colour.
            steps.append("--set=model.feature_noise=0.3")
        _call("train", data, f"--preset={preset}", f"--out={run}", *steps)
        (results[preset],) = _call("evaluate", f"--model={run}", data, *extra)

    _call("export", f"--model={out}/runs/lm_middle", f"--out={out}/export")
    wrong = next(colour for colour in demo_clips.COLOURS if colour != scene["colour"])
    texts = [
        demo_clips.PATTERNS[0].format(**{**scene, "colour": c}) for c in (scene["colour"], wrong)
    ]
    scores = _call("score", f"--model={out}/export", f"--video={video}", *texts)
    (caption,) = _call("caption", f"--model={out}/runs/s2vt", video)

    grounded = results["lm_middle"]
    rows = {
        "Text only": results["lm_text"],
        "Middle fusion": grounded,
        "Middle fusion, blinded": grounded["controls"]["blind"],
        "Middle fusion, another clip's video": grounded["controls"]["other_clip"],
    }
    perplexities = [(name, row["perplexity_per_word"]) for name, row in rows.items()]
    sections = [
        "\n" + cli.table(perplexities, ["Synthetic test clips", "Perplexity per word"]),
        cli.table([(s["text"], s["log_prob"]) for s in scores], [video, "Log-probability"]),
        f"S2VT's caption: {caption['caption']}\nWord by word, with frames: {page}",
        NEXT_STEPS,
    ]
    summary = {"synthetic": True, **results, "scores": scores, "caption": caption["caption"]}
    cli.show(summary, "\n\n".join(sections))


if __name__ == "__main__":
    cli.run(main)
