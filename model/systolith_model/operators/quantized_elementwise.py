"""Functions of each element of quantized tensors, which rescale their results."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators import fixed_point
from systolith_model.operators.checks import (
    INT8,
    INT16,
    INT32,
    broadcast,
    check_zero_point,
    operands,
)
from systolith_model.operators.rounding import Requantize, scale

EVERY_INT8 = np.arange(-128, 128).astype(INT8)
"""The inputs of a `Lookup`, in the order of its table."""


@dataclass(frozen=True)
class Addend:
    """How one operand of a sum reaches the common scale. `shift` is the whole right shift."""

    zero_point: int
    multiplier: int
    shift: int


@dataclass(frozen=True, eq=False)
class _OnCommonScale(Operator):
    """Each `(x - zero_point) << left_shift` is scaled with double rounding; what is then made of
    the two is requantized. The operands broadcast."""

    left: Addend
    right: Addend
    left_shift: int
    requantize: Requantize

    def infer(self, *inputs: TensorType) -> TensorType:
        left, right = operands(inputs, 2, INT8)
        shape = broadcast(left.shape, right.shape)
        require(0 <= self.left_shift <= 22, f"the left shift {self.left_shift} is outside 0..22")
        for addend in (self.left, self.right):
            check_zero_point(addend.zero_point, INT8)
            require(
                0 <= addend.multiplier < 2**31 and 0 <= addend.shift <= 63,
                f"the multiplier {addend.multiplier} or the shift {addend.shift} is out of range",
            )
        self.requantize.check((1, *shape)[-1])
        return TensorType(shape, INT8)

    def _scaled(self, inputs: tuple[Array, ...]) -> Iterator[Array]:
        for addend, operand in zip((self.left, self.right), inputs, strict=True):
            shifted = (np.arange(-128, 128) - addend.zero_point) << self.left_shift
            table = scale(shifted, addend.multiplier, addend.shift, True).astype(np.int32)
            yield table[operand.astype(np.int16) + 128]


@dataclass(frozen=True, eq=False)
class IntAdd(_OnCommonScale):
    subtract: bool = False

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "sub" if self.subtract else "add"

    def execute(self, *inputs: Array) -> Array:
        left, right = self._scaled(inputs)
        return self.requantize.apply(np.asarray(left - right if self.subtract else left + right))


class IntSquaredDifference(_OnCommonScale):
    kind = "squared_difference"

    def execute(self, *inputs: Array) -> Array:
        left, right = self._scaled(inputs)
        return self.requantize.apply(np.asarray(np.square(left - right)))


@dataclass(frozen=True, eq=False)
class _Product(Operator):
    """Works on `a - left_zero_point` and `b - right_zero_point`. The operands broadcast."""

    left_zero_point: int
    right_zero_point: int
    requantize: Requantize

    def infer(self, *inputs: TensorType) -> TensorType:
        left, right = operands(inputs, 2, INT8)
        check_zero_point(self.left_zero_point, INT8)
        check_zero_point(self.right_zero_point, INT8)
        self.requantize.check(1)
        return TensorType(broadcast(left.shape, right.shape), INT8)

    def _centered(self, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        left, right = (operand.astype(np.int32) for operand in inputs)
        return left - self.left_zero_point, right - self.right_zero_point


class IntMul(_Product):
    kind = "mul"

    def execute(self, *inputs: Array) -> Array:
        left, right = self._centered(inputs)
        return self.requantize.apply(np.asarray(left * right))


class IntDiv(_Product):
    """Multiplies by a fixed-point reciprocal of the divisor. A divisor of zero counts as one."""

    kind = "div"

    def execute(self, *inputs: Array) -> Array:
        (left, right), output = self._centered(inputs), self.requantize
        left, right = np.where(right < 0, -left, left), np.maximum(np.abs(right), 1, dtype=np.int64)
        reciprocal, bits = fixed_point.reciprocal(right)
        headroom = np.minimum(31 - fixed_point.bit_length(np.maximum(left, ~left)), 30)
        quotient = fixed_point.rescale(left, reciprocal, headroom)
        shift = output.shift.item() + bits - 1 + headroom
        steps = scale(quotient * (shift < 63), output.multiplier.item(), shift.clip(0, 62), True)
        steps += output.zero_point
        return np.asarray(steps.clip(output.minimum, output.maximum), INT8)


@dataclass(frozen=True, eq=False)
class IntPRelu(Operator):
    """`positive(x)` where x is at least its zero point, and else `negative(x * slope)`."""

    kind = "prelu"

    positive: Requantize
    negative: IntMul

    def infer(self, *inputs: TensorType) -> TensorType:
        self.positive.check(1)
        return self.negative.infer(*inputs)

    def execute(self, *inputs: Array) -> Array:
        centered = inputs[0].astype(np.int32) - self.negative.left_zero_point
        return np.where(centered < 0, self.negative.execute(*inputs), self.positive.apply(centered))


@dataclass(frozen=True, eq=False)
class _Table(Operator):
    """A function from int8 to int8, with a row for each input. `function` names it in reports."""

    stackable = True

    table: Array
    function: str = "table"

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.function

    def _check_table(self, *shape: int) -> None:
        require(
            (self.table.dtype, self.table.shape) == (INT8, shape),
            f"its table is {self.table.dtype} {self.table.shape}; it needs int8 {shape}",
        )


class Lookup(_Table):
    """`table[x + 128]`."""

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, INT8)
        self._check_table(256)
        return source

    def execute(self, *inputs: Array) -> Array:
        return np.asarray(self.table[inputs[0].astype(np.int16) + 128])


class ChannelLookup(_Table):
    """`table[x + 128, channel]`. It is no `Lookup`, whose axes may be reshaped and transposed."""

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, INT8)
        self._check_table(256, *source.shape[-1:])
        return source

    def execute(self, *inputs: Array) -> Array:
        channels = np.arange(self.table.shape[1])
        return np.asarray(self.table[inputs[0].astype(np.int16) + 128, channels])


@dataclass(frozen=True, eq=False)
class InterpolatedLookup(Operator):
    """int16 to int32 with 7 bits of fraction, along straight lines between 513 points."""

    kind = "table"
    stackable = True

    table: Array

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, INT16)
        require(self.table.shape == (513,), f"its table has {self.table.size} values; it needs 513")
        return TensorType(source.shape, INT32)

    def execute(self, *inputs: Array) -> Array:
        index, share = np.divmod(inputs[0].astype(np.int32) + 2**15, 128)
        return np.asarray(self.table[index] * (128 - share) + self.table[index + 1] * share, INT32)


def _sigmoid_points() -> Array:
    """`sigmoid(i / 24)` with 16 bits of fraction, each raised by half of what the straight line to
    the next one lacks at its middle."""
    curve = 2**16 / (1 + np.exp(-np.arange(511) / 48))
    points, middles = curve[::2], curve[1::2]
    lack = middles - (points[:-1] + points[1:]) / 2
    return np.append(np.rint(points[:-1] + lack / 2), 2**16 - 1).astype(np.int64)


@dataclass(frozen=True)
class IntSigmoid(Operator):
    """TFLite's int16 sigmoid or tanh, with 15 bits of fraction, from one interpolated table.

    `x * multiplier / 2 ** shift` must be three times the input, with 12 bits of fraction.
    """

    stackable = True
    points: ClassVar[Array] = _sigmoid_points()

    tanh: bool = False
    multiplier: int = 3
    shift: int = 0

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "tanh" if self.tanh else "logistic"

    def infer(self, *inputs: TensorType) -> TensorType:
        return operands(inputs, 1, INT16)[0]

    def execute(self, *inputs: Array) -> Array:
        # tanh(x) is 2 * sigmoid(2 * x) - 1, and both are symmetric.
        x, bits = scale(inputs[0], self.multiplier, self.shift, False), 8 if self.tanh else 9
        index, share = np.divmod(np.abs(x), 1 << bits)
        low, high = (self.points.take(index + step, mode="clip") for step in (0, 1))
        curve = (low << bits) + share * (high - low)
        if self.tanh:
            return np.asarray(np.sign(x) * (curve - 2**23 + 2**7 >> 8), INT16)
        positive = np.where(index < 255, curve + 2**9 >> 10, 2**15 - 1)
        return np.asarray(np.where(x < 0, 2**15 - positive, positive), INT16)
