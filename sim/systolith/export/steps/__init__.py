"""The C form of each operator that can be a host step: loops for the step's own shapes."""

from collections.abc import Callable
from typing import Any

from systolith.export.steps import detection, elementwise, layers, movement, quantized, reductions
from systolith.export.steps.step import Step
from systolith_model import operators as ops
from systolith_model.graph import Operator

FORMS: dict[type[Operator], Callable[[Any, Step], str | None]] = {
    ops.BitCast: movement.same_bytes,
    ops.Reshape: movement.same_bytes,
    ops.Transpose: movement.transpose,
    ops.Slice: movement.slice_,
    ops.ResizeNearest: movement.resize_nearest,
    ops.Concat: movement.concat,
    ops.Pad: movement.pad,
    ops.Interleave: movement.interleave,
    ops.Gather: movement.gather,
    ops.GatherND: movement.gather,
    ops.ScatterND: movement.scatter,
    ops.ArgSort: movement.sort,
    ops.Quantize: elementwise.quantize,
    ops.Dequantize: elementwise.dequantize,
    ops.Recenter: elementwise.recenter,
    ops.Cast: elementwise.cast,
    ops.Activation: elementwise.activation,
    ops.Elementwise: elementwise.binary,
    ops.Affine: elementwise.affine,
    ops.BatchNorm: elementwise.affine,
    ops.Clamp: elementwise.clamp,
    ops.CountLeadingZeros: elementwise.count_leading_zeros,
    ops.Compare: elementwise.compare,
    ops.Where: elementwise.where,
    ops.Spline: elementwise.spline,
    ops.Rescale: quantized.rescale,
    ops.IntAdd: quantized.on_common_scale,
    ops.IntSquaredDifference: quantized.on_common_scale,
    ops.IntMul: quantized.multiply,
    ops.IntPRelu: quantized.prelu,
    ops.IntDiv: quantized.divide,
    ops.Lookup: quantized.look_up,
    ops.ChannelLookup: quantized.look_up,
    ops.InterpolatedLookup: quantized.interpolate,
    ops.IntSigmoid: quantized.sigmoid,
    ops.IntSoftmax: quantized.softmax,
    ops.IntLogSoftmax: quantized.softmax,
    ops.IntL2Normalize: quantized.l2_normalize,
    ops.FindAmax: quantized.find_amax,
    ops.ProductAmax: quantized.product_amax,
    ops.DynamicConvert: quantized.convert,
    ops.FinishSums: quantized.finish_sums,
    ops.Reduce: reductions.reduce,
    ops.CumulativeSum: reductions.cumulative_sum,
    ops.ArgMax: reductions.argmax,
    ops.Softmax: reductions.softmax,
    ops.Normalize: reductions.normalize,
    ops.LocalResponseNorm: reductions.local_response_norm,
    ops.Conv2d: layers.convolution,
    ops.IntConv2d: layers.convolution,
    ops.TransposeConv2d: layers.convolution,
    ops.IntTransposeConv2d: layers.convolution,
    ops.FullyConnected: layers.fully_connected,
    ops.IntFullyConnected: layers.fully_connected,
    ops.WeightOnlyFullyConnected: layers.fully_connected,
    ops.MatMul: layers.matmul,
    ops.IntMatMul: layers.matmul,
    ops.IntMean: layers.mean,
    ops.MaxPool: layers.max_pool,
    ops.AveragePool: layers.average_pool,
    ops.ResizeBilinear: layers.resize_bilinear,
    ops.YoloDecode: detection.yolo_decode,
    ops.DecodeBoxes: detection.decode_boxes,
    ops.NonMaxSuppression: detection.suppress,
}


def body_of(operator: Operator, step: Step) -> str | None:
    """None if it has no C form."""
    form = FORMS.get(type(operator))
    return form(operator, step) if form else None
