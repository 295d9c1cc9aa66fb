"""Elementary functions from a float's bits, polynomials and Newton's method.

Errors are relative unless stated. Subnormal inputs and results count as 0.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from systolith_model import operators as ops
from systolith_model.graph import Array
from systolith_model.operators.checks import BFLOAT16, FLOAT32
from systolith_model.quantize.primitives.curves import CURVES, activation_spline
from systolith_model.quantize.primitives.expression import Value, apply, constant, where

_MANTISSA = 23
_SMALLEST = float(np.finfo(FLOAT32).tiny)
_LN2 = (0.693359375, math.log(2) - 0.693359375)
_PI = (3.140625, 9.67502593994140625e-4, math.pi - 3.140625 - 9.67502593994140625e-4)
"""In parts, of which all but the last are so short that their multiples are exact."""
_LONGEST_POWER = 64


@cache
def _series(name: str) -> Sequence[float]:
    functions: dict[str, tuple[Callable[[Array], Array], float, float, int]] = {
        "expm1": (lambda x: np.expm1(x) / x, -0.35, 0.35, 5),
        "log1p": (lambda x: np.log1p(x) / x, -0.3, 0.42, 8),
        "sin": (lambda x: np.sin(np.sqrt(x)) / np.sqrt(x), 0, 2.5, 4),
    }
    function, low, high, degree = functions[name]
    fitted = Chebyshev.interpolate(function, degree, (low, high))
    return list(fitted.convert(kind=Polynomial).coef)


def _polynomial(x: Value, name: str) -> Value:
    *rest, highest = _series(name)
    result = constant(highest)
    for coefficient in reversed(rest):
        result = result * x + coefficient
    return result


def _reduced(x: Value, count: Value, parts: Sequence[float]) -> Value:
    for part in parts:
        x = count * -part + x
    return x


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """A power of two, and the share by which `exp(x)` exceeds it."""
    x = x.clamp(-88, 89)
    count = (x * (1 / math.log(2))).rounded().cast(FLOAT32)
    rest = _reduced(x, count, _LN2)
    power = (count * 2.0**_MANTISSA + 127 * 2.0**_MANTISSA).rounded().bit_cast()
    return power, rest * _polynomial(rest, "expm1")


def exp(x: Value) -> Value:
    """Within 3e-7. It is infinite from 88.38 on, where float32 could go on to 88.72."""
    power, excess = _exp_parts(x)
    return (excess + 1) * power


def expm1(x: Value) -> Value:
    """Within 5e-7."""
    power, excess = _exp_parts(x.minimum(88))
    return excess * power + (power - 1)


def positive_log(x: Value) -> Value:
    """Within 5e-7, for an `x` that is positive and finite."""
    bits = x.bit_cast()
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> _MANTISSA
    rest = (bits - (exponent << _MANTISSA)).bit_cast() - 1
    return exponent.cast(FLOAT32) * math.log(2) + rest * _polynomial(rest, "log1p")


def positive_rsqrt(x: Value, *, fine: bool = True) -> Value:
    """Within 3e-7, or else 1e-3, for an `x` that is positive and finite."""
    # Halving the bits halves the exponent, which gives a first guess within 3.5%.
    root, half = (0x5F375A86 - (x.bit_cast() >> 1)).bit_cast(), x * -0.5
    for _ in range(3 if fine else 1):
        root = root * (half * root * root + 1.5)
    return root if fine else root * 1.0009


def rough_reciprocal(x: Value) -> Value:
    """Within 1.4e-3, for an `x` that is positive and finite, in a tenth of a division's time."""
    # Negating the bits negates the exponent, which gives a first guess within 5.1%.
    guess = (0x7EF311C7 - x.bit_cast()).bit_cast()
    return guess * (2.00128 - x * guess)


def _with_limits(x: Value, result: Value, at_zero: float, at_infinity: float) -> Value:
    """Of a function of positive numbers. Those below 0 give NaN."""
    undefined = x.minimum(0) * 0 * math.inf
    result = where(x.equals(math.inf), at_infinity, where(x > 0, result, undefined))
    return where(abs(x) < _SMALLEST, at_zero, result)


def log(x: Value) -> Value:
    return _with_limits(x, positive_log(x), -math.inf, math.inf)


def log1p(x: Value) -> Value:
    """Within 1e-6. The second term is what rounding took from the sum."""
    total = x + 1
    return log(total) + where(abs(x) < 0.5, (x - (total - 1)) * (2 - total), 0)


def rsqrt(x: Value) -> Value:
    return _with_limits(x, positive_rsqrt(x), math.inf, 0)


def sqrt(x: Value) -> Value:
    return _with_limits(x, x * positive_rsqrt(x), 0, math.inf)


def sin(x: Value, *, quarter_turns: int = 0) -> Value:
    """Within an absolute 5e-7 for `abs(x)` up to 10,000. One quarter turn gives the cosine."""
    shift, place = quarter_turns / 2, x * (1 / math.pi)
    half_turns = (place + shift if shift else place).rounded()
    rest = _reduced(x, half_turns.cast(FLOAT32) - shift, _PI)
    return ((rest * _polynomial(rest * rest, "sin")).bit_cast() ^ (half_turns << 31)).bit_cast()


def cos(x: Value) -> Value:
    return sin(x, quarter_turns=1)


def power(x: Value, exponent: Value) -> Value:
    """By products for a small whole exponent, and else within `1e-6 * max(1, abs(log(result)))`."""
    if exponent.data is not None and exponent.data.size == 1 and exponent.rank <= x.rank:
        number = float(exponent.data.item())
        if abs(number) == 0.5:
            return sqrt(x) if number > 0 else rsqrt(x)
        if number.is_integer() and 0 < abs(number) <= _LONGEST_POWER:
            result = x
            for bit in f"{int(abs(number)):b}"[1:]:
                result = result * result * x if bit == "1" else result * result
            return result if number > 0 else 1 / result
    whole = exponent.rounded()
    base = where(whole.cast(FLOAT32).equals(exponent), abs(x), x)
    magnitude = where(exponent.equals(0), 1, exp(log(base) * exponent))
    return where((x < 0) & (whole & 1).equals(1), -magnitude, magnitude)


def _to_float16(x: Value) -> Value:
    """Adding a number 2**13 times as large rounds away the bits that a float16 has not."""
    size = abs(x)
    large = (size.clamp(2.0**-14, 2.0**16).bit_cast() & 0x7F800000).bit_cast() * 2.0**13
    rounded = (size + large - large) * 2.0**112 * 2.0**-112
    return (rounded.bit_cast() | (x.bit_cast() & -(2**31))).bit_cast()


def _sinh(x: Value) -> Value:
    return (expm1(x) - expm1(-x)) * 0.5


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **{function.__name__: function for function in (exp, expm1, log, log1p, rsqrt, sqrt, sin, cos)},
    "tan": lambda x: sin(x) / cos(x),
    "sinh": _sinh,
    "cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "softsign": lambda x: x / (abs(x) + 1),
    "round_to_bfloat16": lambda x: x.cast(BFLOAT16).cast(FLOAT32),
    "round_to_float16": _to_float16,
}
SPELLED_ACTIVATIONS = {*_FUNCTIONS, *CURVES, "selu", "celu", "thresholded_relu", "shrink"}


def activation(x: Value, operator: ops.Activation, *, fine: bool = True) -> Value:
    """One of `SPELLED_ACTIVATIONS`."""
    name, alpha, beta = operator.function, operator.alpha, operator.beta
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](x)
    if name == "thresholded_relu":
        return where(x > alpha, x, 0)
    if name == "shrink":
        return where(abs(x) > alpha, x - apply(ops.Activation("sign"), x) * beta, 0)
    if name == "celu":
        return where(x < 0, expm1(x * (1 / alpha)) * alpha, x)
    result = apply(activation_spline("elu" if name == "selu" else name, fine=fine), x)
    if name in ("elu", "selu") and alpha != 1:
        result = apply(ops.Activation("leaky_relu", alpha), result)
    return result * beta if name == "selu" else result


def tanh_by_sigmoid(x: Value) -> Value:
    """With twice the sigmoid's error, but with its table, which takes long to change."""
    return apply(activation_spline("sigmoid", fine=True), x * 2) * 2 - 1
