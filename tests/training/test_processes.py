"""Real processes: kills, signals and two workers on 127.0.0.1."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf

from grounded_lm import config as configs
from grounded_lm import presets
from grounded_lm.runs import Run
from grounded_lm.training import job
from tests import tiny

KILLS = int(os.environ.get("GROUNDED_LM_KILLS", "2"))
STEPS = 60 * (KILLS + 2)
SETTINGS = [*tiny.shrunk(presets.get("lm_middle")), "train.batch_size=4", "train.patience=1000"]
SETTINGS += ["train.validate_every=25", "train.checkpoint_seconds=0"]


def start(dataset, out, steps, *flags, env=None):
    command = [sys.executable, "-m", "grounded_lm", "train", "--preset=lm_middle", *flags]
    command += [f"--data={dataset.path}", f"--out={out}", f"--set=train.max_steps={steps}"]
    command += [f"--set={setting}" for setting in SETTINGS]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env={**os.environ, **(env or {})}, **pipes)


def saved_step(out):
    path = out / "progress.json"
    return json.loads(path.read_text())["step"] if path.exists() else 0


def wait_for_step(step, out, process):
    deadline = time.monotonic() + 120
    while saved_step(out) < step:
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def final_state(run):
    reader = tf.train.load_checkpoint(run.checkpoint(run.progress().latest))
    names = [name for name in reader.get_variable_to_shape_map() if name.startswith("variables")]
    return {name: reader.get_tensor(name) for name in names}


def unbroken(dataset, out, steps, *settings):
    settings = [*SETTINGS, f"train.max_steps={steps}", "train.checkpoint_seconds=999", *settings]
    return job.train(configs.override(presets.get("lm_middle"), settings), [dataset], str(out))


def test_killed_and_resumed_ends_with_the_same_weights(dataset, tmp_path):
    out, rng = tmp_path / "killed", random.Random(0)
    for number in [signal.SIGKILL] * KILLS + [signal.SIGTERM]:
        process = start(dataset, out, STEPS)
        wait_for_step(saved_step(out) + rng.randint(1, 30), out, process)
        time.sleep(rng.uniform(0, 0.03))
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
    assert f"stopped at step {saved_step(out):,} and saved" in errors
    assert saved_step(out) < STEPS

    process = start(dataset, out, STEPS)
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0
    assert all(line.startswith(("Resuming", "step ")) for line in errors.splitlines()), errors
    resumed, whole = Run.open(str(out)), unbroken(dataset, tmp_path / "whole", STEPS)
    np.testing.assert_equal(final_state(resumed), final_state(whole))
    assert resumed.progress().best_perplexity == whole.progress().best_perplexity


def test_two_workers_equal_one_process_even_after_one_is_killed(dataset, tmp_path):
    out, steps = tmp_path / "two", 60

    @contextlib.contextmanager
    def workers():
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            hosts = [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]
        tasks = [
            {"cluster": {"worker": hosts}, "task": {"type": "worker", "index": n}} for n in (0, 1)
        ]
        processes = [
            start(
                dataset, out, steps, "--strategy=multi_worker", env={"TF_CONFIG": json.dumps(task)}
            )
            for task in tasks
        ]
        try:
            yield processes
        finally:
            for process in processes:
                process.kill()
                process.communicate()

    with workers() as (chief, other):
        wait_for_step(10, out, chief)
        other.kill()
    assert saved_step(out) < steps
    with workers() as (chief, other):
        outputs = [process.communicate(timeout=180) for process in (chief, other)]
        assert (chief.returncode, other.returncode) == (0, 0), outputs
    assert outputs[1][0] == ""

    two, one = Run.open(str(out)), unbroken(dataset, tmp_path / "one", steps, "train.accumulate=2")
    expected = final_state(one)
    for name, value in final_state(two).items():
        np.testing.assert_allclose(value, expected[name], atol=1e-5, err_msg=name)
    assert two.progress().best_perplexity == pytest.approx(one.progress().best_perplexity, rel=1e-5)
