"""Weights in TensorFlow's checkpoint format, which has checksums and runs no code."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

import keras
import tensorflow as tf

from grounded_lm import migrations
from grounded_lm.errors import UserError
from grounded_lm.models.contract import Model
from grounded_lm.storage import files

# A checkpoint's index, its data, or the folder in which TensorFlow first writes them.
_OUR_FILE = re.compile(r"((?:best|latest)-\d+)(?:\.index|\.data-|_temp)")
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"  # Format version 1 has no such entry.


def named_weights(model: Model) -> dict[str, keras.Variable]:
    """Weights are known by their order, as in Keras's `get_weights`. The names guard that order."""
    return {f"{index}/{weight.name}": weight for index, weight in enumerate(model.stored_weights())}


def _checkpoint(model: Model, state: Mapping[str, tf.Variable]) -> tf.train.Checkpoint:
    weights = {name: weight.value for name, weight in named_weights(model).items()}
    return tf.train.Checkpoint(variables=weights | dict(state))


def _files(folder: str) -> list[tuple[str, str]]:
    """Each file that training wrote in the folder, after the name of its checkpoint."""
    found = []
    for entry in files.names_in(folder):
        ours = _OUR_FILE.match(entry)
        if ours:
            found.append((ours[1], os.path.join(folder, entry)))
    return found


def any_in(folder: str) -> bool:
    return bool(_files(folder))


def keep_only(folder: str, names: Collection[str]) -> None:
    """Deletes the other checkpoints that training wrote in `folder`, whole or half-written."""
    for name, path in _files(folder):
        if name not in names:
            files.delete(path)


def write(prefix: str, model: Model, state: Mapping[str, tf.Variable] | None = None) -> None:
    """Writes the weights and an optimizer's `state`. They count once a record points to them."""
    folder, name = os.path.split(prefix)
    try:
        _checkpoint(model, state or {}).write(prefix)
        for owner, path in _files(folder):
            if owner == name and not files.is_remote(path) and os.path.isfile(path):
                with open(path, "rb+") as stream:
                    os.fsync(stream.fileno())
    except (tf.errors.OpError, OSError) as error:
        keep_only(folder, {owner for owner, _ in _files(folder)} - {name})
        cause = str(getattr(error, "message", error)).split("; ")[-1].split(" [Op:")[0]
        raise UserError(
            f"{prefix} cannot be written: {cause}. Earlier checkpoints are intact. "
            "Put that right and run the same command again."
        ) from error


def _read_version_1(reader: Any, model: Model, state: Mapping[str, tf.Variable]) -> None:
    weights = named_weights(model)
    weight_names = {id(weight): name for name, weight in weights.items()}
    stored_names = [*reader.get_variable_to_shape_map()]
    names = migrations.checkpoint_names(stored_names, model, weight_names)
    for name, variable in (weights | dict(state)).items():
        variable.assign(tf.cast(reader.get_tensor(names[name]), variable.dtype))


def read(prefix: str, model: Model, state: Mapping[str, tf.Variable] | None = None) -> None:
    """Assigns the model's stored weights and an optimizer's `state`."""
    try:
        reader = tf.train.load_checkpoint(prefix)
        if reader.has_tensor(_OBJECT_GRAPH):
            status = _checkpoint(model, state or {}).read(prefix)
            status.expect_partial().assert_existing_objects_matched()
        else:
            _read_version_1(reader, model, state or {})
    except (tf.errors.OpError, ValueError, KeyError, AttributeError, AssertionError) as error:
        raise UserError(
            f"the checkpoint {prefix} is missing or damaged, or belongs to another model. "
            "Restore it from a copy."
        ) from error
