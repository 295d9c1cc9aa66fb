"""Walks the outer loops of a COMPUTE command, one weight tile at a time."""

from typing import Any

from amaranth import Array, Module, Mux, Signal, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out

from systolith_hw.buffers.bank import address_bits
from systolith_hw.config import Config
from systolith_hw.isa import COORDINATE_BITS, Compute
from systolith_hw.logic import Component, layout_of, multiples, named, staged, unreset

COORDINATE = signed(COORDINATE_BITS)


def tile_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "x": COORDINATE,  # of the block's first pixel, for this tile's first row
            "y": COORDINATE,
            "address": address_bits(config),
            "segments": data.ArrayLayout(2, config.rows),  # each row's kernel row, from `y`
            "extra_pixels": range(config.window_columns),  # depthwise: to finish a line's windows
            "extra_lines": range(config.window_rows),  # depthwise: to fill the line buffers
            "first": 1,  # of a sum: its column tile's, or with `blocks` its run's
            "last": 1,
            "opens": 1,  # its column tile
            "final": 1,  # of the command
        }
    )


class TileWalker(Component):
    """Cuts each kernel position's run of bytes into tiles of `rows` bytes.

    With `pack`, a tile that reaches the end of a run goes on into the next kernel row, up to
    `packed_rows` of them. In depthwise mode a tile is a rectangle of taps.

    Members
    -------
    command, start : the strobe `start` begins a walk; `command` stays steady until its end.
    tiles : a stream. A tile is offered three cycles after `start`, or after the one before was
        taken. The loader relies on that gap to stay behind the swap.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            command=In(layout_of(Compute)),
            start=In(1),
            tiles=Out(stream.Signature(tile_layout(config))),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command, tile = self._config, self.command, self.tiles.payload
        rows, depthwise = config.rows, command.depthwise
        tiles_left = unreset(len(command.column_tiles))
        rows_left = unreset(len(command.kernel_height))
        columns_left = unreset(len(command.kernel_width))
        offset = Signal.like(command.run)
        tile_x = unreset(COORDINATE)
        tap_x = unreset(COORDINATE)
        tap_y = unreset(COORDINATE)
        first = Signal()
        opens = Signal()
        preparing = Signal(2)

        def limited(value: Any, most: int) -> Any:
            return Mux(value > most, most, value)[: most.bit_length()]

        # First cycle: where, among the array's rows, the current run ends.
        remainder = staged(m, "remainder", limited((command.run - offset).as_unsigned(), rows + 1))
        run = staged(m, "run", limited(command.run, rows + 1))
        x = staged(m, "x", (tap_x + offset)[:COORDINATE_BITS])
        line_address = staged(m, "line_address", (command.buffer + tap_y)[: len(tile.address)])

        # Second cycle: the runs that end within this tile, and the kernel row of each array row.
        strides = multiples(run)[: config.packed_rows]
        ends = [named(m, f"end_{n}", remainder + stride) for n, stride in enumerate(strides)]
        finished = Signal(range(config.packed_rows + 1))
        next_offset = Signal(range(rows))
        segments = Signal.like(tile.segments)
        with m.If(preparing[1]):
            m.d.sync += finished.eq(0), next_offset.eq(0), segments.eq(0), self.tiles.valid.eq(1)
            for n, end in enumerate(ends):
                with m.If((end <= rows) & (command.pack | (n == 0))):
                    goes_on = command.pack & (n + 1 < len(ends))
                    m.d.sync += finished.eq(n + 1), next_offset.eq(Mux(goes_on, rows - end, 0))
            for segment, end in enumerate(ends[:-1], 1):
                for row in range(segment, rows):
                    with m.If(command.pack & (end <= row)):
                        m.d.sync += segments[row].eq(segment)

        column_step = Mux(depthwise, config.window_columns, 1)
        row_step = named(m, "row_step", Mux(depthwise, config.window_rows, finished))
        last_column = staged(m, "last_column", columns_left <= column_step)
        last_tile = staged(m, "last_tile", tiles_left == 1)
        few_rows = staged(m, "few_rows", limited(rows_left, 7))
        extra_pixels = Mux(columns_left == 1, 1, limited(columns_left, config.window_columns) - 1)
        extra_lines = limited(rows_left, config.window_rows) - 1
        closes = named(m, "closes", (finished != 0) & last_column & (few_rows <= row_step))
        m.d.comb += [
            tile.x.eq(x),
            tile.y.eq(tap_y),
            tile.address.eq(staged(m, "address", line_address + x)),
            tile.segments.eq(segments),
            # A line buffer cannot be read in the cycle after its write, so a line has two pixels.
            tile.extra_pixels.eq(staged(m, "extra_pixels", extra_pixels)),
            tile.extra_lines.eq(staged(m, "extra_lines", Mux(depthwise, extra_lines, 0))),
            tile.first.eq(first),
            tile.last.eq(closes | (command.blocks & (finished != 0))),
            tile.opens.eq(opens),
            tile.final.eq(closes & last_tile),
        ]

        def begin_column_tile(left: Any, x: Any) -> list[Any]:
            return [
                tiles_left.eq(left),
                tile_x.eq(x),
                tap_x.eq(x),
                tap_y.eq(command.y),
                rows_left.eq(command.kernel_height),
                columns_left.eq(command.kernel_width),
                offset.eq(0),
                first.eq(1),
                opens.eq(1),
            ]

        steps = multiples(command.y_tap_step)
        steps[3] = staged(m, "three_rows", steps[3])
        row_steps = Array(steps[: len(ends) + 1])
        taken = self.tiles.valid & self.tiles.ready
        with m.If(self.start):
            m.d.sync += begin_column_tile(command.column_tiles, command.x)
        with m.Elif(taken):
            m.d.sync += first.eq(tile.last), opens.eq(0)
            m.d.sync += offset.eq(next_offset), self.tiles.valid.eq(0)
            with m.If(finished == 0):
                m.d.sync += offset.eq(offset + rows)
            with m.Elif(~last_column):
                m.d.sync += [
                    columns_left.eq(columns_left - column_step),
                    tap_x.eq(tap_x + command.x_tap_step),
                ]
            with m.Elif(~closes):
                m.d.sync += [
                    columns_left.eq(command.kernel_width),
                    tap_x.eq(tile_x),
                    rows_left.eq(rows_left - row_step),
                    tap_y.eq(tap_y + row_steps[finished]),
                ]
            with m.Else():
                m.d.sync += begin_column_tile(tiles_left - 1, tile_x + command.tile_step)

        m.d.sync += preparing.eq(preparing.shift_left(1) | self.start | (taken & ~tile.final))
        return m
