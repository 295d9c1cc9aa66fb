"""Tensors that stay in memory from start to start, and that a program finds further on each time.

A tape has a row for each position. A program reads the rows before some position as one input, and
writes the rows from there on as one output. All its addresses in a tape move together, so their
overlaps, and with them the waits between its commands, are the same at every position.
"""

from bisect import bisect
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from systolith.driver.program import Blob, Placed, Program
from systolith_hw import isa
from systolith_hw.config import BUS_BYTES


class Tape(NamedTuple):
    addresses: range
    row_bytes: int
    origin: int
    """The address of position 0. Rows before it are for windows that begin before the start."""

    def at(self, position: int) -> int:
        return self.origin + position * self.row_bytes


class Slid(NamedTuple):
    program: Program
    """The whole of it, as if compiled for that position."""
    update: Program
    """The same for a device that holds the image and the tapes: it writes only what has changed."""


class SlidingProgram:
    """A program of one segment, compiled for one `position`. `tapes` are in order of address."""

    def __init__(self, program: Program, tapes: Collection[Tape], position: int) -> None:
        self.program, self._tapes, self._position = program, list(tapes), position
        self._starts = [tape.addresses.start for tape in tapes]
        (self._segment,) = program.segments
        words = map(isa.words_of, self._segment.commands)
        self._moving = [
            (index, self._segment.command_address + BUS_BYTES * offset, command)
            for index, (command, offset) in enumerate(
                zip(self._segment.commands, accumulate(words, initial=0), strict=False)
            )
            if isinstance(command, isa.Transfer | isa.Weights) and self._step(command.memory)
        ]

    def at(self, position: int) -> Slid:
        rows = position - self._position

        def moved(tensors: Sequence[Placed]) -> tuple[Placed, ...]:
            return tuple(
                replace(x, address=x.address + rows * self._step(x.address)) for x in tensors
            )

        segment, commands, patches = self._segment, list(self._segment.commands), list[Blob]()
        for index, address, command in self._moving:
            assert isinstance(command, isa.Transfer), "WEIGHTS cannot read at any alignment"
            memory = command.memory + rows * self._step(command.memory)
            commands[index] = replace(command, memory=memory)
            patches.append((address, isa.encode(commands[index])))
        fresh = tuple(x for x in segment.inputs if not self._step(x.address))
        segment = replace(
            segment,
            commands=tuple(commands),
            inputs=moved(segment.inputs),
            outputs=moved(segment.outputs),
        )
        return Slid(
            replace(self.program, steps=(segment,), image=(*self.program.image, *patches)),
            replace(self.program, steps=(replace(segment, inputs=fresh),), image=tuple(patches)),
        )

    def _step(self, address: int) -> int:
        """The bytes by which an address moves with each position: 0 outside the tapes."""
        tape = self._tapes[bisect(self._starts, address) - 1]
        return tape.row_bytes if address in tape.addresses else 0
