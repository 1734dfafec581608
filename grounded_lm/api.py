"""The public functions. Each mirrors a command's flags, and imports only what it needs."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from grounded_lm.errors import UserError

if TYPE_CHECKING:
    from grounded_lm.runs import Run
    from grounded_lm.serving.predictor import Predictor

Path = str | os.PathLike[str]  # The results of `prepare`, `train` and `export` are paths too.
Settings = Mapping[str, Any] | Sequence[str]  # {"train.seed": 1} or ["train.seed=1"]


def _assignments(settings: Settings) -> list[str]:
    if isinstance(settings, Mapping):
        return [f"{name}={value}" for name, value in settings.items()]
    return [settings] if isinstance(settings, str) else list(settings)


def _as_list(paths: Any) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return [os.fspath(path) for path in paths]


def prepare(source: Path, out: Path, **flags: Any) -> Any:
    """Turns videos and text into a dataset, or updates the one in `out`."""
    from beam_pipelines import pipeline

    return pipeline.prepare_dataset(source, out, **flags)


def train(
    data: Path | Sequence[Path],
    preset: str | None = None,
    out: Path = "",
    *,
    settings: Settings = (),
    lm: Path = "",
    vectors: Path = "",
    init_from: Path = "",
    strategy: str = "mirrored",
    tpu: str = "",
) -> "Run":
    """Trains a preset on one or several datasets into the folder `out`, or resumes the run there.

    Without a `preset`, the settings of `init_from` apply.
    """
    from grounded_lm import config as configs
    from grounded_lm import presets
    from grounded_lm.data.dataset import Dataset
    from grounded_lm.runs import Run
    from grounded_lm.training import job, parents, strategies

    if not (data and out and (preset or init_from)):
        raise UserError("train needs data, out, and a preset or init_from.")
    cluster = strategies.connect(strategy, tpu)
    config = presets.get(preset) if preset else parents.config_to_fine_tune(Run.open(init_from))
    config = configs.override(config, _assignments(settings))
    datasets = [Dataset.open(folder) for folder in _as_list(data)]
    paths = parents.ParentPaths(os.fspath(lm), os.fspath(vectors), os.fspath(init_from))
    return job.train(config, datasets, os.fspath(out), paths, cluster)


def evaluate(model: Path, data: Path, *, settings: Settings = (), **flags: Any) -> dict[str, Any]:
    """Measures a model on a split, and returns what `evaluate --json` prints."""
    from grounded_lm.evaluation import evaluate as evaluation

    return evaluation.evaluate(model, data, settings=_assignments(settings), **flags)


def export(model: Path, out: Path, **flags: Any) -> Any:
    """Writes a model as a SavedModel: the first version in `out`, or its next."""
    from export import writer

    return writer.export(model, out, **flags)


def is_url(model: str) -> bool:
    return model.lower().startswith(("http://", "https://"))


def load(
    model: Path,
    *,
    beam_width: int | None = None,
    length_penalty: float | None = None,
    prompt: str | None = None,
    precision: str | None = None,
    timeout: float = 60.0,
) -> "Predictor":
    """Opens a pretrained model, a run, an export or the URL of a served export.

    `beam_width`, `length_penalty` and `prompt` replace the model's own. `timeout` is in seconds a
    request. Only a URL needs no TensorFlow.
    """
    from export import layout
    from grounded_lm.serving import backends
    from grounded_lm.serving.predictor import Predictor

    model = os.fspath(model)
    if not is_url(model) and not layout.is_export(model):
        from grounded_lm.runs import Run

        run = Run.open(model, prompt, precision)
        return Predictor.from_run(run, backends.search_of(run, beam_width, length_penalty))
    if any(value is not None for value in (beam_width, length_penalty, prompt, precision)):
        raise UserError(
            "an export's beam width, length penalty, prompt and precision are fixed. "
            "Give its run, or export it again."
        )
    if is_url(model):
        from export.client import RestBackend

        return Predictor(RestBackend(model, timeout))
    from export.session import SessionBackend

    return Predictor(SessionBackend(model))


def transcribe(
    videos: Path | Sequence[Path],
    model: Path | Sequence[Path] | None = "smolvlm2-256m",
    *,
    baseline: Path | None = None,
    **flags: Any,
) -> Any:
    """Writes subtitles for videos. With no `model`, they are the recogniser's own."""
    from grounded_lm.speech import transcription

    names = [] if model in (None, "none") else _as_list(model)
    models = [load(name) for name in names]
    against = load(baseline) if baseline else None
    return transcription.transcribe(_as_list(videos), models, baseline=against, **flags)


def custom_objects() -> dict[str, type]:
    """Registers every model and layer with Keras, and returns them for `load_model`."""
    import keras

    from grounded_lm.models import families

    for family in families.FAMILIES.values():
        family.model_class()
    registered = keras.saving.get_custom_objects()
    return {name: kind for name, kind in registered.items() if name.startswith("grounded_lm>")}
