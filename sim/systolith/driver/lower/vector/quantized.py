"""The frameworks' integer operators, bit for bit, in the vector unit's operations."""

from itertools import product
from math import prod
from typing import Any

import numpy as np

from systolith.driver.lower.vector.passes import Builder
from systolith.driver.lower.vector.values import INT32_RANGE, Value
from systolith_hw.instructions import Reduce
from systolith_model import operators as ops
from systolith_model.graph import Array

_BYTE = 255
"""The largest distance of an 8-bit value from its zero point."""
_SATURATED = 2**17
"""A scaled value of this size is clamped, whatever the zero point."""


def requantized(
    unit: Builder, x: Value, requantize: ops.Requantize, largest: float, offset: int = 0
) -> Value:
    """Of `x + offset`, which is at most `largest` in magnitude."""
    low, high, zero_point = requantize.minimum, requantize.maximum, requantize.zero_point
    # The unit keeps 32 bits of a product, so an input that would overflow them is cut first.
    overflows = can_overflow(requantize, largest)
    if overflows:
        most = np.ceil(_SATURATED / requantize.factors.clip(2**-13, None)).astype(np.int32)
        most[requantize.factors < 2**-13] = INT32_RANGE[1]
        x, offset = (x + offset).maximum(unit.constant(-most)).minimum(unit.constant(most)), 0
    multipliers, shifts = np.broadcast_arrays(requantize.multiplier, requantize.shift)
    first, *others = (
        x.scaled(
            unit.constant(multipliers * (shifts == shift)),
            int(shift),
            offset=offset,
            double_round=bool(requantize.double_round),
        )
        for shift in np.unique(shifts)
    )
    scaled = sum(others, first)
    if overflows:
        return scaled.clamped(low - zero_point, high - zero_point) + zero_point
    return (scaled + zero_point).clamped(low, high)


def can_overflow(requantize: ops.Requantize, largest: float) -> bool:
    return bool(largest * requantize.factors.max() + abs(requantize.zero_point) > 2**31)


def largest_of(dtype: np.dtype[Any]) -> int:
    """The largest distance of a value from its zero point."""
    return min(1 << 31, 1 << 8 * dtype.itemsize)


def rescale(operator: ops.Rescale, unit: Builder, x: Value) -> Value:
    largest = largest_of(unit.types[0])
    return requantized(unit, x, operator.requantize, largest, -operator.input_zero_point)


def look_up(operator: ops.Lookup, _: Builder, x: Value) -> Value:
    return x.look_up(operator.table, 128)


def look_up_by_channel(operator: ops.ChannelLookup, unit: Builder, x: Value) -> Value:
    return unit.keep(x).look_up(operator.table, 128)


def _addend(x: Value, addend: ops.Addend, left_shift: int) -> Value:
    multiplier, shift, offset = addend.multiplier, addend.shift, -addend.zero_point
    if left_shift <= shift <= 31:
        return x.scaled(multiplier, shift - left_shift, offset=offset)
    widened = x.scaled(1 << left_shift, 0, offset=offset)
    return widened.scaled(multiplier, shift, double_round=True)


def add(operator: ops.IntAdd, unit: Builder, a: Value, b: Value) -> Value:
    left = _addend(a, operator.left, operator.left_shift)
    right = _addend(b, operator.right, operator.left_shift)
    total = left - right if operator.subtract else left + right
    return requantized(unit, total, operator.requantize, 2**31)


def squared_difference(
    operator: ops.IntSquaredDifference, unit: Builder, a: Value, b: Value
) -> Value:
    shift = operator.left_shift
    difference = _addend(a, operator.left, shift) - _addend(b, operator.right, shift)
    return requantized(unit, difference * difference, operator.requantize, 2**31)


def multiply(operator: ops.IntMul, unit: Builder, a: Value, b: Value) -> Value:
    sides = [(a, operator.left_zero_point), (b, operator.right_zero_point)]
    # An instruction reads one tensor, so the larger is centred by the one that fetches it.
    (a, a_zero), (b, b_zero) = sorted(sides, key=lambda side: prod(side[0].shape))
    requantize = operator.requantize
    multiplier, shift = requantize.multiplier.item(), requantize.shift.item()
    if requantize.double_round or multiplier * _BYTE >= 2**31 or can_overflow(requantize, _BYTE**2):
        return requantized(unit, a.scaled(b - b_zero, 0, offset=-a_zero), requantize, _BYTE**2)
    # That one can apply a short multiplier too.
    scaled = a.scaled(b.scaled(multiplier, 0, offset=-b_zero), shift, offset=-a_zero)
    return (scaled + requantize.zero_point).clamped(requantize.minimum, requantize.maximum)


def prelu(operator: ops.IntPRelu, unit: Builder, x: Value, slope: Value) -> Value:
    zero_point = operator.negative.left_zero_point
    positive = requantized(unit, x, operator.positive, _BYTE, -zero_point)
    return (x < zero_point).select(multiply(operator.negative, unit, x, slope), positive)


def mean(operator: ops.IntMean, unit: Builder, x: Value) -> Value:
    count = x.shape[1] * x.shape[2]
    total = unit.reduced(Reduce.SUM, x, (1, 2)) - count * operator.input_zero_point
    return requantized(unit, total, operator.requantize, count * _BYTE)


def softmax(operator: ops.IntSoftmax, unit: Builder, x: Value) -> Value:
    """A Qn number has n integer bits, as in TFLite's kernel."""
    x, table, limits = unit.keep(x), operator.powers.astype(np.int32), np.iinfo(operator.dtype)
    largest = unit.reduced(Reduce.MAXIMUM, x)
    total = unit.reduced(Reduce.SUM, (largest - x).look_up(table).scaled(1, 12))
    # The power of two that takes the total's top bit to bit 30, from its exponent as a float.
    # A long row's total first loses the bits that could round it up.
    exponent = (total if x.shape[-1] <= 32 else total & -128).to_float().bits & 0xFF << 23
    headroom = unit.keep(((2 * 127 + 30 << 23) - exponent).as_float.to_integer())
    half = total * headroom
    estimate = half.scaled(round(-32 / 17 * 2**29), 31) + round(48 / 17 * 2**29)
    for _ in range(3):  # Newton's method, in Q2.
        estimate += estimate.scaled(2**29 - half.scaled(estimate, 31), 31) * 4
    reciprocal = estimate + estimate.minimum(INT32_RANGE[1] - estimate)
    share = (largest - x).look_up(table).scaled(reciprocal, 31)
    return (share.scaled(headroom, 42 - limits.bits) + limits.min).clamped(limits.min, limits.max)


def sigmoid(operator: ops.IntSigmoid, _: Builder, x: Value) -> Value:
    points, bits = operator.points, 8 if operator.tanh else 9
    table = (points | np.diff(points, append=points[-1]) << 16).astype(np.int32)
    x = x.scaled(operator.multiplier, operator.shift)
    magnitude = abs(x)
    index = (magnitude >> bits).clamped(0, 255)
    entry = index.look_up(table)
    curve = (entry & 0xFFFF) * (1 << bits) + (magnitude & (1 << bits) - 1) * (entry >> 16)
    if operator.tanh:
        return (curve.scaled(1, 8) - 2**15) * x.clamped(-1, 1)
    positive = (index < 255).select(curve.scaled(1, 10), 2**15 - 1)
    return (x < 0).select(2**15 - positive, positive)


def resize(operator: ops.ResizeBilinear, unit: Builder, x: Value) -> Value:
    """The weighted sum of four views of the input, one for each corner."""
    assert operator.units
    x, shape = unit.keep(x), (x.shape[0], len(operator.rows), len(operator.columns), x.shape[3])

    def corners(axis: int, positions: tuple[float, ...], whole: int) -> list[tuple[Array, Array]]:
        last = x.shape[axis] - 1
        low, share = np.divmod(np.clip(positions, 0, last * whole).astype(np.int64), whole)
        return [(low, whole - share), (np.minimum(low + 1, last), share)]

    def term(rows: Array, down: Array, columns: Array, across: Array) -> Value:
        corner = unit.moved(
            x, shape, lambda view: view.gathered(1, rows.tolist()).gathered(2, columns.tolist())
        )
        return corner * unit.constant(np.outer(down, across)[:, :, None])

    sides = map(corners, (1, 2), (operator.rows, operator.columns), operator.units)
    first, *others = (term(*row, *column) for row, column in product(*sides))
    total, count = sum(others, first), operator.units[0] * operator.units[1]
    if not operator.normalize:
        return total
    # A reciprocal that is slightly too large rounds ties away from zero.
    shift = 30 + (count - 1).bit_length()
    return total.scaled((1 << shift) // count + 1, shift)
