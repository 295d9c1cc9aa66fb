"""Writes words as expressions of exactly 32 or 64 bits, which is what the host computes with."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from systolith.cosim.faster.syntax import UnsupportedError
from systolith.cosim.faster.words import SPACING, Bits, Netlist, Variable, Word

Place: TypeAlias = tuple[int, ...]
"""The way through the nested branches to a statement."""
_UNMASKED = ("+", "-", "*", "<<")
"""Their operands and results may have any bits above their width."""
_NARROWED = (*_UNMASKED, "~", "&", "|", "^", "?")
"""Their low bits depend on no higher ones."""


class _Field(NamedTuple):
    """Consecutive bits of a word, then copies of the last."""

    word: int
    low: int
    length: int
    copies: int
    position: int

    @property
    def end(self) -> int:
        return self.position + self.length + self.copies


def size_of(width: int) -> int:
    return 32 if width <= 32 else 64


def element(variable: Variable, index: int | str | None) -> str:
    return variable.name if index is None else f"{variable.name}[{index}]"


class Expressions:
    """Those of one block. A word with several uses goes into a temporary variable, which is set
    inside the deepest branch that holds them all. So a branch that is not taken costs nothing.

    `uses` has every value that will be asked for. `keep` takes a place, a size and an expression,
    and returns the temporary that it has set there. `loading` hears of each variable that is read.
    Without `branches`, a mux is made of masks, since a compiler vectorizes no loop that branches.
    """

    def __init__(
        self,
        netlist: Netlist,
        uses: Iterable[tuple[Bits, Place]],
        keep: Callable[[Place, int, str], str],
        loading: Callable[[Variable], None],
        *,
        branches: bool = True,
    ) -> None:
        self._branches = branches
        self._netlist, self._keep, self._loading = netlist, keep, loading
        self._widths, self._uses = defaultdict[int, int](int), Counter[int]()
        self._places: dict[int, Place] = {}
        self._kept: dict[int, str] = {}
        waiting: list[int] = []
        for bits, place in uses:
            self._use(bits, place, waiting)
        while waiting:
            word = -heapq.heappop(waiting)
            operator, _, operands, _, _ = self._word(word)
            if operator == "?" and not branches:
                operands += operands[:1]  # Its condition makes two masks.
            for bits in operands:
                self._use(bits, self._places[word], waiting)

    def _use(self, bits: Bits, place: Place, waiting: list[int]) -> None:
        for word, low, length, _, _ in _fields(bits):
            if word not in self._places:
                heapq.heappush(waiting, -word)
            self._places[word] = _around_both(self._places.get(word, place), place)
            self._widths[word] = max(self._widths[word], low + length)
            self._uses[word] += 1

    def _word(self, number: int) -> Word:
        """Without the high bits that nothing uses."""
        word, width = self._netlist.words[number], self._widths[number]
        if word.operator not in _NARROWED:
            return word
        operands = [bits[:width] for bits in word.operands]
        if word.operator == "<<":
            operands[1] = word.operands[1]
        return word._replace(width=width, operands=tuple(operands))

    def value(self, bits: Bits, size: int | None = None, *, masked: bool = True) -> str:
        """Unless it is `masked`, the bits above its width may be anything."""
        size = size or size_of(len(bits))
        fields = _fields(bits)
        terms = [self._field(x, size, masked or x.end < len(bits)) for x in fields]
        constant = sum(1 << position for position, bit in enumerate(bits) if bit == 1)
        if constant or not terms:
            terms.append(f"{size}'h{constant:x}")
        return terms[0] if len(terms) == 1 else f"({' | '.join(terms)})"

    def _field(self, field: _Field, size: int, masked: bool) -> str:
        number, low, length, copies, position = field
        word, text = self._word(number), self._result(number)
        if low:
            text = f"({text} >> {low})"
        if size_of(word.width) != size:
            text = f"32'({text})" if size == 32 else f"{{32'h0, {text}}}"
        if (masked or copies) and (low + length < word.width or word.operator in _UNMASKED):
            text = f"({text} & {_ones(length, size)})"
        if copies:
            sign = f"{size}'h{1 << length - 1:x}"
            text = f"(-{text})" if length == 1 else f"(({text} ^ {sign}) - {sign})"
            text = f"({text} & {_ones(length + copies, size)})" if masked else text
        return f"({text} << {position})" if position else text

    def _result(self, number: int) -> str:
        if number not in self._kept:
            word = self._word(number)
            text = self._operation(word)
            if self._uses[number] == 1 or (word.variable and not word.operands):
                return text
            self._kept[number] = self._keep(self._places[number], size_of(word.width), text)
        return self._kept[number]

    def _operation(self, word: Word) -> str:
        operator, size = word.operator, size_of(word.width)
        if word.variable:
            self._loading(word.variable)
            if word.operands:
                return f"{size}'({element(word.variable, self.value(word.operands[0]))})"
            return element(word.variable, word.slot)
        if operator == "too wide":
            raise UnsupportedError("a sum or a product of more than 64 bits")
        if operator in ("<<", ">>"):
            bits, amount = word.operands
            return f"({self.value(bits, masked=operator == '>>')} {operator} {self.value(amount)})"
        values = [self.value(bits, masked=operator not in _UNMASKED) for bits in word.operands]
        if operator == "~":
            return f"({values[0]} ^ {_ones(word.width, size)})"
        if operator == "?" and self._branches:
            return "({} != 0 ? {} : {})".format(*values)
        if operator == "?":
            mask = self.value(word.operands[0] * size)
            return f"({values[1]} & {mask} | {values[2]} & ~{mask})"
        text = f"({values[0]} {operator} {values[1]})"
        return f"{{31'h0, {text}}}" if operator in ("<", "!=") else text


def _around_both(one: Place, other: Place) -> Place:
    while one != other[: len(one)]:
        one = one[:-1]
    return one


def _ones(count: int, size: int) -> str:
    return f"{size}'h{(1 << count) - 1:x}"


@lru_cache(maxsize=1 << 16)
def _fields(bits: Bits) -> tuple[_Field, ...]:
    return tuple(_find_fields(bits))


def _find_fields(bits: Bits) -> Iterator[_Field]:
    start = 0
    while start < len(bits):
        stop = end = start + 1
        if bits[start] > 1:
            while stop < len(bits) and bits[stop] == bits[stop - 1] + 1:
                stop = end = stop + 1
            while end < len(bits) and bits[end] == bits[stop - 1]:
                end += 1
            yield _Field(*divmod(bits[start], SPACING), stop - start, end - stop, start)
        start = end
