"""What the nodes of an int8 graph do to channels, and their forms for channels in another order."""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import blame
from systolith_model.graph import Array, Node, Operator
from systolith_model.operators.checks import INT8
from systolith_model.passes.axes import POINTWISE
from systolith_model.passes.movement import Loop, Movement, movements
from systolith_model.passes.rewriting import Context

_WITHIN_CHANNELS = (
    ops.MaxPool | ops.AveragePool | ops.IntMean | ops.ResizeNearest | ops.ResizeBilinear
)


class Selection(NamedTuple):
    """The channels `indices` of the concatenation of `sources`."""

    sources: tuple[str, ...]
    indices: Array

    @property
    def scatters(self) -> bool:
        return bool((np.diff(self.indices) != 1).any())


def moved_elements(context: Context, chain: list[Node]) -> Array:
    """For each element that a chain of moves gives, its flat index in the chain's input."""
    shape = context.tensor(chain[0].inputs[0]).shape
    places = np.arange(prod(shape), dtype=np.uint32).reshape(shape)
    for step in chain:
        indices = (np.asarray(context.tensor(name).data) for name in step.inputs[1:])
        with blame(node=step.name):
            places = step.operator.execute(places, *indices)
    return places


def as_selection(context: Context, node: Node) -> Selection | None:
    """If the node, perhaps with moves before it, leaves every value in its pixel."""
    output, chain = context.tensor(node.output), list[Node]()
    if output.dtype != INT8 or not output.shape:
        return None
    if isinstance(node.operator, ops.Concat):
        joins_channels = node.operator.axis in (-1, len(output.shape) - 1)
        return Selection(node.inputs, np.arange(output.shape[-1])) if joins_channels else None
    step: Node | None = node
    while step and isinstance(step.operator, ops.Reshape | ops.Transpose | ops.Slice | ops.Gather):
        source, *indices = map(context.tensor, step.inputs)
        if source.data is not None or any(index.data is None for index in indices):
            break
        chain.insert(0, step)
        if source.shape and source.shape[:-1] == output.shape[:-1]:
            places = moved_elements(context, chain).reshape(-1, output.shape[-1])
            pixels, channels = np.divmod(places, source.shape[-1])
            if (pixels.T == np.arange(len(places))).all() and (channels == channels[0]).all():
                return Selection(step.inputs[:1], channels[0].astype(np.intp))
        step = context.producer(step.inputs[0])
    return None


def sole_operand(context: Context, node: Node) -> str | None:
    """The one variable input of a node that makes each channel from the same channel of it."""
    operator, output = node.operator, context.tensor(node.output)
    names = [name for name in node.inputs if context.tensor(name).data is None]
    if len(names) != 1 or not context.tensor(names[0]).dtype == output.dtype == INT8:
        return None
    if not output.shape or context.tensor(names[0]).shape[-1:] != output.shape[-1:]:
        return None
    depthwise = isinstance(operator, ops.IntConv2d) and operator.groups == output.shape[-1]
    apart = isinstance(operator, POINTWISE | _WITHIN_CHANNELS | ops.Pad | ops.Reshape)
    return names[0] if depthwise or apart else None


def groups_of(operator: Operator) -> int:
    """For an integer layer, the groups within which its channels can be reordered. Otherwise 0."""
    return getattr(operator, "groups", 1) if isinstance(operator, ops.IntLayer) else 0


def with_inputs(layer: Any, order: Array) -> Any:
    """The layer for an input whose channel `i` is the old `order[i]`, from the same group."""
    weights, groups = layer.weights, groups_of(layer)
    parts = zip(np.split(weights, groups), np.split(order % weights.shape[-1], groups), strict=True)
    return replace(layer, weights=np.concatenate([part[..., own] for part, own in parts]))


def with_outputs(operator: Any, order: Array) -> Any:
    """The operator, with the parameters that it has for each output channel in `order`."""
    changes: dict[str, Any] = {}
    for name in ("weights", "bias", "weight_zero_point", "weight_scale", "multiplier", "shift"):
        values = getattr(operator, name, None)
        if isinstance(values, np.ndarray) and values.shape[:1] == order.shape:
            changes[name] = values[order]
    if requantize := getattr(operator, "requantize", None):
        changes["requantize"] = with_outputs(requantize, order)
    return replace(operator, **changes)


def expose_shuffle(context: Context, node: Node) -> list[Node] | None:
    """Splits a move such as a pixel shuffle into a channel shuffle and a move of whole rows."""
    found = context.source(node.inputs[0], ops.Transpose)
    output = context.tensor(node.output)
    if not (isinstance(node.operator, ops.Reshape) and found and output.dtype == INT8):
        return None
    name = found[0].inputs[0]
    (movement,) = movements(context.tensor(name).shape, [found[1]])
    if reshape := context.source(name, ops.Reshape):
        name = reshape[0].inputs[0]
    before, after = context.tensor(name).shape, output.shape
    if movement.keeps_rows or before[:-1] == after[:-1]:
        return None
    if parts := _shuffle_first(movement, before[-1]):
        middle = before
    elif parts := _shuffle_first(movement.inverse(), after[-1]):
        parts, middle = (parts[1].inverse(), parts[0].inverse()), after
    else:
        return None
    *nodes, last = context.moved(name, [*parts[0].operators(middle), *parts[1].operators(after)])
    return [*nodes, replace(node, operator=last.operator, inputs=last.inputs)]


def _shuffle_first(movement: Movement, channels: int) -> tuple[Movement, Movement] | None:
    """A reordering of the source's channels, after which the rest of the movement keeps rows."""
    loops: list[Loop] = []
    for size, stride in movement.loops:
        if stride < channels < size * stride:
            if channels % stride or size * stride % channels:
                return None
            loops.append(Loop(size * stride // channels, channels))
            size = channels // stride
        loops.append(Loop(size, stride))
    inner = [loop for loop in loops if loop.stride < channels]
    if inner[-1:] != loops[-1:] or prod(loop.size for loop in inner) != channels:
        return None
    strides = {loop: prod(x.size for x in inner[at + 1 :]) for at, loop in enumerate(inner)}
    pixels = Loop(prod(loop.size for loop in loops) // channels, channels)
    rest = (Loop(loop.size, strides.get(loop, loop.stride)) for loop in loops)
    return Movement.of([pixels, *inner]), Movement.of(rest)
