"""Starts or resumes a run: checks its inputs, claims its folder and calls the loop."""

import contextlib
import dataclasses
from collections.abc import Sequence

import keras
import tensorflow as tf

from grounded_lm import checkpoints, cli, precision
from grounded_lm import config as configs
from grounded_lm.config import Config, ModelSettings
from grounded_lm.data.dataset import Dataset, naming_bad_shards
from grounded_lm.data.training_data import TrainingData
from grounded_lm.errors import UserError
from grounded_lm.models import families
from grounded_lm.models.contract import Parents
from grounded_lm.models.mixture import mixture_config
from grounded_lm.models.mixture.model import Mixture
from grounded_lm.runs import RUN_FILE, Run, TrainingSources, require_same_tokenizer
from grounded_lm.storage import files
from grounded_lm.training import parents as parent_runs
from grounded_lm.training import resuming, strategies, validation
from grounded_lm.training.feeding import Feed
from grounded_lm.training.loop import Loop
from grounded_lm.training.parents import ParentPaths
from grounded_lm.training.schedule import Schedule
from grounded_lm.training.step import Stepper
from grounded_lm.training.strategies import Cluster


def _training_data(config: Config, datasets: Sequence[Dataset], stored: Run | None) -> TrainingData:
    """A run that resumes keeps its tokenizer. A new one gets it from its family."""
    for dataset in datasets:
        dataset.require("train")
    lead = next((dataset for dataset in datasets if dataset.features), datasets[0])
    if stored:
        return TrainingData(datasets, stored.tokenizer)

    data = TrainingData(datasets, families.of(config.model).tokenizer_for(config.model, lead))
    for dataset in datasets:
        if data.tokenizer.hash == lead.tokenizer.hash:  # It was learned for that dataset's words.
            require_same_tokenizer(lead.path, lead.tokenizer, dataset.path, dataset.tokenizer)
        if lead.features and dataset.features:
            lead.features.require_same(lead.path, dataset.features, dataset.path)
    if config.model.wants_video and not data.total("frames"):
        raise UserError(
            f"{lead.path} has no video to train on. Prepare it with videos, "
            "or choose a text-only preset such as lm_text."
        )
    return data


def _resolve(settings: ModelSettings, data: TrainingData, parents: Parents) -> ModelSettings:
    width = data.features.width if data.features and settings.wants_video else 0
    sized = dataclasses.replace(settings, vocabulary_size=len(data.tokenizer), feature_width=width)
    return families.of(settings).resolve(sized, data, parents)


def _fastest_precision(cluster: Cluster) -> str:
    if cluster.is_tpu:
        return precision.BFLOAT16
    if cluster.on_gpu or cluster.workers > 1:  # What this processor has says nothing of those.
        return precision.FLOAT32
    return precision.resolve(precision.AUTO)


def _video_dropout(wanted: float, data: TrainingData) -> float:
    """Clips that have no video count towards the share that trains without it."""
    texts_with_video = 0.0
    for dataset in data.datasets:
        split = dataset.splits["train"]
        texts_with_video += split.texts * split.clips_with_video / split.clips
    if not texts_with_video:
        return 0.0
    return max(1 - (1 - wanted) * data.total("texts") / texts_with_video, 0.0)


def make_stepper(config: Config, data: TrainingData, feed: Feed, start: Parents | None) -> Stepper:
    """A model and its optimizer on the cluster's devices. A new run has a `start`."""
    keras.utils.set_random_seed(config.train.seed)
    tf.random.set_seed(None)  # The input's own seeds are all explicit.
    with feed.cluster.strategy.scope():
        model = families.build_model(config.model, config.train.precision)
    if start is not None:
        if start.init_from is not None:
            parent_runs.require_same_architecture(start.init_from, model, start.paths["init_from"])
        model.initialize(data, start)
    dropout = _video_dropout(config.train.video_dropout, data)
    settings = dataclasses.replace(config.train, video_dropout=dropout)
    with feed.cluster.strategy.scope():
        return Stepper(model, settings, feed.cluster, feed.tokens_per_step)


def _train_one(run: Run, data: TrainingData, start: Parents | None, cluster: Cluster) -> None:
    feed, progress = Feed(data, run.config, cluster), run.progress()
    if Schedule(run.config.train, feed.steps_per_epoch).finished(progress):
        cli.log(f"{run.path} has already finished, at step {progress.step:,}.")
        return
    if start is None and not files.is_file(run.checkpoint(progress.latest) + ".index"):
        raise UserError(
            f"{run.path} has lost the checkpoint that resuming needs. Restore it, or give a new "
            f"--out with --init_from={run.path}."
        )
    stepper = make_stepper(run.config, data, feed, start)
    if start is None:
        checkpoints.read(run.checkpoint(progress.latest), stepper.model, stepper.state())
        cli.log(f"Resuming {run.path} from step {progress.step:,}.")
    cluster.total([0.0])  # No worker is still reading a checkpoint when the chief replaces it.
    fine_tuning = run.config.model.pretrained or bool(run.provenance["parents"]["init_from"])
    with naming_bad_shards(data.datasets, ("train", "validation")):
        splits = validation.choose(data.datasets, run.config.model, run.training_sources)
        validator = validation.Validator(stepper.model, feed, splits)
        Loop(run, stepper, feed, validator, validate_first=fine_tuning)()


def _train_members(
    run: Run, config: Config, data: TrainingData, paths: ParentPaths, cluster: Cluster
) -> None:
    """Trains an ensemble's members as runs of their own, and joins them."""
    count = config.train.ensemble
    folders = [run.file(f"{resuming.MEMBERS}/{index}") for index in range(count)]
    if run.progress().best and not all(files.exists(folder) for folder in folders):
        cli.log(f"{run.path} has already finished. Without its members it cannot train further.")
        return
    members = []
    for index, folder in enumerate(folders):
        cli.log(f"Member {index + 1} of {count}")
        seed = (config.train.seed * count + index) % 2**31
        single = configs.update(config, "train", ensemble=1, seed=seed)
        members.append(train(single, data.datasets, folder, paths, cluster, member=index))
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
    paths: ParentPaths = ParentPaths(),
    cluster: Cluster | None = None,
    member: int = 0,
) -> Run:
    """Trains `config` into the folder `out`, or resumes the run that is there."""
    cluster = cluster or strategies.connect()
    request = resuming.request_of(config, datasets, cluster.replicas * config.train.accumulate)
    stored = resuming.started_run(out, request, paths)
    data = _training_data(config, datasets, stored)
    start, sources = None, None
    if stored:
        run = dataclasses.replace(stored, config=resuming.resumed_config(config, stored))
        # Members that have not started yet need the parents that this command leaves out.
        paths = ParentPaths(**run.provenance["parents"] | paths.given())
    else:
        start = parent_runs.load(paths, config.model, data, member)
        settings = _resolve(config.model, data, start)
        count = config.train.ensemble
        if count > 1:
            settings = mixture_config([settings] * count, [1 / count] * count)
        features = data.features if settings.wants_video else None
        provenance = resuming.provenance_of(datasets, paths, request)
        resolved = dataclasses.replace(config, model=settings)
        if config.train.precision == precision.AUTO:
            resolved = configs.update(resolved, "train", precision=_fastest_precision(cluster))
        run = Run(out, resolved, features, data.tokenizer, provenance)
        sources = TrainingSources.of(paths.runs().values(), datasets)
        if config.model.pretrained and not validation.choose(datasets, config.model, sources):
            raise UserError(
                f"{datasets[0].path} has no unseen validation data, so nothing would show whether "
                "tuning makes the model worse. Prepare it with more footage, or give the rows a "
                "split column."
            )

    with contextlib.ExitStack() as stack:
        if cluster.is_chief:
            stack.enter_context(files.claimed(out, RUN_FILE))
            if not stored and resuming.started_run(out, request, paths):
                raise UserError(f"another command has just trained in {out}. Give a new --out.")
            run.write(sources)
            run.commit(run.progress())  # From here on, a folder without that file has lost it.
        cluster.total([0.0])
        try:
            if config.train.ensemble > 1:
                _train_members(run, config, data, paths, cluster)
            else:
                _train_one(run, data, start, cluster)
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            raise UserError(f"a worker was lost. Restart every worker to resume {out}.") from error
    return run
