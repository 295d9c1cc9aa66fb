"""Kernels: the work of a layer in the accelerator's terms, before it is tiled."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import NamedTuple, Self

import numpy as np

from systolith.driver.lower.views import View
from systolith_hw.isa import Output, Route, Table
from systolith_model.graph import Array, Node, Shape

Pair = tuple[int, int]
Box = tuple[range, ...]
"""Indices along each axis of an NHWC tensor."""


class Scaling(NamedTuple):
    multiplier: int
    shift: int
    double_round: bool


class Clamp(NamedTuple):
    """The zero point is added first."""

    zero_point: int = 0
    minimum: int = -128
    maximum: int = 127


class Addition(NamedTuple):
    """A residual addition. The kernel's own result is on the left, and the operand on the right."""

    offsets: Pair
    left: Scaling
    right: Scaling
    subtract: bool
    total: Scaling
    clamp: Clamp


class WeightedAddition(NamedTuple):
    """The same in two passes of the requantizers. The names are those of DRAIN's fields."""

    left_weight: int
    right_weight: int
    total_bias: int
    total: Scaling
    clamp: Clamp


class Blocks(NamedTuple):
    """The sum over each `size` inputs is scaled on its own, and by its factor if there are any."""

    size: int
    multipliers: Array
    """int16 [channels, blocks]."""
    shift: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Epilogue:
    """What DRAIN does to finished sums. An array has an entry for each channel."""

    mode: Output = Output.QUANTIZE
    bias: Array | int = 0
    multiplier: Array | int = 1
    shift: Array | int = 0
    double_round: bool = False
    clamp: Clamp = field(default_factory=Clamp)
    table: Array | None = None
    """int8 [256], or [channels, 256] if each has its own."""
    table_first: bool = False
    """The table is applied before the addition."""
    addition: Addition | WeightedAddition | None = None
    blocks: Blocks | None = None
    operand: View | None = None
    """The other input of an addition, shaped as the layer's output. Or
    the factors, with the blocks in place of the channels."""

    @property
    def table_use(self) -> Table:
        if self.table is None:
            return Table.NONE
        if self.table.ndim > 1:
            return Table.OWN
        return Table.BEFORE_ADD if self.table_first else Table.LAST

    @property
    def route(self) -> Route:
        if self.blocks:
            return Route.BLOCKS
        return Route.WEIGHTED if isinstance(self.addition, WeightedAddition) else Route(self.mode)


class Geometry(NamedTuple):
    """All of a kernel that decides its time: its shapes and modes, and none of its values."""

    size: Shape
    """The output's images, height and width."""
    channels: int
    taps: Pair
    inputs: int
    """The channels of a group."""
    groups: int
    stride: Pair
    dilation: Pair
    int8: bool
    nine_bits: bool
    maximum: bool
    route: Route
    block: int
    """The inputs of a scaled block, or 0."""
    factors: int
    """The bytes of a pixel's factors."""
    table: Table
    uniform: bool
    """All channels have the same weights and parameters, as in a pooling or a copy."""

    @property
    def output_bytes(self) -> int:
        return 4 if self.route in (Route.RAW, Route.BLOCKS) else 1

    def operand_range(self, channels: range) -> range:
        """The bytes of a pixel's operand that these output channels need."""
        if self.route == Route.BLOCKS:
            return range(self.factors)
        return channels

    @property
    def channelwise(self) -> bool:
        """Each output channel reads only the input channel with its own index."""
        return self.inputs == 1 and self.groups == self.channels


@dataclass(frozen=True, kw_only=True, eq=False)
class Conv:
    """A grouped convolution on the array, which fills a box of its layer's output."""

    source: View
    box: Box
    weights: Array
    """[O, KH, KW, I / groups], with their zero point taken off, so up to 9 bits."""
    int8: bool = False
    nine_bits: bool = False
    """The weights exceed int8, so the array must take a zero point off them."""
    groups: int = 1
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    corner: Pair = (0, 0)
    """Where in the source the first window begins. Outside the source lies padding."""
    zero_point: int = 0
    maximum: bool = False
    """It keeps the largest tap in place of the sum."""
    epilogue: Epilogue = field(default_factory=Epilogue)

    @cached_property
    def geometry(self) -> Geometry:
        channels, height, width, inputs = self.weights.shape
        blocks, operand = self.epilogue.blocks, self.epilogue.operand
        return Geometry(
            tuple(map(len, self.box[:3])),
            channels,
            (height, width),
            inputs,
            self.groups,
            self.stride,
            self.dilation,
            self.int8,
            self.nine_bits,
            self.maximum,
            self.epilogue.route,
            blocks.size if blocks else 0,
            operand.shape[3] if blocks and operand else 0,
            self.epilogue.table_use,
            self._is_uniform(),
        )

    def _is_uniform(self) -> bool:
        epilogue = self.epilogue
        arrays = (epilogue.bias, epilogue.multiplier, epilogue.shift, self.weights)
        if epilogue.blocks or epilogue.table_use == Table.OWN:
            return False
        return all((x == x[0]).all() for x in map(np.atleast_1d, arrays))

    @cached_property
    def operand(self) -> View | None:
        whole = self.epilogue.operand
        return whole and whole.box([*self.box[:3], self.geometry.operand_range(self.box[3])])

    def share(self, whole: View, itemsize: int) -> View:
        """The kernel's box of a view that has the output's shape, with its channels in bytes."""
        return whole.box([*self.box[:3], scaled(self.box[3], itemsize)])

    def with_epilogue(self, **fields: object) -> Self:
        return replace(self, epilogue=replace(self.epilogue, **fields))  # type: ignore[arg-type]

    def sliced(self, channels: range) -> Self:
        """The kernel that makes only these of the output channels, which must be whole groups."""
        geometry, own = self.geometry, slice(channels.start, channels.stop)
        source, groups = self.source, 1
        if self.groups > 1:
            each = geometry.channels // self.groups
            first, groups = channels.start // each, len(channels) // each
            source = source.taken(3, first * geometry.inputs, 1, groups * geometry.inputs)
        parameters = {
            name: np.broadcast_to(getattr(self.epilogue, name), geometry.channels)[own]
            for name in ("bias", "multiplier", "shift")
        }
        blocks, table = self.epilogue.blocks, self.epilogue.table
        table = table[own] if table is not None and table.ndim > 1 else table
        blocks = blocks and blocks._replace(multipliers=blocks.multipliers[own])
        box = (*self.box[:3], self.box[3][own])
        part = replace(self, source=source, box=box, weights=self.weights[own], groups=groups)
        return part.with_epilogue(blocks=blocks, table=table, **parameters)


class Matrices(NamedTuple):
    """Weights that are a tensor of the run."""

    view: View
    """[batch, output channels, inputs], in one piece and with contiguous rows."""
    tiles: str
    """The tensor into which they are copied as weight tiles."""
    zeros: str
    """A constant row with which those are padded."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MatMul(Conv):
    """Its weights are matrix `batch` of a tensor of the run. `weights` gives only their shape."""

    matrices: Matrices
    batch: int

    def _is_uniform(self) -> bool:
        return False


@dataclass(eq=False)
class Layer:
    """A node and those that it absorbed. Its kernels together fill the tensor `output`."""

    node: Node
    kernels: list[Conv]
    output: str
    shape: Shape
    """The output as an image of bytes."""
    fused: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def outputs(self) -> list[str]:
        return [self.output]

    @property
    def sizes(self) -> dict[str, int]:
        """The bytes of its output that its kernels fill."""
        boxes = (prod(map(len, x.box)) * x.geometry.output_bytes for x in self.kernels)
        return {self.output: sum(boxes)}

    @property
    def matrices(self) -> Matrices | None:
        """Its weights, if they are a tensor of the run."""
        return first.matrices if isinstance(first := self.kernels[0], MatMul) else None

    @property
    def image(self) -> View:
        return View.of(self.output, self.shape)

    @property
    def views(self) -> list[View]:
        """All that it reads."""
        pairs = ((kernel.source, kernel.epilogue.operand) for kernel in self.kernels)
        weights = [self.matrices.view] if self.matrices else []
        return [view for pair in pairs for view in pair if view] + weights


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def scaled(indices: range, factor: int) -> range:
    return range(indices.start * factor, indices.stop * factor)
