"""Finds a weighted sum of two int8 that has the same bits as their residual addition.

An addition rounds each scaled addend, and then their total. The first roundings are some 2^-19 of
an output step, so a plain `left * p + right * q` gives the same output for nearly every pair of
inputs. There are only 65,536 pairs, so each candidate is tried on all of them.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import frexp, ldexp

import numpy as np

from systolith.driver.lower.kernels import Addition, Clamp, Scaling, WeightedAddition
from systolith_hw.isa import ADD_LEFT_SHIFT, WEIGHTED_LEFT_SHIFT, Drain, largest
from systolith_model.graph import Array

_RATIOS = 12
"""The pairs of weights that are tried."""
_NUDGES = (0, 1, -1, 2, -2)
"""What is added to the bias, to move a pair that lies on the edge between two outputs."""


@lru_cache(maxsize=1024)
def weighted(addition: Addition) -> WeightedAddition | None:
    """None in the rare case that the first roundings decide outputs both upwards and downwards."""
    left, right = (
        _scaled((np.arange(-128, 128) + offset) << ADD_LEFT_SHIFT, scaling)
        for offset, scaling in zip(addition.offsets, (addition.left, addition.right), strict=True)
    )
    wanted = _outputs(left, -right if addition.subtract else right, addition.total, addition.clamp)
    steps = np.arange(256) << WEIGHTED_LEFT_SHIFT
    for found in _candidates(addition):
        left, right = steps * found.left_weight + found.total_bias, steps * found.right_weight
        if np.array_equal(_outputs(left, right, found.total, found.clamp), wanted):
            return found
    return None


def _candidates(addition: Addition) -> Iterator[WeightedAddition]:
    """The pairs of weights whose ratio is nearest to that of the scales come first."""
    slopes = np.array([_real(addition.left), _real(addition.right)]) * 2**ADD_LEFT_SHIFT
    slopes[1] *= -1 if addition.subtract else 1
    steepest, most = np.abs(slopes).max(), largest(Drain, "left_weight")
    if not steepest:
        return
    larger = np.arange(most // 2 + 1, most + 1)
    exact = np.outer(larger, slopes / steepest)
    errors = np.abs(exact - exact.round()).max(axis=1) / larger
    for nudge, index in product(_NUDGES, errors.argsort(kind="stable")[:_RATIOS]):
        left, right = map(round, exact[index].tolist())
        bias = left * (addition.offsets[0] - 128) + right * (addition.offsets[1] - 128)
        bias = (bias << WEIGHTED_LEFT_SHIFT) + nudge
        gain = (larger[index] << WEIGHTED_LEFT_SHIFT) / steepest
        fraction, exponent = frexp(_real(addition.total) / gain)
        if 0 <= 31 - exponent <= largest(Drain, "total_shift"):
            total = Scaling(int(ldexp(fraction, 31)), 31 - exponent, addition.total.double_round)
            yield WeightedAddition(left, right, bias, total, addition.clamp)


def _real(scaling: Scaling) -> float:
    return ldexp(scaling.multiplier, -scaling.shift)


def _outputs(left: Array, right: Array, total: Scaling, clamp: Clamp) -> Array:
    """For each pair of addends. Their sum wraps, as the hardware's does."""
    sums = np.add.outer(left, right).astype(np.int32).astype(np.int64)
    return np.asarray((_scaled(sums, total) + clamp.zero_point).clip(clamp.minimum, clamp.maximum))


def _scaled(values: Array, scaling: Scaling) -> Array:
    products = values * scaling.multiplier
    if scaling.double_round and scaling.shift > 31:
        products += np.where(values < 0, -(1 << 30), 1 << 30)
    return np.asarray((products + (1 << scaling.shift >> 1)) >> scaling.shift)
