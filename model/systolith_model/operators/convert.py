"""Conversions between real numbers and the integers that stand for them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators.checks import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    UINT8,
    check_zero_point,
    operands,
)
from systolith_model.operators.rounding import Requantize, round_away, saturate


def check_scale(scale: float) -> None:
    require(0 < scale < math.inf, f"the scale {scale} must be positive and finite")


@dataclass(frozen=True)
class Quantize(Operator):
    """`round(x / scale) + zero_point`, saturated. TFLite rounds ties away; ONNX, to even."""

    kind = "quantize"
    stackable = True

    scale: float
    zero_point: int
    dtype: np.dtype[Any] = INT8
    ties_to_even: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, FLOAT32)
        dtype = np.dtype(self.dtype)
        require(dtype in (INT8, UINT8, INT16, np.uint16, INT32), f"it cannot quantize to {dtype}")
        check_scale(self.scale)
        check_zero_point(self.zero_point, dtype)
        return TensorType(source.shape, dtype)

    def execute(self, *inputs: Array) -> Array:
        steps = np.nan_to_num(inputs[0] / np.float32(self.scale))
        rounded = np.rint(steps, dtype=np.float64) if self.ties_to_even else round_away(steps)
        bounds = np.iinfo(self.dtype)
        return np.asarray(np.clip(rounded + self.zero_point, bounds.min, bounds.max), self.dtype)


@dataclass(frozen=True)
class Dequantize(Operator):
    """`scale * (x - zero_point)`, as float32."""

    kind = "dequantize"
    stackable = True

    scale: float
    zero_point: int

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, INT8, UINT8, INT16, np.uint16, INT32)
        check_scale(self.scale)
        check_zero_point(self.zero_point, source.dtype)
        return TensorType(source.shape, FLOAT32)

    def execute(self, *inputs: Array) -> Array:
        steps = inputs[0].astype(INT32) - np.int32(self.zero_point)
        return np.asarray(steps.astype(FLOAT32) * np.float32(self.scale))


@dataclass(frozen=True)
class Recenter(Operator):
    """uint8 to int8 by subtracting 128, or back. The zero point moves with the values."""

    kind = "recenter"
    stackable = True

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, INT8, UINT8)
        return TensorType(source.shape, UINT8 if source.dtype == INT8 else INT8)

    def execute(self, *inputs: Array) -> Array:
        flipped = np.asarray(inputs[0].view(np.uint8) ^ np.uint8(128))
        return flipped if inputs[0].dtype == INT8 else flipped.view(np.int8)


@dataclass(frozen=True)
class Cast(Operator):
    """As in C: floats are truncated, and integers wrap. On its way to 32 bits or fewer, a float
    first saturates to int32, and NaN becomes 0."""

    kind = "cast"
    stackable = True

    dtype: np.dtype[Any]

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1)
        return TensorType(source.shape, np.dtype(self.dtype))

    def execute(self, *inputs: Array) -> Array:
        (x,), dtype = inputs, np.dtype(self.dtype)
        if x.dtype.kind not in "iub" and dtype in (INT8, UINT8, INT16, INT32):
            x = saturate(np.trunc(x.astype(FLOAT32)), INT32)
        return x.astype(dtype)


@dataclass(frozen=True)
class BitCast(Operator):
    """The bits of a float32 as an int32, or the other way round.

    A NaN gives 0x7FC00000, since the bits of the NaN that numpy makes depend on the processor.
    """

    kind = "bit_cast"
    stackable = True

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, FLOAT32, INT32)
        return TensorType(source.shape, INT32 if source.dtype == FLOAT32 else FLOAT32)

    def execute(self, *inputs: Array) -> Array:
        (x,) = inputs
        return x.view(FLOAT32) if x.dtype == INT32 else np.where(x == x, x.view(INT32), 0x7FC00000)


@dataclass(frozen=True, eq=False)
class Rescale(Operator):
    """`requantize(x - input_zero_point)`, from one type of integer to another."""

    kind = "rescale"
    stackable = True

    input_zero_point: int
    requantize: Requantize
    dtype: np.dtype[Any] = INT8

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, INT8, UINT8, INT16, INT32)
        check_zero_point(self.input_zero_point, source.dtype)
        self.requantize.check((1, *source.shape)[-1], self.dtype)
        return TensorType(source.shape, self.dtype)

    def execute(self, *inputs: Array) -> Array:
        return self.requantize.apply(inputs[0].astype(INT32) - self.input_zero_point, self.dtype)
