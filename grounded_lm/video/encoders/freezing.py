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


def _value(node: Any) -> np.ndarray:
    return tf.make_ndarray(node.attr["value"].tensor)


def _fold_batch_norms(graph: tf.compat.v1.GraphDef) -> None:
    """Rewrites conv(x, k) * a + b as bias_add(conv(x, k * a), b), which runs as one kernel."""
    nodes = {node.name: node for node in graph.node}
    readers: dict[str, list[Any]] = {name: [] for name in nodes}
    for node in graph.node:
        for name in node.input:
            readers[name.lstrip("^").split(":")[0]].append(node)

    def per_channel(source: Any, ops: tuple[str, ...], channels: int) -> tuple[Any, Any]:
        """The sole reader of `source` and its other input, if that is a constant of its own."""
        node, *others = readers[source.name] or [None]
        if node is None or others or node.op not in ops:
            return None, None
        other = nodes.get(node.input[node.input[0] == source.name])
        if other is None or other.op != "Const" or len(readers[other.name]) > 1:
            return None, None
        shape = [dimension.size for dimension in other.attr["value"].tensor.tensor_shape.dim]
        return (node, other) if shape[-1:] == [channels] == [np.prod(shape)] else (None, None)

    def assign(node: Any, values: np.ndarray) -> None:
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values))

    for conv in graph.node:
        if conv.op not in _CONVOLUTIONS:
            continue
        kernel = nodes[conv.input[1]]
        if kernel.op != "Const" or len(readers[kernel.name]) > 1:
            continue
        weights, last = _value(kernel), conv
        shape = weights.shape[3:] if conv.op == "Conv2D" else weights.shape[2:]
        channels = int(np.prod(shape))
        multiply, scale = per_channel(conv, ("Mul",), channels)
        if multiply:
            assign(kernel, weights * _value(scale).reshape(shape))
            multiply.op, multiply.input[:], last = "Identity", [conv.name], multiply
        add, bias = per_channel(last, ("AddV2",), channels)
        if add:
            assign(bias, _value(bias).reshape(channels))
            add.op, add.input[:] = "BiasAdd", [conv.name, bias.name]
            add.attr["data_format"].s = b"NHWC"


def _fold_padding(graph: tf.compat.v1.GraphDef) -> None:
    """Lets a convolution of stride 1 do its own padding, which saves a copy of its input."""
    nodes = {node.name: node for node in graph.node}
    for conv in graph.node:
        if conv.op not in _CONVOLUTIONS or conv.attr["padding"].s != b"VALID":
            continue
        pad, kernel = (nodes.get(name) for name in conv.input[:2])
        if not (
            pad and kernel and pad.op == "Pad" and kernel.op == nodes[pad.input[1]].op == "Const"
        ):
            continue
        margins = [[(side - 1) / 2] * 2 for side in _value(kernel).shape[:2]]
        dense = {*conv.attr["strides"].list.i, *conv.attr["dilations"].list.i} == {1}
        if dense and _value(nodes[pad.input[1]]).tolist() == [[0, 0], *margins, [0, 0]]:
            conv.input[0], conv.attr["padding"].s = pad.input[0], b"SAME"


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
    _fold_batch_norms(graph)
    _fold_padding(graph)
    return graph
