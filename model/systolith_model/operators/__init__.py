"""Every operator of the graph, in one module for each family.

An operator whose name starts with `Int` computes on quantized tensors: it takes off their zero
points, and rescales its result. The others work on values as they are stored.
"""

from systolith_model.operators.blocks import (
    BlockFullyConnected,
    BlockWeights,
    WeightOnlyFullyConnected,
)
from systolith_model.operators.convert import BitCast, Cast, Dequantize, Quantize, Recenter, Rescale
from systolith_model.operators.detection import YoloDecode
from systolith_model.operators.dynamic import DynamicConvert, FindAmax, FinishSums, ProductAmax
from systolith_model.operators.elementwise import (
    Activation,
    Affine,
    BatchNorm,
    Clamp,
    CountLeadingZeros,
    Elementwise,
)
from systolith_model.operators.indexing import ArgSort, Gather, GatherND, ScatterND
from systolith_model.operators.layers import Conv2d, FullyConnected, MatMul, TransposeConv2d
from systolith_model.operators.layout import (
    Concat,
    Interleave,
    Pad,
    Reshape,
    Slice,
    Transpose,
)
from systolith_model.operators.logic import Compare, Where
from systolith_model.operators.pooling import AveragePool, IntMean, MaxPool, Rounding
from systolith_model.operators.quantized_elementwise import (
    EVERY_INT8,
    Addend,
    ChannelLookup,
    IntAdd,
    IntDiv,
    InterpolatedLookup,
    IntMul,
    IntPRelu,
    IntSigmoid,
    IntSquaredDifference,
    Lookup,
)
from systolith_model.operators.quantized_layers import (
    IntConv2d,
    IntFullyConnected,
    IntLayer,
    IntMatMul,
    IntTransposeConv2d,
)
from systolith_model.operators.quantized_rows import IntL2Normalize, IntLogSoftmax, IntSoftmax
from systolith_model.operators.reductions import (
    ArgMax,
    CumulativeSum,
    LocalResponseNorm,
    Normalize,
    Reduce,
    Softmax,
)
from systolith_model.operators.resize import ResizeBilinear, ResizeNearest
from systolith_model.operators.rounding import Requantize
from systolith_model.operators.spline import Spline
from systolith_model.operators.ssd import DecodeBoxes, NonMaxSuppression

__all__ = [
    "EVERY_INT8",
    "Activation",
    "Addend",
    "Affine",
    "ArgMax",
    "ArgSort",
    "AveragePool",
    "BatchNorm",
    "BitCast",
    "BlockFullyConnected",
    "BlockWeights",
    "Cast",
    "ChannelLookup",
    "Clamp",
    "Compare",
    "Concat",
    "Conv2d",
    "CountLeadingZeros",
    "CumulativeSum",
    "DecodeBoxes",
    "Dequantize",
    "DynamicConvert",
    "Elementwise",
    "FindAmax",
    "FinishSums",
    "FullyConnected",
    "Gather",
    "GatherND",
    "IntAdd",
    "IntConv2d",
    "IntDiv",
    "IntFullyConnected",
    "IntL2Normalize",
    "IntLayer",
    "IntLogSoftmax",
    "IntMatMul",
    "IntMean",
    "IntMul",
    "IntPRelu",
    "IntSigmoid",
    "IntSoftmax",
    "IntSquaredDifference",
    "IntTransposeConv2d",
    "Interleave",
    "InterpolatedLookup",
    "LocalResponseNorm",
    "Lookup",
    "MatMul",
    "MaxPool",
    "NonMaxSuppression",
    "Normalize",
    "Pad",
    "ProductAmax",
    "Quantize",
    "Recenter",
    "Reduce",
    "Requantize",
    "Rescale",
    "Reshape",
    "ResizeBilinear",
    "ResizeNearest",
    "Rounding",
    "ScatterND",
    "Slice",
    "Softmax",
    "Spline",
    "Transpose",
    "TransposeConv2d",
    "WeightOnlyFullyConnected",
    "Where",
    "YoloDecode",
]
