"""The weight buffer: a window on the stream of weights and parameters."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw.bus.bursts import BEATS
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.isa import POSITION_BITS
from systolith_hw.logic import Component, named, staged


def has_arrived(written: Value, end: Value) -> Value:
    """Whether the stream has reached `end`, given that positions wrap."""
    return ~(written - end)[POSITION_BITS - 1]


def line_signature(config: Config) -> wiring.Signature:
    """A reader of the weight buffer.

    asking, position : it wants the line that holds this position in the stream.
    line : that line, `timing.WEIGHT_READ` cycles later.
    yielding : a level from the records' reader; after that line, the tiles may go first.
    rival : a level; the other reader is asking, and is not being served and yielding.
    written : the bytes that have been appended to the stream so far.
    """
    return wiring.Signature(
        {
            "asking": Out(1),
            "position": Out(POSITION_BITS),
            "yielding": Out(1),
            "line": In(8 * config.line_bytes),
            "rival": In(1),
            "written": In(POSITION_BITS),
        }
    )


class WeightBuffer(Component):
    """A ring in which a byte's address is its position in the stream, modulo the ring's size.

    Readers compare positions with `written`, so a tile is used as soon as it is there, without
    waiting for the rest of its transfer. It appends a beat and reads a line in each cycle.

    Members
    -------
    beats : what is appended to the stream.
    tiles, records : the readers, in order of priority.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            beats=In(BEATS), tiles=In(line_signature(config)), records=In(line_signature(config))
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        line_bytes = self._config.line_bytes
        beat_bits, line_bits = exact_log2(BUS_BYTES), exact_log2(line_bytes)
        beats = Signal(POSITION_BITS - beat_bits)
        written = named(m, "written", beats.shift_left(beat_bits))
        m.d.sync += beats.eq(beats + self.beats.valid)

        position = Mux(self.tiles.asking, self.tiles.position, self.records.position)
        parts, count = [], line_bytes // BUS_BYTES
        writing = Signal(count)
        m.d.comb += writing.bit_select(written[beat_bits:line_bits], 1).eq(self.beats.valid)
        for part in range(count):
            depth = self._config.weight_bytes // line_bytes
            ram: Any = memory.Memory(shape=8 * BUS_BYTES, depth=depth, init=[])
            m.submodules[f"part_{part}"] = ram
            read, write = ram.read_port(), ram.write_port()
            m.d.comb += [
                write.addr.eq(written[line_bits:]),
                write.data.eq(self.beats.payload),
                write.en.eq(writing[part]),
                read.addr.eq(position[line_bits:]),
                read.en.eq(self.tiles.asking | self.records.asking),
            ]
            parts.append(read.data)
        line = staged(m, "fetched", Cat(parts))
        tiles, records = self.tiles, self.records
        m.d.comb += [
            *(reader.line.eq(line) for reader in (tiles, records)),
            *(reader.written.eq(written) for reader in (tiles, records)),
            records.rival.eq(tiles.asking),
            tiles.rival.eq(records.asking & (tiles.asking | ~records.yielding)),
        ]
        return m
