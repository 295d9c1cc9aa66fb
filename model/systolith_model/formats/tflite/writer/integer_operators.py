"""Writes the integer operators, whose numbers must be those that TFLite derives from scales."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.errors import InputError, require
from systolith_model.formats.tflite.writer import layout
from systolith_model.formats.tflite.writer.node import NO_OPERATOR, NodeWriter, checked_bounds
from systolith_model.graph import Array, Quantization
from systolith_model.operators.checks import INT8, INT32

_NO_SCALES = "its numbers do not follow from its tensors' scales"


def _parameters(
    layer: ops.IntLayer,
    node: NodeWriter,
    weights: Array,
    *,
    axis: int = 0,
    per_tensor: bool = False,
) -> tuple[list[int], scales.Bounds]:
    """The weights and the bias as tensors, and the clamp."""
    require(layer.requantize, "its result is raw int32")
    source, output = node.quantizations()
    if layer.weight_scale is None:
        raise InputError("its weights have no scale")
    scale = np.resize(layer.weight_scale, len(layer.weights)).astype(np.float32)
    bounds = checked_bounds(layer.requantize, scales.weighted(source, scale, output))
    require(node.operands[0].dtype == INT8, "its input is not int8")
    require(layer.input_zero_point == source.zero_point, _NO_SCALES)
    points = np.unique(layer.weight_zero_point).tolist()
    require(points == [0] or (per_tensor and len(points) == 1), "its weights have a zero point")
    scale = scale[:1] if per_tensor else scale
    # tflite-micro's transposed convolution does not unpack int4.
    packed = layer.weight_bits == 4 and not isinstance(layer, ops.IntTransposeConv2d)
    return [
        node.document.scaled(weights, scale, zero_point=points[0], axis=axis, packed=packed),
        node.document.scaled(layer.bias, scale * np.float32(source.scale)),
    ], bounds


def _conv(layer: ops.IntConv2d, node: NodeWriter) -> None:
    axis = 3 if layer.kind == "depthwise_conv2d" else 0
    parameters, bounds = _parameters(layer, node, layer.weights.swapaxes(0, axis), axis=axis)
    source, options = node.window(
        layer.kernel, layer.stride, layer.padding, layer.input_zero_point, layer.dilation
    )
    options |= {"dilation_h_factor": layer.dilation[0], "dilation_w_factor": layer.dilation[1]}
    kind, table = "CONV_2D", "Conv2DOptions"
    if axis:
        kind, table = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
        options["depth_multiplier"] = len(layer.weights) // layer.groups
    node.activated(kind, [source, *parameters], (table, options), bounds)


def _fully_connected(layer: ops.IntFullyConnected, node: NodeWriter) -> None:
    outputs, depth = layer.weights.shape
    per_tensor = layer.weight_scale is None or len(np.unique(layer.weight_scale)) == 1
    if per_tensor or layer.weight_bits == 8:
        parameters, bounds = _parameters(layer, node, layer.weights, per_tensor=per_tensor)
        options = "FullyConnectedOptions", {"keep_num_dims": len(node.result.shape) != 2}
        node.activated("FULLY_CONNECTED", [*node.inputs, *parameters], options, bounds)
        return
    # tflite-micro has per-channel int4 only for convolutions.
    rows = math.prod(node.result.shape[:-1])
    parameters, bounds = _parameters(layer, node, layer.weights.reshape(outputs, 1, 1, depth))
    source = node.reshape(node.inputs[0], (rows, 1, 1, depth))
    target = node.document.like(node.output, (rows, 1, 1, outputs))
    window = "Conv2DOptions", {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    node.activated("CONV_2D", [source, *parameters], window, bounds, target)
    node.reshape(target, node.result.shape, node.output)


def _transpose_conv(layer: ops.IntTransposeConv2d, node: NodeWriter) -> None:
    """Computes the whole result, and then cuts the padding from it."""
    require(min(layer.padding[::2]) >= 0, "its output starts before its kernel")
    (weights, bias), bounds = _parameters(layer, node, layer.weights)
    (batch, rows, columns, channels), (top, bottom, left, right) = node.result.shape, layer.padding
    shape = batch, top + rows + max(bottom, 0), left + columns + max(right, 0), channels
    whole = node.output if shape == node.result.shape else node.document.like(node.output, shape)
    options = {"padding": "VALID", "stride_h": layer.stride[0], "stride_w": layer.stride[1]}
    inputs = [node.document.integers(shape), weights, node.inputs[0], bias]
    node.activated("TRANSPOSE_CONV", inputs, ("TransposeConvOptions", options), bounds, whole)
    if whole != node.output:
        crop = ops.Slice((0, top, left, 0), (batch, top + rows, left + columns, channels), (1,) * 4)
        layout.write_slice(crop, replace(node, inputs=[whole]))


def _add(operator: ops.IntAdd, node: NodeWriter) -> None:
    left, right, output = node.quantizations()
    derived = scales.add(left, right, output)
    sides = [(each.left, each.right, each.left_shift) for each in (operator, derived)]
    require(sides[0] == sides[1], _NO_SCALES)
    bounds = checked_bounds(operator.requantize, derived.requantize)
    node.activated(
        operator.kind.upper(), node.inputs, (f"{operator.kind.title()}Options", {}), bounds
    )


def _mul(operator: ops.IntMul, node: NodeWriter) -> None:
    left, right, output = node.quantizations()
    points = operator.left_zero_point, operator.right_zero_point
    require(points == (left.zero_point, right.zero_point), _NO_SCALES)
    bounds = checked_bounds(operator.requantize, scales.mul(left, right, output).requantize)
    node.activated("MUL", node.inputs, ("MulOptions", {}), bounds)


def _prelu(operator: ops.IntPRelu, node: NodeWriter) -> None:
    derived = scales.prelu(*node.quantizations())
    every_pair = ops.EVERY_INT8[:, None], ops.EVERY_INT8
    require(np.array_equal(operator.execute(*every_pair), derived.execute(*every_pair)), _NO_SCALES)
    node.finish("PRELU")


def _mean(operator: ops.IntMean, node: NodeWriter) -> None:
    source, output = node.quantizations()
    derived = scales.mean(source, output, math.prod(node.operands[0].shape[1:3]))
    require(operator.input_zero_point == source.zero_point, _NO_SCALES)
    bounds = checked_bounds(operator.requantize, derived.requantize)
    target = node.output if bounds == scales.FULL_RANGE else node.document.like(node.output)
    inputs = [*node.inputs, node.document.integers([1, 2])]
    node.document.operator("MEAN", inputs, target, options=("ReducerOptions", {"keep_dims": True}))
    if target != node.output:
        node.clamp(target, *bounds, node.output)


def _softmax(operator: ops.IntSoftmax, node: NodeWriter) -> None:
    source, output = node.quantizations()
    beta = math.ldexp(operator.multiplier, operator.exponent - 57) / float(np.float32(source.scale))
    require(output == scales.PROBABILITY and scales.softmax(source, beta) == operator, _NO_SCALES)
    node.finish("SOFTMAX", options=("SoftmaxOptions", {"beta": beta}))


def _pool(operator: ops.MaxPool | ops.AveragePool, node: NodeWriter) -> None:
    require(node.result.dtype == INT8, "its input is not int8")
    kind, bounds = "MAX_POOL_2D", scales.FULL_RANGE
    if isinstance(operator, ops.AveragePool):
        points = operator.input_zero_point, operator.output_zero_point
        require(operator.rounding == ops.Rounding.AWAY and not any(points), NO_OPERATOR)
        kind, bounds = "AVERAGE_POOL_2D", (operator.minimum, operator.maximum)
    fill = -128 if isinstance(operator, ops.MaxPool) else None
    source, options = node.window(operator.kernel, operator.stride, operator.padding, fill)
    options |= {"filter_height": operator.kernel[0], "filter_width": operator.kernel[1]}
    node.activated(kind, [source], ("Pool2DOptions", options), bounds)


def _named_tables(
    source: Quantization, output: Quantization
) -> dict[str, Callable[[], ops.Lookup]]:
    tables = {
        "QUANTIZE": partial(scales.rescale, source, output),
        "RELU": partial(scales.relu, source, output),
        "HARD_SWISH": partial(scales.hard_swish, source, output),
    }
    if output == source:
        tables["RELU6"] = partial(scales.relu, source, output, 0, 6)
    if output == scales.PROBABILITY:
        tables["LOGISTIC"] = partial(scales.logistic, source)
    if output == scales.SIGNED_UNIT:
        tables["TANH"] = partial(scales.tanh, source)
    return dict(tables)


def _lookup(operator: ops.Lookup, node: NodeWriter) -> None:
    """A table that is not one of TFLite's own functions is indexed with GATHER."""
    document, source, output = (
        node.document,
        node.operands[0].quantization,
        node.result.quantization,
    )
    for kind, build in _named_tables(source, output).items() if source and output else ():
        with suppress(InputError):
            if np.array_equal(build().table, operator.table):
                node.finish(kind)
                return
    wide, index = (document.tensor(node.result.shape, INT32, None) for _ in range(2))
    document.operator("CAST", node.inputs, wide)
    document.operator("ADD", [wide, document.integers([128])], index, options=("AddOptions", {}))
    table = document.constant(operator.table, output)
    document.operator("GATHER", [table, index], node.output, options=("GatherOptions", {}))


def _rescale(operator: ops.Rescale, node: NodeWriter) -> None:
    narrow = node.operands[0].dtype == operator.dtype == INT8
    require(narrow and operator.requantize.uniform, "it is not one function of int8")
    _lookup(ops.Lookup(operator.execute(ops.EVERY_INT8)), node)


def _argmax(operator: ops.ArgMax, node: NodeWriter) -> None:
    require(node.result.dtype == INT32, "tflite-micro gives only int32 indices")
    options = "ArgMaxOptions", {"output_type": "INT32"}
    node.finish("ARG_MAX", node.document.integers([operator.axis]), options=options)


def _convert(operator: ops.Quantize | ops.Dequantize, node: NodeWriter) -> None:
    quantizes = isinstance(operator, ops.Quantize)
    require(not getattr(operator, "ties_to_even", False), "TFLite rounds ties away from zero")
    quantization = (node.result if quantizes else node.operands[0]).quantization
    require(
        quantization
        and (np.float32(quantization.scale), quantization.zero_point)
        == (np.float32(operator.scale), operator.zero_point),
        _NO_SCALES,
    )
    node.finish(operator.kind.upper())


def _recenter(operator: ops.Recenter, node: NodeWriter) -> None:
    source, output = node.quantizations()
    offset = -128 if node.result.dtype == INT8 else 128
    require(output == Quantization(source.scale, source.zero_point + offset), _NO_SCALES)
    node.finish("QUANTIZE")


WRITERS: dict[type, Callable[[Any, NodeWriter], object]] = {
    ops.IntConv2d: _conv,
    ops.IntFullyConnected: _fully_connected,
    ops.IntTransposeConv2d: _transpose_conv,
    ops.IntAdd: _add,
    ops.IntMul: _mul,
    ops.IntPRelu: _prelu,
    ops.IntMean: _mean,
    ops.IntSoftmax: _softmax,
    ops.AveragePool: _pool,
    ops.MaxPool: _pool,
    ops.Lookup: _lookup,
    ops.Rescale: _rescale,
    ops.ArgMax: _argmax,
    ops.Quantize: _convert,
    ops.Dequantize: _convert,
    ops.Recenter: _recenter,
    ops.Clamp: lambda op, node: node.clamp(node.inputs[0], op.minimum, op.maximum, node.output),
}
