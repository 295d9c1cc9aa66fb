"""Random operands for the vector unit, rich in the values where arithmetic goes wrong."""

import numpy as np
from numpy.random import Generator

from systolith_hw.instructions import Element
from systolith_model.graph import Array

SPECIAL_FLOATS = (
    *(0, 1, 0x007FFFFF, 0x00800000, 0x7F7FFFFF),  # Zero, and the ends of subnormals and normals.
    *(0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF),  # Infinity and NaNs.
    *(0x3EFFFFFF, 0x3F000000, 0x3F800000, 0x3FC00000, 0x40200000, 0x3FFFFFFF),  # About ties.
    *(0x4AFFFFFF, 0x4B000000, 0x4EFFFFFF, 0x4F000000),  # About 2^23 and 2^31.
    *(0x3F808000, 0x3F818000, 0x7F7F8000),  # Ties in bfloat16.
)
"""Their bits, without a sign."""
SPECIAL_INTEGERS = (0, 1, 127, 128, 255, 256, 2**15, 2**24 + 1, 2**24 + 3, 2**30, 2**31 - 1, 2**31)
EXPONENTS = {127: 8, 133: 3, 150: 1, 156: 1, 1: 1, 58: 1, 190: 1, 253: 1}
"""Biased, with their odds. Near the later ones, roundings saturate, and sums or products underflow
or overflow."""


def floats(rng: Generator, count: int, exponent: int) -> Array:
    """Their bits. Most are near `exponent`, and many have so few digits that results are ties."""
    spread = rng.choice([0, 2, 2, 13, 26], count)
    exponents = (exponent + rng.integers(-spread, spread + 1)).clip(0, 254)
    dropped = rng.integers(0, 24, count) * rng.integers(0, 2, count)
    fractions = rng.integers(0, 1 << 23, count) >> dropped << dropped
    fractions ^= (rng.random(count) < 0.1) * ((1 << 23) - 1)
    bits = exponents << 23 | fractions
    bits = np.where(rng.random(count) < 0.08, rng.choice(SPECIAL_FLOATS, count), bits)
    return np.asarray(bits | rng.integers(0, 2, count) << 31, "<u4")


def integers(rng: Generator, count: int) -> Array:
    """The bits of int32 of every size."""
    values = rng.integers(0, 1 << 31, count) >> rng.integers(0, 32, count)
    values = np.where(rng.random(count) < 0.15, rng.choice(SPECIAL_INTEGERS, count), values)
    return np.asarray(values * rng.choice([-1, 1], count) % 2**32, "<u4")


def stored(rng: Generator, kind: Element, count: int, exponent: int | None) -> Array:
    """The bytes of `count` elements. They are floats if there is an `exponent`."""
    words = integers(rng, count) if exponent is None else floats(rng, count, exponent)
    data = words.view(np.uint8).reshape(count, 4)
    return (data[:, 2:] if kind == Element.BFLOAT16 else data[:, : kind.size]).ravel()
