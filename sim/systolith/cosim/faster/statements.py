"""Writes the statements of blocks, and of the tests that wake the blocks which read a change."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from systolith.cosim.faster.blocks import INDEX
from systolith.cosim.faster.expressions import Expressions, Place, element, size_of
from systolith.cosim.faster.flatten import Update
from systolith.cosim.faster.order import Branch
from systolith.cosim.faster.words import WORD, Bits, Netlist, Variable


class _Store(NamedTuple):
    """Whether it can be made in place is known only when all that comes after it is written."""

    target: Variable
    slot: int | str | None
    value: str


Line: TypeAlias = str | _Store


def any_set(flags: str, blocks: Sequence[int]) -> str:
    """`awake` has a bit for each block that runs in this cycle, and `woken` for the next."""
    ((word, mask),) = _masks(blocks)
    return f"({flags}_{word} & {mask}) != 0"


def counted(count: int, *body: Line) -> list[Line]:
    header = f"for ({INDEX} = 0; {INDEX} < {count}; {INDEX} = {INDEX} + 1)"
    return [f"begin /*verilator unroll_disable*/ {header} begin", *body, "end end"]


class Statements:
    """Those of one process. Its blocks must be asked for in the order in which they run."""

    def __init__(self, netlist: Netlist) -> None:
        self._netlist = netlist
        self._scopes = itertools.count()
        self.held_back = set[Variable]()
        """Something reads these after their writes, which therefore wait until the cycle's end."""
        self._written = set[Variable]()

    def updates(self, steps: Sequence[Branch | Update], count: int | None = None) -> list[Line]:
        """With `count`, they are the body of a loop."""
        expressions = self._begin(_uses(steps, ()), branches=not count)
        body = self._steps(expressions, steps, ())
        zeros = (f"{name} = 0;" for name in self._changes.values())
        tests = (
            f"if ({name} != 0) begin {_wake(readers)} end"
            for (readers, _), name in self._changes.items()
        )
        if count:
            self._written |= {step.target for step in steps if isinstance(step, Update)}
            body = counted(count, *sorted(body, key=lambda line: isinstance(line, _Store)))
        return [*zeros, *body, *tests]

    def copies(self, updates: Sequence[Update], sign: str = "=") -> list[Line]:
        """Plain assignments, which wake nobody. An address that is text makes one a loop."""
        expressions = self._begin((update.cases[0][1], ()) for update in updates)
        for target, ((_, bits),), index in updates:
            assert not isinstance(index, tuple)
            line = f"{element(target, index)} {sign} {expressions.value(bits)};"
            self._lines[()] += (
                counted(target.count or 0, line) if isinstance(index, str) else [line]
            )
        return self._lines[()]

    def commits(self, variables: Iterable[Variable]) -> Iterator[Line]:
        """Makes those of their writes that were held back."""
        for variable in filter(self.held_back.__contains__, variables):
            name = variable.name
            if variable.is_memory:
                yield f"if ({name}_due) {name}[{name}_address] = {name}_next; {name}_due = 0;"
            elif variable.count:
                yield from counted(variable.count, f"{name}[{INDEX}] = {name}_next[{INDEX}];")
            else:
                yield f"{name} = {name}_next;"

    def scoped(self, lines: list[Line]) -> list[Line]:
        """With their temporaries. Verilator makes one local if it is set before any branch."""
        text = "\n".join(line for line in lines if isinstance(line, str))
        sizes = dict(re.findall(rf"(?:^|\()(t(\d+)_\d+|{INDEX}) = ", text, re.MULTILINE))
        declarations = (f"reg [{int(size or 32) - 1}:0] {name};" for name, size in sizes.items())
        zeros = (f"{name} = 0;" for name in sizes)
        return [f"begin : scope_{next(self._scopes)}", *declarations, *zeros, *lines, "end"]

    def text(self, line: Line) -> str:
        if isinstance(line, str):
            return line
        target, index, value = line
        if target not in self.held_back:
            return f"{element(target, index)} = {value};"
        name = target.name
        if target.is_memory:
            return f"{name}_due = 1; {name}_address = {index}; {name}_next = {value};"
        return f"{name}_next{element(target, index).removeprefix(name)} = {value};"

    def end_cycle(self) -> None:
        """What is asked for next reads the new values."""
        self._written = set()

    def _begin(self, uses: Iterable[tuple[Bits, Place]], *, branches: bool = True) -> Expressions:
        self._lines = defaultdict[Place, list[Line]](list)
        self._changes: dict[tuple[frozenset[int], int], str] = {}
        self._counts = Counter[int]()
        return Expressions(self._netlist, uses, self._keep, self._loading, branches=branches)

    def _temporary(self, size: int) -> str:
        self._counts[size] += 1
        return f"t{size}_{self._counts[size]}"

    def _keep(self, place: Place, size: int, value: str) -> str:
        self._lines[place].append(f"{(name := self._temporary(size))} = {value};")
        return name

    def _loading(self, variable: Variable) -> None:
        if variable in self._written:
            self.held_back.add(variable)

    def _steps(
        self, expressions: Expressions, steps: Sequence[Branch | Update], place: Place
    ) -> list[Line]:
        for number, step in enumerate(steps):
            if isinstance(step, Update):
                self._store(expressions, step, place)
                continue
            condition, before = expressions.value(step.condition), set(self._written)
            then = self._steps(expressions, step.then, (*place, 2 * number))
            self._written, written = before, self._written
            otherwise = self._steps(expressions, step.otherwise, (*place, 2 * number + 1))
            self._written |= written
            self._lines[place] += [f"if ({condition} != 0) begin", *then]
            self._lines[place] += [*["end else begin"] * bool(otherwise), *otherwise, "end"]
        return self._lines[place]

    def _store(self, expressions: Expressions, update: Update, place: Place) -> None:
        target, ((_, bits),), address = update
        size, value, lines = size_of(target.width), expressions.value(bits), self._lines[place]
        if isinstance(address, tuple):
            lines += [_Store(target, expressions.value(address), value), _wake(target.readers)]
        else:
            value, key = self._keep(place, size, value), (frozenset(target.readers), size)
            if key not in self._changes:
                self._changes[key] = self._temporary(size)
            change = self._changes[key]
            lines.append(f"{change} = {change} | {value} ^ {element(target, address)};")
            lines.append(_Store(target, address, value))
        if address != INDEX:  # A loop stores only after it has computed all of an element.
            self._written.add(target)


def _uses(steps: Sequence[Branch | Update], place: Place) -> Iterator[tuple[Bits, Place]]:
    for number, step in enumerate(steps):
        if isinstance(step, Branch):
            yield step.condition, place
            yield from _uses(step.then, (*place, 2 * number))
            yield from _uses(step.otherwise, (*place, 2 * number + 1))
        else:
            yield step.cases[0][1], place
            if isinstance(step.address, tuple):
                yield step.address, place


def _wake(blocks: Iterable[int]) -> str:
    return " ".join(f"woken_{word} = woken_{word} | {mask};" for word, mask in _masks(blocks))


def _masks(blocks: Iterable[int]) -> Iterator[tuple[int, str]]:
    for word, own in itertools.groupby(sorted(blocks), key=lambda block: block // WORD):
        yield word, f"64'h{sum(1 << block % WORD for block in own):x}"
