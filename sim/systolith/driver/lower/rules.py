"""The one table of what runs where. The compiler, every backend and the docs read it."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from systolith.driver.lower import addressing, convolutions
from systolith.driver.lower.kernels import Conv
from systolith.driver.lower.vector import elementwise, quantized, ranges
from systolith.driver.lower.vector.passes import ELEMENTS
from systolith.driver.lower.vector.values import Value
from systolith.driver.lower.views import View
from systolith_hw.instructions import MOST_INSTRUCTIONS, TABLE_ENTRIES
from systolith_model import operators as ops
from systolith_model.graph import Graph, Node, Operator, Tensor


class Place(Enum):
    ARRAY = "The array"
    VECTOR = "The vector unit"
    ADDRESSING = "The addressing of loads and stores"
    HOST = "The host"


class Limit(NamedTuple):
    """`holds` takes a node's operator and its input tensors."""

    text: str
    holds: Callable[[Any, Sequence[Tensor]], bool]


class KernelRule(NamedTuple):
    kernels: Callable[[Any, convolutions.Operands], Iterator[Conv]]
    limits: tuple[Limit, ...] = ()
    place: Place = Place.ARRAY


class VectorRule(NamedTuple):
    """`value` takes the operator, a `Builder` and the inputs' values."""

    value: Callable[..., Value]
    limits: tuple[Limit, ...] = ()
    by_element: bool = True
    """Each output is made of the inputs at its own place."""
    place: Place = Place.VECTOR


class ViewRule(NamedTuple):
    """`view` gives None if its input must first be copied."""

    view: Callable[..., View | None]
    limits: tuple[Limit, ...] = ()
    moves_expressions: bool = False
    """It can be applied to each operand of an element-wise expression, in place of its result."""
    place: Place = Place.ADDRESSING


Rule = KernelRule | VectorRule | ViewRule


def _rises(resize: ops.ResizeNearest | ops.ResizeBilinear, _: Sequence[Tensor]) -> bool:
    return all(a <= b for at in (resize.rows, resize.columns) for a, b in pairwise(at))


def _is_exact(operator: ops.Elementwise, inputs: Sequence[Tensor]) -> bool:
    function, count = operator.function, inputs[1].data
    if operator.shift:
        return function == "mul"
    if function in elementwise.SHIFTS:
        return count is not None and count.size == 1 and 0 <= count.item() < 32
    return function in elementwise.BINARY or (function == "div" and inputs[0].dtype == np.float32)


def _stays_in_range(rescale: ops.Rescale, inputs: Sequence[Tensor]) -> bool:
    largest = quantized.largest_of(inputs[0].dtype)
    return np.dtype(rescale.dtype).itemsize < 4 or not quantized.can_overflow(
        rescale.requantize, largest
    )


_INT8 = Limit("int8 inputs", lambda _, inputs: all(x.dtype == np.int8 for x in inputs))
_FIXED_POINT = Limit(
    "integer rounding, and padding that is not counted",
    lambda pool, _: not (pool.in_float or pool.count_padding),
)
_CHANNELS = Limit("four channels or more", lambda _, inputs: inputs[0].shape[3] >= 4)
_NO_ZERO_POINT = Limit(
    "no zero points", lambda product, _: not (product.a_zero_point or product.b_zero_point)
)
_FORWARDS = Limit("steps that go forwards", lambda cut, _: all(step > 0 for step in cut.step))
_RISING = Limit("positions that never fall", _rises)
_UNITS = Limit(
    "integers, with positions in steps no finer than 1/2048",
    lambda resize, _: bool(resize.units) and resize.units[0] * resize.units[1] <= 2**22,
)
_EXACT_FUNCTION = Limit(
    f"one of {', '.join(elementwise.ACTIVATIONS)}; any other is quantized to a `Spline`",
    lambda activation, _: activation.function in elementwise.ACTIVATIONS,
)
_EXACT_BINARY = Limit(
    f"one of {', '.join(elementwise.BINARY)}, a float division, or a shift by a constant", _is_exact
)
_ANY_ORDER = Limit(
    "a maximum, a minimum or a sum of integers",
    lambda reduce, inputs: (
        reduce.function in ("max", "min")
        or (reduce.function == "sum" and inputs[0].dtype.kind in "iu")
    ),
)
_IN_RANGE = Limit("results that int32 holds before they are clamped", _stays_in_range)
_NARROW = Limit(
    "an output of 8 or 16 bits, or ties to even and no zero point",
    lambda q, _: np.dtype(q.dtype).itemsize < 4 or (q.ties_to_even and not q.zero_point),
)
_SHORT_ROWS = Limit("rows shorter than 4,096", lambda _, inputs: inputs[0].shape[-1] < 4096)
_SMALL_TABLE = Limit(
    f"at most {TABLE_ENTRIES} coefficients",
    lambda spline, _: (
        spline.coefficients.size <= TABLE_ENTRIES and len(spline.coefficients) < MOST_INSTRUCTIONS
    ),
)

RULES: list[tuple[type[Operator], Rule]] = [
    (ops.IntConv2d, KernelRule(convolutions.convolution, (_INT8,))),
    (ops.IntFullyConnected, KernelRule(convolutions.fully_connected, (_INT8,))),
    (ops.BlockFullyConnected, KernelRule(convolutions.block_scaled)),
    (ops.IntMatMul, KernelRule(convolutions.matmul, (_INT8, _NO_ZERO_POINT))),
    (ops.MaxPool, KernelRule(convolutions.max_pool, (_INT8,))),
    (ops.AveragePool, KernelRule(convolutions.average_pool, (_INT8, _FIXED_POINT))),
    (ops.IntMean, KernelRule(convolutions.mean, (_CHANNELS,))),
    (ops.IntMean, VectorRule(quantized.mean, by_element=False)),
    (ops.IntAdd, VectorRule(quantized.add)),
    (ops.IntMul, VectorRule(quantized.multiply)),
    (ops.IntPRelu, VectorRule(quantized.prelu)),
    (ops.IntSquaredDifference, VectorRule(quantized.squared_difference)),
    (ops.IntSigmoid, VectorRule(quantized.sigmoid)),
    (ops.IntSoftmax, VectorRule(quantized.softmax, (_SHORT_ROWS,), by_element=False)),
    (ops.Lookup, VectorRule(quantized.look_up)),
    (ops.ChannelLookup, VectorRule(quantized.look_up_by_channel, by_element=False)),
    (ops.Rescale, VectorRule(quantized.rescale, (_IN_RANGE,))),
    (ops.ResizeBilinear, VectorRule(quantized.resize, (_UNITS, _RISING), by_element=False)),
    (ops.Activation, VectorRule(elementwise.activation, (_EXACT_FUNCTION,))),
    (ops.Affine, VectorRule(elementwise.affine)),
    (ops.BitCast, VectorRule(elementwise.bit_cast)),
    (ops.Cast, VectorRule(elementwise.cast)),
    (ops.Clamp, VectorRule(elementwise.clamp)),
    (ops.Compare, VectorRule(elementwise.compare)),
    (ops.Dequantize, VectorRule(elementwise.dequantize)),
    (ops.Elementwise, VectorRule(elementwise.binary, (_EXACT_BINARY,))),
    (ops.Quantize, VectorRule(elementwise.quantize, (_NARROW,))),
    (ops.Recenter, VectorRule(elementwise.recenter)),
    (ops.Reduce, VectorRule(elementwise.reduce, (_ANY_ORDER,), by_element=False)),
    (ops.Spline, VectorRule(elementwise.spline, (_SMALL_TABLE,))),
    (ops.Where, VectorRule(elementwise.where)),
    (ops.DynamicConvert, VectorRule(ranges.convert)),
    (ops.FindAmax, VectorRule(ranges.find_amax, by_element=False)),
    (ops.FinishSums, VectorRule(ranges.finish_sums)),
    (ops.ProductAmax, VectorRule(ranges.product_amax)),
    (ops.Reshape, ViewRule(addressing.reshape, moves_expressions=True)),
    (ops.Transpose, ViewRule(addressing.transpose, moves_expressions=True)),
    (ops.Slice, ViewRule(addressing.slice_, (_FORWARDS,), moves_expressions=True)),
    (ops.Concat, ViewRule(addressing.concat)),
    (ops.Pad, ViewRule(addressing.pad)),
    (ops.ResizeNearest, ViewRule(addressing.resize, (_RISING,))),
    (ops.Interleave, ViewRule(addressing.interleave)),
]
"""A node takes the first rule whose limits it keeps. One that finds none runs on the host, and so
does a node with an empty tensor, or with a type that is not among the `ELEMENTS`."""


def rule_of(graph: Graph, node: Node) -> Rule | None:
    *inputs, _ = tensors = [graph.tensors[name] for name in (*node.inputs, node.output)]
    if node.on_host or any(0 in x.shape or x.dtype not in ELEMENTS for x in tensors):
        return None
    rules = (rule for kind, rule in RULES if isinstance(node.operator, kind))
    return next((x for x in rules if all(y.holds(node.operator, inputs) for y in x.limits)), None)


def place_of(graph: Graph, node: Node) -> Place:
    return rule.place if (rule := rule_of(graph, node)) else Place.HOST
