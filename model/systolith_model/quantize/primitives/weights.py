"""Rounds float weights to integers without any data."""

import numpy as np

from systolith_model.graph import Array
from systolith_model.operators import BlockWeights
from systolith_model.operators.checks import BFLOAT16, FLOAT32, INT8

_LARGEST_SUM = 2.0**30
_PEAKS = -np.linspace(6.6, 10.2, 13, dtype=FLOAT32)
"""Where the search tries to put a block's largest weight. Beyond -8, it is clipped."""
_STRIPE = 2**16
"""How many weights the search works on at a time, so that they stay in the processor's cache."""


def round_weights(weights: Array, bits: int, block: int | None = None) -> BlockWeights:
    """Of a matrix [O, I]. Without a `block`, each output has one scale, which a bfloat16 holds."""
    outputs, depth = weights.shape
    block = min(block or depth, depth)
    padded = np.pad(weights.astype(FLOAT32), ((0, 0), (0, -depth % block)))
    blocks = padded.reshape(-1, block)
    if bits == 8:
        sizes = np.abs(blocks)
        scales = np.maximum(sizes.max(axis=1) / 127, sizes.sum(axis=1) * (255 / _LARGEST_SUM))
    else:
        stripes = np.array_split(blocks, min(-(-blocks.size // _STRIPE), len(blocks)))
        scales = np.concatenate(list(map(_search, stripes)))
    if block == depth:
        scales = at_least_in_bfloat16(scales)
    values = _nearest(blocks, scales, bits).astype(INT8).reshape(outputs, -1)[:, :depth]
    return BlockWeights(np.ascontiguousarray(values), bits, block, scales.reshape(outputs, -1))


def at_least_in_bfloat16(values: Array) -> Array:
    """The float32 values, moved away from 0 to where a bfloat16 holds them."""
    return np.asarray((values * (1 + 2.0**-8)).astype(BFLOAT16), FLOAT32)


def _nearest(blocks: Array, scales: Array, bits: int) -> Array:
    steps = blocks / np.where(scales == 0, 1, scales)[:, None]
    return np.asarray(np.rint(steps, out=steps).clip(-(1 << bits - 1), (1 << bits - 1) - 1))


def _search(blocks: Array) -> Array:
    """The scale with the least squared error. Its sign gives the largest weight the step -8.

    Each trial only chooses the integers, for which least squares then gives the best scale.
    """
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1)[:, None], 1)
    units = blocks / np.where(peaks == 0, 1, peaks)
    best, explained = np.zeros((2, len(blocks)), FLOAT32)
    # A long row has outliers that are worth clipping much further.
    for place in _PEAKS if blocks.shape[1] <= 128 else (*_PEAKS, *(_PEAKS * 1.6)):
        values = np.rint(units * place).clip(-8, 7)
        along = np.einsum("ij,ij->i", values, units)
        scales = along / np.maximum(np.einsum("ij,ij->i", values, values), 1)
        best = np.where(scales * along > explained, scales, best)
        explained = np.maximum(scales * along, explained)
    return np.asarray(best * peaks[:, 0])
