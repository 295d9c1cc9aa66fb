"""When each unit was at work, from the strobes of the RTL's event ports."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from systolith.cosim.strobes import DONE, INTERRUPT, STARTED
from systolith.errors import HardwareError
from systolith.report.schema import Layer, Report
from systolith_hw.isa import Unit
from systolith_model.graph import Array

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
    cycles, bits = np.fromiter(chain.from_iterable(events), np.int64).reshape(-1, 2).T
    segments = pairwise([0, *np.flatnonzero(bits & INTERRUPT) + 1])
    bounds = pairwise(accumulate(segment_cycles, initial=0))
    for (start, end), (first, stop) in zip(bounds, segments, strict=False):
        moved = np.maximum(start, cycles[first:stop] - cycles[stop - 1] + end)
        for unit in Unit:
            timeline[unit] += _pair(unit, moved, bits[first:stop])
    return timeline


def _pair(unit: Unit, cycles: Array, bits: Array) -> Iterator[Span]:
    starts, ends = (np.flatnonzero(bits & strobe[unit]) for strobe in (STARTED, DONE))
    if len(ends) > len(starts) or (ends < starts[: len(ends)]).any():
        raise HardwareError(f"{unit.name} finished a command that it had not started")
    if len(starts) > len(ends):
        raise HardwareError(f"the interrupt came before {unit.name} had finished its commands")
    return zip(cycles[starts].tolist(), cycles[ends].tolist(), strict=True)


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
