"""The DRAIN unit: from finished sums, through the output path, to the activation buffer."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal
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
from systolith_hw.drain.records import RecordFetcher, column_tile_layout
from systolith_hw.drain.scale import loan_signature
from systolith_hw.isa import Drain, Output
from systolith_hw.logic import Component, layout_of, named, ones_below


class DrainUnit(Component):
    """Issues a group of channels a cycle: `lanes` of them, or `int32_lanes` of raw output::

        command -> record fetcher -> loops over pixels -> output path -> activation buffer

    It pauses for one cycle between column tiles, and between two commands of mode QUANTIZE.
    Between other commands it waits until the output path is empty.

    Members
    -------
    control : the commands. One is taken as its last column tile begins, and is done when its last
        byte is written. It is illegal with more channels in a tile than the array has columns,
        and in the short form with a mode that needs an operand.
    results : the finished sums, one for each pixel of each column tile.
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
        connect(m, flipped(control.commands), fetcher.commands)
        connect(m, fetcher.buffer, flipped(self.parameters))
        connect(m, flipped(self.loan), path.loan)

        # The fetcher is ahead, so the loops have their own copies of the command and the tile.
        new, offered = control.commands.payload, fetcher.tiles.payload
        command: Any = Signal(layout_of(Drain), reset_less=True)
        tile: Any = Signal(column_tile_layout(config))
        raw, rescale = (
            named(m, mode.name.lower(), command.mode == mode)
            for mode in (Output.RAW, Output.RESCALE)
        )

        def group_of(command: Any) -> Any:
            return Mux(command.mode == Output.RAW, config.int32_lanes, lanes)

        group = named(m, "group", group_of(command))
        active = Signal()
        issuing = Signal()
        pixels_left = Signal.like(command.width)
        lines_left = Signal.like(command.height)
        channel = Signal(range(2 * lanes))
        pixel_ends = Signal()
        # The addresses of the column tile, the line and the pixel, for the output and the operand.
        outputs = [Signal(bits, name=f"output_{level}") for level in ("tile", "line", "pixel")]
        operands = [Signal(bits, name=f"operand_{level}") for level in ("tile", "line", "pixel")]

        def move(level: int, output: Any, operand: Any) -> list[Any]:
            return [
                *(address.eq(output) for address in outputs[level:]),
                *(address.eq(operand) for address in operands[level:]),
            ]

        def step(level: int, output: Any, operand: Any) -> list[Any]:
            return move(level, outputs[level] + output, operands[level] + operand)

        follows = Mux(offered.first, (command.mode | new.mode) == Output.QUANTIZE, ~rescale)
        m.d.comb += fetcher.tiles.ready.eq(~active & (follows | ~path.busy))
        with m.If(fetcher.tiles.valid & fetcher.tiles.ready):
            m.d.sync += [
                command.eq(new),
                tile.eq(offered),
                active.eq(1),
                pixels_left.eq(new.width),
                lines_left.eq(new.height),
                pixel_ends.eq(offered.channels <= group_of(new)),
            ]
            with m.If(offered.first):
                m.d.sync += move(0, new.buffer, new.operand_buffer)

        with m.If(issuing & ~pixel_ends):
            m.d.sync += channel.eq(channel + group)
            m.d.sync += pixel_ends.eq(tile.channels <= channel + group.shift_left(1))
        with m.Elif(issuing):
            m.d.sync += channel.eq(0), pixel_ends.eq(tile.channels <= group)
            with m.If(pixels_left != 1):
                m.d.sync += pixels_left.eq(pixels_left - 1)
                m.d.sync += step(2, command.pixel_step, command.operand_pixel_step)
            with m.Elif(lines_left != 1):
                m.d.sync += pixels_left.eq(command.width), lines_left.eq(lines_left - 1)
                m.d.sync += step(1, command.line_step, command.operand_line_step)
            with m.Else():
                m.d.sync += step(0, _bytes(tile.channels, raw), _bytes(tile.channels, rescale))
                m.d.sync += active.eq(0)

        # A registered request keeps the result queue out of the path through the bank's arbiter.
        turn = Signal(range(timing.OPERAND_PACE))
        ready, paced = active & results.valid, _has_operand(command)
        m.d.sync += turn.eq(turn + 1), self.operand.valid.eq(ready & paced & (turn == 0))
        upper, records = named(m, "upper", channel >= lanes), fetcher.records
        m.d.comb += [
            issuing.eq(Mux(paced, self.operand.valid & self.operand.ready, ready)),
            self.operand.bank.eq(command.operand_bank),
            self.operand.request.address.eq(operands[2] + channel),
            results.ready.eq(issuing & pixel_ends),
            results.upper.eq(upper),
            fetcher.quiet.eq(~active & ~path.busy),
            path.command.eq(command),
            path.wake.eq(results.valid),
            path.issue.eq(issuing),
            path.sums.eq(results.sums),
            path.record.eq(Mux(upper, records[1], records[0])),
            path.operand.eq(self.operand.data),
            path.table.eq(fetcher.table),
            control.working.eq(active | path.busy),
            control.progress.eq(issuing),
            control.waits.eq(wait_flags(compute=active & ~results.valid, weights=fetcher.waiting)),
        ]
        illegal = (new.tile_channels > config.columns) | (new.short & _has_operand(new))
        m.d.sync += control.illegal.eq(control.commands.valid & illegal)

        left = tile.channels - channel
        self._write(
            m,
            path,
            raw,
            bank=command.bank,
            address=outputs[2] + _bytes(channel, raw),
            count=Mux(left < group, left, group),
            channel=channel,
            last=tile.last & pixel_ends & (pixels_left == 1) & (lines_left == 1),
        )
        return m

    def _write(self, m: Module, path: OutputPath, raw: Any, **destination: Any) -> None:
        """Keeps each group's destination until the output path is done with it."""
        config = self._config
        lanes, words = config.lanes, config.int32_lanes
        layout = data.StructLayout(
            {
                "bank": 1,
                "address": address_bits(config),
                "count": range(lanes + 1),
                "channel": range(2 * lanes),
                "last": 1,  # of its command
            }
        )
        m.submodules.destinations = queue = SyncFIFO(width=layout.size, depth=16)
        entering, leaving = data.View(layout, queue.w_data), data.View(layout, queue.r_data)
        m.d.comb += [entering[name].eq(value) for name, value in destination.items()]
        m.d.comb += queue.w_en.eq(path.issue), queue.r_en.eq(path.done)

        groups = [Cat(path.raw[n + k] for k in range(words)) for n in range(0, lanes, words)]
        wide = Array(groups * 2)[leaving.channel[exact_log2(words) :]]
        request = Signal.like(self.output.request, reset_less=True)
        m.d.comb += self.output.request.eq(request)
        m.d.sync += self.output.valid.eq(path.done), self.control.done.eq(path.done & leaving.last)
        with m.If(path.done):
            m.d.sync += [
                self.output.bank.eq(leaving.bank),
                request.address.eq(leaving.address),
                request.mask.eq(ones_below(_bytes(leaving.count, raw), config.bank_width)),
                request.data.eq(Mux(raw, wide, path.results.as_value())),
            ]


def _has_operand(command: Any) -> Any:
    return command.mode >= Output.ADD


def _bytes(channels: Any, int32: Any) -> Any:
    return Mux(int32, channels.shift_left(2), channels)
