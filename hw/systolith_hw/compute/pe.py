"""Two neighbouring processing elements."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from systolith_hw.logic import Component, named, staged

PRODUCT_BITS = 12

WEIGHT_PAIR = data.StructLayout({"low": signed(5), "high": signed(5)})
"""Two weights as the number `4096 * high + low`: `high` is one less where `low` is negative."""


def weight_pair(byte: Value, int8: Value, zero_point: Value) -> Value:
    """Two int4 weights, or an int8 weight less its zero point as `16 * high + low`.

    Both parts then have the weight's sign, so that neither is -16, whose product would overflow.
    `zero_point` is 0 for int4, where the borrow of a negative `low` is taken in its place.
    """
    borrow = byte[3] & ~int8
    weight = (byte.as_signed() - (zero_point | borrow.shift_left(4)))[:9]
    return Cat(weight[:4], Mux(int8, weight[8] & weight[:4].any(), borrow), weight[4:])


def sum_bits(rows: int) -> int:
    """The width of a partial sum of this many products."""
    return PRODUCT_BITS + (rows - 1).bit_length()


class ProcessingPair(Component):
    """Two PEs, each of which does one int4 x int8 multiply-accumulate a cycle.

    They see the same activation, so one 17 x 8 multiplier makes both products, twelve bits
    apart. That is how 256 PEs fit in an FPGA's DSP blocks. The top row has no sums to add, and
    spends its adders on multiplying instead, which leaves DSP blocks for the requantizers.

    Members
    -------
    activation, activation_out : passed to the right, one cycle later.
    weights, load : the strobe `load` writes the shadow weights.
    swap : a strobe, given with the first activation that meets the shadow weights.
    low, high : the sums from above, two cycles after `activation`.
    low_out, high_out : the sums with this row's products, three cycles after `activation`.

    It never stalls. A product lies within -1920..1920.
    """

    def __init__(self, *, row: int) -> None:
        self._row = row
        above, below = signed(sum_bits(max(row, 1))), signed(sum_bits(row + 1))
        super().__init__(
            activation=In(signed(8)),
            activation_out=Out(signed(8)),
            weights=In(WEIGHT_PAIR),
            load=In(1),
            swap=In(1),
            low=In(above),
            high=In(above),
            low_out=Out(below),
            high_out=Out(below),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shadow: Any = Signal(WEIGHT_PAIR, reset_less=True)
        weights: Any = Signal(WEIGHT_PAIR, reset_less=True)
        activation = Signal(signed(8), reset_less=True)
        low = Signal.like(self.low_out, reset_less=True)
        high = Signal.like(self.high_out, reset_less=True)
        with m.If(self.load):
            m.d.sync += shadow.eq(self.weights)
        with m.If(self.swap):
            m.d.sync += weights.eq(shadow)
        m.d.sync += activation.eq(self.activation)
        m.d.comb += [
            self.activation_out.eq(activation),
            self.low_out.eq(low),
            self.high_out.eq(high),
        ]

        if self._row == 0:
            borrowed = Mux(weights.low[-1], activation, 0)
            m.d.sync += [
                low.eq(_shift_and_add(m, "low", activation, weights.low, 0)),
                high.eq(_shift_and_add(m, "high", activation, weights.high, borrowed)),
            ]
        else:
            # A simulator would copy a replicated sign bit by bit.
            signs = Mux(weights.low[-1], (1 << PRODUCT_BITS - 5) - 1, 0)
            both = Cat(weights.low, signs, weights.high)
            products = staged(
                m, "held_products", named(m, "products", both.as_signed() * activation)
            )
            # A negative low product has borrowed from the high one: its sign is the carry in.
            carried = Cat(1, self.high).as_signed() + products[PRODUCT_BITS - 1 :].as_signed()
            m.d.sync += [
                low.eq(self.low + products[:PRODUCT_BITS].as_signed()),
                high.eq(carried[1:]),
            ]
        return m


def _shift_and_add(m: Module, name: str, activation: Value, weight: Value, extra: Any) -> Value:
    """`activation * weight + extra`, a cycle later."""
    terms = [Mux(bit, activation, 0).shift_left(place) for place, bit in enumerate(weight)]
    lower = staged(m, f"{name}_lower", terms[0] + terms[1] + extra)
    return lower + staged(m, f"{name}_upper", terms[2] + terms[3] - terms[4])
