"""Float operators on the windows of an image, as arithmetic on slices of it."""

import math
from collections.abc import Callable

import numpy as np

from systolith_model import operators as ops
from systolith_model.operators.checks import FLOAT32
from systolith_model.quantize.primitives.expression import Value, apply, constant
from systolith_model.quantize.primitives.functions import power
from systolith_model.quantize.primitives.statistics import mean

LONGEST_WINDOW = 1024
"""Each place in a window takes two nodes, so a longer one is left to the host."""

Combine = Callable[[Value, Value], Value]


def resize_bilinear(x: Value, operator: ops.ResizeBilinear) -> Value:
    """Bit for bit as the reference."""
    for axis, positions in ((1, operator.rows), (2, operator.columns)):
        last = x.shape[axis] - 1
        whole, part = np.divmod(np.clip(positions, 0, last), 1)
        share = part.astype(FLOAT32).reshape(-1, *[1] * (3 - axis))
        picks = [tuple(range(size)) for size in x.shape[1:3]]
        neighbours = []
        for sources in (whole, np.minimum(whole + 1, last)):
            picks[axis - 1] = tuple(map(int, sources))
            neighbours.append(apply(ops.ResizeNearest(*picks), x))
        x = neighbours[0] * (1 - share) + neighbours[1] * share
    return x


def _slide(x: Value, axis: int, kernel: int, stride: int, combine: Combine) -> Value:
    span = x.shape[axis] - kernel + 1

    def joined(taps: range) -> Value:
        if len(taps) == 1:
            return x.slice(axis, taps[0], taps[0] + span, stride)
        return combine(joined(taps[: len(taps) // 2]), joined(taps[len(taps) // 2 :]))

    return joined(range(kernel))


def _pool(x: Value, pool: ops.MaxPool | ops.AveragePool, combine: Combine, fill: float) -> Value:
    for side in (0, 1):
        x = x.pad(side + 1, pool.padding[2 * side], pool.padding[2 * side + 1], fill)
        x = _slide(x, side + 1, pool.kernel[side], pool.stride[side], combine)
    return x


def _is_global(x: Value, pool: ops.MaxPool | ops.AveragePool) -> bool:
    return pool.kernel == x.shape[1:3] and not any(pool.padding)


def can_pool(x: Value, pool: ops.MaxPool | ops.AveragePool) -> bool:
    return max(pool.kernel) <= LONGEST_WINDOW or _is_global(x, pool)


def max_pool(x: Value, pool: ops.MaxPool) -> Value:
    if _is_global(x, pool):
        return x.reduce("max", (1, 2))
    return _pool(x, pool, Value.maximum, -math.inf)


def average_pool(x: Value, pool: ops.AveragePool) -> Value:
    """Within 1e-6 of the window's largest magnitude."""
    if _is_global(x, pool):
        return mean(x, (1, 2))
    shares = 1 / pool.divisors(x.shape, apply(pool, x).shape)
    return _pool(x, pool, Value.__add__, 0) * (shares if np.ptp(shares) else shares.flat[0])


def local_response_norm(x: Value, norm: ops.LocalResponseNorm) -> Value:
    squares = (x * x).pad(3, (norm.size - 1) // 2, norm.size // 2)
    sums = _slide(squares, 3, norm.size, 1, Value.__add__)
    return x * power(sums * (norm.alpha / norm.size) + norm.bias, constant(-norm.beta))
