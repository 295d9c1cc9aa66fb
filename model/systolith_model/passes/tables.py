"""Functions of one int8 tensor and of constants for each channel, as a table for each channel."""

from dataclasses import replace
from math import prod

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Node
from systolith_model.operators.checks import INT8
from systolith_model.passes.axes import BROADCASTING
from systolith_model.passes.rewriting import Context, absorb

_FEWEST_PIXELS = 128
"""With fewer, loading the tables takes longer than computing the function."""
_EVERY_INT8 = ops.EVERY_INT8[:, None]


def tabulate_channels(context: Context, node: Node) -> list[Node] | None:
    """PReLU is one such function, also where a file spells it out as a product and a maximum."""
    operator, output = node.operator, context.tensor(node.output)
    if not isinstance(operator, ops.Lookup | ops.Clamp | BROADCASTING) or node.on_host:
        return None
    if any(context.tensor(name).dtype != INT8 for name in (*node.inputs, node.output)):
        return None
    if prod(output.shape[:-1]) < _FEWEST_PIXELS:
        return None
    operands = [found for name in node.inputs if (found := _as_table(context, name))]
    sources = {source for source, _, _ in operands if source}
    earlier = [other for _, _, between in operands for other in between]
    if len(operands) < len(node.inputs) or len(sources) != 1:
        return None
    # The requantizers add a constant for free.
    if isinstance(operator, ops.IntAdd) and not earlier:
        return None
    table, (source,) = operator.execute(*(table for _, table, _ in operands)), sources
    if table.shape[1] == 1 or context.tensor(source).shape != output.shape:
        return None
    kinds = (kind for other in [*earlier, node] for kind in other.operator.kind.split("+"))
    lookup = ops.ChannelLookup(table, "+".join(dict.fromkeys(kinds)))
    return [absorb(replace(node, operator=lookup, inputs=(source,)), *earlier)]


def _as_table(context: Context, name: str) -> tuple[str | None, Array, list[Node]] | None:
    """The tensor of which this is a function, a row for each of its values, and the nodes between.

    A constant is a function of no tensor.
    """
    if (data := context.tensor(name).data) is not None:
        return (None, np.reshape(data, (1, -1)), []) if prod(data.shape[:-1]) == 1 else None
    node = context.producer(name)
    if node and isinstance(node.operator, ops.Lookup | ops.ChannelLookup):
        return node.inputs[0], node.operator.table.reshape(len(_EVERY_INT8), -1), [node]
    return name, _EVERY_INT8, []
