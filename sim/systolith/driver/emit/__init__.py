"""The last pass: a schedule's steps as commands with their waits, and its weights as bytes."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from systolith.driver.emit.staging import Stager, within
from systolith.driver.emit.stream import Entry, Stream
from systolith.driver.emit.weights import WeightStream
from systolith.driver.emit.work import Unroller
from systolith.driver.lower import Stage
from systolith.driver.lower.kernels import MatMul
from systolith.driver.program import Blob, LateWeights
from systolith.driver.schedule.steps import Fill, Group
from systolith_hw.config import Config
from systolith_hw.isa import AWAITED, Compute, Drain, Unit, awaited
from systolith_model.graph import Array

_Packers = Mapping[range, Callable[[Array], bytes]]
"""For each blob in memory, how to make it from a kernel's weights."""


class Emitted(NamedTuple):
    entries: list[Entry]
    weights: bytes
    """They belong at the end of the tensors."""
    late_weights: list[LateWeights]


def emit(
    stage: Stage, groups: Sequence[Group], addresses: Mapping[str, int], end: int, config: Config
) -> Emitted:
    """`addresses` are those of the tensors in memory, and `end` is the address after them."""
    stream = Stream(config, end)
    weights, stager = WeightStream(stream, config, end), Stager(stream, addresses)
    late: dict[int, list[tuple[MatMul, _Packers]]] = {}
    for group in groups:
        stager.forget()
        for step in group.steps:
            stream.owner = step.layer
            if isinstance(step, Fill):
                stager.load(step.view, step.box, within(step.region, step.box))
                continue
            unroller = Unroller(config, stream, weights, stager, step)
            unroller.run()
            if isinstance(step.kernel, MatMul):
                late.setdefault(step.layer, []).append((step.kernel, unroller.packers))
    entries = stream.finish()
    verify(entries)
    late_weights = [_late(stage.layers[index].node.name, parts) for index, parts in late.items()]
    return Emitted(entries, bytes(weights.image), late_weights)


def _late(layer: str, parts: Sequence[tuple[MatMul, _Packers]]) -> LateWeights:
    def pack(tensor: Array) -> list[Blob]:
        weights = [(kernel.weights_from(tensor), packers) for kernel, packers in parts]
        return [(at.start, make(values)) for values, blobs in weights for at, make in blobs.items()]

    return LateWeights(layer, parts[0][0].tensor, pack)


def verify(entries: Sequence[Entry]) -> None:
    """The stream cannot deadlock: a command waits only for earlier ones, and each DRAIN takes
    exactly the sums that are finished before it. `systolith.check.audit` checks the rest."""
    counts, results = dict.fromkeys(Unit, 0), 0
    for command, _, _ in entries:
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
