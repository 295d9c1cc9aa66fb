"""Rounds float weights to integers."""

import numpy as np

from systolith_model.graph import Array
from systolith_model.operators import BlockWeights
from systolith_model.operators.checks import BFLOAT16, FLOAT32, INT8

_LARGEST_SUM = 2.0**30
_PEAKS = -np.linspace(6.6, 10.2, 13, dtype=FLOAT32)
"""Where the search tries to put a block's largest weight. Beyond -8, it is clipped."""
_OFFSET_VARIANCE = 100.0
"""Rounding as if all inputs shared so large an offset makes the errors of a row cancel."""
_PANEL = 48
_STRIPE = 2**16
"""How many weights the search works on at a time, so that they stay in the processor's cache."""


def round_weights(
    weights: Array,
    bits: int,
    block: int | None = None,
    covariance: Array | None = None,
    *,
    centered: bool = False,
) -> BlockWeights:
    """Of a matrix [O, I]. Without a `block`, each output has one scale, which a bfloat16 holds.

    With the `covariance` of the inputs, it is the results that change least, and not the weights.
    `centered` is for inputs with a mean of 0: each row loses its mean, and is rounded to sum to 0.
    """
    weights = weights - weights.mean(axis=1, keepdims=True) if centered else weights
    outputs, depth = weights.shape
    block = min(block or depth, depth)
    padded = np.pad(weights.astype(FLOAT32), ((0, 0), (0, -depth % block)))
    blocks = padded.reshape(-1, block)
    if bits == 8:
        sizes = np.abs(blocks)
        scales = np.maximum(sizes.max(axis=1) / 127, sizes.sum(axis=1) * (255 / _LARGEST_SUM))
    else:
        powers = np.ones(depth) if covariance is None else np.diag(covariance)
        importance = np.pad(powers, (0, -depth % block)).astype(FLOAT32).reshape(-1, block)
        rows = padded.reshape(outputs, -1, block)
        stripes = np.array_split(rows, min(-(-rows.size // _STRIPE), outputs))
        scales = np.concatenate([_search(stripe, importance) for stripe in stripes])
    if block == depth:
        scales = at_least_in_bfloat16(scales)
    scales = scales.reshape(outputs, -1)
    steps = np.where(scales == 0, np.float32(1e-30), scales).repeat(block, axis=1)[:, :depth]
    if centered:
        covariance = np.add(
            np.eye(depth) if covariance is None else covariance, _OFFSET_VARIANCE, dtype=float
        )
    if covariance is None:
        values = _nearest(weights / steps, bits)
    else:
        values = _with_feedback(weights, steps, bits, covariance)
    if centered and block < depth:
        scales = _balanced(scales, np.add.reduceat(values, np.arange(0, depth, block), axis=1))
    return BlockWeights(np.ascontiguousarray(values, INT8), bits, block, scales)


def at_least_in_bfloat16(values: Array) -> Array:
    """The float32 values, moved away from 0 to where a bfloat16 holds them."""
    return np.asarray((values * (1 + 2.0**-8)).astype(BFLOAT16), FLOAT32)


def _balanced(scales: Array, sums: Array) -> Array:
    """The least change to the blocks' scales, as shares of them, that makes each row sum to 0."""
    parts = scales.astype(float) * sums
    shares = parts * parts.sum(axis=1, keepdims=True) / (np.vecdot(parts, parts)[:, None] + 1e-300)
    return np.asarray(scales * (1 - shares.clip(-0.05, 0.05)), FLOAT32)


def _nearest(steps: Array, bits: int) -> Array:
    return np.asarray(np.minimum(np.maximum(np.rint(steps), -(1 << bits - 1)), (1 << bits - 1) - 1))


def _with_feedback(weights: Array, steps: Array, bits: int, covariance: Array) -> Array:
    """GPTQ, as in `rounding.round_with_feedback`, but each weight has a step of its own."""
    order = np.diag(covariance).argsort()
    lower = np.linalg.cholesky(covariance[order[:, None], order].astype(float))
    feedback = (lower / np.diag(lower)).T.astype(FLOAT32)
    wanted, steps = (np.ascontiguousarray(x.T[order], FLOAT32) for x in (weights, steps))
    values, errors = np.zeros((2, *wanted.shape), FLOAT32)
    for end in range(len(order), 0, -_PANEL):
        start = max(end - _PANEL, 0)
        adjusted = wanted[start:end] + feedback[start:end, end:] @ errors[end:]
        for k in reversed(range(start, end)):
            target = adjusted[k - start] + feedback[k, k:end] @ errors[k:end]
            values[k] = _nearest(target / steps[k], bits)
            errors[k] = wanted[k] - values[k] * steps[k]
    return np.asarray(values[order.argsort()].T)


def _search(blocks: Array, importance: Array) -> Array:
    """The scale with the least squared error. Its sign gives the largest weight the step -8.

    Each trial only chooses the integers, for which least squares then gives the best scale.
    """
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=-1)[..., None], -1)
    units = blocks / np.where(peaks == 0, 1, peaks)
    best, explained = np.zeros((2, *blocks.shape[:-1]), FLOAT32)
    # A long row has outliers that are worth clipping much further.
    for place in _PEAKS if blocks.shape[-1] <= 128 else (*_PEAKS, *(_PEAKS * 1.6)):
        values = _nearest(units * place, 4)
        weighted = values * importance
        along = np.vecdot(weighted, units)
        scales = along / np.maximum(np.vecdot(weighted, values), 1e-30)
        best = np.where(scales * along > explained, scales, best)
        explained = np.maximum(scales * along, explained)
    return np.asarray(best * peaks[..., 0])
