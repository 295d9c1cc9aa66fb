"""Random programs for the vector unit, in which most instructions bear on the result."""

from dataclasses import replace

from systolith.regress import values
from systolith.regress.dice import Dice
from systolith_hw.instructions import (
    VECTOR_REGISTERS,
    Combine,
    Element,
    Finish,
    Instruction,
    LookUp,
    Multiply,
    Source,
)

_INTEGERS = {Element.INT8: 2, Element.UINT8: 1, Element.INT16: 2, Element.WORD: 3}
_FLOATS = {Element.WORD: 2, Element.BFLOAT16: 1}
_COMBINATIONS = dict.fromkeys(Combine, 1) | {Combine.NONE: 3, Combine.ADD: 4, Combine.SUBTRACT: 2}
_COMPARISONS = (Combine.LESS, Combine.EQUAL)


class ProgramMaker:
    """It knows which registers hold floats, since bits that are read as the other type soon come
    to nothing but zeros and NaNs. The operands are left without addresses."""

    def __init__(self, dice: Dice, *, has_table: bool, divides: bool, multiplies: bool) -> None:
        self._dice, self._has_table = dice, has_table
        self._divides, self._multiplies = divides, multiplies
        self._exponent = dice.pick(values.EXPONENTS)
        self._registers: dict[int, bool] = {}
        """Whether each that has been written holds a float."""
        self.program: list[Instruction] = []
        self.exponents: list[int | None] = []
        """For each instruction, that of the floats that its operands should be."""

    @property
    def gives_float(self) -> bool:
        return self._registers[self.program[-1].result]

    def add(self) -> None:
        dice, rng = self._dice, self._dice.data()
        in_float = self.gives_float != dice.chance(0.05) if self.program else dice.chance(0.6)
        x = self._operation(in_float)
        exponent = self._exponent if in_float else None
        constants = values.stored(rng, Element.WORD, 2, exponent).view("<u4").tolist()
        x = self._operands(replace(x, first=constants[0], second=constants[1]), in_float)
        if x.multiply == Multiply.SCALE and x.double_round:
            x = replace(x, b=Source.FIRST, first=int(rng.integers(1 << 31)))
        self.program.append(x)
        self.exponents.append(exponent)
        is_float = (in_float and x.combine not in _COMPARISONS) or x.combine == Combine.TO_FLOAT
        self._registers[x.result] = is_float and x.finish != Finish.ROUND and not x.clamp

    def _operation(self, in_float: bool) -> Instruction:
        """The fields that the operation ignores are random too."""
        dice = self._dice
        products = {Multiply.NONE: 0 if self._multiplies else 4}
        products[Multiply.FLOAT if in_float else Multiply.SCALE] = 5
        products[Multiply.DIVIDE] = 3 * (in_float and self._divides)
        combine = dice.pick(_COMBINATIONS | {Combine.TO_FLOAT: 0 if in_float else 3})
        rounds = in_float or combine == Combine.TO_FLOAT or dice.chance(0.05)
        finish = dice.pick({Finish.NONE: 4, Finish.ROUND: 1, Finish.BFLOAT16: 1}) if rounds else 0
        low, high = sorted(dice.between(-256, 255) for _ in range(2))
        return Instruction(
            result=dice.between(0, VECTOR_REGISTERS - 1),
            multiply=dice.pick(products),
            offset=dice.between(-256, 255) if dice.chance(0.5) else 0,
            shift=dice.one_of(0, dice.small(16), dice.between(28, 40), dice.between(0, 63)),
            double_round=dice.chance(0.3),
            look_up=dice.one_of(*LookUp) if self._has_table and dice.chance(0.3) else LookUp.NONE,
            table_offset=dice.between(0, 255),
            combine=combine,
            in_float=in_float,
            finish=finish,
            clamp=dice.chance(0.4 if finish == Finish.ROUND else 0.03 if rounds else 0.1),
            minimum=low,
            maximum=high,
        )

    def _operands(self, x: Instruction, in_float: bool) -> Instruction:
        dice = self._dice
        alike = {n: 2 for n, is_float in self._registers.items() if is_float == in_float}
        odds: dict[int, int] = {Source.VECTOR: 5, Source.SCALAR: 2, Source.FIRST: 1}
        odds |= {Source.SECOND: 1} | dict.fromkeys(self._registers, 1) | alike
        sources = {name: dice.pick(odds) for name in "abc"}
        used = ["a", *["b"] * bool(x.multiply), *["c"] * (0 < x.combine < Combine.TO_FLOAT)]
        if dice.chance(0.9):
            sources[dice.one_of(*used)] = self.program[-1].result if self.program else Source.VECTOR
        types = {
            name: dice.pick(_FLOATS if in_float else _INTEGERS)
            for name, source in (("vector", Source.VECTOR), ("scalar", Source.SCALAR))
            if source in (sources[each] for each in used) or dice.chance(0.05)
        }
        return replace(x, **sources, **types)
