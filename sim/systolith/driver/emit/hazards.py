"""Which earlier commands each command must wait for, from the bytes that they touch."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from systolith.driver.allocation import ALIGNMENT
from systolith.driver.program import Content
from systolith_hw.config import BUS_BYTES
from systolith_hw.isa import Command
from systolith_model.graph import Array

MEMORY, WEIGHT_RING = 2, 3
"""Address spaces, after the two banks."""
_GRANULES = (BUS_BYTES, BUS_BYTES, ALIGNMENT, BUS_BYTES)


class Extent(NamedTuple):
    space: int
    start: int
    size: int
    repeats: tuple[tuple[int, int], ...] = ()
    """Loops that repeat those bytes, from the inside, each with its count and its step."""

    @property
    def cells(self) -> slice | Array:
        """Blocks that lie side by side share none, and so need not wait for each other."""
        granule, size, starts = _GRANULES[self.space], self.size, None
        for count, step in self.repeats:
            if starts is None and (count == 1 or step < size + granule):
                size += (count - 1) * step
            else:
                starts = np.add.outer(
                    np.arange(count) * step, self.start if starts is None else starts
                )
        if starts is None:
            return slice(self.start // granule, -(-(self.start + size) // granule))
        within = np.minimum(np.arange(0, size + granule - 1, granule), size - 1)
        return np.add.outer(starts, within).ravel() // granule


class Entry(NamedTuple):
    command: Command
    owner: int
    """The index of its layer."""
    content: Content | None
    reads: Sequence[Extent]
    writes: Sequence[Extent]
    beside: bool
    """It is the vector unit's work, or a transfer for that, which may run beside the array's."""


def needs_of(
    entries: Iterable[Entry], queues: Iterable[int | None], count: int, sizes: Sequence[int]
) -> Iterator[list[int]]:
    """For each entry, how many commands of each of `count` queues must be done before it starts.

    `queues` has each entry's own queue, or None if nothing can wait for it. A queue keeps its own
    order, and so does AXI for one ID. `sizes` are those of the address spaces.
    """
    # For each granule and each queue, the number of its last command to touch it, and to write it.
    shapes = [(count, size // granule) for size, granule in zip(sizes, _GRANULES, strict=True)]
    users, writers = ([np.zeros(shape, np.int32) for shape in shapes] for _ in range(2))
    issued, nothing = [0] * count, np.zeros((count, 1), np.int32)
    for entry, queue in zip(entries, queues, strict=True):
        # Weights lie beyond the end of the tensors, and nothing writes them.
        read = [(x.space, x.cells) for x in entry.reads if x.start < sizes[x.space]]
        written = [(x.space, x.cells) for x in entry.writes]
        hazards = [writers[space][:, cells] for space, cells in read]
        hazards += [users[space][:, cells] for space, cells in written]
        needs = np.maximum.reduce(np.concatenate([nothing, *hazards], 1), 1).tolist()
        if queue is not None:
            issued[queue] += 1
            for space, cells in read + written:
                users[space][queue, cells] = issued[queue]
            for space, cells in written:
                writers[space][queue, cells] = issued[queue]
            needs[queue] = 0
        yield needs
