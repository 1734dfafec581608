"""Starts or resumes a run: guards its folder, records its provenance and calls the loop."""

import contextlib
import dataclasses
import importlib.metadata
import operator
import os
import platform
from collections.abc import Iterator, Sequence
from typing import Any

import filelock
import keras
import tensorflow as tf

import grounded_lm
from grounded_lm import checkpoints, cli
from grounded_lm import config as configs
from grounded_lm.config import Config
from grounded_lm.data.dataset import Dataset, naming_bad_shards
from grounded_lm.errors import UserError
from grounded_lm.models.build import build_model
from grounded_lm.models.mixture import Mixture, mixture_config
from grounded_lm.runs import PROGRESS_FILE, RUN_FILE, Run
from grounded_lm.storage import files
from grounded_lm.training import loop, strategies
from grounded_lm.training.feeding import Feed
from grounded_lm.training.step import Stepper
from grounded_lm.training.strategies import Cluster
from grounded_lm.training.warm_start import Parents, WarmStart

# These change when training ends or how it is carried out, but not the weights of any step.
MAY_CHANGE = (
    "train.max_epochs",
    "train.max_steps",
    "train.patience",
    "train.checkpoint_seconds",
    "train.steps_per_call",
    "train.accumulate",  # It counts through `lanes`.
    "search.",
)
LOCK_FILE = "training.lock"


def _request(config: Config, datasets: Sequence[Dataset], parents: Parents, lanes: int) -> Any:
    """All that must stay the same when a run resumes."""
    names = [name for name in configs.SETTINGS if not name.startswith(MAY_CHANGE)]
    return {
        "--preset": config.preset,
        **{name: operator.attrgetter(name)(config) for name in names},
        "the hash of --data": ",".join(dataset.hash for dataset in datasets),
        "replicas times train.accumulate": lanes,
        **{
            f"--{name}": os.path.basename(os.path.normpath(path)) if path else ""
            for name, path in dataclasses.asdict(parents).items()
        },
    }


def _provenance(datasets: Sequence[Dataset], parents: Parents, request: Any) -> dict[str, Any]:
    packages = ("tensorflow", "tensorflow-text", "keras", "numpy")
    versions = {"grounded-lm": grounded_lm.__version__, "python": platform.python_version()}
    return {
        "versions": versions | {name: importlib.metadata.version(name) for name in packages},
        "datasets": [
            {"path": d.path, "hash": d.hash, "train_texts": d.splits["train"].texts}
            for d in datasets
        ],
        "parents": dataclasses.asdict(parents),
        "request": request,
    }


def _stored(out: str, request: Any) -> Run | None:
    """The run to resume, if `out` holds one that has saved anything."""
    files.require_own_folder(out, RUN_FILE)
    if not files.exists(os.path.join(out, RUN_FILE)):
        return None
    stored = files.read_versioned(os.path.join(out, RUN_FILE))
    before = stored.get("provenance", {}).get("request")
    if before is None:
        raise UserError(f"{out} holds other work. Give a new or empty folder.")
    if not any(files.exists(os.path.join(out, name)) for name in (PROGRESS_FILE, "members")):
        return None
    for name, value in request.items():
        if before.get(name, value) != value:
            raise UserError(
                f"{out} was started with {name} = {before[name]!r}, and cannot resume with "
                f"{value!r}. Give a new --out, with --init_from={out} to keep its weights."
            )
    return Run.open(out)


@contextlib.contextmanager
def _locked(out: str) -> Iterator[None]:
    """The system frees the lock when its process dies. A bucket has no locks."""
    if files.is_remote(out):
        yield
        return
    lock = filelock.FileLock(os.path.join(out, LOCK_FILE), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise UserError(f"another trainer is using {out}. Stop it, or give a new --out.") from error
    try:
        yield
    finally:
        lock.release()


def _check_data(datasets: Sequence[Dataset]) -> None:
    with_video = [dataset for dataset in datasets if dataset.features]
    for dataset in datasets:
        dataset.require("train")
        datasets[0].tokenizer.require_same(datasets[0].path, dataset.tokenizer, dataset.path)
        if dataset.features and with_video[0].features:
            with_video[0].features.require_same(with_video[0].path, dataset.features, dataset.path)


def _video_dropout(wanted: float, datasets: Sequence[Dataset]) -> float:
    """Clips that have no video count towards the share that trains without it."""
    splits = [dataset.splits["train"] for dataset in datasets]
    seen = sum(s.texts * s.clips_with_video / s.clips for s in splits) / sum(
        s.texts for s in splits
    )
    return max(1 - (1 - wanted) / seen, 0.0) if seen else 0.0


def make_stepper(config: Config, feed: Feed, start: WarmStart | None) -> Stepper:
    """A model and its optimizer on the cluster's devices."""
    keras.utils.set_random_seed(config.train.seed)
    tf.random.set_seed(None)  # The input's own seeds are all explicit.
    dropout = _video_dropout(config.train.video_dropout, feed.datasets)
    with feed.cluster.strategy.scope():
        model: Any = build_model(config.model, config.train.precision)
    if start:
        start.initialize(model)
    with feed.cluster.strategy.scope():
        settings = dataclasses.replace(config.train, video_dropout=dropout)
        return Stepper(model, settings, feed.cluster, feed.tokens_per_step)


def _train_one(run: Run, datasets: Sequence[Dataset], start: WarmStart | None, on: Cluster) -> None:
    feed, progress = Feed(datasets, run.config, on), run.progress()
    if loop.finished(progress, feed):
        cli.log(f"{run.path} has already finished, at step {progress.step:,}.")
        return
    stepper = make_stepper(run.config, feed, start)
    if progress.latest:
        checkpoints.read(run.checkpoint(progress.latest), stepper.variables())
        cli.log(f"Resuming {run.path} from step {progress.step:,}.")
    on.total([0.0])  # No worker is still reading a checkpoint when the chief replaces it.
    with naming_bad_shards(datasets, ("train", "validation")):
        loop.Loop(run, stepper, feed)()


def _train_members(
    run: Run, config: Config, datasets: Sequence[Dataset], parents: Parents, cluster: Cluster
) -> None:
    """Trains an ensemble's members as runs of their own, and joins them."""
    count, members = config.train.ensemble, []
    for index in range(count):
        cli.log(f"Member {index + 1} of {count}")
        seed = (config.train.seed * count + index) % 2**31
        single = configs.update(config, "train", ensemble=1, seed=seed)
        members.append(train(single, datasets, run.file(f"members/{index}"), parents, cluster))
    if cluster.is_chief:
        done = [member.progress() for member in members]
        run.write_weights(
            Mixture(run.config.model, [member.model for member in members]),
            step=sum(progress.step for progress in done),
            seconds=sum(progress.seconds for progress in done),
        )


def train(
    config: Config,
    datasets: Sequence[Dataset],
    out: str,
    parents: Parents = Parents(),  # noqa: B008, RUF100  (It is frozen.)
    cluster: Cluster | None = None,
) -> Run:
    """Trains `config` into the folder `out`, or resumes the run that is there."""
    cluster = cluster or strategies.connect()
    _check_data(datasets)
    request = _request(config, datasets, parents, cluster.replicas * config.train.accumulate)
    stored, start = _stored(out, request), None
    if stored:
        model, provenance = stored.config.model, stored.provenance
    else:
        start = WarmStart(config.model, datasets, parents)
        model, provenance = start.config, _provenance(datasets, parents, request)
        if (count := config.train.ensemble) > 1:
            model = mixture_config([model] * count, [1 / count] * count)
    features = next((d.features for d in datasets if d.features and model.wants_video), None)
    run = Run(
        out, dataclasses.replace(config, model=model), features, datasets[0].tokenizer, provenance
    )

    with contextlib.ExitStack() as stack:
        if cluster.is_chief:
            if not files.exists(run.file(RUN_FILE)):
                run.write()  # It marks the folder as ours before the lock file is in it.
            stack.enter_context(_locked(out))
            run.write()
        cluster.total([0.0])
        try:
            if config.train.ensemble > 1:
                _train_members(run, config, datasets, parents, cluster)
            else:
                _train_one(run, datasets, start, cluster)
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise UserError(f"a worker was lost. Restart every worker to resume {out}.") from error
    return run
