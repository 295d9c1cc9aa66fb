"""The design's logic as operations on words of up to 64 bits, each of which is built once.

A value is a tuple of bits, so slices, concatenations and copies of wires leave nothing to compute.
"""

import itertools
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple, TypeAlias

from systolith.cosim.faster.syntax import UnsupportedError

WORD = 64
Bits: TypeAlias = tuple[int, ...]
"""From the lowest. 0 and 1 are constants, and any other is `SPACING * word + place`."""
SPACING = 2 * WORD
"""So that the bits of two words are never consecutive numbers."""


@dataclass(eq=False)
class Variable:
    """Up to a word of a register or of a memory. With `count`, an array of such."""

    name: str
    width: int
    first: int = 0
    count: int | None = None
    is_memory: bool = False
    readers: set[int] = field(default_factory=set)
    """The blocks that a change of it wakes."""


class Word(NamedTuple):
    operator: str
    """As in Verilog, and unsigned. Or `load`, whose operand is the address if there is one."""
    width: int
    operands: tuple[Bits, ...] = ()
    variable: Variable | None = None
    slot: int | str | None = None
    """Of the element that is loaded."""


def constant(value: int, width: int) -> Bits:
    return tuple(value >> place & 1 for place in range(width))


def extended(bits: Bits, width: int, signed: bool = False) -> Bits:
    return (bits + (bits[-1] if signed else 0,) * (width - len(bits)))[:width]


class Netlist:
    """Its methods take values of any width. A word comes after those that it is made from."""

    def __init__(self) -> None:
        self.words = [Word("constant", 0)]
        self._sources = [frozenset[Variable]()]
        self._known: dict[Word, Bits] = {}
        self._serial = itertools.count()

    def variable(
        self,
        name: str,
        width: int,
        first: int = 0,
        count: int | None = None,
        *,
        is_memory: bool = False,
    ) -> Variable:
        """With a number before its name, which makes that unique."""
        plain = name.replace("__", "_").strip("_")
        return Variable(f"v{next(self._serial)}_{plain}", width, first, count, is_memory)

    def sources(self, bits: Bits) -> frozenset[Variable]:
        """The variables that a value is computed from."""
        words = {bit // SPACING for bit in bits}
        return reduce(or_, (self._sources[word] for word in words), frozenset[Variable]())

    def add(self, word: Word) -> Bits:
        if word not in self._known:
            first, own = SPACING * len(self.words), {word.variable} if word.variable else set()
            self._known[word] = tuple(range(first, first + word.width))
            self._sources.append(self.sources(sum(word.operands, ())) | own)
            self.words.append(word)
        return self._known[word]

    def load(self, variable: Variable, index: int | str | None = None) -> Bits:
        return self.add(Word("load", variable.width, (), variable, index))

    def bitwise(self, operator: str, *operands: Bits) -> Bits:
        parts = zip(*map(_cut, operands), strict=True)
        return sum((self.add(Word(operator, len(part[0]), part)) for part in parts), ())

    def mux(self, condition: Bits, first: Bits, second: Bits) -> Bits:
        if condition in ((0,), (1,)):
            return first if condition[0] else second
        result: Bits = ()
        for one, other in zip(_cut(first), _cut(second), strict=True):
            result += (
                one if one == other else self.add(Word("?", len(one), (condition, one, other)))
            )
        return result

    def any(self, bits: Bits) -> Bits:
        return bits if len(bits) == 1 else self.differ(bits, constant(0, len(bits)))

    def differ(self, left: Bits, right: Bits) -> Bits:
        parts = zip(_cut(left), _cut(right), strict=True)
        return self.any(sum((self.add(Word("!=", 1, part)) for part in parts), ()))

    def less(self, left: Bits, right: Bits, signed: bool) -> Bits:
        if len(left) > WORD:
            raise UnsupportedError(f"a comparison of {len(left)} bits")
        if signed:
            sign = constant(1 << len(left) - 1, len(left))
            left, right = (self.bitwise("^", side, sign) for side in (left, right))
        return self.add(Word("<", 1, (left, right)))

    def arithmetic(self, operator: str, left: Bits, right: Bits) -> Bits:
        """`+`, `-` or `*`. The bits beyond a word are an error only if they are used."""
        if operator == "*" and max(right) == sum(right) == 1:  # A constant power of two.
            return (constant(0, right.index(1)) + left)[: len(left)]
        low = self.add(Word(operator, min(len(left), WORD), (left[:WORD], right[:WORD])))
        return low + self.add(Word("too wide", 1)) * (len(left) - WORD)

    def shift(self, operator: str, bits: Bits, amount: Bits) -> Bits:
        """`<<` or `>>`. What is wider than a word goes through a stage of muxes for each bit."""
        if len(amount) > WORD:
            amount = amount[: WORD - 1] + self.any(amount[WORD - 1 :])
        low: Bits = ()
        if operator == "<<" or len(bits) <= WORD:
            low = self.add(Word(operator, min(len(bits), WORD), (bits[:WORD], amount)))
        if len(bits) <= WORD:
            return low
        for stage in reversed(range(len(amount))):
            zeros = constant(0, min(1 << stage, len(bits)))
            moved = zeros + bits if operator == "<<" else bits[len(zeros) :] + zeros
            bits = self.mux(amount[stage : stage + 1], moved[: len(bits)], bits)
        return low + bits[len(low) :]


def _cut(bits: Bits) -> list[Bits]:
    return [bits[low : low + WORD] for low in range(0, len(bits), WORD)]
