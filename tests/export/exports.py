"""Exports of the tiny runs, each made once in a process."""

from export import writer

_MADE = {}


def of(run):
    if run.path not in _MADE:
        _MADE[run.path] = f"{run.path}-export"
        writer.export(run, _MADE[run.path])
    return _MADE[run.path]
