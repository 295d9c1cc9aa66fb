"""The command stream: works out each command's dependencies from the bytes that it touches."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from systolith.driver.allocation import ALIGNMENT
from systolith.driver.program import Content
from systolith_hw.config import BUS_BYTES, QUEUE_WORDS, Config
from systolith_hw.isa import AWAITED, COMMANDS, WAIT_BITS, Command, Compute, Unit, words_of

MEMORY, WEIGHT_RING = 2, 3
"""Address spaces, after the two banks."""
_HORIZON = 1024
"""A command this far behind a unit's latest is done: the queues hold far fewer."""
_WAITS = tuple(f"after_{unit.name.lower()}" for unit in AWAITED[:-1])


class Extent(NamedTuple):
    space: int
    start: int
    size: int


class Entry(NamedTuple):
    command: Command
    owner: int
    """The index of its layer."""
    content: Content | None


class Stream:
    """Takes commands in an order that is right when run one at a time, and lets them overlap."""

    def __init__(self, config: Config, tensor_bytes: int) -> None:
        self._granules = (BUS_BYTES, BUS_BYTES, ALIGNMENT, BUS_BYTES)
        sizes = (config.bank_bytes, config.bank_bytes, tensor_bytes, config.weight_bytes)
        # For each granule and each unit, the number of its last command to read, and to write, it.
        self._reads, self._writes = (
            [
                np.zeros((len(AWAITED), size // granule), np.int32)
                for size, granule in zip(sizes, self._granules, strict=True)
            ]
            for _ in range(2)
        )
        self.owner = 0
        """The layer whose commands come next."""
        self._entries: list[Entry] = []
        self._needs: list[list[int]] = []
        self._counts = dict.fromkeys(Unit, 0)

    def append(
        self,
        command: Command,
        reads: Iterable[Extent] = (),
        writes: Iterable[Extent] = (),
        content: Content | None = None,
    ) -> None:
        read, written = ([*map(self._cells, extents)] for extents in (reads, writes))
        hazards = [self._writes[space][:, cells] for space, cells in (*read, *written)]
        hazards += [self._reads[space][:, cells] for space, cells in written]
        needs = np.zeros(len(AWAITED), np.int32)
        for hazard in hazards:
            np.maximum(needs, hazard.max(axis=1, initial=0), out=needs)

        self._counts[command.unit] += 1
        if command.unit in AWAITED:
            unit = AWAITED.index(command.unit)
            for table, touched in ((self._reads, read), (self._writes, written)):
                for space, cells in touched:
                    table[space][unit, cells] = self._counts[command.unit]
            # A unit keeps its own order, and so does AXI for one ID.
            needs[unit] = 0
        self._entries.append(Entry(command, self.owner, content))
        self._needs.append(needs.tolist())

    def finish(self) -> list[Entry]:
        """The commands with their waits and marks, and with prefetches moved ahead."""
        computes = [(c, owner) for c, owner, _ in self._entries if isinstance(c, Compute)]
        for (compute, owner), (_, following) in pairwise(computes):
            compute.mark = owner != following
        counts, vectors_awaited = dict.fromkeys(Unit, 0), dict.fromkeys(Unit, 0)
        ordered = []
        for index in self._hoisted():
            command = self._entries[index].command
            *needs, vector = self._needs[index]
            for name, unit, need in zip(_WAITS, AWAITED, needs, strict=False):
                setattr(command, name, max(need, counts[unit] - _HORIZON) % (1 << WAIT_BITS))
            # This wait takes a word of its own, so a unit does not repeat it.
            if vector > vectors_awaited[command.unit]:
                command.after_vector = vectors_awaited[command.unit] = vector
            counts[command.unit] += 1
            ordered.append(self._entries[index])
        return ordered

    def _hoisted(self) -> list[int]:
        """The order in which each WEIGHTS and LOAD comes as soon as it could start."""
        places: dict[Unit, list[int]] = defaultdict(list)
        for index, (command, _, _) in enumerate(self._entries):
            places[command.unit].append(index)
        keys = [(index, 0) for index in range(len(self._entries))]
        for unit in (Unit.WEIGHTS, Unit.LOAD):
            # Prefetches do not hold up the first block, nor fill their queue and stop the stream.
            earliest, own = places[Unit.DRAIN][0], places[unit]
            lead = QUEUE_WORDS * 3 // 4 // words_of(COMMANDS[unit])
            for number, index in enumerate(own):
                awaited = zip(AWAITED, self._needs[index], strict=True)
                earliest = max(
                    earliest,
                    index - _HORIZON,
                    own[number - lead] if number >= lead else 0,
                    *(places[other][need - 1] for other, need in awaited if need),
                )
                keys[index] = min(keys[index], (earliest, 1))
        return sorted(range(len(keys)), key=keys.__getitem__)

    def _cells(self, extent: Extent) -> tuple[int, slice]:
        granule = self._granules[extent.space]
        return extent.space, slice(
            extent.start // granule, -(-(extent.start + extent.size) // granule)
        )
