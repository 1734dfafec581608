"""Exports a tiny model of each family, and replays it under the TensorFlow of each server image.

usage: python -m tests.export.older_tensorflow [--environments=DIR] [--python=PATH] [RUN...]

It makes the environments tf219 and tf220 in DIR with pip, unless they are there (about 2 GB each).
Those versions need an older Python, by default python3.12.
Runs that are given take the place of the tiny models.
"""

import argparse
import json
import pathlib
import subprocess
import tempfile
import types

import grounded_lm  # noqa: F401  (It sets TensorFlow's environment, so it comes first.)

# isort: split
from export import client, layout, probes, writer
from grounded_lm import config as configs
from grounded_lm.runs import Run
from grounded_lm.serving import backends
from grounded_lm.text import vocabulary
from grounded_lm.video import encoders
from grounded_lm.video.spec import PRECOMPUTED
from tests import tiny
from tests.models.smolvlm import tiny_weights

VERSIONS = {"tf219": "2.19", "tf220": "2.20"}


def replayed(export, python, requests):
    """A back end that answers these requests as the export does in another Python."""
    bodies = ",".join(client.request_body(*request) for request in requests.items())
    script = pathlib.Path(__file__).with_name("standalone.py")
    command = [python, "-I", script, layout.resolve(str(export))]
    done = subprocess.run(command, input=f"[{bodies}]", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    replies = json.loads(done.stdout)
    return types.SimpleNamespace(call=lambda name, **_: client.read_outputs(replies[name]))


def differences(run, export, pythons, with_encoder=False):
    """The largest gap between the run here and its export in each Python. Raises past 1e-4."""
    live = backends.RunBackend(run)
    if with_encoder:
        live.functions["encode"] = writer.encode_signature(run)
    requests = probes.requests(live.functions, run.tokenizer, live.describe())
    return [probes.compare(replayed(export, each, requests), live, requests) for each in pythons]


def environment(folder, version, base_python):
    python, ready = folder / "bin/python", list(folder.glob("lib/*/*/tensorflow_text"))
    if not ready:
        subprocess.run([base_python, "-m", "venv", folder], check=True)
        packages = [f"tensorflow=={version}.*", f"tensorflow-text=={version}.*"]
        packages.append("numpy<2.6")  # With a later one, TensorFlow 2.20 cannot be imported.
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def tiny_runs(folder):
    """One for each family, and one in int8. The second has a tokenizer as `prepare` learns it."""
    tokenizer = vocabulary.learn(dict.fromkeys([*tiny.NOUNS, "café"], 3), "wordpiece", 999, 3)
    yield writer.open_run(tiny_weights.write(folder / "smolvlm"))
    features = encoders.load("pixels").spec(1)
    sizes = {"vocabulary_size": len(tokenizer), "feature_width": features.width}
    config = configs.update(tiny.resolved("lm_middle"), "model", **sizes)
    run = Run(str(folder / "pixels"), config, features, tokenizer, {})
    run.write()
    run.write_weights(tiny.random_model(config.model))
    yield run
    for name in ("lm_best", "mixture", "s2vt_glove_deep_fusion"):
        yield tiny.write_run(str(folder / name), name)
    yield tiny.write_run(str(folder / "int8"), "s2vt").with_precision("int8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--environments", type=pathlib.Path, default="build/environments")
    parser.add_argument("--python", default="python3.12")
    parser.add_argument("runs", nargs="*")
    arguments = parser.parse_args()
    pythons = {
        version: environment(arguments.environments / name, version, arguments.python)
        for name, version in VERSIONS.items()
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = pathlib.Path(temporary)
        runs = map(writer.open_run, arguments.runs) if arguments.runs else tiny_runs(folder)
        for number, run in enumerate(runs):
            with_encoder = run.features is not None and run.features.encoder != PRECOMPUTED
            out = folder / f"export{number}"
            export = writer.export(run, out, with_encoder=with_encoder, precision=run.precision)
            gaps = differences(run, export.path, pythons.values(), with_encoder)
            for version, gap in zip(pythons, gaps, strict=True):
                name = f"{run.config.preset} in {run.precision}"
                print(f"{name:36} TensorFlow {version}: within {gap:.1e}", flush=True)


if __name__ == "__main__":
    main()
