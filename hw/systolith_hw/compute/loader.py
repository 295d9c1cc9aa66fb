"""Moves weight tiles from the weight buffer into the array's shadow registers."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw import timing
from systolith_hw.buffers.weights import has_arrived, line_signature
from systolith_hw.compute.array import weights_signature
from systolith_hw.compute.pe import weight_pair
from systolith_hw.config import Config
from systolith_hw.isa import POSITION_BITS, Compute
from systolith_hw.logic import Component, delayed, history, layout_of, named, staged, unreset

_READ = data.StructLayout({"zero_points": 1, "int8": 1, "centered": 1})
"""Whether zero points are read; and if not, the weights' width, and whether they have any."""


class Loader(Component):
    """One pair of columns a cycle, which on a 16-row array is the bus's full rate.

    Members
    -------
    command, start : the strobe `start` goes back to the command's first tile. It comes two
        cycles or more before `wanted`.
    wanted : a level. The shadow registers are free for the next tile.
    opens : that tile is a column tile's first. With `zero_points`, those are read before it.
    starting : a strobe that answers `wanted`, at most once in three cycles.
    buffer : reads the tiles. No tile starts while the drain is asking for records.
    tile : for the array, four cycles after `starting`.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            command=In(layout_of(Compute)),
            start=In(1),
            wanted=In(1),
            opens=In(1),
            starting=Out(1),
            buffer=Out(line_signature(config)),
            tile=Out(weights_signature(config)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command, buffer = self._config, self.command, self.buffer
        tile = unreset(POSITION_BITS)
        tile_end = unreset(POSITION_BITS)
        zero_points = unreset(POSITION_BITS)
        reads_left = Signal(range(config.lanes))
        reading: Any = Signal(_READ)
        arrived = staged(m, "arrived", has_arrived(buffer.written, tile_end))
        free = named(m, "free", self.wanted & arrived & (reads_left == 0) & ~buffer.rival)
        preparing = self.opens & command.zero_points & ~reading.zero_points
        m.d.comb += self.starting.eq(free & ~preparing)

        with m.If(self.start):
            skipped = Mux(command.zero_points, command.column_tiles, 0)
            first = command.weights + skipped.shift_left(exact_log2(config.zero_point_bytes))
            m.d.sync += [
                zero_points.eq(command.weights),
                tile.eq(first),
                tile_end.eq(first + config.tile_bytes),
            ]
        with m.If(self.starting):
            m.d.sync += [
                buffer.position.eq(tile),
                tile.eq(tile_end),
                tile_end.eq(tile_end + config.tile_bytes),
                reads_left.eq(config.lanes - 1),
                buffer.asking.eq(1),
                reading.eq(Cat(0, command.int8, command.int8 & command.zero_points)),
            ]
        with m.Elif(free):
            m.d.sync += [
                buffer.position.eq(zero_points),
                zero_points.eq(zero_points + config.zero_point_bytes),
                reads_left.eq(config.zero_point_reads - 1),
                buffer.asking.eq(1),
                reading.zero_points.eq(1),
            ]
        with m.Elif(reads_left != 0):
            m.d.sync += [
                buffer.position.eq(buffer.position + config.column_bytes),
                reads_left.eq(reads_left - 1),
            ]
        with m.Else():
            m.d.sync += buffer.asking.eq(0)

        self._unpack(m, delayed(m, "arriving", reading, timing.WEIGHT_READ))
        m.d.comb += self.tile.load.eq(
            delayed(m, "loading", self.starting, timing.WEIGHT_READ + 2, reset=True)
        )
        return m

    def _unpack(self, m: Module, arriving: Any) -> None:
        """Makes the weight pairs of each read. The zero points go round once with each tile."""
        config, buffer = self._config, self.buffer
        column: Value = buffer.line
        if config.column_bytes < config.line_bytes:
            place = buffer.position[exact_log2(config.column_bytes) : exact_log2(config.line_bytes)]
            place = delayed(m, "place", place, timing.WEIGHT_READ)
            column = buffer.line.word_select(place, 8 * config.column_bytes)
        held = unreset(config.zero_point_reads * len(column))
        zero_point = named(m, "zero_point", Mux(arriving.centered, held[:8], 0).as_signed())
        with m.If(history(m, "reads", buffer.asking, timing.WEIGHT_READ)[-1]):
            bytes_ = (column.word_select(row, 8) for row in range(config.rows))
            row_pairs = (weight_pair(byte, arriving.int8, zero_point) for byte in bytes_)
            pairs = staged(m, "pairs", Cat(row_pairs))
            turned = held[: 8 * config.lanes].rotate_right(8)
            m.d.sync += held.eq(Mux(arriving.zero_points, Cat(held[len(column) :], column), turned))
        m.d.comb += self.tile.weights.eq(pairs)
