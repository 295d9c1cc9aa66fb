"""One lane of the vector unit: its registers, its table and its arithmetic."""

from typing import Any

from amaranth import Module, Mux, Value
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.drain.scale import RAW_BITS
from systolith_hw.instructions import TABLE_ENTRIES, LookUp
from systolith_hw.logic import Component, delayed, staged
from systolith_hw.vector.beats import REGISTER_WORDS
from systolith_hw.vector.combine import Combiner
from systolith_hw.vector.finish import CLAMP, Finisher
from systolith_hw.vector.multiply import Factors, Product

SOURCE = data.StructLayout({"is_register": 1, "is_vector": 1, "common": 32})
"""Where an operand comes from. `common` is the scalar or the constant, the same for all lanes."""

CONTROLS = wiring.Signature(
    {
        "advance": Out(1),
        "dividing": Out(1),
        "addresses": Out(range(REGISTER_WORDS)).array(3),
        "sources": Out(SOURCE).array(3),
        "multiply": Out(2),
        "table_offset": Out(8),
        "look_up": Out(3),
        "combine": Out(4),
        "in_float": Out(1),
        "finish": Out(2),
        "limits": Out(CLAMP),
        "writing": Out(1),
        "result_address": Out(range(REGISTER_WORDS)),
        "table_writing": Out(1),
        "table_index": Out(range(TABLE_ENTRIES)),
    }
)
"""What all lanes share. Each of an instruction's fields comes in the cycle that uses it."""


class Lane(Component):
    """An element a cycle. Its front stands still unless `advance`, and the rest never stalls::

        cycle  0   read three registers       front
               1   choose a, b and c          front
               2   unpack the factors         front
               3   into the scaler, or divide front
               9   look c up
              11   combine
              16   finish
              19   write the result

    Members
    -------
    controls : see `CONTROLS`.
    element : the vector operand, at cycle 1.
    table_entry : what is written to the table while `controls.table_writing`.
    left, right : for the scaler, at cycle 3.
    raw, scaled : from the scaler.
    result : at cycle `timing.VECTOR_RESULT`.
    """

    def __init__(self) -> None:
        super().__init__(
            controls=In(CONTROLS),
            element=In(32),
            table_entry=In(32),
            left=Out(32),
            right=Out(32),
            raw=In(RAW_BITS),
            scaled=In(32),
            result=Out(32),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        controls = self.controls
        m.submodules.unpacker = factors = Factors()
        m.submodules.multiplier = product = Product()
        m.submodules.combiner = combiner = Combiner()
        m.submodules.finisher = finisher = Finisher()
        a, b, c = self._operands(m)
        with m.If(controls.advance):
            c = staged(m, "waiting_c", c)
        m.d.comb += [
            factors.taking.eq(controls.advance),
            factors.multiply.eq(controls.multiply),
            factors.a.eq(a),
            factors.b.eq(b),
            factors.dividing.eq(controls.dividing),
            self.left.eq(factors.factors.left),
            self.right.eq(factors.factors.right),
            product.factors.eq(factors.factors),
            product.raw.eq(self.raw),
            product.scaled.eq(self.scaled),
            combiner.combine.eq(controls.combine),
            combiner.in_float.eq(controls.in_float),
            combiner.p.eq(product.product),
            combiner.c.eq(self._look_up(m, delayed(m, "index", c, timing.VECTOR_PRODUCT - 2))),
            finisher.finish.eq(controls.finish),
            finisher.value.eq(combiner.result),
            finisher.limits.eq(controls.limits),
            self.result.eq(finisher.result),
        ]
        return m

    def _operands(self, m: Module) -> list[Value]:
        controls = self.controls
        registers: Any = memory.Memory(shape=32, depth=REGISTER_WORDS, init=[])
        m.submodules.registers = registers
        write = registers.write_port()
        m.d.comb += [
            write.en.eq(controls.writing),
            write.addr.eq(controls.result_address),
            write.data.eq(self.result),
        ]
        operands = []
        for name, address, source in zip("abc", controls.addresses, controls.sources, strict=True):
            read = registers.read_port()
            m.d.comb += read.en.eq(controls.advance), read.addr.eq(address)
            other = Mux(source.is_vector, self.element, source.common)
            with m.If(controls.advance):
                operands.append(staged(m, name, Mux(source.is_register, read.data, other)))
        return operands

    def _look_up(self, m: Module, c: Value) -> Any:
        """What `LookUp` makes of `c`, two cycles later."""
        controls, kind = self.controls, self.controls.look_up
        table: Any = memory.Memory(shape=32, depth=TABLE_ENTRIES, init=[])
        m.submodules.entries = table
        read, write = table.read_port(), table.write_port()
        m.d.comb += [
            write.en.eq(controls.table_writing),
            write.addr.eq(controls.table_index),
            write.data.eq(self.table_entry),
            read.addr.eq(c[:8] + controls.table_offset),
        ]
        found = Mux(kind == LookUp.WORD, read.data, read.data.word_select(kind[:2], 8).as_signed())
        return staged(m, "found", Mux(kind == LookUp.NONE, staged(m, "plain", c), found)[:32])
