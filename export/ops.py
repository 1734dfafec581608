"""Refuses graphs that a stock TF Serving binary loads wrongly or not at all."""

import itertools
import re
from typing import Any

import tensorflow as tf

from grounded_lm.errors import UserError

# The tensorflow-text ops that are known to be linked into the server.
_TEXT_OPS = {
    "CaseFoldUTF8",
    "FastBertNormalize",
    "FastWordpieceTokenizeWithOffsets",
    "NormalizeUTF8",
    "RegexSplitWithOffsets",
}
_REFUSED = {
    r"(Eager)?PyFunc.*": "calls Python",
    r"_?Xla.*": "needs XLA",
    r"Cudnn.*": "needs cuDNN",
}


def _fault(op: str) -> str | None:
    for pattern, fault in _REFUSED.items():
        if re.fullmatch(pattern, op):
            return fault
    return None if op in _TEXT_OPS or hasattr(tf.raw_ops, op) else "is not linked into the server"


def require_servable(graph: Any) -> None:
    """Checks a GraphDef and every function in its library."""
    functions = graph.library.function
    nodes = [*graph.node, *itertools.chain.from_iterable(f.node_def for f in functions)]
    ops = {node.op for node in nodes} - {function.signature.name for function in functions}
    faults = [f"{op} {fault}" for op in sorted(ops) if (fault := _fault(op))]
    compiled = (x.attr.get("_XlaMustCompile") for x in [*nodes, *functions])
    if any(attribute is not None and attribute.b for attribute in compiled):
        faults.append("a function with jit_compile needs XLA")
    if faults:
        raise UserError(f"TF Serving cannot run this model: {'; '.join(faults)}.")
