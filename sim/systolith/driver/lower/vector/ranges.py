"""MXNet's quantization by ranges that are found at run time, in the vector unit's operations."""

from functools import reduce
from typing import Any

import numpy as np

from systolith.driver.lower.vector.elementwise import truncated
from systolith.driver.lower.vector.passes import Builder
from systolith.driver.lower.vector.values import Value
from systolith_hw.instructions import Reduce
from systolith_model import operators as ops


def _levels(dtype: np.dtype[Any]) -> float:
    return float(np.float32(np.iinfo(dtype).max))


def _steps(dtype: np.dtype[Any], amax: Value) -> Value:
    """To a real unit."""
    return _levels(dtype) / (amax > 0).select(amax, 1)


def _saturated(x: Value, dtype: np.dtype[Any]) -> Value:
    if dtype == np.float32:
        return x
    return x.to_integer().clamped(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _largest(unit: Builder, x: Value) -> Value:
    return unit.reshaped(unit.reduced(Reduce.MAGNITUDE, x, range(len(x.shape))), (1,))


def find_amax(operator: ops.FindAmax, unit: Builder, *inputs: Value) -> Value:
    if inputs[0].is_float:
        return reduce(Value.maximum, (_largest(unit, x) for x in inputs))
    return _largest(unit, inputs[0].to_float()) * inputs[1] / 2**31


def product_amax(operator: ops.ProductAmax, _: Builder, amax: Value) -> Value:
    weight_step = float(np.float32(operator.weight_amax) / np.float32(127))
    return amax / operator.data_levels * weight_step * 2**31


def convert(operator: ops.DynamicConvert, _: Builder, x: Value, *amaxes: Value) -> Value:
    factors = [] if x.is_float else [amaxes[0] / _levels(operator.source)]
    factors += [] if operator.dtype == np.float32 else [_steps(operator.dtype, amaxes[-1])]
    real = x if x.is_float else x.to_float()
    return _saturated(real * reduce(Value.__mul__, factors), operator.dtype)


def finish_sums(
    operator: ops.FinishSums, unit: Builder, sums: Value, amax: Value, *residual: Value
) -> Value:
    data_steps = unit.keep(_steps(operator.data_type, amax))
    weight_steps = unit.constant(np.asarray(operator.weight_steps))
    sum_steps = data_steps * weight_steps
    bias = unit.constant(operator.bias) * sum_steps
    bias = truncated(bias) if operator.truncate_bias else bias.to_integer()
    values, steps = sums.to_float() + bias.to_float(), sum_steps
    if operator.dtype != np.int32:
        steps = amax.like(1)
        if operator.dtype != np.float32:
            output_amax = np.float32(operator.output_amax)
            divisor = output_amax if output_amax > 0 else np.float32(1)
            steps = amax.like(float(np.float32(_levels(operator.dtype)) / divisor))
        values *= steps / data_steps / weight_steps
    if residual:
        values += residual[0].to_float() * (steps / _steps(unit.types[2], residual[1]))
    low, high = (steps * bound for bound in operator.bounds)
    return _saturated(values.maximum(low).minimum(high), operator.dtype)
