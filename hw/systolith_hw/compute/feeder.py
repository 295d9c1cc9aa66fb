"""Walks the inner loops of a COMPUTE command, and reads one window a cycle."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw import timing
from systolith_hw.buffers.activations import feeder_signature
from systolith_hw.compute.tiles import tile_layout
from systolith_hw.compute.window import reads_signature
from systolith_hw.config import Config
from systolith_hw.isa import Compute
from systolith_hw.logic import Component, layout_of, named, unreset


class Feeder(Component):
    """Sends each pixel of the block past each weight tile, with no gap between tiles.

    It copies the command with each tile, so the next command is prepared during the last one.
    It stalls when the bank is busy or the result queue is full. A depthwise filter needs its
    line without gaps, so there it stalls only between lines.

    Members
    -------
    tiles, command : a stream of tiles whose weights are on their way, and their command.
    bank : reads the inputs.
    reads : what it reads, for the window.
    released : the entries of the result queue that have come free.
    active : a level; a tile is under way.
    issuing : a strobe; a vector is read.
    finished : a strobe, a cycle after a command's last read.
    marked : that command's `mark`, from `finished` until a cycle after the next tile is taken.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            tiles=In(stream.Signature(tile_layout(config))),
            command=In(layout_of(Compute)),
            bank=Out(feeder_signature(config)),
            reads=Out(reads_signature(config)),
            released=In(2),
            active=Out(1),
            issuing=Out(1),
            finished=Out(1),
            marked=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, bank, reads, offered = self._config, self.bank, self.reads, self.tiles.payload
        command = unreset(layout_of(Compute))
        tile = unreset(tile_layout(config))
        address = Signal.like(tile.address, reset_less=True)
        line_address = Signal.like(address)
        # Each counts what is left after the current one.
        pixels = unreset(len(command.width))
        lines = unreset(len(command.height) + 1)
        extra_pixels = Signal.like(tile.extra_pixels)
        # How far it is to the next pixel, and to the next line, that ends a window to keep.
        skip_x = Signal.like(command.keep_x)
        skip_y = Signal.like(command.keep_y)
        beyond_block = Signal()
        line_ends = Signal()
        last_line = Signal()
        ends_sum = Signal()
        taking = Signal()

        kept_line = named(m, "kept_line", skip_y == reads.both)
        room = self._room(m, command, taking, reads.wave.valid & ends_sum)
        # In a bank of one vector's width, the line below is a second segment.
        below: Value = Const(0)
        if config.read_width == config.bank_width:
            half = config.bank_width // 2
            below = Cat(reads.both, 0).replicate(half).shift_left(2 * half)
        m.d.comb += [
            bank.valid.eq(self.active & (bank.locked | room | ~ends_sum)),
            bank.bank.eq(command.bank),
            bank.request.address.eq(address),
            bank.request.segments.eq(tile.segments.as_value() | below),
            self.issuing.eq(bank.valid & bank.ready),
            reads.command.eq(command),
            reads.segments.eq(tile.segments),
            reads.buffering.eq(self.issuing & command.depthwise),
            reads.data.eq(bank.data),
            reads.wave.valid.eq(self.issuing & ~beyond_block & (skip_x == 0) & kept_line),
            reads.wave.first.eq(tile.first & ~command.resume),
            reads.wave.last.eq(ends_sum),
            *(reads.wave[name].eq(command[name]) for name in ("depthwise", "int8", "maximum")),
        ]

        def begin_line(command: Any, tile: Any, y: Any, start: Any, left: Any, skip: Any) -> None:
            left, skip = left[: len(lines)], skip[: len(skip_y)]
            both = command.two_lines & (skip != 0)
            m.d.sync += [
                reads.x.eq(tile.x),
                reads.y.eq(y),
                reads.pixel.eq(0),
                reads.both.eq(both),
                address.eq(start),
                line_address.eq(start),
                pixels.eq(command.width - 1),
                extra_pixels.eq(tile.extra_pixels),
                beyond_block.eq(0),
                line_ends.eq((command.width == 1) & ~command.depthwise),
                lines.eq(left),
                last_line.eq((left == 0) | (both & (left == 1))),
                skip_x.eq(0),
                skip_y.eq(skip),
                bank.locked.eq(0),
            ]

        with m.If(self.issuing & ~line_ends):
            m.d.sync += [
                reads.x.eq(reads.x + command.x_step),
                address.eq(address + command.x_step),
                reads.pixel.eq(reads.pixel + command.depthwise),
                skip_x.eq(Mux(skip_x == 0, command.keep_x, skip_x) - 1),
                bank.locked.eq(command.depthwise),
            ]
            with m.If(pixels != 0):
                m.d.sync += pixels.eq(pixels - 1), line_ends.eq((pixels == 1) & ~command.depthwise)
            with m.Else():
                m.d.sync += [
                    beyond_block.eq(1),
                    extra_pixels.eq(extra_pixels - 1),
                    line_ends.eq(extra_pixels == 1),
                ]
        with m.Elif(self.issuing):
            step, count = command.y_step << reads.both, Cat(~reads.both, reads.both)
            skip = Mux(kept_line, command.keep_y - 1, skip_y - count)
            begin_line(command, tile, reads.y + step, line_address + step, lines - count, skip)
            m.d.sync += self.active.eq(~last_line)

        # A block of a few pixels would come round again before its sums were written back.
        hold = Signal(timing.REVISIT - 1)
        with m.If(reads.wave.valid | ~self.active):
            m.d.sync += hold.eq(hold[1:])
        tile_ends = named(m, "tile_ends", self.issuing & line_ends & last_line)
        m.d.comb += [
            self.tiles.ready.eq((tile_ends | ~self.active) & ~hold[0]),
            taking.eq(self.tiles.valid & self.tiles.ready),
        ]
        word_skip = Signal.like(bank.request.skip, reset_less=True)
        with m.If(taking):
            new, extra_lines = self.command, offered.extra_lines
            left = new.height + extra_lines - 1
            begin_line(new, offered, offered.y, offered.address, left, extra_lines)
            pitch = Mux(new.two_lines, new.y_step, new.y_tap_step - new.run)
            m.d.sync += [
                command.eq(new),
                tile.eq(offered),
                word_skip.eq(pitch[exact_log2(config.bank_width) :]),
                ends_sum.eq(offered.last & ~new.suspend),
                hold.eq(-1),
                self.active.eq(1),
            ]
        swapping = Signal()
        m.d.comb += reads.wave.swap.eq(swapping), bank.request.skip.eq(word_skip)
        m.d.sync += [
            swapping.eq(taking),
            self.finished.eq(tile_ends & tile.final),
            self.marked.eq(command.mark),
        ]
        return m

    def _room(self, m: Module, command: Any, taking: Value, claiming: Value) -> Signal:
        """Whether the result queue has entries for the next pixel, or for a depthwise line."""
        entries = 2 * self._config.accumulator_depth
        free = Signal(range(entries + 1), init=entries)
        refilled = named(m, "refilled", free + self.released)
        m.d.sync += free.eq(Mux(claiming, refilled - Mux(command.int8, 1, 2), refilled))

        def enough(command: Any) -> Value:
            # The margin covers the pixel that this register is behind by.
            pixels = Mux(command.depthwise, command.width, 1)
            return Mux(command.int8, free > pixels + 1, free > Cat(1, pixels))

        room = Signal()
        m.d.sync += room.eq(Mux(taking, enough(self.command), enough(command)))
        return room
