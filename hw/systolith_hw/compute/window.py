"""Makes what the feeder read into the array's input: padding, and the depthwise line buffers."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Value
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.compute.array import WAVE, delayed_wave, inputs_signature
from systolith_hw.compute.tiles import COORDINATE
from systolith_hw.config import Config
from systolith_hw.isa import COORDINATE_BITS, Compute
from systolith_hw.logic import (
    Component,
    delayed,
    history,
    layout_of,
    multiples,
    named,
    ones_below,
    staged,
)


def reads_signature(config: Config) -> wiring.Signature:
    """What the feeder reads in this cycle.

    command, wave : the command that it reads for, and what goes through the array with it.
    x, y, segments : the place in the image, and the kernel row of each byte, counted from `y`.
    buffering, pixel : a strobe for each depthwise read, and its place in the line.
    both : it also reads the line below.
    data : the bytes, `timing.BANK_READ` cycles later.
    """
    return wiring.Signature(
        {
            "command": Out(layout_of(Compute)),
            "wave": Out(WAVE),
            "x": Out(COORDINATE),
            "y": Out(COORDINATE),
            "segments": Out(data.ArrayLayout(2, config.rows)),
            "buffering": Out(1),
            "pixel": Out(range(config.line_pixels)),
            "both": Out(1),
            "data": Out(8 * config.read_width),
        }
    )


class Window(Component):
    """Replaces each byte that lies outside the image with the padding value.

    In depthwise mode it keeps the last lines, so that the feeder reads each pixel only once.

    Members
    -------
    reads : one a cycle, without stalls.
    vectors : the padded bytes, `timing.WINDOW` cycles later.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(reads=In(reads_signature(config)), vectors=Out(inputs_signature(config)))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, reads, vectors = self._config, self.reads, self.vectors
        padding = delayed(m, "padding", reads.command.padding, timing.BANK_READ).as_unsigned()

        def padded(name: str, bytes_: Value, inside: Value) -> Value:
            inside = delayed(m, f"{name}_inside", inside, timing.BANK_READ - 2)
            return Cat(Mux(bit, bytes_.word_select(n, 8), padding) for n, bit in enumerate(inside))

        inside, inside_below = self._inside(m)
        vector = staged(m, "vector", padded("vector", reads.data, inside))
        below = padded("below", reads.data[4 * config.read_width :], inside_below)
        both = history(m, "pairs", reads.both, timing.WINDOW)
        with m.If(both[timing.BANK_READ]):
            below = staged(m, "below", below)

        line_bits = 8 * config.lanes
        lines: Any = memory.Memory(
            shape=line_bits * (config.window_rows - 1), depth=config.line_pixels, init=[]
        )
        m.submodules.lines = lines
        read, write = lines.read_port(), lines.write_port()
        buffering = history(m, "buffered", reads.buffering, timing.WINDOW)
        known = Cat(read.data, vector[:line_bits], below)
        m.d.comb += [
            vectors.wave.eq(delayed_wave(m, "entering", reads.wave, timing.WINDOW)),
            vectors.vector.eq(vector),
            vectors.taps.eq(Mux(both[-1], known[line_bits:], known[:-line_bits])),
            read.addr.eq(delayed(m, "read_pixel", reads.pixel, timing.WINDOW - 1)),
            read.en.eq(buffering[-2]),
            write.addr.eq(staged(m, "write_pixel", read.addr)),
            write.data.eq(vectors.taps.as_value()[line_bits:]),
            write.en.eq(buffering[-1]),
        ]
        return m

    def _inside(self, m: Module) -> tuple[Value, Value]:
        """A bit for each byte within the image, two cycles later: of the vector, and below it."""
        config, reads, command = self._config, self.reads, self.reads.command
        width = max(config.rows, config.lanes)
        x_limit = staged(m, "x_limit", command.x_limit)
        y_limit = staged(m, "y_limit", command.y_limit)

        def clamped(value: Value) -> Value:
            return Mux(value[-1], 0, Mux(value > width, width, value))[: width.bit_length()]

        def within(name: str, offset: Value) -> Value:
            # As an unsigned number, a negative y is beyond every limit.
            y = staged(m, f"y_{name}", (reads.y + offset)[:COORDINATE_BITS])
            return staged(m, f"within_{name}", y < y_limit)

        runs, row_steps = multiples(command.run), multiples(command.y_tap_step)
        across, masks = [], []
        for segment in range(config.packed_rows):
            begin = staged(m, f"begin_{segment}", runs[segment] - reads.x)
            low = staged(m, f"low_{segment}", clamped(begin))
            high = staged(m, f"high_{segment}", clamped(begin + x_limit))
            mask = ones_below(high, width) & ~ones_below(low, width)
            across.append(named(m, f"across_{segment}", mask))
            masks.append(Mux(within(str(segment), row_steps[segment]), across[-1], 0))

        segments = delayed(m, "late_segments", reads.segments, 2)
        bits = [Array(mask[n] for mask in masks)[segments[n]] for n in range(config.rows)]
        below = Mux(within("below", command.y_step), across[0][: config.lanes], 0)
        return Cat(*bits, masks[0][config.rows :]), below
