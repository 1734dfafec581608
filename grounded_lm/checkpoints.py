"""Named tensors in TensorFlow's checkpoint format, which has checksums and runs no code."""

import os
import re
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from grounded_lm.errors import UserError
from grounded_lm.storage import files


def _parts(prefix: str) -> list[str]:
    folder, name = os.path.split(prefix)
    entries = tf.io.gfile.listdir(folder) if files.exists(folder) else []
    return [os.path.join(folder, entry) for entry in entries if entry.startswith(f"{name}.")]


def keep_only(folder: str, names: Collection[str]) -> None:
    """Deletes the other checkpoints that training wrote in `folder`, whole or half-written."""
    for entry in tf.io.gfile.listdir(folder):
        ours = re.match(r"((?:best|latest)-\d+)\.(?:index|data-)", entry)
        if ours and ours[1] not in names:
            tf.io.gfile.remove(os.path.join(folder, entry))


def write(prefix: str, variables: Mapping[str, Any]) -> None:
    """Writes files that start with `prefix`. They count only once a record points to them."""
    tensors = [tf.convert_to_tensor(variable) for variable in variables.values()]
    try:
        tf.io.gfile.makedirs(os.path.dirname(prefix))
        with tf.device("/CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=prefix,
                tensor_names=list(variables),
                shape_and_slices=[""] * len(tensors),
                tensors=tensors,
            )
        for part in [] if files.is_remote(prefix) else _parts(prefix):
            with open(part, "rb+") as stream:
                os.fsync(stream.fileno())
    except (tf.errors.OpError, OSError) as error:
        for part in _parts(prefix):
            tf.io.gfile.remove(part)
        cause = str(getattr(error, "message", error)).split("; ")[-1].split(" [Op:")[0]
        raise UserError(
            f"{prefix} cannot be written: {cause}. Earlier checkpoints are intact. "
            "Make room and run the same command again."
        ) from error


def read(prefix: str, variables: Mapping[str, Any]) -> None:
    """Assigns each variable the tensor of its name."""
    for name, variable in variables.items():
        try:
            with tf.device("/CPU:0"):
                (value,) = tf.raw_ops.RestoreV2(
                    prefix=prefix,
                    tensor_names=[name],
                    shape_and_slices=[""],
                    dtypes=[tf.as_dtype(variable.dtype)],
                )
            variable.assign(value)
        except (tf.errors.OpError, ValueError) as error:
            raise UserError(
                f"the checkpoint {prefix} is missing or damaged at {name}. Restore it from a copy."
            ) from error
