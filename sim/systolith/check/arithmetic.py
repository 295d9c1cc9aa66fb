"""The addresses and the integer arithmetic that the interpreter's units have in common."""

from typing import NamedTuple

import numpy as np

from systolith_model.graph import Array

MEMORY, RING = 2, 3
"""Address spaces, after the two banks."""


class Access(NamedTuple):
    space: int
    addresses: Array
    writes: bool
    reduction: bool = False
    """It writes a VECTOR's reductions, which follow that command's stores."""


def grid(start: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    indices = np.indices(shape, sparse=True)
    return np.asarray(start + sum(index * step for index, step in zip(indices, steps, strict=True)))


def wrap(values: Array, bits: int) -> Array:
    half = 1 << (bits - 1)
    return np.asarray((values + half) % (2 * half) - half)


def scale(values: Array, multiplier: Array | int, shift: Array | int, twice: int) -> Array:
    """Rounds ties up; or does so at 2^31, and then rounds the rest with ties away from zero."""

    def rounded(number: Array, bits: Array | int) -> Array:
        return np.where(bits == 0, number, ((number >> np.maximum(bits - 1, 0)) + 1) >> 1)

    product = wrap(values, 32) * multiplier
    if not twice:
        return rounded(product, shift)
    high = rounded(product, np.minimum(shift, 31))
    return np.asarray(np.sign(high) * rounded(np.abs(high), np.maximum(shift - 31, 0)))
