"""TFLite's fixed-point functions of each row of an int8 tensor. A row is the last axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators import fixed_point
from systolith_model.operators.checks import INT8, check_zero_point, operands

_EVERY_GAP = np.arange(256)


def _rows(inputs: tuple[TensorType, ...]) -> TensorType:
    (source,) = operands(inputs, 1, INT8)
    require(source.shape, "its input has no axis")
    return source


@dataclass(frozen=True)
class _Exponential(Operator):
    """`multiplier * 2 ** (exponent - 31)` takes a difference of inputs to 26 bits of fraction."""

    stackable = True

    multiplier: int
    exponent: int
    dtype: np.dtype[Any] = INT8

    def infer(self, *inputs: TensorType) -> TensorType:
        require(0 <= self.exponent <= 31, "beta times the input's scale is out of range")
        return TensorType(_rows(inputs).shape, self.dtype)

    @property
    def logits(self) -> Array:
        """For each distance below a row's largest value, as Q5. One too far has the lowest."""
        counted = _EVERY_GAP <= fixed_point.input_radius(5, self.exponent)
        scaled = fixed_point.multiply(-_EVERY_GAP * counted << self.exponent, self.multiplier)
        return np.where(counted, scaled, -(2**31))

    @property
    def powers(self) -> Array:
        """The table of their exponentials, as Q0, with 0 for those that are too far."""
        return np.asarray(fixed_point.exp(self.logits, 5) * (self.logits > -(2**31)))

    def _terms(self, x: Array) -> tuple[Array, Array, Array]:
        """Each value's logit and its exponential, and the sum of those along the row, as Q12."""
        gaps = x.max(-1, keepdims=True).astype(np.int16) - x
        powers = self.powers[gaps]
        return (
            self.logits[gaps],
            powers,
            fixed_point.shift_right(powers, 12).sum(-1, keepdims=True),
        )


class IntSoftmax(_Exponential):
    """The whole range of the output's type, int8 or int16, stands for 0..1."""

    kind = "softmax"

    def execute(self, *inputs: Array) -> Array:
        _, powers, total = self._terms(inputs[0])
        (reciprocal, bits), limits = fixed_point.reciprocal(total), np.iinfo(self.dtype)
        shares = fixed_point.multiply(reciprocal, powers)
        steps = fixed_point.shift_right(shares, bits + 11 - limits.bits) + limits.min
        return np.asarray(steps.clip(limits.min, limits.max), self.dtype)


class IntLogSoftmax(_Exponential):
    """The output has scale 1/16 and zero point 127."""

    kind = "log_softmax"

    def execute(self, *inputs: Array) -> Array:
        logits, _, total = self._terms(inputs[0])
        steps = fixed_point.shift_right(logits - fixed_point.log(total), 22) + 127
        return steps.clip(-128, 127).astype(INT8)


@dataclass(frozen=True)
class IntL2Normalize(Operator):
    """Divides by the row's Euclidean norm. The output has scale 1/128 and zero point 0.

    Each value is shifted left by `headroom` before it is multiplied, which changes the rounding.
    """

    kind = "l2_normalize"
    stackable = True

    zero_point: int
    headroom: int = 0

    def infer(self, *inputs: TensorType) -> TensorType:
        check_zero_point(self.zero_point, INT8)
        return _rows(inputs)

    def execute(self, *inputs: Array) -> Array:
        centered = inputs[0].astype(np.int64) - self.zero_point
        multiplier, exponent = fixed_point.inverse_sqrt(np.square(centered).sum(-1, keepdims=True))
        exponent += 7 - self.headroom
        steps = fixed_point.rescale(centered << self.headroom, multiplier, exponent)
        return steps.clip(-128, 127).astype(INT8)
