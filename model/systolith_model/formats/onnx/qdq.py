"""Turns the float operators between DequantizeLinear and QuantizeLinear into integer ones.

Each operator is first read as float. A QuantizeLinear then looks back at how its input was made,
and makes it again from integers; the float nodes go if nothing else reads them.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.errors import InputError
from systolith_model.formats.network import Value, apply, constant, patterns
from systolith_model.graph import Array, Quantization
from systolith_model.operators.checks import FLOAT32, INT8

_CHOOSERS = (ops.Reshape, ops.Transpose, ops.Slice, ops.MaxPool, ops.ResizeNearest, ops.Concat)
"""They give the same result before quantizing as after."""
_LOOK_BACK = 8


@dataclass(frozen=True, eq=False)
class StoredWeights:
    """What a constant was before it was dequantized, as int8. Scales lie along `axis`."""

    values: Array
    bits: int
    scale: Array
    zero_point: Array
    axis: int

    def transposed(self, permutation: Sequence[int]) -> "StoredWeights":
        values = self.values.transpose(permutation)
        return replace(self, values=values, axis=permutation.index(self.axis))


def _like(value: Value, result: Value) -> Value:
    """`result`, whose tensor is laid out as that of `value`."""
    return replace(result, shape=value.shape, order=value.order)


def _quantizer(quantization: Quantization) -> ops.Quantize:
    return ops.Quantize(quantization.scale, quantization.zero_point, INT8, ties_to_even=True)


def _requantizer(scale: Array, output: Quantization, bounds: scales.Bounds) -> ops.Requantize:
    scaling = scales.requantize(scale / output.scale, output.zero_point, bounds)
    return replace(scaling, double_round=False)


class Qdq:
    def __init__(self) -> None:
        self._quantized: dict[tuple[str, Quantization], Value] = {}
        self.nibbles: set[Value] = set()
        """The constants that the file stores in 4 bits."""
        self.stored: dict[Value, StoredWeights] = {}
        self.blocked: dict[Value, tuple[ops.BlockWeights, int]] = {}
        """The matrices that were dequantized by blocks, and the axis along which those lie."""

    def transposed(self, value: Value, permutation: Sequence[int]) -> Value:
        """`Value.transposed`, which also keeps what a constant was."""
        result = value.transposed(permutation)
        if value in self.stored:
            self.stored[result] = self.stored[value].transposed(permutation)
        if value in self.blocked:
            weights, axis = self.blocked[value]
            self.blocked[result] = weights, permutation.index(axis)
        return result

    def layer_operands(
        self, x: Value, weights: Value, output_axis: int
    ) -> tuple[Value, Array, dict[str, Any], Array] | None:
        """A quantized layer's data and weights, its operator's fields, and its sums' scale."""
        stored = self.stored.get(weights)
        if stored is None or (stored.scale.size > 1 and stored.axis != output_axis):
            return None
        if not (source := self.source(x)):
            return None
        count, points = stored.values.shape[output_axis], stored.zero_point
        steps = stored.scale * np.ones(count, FLOAT32)
        fields = {
            "weight_bits": stored.bits,
            "bias": np.zeros(count, np.int32),
            "input_zero_point": source[1].zero_point,
            "weight_zero_point": points if np.ptp(points) else int(points[0]),
            "weight_scale": steps if (steps > 0).all() else None,
        }
        return source[0], stored.values, fields, stored.scale * np.float32(source[1].scale)

    def factor(self, value: Value) -> tuple[Value, Quantization] | None:
        """As `source`, but also for a constant with one scale."""
        stored = self.stored.get(value)
        if stored is None or stored.scale.size > 1:
            return self.source(value)
        return constant(stored.values), Quantization(stored.scale.item(), stored.zero_point.item())

    def source(self, value: Value, depth: int = _LOOK_BACK) -> tuple[Value, Quantization] | None:
        """The int8 values that a float tensor was dequantized from."""
        operator, operands = value.operator, value.operands
        if value.data is not None or not depth:
            return None
        if isinstance(operator, ops.Dequantize) and operands[0].dtype == INT8:
            return _like(value, operands[0]), Quantization(operator.scale, operator.zero_point)
        pads_with_zero = isinstance(operator, ops.Pad) and not operator.value
        if pads_with_zero or (isinstance(operator, _CHOOSERS) and len(operands) == 1):
            if found := self.source(operands[0], depth - 1):
                return self.quantize(value, found[1]), found[1]
        return None

    def real_sums(self, sums: Value, scale: Array, bias: Array | None) -> Value:
        """A layer's int32 sums as real values."""
        ones = np.ones(sums.stored_shape[-1], FLOAT32)
        affine = ops.Affine(ones * scale, ones * (0 if bias is None else bias))
        return apply(affine, apply(ops.Cast(FLOAT32), sums))

    def quantize(self, value: Value, quantization: Quantization, depth: int = _LOOK_BACK) -> Value:
        """To int8, by integer operators wherever the value was made from integers."""
        if value.data is not None:
            return apply(_quantizer(quantization), value)
        if (value.tensor, quantization) not in self._quantized:
            result = None
            # Scales too far apart for an integer operator, as a mask's is, leave it in float.
            with suppress(InputError):
                result = self._remake(value, quantization, depth) if depth else None
            result = result or apply(_quantizer(quantization), value)
            self._quantized[value.tensor, quantization] = result.described(quantization)
        return _like(value, self._quantized[value.tensor, quantization])

    def _remake(self, value: Value, quantization: Quantization, depth: int) -> Value | None:
        operator = value.operator
        if isinstance(operator, ops.Pad):
            fill = _quantizer(quantization).execute(np.array(operator.value, FLOAT32))
            operator = replace(operator, value=int(fill))
        if isinstance(operator, (*_CHOOSERS, ops.Pad)):
            return apply(
                operator, *(self.quantize(x, quantization, depth - 1) for x in value.operands)
            )
        if traced := _as_table(value):
            x, table = traced[0], _quantizer(quantization).execute(traced[1])
            if (table == ops.EVERY_INT8).all():
                return x
            name = (
                "requantize"
                if isinstance(operator, ops.Dequantize)
                else str(operator and operator.kind)
            )
            return apply(ops.Lookup(table, name), x)
        bounds = scales.FULL_RANGE
        if limits := _limits(value):
            low, high = _quantizer(quantization).execute(np.array(limits, FLOAT32)).tolist()
            value, bounds = value.operands[0], (low, high)
        return self._layer(value, quantization, bounds) or self._combination(
            value, quantization, bounds
        )

    def _layer(
        self, value: Value, quantization: Quantization, bounds: scales.Bounds
    ) -> Value | None:
        """A layer or a matrix product, with any scales and offsets that follow it."""
        scale, offset = np.ones(1), np.zeros(1)
        while isinstance(affine := value.operator, ops.Affine):
            scale, offset = scale * affine.scale, offset + scale * affine.offset
            value = value.operands[0]
        sums = value.operands[0] if isinstance(value.operator, ops.Cast) else value
        layer: Any = sums.operator
        if not (scale > 0).all():
            return None
        if isinstance(layer, ops.IntMatMul) and not offset.any():
            factors = scale if np.ptp(scale) else scale[:1]
            return apply(ops.Rescale(0, _requantizer(factors, quantization, bounds)), sums)
        if not isinstance(layer, ops.IntLayer) or layer.requantize:
            return None
        bias = np.rint(offset / scale) + layer.bias
        if not (np.abs(bias) < 2**31).all():
            return None
        scaling = _requantizer(scale, quantization, bounds)
        fields = {"bias": bias.astype(np.int32), "requantize": scaling}
        return apply(replace(layer, **fields), *sums.operands)  # type: ignore[type-var]

    def _combination(
        self, value: Value, quantization: Quantization, bounds: scales.Bounds
    ) -> Value | None:
        operator = value.operator
        sources = [found for x in value.operands if (found := self.source(x))]
        if not sources or len(sources) < len(value.operands):
            return None
        values, quantizations = zip(*sources, strict=True)
        match operator:
            case ops.Elementwise("add" | "sub" as function):
                addition = scales.add(
                    quantizations[0],
                    quantizations[1],
                    quantization,
                    bounds,
                    subtract=function == "sub",
                )
                return apply(addition, *values)
            case ops.Elementwise("mul"):
                return apply(
                    scales.mul(quantizations[0], quantizations[1], quantization, bounds), *values
                )
            case ops.Reduce("mean", (1, 2)) if values[0].rank == 4 and bounds == scales.FULL_RANGE:
                count = math.prod(values[0].stored_shape[1:3])
                mean = apply(scales.mean(quantizations[0], quantization, count), *values)
                return mean if operator.keep_dims else apply(ops.Reshape(value.stored_shape), mean)
            case ops.AveragePool():
                return self._average_pool(
                    operator, values[0], quantizations[0], quantization, bounds
                )
        return None

    def _average_pool(
        self,
        pool: ops.AveragePool,
        x: Value,
        source: Quantization,
        quantization: Quantization,
        bounds: scales.Bounds,
    ) -> Value | None:
        padded = any(pool.padding)
        if source == quantization and not (padded and pool.count_padding):
            return apply(scales.average_pool(pool.kernel, pool.stride, pool.padding, bounds), x)
        if (padded and not pool.count_padding) or any(pool.overhang):
            return None
        # With one divisor for every window, it is a depthwise convolution by ones.
        channels, factor = (
            x.stored_shape[3],
            source.scale / quantization.scale / math.prod(pool.kernel),
        )
        layer = ops.IntConv2d(
            np.ones((channels, *pool.kernel, 1), INT8),
            4,
            np.zeros(channels, np.int32),
            stride=pool.stride,
            padding=pool.padding,
            groups=channels,
            input_zero_point=source.zero_point,
            requantize=scales.requantize(factor, quantization.zero_point, bounds),
        )
        return apply(layer, x)


def _limits(value: Value) -> tuple[float, float] | None:
    match value.operator:
        case ops.Activation("relu" | "relu6" as function):
            return 0, 6 if function == "relu6" else math.inf
        case ops.Clamp(low, high):
            return low, high
    return None


def _as_table(value: Value) -> tuple[Value, Array] | None:
    """An int8 tensor of which the value is a function, element by element, and its table."""
    for source in reversed(list(patterns.pointwise_sources(value))):
        if source.dtype == INT8:
            if (table := patterns.evaluate(value, source, ops.EVERY_INT8)) is not None:
                return source, table
    return None
