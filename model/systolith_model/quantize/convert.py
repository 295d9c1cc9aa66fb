"""Turns a float graph into one with int8 activations and int8 weights."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from systolith_model import scales
from systolith_model.builder import GraphBuilder
from systolith_model.errors import blame, require
from systolith_model.graph import Array, Graph, Node, Operator, Quantization
from systolith_model.limits import check_shape
from systolith_model.operators import (
    AveragePool,
    Conv2d,
    Dequantize,
    FullyConnected,
    IntConv2d,
    IntFullyConnected,
    IntMul,
    IntTransposeConv2d,
    Pad,
    Quantize,
    Reshape,
    ResizeBilinear,
    TransposeConv2d,
)
from systolith_model.operators.checks import FLOAT32, INT8, INT32
from systolith_model.passes.float_folding import FloatLayer
from systolith_model.quantize.calibrate import calibrate
from systolith_model.quantize.plan import Role, Step, evaluate_curve, plan
from systolith_model.quantize.samples import Samples

_LARGEST_BIAS = 2**30
_LARGEST_SUM = 2**31 - 2**12
"""With a margin for the rounding of a scale to float32."""
_SPARE_BITS = 8
_FINEST_UNIT = 2**10
"""The steps between two pixels of a bilinear resize, as in TFLite."""


def to_int8(
    graph: Graph, samples: Samples, kept: Collection[Node] = (), *, savable: bool = False
) -> Graph:
    """The graph's inputs and outputs stay float. Other tensors keep their names as integers.

    A `savable` graph rounds everywhere as TFLite does.
    """
    integer = _Converter(graph, samples, kept).convert()
    return integer if savable else replace(integer, nodes=tuple(map(_shortened, integer.nodes)))


def _shortened(node: Node) -> Node:
    """A product's multiplier of 23 bits can join one factor, which saves an instruction."""
    product = node.operator
    if not isinstance(product, IntMul) or product.requantize.shift.item() < _SPARE_BITS:
        return node
    full = product.requantize
    multiplier, shift = full.multiplier >> _SPARE_BITS, full.shift - _SPARE_BITS
    short = replace(full, multiplier=multiplier, shift=shift, double_round=False)
    return replace(node, operator=replace(product, requantize=short))


class _Converter:
    def __init__(self, graph: Graph, samples: Samples, kept: Collection[Node]) -> None:
        self._graph = graph
        self._steps = plan(graph, kept)
        self._scales = calibrate(graph, self._steps, samples)
        self._new = GraphBuilder(graph.name)
        self._new.reserve([*graph.tensors, *(node.name for node in graph.nodes)])
        self._integers: dict[str, str] = {}
        self._floats: dict[str, str] = {}

    def convert(self) -> Graph:
        graph, new = self._graph, self._new
        for name in graph.inputs:
            tensor = graph.tensors[name]
            self._floats[name] = new.input(name, tensor.shape, tensor.dtype, tensor.quantization)
        for step in self._steps:
            node = step.node
            if step.role == Role.FLOAT:
                inputs = tuple(map(self._float, node.inputs))
                self._floats[node.output] = new.append(replace(node, inputs=inputs))
            else:
                with blame(node=node.name):
                    self._add_integer(step)
        result = new.finish([self._float(name) for name in graph.outputs])
        warnings = (*graph.warnings, *result.warnings)
        return replace(result, assumptions=graph.assumptions, warnings=warnings)

    def _float(self, name: str) -> str:
        if name not in self._floats:
            if (data := self._graph.tensors[name].data) is not None:
                self._floats[name] = self._new.constant(name, data)
            else:
                source, node = self._scales.tensors[name], self._new.fresh(f"{name}/dequantize")
                self._floats[name] = self._new.add(
                    node,
                    Dequantize(source.scale, source.zero_point),
                    self._integers[name],
                    output=name if name in self._graph.outputs else node,
                )
        return self._floats[name]

    def _integer(self, name: str, reader: str) -> str:
        own = self._scales.tensors[name]
        if name not in self._integers:
            self._integers[name] = self._new.add(
                self._new.fresh(f"{name}/quantize"),
                Quantize(own.scale, own.zero_point),
                self._float(name),
                quantization=own,
            )
        if (name, reader) not in self._scales.requantized:
            return self._integers[name]
        target = self._scales.tensors[reader]
        return self._new.add(
            self._new.fresh(f"{name}/requantize"),
            scales.rescale(own, target),
            self._integers[name],
            quantization=target,
        )

    def _operand(self, name: str, step: Step) -> str:
        new, tensor = self._new, self._graph.tensors[name]
        if tensor.dtype != FLOAT32:
            return self._float(name)
        if tensor.data is None:
            return self._integer(name, step.node.output)
        own = self._quantization(name, step)
        data = Quantize(own.scale, own.zero_point).execute(tensor.data)
        return new.constant(new.fresh(f"{name}/int8"), data, own)

    def _quantization(self, name: str, step: Step) -> Quantization:
        """A constant that is only moved has no scale of its own."""
        moved = step.role == Role.MOVE and self._graph.tensors[name].data is not None
        return self._scales.tensors[step.node.output if moved else name]

    def _add_integer(self, step: Step) -> None:
        new, node, name = self._new, step.node, step.node.output
        own = self._scales.tensors[name]
        integer = replace(
            node,
            operator=self._operator(step),
            inputs=tuple(self._operand(source, step) for source in node.inputs),
            output=new.fresh(f"{name}/int8") if name in self._graph.outputs else name,
        )
        if isinstance(node.operator, TransposeConv2d) and node.file_macs is None:
            integer = replace(integer, file_macs=self._graph.macs(node))
        if step.image:
            source = self._scales.tensors[node.inputs[0]]
            stem, shape = f"{node.name}/reshape", self._graph.tensors[name].shape
            image = new.add(
                new.fresh(stem), Reshape(step.image), *integer.inputs, quantization=source
            )
            inner = replace(integer, inputs=(image,), output=new.fresh(f"{name}/image"))
            inputs = (new.append(inner, own),)
            integer = Node(new.fresh(stem), Reshape(shape), inputs, integer.output)
        self._integers[name] = new.append(integer, own)

    def _operator(self, step: Step) -> Operator:
        operator = step.node.operator
        source, *others = (self._quantization(name, step) for name in step.node.inputs)
        output = self._scales.tensors[step.node.output]
        bounds = scales.activation_bounds(output, *step.bounds)
        if isinstance(operator, FloatLayer):
            weight_scale = self._weight_scale(step.node.name, operator, source, output)
            return _layer(operator, weight_scale, source, output, bounds)
        if step.role == Role.ARITHMETIC:
            return _arithmetic(operator.kind, source, others[0], output, bounds)
        if step.role == Role.MEAN:
            shape = step.image or self._graph.tensors[step.node.inputs[0]].shape
            count = math.prod(shape[1:3]) if operator.kind == "mean" else 1
            return scales.mean(source, output, count)
        if step.role == Role.CURVE:
            function = "+".join(part.operator.kind for part in step.curve)
            return scales.lookup(
                function, partial(evaluate_curve, self._graph, step), source, output
            )
        if isinstance(operator, AveragePool):
            return scales.average_pool(operator.kernel, operator.stride, operator.padding)
        if isinstance(operator, ResizeBilinear):
            (down, rows), (across, columns) = map(_in_units, (operator.rows, operator.columns))
            return ResizeBilinear(rows, columns, (down, across))
        if isinstance(operator, Pad):
            value, _ = scales.activation_bounds(output, operator.value, operator.value)
            return replace(operator, value=value)
        return operator

    def _weight_scale(
        self, name: str, layer: FloatLayer, source: Quantization, output: Quantization
    ) -> Array:
        """For each channel, the finest scale at which no input can overflow its int32 sum."""
        magnitudes = np.abs(layer.weights.reshape(len(layer.weights), -1))
        peak, total = magnitudes.max(axis=1), magnitudes.sum(axis=1, dtype=float)
        # A channel that is all but switched off still needs a scale at which its bias fits.
        bias = np.maximum(np.abs(layer.bias), output.scale) / source.scale
        finest = np.maximum(peak / 127, bias / _LARGEST_BIAS)
        largest_input = max(127 - source.zero_point, source.zero_point + 128)
        # Rounding adds at most a half to a weight's magnitude, and never more than doubles it.
        room = _LARGEST_SUM - min(largest_input * magnitudes.shape[1] / 2, _LARGEST_SUM / 2)
        safe = (total * largest_input + bias) / room
        if (coarser := (safe > finest) & (peak > 0)).any():
            steps = int(np.rint(peak / safe)[coarser].min())
            cause = f"to keep its sums within int32, its weights use {steps} of their 127 steps"
            require(steps, f"{cause}; leave it in float with --keep-float")
            self._new.warn(f"node {name!r}: {cause}")
        return np.asarray(np.maximum(finest, safe), FLOAT32)


def _arithmetic(
    function: str,
    left: Quantization,
    right: Quantization,
    output: Quantization,
    bounds: scales.Bounds,
) -> Operator:
    if function == "prelu":
        return scales.prelu(left, right, output)
    if function == "squared_difference":
        return scales.squared_difference(left, right, output)
    if function == "mul":
        return scales.mul(left, right, output, bounds)
    return scales.add(left, right, output, bounds, subtract=function == "sub")


def _in_units(positions: tuple[float, ...]) -> tuple[int, tuple[int, ...]]:
    """A power of two, and the positions in steps of its reciprocal, as few as keep their values."""
    steps = np.rint(np.multiply(positions, _FINEST_UNIT)).astype(np.int64)
    common = math.gcd(_FINEST_UNIT, *steps.tolist())
    return _FINEST_UNIT // common, tuple((steps // common).tolist())


def _layer(
    layer: FloatLayer,
    weight_scale: Array,
    source: Quantization,
    output: Quantization,
    bounds: scales.Bounds,
) -> Operator:
    rows = layer.weights.reshape(len(layer.weights), -1) / weight_scale[:, None]
    fields: dict[str, Any] = {
        "weights": np.rint(rows, out=rows).astype(INT8).reshape(layer.weights.shape),
        "weight_bits": 8,
        "bias": np.rint(layer.bias / (weight_scale.astype(float) * source.scale)).astype(INT32),
        "input_zero_point": source.zero_point,
        "requantize": scales.weighted(source, weight_scale, output, bounds),
        "weight_scale": weight_scale,
    }
    if isinstance(layer, FullyConnected):
        return IntFullyConnected(**fields)
    fields |= {"stride": layer.stride, "padding": layer.padding}
    if isinstance(layer, Conv2d):
        return IntConv2d(**fields, dilation=layer.dilation, groups=layer.groups)
    fields["weights"] = ungrouped(fields["weights"], layer.groups)
    return IntTransposeConv2d(**fields)


def ungrouped(weights: Array, groups: int) -> Array:
    """The same layer as one group, with zeros from each input to the other groups' outputs."""
    outputs, height, width, depth = weights.shape
    check_shape((outputs, height, width, groups * depth), "its kernel as one group")
    dense = np.zeros((outputs, height, width, groups, depth), weights.dtype)
    dense[np.arange(outputs), :, :, np.arange(outputs) * groups // outputs] = weights
    return dense.reshape(outputs, height, width, -1)
