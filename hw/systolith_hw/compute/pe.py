"""Two neighbouring processing elements."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from systolith_hw.logic import Component, named, staged, unreset

PRODUCT_BITS = 12

WEIGHT_PAIR = data.StructLayout({"low": signed(5), "high": signed(5)})
"""Two weights as the number `4096 * high + low`: `high` is one less where `low` is negative."""

CONTROLS = data.StructLayout(
    {
        "load": 1,  # write the shadow weights
        "swap": 1,  # this activation is the first that meets the shadow weights
        "depthwise": 1,  # take `tap` in place of `activation`
    }
)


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
    activation, controls : from the left.
    activation_out, controls_out : the same for the pair on the right, one cycle later.
    weights, tap : what `controls` may ask for.
    low, high : the sums from above, two cycles after `activation`.
    low_out, high_out : the sums with this row's products, three cycles after `activation`.

    It never stalls. A product lies within -1920..1920.
    """

    def __init__(self, *, rows: int, top: bool) -> None:
        self._top = top
        total = signed(sum_bits(rows))
        super().__init__(
            activation=In(signed(8)),
            activation_out=Out(signed(8)),
            controls=In(CONTROLS),
            controls_out=Out(CONTROLS),
            weights=In(WEIGHT_PAIR),
            tap=In(signed(8)),
            low=In(total),
            high=In(total),
            low_out=Out(total),
            high_out=Out(total),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        shadow = unreset(WEIGHT_PAIR)
        weights = unreset(WEIGHT_PAIR)
        low = Signal.like(self.low_out, reset_less=True)
        high = Signal.like(self.high_out, reset_less=True)
        with m.If(self.controls.load):
            m.d.sync += shadow.eq(self.weights)
        with m.If(self.controls.swap):
            m.d.sync += weights.eq(shadow)
        chosen = Mux(self.controls.depthwise, self.tap, self.activation)
        activation = staged(m, "held_activation", chosen)
        m.d.comb += [
            self.controls_out.eq(staged(m, "held_controls", self.controls)),
            self.activation_out.eq(activation),
            self.low_out.eq(low),
            self.high_out.eq(high),
        ]

        if self._top:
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
