"""Runs a command as a user does."""

import json
import subprocess
import sys


def run(name, *arguments, **flags):
    options = [f"--{flag}={value}" for flag, value in flags.items()]
    command = [sys.executable, "-m", "grounded_lm", name, *options, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def results(name, *arguments, **flags):
    """The JSON results of a run that succeeds."""
    done = run(name, *arguments, json=True, **flags)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def error(name, *arguments, **flags):
    """The one message of a run that fails."""
    done = run(name, *arguments, **flags)
    assert done.returncode and done.stderr.startswith("error: "), done.stderr
    assert done.stderr.count("\n") == 1
    return done.stderr
