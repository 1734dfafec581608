"""Writes the requests that TF Serving replays before it offers a new version."""

from collections.abc import Mapping

import tensorflow as tf
from google.protobuf import wrappers_pb2

from grounded_lm.serving.backends import Arrays


def _field(number: int, content: bytes) -> bytes:
    """One length-delimited protobuf field, for a `number` below 16.

    The package that has the server's own messages requires one particular TensorFlow version.
    """
    as_field_one = wrappers_pb2.BytesValue(value=content).SerializeToString()
    return bytes([number << 3 | 2]) + as_field_one[1:]


def _prediction_log(model: str, signature: str, inputs: Arrays) -> bytes:
    request = _field(1, _field(1, model.encode()) + _field(3, signature.encode()))  # model_spec
    for name, array in inputs.items():
        tensor = tf.make_tensor_proto(array).SerializeToString()
        request += _field(2, _field(1, name.encode()) + _field(2, tensor))  # An entry of inputs.
    return _field(6, _field(1, request))  # predict_log.request


def write(path: str, model: str, requests: Mapping[str, Arrays]) -> None:
    with tf.io.TFRecordWriter(path) as writer:
        for signature, inputs in requests.items():
            writer.write(_prediction_log(model, signature, inputs))
