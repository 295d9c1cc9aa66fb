"""The last pass: a schedule's steps as commands with their waits, and its weights as bytes."""

from collections.abc import Mapping, Sequence

from systolith.device import Memory
from systolith.driver.emit.hazards import Entry
from systolith.driver.emit.staging import Stager, within
from systolith.driver.emit.stream import Stream
from systolith.driver.emit.vector import VectorUnroller
from systolith.driver.emit.weights import Shelf, WeightStream
from systolith.driver.emit.work import Unroller
from systolith.driver.program import Pitch
from systolith.driver.schedule.bundles import Bundle
from systolith.driver.schedule.steps import Fill, Group, Work
from systolith_hw.config import Config
from systolith_hw.isa import AWAITED, Compute, Drain, Unit, awaited


def emit(
    groups: Sequence[Group],
    addresses: Mapping[str, int],
    end: int,
    config: Config,
    memory: Memory,
    pitches: Mapping[str, Pitch],
    shelf: Shelf,
) -> tuple[list[Entry], bytes]:
    """`addresses` are those of the tensors in memory. The weights belong after them, at `end`."""
    stream = Stream(config, end, pitches)
    weights, stager = WeightStream(stream, config, end, shelf), Stager(stream, addresses)
    vector = VectorUnroller(config, stream, weights, addresses)
    for group in groups:
        stager.forget()
        for step in group.steps:
            stream.owner, stream.beside = step.layer, isinstance(step, Bundle)
            match step:
                case Fill():
                    stager.load(step.view, step.box, within(step.region, step.box))
                case Bundle():
                    vector.run(step)
                case Work():
                    Unroller(config, stream, weights, stager, step).run()
    entries = stream.finish(memory)
    verify(entries)
    return entries, bytes(weights.image)


def verify(entries: Sequence[Entry]) -> None:
    """The stream cannot deadlock: a command waits only for earlier ones, and each DRAIN takes
    exactly the sums that are finished before it. `systolith.check.audit` checks the rest."""
    counts, results = dict.fromkeys(Unit, 0), 0
    for command, *_ in entries:
        for unit, wait in zip(AWAITED, awaited(command, counts), strict=True):
            assert wait <= counts[unit], command
        counts[command.unit] += 1
        if isinstance(command, Compute) and not (command.suspend or command.idle):
            kept = range(0, command.height, command.keep_y), range(0, command.width, command.keep_x)
            sums = command.column_tiles * (command.kernel_width if command.blocks else 1)
            results += sums * len(kept[0]) * len(kept[1])
        elif isinstance(command, Drain):
            tiles = len(range(0, command.channels, command.tile_channels)) * (command.blocks or 1)
            assert results == tiles * command.height * command.width, command
            results = 0
    assert results == 0, "the last sums are never drained"
