"""Products of float tensors on the array: int8 operands, and int32 sums that become floats."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import require
from systolith_model.graph import Array, Shape
from systolith_model.operators.checks import FLOAT32, INT8, INT16, INT32, broadcast
from systolith_model.quantize.convert import ungrouped
from systolith_model.quantize.primitives.expression import Value, apply, constant, shared
from systolith_model.quantize.primitives.ranges import (
    Quantized,
    in_blocks,
    quantize,
    quantize_blocks,
)
from systolith_model.quantize.primitives.statistics import total
from systolith_model.quantize.primitives.weights import at_least_in_bfloat16, round_weights

_LARGEST_MULTIPLIER = 2**15 - 1
_LARGEST_BLOCK = 1024
_CHANNEL_SPREAD = 32
"""Channels whose scales differ by no more than this share one, and keep multipliers of 10 bits."""
_LONGEST_SUM = 2**31 // 128**2


@dataclass(frozen=True)
class _BlockLayer:
    operator: ops.BlockFullyConnected
    scales: Array
    """Of each channel's total."""
    minimums: ops.BlockWeights | None


_BLOCK_LAYERS: WeakKeyDictionary[ops.BlockWeights, _BlockLayer] = WeakKeyDictionary()
"""The steps of a recurrence share their weights, and so one operator."""


def linear(
    x: Value, weights: ops.BlockWeights, bias: Array | None = None, *, factors: bool = False
) -> Value:
    """`x @ weights.T + bias`. Each row of `x` has a scale, and with `factors` each block too."""
    if _is_by_channel(weights):
        rows = quantize(x, (x.rank - 1,), True)
    elif factors:
        rows = quantize_blocks(x, _block_layer(weights).operator.block)
    else:
        rows = quantize(x, (x.rank - 1,), False)
    return weigh(rows, weights, bias)


def _is_by_channel(weights: ops.BlockWeights) -> bool:
    return weights.scales.shape[1] == 1 and weights.minimums is None


def weigh(rows: Quantized, weights: ops.BlockWeights, bias: Array | None = None) -> Value:
    """`linear`, of an input that is quantized already."""
    if _is_by_channel(weights):
        scales, zeros = weights.scales[:, 0], np.zeros(len(weights.values), INT32)
        layer = ops.IntFullyConnected(weights.values, weights.bits, zeros, rows.zero_point)
        return _real(apply(layer, rows.values), scales, rows, bias)
    blocked = _block_layer(weights)
    block = blocked.operator.block
    operands = (rows.values, rows.factors) if rows.factors else (rows.values,)
    result = _real(apply(blocked.operator, *operands), blocked.scales, rows, bias)
    if blocked.minimums is None:
        return result
    sums = _block_sums(rows.values, block, rows.factors, rows.scale, rows.gain)
    return result + linear(sums, blocked.minimums)


@shared
def _block_sums(
    values: Value, block: int, factors: Value | None, scale: Value, gain: float
) -> Value:
    """Those of the rounded inputs, which are what the blocks' minimums multiply."""
    blocks = in_blocks(values, block).cast(INT32)
    sums = blocks.reduce("sum", [-1]).reshape(*blocks.shape[:-1]).cast(FLOAT32)
    return _times(sums * factors.cast(FLOAT32) if factors else sums, _times(scale, gain))


def _block_layer(weights: ops.BlockWeights) -> _BlockLayer:
    if weights in _BLOCK_LAYERS:
        return _BLOCK_LAYERS[weights]
    depth = weights.values.shape[1]
    block = min(weights.block, depth)
    if block > _LARGEST_BLOCK:
        block = _LARGEST_BLOCK if block == depth else math.gcd(block, _LARGEST_BLOCK)
    owners = np.arange(0, depth, block) // weights.block
    scales = weights.scales[:, owners]
    peaks = np.abs(scales).max(axis=1)
    if (peaks[peaks > 0] * _CHANNEL_SPREAD >= peaks.max()).all():
        peaks = np.full_like(peaks, peaks.max())
    units = at_least_in_bfloat16(np.where(peaks > 0, peaks, 1) / _LARGEST_MULTIPLIER)
    multipliers = np.rint(scales / units[:, None]).astype(INT16)
    largest_sum = block * 128 * 255 << weights.bits - 1
    bound = largest_sum * int(np.abs(multipliers).sum(axis=1, dtype=np.int64).max())
    shift = max(bound.bit_length() - 30, 0)
    operator = ops.BlockFullyConnected(weights.values, weights.bits, block, multipliers, shift)
    minimums = None if weights.minimums is None else round_weights(weights.minimums[:, owners], 8)
    return _BLOCK_LAYERS.setdefault(weights, _BlockLayer(operator, units * 2.0**shift, minimums))


def convolution(
    x: Value, layer: ops.Conv2d | ops.TransposeConv2d, weights: ops.BlockWeights
) -> Value:
    """Each image has one scale. `weights` are the layer's, with one scale for each output."""
    image = quantize(x, (1, 2, 3), True)
    values = weights.values.reshape(layer.weights.shape)
    fields: dict[str, Any] = {
        "weight_bits": weights.bits,
        "bias": np.zeros(len(values), INT32),
        "stride": layer.stride,
        "padding": layer.padding,
        "input_zero_point": image.zero_point,
    }
    operator: ops.IntLayer
    if isinstance(layer, ops.Conv2d):
        operator = ops.IntConv2d(values, **fields, dilation=layer.dilation, groups=layer.groups)
    else:
        operator = ops.IntTransposeConv2d(ungrouped(values, layer.groups), **fields)
    return _real(apply(operator, image.values), weights.scales[:, 0], image, layer.bias)


def _real(sums: Value, scales: Array, source: Quantized, bias: Array | None) -> Value:
    """In this order each instruction reads one vector, and the last can add the bias."""
    result = sums.cast(FLOAT32)
    if source.scale.data is not None:
        result = result * (scales * (source.scale.data.item() * source.gain))
    elif np.ptp(scales):
        result = result * scales * _times(source.scale, source.gain)
    else:
        result = result * _times(source.scale, source.gain * float(scales[0]))
    return result + bias if bias is not None and bias.any() else result


def _times(x: Value, factor: Value | float) -> Value:
    return x * factor if isinstance(factor, Value) or factor != 1 else x


def matmul(a: Value, b: Value) -> Value:
    """Each row of `a` has a scale, and each matrix of `b`, so that each row of sums has one."""
    require(a.shape[-1] < _LONGEST_SUM, f"its sums of {a.shape[-1]:,} products can overflow int32")
    left, right = quantize(a, a.axes([-1]), False), quantize(b, b.axes([-2, -1]), False)
    scale = left.scale * _times(right.scale, left.gain * right.gain)
    return _integer_product(left.values, right.values).cast(FLOAT32) * scale


def float_product(layer: ops.FullyConnected | ops.MatMul, a: Value, *others: Value) -> Value:
    """On the vector unit and as accurate as float32, but at about one MAC a cycle."""
    shape = apply(layer, a, *others).shape
    rows = a.reshape(*a.shape[:-1], 1, a.shape[-1])
    if isinstance(layer, ops.FullyConnected):
        return total(rows * layer.weights, [-1]).reshape(*shape) + layer.bias
    (b,) = others
    columns = b.transpose(*range(b.rank - 2), b.rank - 1, b.rank - 2)
    return total(rows * columns.reshape(*b.shape[:-2], 1, *columns.shape[-2:]), [-1]).reshape(
        *shape
    )


def _integer_product(a: Value, b: Value) -> Value:
    """Matrices on the left that meet the same one on the right are only more rows."""
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    right = (1,) * (len(batch) + 2 - b.rank) + b.shape[:-2]
    own = max((axis + 1 for axis, size in enumerate(right) if size > 1), default=0)
    count, depth = math.prod(batch[:own]), a.shape[-1]
    rows = _repeated(a, batch).reshape(count, math.prod(batch[own:]) * a.shape[-2], depth)
    columns = _repeated(b, batch[:own] + right[own:]).reshape(count, depth, b.shape[-1])
    return apply(ops.IntMatMul(), rows, columns).reshape(*batch, a.shape[-2], b.shape[-1])


def _repeated(x: Value, batch: Shape) -> Value:
    if math.prod(x.shape[:-2]) == math.prod(batch):
        return x
    return x | constant(np.zeros((*batch, 1, 1)), INT8)
