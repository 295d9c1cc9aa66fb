"""The end of a lane: rounding to int32 or to bfloat16, and the clamp."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from systolith_hw.instructions import Finish
from systolith_hw.logic import Component, named, staged
from systolith_hw.vector import floats

CLAMP = data.StructLayout({"clamp": 1, "minimum": signed(9), "maximum": signed(9)})


class Finisher(Component):
    """One value a cycle, without stalls.

    Members
    -------
    finish, value : at cycle 0.
    limits : at cycle `timing.VECTOR_FINISH - 1`.
    result : at cycle `timing.VECTOR_FINISH`.
    """

    def __init__(self) -> None:
        super().__init__(finish=In(2), value=In(32), limits=In(CLAMP), result=Out(32))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        value, limits = self.value, self.limits
        exponent, nan = value[23:31], named(m, "nan", floats.is_nan(value))

        # The magnitude in 31 bits, above the two that decide its rounding.
        places = named(m, "places", (floats.BIAS + 30 - exponent)[:5])
        whole = floats.shifted_right(m, "aligning", Cat(Const(0, 9), value[:23], 1), places)
        saturated = Cat(value[31].replicate(2), Const(-1, 31))
        whole = Mux(exponent > floats.BIAS + 30, saturated, whole)
        whole = Mux(nan | (exponent < floats.BIAS - 1), 0, whole)

        half = (value[16:] + floats.rounds_up(Cat(value[:15].any(), value[15:17])))[:16]
        plain = Mux(
            self.finish == Finish.BFLOAT16, Mux(nan, floats.NAN, half.shift_left(16)), value
        )
        to_integer = self.finish == Finish.ROUND
        kept = staged(m, "kept", Mux(to_integer, whole, plain.shift_left(2)))
        negates = staged(m, "negates", to_integer & value[31])

        # -(x + 1) is ~x, and -x is ~x + 1.
        number = (kept[2:] ^ negates.replicate(32)) + (floats.rounds_up(kept) ^ negates)
        number = staged(m, "number", number[:32])

        far, low = number[8:].any() & ~number[8:].all(), number[:9].as_signed()
        below = Mux(far, number[31], low < limits.minimum)
        clamped = Mux(below, limits.minimum, Mux(far | (low > limits.maximum), limits.maximum, low))
        m.d.comb += self.result.eq(staged(m, "chosen", Mux(limits.clamp, clamped, number)[:32]))
        return m
