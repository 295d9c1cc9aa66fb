"""The small multipliers, built from logic, that spare the requantizers a pass."""

from typing import Any

from amaranth import Cat, Module, Mux, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.config import Config
from systolith_hw.isa import Drain, Route
from systolith_hw.logic import Component, delayed, layout_of, named, staged

_READ = timing.BANK_READ + 1
_LEFT = timing.REQUANTIZE
_RIGHT = _LEFT - 1
WEIGHTED_PASS = _LEFT + timing.SMALL_PRODUCT
"""From the issue of a `weighted` addition until its total enters the requantizers."""


class SmallProducts(Component):
    """An int16 times a byte in each lane, one a cycle. Cycles count from a vector's issue::

        a block        cycle  6   multiplier x factor             -> product at 8
        an addition    cycle 10   right_weight x (operand + 128)  -> product at 12
                       cycle 11   left_weight x (result + 128)    -> product at 13

    Members
    -------
    command : steady while a vector is under way.
    weighted : bit n says that an addition was issued n cycles ago.
    sums, multipliers : a block's, at cycles 0 and 1.
    operand : at cycle 6. A block's factor is its first byte.
    results : the requantized sums of an addition, at cycle 11.
    products : see above.
    late_sums : a block's sums, along with its products.
    """

    def __init__(self, config: Config) -> None:
        self._lanes = lanes = config.lanes
        super().__init__(
            command=In(layout_of(Drain)),
            weighted=In(timing.OUTPUT[Route.WEIGHTED] + 1),
            sums=In(data.ArrayLayout(signed(32), lanes)),
            multipliers=In(data.ArrayLayout(signed(16), lanes)),
            operand=In(data.ArrayLayout(8, lanes)),
            results=In(data.ArrayLayout(8, lanes)),
            products=Out(data.ArrayLayout(signed(24), lanes)),
            late_sums=Out(data.ArrayLayout(signed(32), lanes)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command, left = self.command, self.weighted[_LEFT]
        adding = staged(m, "adding", self.weighted[_READ - 1 : -1].any())
        multipliers = delayed(m, "late_multipliers", self.multipliers, _READ - 1)
        operand = delayed(m, "late_operand", self.operand, _RIGHT - _READ)
        m.d.comb += self.late_sums.eq(delayed(m, "waiting_sums", self.sums, timing.BLOCK_PASS))

        factor = named(m, "factor", Mux(command.factors, self.operand[0], 1))
        weight = Mux(self.weighted[_LEFT - 1], command.left_weight, command.right_weight)
        weight = staged(m, "weight", weight)
        for lane in range(self._lanes):
            addend = Mux(left, self.results[lane], operand[lane])
            byte = Mux(adding, Cat(addend[:7], ~addend[7]), factor)
            number = Mux(adding, weight, multipliers[lane])
            byte, number = named(m, f"byte_{lane}", byte), named(m, f"number_{lane}", number)
            m.d.comb += self.products[lane].eq(_shift_and_add(m, f"lane_{lane}", number, byte))
        return m


def _shift_and_add(m: Module, name: str, number: Value, byte: Value) -> Value:
    """Their product, `timing.SMALL_PRODUCT` cycles later. A `*` would take a DSP block."""

    def joined(low: Value, high: Value, places: int) -> Value:
        return Cat(low[:places], low[places:].as_signed() + high).as_signed()

    def nibble(bits: Value) -> Value:
        ones, twos, fours, eights = (Mux(bit, number, 0) for bit in bits)
        return joined(joined(ones, twos, 1), joined(fours, eights, 1), 2)[:20].as_signed()

    low, high = (staged(m, f"{name}_{n}", nibble(byte.word_select(n, 4))) for n in (0, 1))
    return staged(m, f"{name}_product", joined(low, high, 4)[:24])
