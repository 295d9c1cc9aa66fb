"""How a kernel's channels go across the array's columns, and its taps down the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from systolith.driver.lower.kernels import Geometry
from systolith_hw.config import Config
from systolith_hw.isa import Compute, Table, largest
from systolith_model.graph import Array


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def even_pieces(indices: range, count: int) -> list[range]:
    """Their sizes differ by one at most."""
    ends = (len(indices) * number // count for number in range(count + 1))
    return [indices[start:stop] for start, stop in pairwise(ends)]


@dataclass(frozen=True)
class Columns:
    """Column tile n makes `channels` outputs from the `window` inputs at `n * step`."""

    channels: int
    window: int
    step: int
    int8: bool
    depthwise: bool = False


class Walk(NamedTuple):
    """The taps of one COMPUTE, and how the hardware walks them."""

    height: int
    width: int
    channels: int
    merged: bool = False
    """A kernel row is one run of bytes."""
    packed: bool = False
    depthwise: bool = False
    block: int = 0
    """Each so many channels are a run of their own. Zero weights fill up the last."""

    @property
    def run(self) -> int:
        """The consecutive bytes that go down the rows at each kernel position."""
        if self.block:
            return min(self.block, self.channels)
        return 1 if self.depthwise else self.channels * (self.width if self.merged else 1)

    @property
    def runs(self) -> int:
        """Those of a kernel row."""
        if self.block:
            return ceil_div(self.channels, self.block)
        return 1 if self.merged else self.width


def packing_pitch(config: Config, walk: Walk, dilation: int, least: int) -> int | None:
    """The first row pitch from `least` at which a packed window's bytes lie in different RAMs."""
    pitches = range(least, least + config.bank_width)
    return next((p for p in pitches if (p * dilation - walk.run) % config.bank_width == 0), None)


def capacity(kernel: Geometry, config: Config) -> int:
    """The output channels of a full column tile."""
    if kernel.table == Table.OWN:
        # The tables may take half of what a weight tile and a record leave of half the buffer.
        room = (config.weight_bytes // 2 - config.tile_bytes - 2 * config.record_bytes) // 2
        return min(config.lanes, max(1, room // config.own_table_bytes(1)) * config.table_lanes)
    return config.lanes if kernel.int8 else config.columns


def column_choices(kernel: Geometry, config: Config) -> Iterator[Columns]:
    outputs, inputs = kernel.channels // kernel.groups, kernel.inputs
    most = capacity(kernel, config)
    if kernel.groups == 1:
        yield Columns(most, inputs, 0, kernel.int8)
        return
    # Several groups share a tile, as blocks on its diagonal.
    fitting = min(kernel.groups, most // outputs)
    in_one_tile = max(1, min(fitting, config.rows // inputs))
    # A maximum would take the zeros of a tile that holds none of a channel's inputs.
    for bundle in [in_one_tile] if kernel.maximum else sorted({fitting, in_one_tile}):
        yield Columns(bundle * outputs, bundle * inputs, bundle * inputs, kernel.int8)
    if (
        (outputs, inputs, kernel.dilation) == (1, 1, (1, 1))
        and max(kernel.stride) <= largest(Compute, "keep_x")
        and not kernel.maximum
    ):
        lanes = min(most, config.lanes) if kernel.table == Table.OWN else config.lanes
        yield Columns(lanes, lanes, lanes, int8=True, depthwise=True)


def _tile_bounds(config: Config, walk: Walk) -> Iterator[tuple[int, int]]:
    """The first tap of each tile, and the tap after its last."""
    runs_in_tile = config.packed_rows if walk.packed else 1
    start, taps = 0, walk.height * walk.width * walk.channels
    while start < taps:
        end = min(start + config.rows, (start // walk.run + runs_in_tile) * walk.run, taps)
        yield start, end
        start = end


@lru_cache(maxsize=4096)
def tile_count(config: Config, walk: Walk) -> int:
    if walk.depthwise:
        across = ceil_div(walk.width, config.window_columns)
        return ceil_div(walk.height, config.window_rows) * across
    if walk.packed:
        return len(list(_tile_bounds(config, walk)))
    return walk.height * walk.runs * ceil_div(walk.run, config.rows)


@lru_cache(maxsize=256)
def tile_taps(config: Config, walk: Walk) -> Array:
    """For each tile and each row of the array, an index into the flattened taps, or -1."""
    taps = np.full((tile_count(config, walk), config.column_bytes), -1)
    if walk.depthwise:
        lines, span = config.window_rows, config.window_columns
        kernel = np.arange(walk.height * walk.width).reshape(walk.height, walk.width)
        corners = ((y, x) for y in range(0, walk.height, lines) for x in range(0, walk.width, span))
        for tile, (y, x) in zip(taps, corners, strict=True):
            part = kernel[y : y + lines, x : x + span]
            # The newest line is the last, so a short tile lies at the bottom.
            tile[: lines * span].reshape(lines, span)[-len(part) :, : part.shape[1]] = part
        return taps
    for tile, (start, end) in zip(taps, _tile_bounds(config, walk), strict=not walk.block):
        tile[: end - start] = range(start, end)
    return taps
