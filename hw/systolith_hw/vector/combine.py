"""A lane's adder, which also compares, converts to float and does logic."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from systolith_hw.instructions import Combine
from systolith_hw.logic import Component, delayed, named, staged
from systolith_hw.vector import floats

_SUMS = (Combine.ADD, Combine.SUBTRACT, Combine.SUBTRACT_FROM)


class Combiner(Component):
    """Every operation takes the way of a float sum, one a cycle, without stalls::

        compare and swap -> align -> add -> normalize -> round

    An integer is neither shifted nor rounded. A minimum is the first operand after the swap.

    Members
    -------
    combine, in_float, p, c : the operation and its operands, at cycle 0.
    result : at cycle `timing.VECTOR_COMBINE`.
    """

    def __init__(self) -> None:
        super().__init__(combine=In(4), in_float=In(1), p=In(32), c=In(32), result=Out(32))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        p, c, in_float = self.p, self.c, self.in_float
        combine = staged(m, "operation", self.combine)

        def now(*operations: Combine) -> Value:
            return self.combine.matches(*map(int, operations))

        def then(*operations: Combine) -> Value:
            return combine.matches(*map(int, operations))

        # Compare and swap. In a float sum, the larger magnitude comes first.
        float_sum = named(m, "float_sum", in_float & now(*_SUMS))
        smaller, same = named(m, "smaller", p[:31] < c[:31]), named(m, "same", p[:31] == c[:31])
        less = Mux(p[31] ^ c[31], p[31], smaller ^ (in_float & p[31]))
        less = named(m, "less", less)  # Of equal operands, it may say either.
        swap = Mux(now(Combine.MINIMUM), ~less, now(Combine.MAXIMUM) & less)
        swap = Mux(float_sum, smaller, swap | now(Combine.SUBTRACT_FROM, Combine.TO_FLOAT))
        swap = named(m, "swap", swap)
        first, second = staged(m, "first", Mux(swap, c, p)), staged(m, "second", Mux(swap, p, c))

        unordered = named(m, "unordered", in_float & (floats.is_nan(p) | floats.is_nan(c)))
        equal = named(m, "equal", same & ((p[31] == c[31]) | (in_float & floats.is_zero(p))))
        holds = Mux(now(Combine.LESS), less & ~equal, equal)
        holds = staged(m, "holds", holds & ~unordered)

        p_negative, c_negative = p[31] ^ now(Combine.SUBTRACT_FROM), c[31] ^ now(Combine.SUBTRACT)
        subtracts = now(Combine.SUBTRACT, Combine.SUBTRACT_FROM) | (now(Combine.TO_FLOAT) & p[31])
        subtracts = named(m, "subtracts", Mux(float_sum, p_negative ^ c_negative, subtracts))
        negative = Mux(float_sum & smaller, c_negative, p_negative)
        nan = unordered & now(*_SUMS, Combine.MINIMUM, Combine.MAXIMUM)
        nan |= float_sum & subtracts & same & ~floats.is_finite(p)
        apart = named(m, "apart", floats.exponent_of(p) - floats.exponent_of(c))
        apart = staged(m, "distance", abs(apart)[:8])

        # Align. A significand lies below one bit for the carry, and above three to round with.
        aligns = staged(m, "aligns", float_sum)
        places = named(m, "places", Mux(apart[5:].any(), 31, apart[:5]))
        extended = Cat(Const(0, 3), floats.significand_of(second))
        aligned = floats.shifted_right(m, "aligning", extended, places).shift_left(4)
        logic = Mux(then(Combine.OR), first | second, Mux(then(Combine.XOR), first ^ second, first))
        logic = Mux(then(Combine.AND), first & second, logic)
        compares = then(Combine.LESS, Combine.EQUAL)
        left = Mux(compares | then(Combine.TO_FLOAT), holds & compares, logic)
        left = staged(m, "left", Mux(aligns, floats.significand_of(first).shift_left(7), left))
        right = Mux(aligns, aligned, Mux(then(*_SUMS, Combine.TO_FLOAT), second, 0))
        right = staged(m, "right", right)
        exponent = Mux(then(Combine.TO_FLOAT), floats.BIAS + 30, 0)
        exponent = delayed(m, "exponent", Mux(aligns, floats.exponent_of(first), exponent), 2)

        # Add.
        carry = delayed(m, "carry", subtracts, 2)
        total = named(m, "total", (Cat(1, left) + Cat(carry, right ^ carry.replicate(32)))[1:33])
        zeros = staged(m, "zeros", floats.leading_zeros(total))
        total = staged(m, "late_total", total)

        # Normalize, but not below the least exponent, which leaves an integer where it is.
        shift = named(m, "shift", Mux(exponent < zeros, exponent[:5], zeros))
        normal = staged(m, "normal", (total << shift)[:32])
        vanishes = named(m, "vanishes", total == 0)
        field = staged(m, "field", Mux(vanishes, 0, exponent - shift)[:8])
        overflows = staged(m, "overflows", exponent.all() | ((exponent == 254) & total[31]))
        cancels = vanishes & staged(m, "late_carry", carry)
        negative = staged(m, "negative", delayed(m, "sign", negative, 3) & ~cancels)

        # Round.
        magnitude = floats.rounded(field, Cat(normal[:7].any(), normal[7:]))
        result = Cat(Mux(overflows, floats.INFINITY, magnitude), negative)
        result = Mux(delayed(m, "rounds", float_sum | now(Combine.TO_FLOAT), 4), result, normal)
        result = Mux(delayed(m, "nan", nan, 4), floats.NAN, result)
        m.d.comb += self.result.eq(staged(m, "chosen", result))
        return m
