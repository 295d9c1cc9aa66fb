"""Maxima and minima as IEEE 754 defines them: NaN wins, and -0 is less than +0.

numpy may give either zero, and a later division or `BitCast` would show which.
"""

import numpy as np

from systolith_model.graph import Array

_SIGNS: dict[np.ufunc, np.ufunc] = {np.maximum: np.bitwise_and, np.minimum: np.bitwise_or}
"""A maximum is negative if all of its operands are, and a minimum if any is."""


def larger(x: Array, other: Array | float) -> Array:
    return _of_pair(np.maximum, x, np.asarray(other, x.dtype))


def smaller(x: Array, other: Array | float) -> Array:
    return _of_pair(np.minimum, x, np.asarray(other, x.dtype))


def clipped(x: Array, low: Array | float, high: Array | float) -> Array:
    return smaller(larger(x, low), high)


def reduced(function: np.ufunc, x: Array, axes: tuple[int, ...], keep_dims: bool = False) -> Array:
    """In the type of `x`. `function` may also be one that is no maximum or minimum."""
    result = np.asarray(function.reduce(x, axes, x.dtype, keepdims=keep_dims))
    if function not in _SIGNS or x.dtype.kind in "biu":
        return result
    return _signed_as(result, _SIGNS[function].reduce(_bits(x), axes, keepdims=keep_dims))


def combine_at(function: np.ufunc, x: Array, places: tuple[Array, ...], updates: Array) -> Array:
    """As `function.at`, but on a copy."""
    result, signs = x.copy(), _bits(x).copy()
    function.at(result, places, updates)
    if function not in _SIGNS or x.dtype.kind in "biu":
        return result
    _SIGNS[function].at(signs, places, _bits(updates))
    return _signed_as(result, signs)


def _of_pair(function: np.ufunc, a: Array, b: Array) -> Array:
    result = np.asarray(function(a, b))
    if a.dtype.kind in "biu":
        return result
    return _signed_as(result, _SIGNS[function](_bits(a), _bits(b)))


def _bits(x: Array) -> Array:
    return x.view(f"i{x.itemsize}")


def _signed_as(values: Array, bits: Array) -> Array:
    return np.asarray(np.copysign(values, bits.view(values.dtype)))
