"""Interleaves the vector unit's commands with the array's, so that both work at the same time.

The two share the LOAD and STORE queues, in which a command that waits holds up all behind it. So
the commands are put in the order in which a rough model of the machine can start them.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from operator import ge, getitem

from systolith.device import Memory
from systolith.driver.emit.hazards import Entry, needs_of
from systolith.driver.mapping import ceil_div
from systolith.driver.timing import cost
from systolith_hw import timing
from systolith_hw.config import Config
from systolith_hw.isa import Command, Compute, Drain, Transfer, Unit, Vector

_ARRAY, _LOAD, _STORE, _VECTOR, _VECTOR_LOAD, _VECTOR_STORE = _STRANDS = range(6)
"""Each strand keeps its order. The array's has its WEIGHTS, COMPUTEs and DRAINs."""
_TAKEN = 0.55
"""A DRAIN takes the vector unit's multipliers, and a STORE its bank's port. This share of their
cycles holds it up."""
_CONTENTION = 1.2
"""All else that slows the vector unit."""


def _strand(entry: Entry) -> int:
    strand = {Unit.LOAD: _LOAD, Unit.STORE: _STORE}.get(entry.command.unit, _ARRAY)
    return strand + _VECTOR * entry.beside


def interleaved(
    entries: Sequence[Entry], sizes: Sequence[int], config: Config, memory: Memory
) -> list[Entry]:
    """With an idle COMPUTE wherever the array waits for a layer of the vector unit, so that the
    marks give that layer the cycles which it does not hide."""
    strands: list[list[tuple[Entry, list[int]]]] = [[] for _ in _STRANDS]
    every = list(needs_of(entries, map(_strand, entries), len(_STRANDS), sizes))
    for entry, needs in zip(entries, every, strict=True):
        strands[_strand(entry)].append((entry, needs))
    # For each strand, and from 1 for each command: its end, and the vector STOREs that it follows.
    ends, follows = [[0.0] for _ in _STRANDS], [[0] for _ in _STRANDS]
    free, order = dict.fromkeys(Unit, 0.0), _Order()
    starts = [0.0] * len(_STRANDS)
    drained = _drained([entry.command for entry, _ in strands[_ARRAY]])
    useful = _useful_after(entries, every)

    def head(strand: int) -> tuple[float, bool, int] | None:
        """When its next command can start, and whether that gives way to others."""
        done = len(ends[strand]) - 1
        if done == len(strands[strand]):
            return None
        entry, needs = strands[strand][done]
        if strand != _ARRAY and drained[needs[_ARRAY]] >= len(ends[_ARRAY]):
            return None
        if any(map(ge, needs, map(len, ends))):
            return None
        start = max(*map(getitem, ends, needs), free[entry.command.unit], starts[strand])
        return start, strand == _LOAD and useful[done] >= len(ends[_VECTOR_STORE]), strand

    for _ in range(len(entries)):
        start, _, strand = min(filter(None, map(head, _STRANDS)))
        entry, needs = strands[strand][len(ends[strand]) - 1]
        command, earlier = entry.command, zip(needs, follows, strict=True)
        stores = max(follows[strand][-1], *(own[need] for need, own in earlier))
        follows[strand].append(len(ends[strand]) if strand == _VECTOR_STORE else stores)
        if isinstance(command, Compute):
            order.mark_before(entry.owner, stores, stalled=start > free[Unit.COMPUTE])
        busy, lag = _cycles(command, config, memory)
        # A DRAIN follows the sums as they come.
        end = max(start + busy, free[Unit.COMPUTE] if isinstance(command, Drain) else 0)
        free[command.unit], starts[strand] = end, start
        ends[strand].append(end + lag)
        if free[Unit.VECTOR] > start and command.unit in (Unit.DRAIN, Unit.STORE):
            free[Unit.VECTOR] = ends[_VECTOR][-1] = free[Unit.VECTOR] + _TAKEN * busy
        order.append(entry)
    order.mark_before(-1, len(strands[_VECTOR_STORE]), stalled=True)
    return order.entries()


def _useful_after(entries: Sequence[Entry], needs: Sequence[Sequence[int]]) -> list[int]:
    """For each of the array's LOADs, the vector unit's STOREs that make its COMPUTE's weights.

    Until those are under way, it must not hold up the LOADs that lead to them.
    """
    counts, stores = [], 0
    for entry, own in zip(reversed(entries), reversed(needs), strict=True):
        if isinstance(entry.command, Compute):
            stores = own[_VECTOR_STORE]
        elif _strand(entry) == _LOAD:
            counts.append(stores)
    return counts[::-1]


def _drained(commands: Sequence[Command]) -> list[int]:
    """For each count of the array's commands, the count by which their sums are all drained.

    A COMPUTE may not end before its DRAIN has begun. So what waits for it must come after that
    DRAIN, or it could hold up in its queue a command that the DRAIN waits for.
    """
    counts, first = list(range(len(commands) + 1)), None
    for number, command in enumerate(commands, 1):
        if isinstance(command, Compute) and not command.suspend:
            first = first or number
        elif isinstance(command, Drain) and first:
            counts[first:number], first = [number] * (number - first), None
    return counts


class _Order:
    """The commands so far, and the idle COMPUTEs between them."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._idles: dict[int, list[Entry]] = defaultdict(list)
        """By the position after which they come."""
        self._stores: list[int] = []
        self._latest, self._done, self._marked = 0, 0, set[int]()

    def append(self, entry: Entry) -> None:
        if _strand(entry) == _VECTOR_STORE:
            self._stores.append(len(self._entries))
        elif isinstance(entry.command, Compute | Drain):
            self._latest = len(self._entries)
        self._entries.append(entry)

    def mark_before(self, owner: int, stores: int, *, stalled: bool) -> None:
        """For a COMPUTE of layer `owner` that comes after so many of the vector unit's STOREs.

        Each mark goes as early as it can, so that it is dealt by the time that its layer ends.
        """
        last = {self._entries[at].owner: at for at in self._stores[self._done : stores]}
        self._done = stores
        self._marked.add(owner)
        for layer, at in last.items():
            if layer != owner and (stalled or layer not in self._marked):
                self._marked.add(layer)
                idle = Entry(Compute(idle=1), layer, None, self._entries[at].writes, (), False)
                self._idles[max(at, self._latest)].append(idle)

    def entries(self) -> list[Entry]:
        return [x for at, entry in enumerate(self._entries) for x in (entry, *self._idles[at])]


def _cycles(c: Command, config: Config, memory: Memory) -> tuple[float, float]:
    """For how long it keeps its unit, and how much later its results are there."""
    match c:
        case Transfer():
            beats = cost.run_beats(c.length, c.memory_run_step)
            return c.planes * c.runs * cost.run_cycles(memory, beats), memory.latency + timing.WRITE
        case Compute() if c.depthwise:
            return c.column_tiles * (c.width + c.kernel_width) * (c.height + 1), 0
        case Compute():
            tiles = ceil_div(prod((c.kernel_height, c.kernel_width, c.run)), config.rows)
            feeding = config.tile_bytes / memory.bytes_per_cycle
            return c.column_tiles * tiles * max(c.width * c.height, feeding), 0
        case Drain():
            tiles = ceil_div(c.channels, c.tile_channels)
            pixel = cost.drain_pixel_cycles(config, c.route, min(c.channels, c.tile_channels))
            return tiles * max(1, c.blocks) * c.width * c.height * pixel, timing.result(config)
        case Vector():
            return _CONTENTION * cost.vector_cycles(config, c), 0
    return 0, 0
