"""Pieces of IEEE binary32 arithmetic, on values of 32 bits."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value

from systolith_hw.logic import named

NAN = Const(0x7FC00000, 32)
INFINITY = Const(0x7F800000, 31)
"""Without its sign."""
BIAS = 127


def is_zero(value: Value) -> Value:
    return ~value[:31].any()


def is_finite(value: Value) -> Value:
    return ~value[23:31].all()


def is_nan(value: Value) -> Value:
    return ~is_finite(value) & value[:23].any()


def significand_of(value: Value) -> Value:
    """24 bits, of which the top one is clear in a subnormal."""
    return Cat(value[:23], value[23:31].any())


def exponent_of(value: Value) -> Value:
    """Biased. A subnormal has that of the least normal number."""
    return Cat(value[23] | ~value[24:31].any(), value[24:31])


def rank_of(value: Value) -> Value:
    """An int32 in the order of the floats, with -0 below +0. It is its own inverse."""
    return Cat(value[:31] ^ value[31].replicate(31), value[31])


def leading_zeros(value: Value) -> Value:
    """For a value of zero, the count means nothing."""
    if len(value) == 1:
        return Cat()
    half = 1 << (len(value) - 1).bit_length() - 1
    upper, lower = value[-half:], value[:-half]
    below = leading_zeros(lower)
    below = Cat(below, Const(0, half.bit_length() - 1 - len(below)))
    return Mux(upper.any(), leading_zeros(upper), Cat(below, 1))


def shifted_left(m: Module, name: str, value: Value, amount: Value) -> Value:
    """`value << amount`, cut to its width. The top bits of a count of zeros are known first."""
    for stage in reversed(range(len(amount))):
        shifted = value.shift_left(1 << stage)[: len(value)]
        value = named(m, f"{name}_{stage}", Mux(amount[stage], shifted, value))
    return value


def shifted_right(m: Module, name: str, value: Value, amount: Value) -> Value:
    """`value >> amount`, with the lowest bit set if any bit that was lost is."""
    for stage in reversed(range(len(amount))):
        lost = (1 << stage) + 1
        value = named(
            m, f"{name}_{stage}", Mux(amount[stage], Cat(value[:lost].any(), value[lost:]), value)
        )
    return value


def rounds_up(value: Value) -> Value:
    """To the nearest, ties to even, where bit 1 is the half and bit 0 all that lies below it."""
    return value[1] & (value[0] | value[2])


def rounded(exponent: Value, significand: Value) -> Any:
    """A float without its sign, from 24 bits and the two that `rounds_up` takes below them.

    `exponent` is one less than the biased one, since the significand's top bit is added to it.
    So a subnormal needs no case of its own, nor does a carry out of the rounding.
    """
    increments = Cat(rounds_up(significand), Const(0, 22), significand[25])
    return (Cat(significand[2:25], exponent[:8]) + increments)[:31]
