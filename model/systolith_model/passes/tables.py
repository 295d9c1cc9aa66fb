"""Any element-wise function of one int8 tensor is a table, or a table for each channel."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import InputError
from systolith_model.graph import Array, Node
from systolith_model.operators.checks import INT8
from systolith_model.passes.axes import BROADCASTING
from systolith_model.passes.rewriting import Context, absorb

_FEWEST_PIXELS = 128
"""With fewer, loading a table for each channel takes longer than computing the function."""


class _Function(NamedTuple):
    """A tensor as a function of `source`, or without one, a constant."""

    source: str | None
    table: Array
    """A row for each value of the source. One column serves all channels."""
    between: list[Node]


def merge_lookups(context: Context, node: Node) -> list[Node] | None:
    """For a node whose operands are scalars, or tables of one tensor that nothing else reads."""
    if not (found := _composed(context, node, by_channel=False)):
        return None
    source, table, earlier = found
    if table.shape[1] > 1 or not (earlier or node.inputs[1:]):
        return None
    lookup = ops.Lookup(table[:, 0], "+".join(x.operator.kind for x in (*earlier, node)))
    return [absorb(replace(node, operator=lookup, inputs=(source,)), *earlier)]


def tabulate_channels(context: Context, node: Node) -> list[Node] | None:
    """For constants by channel, as in PReLU, also where a file spells that out."""
    if prod(context.tensor(node.output).shape[:-1]) < _FEWEST_PIXELS:
        return None
    if not (found := _composed(context, node, by_channel=True)):
        return None
    source, table, earlier = found
    # The requantizers add a constant for free.
    if table.shape[1] == 1 or (isinstance(node.operator, ops.IntAdd) and not earlier):
        return None
    kinds = (kind for x in (*earlier, node) for kind in x.operator.kind.split("+"))
    lookup = ops.ChannelLookup(table, "+".join(dict.fromkeys(kinds)))
    return [absorb(replace(node, operator=lookup, inputs=(source,)), *earlier)]


def _composed(
    context: Context, node: Node, *, by_channel: bool
) -> tuple[str, Array, list[Node]] | None:
    """The node's output as a `_Function`, if all its operands are functions of one tensor."""
    operator, shape = node.operator, context.tensor(node.output).shape
    if not isinstance(operator, ops.Lookup | ops.Clamp | BROADCASTING) or node.on_host:
        return None
    if any(context.tensor(name).dtype != INT8 for name in (*node.inputs, node.output)):
        return None
    operands = [x for name in node.inputs if (x := _as_function(context, name, by_channel))]
    sources = {x.source for x in operands if x.source}
    if len(operands) < len(node.inputs) or len(sources) != 1:
        return None
    if context.tensor(source := sources.pop()).shape != shape:
        return None
    tables = [x.table for x in operands]
    if (requantize := getattr(operator, "requantize", None)) and not requantize.uniform:
        tables = [np.broadcast_to(x, (len(x), shape[-1])) for x in tables]
    try:
        return source, operator.execute(*tables), [n for x in operands for n in x.between]
    except InputError:  # It has no result for some int8, such as a divisor of 0.
        return None


def _as_function(context: Context, name: str, by_channel: bool) -> _Function | None:
    if (data := context.tensor(name).data) is not None:
        is_row = prod(data.shape[:-1] if by_channel else data.shape) == 1
        return _Function(None, data.reshape(1, -1), []) if is_row else None
    node = context.producer(name, sole=not by_channel)
    if node and isinstance(node.operator, ops.Lookup | ops.ChannelLookup):
        return _Function(node.inputs[0], node.operator.table.reshape(256, -1), [node])
    return _Function(name, ops.EVERY_INT8[:, None], [])
