"""Writes one version of an export, and publishes it only after it has proved equal to its run."""

import contextlib
import dataclasses
import os
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from export import layout, ops, probes, serving_files, warmup
from export.session import SessionBackend
from grounded_lm.errors import UserError
from grounded_lm.runs import Run
from grounded_lm.serving import backends
from grounded_lm.serving.status import Status
from grounded_lm.storage import files
from grounded_lm.video import encoders
from grounded_lm.video.spec import PRECOMPUTED

TOLERANCE = 1e-4


@dataclasses.dataclass(frozen=True)
class Exported:
    path: str
    name: str
    version: int
    signatures: list[str]
    largest_difference: float


def _describe(description: backends.Description) -> Any:
    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "row")], autograph=False)
    def describe(row: tf.Tensor) -> dict[str, tf.Tensor]:
        text = tf.fill(tf.shape(row), description.to_json())
        return {"description": text, "status": tf.fill(tf.shape(row), int(Status.OK))}

    return describe


def _encode(run: Run) -> Any:
    if run.features is None or run.features.encoder == PRECOMPUTED:
        raise UserError(
            f"{run.path} was trained on {run.features or 'text alone'}, so it has no encoder. "
            "Leave out --with_encoder."
        )
    return encoders.load_for(run.features).from_jpeg


def _save(functions: Mapping[str, Any], path: str) -> None:
    signatures = {name: function.get_concrete_function() for name, function in functions.items()}
    # The root holds exactly the variables that the graphs read, so none can be left untracked.
    root = tf.Module()
    root.weights = [*{v.ref(): v for f in signatures.values() for v in f.variables}.values()]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, path, signatures | {"serving_default": signatures["score"]}, options)
    with files.open_bytes(os.path.join(path, layout.GRAPH_FILE)) as stream:
        saved = saved_model_pb2.SavedModel.FromString(stream.read())
    ops.require_servable(saved.meta_graphs[0].graph_def)


def _compare(
    functions: Mapping[str, Any], path: str, requests: Mapping[str, backends.Arrays]
) -> float:
    """Returns the largest difference from the live functions, or refuses the export."""
    largest = 0.0
    with contextlib.closing(SessionBackend(path)) as session:
        for signature, inputs in requests.items():
            served = session.call(signature, **inputs)
            for name, tensor in functions[signature](**inputs).items():
                live, saved = tensor.numpy(), served[name]
                same = live.shape == saved.shape
                if same and live.dtype.kind == "f":
                    same = np.allclose(saved, live, rtol=1e-5, atol=TOLERANCE)
                    finite = np.isfinite(live)
                    largest = max(largest, np.abs(saved[finite] - live[finite]).max(initial=0))
                if not same or (live.dtype.kind != "f" and (live != saved).any()):
                    raise UserError(
                        f"the saved {signature} gives another {name} than the run, so nothing was "
                        "exported. Check that the run's weights are finite."
                    )
    return float(largest)


def export(
    run: Run,
    folder: str,
    name: str | None = None,
    version: int | None = None,
    search: Any = None,
    with_encoder: bool = False,
) -> Exported:
    """Adds a version to `folder`, by default the next. Earlier versions stay as they are."""
    files.require_own_folder(folder, layout.MARKER_FILE)
    name = serving_files.model_name(folder, name)
    version = max(layout.versions(folder), default=0) + 1 if version is None else version
    path = os.path.join(folder, str(version))
    files.require_absent(path)

    live = backends.RunBackend(run, search)
    functions = dict(live.functions) | ({"encode": _encode(run)} if with_encoder else {})
    description = dataclasses.replace(live.describe(), signatures=[*functions])
    functions["describe"] = _describe(description)
    requests = probes.requests(functions, run.tokenizer, description)

    serving_files.write_missing(folder, name)
    # The server polls the folder, and ignores every name that is not a number.
    partial = os.path.join(folder, f"{uuid.uuid4().hex}.partial")
    try:
        _save(functions, partial)
        difference = _compare(functions, partial, requests)
        run.tokenizer.save(os.path.join(partial, layout.EXTRA))
        warmup.write(os.path.join(partial, layout.WARMUP_FILE), name, requests)
        card = serving_files.model_card(run, name, version, description)
        files.write_bytes(os.path.join(partial, "README.md"), card.encode())
        tf.io.gfile.rename(partial, path)
    except tf.errors.OpError as error:
        raise UserError(f"{path} was not written: {error.message.strip()}") from error
    finally:
        if files.exists(partial):
            tf.io.gfile.rmtree(partial)
    return Exported(path, name, version, [*functions], difference)
