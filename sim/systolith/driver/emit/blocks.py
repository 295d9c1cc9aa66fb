"""A matrix with scaled blocks in memory, in a layout that is the same for every tiling.

The multipliers of all column tiles come first, and then their weight tiles. So programs that cut
a matrix differently, as those for a prompt and for one token do, can share it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from systolith.driver.allocation import aligned
from systolith.driver.emit.packing import Part, pack_tiles
from systolith.driver.lower.kernels import Conv
from systolith.driver.mapping import Columns, Walk, ceil_div, tile_count
from systolith_hw.config import Config
from systolith_model.graph import Array

_STRIPE = 64
"""The column tiles that are packed at a time. So many always fill whole lines."""


@dataclass(frozen=True)
class BlockLayout:
    config: Config
    kernel: Conv
    columns: Columns
    multipliers: Array
    """int16 [channels, blocks]."""

    def pack(self) -> bytes:
        config, kernel, columns = self.config, self.kernel, self.columns
        whole, width = Part(range(1), range(1), range(columns.window)), columns.channels
        every, blocks = range(ceil_div(len(self.multipliers), width)), self.multipliers.shape[1]
        parts, full = [], len(self.multipliers) // width * width
        for rows in filter(len, (self.multipliers[:full], self.multipliers[full:])):
            tiles = rows.reshape(-1, channels := min(width, len(rows)), blocks).swapaxes(1, 2)
            padding = config.multiplier_bytes(channels) // 2 - channels
            parts.append(np.pad(tiles, ((0, 0), (0, 0), (0, padding))).astype("<i2").tobytes())
        for stripe in (every[at : at + _STRIPE] for at in every[::_STRIPE]):
            parts.append(pack_tiles(config, kernel, columns, stripe, whole, self._walk))
        return b"".join(parts)

    def records(self, chunk: range, blocks: range) -> slice:
        """A chunk of several column tiles has all their blocks."""
        return slice(self._record(chunk[0], blocks.start), self._record(chunk[-1], blocks.stop))

    def tiles(self, chunk: range, part: Part, walk: Walk) -> tuple[slice, int]:
        """The whole lines that hold them, and where in those they begin."""
        config, block = self.config, self._walk.run
        earlier, within = divmod(part.channels.start, block)
        first = chunk.start * tile_count(config, self._walk)
        first += earlier * ceil_div(block, config.rows) + within // config.rows
        start = self._records_end + first * config.tile_bytes
        stop = start + len(chunk) * tile_count(config, walk) * config.tile_bytes
        skipped = start % config.line_bytes
        return slice(start - skipped, aligned(stop, config.line_bytes)), skipped

    @cached_property
    def _walk(self) -> Walk:
        return Walk(1, 1, self.columns.window, block=self.kernel.geometry.block)

    @cached_property
    def _records_end(self) -> int:
        channels, blocks = self.multipliers.shape
        return self._record((channels - 1) // self.columns.channels, blocks)

    def _record(self, tile: int, block: int) -> int:
        """The last column tile may be narrow, and have shorter records."""
        (channels, blocks), width = self.multipliers.shape, self.columns.channels
        own = self.config.multiplier_bytes(min(width, channels - tile * width))
        return int(tile * blocks * self.config.multiplier_bytes(width) + block * own)
