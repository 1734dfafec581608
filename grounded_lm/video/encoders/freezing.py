"""Turns a pretrained backbone into a graph of constants that maps images to one vector each."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants
from tensorflow.python.grappler import tf_optimizer

from grounded_lm.video.encoders.encoder import normalise
from grounded_lm.video.preprocessing import Preprocessing

INPUT, OUTPUT = "images:0", "Identity:0"
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
Network = Callable[[tf.Tensor], tf.Tensor]


def _fold_constants(frozen: Any) -> tf.compat.v1.GraphDef:
    """Runs only the passes that leave standard ops, so that the graph loads on any machine."""
    meta = tf.compat.v1.train.export_meta_graph(
        graph_def=frozen.graph.as_graph_def(), graph=frozen.graph
    )
    meta.collection_def["train_op"].node_list.value.append(OUTPUT)
    config = tf.compat.v1.ConfigProto()
    passes = config.graph_options.rewrite_options
    passes.optimizers.extend(["constfold", "dependency", "pruning"])
    passes.min_graph_nodes = -1
    return tf_optimizer.OptimizeGraph(config, meta)


def _value(constant: Any) -> np.ndarray:
    return tf.make_ndarray(constant.attr["value"].tensor)


def _set_value(constant: Any, values: np.ndarray) -> None:
    constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values))


class _Wiring:
    """Which nodes of a graph read which."""

    def __init__(self, graph: tf.compat.v1.GraphDef) -> None:
        self.nodes = {node.name: node for node in graph.node}
        self._readers: dict[str, list[Any]] = {name: [] for name in self.nodes}
        for node in graph.node:
            for name in node.input:  # An input is written "node", "node:output" or "^node".
                self._readers[name.lstrip("^").split(":")[0]].append(node)

    def constant(self, name: str) -> Any:
        """The node of this name, if it is a constant."""
        node = self.nodes.get(name)
        return node if node is not None and node.op == "Const" else None

    def unshared_constant(self, name: str) -> Any:
        """The same, if it can be changed without another node noticing."""
        return self.constant(name) if len(self._readers.get(name, ())) == 1 else None

    def per_channel_step(self, source: Any, op: str, channels: int) -> tuple[Any, Any]:
        """The sole reader of `source`, and its constant, if it applies `op` channel by channel."""
        readers = self._readers[source.name]
        if len(readers) != 1 or readers[0].op != op:
            return None, None
        [step] = readers
        first, second = step.input[:2]
        constant = self.unshared_constant(second if first == source.name else first)
        if constant is None:
            return None, None
        values = _value(constant)
        if values.shape[-1:] != (channels,) or values.size != channels:
            return None, None
        return step, constant


def _fold_batch_norm(conv: Any, wiring: _Wiring) -> None:
    """Rewrites conv(x, k) * a + b as bias_add(conv(x, k * a), b), which runs as one kernel."""
    kernel = wiring.unshared_constant(conv.input[1])
    if kernel is None:
        return
    weights = _value(kernel)
    # A depthwise kernel spreads its output channels over its last two axes.
    channel_shape = weights.shape[3:] if conv.op == "Conv2D" else weights.shape[2:]
    channels = int(np.prod(channel_shape))
    multiply, scale = wiring.per_channel_step(conv, "Mul", channels)
    if multiply:
        _set_value(kernel, weights * _value(scale).reshape(channel_shape))
        multiply.op = "Identity"
        multiply.input[:] = [conv.name]
    add, bias = wiring.per_channel_step(multiply or conv, "AddV2", channels)
    if add:
        _set_value(bias, _value(bias).reshape(channels))
        add.op = "BiasAdd"
        add.input[:] = [conv.name, bias.name]
        add.attr["data_format"].s = b"NHWC"


def _fold_padding(conv: Any, wiring: _Wiring) -> None:
    """Lets a convolution of stride 1 do its own padding, which saves a copy of its input."""
    pad = wiring.nodes.get(conv.input[0])
    if pad is None or pad.op != "Pad" or conv.attr["padding"].s != b"VALID":
        return
    if {*conv.attr["strides"].list.i, *conv.attr["dilations"].list.i} != {1}:
        return
    kernel, margins = wiring.constant(conv.input[1]), wiring.constant(pad.input[1])
    if kernel is None or margins is None:
        return
    height, width = _value(kernel).shape[:2]
    same_margins = [[0, 0], [(height - 1) / 2] * 2, [(width - 1) / 2] * 2, [0, 0]]
    if _value(margins).tolist() == same_margins:
        conv.input[0] = pad.input[0]
        conv.attr["padding"].s = b"SAME"


def freeze(network: Network, recipe: Preprocessing) -> tf.compat.v1.GraphDef:
    """A graph from INPUT, uint8 [B, S, S, 3], to OUTPUT, float32 [B, D]."""

    def encode(images: tf.Tensor) -> tf.Tensor:
        return network(normalise(images, recipe))

    images = tf.TensorSpec([None, recipe.size, recipe.size, 3], tf.uint8, "images")
    traced = tf.function(encode, autograph=False).get_concrete_function(images)
    graph = _fold_constants(convert_to_constants.convert_variables_to_constants_v2(traced))
    for node in graph.node:
        node.device = ""
        node.attr.pop("_output_shapes", None)
    wiring = _Wiring(graph)
    for node in graph.node:
        if node.op in _CONVOLUTIONS:
            _fold_batch_norm(node, wiring)
            _fold_padding(node, wiring)
    return graph
