"""What the search for a kernel's tiling is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from systolith.device import Memory
from systolith.driver.lower.kernels import Geometry, Pair
from systolith.driver.lower.views import View
from systolith.driver.mapping import Columns, Walk
from systolith_hw.config import TABLE_BYTES, Config
from systolith_hw.isa import Table
from systolith_model.graph import Shape


class Layout(NamedTuple):
    """How a view lies in memory, judging by its first piece."""

    shape: Shape
    pieces: int
    run: int
    """The channels that are contiguous."""
    pixel_stride: int
    whole_lines: bool
    """The piece has every pixel of a line."""

    @classmethod
    def of(cls, view: View) -> Self:
        *_, across, deep = view.pieces[0].spans
        run = deep.size if deep.stride == 1 else 1
        return cls(view.shape, len(view.pieces), run, across.stride, across.step == 1)


class Problem(NamedTuple):
    """A kernel, where its tensors are, and the hardware. Equal problems are solved once."""

    kernel: Geometry
    source: Layout | Pair
    """In memory, or on chip with these line and pixel steps."""
    config: Config
    memory: Memory
    operand: Layout | None = None
    """If it is in memory."""
    output: Layout | None = None
    """If it is stored."""
    output_staged: bool = False
    input_bytes: int = 0
    """The space for staging input blocks."""
    output_bytes: int = 0
    """The space for staging output and operand blocks."""
    overlapped: bool = False
    """The vector unit works beside it, which hides its two ends but competes for the bus."""

    def staged_bytes(self, channels: int) -> int:
        """What so many channels of one pixel take of `output_bytes`."""
        operand = len(self.kernel.operand_range(range(channels))) if self.operand else 0
        return self.output_staged * channels * self.kernel.output_bytes + operand


@dataclass(frozen=True)
class Tiling:
    """One COMPUTE takes a block of pixels, a chunk of column tiles and a part of the taps."""

    columns: Columns
    height: int
    width: int
    chunk: int
    walk: Walk
    """The largest part."""
    pixels_first: bool = True
    """The loop over blocks is outside the loop over chunks."""

    def describe(self, kernel: Geometry) -> str:
        channels = min(self.chunk * self.columns.channels, kernel.channels)
        words = [f"blocks of {self.height}x{self.width} pixels by {channels} channels"]
        if self.walk[:3] != (*kernel.taps, self.columns.window):
            words.append("sums in parts of {}x{}x{} taps".format(*self.walk))
        if channels < kernel.channels and (self.height, self.width) != kernel.size[1:]:
            words.append("inputs stay" if self.pixels_first else "weights stay")
        if self.columns.depthwise or self.walk.packed:
            words.append("depthwise mode" if self.columns.depthwise else "windows packed")
        return ", ".join(words)


def table_bytes(problem: Problem, columns: Columns) -> int:
    """Of the lookup tables before a chunk's records."""
    if problem.kernel.table == Table.OWN:
        return problem.config.own_table_bytes(min(columns.channels, problem.kernel.channels))
    return bool(problem.kernel.table) * TABLE_BYTES


def extent(outputs: float, stride: int, taps: int, dilation: int) -> float:
    """The inputs that some outputs see, along one axis."""
    return (outputs - 1) * stride + (taps - 1) * dilation + 1


def input_box(kernel: Geometry, height: float, width: float, walk: Walk) -> tuple[float, float]:
    return (
        extent(height, kernel.stride[0], walk.height, kernel.dilation[0]),
        extent(width, kernel.stride[1], walk.width, kernel.dilation[1]),
    )


def staged_input_bytes(problem: Problem, tiling: Tiling) -> float:
    """One block's input in the staging area, with room to pad its lines."""
    source, walk, config = problem.source, tiling.walk, problem.config
    if not isinstance(source, Layout):
        return 0
    rows, pixels = input_box(problem.kernel, tiling.height, tiling.width, walk)
    channels = (tiling.chunk - 1) * tiling.columns.step + walk.channels
    pitch = int(min(pixels, source.shape[2])) * channels
    if walk.depthwise:
        pitch = config.two_line_pitch(pitch)
    return min(rows, source.shape[1]) * (pitch + walk.packed * config.bank_width)
