"""QuantizeLinear and DequantizeLinear, and onnxruntime's operators on weights in blocks."""

import math
from typing import Any, NamedTuple

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import require
from systolith_model.formats.network import Value, apply, arithmetic, constant, layers, layout
from systolith_model.formats.network.arithmetic import activation, binary, cast
from systolith_model.formats.onnx.arithmetic import from_axis
from systolith_model.formats.onnx.call import Call, Handler
from systolith_model.formats.onnx.indexing import gather
from systolith_model.formats.onnx.qdq import Qdq, StoredWeights
from systolith_model.formats.onnx.tensors import NIBBLES
from systolith_model.graph import Array, Quantization
from systolith_model.operators.checks import FLOAT32, INT8, INT16, INT32, UINT8, range_of

_QUANTIZED = (INT8, UINT8, INT16, np.dtype(np.uint16))
_INT8_ACTIVATIONS = 4
"""The `accuracy_level` at which MatMulNBits quantizes its input."""


class Scaling(NamedTuple):
    """One scale and zero point, or one for each index or `block` of indices along `axis`."""

    scale: Value
    zero_point: Value | None
    axis: int = 1
    block: int = 0

    @classmethod
    def at(cls, call: Call, index: int, axis: int = 1, block: int = 0) -> "Scaling":
        return cls(call.input(index), call.optional(index + 1), axis, block)

    def over(self, x: Value, dtype: np.dtype[Any]) -> tuple[Value, Value]:
        """The scales and the zero points, shaped to broadcast over `x`."""
        scale, zero_point = self.scale, self.zero_point or constant(0, dtype)
        finite = scale.dtype == FLOAT32 and (scale.data is None or np.isfinite(scale.data).all())
        require(finite, "its scales must be finite floats")
        require(
            zero_point.dtype == dtype, f"its zero point is {zero_point.dtype}; it needs {dtype}"
        )
        return self.spread(scale, x), self.spread(zero_point, x)

    def spread(self, values: Value, x: Value) -> Value:
        if math.prod(values.shape) == 1:
            return layout.reshape(values, ())
        axis, block = x.axis(self.axis), self.block
        size = x.shape[axis]
        blocks = (*x.shape[:axis], -(-size // max(block, 1)), *x.shape[axis + 1 :])
        needed = blocks if block > 0 else (size,)
        require(values.shape == needed, f"its scales have shape {values.shape}; it needs {needed}")
        if block > 0:
            return layout.take(values, axis, np.arange(size) // block)
        return from_axis(values, axis, x.rank)


def _uniform(scale: Value, zero_point: Value) -> Quantization | None:
    """The one constant quantization that the integer operators take, with uint8 as int8."""
    if scale.data is None or zero_point.data is None or scale.rank or zero_point.rank:
        return None
    point = int(zero_point.data) - 128 * (zero_point.dtype == UINT8)
    return Quantization(float(scale.data), point) if scale.data > 0 else None


def dequantize(qdq: Qdq, x: Value, scaling: Scaling) -> Value:
    require(x.dtype in (*_QUANTIZED, INT32), f"it cannot dequantize {x.dtype}")
    scale, zero_point = scaling.over(x, x.dtype)
    if x.data is None and (quantization := _uniform(scale, zero_point)):
        integers = x.signed().described(quantization)
        return apply(ops.Dequantize(quantization.scale, quantization.zero_point), integers)
    result = binary("mul", binary("sub", cast(x, FLOAT32), cast(zero_point, FLOAT32)), scale)
    by_channel = not (scaling.block and scale.rank) and zero_point.shape in ((), scale.shape)
    if result.data is None or x.dtype not in (INT8, UINT8) or x.rank < 2:
        return result
    bits = 4 if x in qdq.nibbles else 8
    middle = 2 ** (bits - 1) if x.dtype == UINT8 else 0
    if not by_channel:
        if x.rank == 2 and scaling.block > 0:
            axis, block = x.axis(scaling.axis), scaling.block
            codes, steps, zeros = (
                np.moveaxis(np.broadcast_to(v.array("it"), x.shape), axis, 1)
                for v in (x, scale, zero_point)
            )
            weights = _block_weights(
                codes, bits, block, steps[:, ::block], zeros[:, ::block], middle
            )
            qdq.blocked[result] = weights, axis
        return result
    values, points = (v.array("it").astype(np.int16) - middle for v in (x, zero_point))
    result = constant(result.array("it"))
    qdq.stored[result] = StoredWeights(
        values.astype(INT8), bits, scale.array("it").ravel(), points.ravel(), scaling.axis % x.rank
    )
    return result


def quantize(
    qdq: Qdq, x: Value, scaling: Scaling, dtype: np.dtype[Any], narrow: bool = False
) -> Value:
    """With `narrow`, to four bits that are held in eight."""
    require(x.dtype == FLOAT32 and dtype in _QUANTIZED, f"it cannot quantize {x.dtype} to {dtype}")
    scale, zero_point = scaling.over(x, dtype)
    require(scale.data is None or scale.data.all(), "its scales must not be 0")
    if x.data is None and not narrow and (quantization := _uniform(scale, zero_point)):
        if dtype.itemsize > 1:
            return apply(ops.Quantize(quantization.scale, quantization.zero_point, dtype, True), x)
        return qdq.quantize(x, quantization).restored(dtype)
    steps = binary("add", activation("round", binary("div", x, scale)), cast(zero_point, FLOAT32))
    low, high = (int(bound) >> 4 * narrow for bound in range_of(dtype))
    result = cast(arithmetic.clip(steps, low, high), dtype)
    if narrow:
        qdq.nibbles.add(result)
    return result


def _stated_scaling(call: Call) -> Scaling:
    integer = call.attributes.integer
    return Scaling.at(call, 1, integer("axis", 1), integer("block_size", 0))


def _dequantize_linear(call: Call) -> Value:
    if code := call.attributes.integer("output_dtype", 0):
        require(call.result_type(code) == FLOAT32, "'output_dtype' must be a float type")
    return dequantize(call.qdq, call.x, _stated_scaling(call))


def _quantize_linear(call: Call) -> Value:
    call.ignore("saturate")  # Only for the 8-bit floats, which are refused.
    if precision := call.attributes.integer("precision", 0):
        call.result_type(precision)
    scaling, code = _stated_scaling(call), call.attributes.integer("output_dtype", 0)
    dtype = call.result_type(code) if code else call.input(2).dtype if call.has(2) else UINT8
    narrow = code in NIBBLES or scaling.zero_point in call.qdq.nibbles
    return quantize(call.qdq, call.x, scaling, dtype, narrow)


def _unpacked(packed: Array, bits: int, count: int) -> Array:
    """The first `count` values of each row of bytes, in which the low bits come first."""
    require(packed.dtype == UINT8 and bits in (2, 4, 8), "it needs bytes of 2, 4 or 8-bit values")
    fields: Array = packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8) & np.uint8(2**bits - 1)
    rows = fields.reshape(*packed.shape[:-1], -1)
    require(rows.shape[-1] >= count, f"a row holds {rows.shape[-1]} values; it needs {count}")
    return rows[..., :count]


def _rows(call: Call, index: int, count: int) -> Array:
    array = call.array(index)
    require(array.size % count == 0, f"its input {index} does not have {count} rows")
    return array.reshape(count, -1)


def _matmul_nbits(call: Call) -> Value:
    positive, x = call.attributes.positive, call.x
    depth, outputs, block, bits = *map(positive, ("K", "N", "block_size")), positive("bits", 4)
    require(not call.attributes.integer("weight_prepacked", 0), "its weights are packed for a GPU")
    values, scales = _unpacked(_rows(call, 1, outputs), bits, depth), _rows(call, 2, outputs)
    blocks = -(-depth // block)
    points = _rows(call, 3, outputs) if call.has(3) else np.full(scales.shape, 2.0 ** (bits - 1))
    # onnxruntime has no int8 kernel for these, whatever the accuracy level.
    in_float = call.has(4) or (call.has(3) and points.dtype.kind == "f") or (bits, block) == (2, 16)
    points = points if points.dtype.kind == "f" else _unpacked(points, bits, blocks)
    owners = np.array(call.integers(4, depth)) if call.has(4) else np.arange(depth) // block
    require(
        scales.shape == points.shape == (outputs, blocks)
        and 0 <= owners.min() <= owners.max() < blocks,
        f"it needs a scale and a zero point for each of {outputs} x {blocks} blocks",
    )
    require(x.shape[-1:] == (depth,), f"its input has shape {x.shape}, but 'K' is {depth}")
    if call.attributes.integer("accuracy_level", 0) == _INT8_ACTIVATIONS and not in_float:
        x = _rounded_by_blocks(x, min(block, depth))
    if (owners == np.arange(depth) // block).all():
        blocked = _block_weights(values, bits, block, scales, points, 2 ** (bits - 1))
        return apply(ops.WeightOnlyFullyConnected(blocked, call.optional_array(5)), x.arranged())
    weights = (values - points.astype(FLOAT32)[:, owners]) * scales[:, owners]
    return layers.dense(x, weights, call.optional_array(5))


def _block_weights(
    values: Array, bits: int, block: int, scales: Array, points: Array, middle: int
) -> ops.BlockWeights:
    """`middle` makes the values signed, and what a zero point differs from it is a minimum."""
    signed = (values.astype(INT16) - middle).astype(INT8, order="C")
    scales = np.ascontiguousarray(scales, FLOAT32)
    minimums = (middle - points.astype(FLOAT32)) * scales
    return ops.BlockWeights(
        signed, max(bits, 4), block, scales, minimums if minimums.any() else None
    )


def _rounded_by_blocks(x: Value, block: int) -> Value:
    """To int8 and back, with the largest magnitude of each block of the last axis as 127."""
    padded = layout.pad(x, [(0, 0)] * (x.rank - 1) + [(0, -x.shape[-1] % block)])
    blocks = layout.reshape(padded, (-1, block))
    peak = arithmetic.clip(
        arithmetic.reduce("max", activation("abs", blocks), [1], True), 1e-30, math.inf
    )
    steps = activation("round", binary("mul", blocks, binary("div", constant(127, FLOAT32), peak)))
    rounded = binary("mul", steps, arithmetic.with_scalar("div", peak, 127))
    return layout.crop(layout.reshape(rounded, padded.shape), {-1: slice(x.shape[-1])})


def _gather_blocks(call: Call) -> Value:
    """An embedding table in blocks. Bytes hold several values along the last axis."""
    integer, table, scales = call.attributes.integer, call.x, call.input(2)
    bits, points = integer("bits", 4), call.optional(3)
    require(table.rank == scales.rank > 0, f"its scales do not suit shape {table.shape}")
    if table not in call.qdq.nibbles:
        table = constant(_unpacked(call.array(0), bits, table.shape[-1] * 8 // max(bits, 1)))
        middle = np.uint8(2 ** (bits - 1))
        points = constant(
            _unpacked(points.array("it"), bits, scales.shape[-1]) if points else middle
        )
    block = call.attributes.positive("block_size", 128)
    real = dequantize(call.qdq, table, Scaling(scales, points, integer("quantize_axis", 1), block))
    return gather(real, call.input(1), integer("gather_axis", 0))


QUANTIZERS: dict[str, Handler] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
    "com.microsoft.QuantizeLinear": _quantize_linear,
    "com.microsoft.DequantizeLinear": _dequantize_linear,
    "com.microsoft.MatMulNBits": _matmul_nbits,
    "com.microsoft.GatherBlockQuantized": _gather_blocks,
}
