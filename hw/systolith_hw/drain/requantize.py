"""One requantizer: bias, multiplier, rounding shift, zero point, clamp and lookup table."""

from typing import Any

from amaranth import Cat, Module, Mux, signed
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from systolith_hw.config import TABLE_BYTES
from systolith_hw.drain.scale import OPERANDS, RAW_BITS, Scaler
from systolith_hw.logic import Component, delayed, staged

LIMITS = data.StructLayout({"zero_point": signed(9), "minimum": signed(8), "maximum": signed(8)})
TABLE_WRITE = data.StructLayout({"valid": 1, "index": range(TABLE_BYTES // 4), "entries": 32})


class Requantizer(Component):
    """`clamp(scaled + zero_point)` of a `Scaler`, one a cycle.

    The clamp is exact for every multiplier and shift.

    Members
    -------
    operands : the bias and the scale, at cycle 0.
    value : what is scaled, at cycle 1.
    product, scaled : the scaler's.
    limits : the zero point and the clamp, at cycle `timing.SCALE`.
    look_up : at cycle `timing.REQUANTIZE - 1`; the result is to be `table[clamped + 128]`.
    result : the int8, at cycle `timing.REQUANTIZE`.
    table : writes four entries of the lookup table while `valid`.

    It never stalls.
    """

    def __init__(self) -> None:
        super().__init__(
            operands=In(OPERANDS),
            value=In(signed(32)),
            product=Out(RAW_BITS),
            scaled=Out(signed(32)),
            limits=In(LIMITS),
            look_up=In(1),
            result=Out(signed(8)),
            table=In(TABLE_WRITE),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.scaler = scaler = Scaler()
        m.d.comb += [
            scaler.operands.eq(self.operands),
            scaler.value.eq(self.value),
            self.product.eq(scaler.product),
            self.scaled.eq(scaler.scaled),
        ]
        range_ = delayed(m, "range", Cat(scaler.huge, scaler.negative), 3)

        offset = staged(m, "offset", self.scaled[:18].as_signed() + self.limits.zero_point)
        minimum = staged(m, "minimum", self.limits.minimum)
        maximum = staged(m, "maximum", self.limits.maximum)
        below = Mux(range_[0], range_[1], offset < minimum)
        above = range_[0] | (offset > maximum)
        clamped = staged(m, "clamped", Mux(below, minimum, Mux(above, maximum, offset))[:8])

        entries: Any = memory.Memory(shape=32, depth=TABLE_BYTES // 4, init=[])
        m.submodules.entries = entries
        read, write = entries.read_port(), entries.write_port()
        plain = staged(m, "plain", clamped)
        found = Mux(self.look_up, read.data.word_select(plain[:2], 8), plain)
        m.d.comb += [
            write.en.eq(self.table.valid),
            write.addr.eq(self.table.index),
            write.data.eq(self.table.entries),
            read.addr.eq(Cat(clamped[2:7], ~clamped[7])),
            self.result.eq(staged(m, "found", found)),
        ]
        return m
