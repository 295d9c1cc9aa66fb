"""Dynamic quantization: symmetric, with a scale that is itself a tensor of the graph.

A tensor's *amax* is its absolute maximum: one float32, the real value of its type's largest
integer. As in MXNet, all arithmetic is float32, and ties go to even.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators.checks import FLOAT32, INT8, INT32, UINT8, operands
from systolith_model.operators.extremes import clipped
from systolith_model.operators.rounding import saturate

LEVELS: dict[np.dtype[Any], np.float32] = {
    INT8: np.float32(127),
    UINT8: np.float32(255),
    INT32: np.float32(2**31),
}

_AMAX = TensorType((1,), FLOAT32)


def _check_amaxes(*amaxes: TensorType) -> None:
    for amax in amaxes:
        require(amax == _AMAX, f"a range is {amax.dtype} {amax.shape}; it must be one float32")


def steps_per_unit(dtype: np.dtype[Any], amax: Array) -> Array:
    """A tensor whose amax is 0 holds only zeros, so any finite scale serves."""
    return np.asarray(LEVELS[dtype] / np.where(amax > 0, amax, 1), FLOAT32)


@dataclass(frozen=True)
class FindAmax(Operator):
    """The largest magnitude in all of its float inputs, or in (int32 sums, their amax)."""

    kind = "find_range"

    def infer(self, *inputs: TensorType) -> TensorType:
        if inputs and inputs[0].dtype == INT32:
            _check_amaxes(operands(inputs, 2)[1])
        else:
            operands(inputs, max(len(inputs), 1), FLOAT32)
        return _AMAX

    def execute(self, *inputs: Array) -> Array:
        if inputs[0].dtype == INT32:
            largest = np.float32(np.abs(inputs[0].astype(np.int64)).max())
            return np.asarray(largest * inputs[1] / LEVELS[INT32])
        return np.array([max(np.abs(values).max() for values in inputs)], FLOAT32)


@dataclass(frozen=True)
class ProductAmax(Operator):
    """The amax of int32 sums, from that of the data, whose largest integer is `data_levels`."""

    kind = "product_range"

    data_levels: float
    weight_amax: float

    def infer(self, *inputs: TensorType) -> TensorType:
        _check_amaxes(*operands(inputs, 1))
        return _AMAX

    def execute(self, *inputs: Array) -> Array:
        weight_step = np.float32(self.weight_amax) / LEVELS[INT8]
        return np.asarray(inputs[0] / np.float32(self.data_levels) * weight_step * LEVELS[INT32])


@dataclass(frozen=True)
class DynamicConvert(Operator):
    """The same real values in another type. In uint8, negative values become 0.

    The values are followed by an amax for each of `source` and `dtype` that is not float32.
    """

    source: np.dtype[Any]
    dtype: np.dtype[Any]

    @property
    def kind(self) -> str:  # type: ignore[override]
        if self.source == FLOAT32:
            return "quantize"
        return "dequantize" if self.dtype == FLOAT32 else "requantize"

    def infer(self, *inputs: TensorType) -> TensorType:
        values, *amaxes = operands(inputs, 1 + (self.source != FLOAT32) + (self.dtype != FLOAT32))
        operands((values,), 1, *((FLOAT32,) if self.source == FLOAT32 else LEVELS))
        operands((values,), 1, self.source)
        _check_amaxes(*amaxes)
        return TensorType(values.shape, self.dtype)

    def factor(self, *amaxes: Array) -> Array:
        step = 1 if self.source == FLOAT32 else amaxes[0] / LEVELS[self.source]
        steps = 1 if self.dtype == FLOAT32 else steps_per_unit(self.dtype, amaxes[-1])
        return np.asarray(step * steps)

    def execute(self, *inputs: Array) -> Array:
        values = np.asarray(inputs[0].astype(FLOAT32) * self.factor(*inputs[1:])[0])
        return values if self.dtype == FLOAT32 else saturate(values, self.dtype)


@dataclass(frozen=True, eq=False)
class FinishSums(Operator):
    """What follows the sums of products in a fused layer: bias, residual, clamp and rounding.

    The inputs are the int32 sums and the data's amax, then perhaps a residual and its amax.
    The result is float32, int32 in the sums' own steps, or 8 bits that span `output_amax`.
    """

    kind = "requantize"

    data_type: np.dtype[Any]
    weight_steps: Array
    """The weights' steps to a real unit: one number, or one for each channel."""
    bias: Array
    """Real values, which are rounded to the sums' steps, or truncated."""
    truncate_bias: bool
    bounds: tuple[float, float]
    """Real values."""
    dtype: np.dtype[Any]
    output_amax: float = 0.0

    def infer(self, *inputs: TensorType) -> TensorType:
        sums, amax, *residual = operands(inputs, 4 if len(inputs) > 2 else 2)
        operands((sums,), 1, INT32)
        _check_amaxes(amax, *residual[1:])
        if residual:
            operands((residual[0],), 1, *LEVELS)
            require(
                residual[0].shape == sums.shape,
                f"a residual of shape {residual[0].shape} cannot be added to {sums.shape}",
            )
        return TensorType(sums.shape, self.dtype)

    def scales(self, amax: Array) -> tuple[Array, Array, Array]:
        """The bias in the sums' steps, the factor on the sums, and the result's steps to a unit."""
        data_steps = steps_per_unit(self.data_type, amax)
        sum_steps = data_steps * self.weight_steps
        bias = self.bias * sum_steps
        bias = saturate(np.trunc(bias) if self.truncate_bias else bias, INT32)
        if self.dtype == INT32:
            return bias, np.ones(1, FLOAT32), sum_steps
        steps = np.ones(1, FLOAT32)
        if self.dtype != FLOAT32:
            steps = steps_per_unit(self.dtype, np.array([self.output_amax], FLOAT32))
        return bias, steps / data_steps / self.weight_steps, steps

    def execute(self, *inputs: Array) -> Array:
        sums, amax, *residual = inputs
        bias, factor, steps = self.scales(amax)
        values = (sums.astype(FLOAT32) + bias.astype(FLOAT32)) * factor
        if residual:
            addend, addend_amax = residual
            values += addend.astype(FLOAT32) * (steps / steps_per_unit(addend.dtype, addend_amax))
        values = clipped(values, self.bounds[0] * steps, self.bounds[1] * steps)
        return values if self.dtype == FLOAT32 else saturate(values, self.dtype)
