"""Reduces each row's results to one value."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from systolith_hw.config import Config
from systolith_hw.instructions import Reduce
from systolith_hw.isa import Vector
from systolith_hw.logic import Component, delayed, history, layout_of, staged, unreset
from systolith_hw.vector import floats
from systolith_hw.vector.beats import ENDS, last_lane


class Reducer(Component):
    """A tree across the lanes, then an accumulator. It takes a vector a cycle, without stalls.

    Every maximum is one of int32, after each value is turned into one that sorts in the same way.

    Members
    -------
    command : steady until its last row is through.
    valid, values, ends : a strobe and its vector.
    done, result, final : a strobe for each row, `log2(vector_lanes) + 2` cycles after its last
        vector, with its reduction and whether it is the command's last.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            command=In(layout_of(Vector)),
            valid=In(1),
            values=In(32).array(config.vector_lanes),
            ends=In(ENDS),
            done=Out(1),
            result=Out(32),
            final=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, reduce = self._config, self.command.reduce
        sums = staged(m, "sums", reduce == Reduce.SUM)
        in_float = staged(m, "in_float", reduce == Reduce.FLOAT_MAXIMUM)
        unsigned = staged(m, "of_magnitudes", reduce == Reduce.MAGNITUDE)
        last = staged(m, "last_lane", last_lane(config, self.command))
        neutral = Cat(Const(0, 31), ~sums)
        levels = config.vector_lanes.bit_length()
        valid = history(m, "vectors", self.valid & reduce.any(), levels)

        def joined(one: Value, other: Value) -> Value:
            larger = Mux(one.as_signed() < other.as_signed(), other, one)
            return Mux(sums, (one + other)[:32], larger)

        level = []
        for lane, value in enumerate(self.values):
            ranked = Mux(floats.is_nan(value), floats.NAN, floats.rank_of(value))
            key = Mux(in_float, ranked, Cat(value[:31], value[31] & ~unsigned))
            key = Mux(self.ends.row & (lane > last), neutral, key) if lane else key
            with m.If(valid[0]):
                level.append(staged(m, f"key_{lane}", key))
        for depth in range(1, levels):
            with m.If(valid[depth]):
                pairs = enumerate(zip(level[::2], level[1::2], strict=True))
                level = [staged(m, f"node_{depth}_{n}", joined(*pair)) for n, pair in pairs]

        ends = delayed(m, "late_ends", self.ends, levels)
        total = unreset(32)
        within_row = Signal()
        with m.If(valid[-1]):
            m.d.sync += total.eq(Mux(within_row, joined(total, level[0]), level[0]))
            m.d.sync += within_row.eq(~ends.row), self.final.eq(ends.command)
        m.d.sync += self.done.eq(valid[-1] & ends.row)
        m.d.comb += self.result.eq(Mux(in_float, floats.rank_of(total), total))
        return m
