"""What a run records of the command that started it, and whether another command may resume it."""

import importlib
import operator
import os
import platform
from collections.abc import Mapping, Sequence
from typing import Any

import grounded_lm
from grounded_lm import checkpoints
from grounded_lm import config as configs
from grounded_lm.config import Config
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.runs import PROGRESS_FILE, RUN_FILE, Run
from grounded_lm.storage import files
from grounded_lm.training import parents
from grounded_lm.training.parents import ParentPaths

MEMBERS = "members"  # The folder of an ensemble's runs.
# These change when training ends or how it is carried out, but not the weights of any step so far.
MAY_CHANGE = (
    "train.max_epochs",
    "train.max_steps",
    "train.patience",
    "train.checkpoint_seconds",
    "train.steps_per_call",
    "train.accumulate",  # It counts through `lanes`.
    "search.",
)


def request_of(config: Config, datasets: Sequence[Dataset], lanes: int) -> dict[str, Any]:
    """All that must stay the same when a run resumes, apart from its parents."""
    request: dict[str, Any] = {"--preset": config.preset}
    for name in configs.settable(config):
        if not name.startswith(MAY_CHANGE):
            request[name] = operator.attrgetter(name)(config)
    request["the hash of --data"] = ",".join(dataset.hash for dataset in datasets)
    request["replicas times train.accumulate"] = lanes
    return request


def provenance_of(
    datasets: Sequence[Dataset], paths: ParentPaths, request: Mapping[str, Any]
) -> dict[str, Any]:
    versions = {"grounded-lm": grounded_lm.__version__, "python": platform.python_version()}
    for package in ("tensorflow", "tensorflow_text", "keras", "numpy"):
        versions[package.replace("_", "-")] = importlib.import_module(package).__version__
    return {
        "versions": versions,
        "datasets": [
            {"path": each.path, "hash": each.hash, "train_texts": each.splits["train"].texts}
            for each in datasets
        ],
        "parents": vars(paths),
        "parent_fingerprints": {
            flag: parents.fingerprint(flag, path) for flag, path in paths.given().items()
        },
        "request": request,
    }


def _require_same_parents(run: Run, paths: ParentPaths) -> None:
    """A parent is known by its content, or by its path where that cannot be read."""
    for flag, path in paths.given().items():
        before = run.provenance["parents"][flag]
        recorded = run.provenance.get("parent_fingerprints", {}).get(flag)
        if before and not recorded:  # Format version 1 has none.
            recorded = parents.fingerprint(flag, before)
        present = parents.fingerprint(flag, path)
        if recorded and present:
            same = recorded == present
        else:
            same = bool(before) and files.absolute(before) == files.absolute(path)
        if not same:
            how = (
                f"from another --{flag} ({before} as it was then)"
                if before
                else f"without --{flag}"
            )
            raise UserError(
                f"{run.path} was started {how}, and cannot resume with {path}. "
                f"Give a new --out, or leave out --{flag} to resume it."
            )


def started_run(out: str, request: Mapping[str, Any], paths: ParentPaths) -> Run | None:
    """The run to resume, if `out` holds one that has saved anything. Other work is refused."""
    files.require_own_folder(out, RUN_FILE)
    if not files.exists(os.path.join(out, RUN_FILE)):
        return None
    stored = files.read_versioned(os.path.join(out, RUN_FILE))
    before = stored.get("provenance", {}).get("request")
    if before is None:
        raise UserError(f"{out} holds other work. Give a new or empty folder.")

    progress_file = os.path.join(out, PROGRESS_FILE)
    members = os.path.join(out, MEMBERS)
    has_members = any(
        checkpoints.any_in(os.path.join(members, name, "checkpoints"))
        for name in files.names_in(members)
    )
    if files.exists(progress_file):
        progress = files.read_versioned(progress_file)
        if not (progress["best"] or progress["latest"] or has_members):
            return None
    elif checkpoints.any_in(os.path.join(out, "checkpoints")):
        raise UserError(
            f"{out} holds checkpoints but has lost its {PROGRESS_FILE}, so it cannot resume. "
            "Restore that file, or give a new --out."
        )
    elif not has_members:
        return None

    for name, value in request.items():
        if before.get(name, value) != value:
            raise UserError(
                f"{out} was started with {name} = {before[name]!r}, and cannot resume with "
                f"{value!r}. Give a new --out, with --init_from={out} to keep its weights."
            )
    run = Run.open(out)
    _require_same_parents(run, paths)
    return run


def resumed_config(config: Config, stored: Run) -> Config:
    """The stored config, with whatever may change taken from the new one."""
    changes = {}
    for name in MAY_CHANGE:
        section, _, key = name.partition(".")
        if section == "train":
            changes[key] = getattr(config.train, key)
    resumed = configs.update(stored.config, "train", **changes)
    return configs.update(resumed, "search", **vars(config.search))
