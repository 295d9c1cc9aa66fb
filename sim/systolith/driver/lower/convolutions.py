"""The operators that the array computes, as kernels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np

from systolith.driver.lower.kernels import (
    Blocks,
    Clamp,
    Conv,
    Epilogue,
    MatMul,
    Matrices,
    Pair,
    whole,
)
from systolith.driver.lower.views import View
from systolith_hw.isa import Output
from systolith_model import operators as ops
from systolith_model.graph import Array, Node, Shape, Tensor

_RAW = Epilogue(mode=Output.RAW, clamp=Clamp(0, 0, 0))


class Operands(NamedTuple):
    """What a rule knows of a node besides its operator."""

    node: Node
    tensors: Sequence[Tensor]
    view: Callable[[int], View]
    """An input by its position, as an image of bytes."""
    matrices: Callable[[int], Matrices]
    """The same for the right-hand side of a matrix product, as weights."""
    shape: Shape
    """The output as an image."""


def requantizing(requantize: ops.Requantize | None, bias: Array | int = 0) -> Epilogue:
    if requantize is None:
        return replace(_RAW, bias=bias)
    return Epilogue(
        bias=bias,
        multiplier=requantize.multiplier,
        shift=requantize.shift,
        double_round=bool(requantize.double_round),
        clamp=clamp_of(requantize),
    )


def clamp_of(requantize: ops.Requantize) -> Clamp:
    return Clamp(int(requantize.zero_point), int(requantize.minimum), int(requantize.maximum))


def _weighted(operator: Any, source: View, shape: Shape, **geometry: Any) -> Conv:
    weights = operator.weights
    if weights.ndim == 2:
        weights = weights[:, None, None, :]
    if np.any(operator.weight_zero_point):
        weights = weights - np.reshape(operator.weight_zero_point, (-1, 1, 1, 1)).astype(np.int16)
    least, most = int(weights.min()), int(weights.max())
    return Conv(
        source=source,
        box=whole(shape),
        weights=weights,
        int8=operator.weight_bits == 8 or least < -8 or most > 7,
        nine_bits=least < -128 or most > 127,
        zero_point=operator.input_zero_point,
        epilogue=requantizing(operator.requantize, operator.bias),
        **geometry,
    )


def convolution(operator: ops.IntConv2d, operands: Operands) -> Iterator[Conv]:
    source, shape, stride = operands.view(0), operands.shape, operator.stride
    corner = (-operator.padding[0], -operator.padding[2])
    if operator.weights.shape[1:3] == (1, 1) and not any(operator.padding):
        # Pixels that no window touches are never loaded.
        source, stride = source.taken(1, 0, stride[0], shape[1]), (1, 1)
        source = source.taken(2, 0, operator.stride[1], shape[2])
    geometry = {"stride": stride, "dilation": operator.dilation, "corner": corner}
    yield _weighted(operator, source, shape, groups=operator.groups, **geometry)


def fully_connected(operator: ops.IntFullyConnected, operands: Operands) -> Iterator[Conv]:
    yield _weighted(operator, operands.view(0), operands.shape)


def block_scaled(operator: ops.BlockFullyConnected, operands: Operands) -> Iterator[Conv]:
    blocks = Blocks(operator.block, operator.multipliers, operator.shift)
    factors = operands.view(1) if operands.tensors[1:] else None
    yield Conv(
        source=operands.view(0),
        box=whole(operands.shape),
        weights=operator.weights[:, None, None, :],
        int8=operator.weight_bits == 8,
        epilogue=replace(_RAW, blocks=blocks, operand=factors),
    )


def matmul(operator: ops.IntMatMul, operands: Operands) -> Iterator[MatMul]:
    _, batch, rows, columns = operands.shape
    source, matrices = operands.view(0), operands.matrices(1)
    for index in range(batch):
        yield MatMul(
            source=source.taken(1, index, 1, 1),
            box=(range(1), range(index, index + 1), range(rows), range(columns)),
            weights=np.zeros((columns, 1, 1, source.shape[3]), np.int8),
            int8=True,
            epilogue=_RAW,
            matrices=matrices,
            batch=index,
        )


def _pooling(
    source: View, rows: range, columns: range, taps: Shape, stride: Pair = (1, 1), **fields: Any
) -> Conv:
    batch, *_, channels = whole(source.shape)
    # A global pool's stride is never taken, and could be too large for the depthwise mode.
    stride = (stride[0] if len(rows) > 1 else 1, stride[1] if len(columns) > 1 else 1)
    return Conv(
        source=source,
        box=(batch, rows, columns, channels),
        weights=np.ones((len(channels), *taps, 1), np.int8),
        groups=len(channels),
        stride=stride,
        **fields,
    )


def max_pool(operator: ops.MaxPool, operands: Operands) -> Iterator[Conv]:
    _, rows, columns, _ = whole(operands.shape)
    corner = (-operator.padding[0], -operator.padding[2])
    source, taps, stride = operands.view(0), operator.kernel, operator.stride
    yield _pooling(source, rows, columns, taps, stride, corner=corner, maximum=True)


def mean(operator: ops.IntMean, operands: Operands) -> Iterator[Conv]:
    source, zero_point = operands.view(0), operator.input_zero_point
    _, rows, columns, _ = whole(operands.shape)
    epilogue = requantizing(operator.requantize)
    yield _pooling(
        source, rows, columns, source.shape[1:3], zero_point=zero_point, epilogue=epilogue
    )


def average_pool(operator: ops.AveragePool, operands: Operands) -> Iterator[Conv]:
    """One kernel for each region whose windows hold the same number of inputs."""
    source = operands.view(0)

    def regions(axis: int) -> Iterator[tuple[range, int, int]]:
        stride, taps = operator.stride[axis], operator.kernel[axis]
        outputs = range(operands.shape[axis + 1])
        starts = [index * stride - operator.padding[2 * axis] for index in outputs]
        counts = [min(start + taps, source.shape[axis + 1]) - max(start, 0) for start in starts]
        first = 0
        for count, members in groupby(counts):
            size = len(list(members))
            yield range(first, first + size), starts[first], max(count, 1)
            first += size

    for (rows, top, height), (columns, left, width) in product(regions(0), regions(1)):
        count = height * width
        shift = 30 + (count - 1).bit_length()
        if operator.rounding == ops.Rounding.AWAY:
            # A reciprocal that is slightly too large rounds ties away from zero.
            multiplier = (1 << shift) // count + 1
        else:
            multiplier = ((1 << shift) + (1 << (shift - 30))) // count
        clamp = Clamp(operator.output_zero_point, operator.minimum, operator.maximum)
        yield _pooling(
            source,
            rows,
            columns,
            operator.kernel,
            operator.stride,
            corner=(top, left),
            zero_point=operator.input_zero_point,
            epilogue=Epilogue(multiplier=multiplier, shift=shift, clamp=clamp),
        )
