"""Operators on values as they are stored, in the vector unit's operations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from systolith.driver.lower.vector.passes import FLOATS, Builder
from systolith.driver.lower.vector.values import SIGN, Value
from systolith_hw.instructions import Reduce
from systolith_model import operators as ops
from systolith_model.operators.checks import BFLOAT16

_WHOLE = 2.0**23
"""No float32 of this size has a fraction."""


def _rint(x: Value) -> Value:
    magic = (abs(x) < _WHOLE).select(x.like(_WHOLE), 0)
    return (abs(x) + magic - magic) | (x & SIGN)


def _floor(x: Value) -> Value:
    nearest = _rint(x)
    return nearest - (x < nearest).to_float()


def _sign(x: Value) -> Value:
    return (abs(x) > 0).select((x & SIGN) | x.like(1), x)


ACTIVATIONS: dict[str, Callable[[Value, float, float], Value]] = {
    "relu": lambda x, a, b: x.maximum(0),
    "relu6": lambda x, a, b: x.clamped(0, 6),
    "leaky_relu": lambda x, a, b: (x < 0).select(x * a, x),
    "thresholded_relu": lambda x, a, b: (x > a).select(x, 0),
    "hard_sigmoid": lambda x, a, b: (x * a + b).clamped(0, 1),
    "hard_swish": lambda x, a, b: x * (x + 3).clamped(0, 6) / 6,
    "softsign": lambda x, a, b: x / (abs(x) + 1),
    "abs": lambda x, a, b: abs(x),
    "negative": lambda x, a, b: -x,
    "square": lambda x, a, b: x * x,
    "reciprocal": lambda x, a, b: 1 / x,
    "sign": lambda x, a, b: _sign(x),
    "round": lambda x, a, b: _rint(x),
    "floor": lambda x, a, b: _floor(x),
    "ceil": lambda x, a, b: -_floor(-x),
    "round_to_bfloat16": lambda x, a, b: x.to_bfloat16(),
}


def _squared(x: Value) -> Value:
    return x * x


BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "max": Value.maximum,
    "min": Value.minimum,
    "squared_difference": lambda a, b: _squared(a - b),
    "prelu": lambda x, slope: (x < 0).select(x * slope, x),
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
}
SHIFTS: dict[str, Callable[[Value, int], Value]] = {
    "shift_left": lambda a, count: a * (1 << count),
    "shift_right": lambda a, count: a >> count,
    "round_right": lambda a, count: a.scaled(1, count),
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "equal": Value.equals,
    "not_equal": lambda a, b: a.equals(b) ^ 1,
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: (a < b) | a.equals(b),
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: (b < a) | a.equals(b),
}


def wrapped(x: Value, dtype: np.dtype[Any]) -> Value:
    """The low bits of an int32, as a smaller type has them."""
    if dtype.itemsize == 4 or dtype == np.bool_:
        return x
    size = 1 << 8 * dtype.itemsize
    return x & size - 1 if dtype.kind == "u" else ((x & size - 1) ^ size // 2) - size // 2


def activation(operator: ops.Activation, _: Builder, x: Value) -> Value:
    return ACTIVATIONS[operator.function](x, operator.alpha, operator.beta)


def binary(operator: ops.Elementwise, unit: Builder, a: Value, b: Value) -> Value:
    if operator.function == "div":
        return a / b
    if operator.function in SHIFTS:
        result = SHIFTS[operator.function](a, int(b.number or 0))
    else:
        result = a.scaled(b, operator.shift) if operator.shift else BINARY[operator.function](a, b)
    within = operator.function in ("max", "min") and operator.dtype is None
    return result if a.is_float or within else wrapped(result, unit.types[-1])


def compare(operator: ops.Compare, _: Builder, a: Value, b: Value) -> Value:
    return _COMPARISONS[operator.function](a, b)


def where(operator: ops.Where, _: Builder, condition: Value, chosen: Value, other: Value) -> Value:
    return condition.select(chosen, other)


def affine(operator: ops.Affine, unit: Builder, x: Value) -> Value:
    product = x * unit.constant(operator.scale)
    return product + unit.constant(operator.offset) if operator.offset.any() else product


def clamp(operator: ops.Clamp, _: Builder, x: Value) -> Value:
    convert = float if x.is_float else int
    return x.clamped(convert(operator.minimum), convert(operator.maximum))


def spline(operator: ops.Spline, _: Builder, x: Value) -> Value:
    (powers, segments), table = operator.coefficients.shape, operator.coefficients.ravel()
    place = x * operator.scale + operator.offset if operator.offset else x * operator.scale
    segment = place.to_integer().clamped(operator.segments[0], operator.segments[-1])
    result = segment.look_up(table)
    for power in range(1, powers):
        result = result * x + segment.look_up(table, power * segments)
    return result


def truncated(x: Value) -> Value:
    nearest = x.to_integer()
    return nearest - (abs(x) < abs(nearest.to_float())) * nearest.clamped(-1, 1)


def cast(operator: ops.Cast, unit: Builder, x: Value) -> Value:
    source, dtype = unit.types
    if dtype == np.bool_:
        return x.equals(0) ^ 1
    if dtype in FLOATS:
        real = x if x.is_float else x.to_float()
        return real.to_bfloat16() if dtype == BFLOAT16 != source else real
    whole = truncated(x) if x.is_float else x
    return whole if not x.is_float and np.can_cast(source, dtype) else wrapped(whole, dtype)


def bit_cast(operator: ops.BitCast, _: Builder, x: Value) -> Value:
    return x.with_one_nan.bits if x.is_float else x.as_float


def recenter(operator: ops.Recenter, unit: Builder, x: Value) -> Value:
    return x + (128 if unit.types[0] == np.int8 else -128)


def quantize(operator: ops.Quantize, _: Builder, x: Value) -> Value:
    limits, zero_point = np.iinfo(operator.dtype), operator.zero_point
    steps, low, high = x / operator.scale, limits.min - zero_point, limits.max - zero_point
    if not operator.ties_to_even:
        # A tie ends in a 0 bit. With a 1 there it lies beyond the tie, and no other value crosses.
        steps = steps.clamped(low, high) | 1
    return steps.to_integer().clamped(low, high) + zero_point


def dequantize(operator: ops.Dequantize, _: Builder, x: Value) -> Value:
    centered = x.scaled(1, 0, offset=-operator.zero_point) if operator.zero_point else x
    return centered.to_float() * operator.scale


def reduce(operator: ops.Reduce, unit: Builder, x: Value) -> Value:
    if operator.function == "sum":
        return wrapped(unit.reduced(Reduce.SUM, x, operator.axes), unit.types[-1])
    kind = Reduce.FLOAT_MAXIMUM if x.is_float else Reduce.MAXIMUM
    if operator.function == "max":
        return unit.reduced(kind, x, operator.axes)
    flip = SIGN if x.is_float else -1
    return unit.reduced(kind, x ^ flip, operator.axes) ^ flip
