"""What the driver makes of a graph, and what a run of it measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import NamedTuple, Self

from systolith_hw.config import Config
from systolith_hw.isa import Command, Compute
from systolith_hw.registers import PROFILE_RECORD_BYTES
from systolith_model.graph import Array, Node, Shape, TensorType

Blob = tuple[int, bytes]
"""An address, and the bytes that belong there."""


class Pitch(NamedTuple):
    """The layout of a tensor whose rows of `row` bytes lie `step` bytes apart in memory."""

    row: int = 1
    step: int = 1

    def spread(self, offset: int) -> int:
        """From an offset or a stride in the dense tensor to that in memory."""
        return offset // self.row * self.step + offset % self.row

    def dense(self, offset: int) -> int:
        return offset // self.step * self.row + offset % self.step


DENSE = Pitch()


@dataclass(frozen=True)
class Placed:
    """A tensor in memory."""

    name: str
    address: int
    type: TensorType
    pitch: Pitch = DENSE
    """Only a tensor that the caller pins is ever anything else."""

    def blobs(self, value: Array) -> list[Blob]:
        data = value.tobytes()
        row = len(data) if self.pitch == DENSE else self.pitch.row
        starts = range(0, len(data), row)
        return [(self.address + self.pitch.spread(x), data[x : x + row]) for x in starts]

    @property
    def size(self) -> int:
        return prod(self.type.shape) * self.type.dtype.itemsize


@dataclass(frozen=True)
class LayerSummary:
    """A layer or a host step: a node of the graph and the nodes that it absorbed."""

    name: str
    op: str
    fused: tuple[str, ...]
    output: str
    input_shape: Shape
    output_shape: Shape
    kernel: tuple[int, int] = (1, 1)
    weight_bits: int | None = None
    macs: int = 0
    executed_macs: int = 0
    tiling: str = ""
    """The schedule, in a sentence."""


class Content(NamedTuple):
    """The bytes of a dense tensor that a command writes, from its byte `offset` on."""

    tensor: str
    offset: int
    steps: tuple[int, int]
    """Within the tensor, for the command's outer and inner loop: planes and runs, or lines and
    pixels."""


@dataclass(frozen=True)
class Segment:
    """One start of the accelerator and one interrupt."""

    layers: tuple[LayerSummary, ...]
    inputs: tuple[Placed, ...]
    outputs: tuple[Placed, ...]
    commands: tuple[Command, ...]
    command_address: int
    command_bytes: int
    profile_address: int
    owners: tuple[int, ...] = ()
    """For each command, the index of its layer."""
    contents: tuple[Content | None, ...] = ()
    """For each command, what it writes."""
    priced_cycles: int = 0
    """The compiler's own rough figure, which is good enough for a progress bar."""

    @cached_property
    def turns(self) -> list[int]:
        """The layer that has the array until each mark, and then until the interrupt."""
        owners = zip(self.commands, self.owners, strict=False)
        computes = [(command, owner) for command, owner in owners if isinstance(command, Compute)]
        last = [computes[-1][1] if computes else 0]
        return [owner for command, owner in computes if command.mark] + last

    @property
    def profile(self) -> range:
        """The addresses at which marks leave their records."""
        size = PROFILE_RECORD_BYTES * (len(self.turns) - 1)
        return range(self.profile_address, self.profile_address + size)


@dataclass(frozen=True)
class Program:
    """Segments and host steps in order. Addresses count from the start of the memory image."""

    config: Config
    steps: tuple[Segment | Node, ...]
    image: tuple[Blob, ...]
    memory_bytes: int
    constants: Mapping[str, Array]

    @property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(step for step in self.steps if isinstance(step, Segment))

    @property
    def turns(self) -> list[int]:
        """Those of all segments, with the layers numbered across the segments too."""
        firsts = accumulate((len(segment.layers) for segment in self.segments), initial=0)
        pairs = zip(self.segments, firsts, strict=False)
        return [first + layer for segment, first in pairs for layer in segment.turns]

    def by_layer(self, turns: Sequence["Counters"]) -> list["Counters"]:
        """Sums the counters of each layer's turns."""
        totals = [Counters() for segment in self.segments for _ in segment.layers]
        for layer, counters in zip(self.turns, turns, strict=True):
            totals[layer] += counters
        return totals


@dataclass(frozen=True)
class Counters:
    """A span of cycles. Each cycle has one cause, so the five causes sum to `cycles`."""

    cycles: int = 0
    computing: int = 0
    waiting_weights: int = 0
    waiting_inputs: int = 0
    waiting_output: int = 0
    waiting_commands: int = 0
    command_bytes: int = 0
    weight_bytes: int = 0
    input_bytes: int = 0
    output_bytes: int = 0
    vector: int = 0
    """Cycles in which the vector unit worked, beside whatever the array did."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))
