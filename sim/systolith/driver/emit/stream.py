"""The command stream: its order, and each command's waits and marks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from systolith.device import Memory
from systolith.driver.emit.hazards import Entry, Extent, needs_of
from systolith.driver.emit.overlap import interleaved
from systolith.driver.program import Content, Pitch
from systolith_hw.config import QUEUE_WORDS, Config
from systolith_hw.isa import AWAITED, COMMANDS, WAIT_BITS, Command, Compute, Unit, words_of

_HORIZON = 1024
"""A command this far behind a unit's latest is done: the queues hold far fewer."""
_WAITS = tuple(f"after_{unit.name.lower()}" for unit in AWAITED[:-1])
_QUEUES = {unit: number for number, unit in enumerate(AWAITED)}


class Stream:
    """Takes commands in an order that is right when run one at a time, and lets them overlap."""

    def __init__(
        self, config: Config, tensor_bytes: int, pitches: Mapping[str, Pitch] = {}
    ) -> None:
        self._config, self.pitches = config, pitches
        self._sizes = (config.bank_bytes, config.bank_bytes, tensor_bytes, config.weight_bytes)
        self.owner = 0
        """The layer whose commands come next."""
        self.beside = False
        """Whether they are the vector unit's, or transfers for it."""
        self._entries: list[Entry] = []

    def append(
        self,
        command: Command,
        reads: Sequence[Extent] = (),
        writes: Sequence[Extent] = (),
        content: Content | None = None,
    ) -> None:
        self._entries.append(Entry(command, self.owner, content, reads, writes, self.beside))

    def finish(self, memory: Memory) -> list[Entry]:
        """The commands with their waits and marks, and with prefetches moved ahead."""
        entries = self._entries
        if any(entry.beside for entry in entries):
            entries = list(interleaved(entries, self._sizes, self._config, memory))
        computes = [(x.command, x.owner) for x in entries if isinstance(x.command, Compute)]
        for (compute, owner), (_, following) in pairwise(computes):
            compute.mark = owner != following
        queues = (_QUEUES.get(entry.command.unit) for entry in entries)
        every = list(needs_of(entries, queues, len(AWAITED), self._sizes))
        counts, vectors_awaited = dict.fromkeys(Unit, 0), dict.fromkeys(Unit, 0)
        ordered = []
        for index in _hoisted(entries, every):
            command, (*needs, vector) = entries[index].command, every[index]
            for name, unit, need in zip(_WAITS, AWAITED, needs, strict=False):
                setattr(command, name, max(need, counts[unit] - _HORIZON) % (1 << WAIT_BITS))
            # This wait takes a word of its own, so a unit does not repeat it.
            if vector > vectors_awaited[command.unit]:
                command.after_vector = vectors_awaited[command.unit] = vector
            counts[command.unit] += 1
            ordered.append(entries[index])
        return ordered


def _hoisted(entries: Sequence[Entry], needs: Sequence[Sequence[int]]) -> list[int]:
    """The order in which each WEIGHTS and LOAD comes as soon as it could start."""
    places: dict[Unit, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        places[entry.command.unit].append(index)
    keys = [(index, 0) for index in range(len(entries))]
    first_block = min(places[Unit.DRAIN][:1] + places[Unit.STORE][:1])
    for unit in (Unit.WEIGHTS, Unit.LOAD):
        # Prefetches do not hold up the first block, nor fill their queue and stop the stream.
        earliest, own = first_block, places[unit]
        lead = QUEUE_WORDS * 3 // 4 // words_of(COMMANDS[unit])
        for number, index in enumerate(own):
            awaited = zip(AWAITED, needs[index], strict=True)
            earliest = max(
                earliest,
                index - _HORIZON,
                own[number - lead] if number >= lead else 0,
                *(places[other][need - 1] for other, need in awaited if need),
            )
            keys[index] = min(keys[index], (earliest, 1))
    return sorted(range(len(keys)), key=keys.__getitem__)
