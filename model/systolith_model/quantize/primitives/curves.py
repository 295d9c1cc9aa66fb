"""Activations that become straight lines on both sides, each as one `Spline`.

A coarse spline is linear, for a result that is about to be rounded to int8 or bfloat16. It is
within `COARSE_ERROR` of the function, and a fine one within `FINE_ERROR`, both relative to
`max(1, abs(x))`. An infinite input gives NaN where the tail is level.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.polynomial import Polynomial

from systolith_model import operators as ops
from systolith_model.graph import Array
from systolith_model.operators.checks import FLOAT32
from systolith_model.operators.elementwise import ACTIVATIONS, sigmoid

COARSE_ERROR = 1.2e-3
FINE_ERROR = 2e-6

_TABLE_ENTRIES = 256
_FINE_DEGREE = 4
_FAR = 64.0

CURVES = {
    "gelu": (4, 5.5),
    "gelu_tanh": (4, 5.5),
    "erf": (3, 4),
    "tanh": (4.5, 8),
    "sigmoid": (9, 16),
    "silu": (8.5, 16),
    "softplus": (9, 16),
    "mish": (8.2, 16),
    "elu": (9, 16),
}
"""The distance from 0 at which the tails begin: of the coarse spline, and of the fine one."""


@cache
def activation_spline(name: str, *, fine: bool) -> ops.Spline:
    """Of one of `CURVES`. That of elu has an alpha of 1."""
    reach = CURVES[name][fine]
    end = {"elu": 0, "mish": reach / 2}.get(name, reach)
    return fit(name, lambda x: ACTIVATIONS[name](x, 1, 0), -reach, end, _FINE_DEGREE if fine else 1)


@cache
def gate_splines() -> dict[str, ops.Spline]:
    """A coarse sigmoid and tanh in one table, since the unit takes long to change its table."""
    gate, tanh = (
        fit(name, function, -reach, reach, 1, _TABLE_ENTRIES // 2)
        for name, function, reach in (("sigmoid", sigmoid, 8), ("tanh", np.tanh, 4))
    )
    table, count = np.hstack([gate.coefficients, tanh.coefficients]), len(gate.segments)
    return {
        "sigmoid": replace(gate, coefficients=table, own=range(count)),
        "tanh": replace(
            tanh, offset=tanh.offset + count, coefficients=table, own=range(count, 2 * count)
        ),
    }


def fit(
    name: str,
    function: Callable[[Array], Array],
    low: float,
    high: float,
    degree: int,
    entries: int = _TABLE_ENTRIES,
) -> ops.Spline:
    """As many segments from `low` to `high` as `entries` allow, and an asymptote on each side.

    The segment that holds 0 is exact there, so small inputs keep their relative accuracy.
    """
    # An odd count centres a segment on the middle of the range.
    count = entries // (degree + 1) - 3 | 1
    edges = np.linspace(low, high, count + 1)
    nodes = (1 + np.cos(np.pi * (np.arange(4 * degree) + 0.5) / (4 * degree))) / 2
    table = np.zeros((degree + 1, count + 2))
    for index, (left, right) in enumerate(pairwise(edges)):
        points = left + (right - left) * nodes
        powers = Polynomial.fit(points, function(points), degree).convert().coef
        table[: len(powers), index + 1] = powers
        if left <= 0 <= right:
            table[0, index + 1] = function(np.zeros(1))[0]
    for index, far in ((0, -_FAR), (-1, _FAR)):
        with np.errstate(all="ignore"):
            near, further = function(np.array([far, 2 * far])).astype(float)
        table[:2, index] = np.round([2 * near - further, (further - near) / far], 9)
    scale = count / (high - low)
    return ops.Spline(scale, 0.5 - low * scale, table[::-1].astype(FLOAT32), name)
