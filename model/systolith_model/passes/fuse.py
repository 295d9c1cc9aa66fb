"""Rules that join integer operators into the layers that the accelerator runs."""

from dataclasses import replace
from typing import Any

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import InputError
from systolith_model.graph import Node, Operator
from systolith_model.operators.checks import FLOAT32, INT8, INT32
from systolith_model.operators.rounding import scale
from systolith_model.passes.rewriting import Context, absorb
from systolith_model.scales import quantize_multiplier

_ADD_HEADROOMS = (20, *range(20))
"""TFLite's own comes first, as it is what TOSA graphs are converted from."""


def _changed(operator: Any, **fields: Any) -> Operator:
    changed: Operator = replace(operator, **fields)
    return changed


def _clamp_of(context: Context, node: Node) -> tuple[int, int] | None:
    """The bounds of a node that does nothing but clamp int8."""
    operator = node.operator
    before, after = (context.tensor(name).quantization for name in (node.inputs[0], node.output))
    if before and after and before != after:
        # The layer's multipliers would no longer follow from its output's scale.
        return None
    if isinstance(operator, ops.Clamp) and context.tensor(node.output).dtype == INT8:
        return int(operator.minimum), int(operator.maximum)
    if isinstance(operator, ops.Lookup):
        low, high = int(operator.table[0]), int(operator.table[-1])
        if np.array_equal(operator.table, ops.EVERY_INT8.clip(low, high)):
            return low, high
    return None


def _with_clamp(operator: Operator, bounds: tuple[int, int]) -> Operator | None:
    inner: Any = getattr(operator, "requantize", operator)
    clamps = isinstance(inner, ops.AveragePool) and inner.rounding == ops.Rounding.AWAY
    if not (clamps or isinstance(inner, ops.Requantize)):
        return None
    low, high = np.clip([inner.minimum, inner.maximum], *bounds).tolist()
    clamped = _changed(inner, minimum=low, maximum=high)
    return clamped if inner is operator else _changed(operator, requantize=clamped)


def _narrowing(operator: Operator) -> ops.Requantize | None:
    """The arithmetic of a rescale that could end a layer: to int8, with no input zero point."""
    if (
        isinstance(operator, ops.Rescale)
        and operator.dtype == INT8
        and not operator.input_zero_point
    ):
        return operator.requantize
    return None


def _with_sums_changed(context: Context, node: Node, layer: Node, name: str) -> Operator | None:
    """A layer with raw sums `name`, which now also does what `node` does to them."""
    operator, weighted = node.operator, layer.operator
    if not isinstance(weighted, ops.IntLayer) or weighted.requantize:
        return None
    keeps_channels = context.tensor(node.output).shape[-1:] == weighted.bias.shape
    if (requantize := _narrowing(operator)) and (requantize.uniform or keeps_channels):
        return _changed(weighted, requantize=requantize)
    if (
        operator == ops.Elementwise("add")
        and context.tensor(name).shape == context.tensor(node.output).shape
    ):
        data = context.tensor(node.inputs[1 - node.inputs.index(name)]).data
        if data is not None and (
            data.size == 1 or (keeps_channels and data.size == data.shape[-1])
        ):
            return _changed(weighted, bias=weighted.bias + data.ravel())
    return None


def fuse_into_layer(context: Context, node: Node) -> list[Node] | None:
    """A bias, a rescale or a clamp joins the layer before it, even across a reshape."""
    for name in node.inputs:
        reshape = context.source(name, ops.Reshape, sole=True)
        if not (layer := context.producer(reshape[0].inputs[0] if reshape else name, sole=True)):
            continue
        bounds = _clamp_of(context, node)
        operator = (
            _with_clamp(layer.operator, bounds)
            if bounds
            else _with_sums_changed(context, node, layer, name)
        )
        if operator is None:
            continue
        fused = absorb(replace(layer, operator=operator, output=node.output), node)
        if not reshape:
            return [fused]
        quantization = context.tensor(node.output).quantization
        inner = context.step(f"{node.output}:unshaped", operator, quantization=quantization).output
        return [
            replace(fused, output=inner),
            replace(reshape[0], inputs=(inner,), output=node.output),
        ]
    return None


def fuse_padding(context: Context, node: Node) -> list[Node] | None:
    operator = node.operator
    if context.tensor(node.inputs[0]).dtype != INT8:
        return None
    if isinstance(operator, ops.IntConv2d):
        return join_padding(context, node, operator.input_zero_point)
    return join_padding(context, node, -128) if isinstance(operator, ops.MaxPool) else None


def join_padding(context: Context, node: Node, neutral: int) -> list[Node] | None:
    """A `Pad` that holds what a window's own padding would hold, `neutral`, joins the window."""
    if not (found := context.source(node.inputs[0], ops.Pad)):
        return None
    earlier, pad = found
    window: Any = node.operator
    batch, rows, columns, channels = pad.padding
    if any(batch + channels) or pad.value != neutral:
        return None
    padded = _changed(
        window, padding=tuple(map(sum, zip(window.padding, rows + columns, strict=True)))
    )
    try:
        padded.infer(context.tensor(earlier.inputs[0]).type)
    except InputError:  # A pooling window would hold nothing but padding.
        return None
    return [absorb(replace(node, operator=padded, inputs=earlier.inputs), earlier)]


def _as_affine(context: Context, node: Node) -> tuple[str, ops.Affine] | None:
    """The operand and the exact `Affine` of a node that is one, or that applies a row of floats."""
    if node.on_host:
        return None
    if isinstance(node.operator, ops.Affine):
        return node.inputs[0], node.operator
    if node.operator not in (ops.Elementwise("mul"), ops.Elementwise("add")):
        return None
    source, other = sorted(node.inputs, key=lambda name: context.tensor(name).data is not None)
    shape, data = context.tensor(node.output).shape, context.tensor(other).data
    if data is None or data.dtype != FLOAT32 or data.shape[:-1] != (1,) * (data.ndim - 1):
        return None
    if not shape or context.tensor(source).shape != shape:
        return None
    values = np.broadcast_to(data.ravel(), shape[-1])
    if node.operator == ops.Elementwise("mul"):
        return source, ops.Affine(values, np.zeros_like(values))
    # Adding zeros makes +0 of -0, which an `Affine` does not.
    return (source, ops.Affine(np.ones_like(values), values)) if values.any() else None


def fuse_affine(context: Context, node: Node) -> list[Node] | None:
    """A product with a constant for each channel, and then such a sum, round as one `Affine`."""
    second = _as_affine(context, node)
    if not second or (second[1].scale != 1).any():
        return None
    earlier = context.producer(second[0], sole=True)
    if not earlier or not (first := _as_affine(context, earlier)) or first[1].offset.any():
        return None
    affine = ops.Affine(first[1].scale, second[1].offset)
    return [absorb(replace(node, operator=affine, inputs=first[:1]), earlier)]


def _widening(context: Context, name: str) -> list[tuple[Node, ops.Rescale]]:
    """The uniform rescales that make an int32 tensor out of int8; none if there are others."""
    chain: list[tuple[Node, ops.Rescale]] = []
    while found := context.source(name, ops.Rescale):
        if found[1].dtype == INT8 or not found[1].requantize.uniform:
            break
        chain.insert(0, found)
        name = found[0].inputs[0]
    return chain if context.tensor(name).dtype == INT8 else []


def _addend(chain: list[ops.Rescale], left_shift: int) -> ops.Addend | None:
    """The addend that gives what the rescales give for every input, if there is one."""
    values, factor = ops.EVERY_INT8, 2.0**-left_shift
    for rescale in chain:
        values = rescale.execute(values)
        factor *= rescale.requantize.factors.item()
    if factor >= 2**30 or np.abs(values.astype(np.int64)).max() >= 2**30:
        return None
    addend = ops.Addend(chain[0].input_zero_point, *quantize_multiplier(factor))
    shifted = ops.EVERY_INT8.astype(np.int64) - addend.zero_point << left_shift
    return (
        addend
        if np.array_equal(scale(shifted, addend.multiplier, addend.shift, True), values)
        else None
    )


def fuse_add(context: Context, node: Node) -> list[Node] | None:
    """TOSA's int8 addition: rescales to int32, an add or a subtract, and a rescale back."""
    if not (requantize := _narrowing(node.operator)):
        return None
    found = context.source(node.inputs[0], ops.Elementwise, sole=True)
    if not found or found[1] not in (ops.Elementwise("add"), ops.Elementwise("sub")):
        return None
    total, arithmetic = found
    chains = [_widening(context, name) for name in total.inputs]
    if context.tensor(total.output).dtype != INT32 or not all(chains):
        return None
    for left_shift in _ADD_HEADROOMS:
        left, right = (_addend([step for _, step in chain], left_shift) for chain in chains)
        if left and right:
            subtract = arithmetic.function == "sub"
            add = ops.IntAdd(left, right, left_shift, requantize, subtract)
            inputs = tuple(chain[0][0].inputs[0] for chain in chains)
            fused = replace(total, operator=add, inputs=inputs, output=node.output)
            return [absorb(fused, *(step for chain in chains for step, _ in chain), node)]
    return None
