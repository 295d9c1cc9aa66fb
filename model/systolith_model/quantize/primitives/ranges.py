"""Rounds float tensors to int8 at run time, each part by its own largest magnitude."""

from dataclasses import dataclass, replace

import numpy as np

from systolith_model import operators as ops
from systolith_model.operators.checks import FLOAT32, INT8, INT32, UINT8
from systolith_model.quantize.primitives.expression import (
    Axes,
    Value,
    constant,
    halved,
    shared,
)
from systolith_model.quantize.primitives.functions import positive_rsqrt, rough_reciprocal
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
    `unsigned` allows a zero point, which gives up to a bit more to a ReLU's or a GELU's result.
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
    zero_point, dip = _low_end(x) if unsigned else (0, 0)
    x = halved(x)
    peak = largest(x, axes)
    scale = peak * (1 / (127 - zero_point))
    if dip:
        scale = scale.maximum(peak.minimum(dip) * (1 / (zero_point + 128)))
    scale = halved(scale)
    steps = x * (1 / scale)
    values = (steps + zero_point if zero_point else steps).rounded(INT8)
    return Quantized(values, scale, zero_point=zero_point)


@shared
def quantize_within_one(x: Value) -> Quantized:
    """For an `x` that is known to be within -1..1, which needs no pass to find its range."""
    return Quantized((x * 127).rounded(INT8), constant(np.ones((1,) * x.rank)), 1 / 127)


@shared
def standardize(x: Value, epsilon: float) -> tuple[Value, Quantized]:
    """A layer normalization of the last axis, and the same as int8 but for an offset in each row.

    Weights whose rows sum to 0 ignore that offset. So the int8 values can span each row from its
    least to its largest, which halves the step where there is an outlier. The mean and the variance
    are those of the int8 values: each is within about 1% of the standard deviation or its square.
    """
    count, high, low = x.shape[-1], x.reduce("max", [-1]), x.reduce("min", [-1])
    middle, step = (high + low) * 0.5, (high - low) * (1 / 254)
    values = ((x - middle) * (1 / step)).rounded(INT8)
    wide = values.cast(INT32)
    mean = wide.reduce("sum", [-1]).cast(FLOAT32) * (1 / count)
    variance = (wide * wide).reduce("sum", [-1]).cast(FLOAT32) * (1 / count) - mean * mean
    factor = positive_rsqrt(variance * step * step + epsilon, fine=False)
    return (x - (mean * step + middle)) * factor, Quantized(values, step * factor)


@shared
def quantize_blocks(x: Value, block: int) -> Quantized:
    """With a scale for each row, and a factor for each block of it."""
    *rows, depth = x.shape
    if found := split_factor(x, (x.rank - 1,)):
        return _scaled(quantize_blocks(found[0], block), found[1])
    blocks = halved(in_blocks(x, block))
    peaks = largest(blocks, (x.rank,)).reshape(*blocks.shape[:-1])
    peak = peaks.reduce("max", [-1])
    ratio = _LARGEST_FACTOR / peak
    factors = (peaks * ratio + 0.5).rounded(UINT8)
    scale = peak * (1 / (127 * _LARGEST_FACTOR))
    gains = (rough_reciprocal(factors.cast(FLOAT32)) * ratio * 127).reshape(*factors.shape, 1)
    values = (blocks * gains).rounded(INT8).reshape(*rows, blocks.shape[-2] * block)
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


def _low_end(x: Value) -> tuple[int, float]:
    """A zero point that suits `x`, and if it is not 0, how far `x` can dip below 0."""
    match x.operator:
        case ops.Activation("relu" | "relu6" | "abs" | "square" | "hard_sigmoid"):
            return -128, 0
        case ops.Clamp(minimum) if minimum >= 0:
            return -128, 0
        case ops.Spline(function="gelu" | "gelu_tanh"):
            return -96, 0.171
    return 0, 0
