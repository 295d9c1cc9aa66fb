"""Operators that take the largest or the mean of each window of an NHWC image."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from systolith_model.graph import Array, Operator, Shape, TensorType
from systolith_model.operators.checks import (
    FLOAT32,
    INT8,
    INT16,
    UINT8,
    check_zero_point,
    image,
    operands,
    range_of,
)
from systolith_model.operators.extremes import reduced
from systolith_model.operators.rounding import Requantize, check_clamp, divide_away, saturate, scale
from systolith_model.operators.windows import Padding, Pair, output_size, pooled_shape, windows


@dataclass(frozen=True)
class MaxPool(Operator):
    """Padding never wins."""

    kind = "max_pool2d"
    stackable = True

    kernel: Pair
    stride: Pair
    padding: Padding = (0, 0, 0, 0)

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1)
        shape = pooled_shape(source.shape, self.kernel, self.stride, self.padding)
        return TensorType(shape, source.dtype)

    def execute(self, *inputs: Array) -> Array:
        lowest = range_of(inputs[0].dtype)[0]
        view = windows(inputs[0], self.kernel, self.stride, self.padding, fill=lowest)
        return reduced(np.maximum, view, (3, 4))


class Rounding(Enum):
    """How the sum of a window of integers is divided by their count."""

    AWAY = auto()
    """Exactly, with ties away from zero, as in TFLite."""
    RECIPROCAL = auto()
    """As a product with a 32-bit reciprocal, with ties up, as in TOSA."""
    EVEN = auto()
    """In float32, with ties to even, as in MXNet. Only this one also takes uint8."""


@dataclass(frozen=True)
class AveragePool(Operator):
    """The mean of each window: of float32, or with a `rounding`, of 8-bit integers.

    Padding adds to the divisor only with `count_padding`. `overhang` is the part of the bottom and
    right padding that exists only because the output's size was rounded up; it never counts.
    The zero points and the clamp apply to the roundings `AWAY` and `RECIPROCAL`.
    """

    kind = "average_pool2d"
    stackable = True

    kernel: Pair
    stride: Pair = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    count_padding: bool = False
    overhang: Pair = (0, 0)
    rounding: Rounding | None = None
    input_zero_point: int = 0
    output_zero_point: int = 0
    minimum: int = -128
    maximum: int = 127

    @property
    def in_float(self) -> bool:
        """Whether it divides in float32."""
        return self.rounding in (None, Rounding.EVEN)

    def infer(self, *inputs: TensorType) -> TensorType:
        window = self.kernel, self.stride, self.padding
        if self.in_float:
            x = image(inputs, INT8, UINT8) if self.rounding else image(inputs, FLOAT32)
            return TensorType((x.shape[0], *output_size(x.shape, *window), x.shape[3]), x.dtype)
        check_zero_point(self.input_zero_point, INT8)
        check_zero_point(self.output_zero_point, INT8)
        check_clamp(self.minimum, self.maximum, INT8)
        return TensorType(pooled_shape(image(inputs, INT8).shape, *window), INT8)

    def execute(self, *inputs: Array) -> Array:
        (x,) = inputs
        terms = x.astype(FLOAT32) if self.in_float else x.astype(INT16) - self.input_zero_point
        sums = windows(terms, self.kernel, self.stride, self.padding).sum((3, 4))
        counts = self.divisors(x.shape, sums.shape)
        if self.in_float:
            mean = np.asarray(sums / counts.astype(FLOAT32))
            return saturate(mean, x.dtype) if self.rounding else mean
        if self.rounding == Rounding.AWAY:
            mean = divide_away(sums, counts)
        else:
            bits = np.frexp(counts - 1)[1].astype(np.int64)
            mean = scale(sums, ((2**30 + 1) << bits) // counts, 30 + bits, False)
        return np.asarray((mean + self.output_zero_point).clip(self.minimum, self.maximum), INT8)

    def divisors(self, source: Shape, output: Shape) -> Array:
        """[H, W, 1], for an input and an output of these shapes."""
        rows, columns = (self._counts(a, source[1 + a], output[1 + a]) for a in (0, 1))
        return np.outer(rows, columns)[..., None]

    def _counts(self, axis: int, size: int, outputs: int) -> Array:
        before, after = self.padding[2 * axis : 2 * axis + 2]
        low, high = (-before, size + after - self.overhang[axis])
        if not self.count_padding:
            low, high = 0, size
        first = np.arange(outputs) * self.stride[axis] - before
        counts = np.minimum(first + self.kernel[axis], high) - np.maximum(first, low)
        return np.asarray(np.maximum(counts, 1))


@dataclass(frozen=True, eq=False)
class IntMean(Operator):
    """`requantize(sum(x - input_zero_point))` over H and W, which stay as axes of size 1."""

    kind = "mean"
    stackable = True

    input_zero_point: int
    requantize: Requantize

    def infer(self, *inputs: TensorType) -> TensorType:
        source = image(inputs, INT8)
        check_zero_point(self.input_zero_point, INT8)
        self.requantize.check(source.shape[3])
        return TensorType((source.shape[0], 1, 1, source.shape[3]), INT8)

    def execute(self, *inputs: Array) -> Array:
        centered = inputs[0].astype(np.int16) - self.input_zero_point
        return self.requantize.apply(centered.sum(axis=(1, 2), keepdims=True, dtype=np.int32))
