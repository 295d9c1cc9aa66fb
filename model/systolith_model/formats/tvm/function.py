"""The state of one fused function while its operators are read in order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from systolith_model.errors import InputError, require
from systolith_model.files.attributes import Attributes
from systolith_model.formats.network import Network, Value, constant
from systolith_model.formats.network.parameters import Weights
from systolith_model.formats.nnvm import SymbolNode
from systolith_model.graph import Array, Operator, Shape
from systolith_model.synthetic import Draw, filters, near

T = TypeVar("T")


def unblocked_shape(shape: Shape) -> Shape:
    """NCHW for x86's NCHW[x]c, and OIHW for its OIHW[x]i[y]o."""
    if len(shape) == 5:
        return (shape[0], shape[1] * shape[4], *shape[2:4])
    if len(shape) == 6:
        return (shape[0] * shape[5], shape[1] * shape[4], *shape[2:4])
    return shape


def _unblocked(array: Array) -> Array:
    axes = {5: (0, 1, 4, 2, 3), 6: (0, 5, 1, 4, 2, 3)}.get(array.ndim)
    return array.transpose(axes).reshape(unblocked_shape(array.shape)) if axes else array


@dataclass(frozen=True)
class Parameter:
    """A constant that has no values until an operator says what they are for."""

    name: str
    shape: Shape
    stored_shape: Shape
    dtype: np.dtype[Any]


Operand = Value | Parameter


@dataclass
class Session:
    """What lasts from one function to the next, and from one reading to a resized one."""

    weights: Weights
    settings: dict[str, Any]
    layout: str = "NCHW"
    """That of the last operator which recorded or revealed one."""
    input_shape: Shape = ()
    decisions: dict[tuple[int, str], Any] = field(default_factory=dict)
    settable: set[str] = field(default_factory=set)
    assumed: dict[str, dict[str, None]] = field(default_factory=dict)
    """The nodes for which each `operator.attribute=value` was assumed."""


@dataclass
class Function:
    """`x` is the result so far. `operands` are the inputs that no operator has taken yet."""

    net: Network
    session: Session
    node: SymbolNode
    index: int
    operators: list[str]
    """Those after the one being read."""
    operands: list[Operand]
    shapes: list[Shape]
    """The shapes that the file records for the function's results."""
    dtype: np.dtype[Any]
    blocked: bool
    """Whether the file stores the results as NCHW[x]c."""
    operator: str = ""
    result: Value | None = None
    fresh_layer: Operator | None = None
    """The function's own convolution or dense layer, which nothing else reads."""
    position: int = 0
    """Where the result so far stands among the operands."""

    @property
    def x(self) -> Value:
        if self.result is None:
            self.result = self.value(self.take())
        return self.result

    @property
    def target(self) -> Shape:
        return self.shapes[0]

    def take(self, index: int = 0) -> Operand:
        require(index < len(self.operands), f"it has too few inputs for {self.operator}")
        self.position -= index < self.position
        return self.operands.pop(index)

    def start_at(self, index: int) -> None:
        self.result, self.position = self.value(self.take(index)), index

    def value(self, operand: Operand, draw: Draw | None = None) -> Value:
        if isinstance(operand, Value):
            return operand
        weights, shape = self.session.weights, operand.shape
        draw = draw or (filters(1.0) if sum(size > 1 for size in shape) > 1 else near(1.0))
        if weights.synthetic or shape == operand.stored_shape:
            return constant(weights.get(operand.name, shape, draw, operand.dtype))
        stored = weights.get(operand.name, operand.stored_shape, draw, operand.dtype)
        return constant(_unblocked(stored))

    def decide(self, what: str, infer: Callable[[], T]) -> T:
        """Infers something from the file's own shapes. A resized reading gets the same answer."""
        key = (self.index, f"{len(self.operators)} {what}")
        if key not in self.session.decisions:
            self.session.decisions[key] = infer()
        decision: T = self.session.decisions[key]
        return decision

    def given(self, attribute: str) -> Attributes:
        """The user's setting for an attribute of this operator: the node's own, or that for all."""
        short = (
            self.operator.removeprefix("nn_").removeprefix("contrib_").removeprefix("depthwise_")
        )
        general = f"{short.removesuffix('_NCHWc')}.{attribute}"
        names = (general, f"{self.node.name}.{general}")
        self.session.settable.update(names)
        settings = self.session.settings
        return Attributes({attribute: settings.get(names[1], settings.get(general)), "": general})

    def assume(self, attribute: str, default: object) -> Attributes:
        """As `given`, with a default that is listed as an assumption."""
        given = self.given(attribute)
        if attribute in given:
            return given
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
        self.session.assumed.setdefault(f"{given.get('')}={shown}", {})[self.node.name] = None
        return Attributes({attribute: default})

    def contradiction(self, shape: Shape) -> InputError:
        return InputError(f"no reading of {self.operator} takes shape {shape} to {self.target}")

    def is_channels_last(self, x: Value) -> bool:
        """Files from before TVM 0.8 record no layouts, so the sizes must tell."""
        attributes = self.node.attributes
        recorded = str(attributes.get("data_layout", attributes.get("layout", "")))

        def infer() -> bool:
            if recorded:
                return recorded in ("NHWC", "NWC")
            if x.rank == len(self.target) > 2:
                first, last = (x.shape[axis] == self.target[axis] for axis in (1, -1))
                if first != last:
                    return last
            return self.session.layout == "NHWC"

        last = self.decide("layout", infer)
        self.session.layout = "NHWC" if last else "NCHW"
        return last

    def channel_axis(self, x: Value) -> int:
        return x.rank - 1 if self.session.layout == "NHWC" or x.rank < 2 else 1


def is_per_channel(operand: Operand) -> bool:
    return math.prod(operand.shape) == max(operand.shape, default=1)
