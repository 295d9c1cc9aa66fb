"""The multiplier and the rounding shifter of a requantizer, which the vector unit borrows."""

from typing import Any

from amaranth import Cat, Module, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from systolith_hw.config import Config
from systolith_hw.logic import Component, delayed, named, staged

OPERANDS = data.StructLayout(
    {
        "bias": signed(32),
        "carry": 1,
        "multiplier": signed(32),
        "shift": 6,
        "double_round": 1,
    }
)
RAW_BITS = 48
"""Of the product of two floats' significands."""


def loan_signature(config: Config) -> wiring.Signature:
    """The scalers, in the cycles that DRAIN leaves.

    ready : the scalers take `values` and `operands` in this cycle. It depends on nothing here.
    products, scaled : `timing.PRODUCT` and `timing.SCALE` cycles later.
    """
    lanes = config.vector_lanes
    return wiring.Signature(
        {
            "ready": In(1),
            "values": Out(32).array(lanes),
            "operands": Out(OPERANDS).array(lanes),
            "products": In(RAW_BITS).array(lanes),
            "scaled": In(32).array(lanes),
        }
    )


class Scaler(Component):
    """`round((value + bias + carry) * multiplier / 2**shift)`, one a cycle, without stalls.

    The sum wraps at 32 bits. Ties round up. With `double_round` and a shift above 31, 2^30 is
    first added to the product, or taken from it if the sum is negative, which equals TFLite's
    two roundings.

    Members
    -------
    operands : the bias and the scale, at cycle 0.
    value : what is scaled, at cycle 1.
    product : the low bits of the product, at cycle `timing.PRODUCT`.
    huge, negative : at the same cycle. Unless it is `huge`, the result will fit 18 bits, and if
        it is, the result is beyond every clamp.
    scaled : the rounded product's low 32 bits, at cycle `timing.SCALE`.
    """

    def __init__(self) -> None:
        super().__init__(
            operands=In(OPERANDS),
            value=In(signed(32)),
            product=Out(RAW_BITS),
            huge=Out(1),
            negative=Out(1),
            scaled=Out(signed(32)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bias, carry, multiplier, shift, double_round = (
            staged(m, name, self.operands[name]) for name in OPERANDS.members
        )
        total = staged(m, "total", (Cat(1, self.value) + Cat(carry, bias))[1:33])
        factor = staged(m, "factor", multiplier)
        nudging = staged(m, "nudging", double_round & shift[5])

        # Four products that each fit a DSP block.
        high, low = total[16:].as_signed(), total[:16]
        low_low = staged(m, "low_low", low * factor[:16])
        low_high = staged(m, "low_high", low * factor[16:].as_signed())
        high_low = staged(m, "high_low", high * factor[:16])
        high_high = staged(m, "high_high", high * factor[16:].as_signed())
        nudge = staged(m, "nudge", Cat(nudging, nudging & total[-1]).as_signed())
        outer = Cat(low_low, high_high).as_signed()
        outer = staged(m, "outer", Cat(outer[:30], outer[30:].as_signed() + nudge)[:64])
        inner = staged(m, "inner", low_high + high_low)
        product = staged(m, "whole", Cat(outer[:16], outer[16:].as_signed() + inner)[:64])

        # One bit is kept below the result, to round with.
        shift = delayed(m, "late_shift", shift, 4)
        bytes_off = named(m, "bytes_off", product.as_signed() >> Cat(0, 0, 0, shift[3:]))
        half = Cat(0, product[7:63:8]).bit_select(shift[3:], 1)
        coarse = staged(m, "coarse", Cat(half, bytes_off[:39]))
        fine = coarse >> staged(m, "fine_shift", shift[:3])
        significant = Cat(
            product.word_select(byte, 8) != product[-1].replicate(8) for byte in range(2, 8)
        )
        m.d.comb += [
            self.product.eq(product),
            self.huge.eq((significant >> shift[3:]).any()),
            self.negative.eq(product[-1]),
            self.scaled.eq(staged(m, "rounded", (fine[:33] + 1)[1:33])),
        ]
        return m
