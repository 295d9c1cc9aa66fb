"""The one table of what runs where. The compiler, every backend and the docs read it."""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from systolith.driver.lower import addressing, convolutions, epilogues
from systolith.driver.lower.kernels import Conv
from systolith.driver.lower.views import View
from systolith_model import operators as ops
from systolith_model.graph import Graph, Node, Operator, Shape, Tensor


class Place(Enum):
    ARRAY = "The array"
    REQUANTIZERS = "The requantizers"
    ADDRESSING = "The addressing of loads and stores"
    HOST = "The host"


class Limit(NamedTuple):
    """A node that breaks it runs on the host. `holds` takes its operator and its input tensors."""

    text: str
    holds: Callable[[Any, Sequence[Tensor]], bool]


class KernelRule(NamedTuple):
    place: Place
    kernels: Callable[[Any, convolutions.Operands], Iterator[Conv]]
    limits: tuple[Limit, ...]


class ViewRule(NamedTuple):
    """`view` gives None if its input must first be copied."""

    view: Callable[[Any, list[View], Shape, addressing.Constants], View | None]
    limits: tuple[Limit, ...]
    place: Place = Place.ADDRESSING


_INT8 = Limit("int8 inputs", lambda _, inputs: all(x.dtype == np.int8 for x in inputs))
_INTEGERS = Limit("an int8 or int32 input", lambda _, x: x[0].dtype in (np.int8, np.int32))
_IMAGE = Limit("one to four axes", lambda _, inputs: 0 < len(inputs[0].shape) <= 4)
_FEW_AXES = Limit("at most four axes", lambda _, inputs: all(len(x.shape) <= 4 for x in inputs))
_TO_INT8 = Limit("an int8 output", lambda rescale, _: rescale.dtype == np.int8)
_FIXED_POINT = Limit(
    "integer rounding, and padding that is not counted",
    lambda pool, _: not (pool.in_float or pool.count_padding),
)
_BY_CONSTANTS = Limit(
    "one factor is a constant for each channel",
    lambda _, inputs: convolutions.constant_side(inputs) is not None,
)
_ADD_SCALES = Limit(
    "one output scale, and a left shift that can be made 20 bits without changing a value",
    lambda add, _: (
        add.requantize.uniform
        and all(epilogues.addend_scaling(side, add.left_shift) for side in (add.left, add.right))
    ),
)
_FORWARDS = Limit("steps that go forwards", lambda cut, _: all(step > 0 for step in cut.step))
_RISING = Limit(
    "indices that never fall",
    lambda resize, _: all(a <= b for at in (resize.rows, resize.columns) for a, b in pairwise(at)),
)

RULES: dict[type[Operator], KernelRule | ViewRule] = {
    ops.IntConv2d: KernelRule(Place.ARRAY, convolutions.convolution, (_INT8,)),
    ops.IntFullyConnected: KernelRule(Place.ARRAY, convolutions.fully_connected, (_INT8,)),
    ops.BlockFullyConnected: KernelRule(Place.ARRAY, convolutions.block_scaled, ()),
    ops.IntMatMul: KernelRule(Place.ARRAY, convolutions.matmul, (_INT8,)),
    ops.IntMul: KernelRule(Place.ARRAY, convolutions.channel_product, (_INT8, _BY_CONSTANTS)),
    ops.MaxPool: KernelRule(Place.ARRAY, convolutions.max_pool, (_INT8,)),
    ops.AveragePool: KernelRule(Place.ARRAY, convolutions.average_pool, (_INT8, _FIXED_POINT)),
    ops.IntMean: KernelRule(Place.ARRAY, convolutions.mean, (_INT8,)),
    ops.Rescale: KernelRule(Place.REQUANTIZERS, epilogues.rescale, (_INTEGERS, _TO_INT8)),
    ops.IntAdd: KernelRule(Place.REQUANTIZERS, epilogues.add, (_INT8, _FEW_AXES, _ADD_SCALES)),
    ops.Lookup: KernelRule(Place.REQUANTIZERS, epilogues.look_up, (_INT8,)),
    ops.Clamp: KernelRule(Place.REQUANTIZERS, epilogues.look_up, (_INT8,)),
    ops.Reshape: ViewRule(addressing.reshape, (_INTEGERS,)),
    ops.Transpose: ViewRule(addressing.transpose, (_INT8, _IMAGE)),
    ops.Concat: ViewRule(addressing.concat, (_INT8, _IMAGE)),
    ops.Slice: ViewRule(addressing.slice_, (_INT8, _IMAGE, _FORWARDS)),
    ops.Pad: ViewRule(addressing.pad, (_INT8, _IMAGE)),
    ops.ResizeNearest: ViewRule(addressing.resize, (_INT8, _IMAGE, _RISING)),
    ops.Interleave: ViewRule(addressing.interleave, (_INT8, _IMAGE)),
}
"""Any other operator runs on the host, and so does a node with an empty tensor."""


def place_of(graph: Graph, node: Node) -> Place:
    inputs, rule = [graph.tensors[name] for name in node.inputs], RULES.get(type(node.operator))
    if rule is None or any(0 in tensor.shape for tensor in (graph.tensors[node.output], *inputs)):
        return Place.HOST
    within = all(limit.holds(node.operator, inputs) for limit in rule.limits)
    return rule.place if within else Place.HOST
