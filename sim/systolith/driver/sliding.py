"""Tensors that stay in memory from start to start, and that a program finds further on each time.

A tape has a place for each position. A program reads those before some position as one input, and
writes those from there on as one output. All its addresses in a tape move together, so their
overlaps, and with them the waits between its commands, are the same at every position.
"""

from bisect import bisect
from collections.abc import Collection
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from systolith.driver.program import DENSE, Blob, Pitch, Placed, Program
from systolith_hw import isa
from systolith_hw.config import BUS_BYTES
from systolith_model.graph import TensorType


class Tape(NamedTuple):
    addresses: range
    origin: int
    """The address of position 0. What lies before is for windows that begin before the start."""
    step: int
    """From one position to the next."""
    line_step: int = 0
    """Where the positions are a tensor's last axis: from one of its rows to the next."""

    def placed(self, name: str, type: TensorType, position: int) -> Placed:
        pitch = Pitch(type.shape[-1] * self.step, self.line_step) if self.line_step else DENSE
        return Placed(name, self.origin + position * self.step, type, pitch)


class Slid(NamedTuple):
    program: Program
    """The whole of it, as if compiled for that position. The host reads no tape."""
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
        def moved(address: int) -> int:
            return address + (position - self._position) * self._step(address)

        segment, commands, patches = self._segment, list(self._segment.commands), list[Blob]()
        for index, address, command in self._moving:
            assert isinstance(command, isa.Transfer), "WEIGHTS cannot read at any alignment"
            commands[index] = replace(command, memory=moved(command.memory))
            patches.append((address, isa.encode(commands[index])))
        fresh = tuple(x for x in segment.inputs if not self._step(x.address))
        segment = replace(
            segment,
            commands=tuple(commands),
            inputs=tuple(replace(x, address=moved(x.address)) for x in segment.inputs),
            outputs=tuple(x for x in segment.outputs if not self._step(x.address)),
        )
        return Slid(
            replace(self.program, steps=(segment,), image=(*self.program.image, *patches)),
            replace(self.program, steps=(replace(segment, inputs=fresh),), image=tuple(patches)),
        )

    def _step(self, address: int) -> int:
        """The bytes by which an address moves with each position: 0 outside the tapes."""
        tape = self._tapes[bisect(self._starts, address) - 1]
        return tape.step if address in tape.addresses else 0
