"""A lane's products and quotients, around the scaler that it borrows."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.drain.scale import RAW_BITS
from systolith_hw.instructions import Multiply
from systolith_hw.logic import Component, delayed, named, staged
from systolith_hw.vector import floats

_KEPT_BITS = timing.DIVIDE_STEPS
"""Of a product or a quotient of significands: 24, one to round with, and one that may be zero."""
_EXPONENT = signed(10)

FACTORS = data.StructLayout(
    {
        "multiply": 2,
        "left": 32,  # `a`, or its normalized significand, or a division's remainder
        "right": 32,
        "quotient": _KEPT_BITS,
        "exponent": _EXPONENT,  # of the result, if neither needed normalizing and its top bit is 0
        "left_zeros": 5,  # the places by which each was normalized
        "right_zeros": 5,
        **dict.fromkeys(("negative", "zero", "infinite", "nan"), 1),
    }
)


class Factors(Component):
    """Holds the operands of a multiplication until the scaler is free, or divides them in place.

    Floats are unpacked, and their significands are normalized.

    Members
    -------
    taking, multiply, a, b : a strobe, the operation and its operands.
    dividing : a strobe for each of the `timing.DIVIDE_STEPS` steps of a restoring division.
    factors : a cycle later.
    """

    def __init__(self) -> None:
        super().__init__(
            taking=In(1), multiply=In(2), a=In(32), b=In(32), dividing=In(1), factors=Out(FACTORS)
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        a, b = self.a, self.b
        held = {name: Signal(field.shape, name=name, reset_less=True) for name, field in FACTORS}
        m.d.comb += self.factors.eq(Cat(held.values()))
        in_float, divides = self.multiply >= Multiply.FLOAT, self.multiply == Multiply.DIVIDE

        remainder = held["left"][:25]
        less = named(m, "less", remainder - held["right"][:24])

        values: dict[str, Any] = {"multiply": self.multiply}
        for side, value in (("left", a), ("right", b)):
            significand = floats.significand_of(value)
            zeros = named(m, f"{side}_shift", floats.leading_zeros(significand))
            values[side] = Mux(in_float, floats.shifted_left(m, side, significand, zeros), value)
            values[f"{side}_zeros"] = zeros
        # Dividing by zero is multiplying by infinity, and the other way round.
        a_zero, a_infinite = floats.is_zero(a), ~floats.is_finite(a)
        b_zero = Mux(divides, ~floats.is_finite(b), floats.is_zero(b))
        b_infinite = Mux(divides, floats.is_zero(b), ~floats.is_finite(b))
        zero, infinite = a_zero | b_zero, a_infinite | b_infinite
        # For a quotient, ~x is 255 - x.
        exponent = floats.exponent_of(a) + (floats.exponent_of(b) ^ divides.replicate(8))
        values |= {
            "exponent": exponent - Mux(divides, floats.BIAS + 2, floats.BIAS),
            "negative": a[31] ^ b[31],
            "zero": zero,
            "infinite": infinite,
            "nan": floats.is_nan(a) | floats.is_nan(b) | (zero & infinite),
        }
        steps = {
            "left": Mux(less[-1], remainder, less)[:24].shift_left(1),
            "quotient": Cat(~less[-1], held["quotient"]),
        }
        with m.If(self.taking):
            m.d.sync += [held[name].eq(value) for name, value in values.items()]
        with m.If(self.dividing):
            m.d.sync += [held[name].eq(value) for name, value in steps.items()]
        return m


class Product(Component):
    """What `Multiply` makes of the factors, one a cycle, without stalls.

    Members
    -------
    factors : at cycle 0, in which the scaler takes them too.
    raw, scaled : the scaler's, at cycles `timing.PRODUCT` and `timing.SCALE`.
    product : at cycle `timing.VECTOR_PRODUCT`.
    """

    def __init__(self) -> None:
        super().__init__(factors=In(FACTORS), raw=In(RAW_BITS), scaled=In(32), product=Out(32))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        factors = self.factors
        divides = factors.multiply == Multiply.DIVIDE
        # What the scaler has no part in travels beside it.
        beside = Mux(divides, Cat(factors.left[:25].any(), factors.quotient), factors.left)
        beside = delayed(m, "beside", beside, timing.PRODUCT)
        multiply = delayed(m, "multiply", factors.multiply, timing.PRODUCT)

        right_zeros = Mux(divides, factors.right_zeros, -factors.right_zeros)
        exponent = staged(m, "true_exponent", factors.exponent - factors.left_zeros + right_zeros)
        extreme = staged(m, "extreme", Cat(factors.zero, factors.infinite))
        exponent = Mux(extreme[1], 256, Mux(extreme[0], -256, exponent))[: _EXPONENT.width]
        exponent = delayed(m, "exponent", exponent.as_signed(), timing.PRODUCT - 1)

        # One shift both drops a leading zero and makes a subnormal.
        lost = RAW_BITS - _KEPT_BITS
        kept = Cat(self.raw[:lost].any(), self.raw[lost:])
        kept = named(m, "kept", Mux(multiply == Multiply.DIVIDE, beside[: len(kept)], kept))
        tiny = exponent <= 0
        places = Mux(tiny, Mux(exponent < -30, 31, 1 - exponent), kept[-1])[:5]
        field = staged(m, "field", Mux(tiny, 0, exponent - ~kept[-1])[:9])
        aligned = floats.shifted_right(
            m, "aligning", staged(m, "exact", kept), staged(m, "places", places)
        )
        aligned = staged(m, "aligned", aligned[:-1])
        overflows = staged(m, "overflows", field >= 254)

        flags = delayed(m, "flags", Cat(factors.negative, factors.nan), timing.SCALE)
        magnitude = floats.rounded(staged(m, "late_field", field), aligned)
        in_float = Cat(Mux(overflows, floats.INFINITY, magnitude), flags[0])
        rest = timing.SCALE - timing.PRODUCT
        multiply = delayed(m, "late_multiply", multiply, rest)
        integer = Mux(multiply == Multiply.SCALE, self.scaled, delayed(m, "a", beside, rest))
        product = Mux(multiply >= Multiply.FLOAT, Mux(flags[1], floats.NAN, in_float), integer)
        m.d.comb += self.product.eq(staged(m, "chosen", product))
        return m
