"""One typed graph in one layout: images are NHWC, and every node has exactly one output."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Quantization:
    """What an integer tensor stands for: `real = scale * (value - zero_point)`."""

    scale: float
    zero_point: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """`data` is set for a constant. `quantization` describes; operators never compute with it."""

    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    data: Array | None = None

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)


class Operator(ABC):
    """A frozen dataclass that holds all that its arithmetic needs, weights included."""

    kind: ClassVar[str]
    """The operator's name in reports."""
    stackable: ClassVar[bool] = False
    """Whether `execute` takes one input of any length along the first axis, and keeps its rows
    apart. Only a matter of speed: other operators get a stack of samples one at a time."""

    @abstractmethod
    def infer(self, *inputs: TensorType) -> TensorType:
        """The output's type. Raises `InputError` if the inputs do not suit the operator."""

    @abstractmethod
    def execute(self, *inputs: Array) -> Array:
        """The output's value."""

    def macs(self, output: TensorType, *inputs: TensorType) -> int:
        """The multiply-accumulates that the operator asks for."""
        return 0


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    operator: Operator
    inputs: tuple[str, ...]
    output: str
    fused: tuple[str, ...] = ()
    """Names of the file's nodes that this one absorbed."""
    file_macs: int | None = None
    """The MACs that the file asked for, where a rewrite made them differ from the operator's."""
    part_of: str | None = None
    """The kind of operator, such as softmax, that was spelled out in this node and others."""
    on_host: bool = False
    """The user asked for it to stay in float, so the driver leaves it to the host."""
    eager: bool = False
    """The driver stores its output at this point, and not only where a later node needs it."""


@dataclass(frozen=True)
class Label:
    """How to get one of the file's tensors from one of the graph's."""

    tensor: str
    axes: tuple[int, ...]
    negated: bool = False
    """For the lower end of a symmetric range, which no node needs."""

    def view(self, value: Array) -> Array:
        return (-value if self.negated else value).transpose(self.axes)


@dataclass(frozen=True, eq=False)
class State:
    """What one run of a graph leaves in tensor `output`, the next finds in tensor `input`."""

    input: str
    output: str
    initial: Array


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are in execution order. Inputs and outputs have the file's own layout and type."""

    name: str
    tensors: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    labels: Mapping[str, Label] = field(default_factory=dict)
    """The file's names for tensors, from a reader that lays them out anew. A tensor may have
    several, and is itself named by the first."""
    states: tuple[State, ...] = ()
    """Not among `inputs` and `outputs`. Rewrites and the driver work on `with_explicit_state()`."""
    native: bool = False
    """Its inputs and outputs are made for the accelerator, so the host converts none of them."""

    @property
    def initial_state(self) -> dict[str, Array]:
        return {state.input: state.initial for state in self.states}

    def next_state(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """From the tensors of one run."""
        return {state.input: values[state.output] for state in self.states}

    def with_explicit_state(self) -> "Graph":
        """A pure function, whose last inputs and last outputs are the states."""
        if not self.states:
            return self
        inputs = (*self.inputs, *(state.input for state in self.states))
        outputs = (*self.outputs, *(state.output for state in self.states))
        return replace(self, inputs=inputs, outputs=outputs, states=())

    def with_implicit_state(self, initial: Sequence[Array]) -> "Graph":
        """Undoes `with_explicit_state`, given the states' initial values."""
        if not initial:
            return self
        rest, last = slice(-len(initial)), slice(-len(initial), None)
        states = tuple(map(State, self.inputs[last], self.outputs[last], initial))
        return replace(self, inputs=self.inputs[rest], outputs=self.outputs[rest], states=states)

    def macs(self, node: Node) -> int:
        """The multiply-accumulates that a node's operator asks for."""
        return node.operator.macs(
            *(self.tensors[name].type for name in (node.output, *node.inputs))
        )
