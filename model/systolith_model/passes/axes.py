"""The operators that do not care how their operands' axes are ordered, and their other forms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Graph, Node, Operator, Shape

Order = tuple[int, ...]
"""A permutation: axis `i` of the new tensor is axis `order[i]` of the old."""
Item = TypeVar("Item")

BROADCASTING = (
    ops.Elementwise
    | ops.Compare
    | ops.Where
    | ops.IntAdd
    | ops.IntMul
    | ops.IntDiv
    | ops.IntPRelu
    | ops.IntSquaredDifference
)
POINTWISE = (
    BROADCASTING
    | ops.Activation
    | ops.Affine
    | ops.BitCast
    | ops.Cast
    | ops.Clamp
    | ops.CountLeadingZeros
    | ops.Dequantize
    | ops.InterpolatedLookup
    | ops.IntSigmoid
    | ops.Lookup
    | ops.Quantize
    | ops.Recenter
    | ops.Rescale
    | ops.Spline
)


def permuted(items: Sequence[Item], order: Order) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in order)


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def is_uniform(values: Array) -> bool:
    """Bit for bit, so 0.0 and -0.0 differ."""
    return values.tobytes() == values[:1].tobytes() * len(values)


def takes_any_order(graph: Graph, node: Node, *, exact: bool) -> bool:
    """With `exact`, a float sum does not: numpy rounds it differently along different axes."""
    if node.on_host:
        return False
    match operator := node.operator:
        case ops.Rescale() | ops.IntAdd() | ops.IntSquaredDifference():
            return operator.requantize.uniform
        case ops.Reduce("sum" | "prod" | "mean") if graph.tensors[node.output].dtype.kind == "f":
            return not exact
        case ops.Softmax() | ops.Normalize(groups=1):
            return not exact
        case ops.Recenter() if node.inputs[0] in graph.inputs:
            return False  # The graph may be saved for tflite-micro, which cannot transpose uint8.
    return isinstance(operator, POINTWISE | ops.Concat | ops.Slice | ops.Pad | ops.Reduce)


def reduced_axes(operator: Operator, rank: int) -> list[int]:
    """The axes along which an operator combines values."""
    if isinstance(operator, ops.Reduce | ops.Normalize):
        return [axis % rank for axis in operator.axes]
    return [operator.axis % rank] if isinstance(operator, ops.Softmax) else []


def result_order(operator: Operator, order: Order, rank: int) -> Order:
    """The order of a result of `rank` axes, which may be fewer than its operands have."""
    if rank == len(order):
        return order
    kept = sorted(set(order) - set(reduced_axes(operator, len(order))))
    return tuple(kept.index(axis) for axis in order if axis in kept)


def reordered(operator: Operator, order: Order, shape: Shape) -> list[tuple[Operator, list[Array]]]:
    """The steps that do the same to operands in `order`, each with any constants that it adds.

    `shape` is that of the operator's result.
    """
    match operator:
        case ops.Concat() | ops.Softmax():
            operator = replace(operator, axis=order.index(operator.axis % len(order)))
        case ops.Reduce() | ops.Normalize():
            axes = sorted(map(order.index, reduced_axes(operator, len(order))))
            operator = replace(operator, axes=tuple(axes))
        case ops.Slice(begin, end, step):
            operator = ops.Slice(*(permuted(bounds, order) for bounds in (begin, end, step)))
        case ops.Pad(padding):
            operator = replace(operator, padding=permuted(padding, order))
        case ops.Affine(scale, offset) if order[-1] != len(order) - 1:
            if not (is_uniform(scale) and is_uniform(offset)):
                sizes = [-1 if axis == len(order) - 1 else 1 for axis in order]
                terms = [("mul", scale), ("add", offset)] if offset.any() else [("mul", scale)]
                return [(ops.Elementwise(function), [x.reshape(sizes)]) for function, x in terms]
            operator = ops.Affine(*(np.full(shape[order[-1]], x[0]) for x in (scale, offset)))
    return [(operator, [])]
