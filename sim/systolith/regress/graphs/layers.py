"""Random layers for the array. Each takes an int8 image."""

from math import prod, sqrt
from typing import Any

import numpy as np

from systolith.regress.graphs.maker import Maker
from systolith_model import operators as ops


def _grouped(maker: Maker, tensor: str, groups: int, outputs: int) -> str:
    window = maker.window(tensor, pooling=False)
    fields = maker.weighted(
        groups * outputs, *window.pop("kernel"), maker.shape(tensor)[3] // groups
    )
    return maker.add(ops.IntConv2d(groups=groups, **fields, **window), tensor)


def _convolution(maker: Maker, tensor: str) -> str:
    channels = maker.shape(tensor)[3]
    divisors = [groups for groups in range(1, channels + 1) if channels % groups == 0]
    groups = 1 if maker.chance(0.75) else maker.pick(dict.fromkeys(divisors, 1))
    return _grouped(maker, tensor, groups, maker.small(max(1, 40 // groups)))


def _depthwise(maker: Maker, tensor: str) -> str:
    return _grouped(maker, tensor, maker.shape(tensor)[3], 1 if maker.chance(0.8) else 2)


def _quantizing(maker: Maker, tensor: str, *shape: int, **geometry: Any) -> str:
    fields = maker.weighted(*shape)
    spread = 30 * sqrt(prod(shape[1:])) * 2 ** fields["weight_bits"]
    fields |= {"requantize": maker.requantize(shape[0], spread), "bias": fields["bias"] % 1000}
    return maker.add(ops.IntConv2d(**fields, **geometry), tensor)


def pointwise(maker: Maker, tensor: str) -> str:
    return _quantizing(maker, tensor, maker.between(1, 24), 1, 1, maker.shape(tensor)[3])


def spatial_filter(maker: Maker, tensor: str) -> str:
    """Depthwise or dense, with the padding that keeps an image's size."""
    channels, taps = maker.shape(tensor)[3], maker.pick({3: 4, 2: 1, 5: 1})
    groups, stride = channels if maker.chance(0.7) else 1, 1 + maker.chance(0.3)
    geometry = {"padding": ((taps - 1) // 2, taps // 2) * 2, "stride": (stride, stride)}
    shape = (channels, taps, taps, channels // groups)
    return _quantizing(maker, tensor, *shape, groups=groups, **geometry)


def residual(maker: Maker, tensor: str) -> str:
    """A pointwise convolution, an addition and a lookup that can all be fused."""
    channels = maker.shape(tensor)[3]
    fields = maker.weighted(channels, 1, 1, channels)
    fields["requantize"] = maker.requantize(
        channels, 30 * sqrt(channels) * 2 ** fields["weight_bits"]
    )
    fields["bias"] %= 1000
    branch = maker.add(ops.IntConv2d(**fields), tensor)
    total = addition(maker, lookup(maker, branch) if maker.chance(0.3) else branch)
    return lookup(maker, total) if maker.chance(0.3) else total


def _fully_connected(maker: Maker, tensor: str) -> str:
    batch, *rest = maker.shape(tensor)
    flat = maker.add(ops.Reshape((batch, prod(rest))), tensor)
    return maker.add(ops.IntFullyConnected(**maker.weighted(maker.small(24), prod(rest))), flat)


def _block_scaled(maker: Maker, tensor: str) -> str:
    *pixels, depth = maker.shape(tensor)
    outputs, block, bits = maker.small(40), maker.small(depth + 4), maker.pick({4: 2, 8: 1})
    blocks, limit, rng = -(-depth // block), 1 << (bits - 1), maker.data()
    weights = rng.integers(-limit, limit, (outputs, depth), np.int8)
    multipliers = rng.integers(-(1 << 15), 1 << 15, (outputs, blocks), np.int16)
    operator = ops.BlockFullyConnected(weights, bits, block, multipliers, maker.small(40) - 1)
    factors = [maker.input((*pixels, blocks), np.uint8)] if maker.chance(0.7) else []
    return maker.add(operator, tensor, *factors)


def _matmul(maker: Maker, tensor: str) -> str:
    batch, height, width, depth = maker.shape(tensor)
    left = maker.add(ops.Reshape((batch, height * width, depth)), tensor)
    right = maker.input((batch, depth, maker.small(20)))
    return maker.add(ops.IntMatMul(maker.zero_point(), maker.zero_point()), left, right)


def addition(maker: Maker, tensor: str) -> str:
    shape = maker.shape(tensor)
    if maker.chance(0.2):
        other = maker.input(tuple(size if maker.chance(0.5) else 1 for size in shape))
    else:
        other = maker.partner(lambda found: found == shape, shape)
    left, right = maker.addend(), maker.addend()
    operator = ops.IntAdd(left, right, 20, maker.requantize(1, 2**26), maker.chance(0.3))
    return maker.add(operator, *((tensor, other) if maker.chance(0.5) else (other, tensor)))


def _scaling(maker: Maker, tensor: str) -> str:
    values = maker.data().integers(-128, 128, maker.shape(tensor)[3], np.int8)
    factors = maker.builder.constant(maker.builder.fresh("factors"), values)
    operator = ops.IntMul(maker.zero_point(), maker.zero_point(), maker.requantize(1, 2**13))
    return maker.add(operator, *((tensor, factors) if maker.chance(0.5) else (factors, tensor)))


def lookup(maker: Maker, tensor: str) -> str:
    return maker.add(ops.Lookup(maker.data().integers(-128, 128, 256, np.int8)), tensor)


def _rescale(maker: Maker, tensor: str) -> str:
    shape = maker.shape(tensor)
    if maker.chance(0.5):
        return maker.add(ops.Rescale(maker.zero_point(), maker.requantize(shape[3], 90)), tensor)
    wide = maker.input(shape, np.int32)
    return maker.add(ops.Rescale(0, maker.requantize(shape[3], 2**30)), wide)


def pool(maker: Maker, tensor: str) -> str:
    window = maker.window(tensor, pooling=True)
    rounding = maker.pick({None: 2, ops.Rounding.AWAY: 1, ops.Rounding.RECIPROCAL: 1})
    if rounding is None:
        return maker.add(ops.MaxPool(**window), tensor)
    if rounding == ops.Rounding.RECIPROCAL:
        window |= {
            "input_zero_point": maker.zero_point(),
            "output_zero_point": maker.between(-9, 9),
        }
    return maker.add(ops.AveragePool(**window, rounding=rounding), tensor)


def _mean(maker: Maker, tensor: str) -> str:
    spread = 100 * prod(maker.shape(tensor)[1:3])
    return maker.add(ops.IntMean(maker.zero_point(), maker.requantize(1, spread)), tensor)


LAYERS = {
    _convolution: 12,
    _depthwise: 4,
    residual: 3,
    pool: 3,
    **dict.fromkeys((_fully_connected, _matmul, addition, _scaling, lookup, _rescale, _mean), 1),
    _block_scaled: 2,
}
