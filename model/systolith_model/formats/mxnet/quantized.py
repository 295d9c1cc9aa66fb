"""MXNet's quantized operators. Each result is integers, then their minimum and maximum.

Where calibration has fixed every range of a layer, the layer requantizes its own sums. Otherwise it
gives them as int32, and a `FinishSums` follows.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.errors import require
from systolith_model.files.attributes import Attributes
from systolith_model.formats.mxnet.call import Call, Handler
from systolith_model.formats.mxnet.layers import batch_norm, dense_input, pooling
from systolith_model.formats.network import (
    Operands,
    Value,
    apply,
    arithmetic,
    constant,
    layers,
    layout,
)
from systolith_model.graph import Array, Quantization, Shape
from systolith_model.operators.checks import FLOAT32, INT8, INT32, UINT8
from systolith_model.operators.rounding import saturate
from systolith_model.synthetic import exactly, filters

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
SPREAD = 5
"""Synthetic weights aim at a root mean square of a calibrated range divided by this."""

_SYNTHETIC_STEPS = 40
"""The standard deviation of synthetic int8 weights."""


def calibration(attributes: Attributes) -> Bounds | None:
    if "min_calib_range" not in attributes or "max_calib_range" not in attributes:
        return None
    low, high = (attributes.number(f"{end}_calib_range") for end in ("min", "max"))
    require(
        low <= high and 1e-30 < max(-low, high) < 1e30,
        f"the calibrated range {low:g} to {high:g} is empty, zero or out of range",
    )
    return low, high


def fixed(number: float) -> Value:
    return constant([number], np.float32)


def amax_at(call: Call, index: int) -> Value:
    """The amax of the range whose minimum and maximum are inputs `index` and `index + 1`."""
    low, high = call.input(index), call.input(index + 1)
    require(low.shape == high.shape == (1,), "each end of a range must be one number")
    if low.operator == ops.Activation("negative") and low.operands[0].tensor == high.tensor != "":
        return high
    return apply(ops.FindAmax(), low, high)


def with_range(x: Value, amax: Value) -> list[Value]:
    return [x, apply(ops.Activation("negative"), amax), amax]


def _output_type(call: Call, default: str) -> np.dtype[Any]:
    name = call.attributes.choice("out_type", ("int8", "uint8", "auto"), default)
    bounds = calibration(call.attributes)
    return UINT8 if name == "uint8" or (name == "auto" and bounds and bounds[0] >= 0) else INT8


def _quantize(call: Call) -> list[Value]:
    x, low, high = call.inputs(3)
    operator = ops.DynamicConvert(FLOAT32, _output_type(call, "uint8"))
    return [apply(operator, x, amax_at(call, 1)), low, high]


def _quantize_to(call: Call, x: Value, dtype: np.dtype[Any]) -> list[Value]:
    bounds = calibration(call.attributes)
    amax = apply(ops.FindAmax(), *(map(fixed, bounds) if bounds else [x]))
    values = apply(ops.DynamicConvert(FLOAT32, dtype), x, amax)
    return [values, *map(fixed, bounds)] if bounds else with_range(values, amax)


def _dequantize(call: Call, index: int = 0, range_index: int = 1) -> Value:
    x = call.input(index)
    call.attributes.choice("out_type", ("float32",), "float32")
    require(x.dtype != FLOAT32, "its input is float32; it needs integers")
    return apply(ops.DynamicConvert(x.dtype, FLOAT32), x, amax_at(call, range_index))


def integer_scaling(factor: Array, dtype: np.dtype[Any], low: float, high: float) -> ops.Requantize:
    """To int8, where uint8 is 128 less. `low` and `high` bound the result, in its own steps."""
    require(np.isfinite(factor).all(), "its ranges give a scale that is not finite")
    zero = -128 if dtype == UINT8 else 0
    minimum, maximum = np.clip(np.rint([low, high]) + zero, -128, 127)
    scaling = scales.requantize(factor, zero, (int(minimum), int(maximum)))
    return replace(scaling, double_round=False)


def as_type(x: Value, dtype: np.dtype[Any], amax: float) -> Value:
    """The result of `integer_scaling`, in the type that the file gives it."""
    step = amax / float(ops.dynamic.LEVELS[dtype])
    return x.described(Quantization(step, -128 if dtype == UINT8 else 0)).restored(dtype)


def _requantize(call: Call) -> list[Value]:
    x, bounds, old = call.x, calibration(call.attributes), amax_at(call, 1)
    new = fixed(max(map(abs, bounds))) if bounds else apply(ops.FindAmax(), x, old)
    operator = ops.DynamicConvert(x.dtype, _output_type(call, "int8"))
    if old.data is not None and new.data is not None and x.dtype == INT32:
        factor = operator.factor(old.data, new.data)
        values = apply(ops.Rescale(0, integer_scaling(factor, operator.dtype, *UNBOUNDED)), x)
        values = as_type(values, operator.dtype, float(new.data[0]))
    else:
        values = apply(operator, x, old, new)
    return [values, fixed(0), new] if operator.dtype == UINT8 else with_range(values, new)


Product = Callable[[Array, Array, ops.Requantize | None], Value]
"""Multiplies a layer's input by int8 weights, adds a bias, and perhaps requantizes."""


def _layer(x: Value, kind: Any, weights: Array, **fields: Any) -> Value:
    require(x.dtype in (INT8, UINT8), f"its input is {x.dtype}; it needs int8 or uint8")
    zero_point = -128 if x.dtype == UINT8 else 0
    operator = kind(np.ascontiguousarray(weights), 8, input_zero_point=zero_point, **fields)
    return apply(operator, x.signed())


def convolution_product(call: Call) -> tuple[Product, Shape]:
    window = call.window()

    def product(weights: Array, bias: Array, requantize: ops.Requantize | None) -> Value:
        layer = partial(
            _layer,
            kind=ops.IntConv2d,
            weights=layers.filters_last(weights),
            bias=bias,
            stride=window.stride,
            dilation=window.dilation,
            padding=window.padding,
            groups=call.groups,
            requantize=requantize,
        )
        return layers.on_image(call.x, layer)

    return product, call.filter_shape()


def dense_product(call: Call) -> tuple[Product, Shape]:
    x, shape = dense_input(call)

    def product(weights: Array, bias: Array, requantize: ops.Requantize | None) -> Value:
        rows, weights = layout.as_rows(x, weights)
        return _layer(rows, ops.IntFullyConnected, weights, bias=bias, requantize=requantize)

    return product, shape


def finish_layer(
    product: Product, weights: Array, finish: ops.FinishSums, amax: Value, *residual: Value
) -> Value:
    """A layer whose data has `amax`. It does the work of `finish` itself where it can."""
    if amax.data is not None and not residual:
        bias, factor, steps = finish.scales(amax.data)
        if finish.dtype in (INT8, UINT8):
            low, high = (bound * float(steps[0]) for bound in finish.bounds)
            values = product(weights, bias, integer_scaling(factor, finish.dtype, low, high))
            return as_type(values, finish.dtype, finish.output_amax)
        if finish.dtype == INT32 and finish.bounds == UNBOUNDED:
            return product(weights, bias, None)
    sums = product(weights, np.zeros(len(weights), INT32), None)
    if residual:
        residual = (residual[0].arranged(sums.order), residual[1])
    return apply(finish, sums, amax, *residual)


def stored_int8(
    call: Call, index: int, range_index: int, shape: Shape, length: float
) -> tuple[Array, float]:
    """int8 weights or a bias, and their amax. Each synthetic row has the real `length`."""
    root = math.sqrt(math.prod(shape[1:]))
    rows = filters(_SYNTHETIC_STEPS * root)

    def draw(random: np.random.Generator, shape: Shape) -> Array:
        return saturate(rows(random, shape), INT8)

    role = "weight_quantize" if index == 1 else "bias_quantize"
    amax = length / root * 127 / _SYNTHETIC_STEPS
    call.operand(range_index + 1)
    low = call.parameter(range_index, f"{role}_min", (1,), exactly(-amax))
    high = call.parameter(range_index + 1, f"{role}_max", (1,), exactly(amax))
    return call.parameter(index, role, shape, draw, INT8), float(max(abs(low[0]), abs(high[0])))


def target_size(call: Call) -> float:
    return (call.calibrated_amax or SPREAD) / SPREAD


def _quantized_convolution(call: Call) -> list[Value]:
    """MXNet leaves the bias unscaled, and takes uint8 data to have 127 steps."""
    product, shape = convolution_product(call)
    first = 2 if call.attributes.flag("no_bias") else 3
    size = target_size(call)
    length = size / call.x.magnitude / (2 if call.x.dtype == UINT8 else 1)
    weights, weight_amax = stored_int8(call, 1, first + 2, shape, length)
    require(weight_amax > 0, "the range of its weights is zero")
    bias = stored_int8(call, 2, 7, shape[:1], size / 10)[0] if first == 3 else np.zeros(shape[0])
    sums = replace(product(weights, bias.astype(INT32), None), magnitude=size)
    amax = apply(ops.ProductAmax(127, weight_amax), amax_at(call, first))
    return with_range(sums, amax)


def quantized_dense(
    call: Call,
    dtype: np.dtype[Any] = INT32,
    output_amax: float = 0.0,
    bounds: Bounds = UNBOUNDED,
    data_levels: float | None = None,
) -> list[Value]:
    product, shape = dense_product(call)
    first = 2 if call.attributes.flag("no_bias") else 3
    size = output_amax / SPREAD or target_size(call)
    weights, weight_amax = stored_int8(call, 1, first + 2, shape, size / call.x.magnitude)
    require(weight_amax > 0, "the range of its weights is zero")
    bias = np.zeros(shape[0], np.float32)
    if first == 3:
        steps, bias_amax = stored_int8(call, 2, 7, shape[:1], size / 10)
        bias = steps * np.float32(bias_amax / 127)
    require(call.x.dtype in (INT8, UINT8), f"its input is {call.x.dtype}; it needs int8 or uint8")
    weight_steps = ops.dynamic.steps_per_unit(INT8, np.array([weight_amax], np.float32))
    finish = ops.FinishSums(call.x.dtype, weight_steps, bias, True, bounds, dtype, output_amax)
    amax = amax_at(call, first)
    values = replace(finish_layer(product, weights, finish, amax), magnitude=size)
    if dtype != INT32:
        return with_range(values, fixed(output_amax))
    levels = data_levels or float(ops.dynamic.LEVELS[call.x.dtype])
    amax = apply(ops.ProductAmax(levels, weight_amax), amax)
    return with_range(values, amax)


def _quantized_fully_connected(call: Call) -> list[Value]:
    """Before 1.6, MXNet takes uint8 data to have 127 steps here too."""
    return quantized_dense(call, data_levels=127 if call.version < 10600 else None)


def _keeping_range(call: Call, handler: Callable[[Call], Value]) -> list[Value]:
    x, low, high = call.inputs(3)
    require(x.dtype in (INT8, UINT8), f"its input is {x.dtype}; it needs int8 or uint8")
    return [handler(call), low, high]


def _relu(call: Call) -> Value:
    call.attributes.choice("act_type", ("relu",))
    return call.x if call.x.dtype == UINT8 else call.apply(ops.Clamp(0, 127))


def _concat(call: Call) -> list[Value]:
    count = call.attributes.positive("num_args")
    parts = call.inputs(3 * count)[:count]
    amaxes = [amax_at(call, count + 2 * index) for index in range(count)]
    amax = apply(ops.FindAmax(), *amaxes)
    dtype = UINT8 if all(x.dtype == UINT8 for x in parts) else INT8
    parts = [
        apply(ops.DynamicConvert(x.dtype, dtype), x, old, amax)
        for x, old in zip(parts, amaxes, strict=True)
    ]
    return with_range(layout.concat(parts, call.attributes.integer("dim", 1)), amax)


def _add(call: Call) -> list[Value]:
    left, right, *_ = call.inputs(6)
    total = arithmetic.binary("add", _dequantize(call, 0, 2), _dequantize(call, 1, 4))
    if calibration(call.attributes):
        return _quantize_to(call, total, UINT8 if left.dtype == right.dtype == UINT8 else INT8)
    amax = apply(ops.Elementwise("add"), amax_at(call, 2), amax_at(call, 4))
    return with_range(apply(ops.DynamicConvert(FLOAT32, INT32), total, amax), amax)


def _batch_norm(call: Call) -> list[Value]:
    operands = [_dequantize(call, 0, 5), *map(call.operand, range(1, 5))]
    real = replace(call, operands=Operands(operands))
    return _quantize_to(call, batch_norm(real), INT8)


QUANTIZED_OPERATORS: dict[str, Handler] = {
    "_contrib_quantize": _quantize,
    "_contrib_quantize_v2": lambda call: _quantize_to(call, call.x, _output_type(call, "int8")),
    "_contrib_dequantize": _dequantize,
    "_contrib_requantize": _requantize,
    "_contrib_quantized_conv": _quantized_convolution,
    "_contrib_quantized_fully_connected": _quantized_fully_connected,
    "_contrib_quantized_pooling": partial(_keeping_range, handler=pooling),
    "_contrib_quantized_act": partial(_keeping_range, handler=_relu),
    "_contrib_quantized_flatten": partial(
        _keeping_range, handler=lambda call: layout.flatten(call.x)
    ),
    "_contrib_quantized_concat": _concat,
    "_contrib_quantized_elemwise_add": _add,
    "_contrib_quantized_batch_norm": _batch_norm,
}
