"""Random VECTOR commands, and the loads that give them operands worth computing on."""

from collections.abc import Collection
from dataclasses import replace

from systolith.check.lanes import overwrites_an_operand, vector_accesses
from systolith.regress import values
from systolith.regress.streams.choices import Choices
from systolith.regress.streams.programs import ProgramMaker
from systolith_hw.instructions import (
    MOST_INSTRUCTIONS,
    STEP_BITS,
    TABLE_ENTRIES,
    Element,
    Instruction,
    Reduce,
)
from systolith_hw.isa import Load, Unit, Vector, largest

_LAST_ADDRESS = largest(Vector, "buffer")
_MOST_VECTORS = 90
"""A few strips."""
_MOST_LOADED = 1024
"""Elements of one operand."""


class VectorMaker:
    def __init__(self, choices: Choices) -> None:
        self._stream, self._dice, self._buffer = choices.stream, choices.dice, choices.buffer
        self._has_table = False

    def add(self, after: Collection[Unit] = (), *, rival: bool = False) -> None:
        """A `rival` multiplies for long, and its addresses are half a bank from the usual ones, so
        that it runs beside other commands and contends with them."""
        dice, config = self._dice, self._stream.config
        away = config.bank_bytes // 2 * rival
        load_table = dice.chance(0.05 if self._has_table else 0.3)
        self._has_table |= load_table
        divides = dice.chance(0.2)
        maker = ProgramMaker(dice, has_table=self._has_table, divides=divides, multiplies=rival)
        for _ in dice.steps(1, dice.pick({1: 2, 3: 4, 8: 3, MOST_INSTRUCTIONS: 1})):
            maker.add()
        vectors = _MOST_VECTORS // (3 if divides else 1)
        command = self._shape(vectors if rival else dice.small(vectors))
        command = replace(
            self._results(command, away, in_float=maker.gives_float),
            instructions=len(maker.program),
            program=tuple(self._placed(x, command, away) for x in maker.program),
            load_table=load_table,
            lane_tables=dice.chance(0.25),
            table_buffer=self._address(away),
        )
        command = self._without_overlap(self._in_place(command) if dice.chance(0.15) else command)
        if load_table and dice.chance(0.5):
            exponent = dice.one_of(None, 127)
            self._load(command.bank, command.table_buffer, Element.WORD, TABLE_ENTRIES, exponent)
        for x, exponent in zip(command.program[:6], maker.exponents, strict=False):
            self._load_operands(x, command, exponent)
        self._stream.add(command, after)

    def _address(self, away: int) -> int:
        return (self._buffer() + away) & _LAST_ADDRESS

    def _shape(self, vectors: int) -> Vector:
        """About so many vectors, in rows that are often short."""
        dice, lanes = self._dice, self._stream.config.vector_lanes
        along = dice.small(vectors)
        planes = dice.small(vectors // along) if dice.chance(0.4) else 1
        length = along * lanes - (dice.between(0, lanes - 1) if dice.chance(0.7) else 0)
        return Vector(planes=planes, rows=vectors // along // planes, length=length)

    def _steps(self, c: Vector, row_bytes: int, size: int) -> tuple[int, int]:
        """Of rows and of planes: mostly dense or nearly, and else none or any."""
        dice, steps, dense = self._dice, [], row_bytes
        for count in (c.rows, c.planes):
            gap = size * (dice.small(8) - 1)
            odds = {dense + gap: 6} | {0: 2, dice.between(1, 2**STEP_BITS - 1): 1}
            steps.append(dice.pick(odds) % 2**STEP_BITS)
            dense = max(dense, steps[-1] * count)
        return steps[0], steps[1]

    def _results(self, c: Vector, away: int, *, in_float: bool) -> Vector:
        dice = self._dice
        reductions = {Reduce.NONE: 5} | dict.fromkeys([*Reduce][1:], 1)
        reduce = dice.pick(reductions | {Reduce.FLOAT_MAXIMUM: 1 + in_float})
        outputs = dict.fromkeys([Element.WORD, *Element], 1) | {Element.WORD: 3 + 3 * in_float}
        output = dice.pick(outputs | {Element.NONE: 4 * bool(reduce)})
        row_step, plane_step = self._steps(c, c.length * output.size, output.size)
        return replace(
            c,
            output=output,
            bank=dice.between(0, 1),
            buffer=self._address(away),
            row_step=row_step,
            plane_step=plane_step,
            reduce=reduce,
            reduce_buffer=self._address(away),
        )

    def _placed(self, x: Instruction, c: Vector, away: int) -> Instruction:
        dice, size, scalar_size = self._dice, Element(x.vector).size, Element(x.scalar).size
        skip = dice.small(dice.one_of(4, 4095)) if dice.chance(0.15) else 0
        vector_steps = self._steps(c, size if skip else size * c.length, size)
        scalar_steps = self._steps(c, scalar_size, scalar_size)
        return replace(
            x,
            bank=dice.between(0, 1),
            vector_buffer=self._address(away),
            vector_row_step=vector_steps[0],
            vector_plane_step=vector_steps[1],
            vector_skip=skip,
            scalar_buffer=self._address(away),
            scalar_row_step=scalar_steps[0],
            scalar_plane_step=scalar_steps[1],
        )

    def _in_place(self, c: Vector) -> Vector:
        """The results replace the first vector operand, if that is of their size."""
        for x in c.program:
            if x.vector and Element(x.vector).size == Element(c.output).size:
                c = replace(c, row_step=x.vector_row_step, plane_step=x.vector_plane_step)
                return replace(c, bank=x.bank, buffer=x.vector_buffer)
        return c

    def _without_overlap(self, c: Vector) -> Vector:
        """Moves the reductions from the output, and to the other bank the operands in its way."""
        config = self._stream.config

        def overlaps(c: Vector, *program: Instruction) -> bool:
            accesses = vector_accesses(replace(c, program=program), config)
            return overwrites_an_operand(c, *accesses, config)

        if overlaps(c):
            c = replace(c, reduce_buffer=(c.buffer - 4 * c.planes * c.rows) & _LAST_ADDRESS)
        if overlaps(c):
            c = replace(c, output=Element.NONE)
        program = (replace(x, bank=1 - c.bank) if overlaps(c, x) else x for x in c.program)
        return replace(c, program=tuple(program))

    def _load_operands(self, x: Instruction, c: Vector, exponent: int | None) -> None:
        """Others are the bank's noise, or what earlier commands made."""
        reads, _ = vector_accesses(replace(c, program=(x,)), self._stream.config)
        for kind, read in zip(filter(None, (x.vector, x.scalar)), reads, strict=True):
            if self._dice.chance(0.8):
                start = int(read.addresses.flat[0])
                span = int(((read.addresses - start) % self._stream.config.bank_bytes).max())
                self._load(x.bank, start, Element(kind), span // Element(kind).size + 1, exponent)

    def _load(self, bank: int, start: int, kind: Element, count: int, exponent: int | None) -> None:
        data = values.stored(self._dice.data(), kind, min(count, _MOST_LOADED), exponent)
        address = self._stream.place(data)
        self._stream.add(Load(memory=address, bank=bank, buffer=start, length=len(data)))
