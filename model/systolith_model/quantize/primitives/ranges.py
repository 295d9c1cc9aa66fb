"""Rounds float tensors to int8 at run time, each part by its own largest magnitude."""

from dataclasses import dataclass, replace

import numpy as np

from systolith_model import operators as ops
from systolith_model.operators.checks import FLOAT32, INT8, UINT8
from systolith_model.quantize.primitives.expression import Axes, Value, constant, halved, shared
from systolith_model.quantize.primitives.statistics import largest

_LARGEST_FACTOR = 255


@dataclass(frozen=True)
class Quantized:
    """`(values - zero_point) * scale * gain`. The scale has the rank of the values."""

    values: Value
    scale: Value
    gain: float = 1.0
    zero_point: int = 0
    factors: Value | None = None
    """uint8: a further scale for each block of the last axis."""


@shared
def quantize(x: Value, axes: Axes, unsigned: bool = False) -> Quantized:
    """With one scale for all of `axes`, which count from the front. Zeros get a scale of 0.

    It rounds before any transpose or factor that made `x`, so that those cost less or nothing.
    `unsigned` allows a zero point, which gives one more bit to an `x` that is never negative.
    """
    source = x.operands[0] if x.operands else x
    if isinstance(x.operator, ops.Cast) and source.dtype == INT8:
        return Quantized(source, constant(np.ones((1,) * x.rank)))
    if isinstance(x.operator, ops.Transpose):
        order = x.operator.permutation
        inner = quantize(source, source.axes([order[axis] for axis in axes]), unsigned)
        values, scale = (part.transpose(*order) for part in (inner.values, inner.scale))
        return replace(inner, values=values, scale=scale)
    if isinstance(x.operator, ops.Reshape) and axes == (x.rank - 1,):
        if source.shape[-1:] == x.shape[-1:]:
            inner = quantize(source, (source.rank - 1,), unsigned)
            if inner.scale.shape == (*source.shape[:-1], 1):
                scale = inner.scale.reshape(*x.shape[:-1], 1)
                return replace(inner, values=inner.values.reshape(*x.shape), scale=scale)
    if found := split_factor(x, axes):
        return _scaled(quantize(found[0], axes, unsigned), found[1])
    zero_point = -128 if unsigned and _is_never_negative(x) else 0
    x = halved(x)
    scale = halved(largest(x, axes) * (1 / (127 - zero_point)))
    steps = x * (1 / scale)
    return Quantized(
        (steps + zero_point if zero_point else steps).rounded(INT8), scale, 1, zero_point
    )


@shared
def quantize_blocks(x: Value, block: int) -> Quantized:
    """With a scale for each row, and a factor for each block of it."""
    *rows, depth = x.shape
    if found := split_factor(x, (x.rank - 1,)):
        return _scaled(quantize_blocks(found[0], block), found[1])
    blocks = in_blocks(halved(x), block)
    peaks = largest(blocks, (x.rank,)).reshape(*blocks.shape[:-1])
    peak = peaks.reduce("max", [-1])
    factors = (peaks * (_LARGEST_FACTOR / peak) + 0.5).rounded(UINT8)
    scale = peak * (1 / (127 * _LARGEST_FACTOR))
    steps = (factors.cast(FLOAT32) * scale).reshape(*factors.shape, 1)
    values = (blocks * (1 / steps)).rounded(INT8).reshape(*rows, blocks.shape[-2] * block)
    return Quantized(
        values.slice(-1, 0, depth) if depth % block else values, scale, factors=factors
    )


def in_blocks(x: Value, block: int) -> Value:
    """The last axis becomes two, with zeros to fill the last block."""
    count = -(-x.shape[-1] // block)
    return x.pad(-1, 0, count * block - x.shape[-1]).reshape(*x.shape[:-1], count, block)


def split_factor(x: Value, axes: Axes) -> tuple[Value, Value | float] | None:
    """`x` as a tensor times a factor that is constant along `axes`, if it is such a product."""
    match x.operator, x.operands:
        case ops.Affine(scale, offset), (source,) if not (np.ptp(scale) or offset.any()):
            return source, float(scale[0])
        case ops.Elementwise("div"), (source, divisor) if source.shape == x.shape:
            if divisor.data is not None and divisor.data.size == 1 and divisor.data.all():
                return source, 1 / divisor.data.item()
        case ops.Elementwise("mul"), (left, right):
            for source, factor in ((left, right), (right, left)):
                shape = (1,) * (x.rank - factor.rank) + factor.shape
                if source.shape == x.shape and all(shape[axis] == 1 for axis in axes):
                    single = factor.data is not None and factor.data.size == 1
                    return source, np.asarray(factor.data).item() if single else factor
    return None


def _scaled(x: Quantized, factor: Value | float) -> Quantized:
    if not isinstance(factor, Value):
        return replace(x, gain=x.gain * factor)
    is_one = x.scale.data is not None and factor.rank == x.scale.rank
    return replace(x, scale=factor if is_one else x.scale * factor)


def _is_never_negative(x: Value) -> bool:
    match x.operator:
        case ops.Activation(function) | ops.Spline(function=function):
            return function in ("relu", "relu6", "abs", "square", "hard_sigmoid")
        case ops.Clamp(minimum):
            return minimum >= 0
    return False
