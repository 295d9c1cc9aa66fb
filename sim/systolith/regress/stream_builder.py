"""Puts a command stream and its memory together, and interprets it along the way."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from systolith.check.arithmetic import MEMORY, Access
from systolith.check.hazards import USERS, LastUsers
from systolith.check.interpreter import Interpreter
from systolith.cosim import POISON
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.isa import (
    AWAITED,
    POSITION_BITS,
    WAIT_BITS,
    Command,
    Compute,
    Load,
    Store,
    Unit,
    Weights,
)
from systolith_model.graph import Array

PROFILE_BYTES = 4096
SCRATCH_BYTES = 3 * 4096
_HORIZON = 4096
"""No command waits for one that is further behind than this, since counts wrap."""


class StreamBuilder:
    """Each command waits for exactly those that touch its bytes, so a late `done` cannot hide.

    The stream begins by filling both banks with noise, and `finish` ends it by storing them. From
    `origin`, the memory holds the profile records, scratch space for transfers, the banks before
    and after, and then what `place` adds.
    """

    def __init__(self, config: Config, rng: Generator, origin: int = 0) -> None:
        self.config, self.origin = config, origin
        self.scratch = origin + PROFILE_BYTES
        noise = rng.integers(0, 256, SCRATCH_BYTES + config.activation_bytes, np.uint8)
        self.initial = np.concatenate(
            [_poison(PROFILE_BYTES), noise, _poison(config.activation_bytes)]
        )
        self.interpreter = Interpreter(config, self.initial.copy(), origin)
        self.commands: list[Command] = []
        self.counts = Counter[Unit]()
        self.marks: list[int] = []
        """The vectors computed by each mark."""
        self._placed = len(self.initial)
        """Nothing is written from here on, so it needs no watching."""
        self._users = LastUsers(self.interpreter.spaces)
        self._move_banks(Load, self.scratch + SCRATCH_BYTES)

    @property
    def end(self) -> int:
        return self.origin + len(self.initial)

    @property
    def stored(self) -> Array:
        """The addresses that some STORE writes."""
        return self.origin + self._users.written(MEMORY)

    def add(self, command: Command, after: Collection[Unit] = ()) -> list[Access]:
        """The command also waits for all the earlier ones of the units in `after`."""
        accesses = self.interpreter.execute(command)
        shared = [a for a in accesses if a.space != MEMORY or a.addresses[0] < self._placed]
        needs = dict(zip(USERS, self._users.needs(shared).tolist(), strict=True))
        self._append(command, needs | {unit: self.counts[unit] for unit in after})
        self._users.record(command.unit, self.counts[command.unit], shared)
        if isinstance(command, Compute) and command.mark:
            self.marks.append(self.interpreter.counters["computing"])
        return accesses

    def repeat(self, commands: list[Command], times: int) -> None:
        """Quickly adds commands whose effect is the same however often and in whatever order."""
        before = self.interpreter.counters.copy()
        for command in commands:
            self.add(command)
        for name, count in (self.interpreter.counters - before).items():
            self.interpreter.counters[name] += count * (times - 2)
        for command in commands * (times - 2):
            self._append(command, {unit: self.counts[unit] - 8 for unit in AWAITED})
        for command in commands:
            self.add(command)

    def place(self, data: Array) -> int:
        """The address of new bytes in memory, which commands may only read."""
        data = np.pad(data, (0, -len(data) % BUS_BYTES))
        address, spaces = self.end, self.interpreter.spaces
        self.initial = np.concatenate([self.initial, data])
        spaces[MEMORY] = np.concatenate([spaces[MEMORY], data])
        return address

    def append_weights(self, data: bytes, split: int = 0, after: Collection[Unit] = ()) -> int:
        """Their position in the weight stream. `split` beats come by a command of their own."""
        position = self.interpreter.appended % (1 << POSITION_BITS)
        data += bytes(-len(data) % self.config.line_bytes)
        address, first = self.place(np.frombuffer(data, np.uint8)), split * BUS_BYTES % len(data)
        if first:
            self.add(Weights(memory=address, length=first))
        self.add(Weights(memory=address + first, length=len(data) - first), after)
        return position

    def finish(self) -> None:
        self._move_banks(Store, self.scratch + SCRATCH_BYTES + self.config.activation_bytes)

    def _append(self, command: Command, needs: dict[Unit, int]) -> None:
        waits = {}
        for unit in AWAITED:
            need = 0 if unit == command.unit else max(needs[unit], 0)
            if unit != Unit.VECTOR:
                need = max(need, self.counts[unit] - _HORIZON) % (1 << WAIT_BITS)
            waits[f"after_{unit.name.lower()}"] = need
        self.commands.append(replace(command, **waits))
        self.counts[command.unit] += 1

    def _move_banks(self, kind: type[Load | Store], address: int) -> None:
        size = self.config.bank_bytes
        for bank in (0, 1):
            self.add(kind(memory=address + bank * size, bank=bank, length=size))


def _poison(size: int) -> Array:
    return np.full(size, POISON, np.uint8)
