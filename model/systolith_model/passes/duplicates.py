"""Computes once what a graph computes several times."""

from collections.abc import Hashable
from dataclasses import fields, is_dataclass, replace

import numpy as np

from systolith_model.graph import Graph, Node
from systolith_model.passes.rewriting import Context, absorb, apply_rule

_LARGEST_COMPARED = 2**16
"""A larger constant, such as a table of embeddings, equals only itself."""


def share_duplicates(graph: Graph) -> Graph:
    """Layers stay, since they are what the user came to measure. So do the graph's outputs."""
    firsts: dict[Hashable, Node] = {}
    originals: dict[str, str] = {}
    copies: dict[Node, list[Node]] = {}

    def operand(name: str) -> Hashable:
        data = graph.tensors[name].data
        known = data is not None and data.size <= _LARGEST_COMPARED
        return _contents(data) if known else originals.get(name, name)

    for node in graph.nodes:
        if not graph.macs(node):
            quantization = graph.tensors[node.output].quantization
            key = _contents(node.operator), quantization, node.on_host, *map(operand, node.inputs)
            first = firsts.setdefault(key, node)
            if first is not node and node.output not in graph.outputs:
                originals[node.output] = first.output
                copies.setdefault(first, []).append(node)

    def redirect(context: Context, node: Node) -> list[Node]:
        inputs = tuple(originals.get(name, name) for name in node.inputs)
        return [absorb(replace(node, inputs=inputs), *copies.get(node, ()))]

    return apply_rule(graph, redirect) if originals else graph


def _contents(value: object) -> Hashable:
    """Equal only for values with the same bits."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if is_dataclass(value):
        parts = (_contents(getattr(value, field.name)) for field in fields(value))
        return type(value).__name__, *parts
    return repr(value)
