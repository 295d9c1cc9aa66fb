"""When each unit was at work, from the strobes of the RTL's event ports."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from systolith.cosim.strobes import DONE, INTERRUPT, STARTED
from systolith.errors import HardwareError
from systolith.report.schema import Layer, Report
from systolith_hw.isa import Unit

Span = tuple[int, int]
"""A first cycle, and the cycle after the last."""
CommandSpans = dict[Unit, list[Span]]
"""The span of each command, in order."""

DISPLAY_ORDER = (Unit.WEIGHTS, Unit.LOAD, Unit.COMPUTE, Unit.DRAIN, Unit.VECTOR, Unit.STORE)


class Timeline(NamedTuple):
    """Cycles count as `total.cycles` does."""

    turns: list[tuple[int, Span]]
    """When each layer had the array, by its index among the accelerator's layers."""
    commands: CommandSpans
    """Empty unless the RTL ran."""


def from_events(events: Iterable[tuple[int, int]], segment_cycles: Sequence[int]) -> CommandSpans:
    """`events` are the testbench's cycles and bits. Its clock also runs between segments, so each
    segment is placed by the interrupt that ends it."""
    timeline: CommandSpans = {unit: [] for unit in Unit}
    bounds = pairwise(accumulate(segment_cycles, initial=0))
    for (start, end), segment in zip(bounds, _split(events), strict=False):
        moved = [(max(start, cycle - segment[-1][0] + end), bits) for cycle, bits in segment]
        for unit in Unit:
            timeline[unit] += _pair(unit, moved)
    return timeline


def _split(events: Iterable[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    segment = []
    for cycle, bits in events:
        segment.append((cycle, bits))
        if bits & INTERRUPT:
            yield segment
            segment = []


def _pair(unit: Unit, events: Iterable[tuple[int, int]]) -> list[Span]:
    spans = []
    starts: deque[int] = deque()
    for cycle, bits in events:
        if bits & STARTED[unit]:
            starts.append(cycle)
        if bits & DONE[unit]:
            if not starts:
                raise HardwareError(f"{unit.name} finished a command that it had not started")
            spans.append((starts.popleft(), cycle))
    if starts:
        raise HardwareError(f"the interrupt came before {unit.name} had finished its commands")
    return spans


def layer_spans(report: Report, timeline: Timeline) -> list[tuple[Layer, Span]]:
    layers = [layer for layer in report["layers"] if layer["placement"] == "accelerator"]
    return [(layers[index], span) for index, span in timeline.turns]


def chain_spans(report: Report, timeline: Timeline) -> Iterator[tuple[list[Layer], Span]]:
    """The same, with the turns of layers that are interleaved taken together."""
    last_turn = {index: number for number, (index, _) in enumerate(timeline.turns)}
    layers, start, until = dict[int, Layer](), 0, 0
    for number, (layer, (_, end)) in enumerate(layer_spans(report, timeline)):
        index = timeline.turns[number][0]
        layers[index], until = layer, max(until, last_turn[index])
        if number == until:
            yield list(layers.values()), (start, end)
            layers, start = {}, end
