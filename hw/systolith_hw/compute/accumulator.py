"""The int32 accumulators."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.compute.array import outputs_signature
from systolith_hw.compute.results import finished_signature
from systolith_hw.config import Config
from systolith_hw.logic import Component, delayed, staged


class Accumulator(Component):
    """Adds each wave to its pixel's sums, one wave a cycle. Sums wrap at 32 bits.

    A wave with `swap` is the block's first pixel. Nothing here stalls or forwards, so the feeder
    must leave `timing.REVISIT` cycles between the terms of one pixel.

    Members
    -------
    terms : from the array. With `int8`, term n is `16 * high[n] + low[n]`.
    finished : a pixel's sums, three cycles after their last term. They are not written back.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            terms=In(outputs_signature(config)), finished=Out(finished_signature(config))
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lanes, depth = self._config.lanes, self._config.accumulator_depth
        layout = data.ArrayLayout(signed(32), 2 * lanes)
        wave, sums = self.terms.wave, self.terms.sums
        partial: Any = memory.Memory(shape=layout, depth=depth, init=[])
        m.submodules.partial = partial
        read, write = partial.read_port(), partial.write_port()

        waves = [wave]
        for stage in range(1, timing.REVISIT):
            waves.append(delayed(m, f"wave_{stage}", waves[-1], 1, reset=True))
        following = Signal(range(depth))
        m.d.comb += read.addr.eq(Mux(wave.swap, 0, following)), read.en.eq(wave.valid)
        m.d.sync += following.eq(read.addr + wave.valid)

        columns = [Column(bits=len(sums[0])) for _ in range(2 * lanes)]
        for index, column in enumerate(columns):
            m.submodules[f"column_{index}"] = column
            m.d.comb += [
                column.low.eq(sums[index]),
                column.high.eq(sums[lanes + index] if index < lanes else 0),
                column.partial.eq(read.data[index]),
                column.int8.eq(wave.int8),
                column.first.eq(Cat(waves[1].first, waves[2].first)),
                column.maximum.eq(waves[2].maximum),
            ]

        m.d.comb += [
            write.addr.eq(delayed(m, "pixel", read.addr, 3)),
            write.data.eq(Cat(column.total for column in columns)),
            write.en.eq(waves[3].valid & ~waves[3].last),
            self.finished.sums.eq(write.data),
            self.finished.int8.eq(waves[3].int8),
            self.finished.valid.eq(waves[3].valid & waves[3].last),
        ]
        return m


class Column(Component):
    """One sum's adder, or with `maximum` its comparator of int8 values.

    Members
    -------
    low, high, int8 : the term, at cycle 0.
    partial : the sum so far, at cycle 1.
    first : the sum starts here. Bit 0 comes at cycle 1, and bit 1 at cycle 2.
    maximum : at cycle 2.
    total : at cycle 3.
    """

    def __init__(self, *, bits: int) -> None:
        super().__init__(
            low=In(signed(bits)),
            high=In(signed(bits)),
            int8=In(1),
            partial=In(signed(32)),
            first=In(2),
            maximum=In(1),
            total=Out(32),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        joined = staged(m, "joined", self.low + Mux(self.int8, self.high, 0).shift_left(4))
        term = staged(m, "term", joined)
        before = staged(m, "before", Mux(self.first[0], 0, self.partial))
        old, new = before[:8].as_signed(), term[:8].as_signed()
        larger = Mux(self.first[1] | (new > old), new, old)
        m.d.comb += self.total.eq(staged(m, "added", Mux(self.maximum, larger, before + term)[:32]))
        return m
