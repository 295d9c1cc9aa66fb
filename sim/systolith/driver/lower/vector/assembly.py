"""Covers an expression with instructions, and gives them registers and a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from systolith.driver.lower.vector.expressions import (
    Constant,
    Expression,
    Operation,
    Read,
    Stage,
    walk,
)
from systolith_hw.instructions import (
    MOST_INSTRUCTIONS,
    TABLE_ENTRIES,
    VECTOR_REGISTERS,
    Combine,
    LookUp,
    Source,
)
from systolith_model.graph import Array

MOST_READS = 8
"""Each takes its share of the buffer."""
_ZERO = Constant((), 0)


class Line(NamedTuple):
    """An instruction's fields, but for the addresses of what it reads."""

    fields: dict[str, int]
    vector: Read | None
    scalar: Read | None


class Assembly(NamedTuple):
    lines: list[Line]
    table: bytes | None


def assemble(root: Expression) -> Assembly | None:
    """None if it takes more instructions, registers, operands or table entries than there are."""
    parts = walk(root)
    tables = _Tables([part for part in parts if isinstance(part, Operation)])
    if not tables.fit or sum(isinstance(part, Read) for part in parts) > MOST_READS:
        return None
    cover = _Cover(parts, tables)
    cover.compute(root)
    lines = _allocate(cover.drafts) if len(cover.drafts) <= MOST_INSTRUCTIONS else None
    return Assembly(lines, tables.image()) if lines else None


def is_scalar(read: Read) -> bool:
    """Whether it is the same all along a row."""
    return read.view.repeats_along(len(read.shape) - 1)


class _Tables:
    """Tables of 32 bits lie one after the other. Up to four of int8 share each entry."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        tables = {x.table.tobytes(): x.table for x in operations if x.table is not None}
        self._tables: dict[bytes, Array] = dict(sorted(tables.items()))
        narrow = [table.itemsize == 1 for table in tables.values()]
        entries = sum(map(len, tables.values()))
        self.fit = len(narrow) <= 4 if all(narrow) else not any(narrow) and entries <= TABLE_ENTRIES

    def fields(self, lookup: Operation) -> dict[str, int]:
        assert lookup.table is not None
        number = list(self._tables).index(lookup.table.tobytes())
        kind, offset = LookUp.BYTE_0 + number, lookup.fields["table_offset"]
        if lookup.table.itemsize > 1:
            kind, offset = LookUp.WORD, offset + sum(map(len, [*self._tables.values()][:number]))
        return {"look_up": kind, "table_offset": offset % TABLE_ENTRIES}

    def image(self) -> bytes | None:
        if not (tables := list(self._tables.values())) or tables[0].ndim > 1:
            return None
        if tables[0].itemsize == 1:
            return np.pad(np.stack(tables, 1), ((0, 0), (0, 4 - len(tables)))).tobytes()
        return b"".join(self._tables).ljust(4 * TABLE_ENTRIES, b"\0")


@dataclass(eq=False)
class _Draft:
    """An instruction whose operands are still leaves, or the drafts that compute them."""

    fields: dict[str, int] = field(default_factory=dict)
    operands: dict[str, "Constant | Read | _Draft"] = field(default_factory=dict)


class _Cover:
    """From the root down, an instruction takes in each operation that only it needs, as long as
    that fits the order of its stages."""

    def __init__(self, parts: Sequence[Expression], tables: _Tables) -> None:
        operations = (part for part in parts if isinstance(part, Operation))
        self._uses = Counter(operand for operation in operations for operand in operation.operands)
        self._tables = tables
        self._computed: dict[Expression, _Draft] = {}
        self.drafts: list[_Draft] = []

    def compute(self, root: Expression) -> _Draft:
        if root not in self._computed:
            draft = _Draft()
            operands = self._match(root, draft.fields)
            # The operand that takes the most work goes first, while the most registers are free.
            for name in sorted(operands, key=lambda name: -len(walk(operands[name]))):
                operand = operands[name]
                if isinstance(operand, Operation) or not _has_room(draft, operand):
                    draft.operands[name] = self.compute(operand)
                else:
                    draft.operands[name] = operand
            self.drafts.append(draft)
            self._computed[root] = draft
        return self._computed[root]

    def _match(self, root: Expression, fields: dict[str, int]) -> dict[str, Expression]:
        def at(part: Expression, stage: Stage) -> Operation | None:
            own = part is root or self._uses[part] == 1
            return part if isinstance(part, Operation) and part.stage == stage and own else None

        def gain(product: Expression, other: Expression) -> int:
            return bool(at(product, Stage.MULTIPLY)) + bool(at(other, Stage.LOOK_UP))

        part, operands = root, dict[str, Expression]()
        for stage in (Stage.CLAMP, Stage.FINISH):
            if found := at(part, stage):
                fields.update(found.fields)
                (part,) = found.operands
        if at(part, Stage.LOOK_UP):
            fields["combine"] = Combine.OR
            operands["c"], part = part, _ZERO
        elif found := at(part, Stage.COMBINE):
            fields.update(found.fields)
            pair, combine = found.operands, fields["combine"]
            if pair[1:] and combine != Combine.LESS and gain(*pair[::-1]) > gain(*pair):
                pair = pair[::-1]
                fields["combine"] = (
                    Combine.SUBTRACT_FROM if combine == Combine.SUBTRACT else combine
                )
            part = pair[0]
            operands.update(zip("c", pair[1:], strict=False))
        if "c" in operands and (found := at(operands["c"], Stage.LOOK_UP)):
            fields.update(self._tables.fields(found))
            (operands["c"],) = found.operands
        if found := at(part, Stage.MULTIPLY):
            fields.update(found.fields)
            return {"a": found.operands[0], "b": found.operands[1], **operands}
        return {"a": part, **operands}


def _has_room(draft: _Draft, leaf: Constant | Read) -> bool:
    """An instruction has two constants, one vector and one scalar."""
    others = draft.operands.values()
    if isinstance(leaf, Constant):
        return sum(isinstance(other, Constant) for other in others) < 2
    rivals = (other for other in others if isinstance(other, Read) and other != leaf)
    return all(is_scalar(rival) != is_scalar(leaf) for rival in rivals)


def _allocate(drafts: Sequence[_Draft]) -> list[Line] | None:
    last_use = {operand: draft for draft in drafts for operand in draft.operands.values()}
    registers: dict[_Draft, int] = {}
    lines = []
    for draft in drafts:
        fields = {**dict.fromkeys("abc", int(Source.FIRST)), **draft.fields}
        constants, reads = [Source.SECOND, Source.FIRST], dict[Source, Read]()
        for name, operand in draft.operands.items():
            if isinstance(operand, _Draft):
                fields[name] = registers[operand]
            elif isinstance(operand, Read):
                fields[name] = source = Source.SCALAR if is_scalar(operand) else Source.VECTOR
                reads[source] = operand
            else:
                fields[name] = source = constants.pop()
                fields[source.name.lower()] = operand.bits
        registers = {x: number for x, number in registers.items() if last_use[x] is not draft}
        if not (free := set(range(VECTOR_REGISTERS)) - set(registers.values())):
            return None
        fields["result"] = registers[draft] = min(free)
        lines.append(Line(fields, reads.get(Source.VECTOR), reads.get(Source.SCALAR)))
    return lines
