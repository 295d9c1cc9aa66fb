"""The DRAIN unit: from finished sums, through the output path, to the activation buffer."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from systolith_hw import timing
from systolith_hw.buffers.activations import read_signature, write_signature
from systolith_hw.buffers.bank import address_bits
from systolith_hw.buffers.weights import line_signature
from systolith_hw.compute.results import results_signature
from systolith_hw.config import Config
from systolith_hw.control.queue import unit_signature, wait_flags
from systolith_hw.drain.output import OutputPath
from systolith_hw.drain.records import RecordFetcher, column_tile_layout, route_of
from systolith_hw.drain.scale import loan_signature
from systolith_hw.drain.totals import Totals, destination_layout, term_layout
from systolith_hw.isa import Drain, Output, Route
from systolith_hw.logic import Component, history, layout_of, named, ones_below, staged, unreset


class DrainUnit(Component):
    """Issues a group of `lanes` channels a cycle::

        command -> record fetcher -> loops over pixels -> output path -+-----------+-> bank
                                                                       +-> totals -+

    It pauses for one cycle between column tiles, and between two commands of mode QUANTIZE.
    Between other commands it waits until the last result is out. Blocks follow without a pause.

    Members
    -------
    control : the commands. One is taken as its last column tile begins, and is done when its last
        byte is written. It is illegal with more channels in a tile than the array has columns,
        and in the short form with a mode that needs an operand.
    results : the finished sums, one for each pixel of each column tile, or of each block.
    parameters : reads the weight buffer.
    operand, output : read and write the activation buffer. A refused read is tried again.
    loan : lends the scalers to the vector unit. That never delays a DRAIN.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            control=In(unit_signature(Drain)),
            results=In(results_signature(config)),
            parameters=Out(line_signature(config)),
            operand=Out(read_signature(config)),
            output=Out(write_signature(config)),
            loan=In(loan_signature(config)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, control, results = self._config, self.control, self.results
        lanes, bits = config.lanes, address_bits(config)
        m.submodules.fetcher = fetcher = RecordFetcher(config)
        m.submodules.path = path = OutputPath(config)
        m.submodules.totals = totals = Totals(config)
        connect(m, flipped(control.commands), fetcher.commands)
        connect(m, fetcher.buffer, flipped(self.parameters))
        connect(m, flipped(self.loan), path.loan)

        # The fetcher is ahead, so the loops have their own copies of the command and the tile.
        new, offered = control.commands.payload, fetcher.tiles.payload
        command = unreset(layout_of(Drain))
        tile: Any = Signal(column_tile_layout(config))
        route = Signal(Route)
        new_route = named(m, "new_route", route_of(new))
        raw = named(m, "raw", command.mode == Output.RAW)
        rescale = Signal()
        blocks = Signal()
        active = Signal()
        issuing = Signal()
        pixels_left = unreset(len(command.width))
        lines_left = unreset(len(command.height))
        last_pixel = Signal()
        last_line = Signal()
        upper = Signal()
        index = Signal(range(2 * config.block_pixels))
        pixel_ends = Signal()
        # The addresses of the column tile, the line and the pixel, for the output and the operand.
        outputs, operands = (
            [Signal(bits, name=f"{side}_{x}", reset_less=True) for x in ("tile", "line", "pixel")]
            for side in ("output", "operand")
        )

        def move(level: int, output: Any, operand: Any) -> list[Any]:
            return [
                *(address.eq(output) for address in outputs[level:]),
                *(address.eq(operand) for address in operands[level:]),
            ]

        def step(level: int, output: Any, operand: Any) -> list[Any]:
            return move(level, outputs[level] + output, operands[level] + operand)

        with m.If(issuing):
            m.d.sync += index.eq(index + 1)
        with m.If(issuing & ~pixel_ends):
            m.d.sync += upper.eq(1), pixel_ends.eq(1)
        with m.Elif(issuing):
            m.d.sync += upper.eq(0), pixel_ends.eq(tile.channels <= lanes)
            with m.If(~last_pixel):
                m.d.sync += pixels_left.eq(pixels_left - 1), last_pixel.eq(pixels_left == 2)
                m.d.sync += step(2, command.pixel_step, command.operand_pixel_step)
            with m.Elif(~last_line):
                m.d.sync += pixels_left.eq(command.width), last_pixel.eq(command.width == 1)
                m.d.sync += lines_left.eq(lines_left - 1), last_line.eq(lines_left == 2)
                m.d.sync += step(1, command.line_step, command.operand_line_step)
            with m.Else():
                output = outputs[0] + Mux(tile.closes, _bytes(tile.channels, raw), 0)
                operand = operands[0] + Mux(blocks, 1, _bytes(tile.channels, rescale))
                operand = Mux(blocks & tile.closes, command.operand_buffer, operand)
                m.d.sync += *move(0, output, operand), active.eq(0)

        busy = named(m, "busy", path.busy | totals.leaving)
        tile_ends = named(m, "tile_ends", pixel_ends & last_pixel & last_line)
        follows = Mux(offered.first, (command.mode | new.mode) == Output.QUANTIZE, ~rescale)
        # A block of few pixels would come round again before its totals were written back.
        settling = blocks & history(m, "issues", issuing, timing.REVISIT - 2)[1:].any()
        seamless = blocks & ~tile.last & (index >= timing.REVISIT - 1)
        m.d.comb += fetcher.tiles.ready.eq(
            Mux(active, seamless & tile_ends & issuing, (follows | ~busy) & ~settling)
        )
        taking = named(m, "taking", fetcher.tiles.valid & fetcher.tiles.ready)
        with m.If(taking):
            m.d.sync += [
                tile.eq(offered),
                active.eq(1),
                pixels_left.eq(new.width),
                last_pixel.eq(new.width == 1),
                lines_left.eq(new.height),
                last_line.eq(new.height == 1),
                pixel_ends.eq(offered.channels <= lanes),
                index.eq(0),
            ]
        starting = fetcher.tiles.valid & offered.first & ~active & (follows | ~busy) & ~settling
        starting = named(m, "starting", starting)
        with m.If(starting):
            m.d.sync += command.eq(new), route.eq(new_route)
            m.d.sync += rescale.eq(new_route == Route.RESCALE), blocks.eq(new_route == Route.BLOCKS)
            m.d.sync += move(0, new.buffer, new.operand_buffer)

        # The other units wait on the operand's port and on the scalers within the same cycle. So
        # whether a group is ready, and whether it needs that port, is worked out a cycle ahead.
        goes_on = taking | (active & ~(issuing & tile_ends))
        has_place = totals.room | ~Mux(taking, offered.closes, tile.closes)
        will_be_ready = named(m, "will_be_ready", goes_on & results.ahead & has_place)
        paced = Mux(starting, _has_operand(new), _has_operand(command))
        of_blocks = Mux(starting, new_route == Route.BLOCKS, blocks)
        # A pixel's factor serves both its groups.
        factored = of_blocks & Mux(starting, new.factors, command.factors)
        factored = named(m, "factored", factored & Mux(issuing, pixel_ends, ~upper))
        # An addition's passes keep their turns, so its requests are paced.
        turn = Signal(range(timing.OPERAND_PACE))
        due = Mux(route == Route.WEIGHTED, turn[: exact_log2(timing.WEIGHTED_PACE)], turn) == 0
        awaiting_turn = Signal()
        unhindered = Signal()
        with m.If(awaiting_turn | path.busy):
            m.d.sync += turn.eq(turn + 1)
        m.d.sync += [
            awaiting_turn.eq(will_be_ready & paced),
            unhindered.eq(will_be_ready & ~paced & ~factored),
            self.operand.valid.eq((awaiting_turn & due) | (will_be_ready & factored)),
        ]
        channel, records = Mux(upper, lanes, 0), fetcher.records
        multipliers = records[0].as_value().word_select(staged(m, "was_upper", upper), 16 * lanes)
        m.d.comb += [
            self.operand.bank.eq(command.operand_bank),
            self.operand.request.address.eq(operands[2] + channel),
            path.reading.eq(self.operand.valid & self.operand.ready),
            issuing.eq(unhindered | path.reading),
            results.ready.eq(issuing & pixel_ends),
            results.upper.eq(upper),
            # The records are too wide to wait for `taking`. A block's may come a cycle late.
            fetcher.swap.eq(staged(m, "took", taking) | (~active & ~(rescale & path.busy))),
            fetcher.quiet.eq(~active & ~path.busy),
            path.command.eq(command),
            path.route.eq(route),
            path.booking.eq((awaiting_turn & due) | (will_be_ready & ~paced & ~of_blocks)),
            path.issue.eq(issuing),
            path.sums.eq(results.sums),
            path.record.eq(Mux(upper, records[1], records[0])),
            path.multipliers.eq(multipliers),
            path.operand.eq(self.operand.data),
            path.tables.eq(fetcher.tables),
            totals.claiming.eq(issuing & raw & tile.closes),
            control.working.eq(active | busy),
            control.progress.eq(issuing | totals.leaving),
            control.waits.eq(wait_flags(compute=active & ~results.valid, weights=fetcher.waiting)),
        ]
        illegal = (new.tile_channels > config.columns) | (new.short & _has_operand(new))
        m.d.sync += control.illegal.eq(control.commands.valid & illegal)

        layout = {"destination": destination_layout(config), "term": term_layout(config)}
        group: Any = Signal(data.StructLayout(layout))
        count = Mux(pixel_ends, tile.channels - channel, lanes)
        m.d.comb += [
            group.destination.bank.eq(command.bank),
            group.destination.address.eq(outputs[2] + _bytes(channel, raw)),
            group.destination.count.eq(Mux(blocks & command.suspend, 0, count)),
            group.destination.last.eq(tile.last & tile_ends),
            group.term.index.eq(index),
            group.term.opens.eq(tile.opens & ~(blocks & command.resume)),
            group.term.closes.eq(tile.closes),
        ]
        self._write(m, path, totals, group)
        return m

    def _write(self, m: Module, path: OutputPath, totals: Totals, group: Any) -> None:
        """Keeps what is known of each group until the output path is done with it."""
        m.submodules.destinations = queue = SyncFIFO(width=group.shape().size, depth=16)
        leaving = data.View(group.shape(), queue.r_data)
        m.d.comb += [
            queue.w_data.eq(group),
            queue.w_en.eq(path.issue),
            queue.r_en.eq(path.done | path.summing),
            totals.summing.eq(path.summing),
            totals.term.eq(leaving.term),
            totals.destination.eq(leaving.destination),
            totals.terms.eq(path.raw),
        ]

        int32 = totals.leaving
        place: Any = Signal.like(totals.place)
        m.d.comb += place.eq(Mux(int32, totals.place.as_value(), leaving.destination.as_value()))
        done = named(m, "done", path.done | int32)
        request = Signal.like(self.output.request, reset_less=True)
        m.d.comb += self.output.request.eq(request)
        m.d.sync += [
            self.output.valid.eq(done & place.count.any()),
            self.control.done.eq(done & place.last),
        ]
        with m.If(done):
            m.d.sync += [
                self.output.bank.eq(place.bank),
                request.address.eq(place.address),
                request.mask.eq(ones_below(_bytes(place.count, int32), self._config.bank_width)),
                request.data.eq(Mux(int32, totals.values, path.results.as_value())),
            ]


def _has_operand(command: Any) -> Any:
    return command.mode >= Output.ADD


def _bytes(channels: Any, int32: Any) -> Any:
    return Mux(int32, channels.shift_left(2), channels)
