"""Cuts a segment's layers into chains, and chooses what stays on chip between them.

This is a shortest path. A point is a place between two layers, with the tensors that are on chip
there, and an edge is one layer or a chain. Chains are short, so the time is linear in the layers.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import NamedTuple

from systolith.device import Memory
from systolith.driver.lower import Stage
from systolith.driver.lower.kernels import Layer
from systolith.driver.lower.vector.layers import VectorLayer
from systolith.driver.schedule.chain import Chain, link_up
from systolith.driver.schedule.depth_first import chain_group, plan_chain
from systolith.driver.schedule.regions import Regions
from systolith.driver.schedule.residency import Readers, Scratchpad
from systolith.driver.schedule.splitting import split
from systolith.driver.schedule.steps import Group
from systolith.driver.schedule.tiling import best_pitch
from systolith.driver.schedule.vector_groups import VectorGroups
from systolith.driver.schedule.whole_layer import plan_layer
from systolith_hw.config import Config

LONGEST_CHAIN = 6
_PATHS = 3
"""The points that are kept for each place."""
_SMALL = 4
"""A tensor of which this many fit in a bank just stays there, and ends a chain."""
_MARGIN = 0.01
"""A chain must gain this share of its cycles, since its price is less exact than a layer's."""


class _Point(NamedTuple):
    cycles: float
    pad: Scratchpad
    previous: "_Point | None" = None
    group: Callable[[], Group] | None = None
    """Lists the steps of the edge that led here. Few edges are ever asked to."""


class Search:
    def __init__(self, stage: Stage, config: Config, memory: Memory) -> None:
        self._config, self._memory, self._readers = config, memory, Readers(stage, config)
        self._all = stage.layers
        self._layers = {n: x for n, x in enumerate(stage.layers) if isinstance(x, Layer)}
        self._kernels = {
            index: [part for kernel in layer.kernels for part in split(kernel, config)]
            for index, layer in self._layers.items()
        }
        self._vector = VectorGroups(stage.layers, self._readers, config, memory)
        self._points = [[_Point(0, self._vector.sharing.empty(0))]]

    def groups(self) -> list[Group]:
        for last, layer in enumerate(self._all):
            if isinstance(layer, VectorLayer):
                start = self._points[last][0]
                group = self._vector.group(last, layer, start.pad)
                pad, made = self._vector.sharing.empty(last + 1), partial(replace, group)
                self._points.append([_Point(start.cycles + group.cycles, pad, start, made)])
            else:
                self._points.append(self._reach(last))
        groups, point = [], self._points[-1][0]
        while point.previous and point.group:
            groups.append(point.group())
            point = point.previous
        return groups[::-1]

    def _whole(self, index: int, pad: Scratchpad, stored: bool) -> Group | None:
        layer, beside = self._layers[index], self._vector.sharing.beside(index)
        group = plan_layer(index, layer, self._kernels[index], pad, self._memory, stored, beside)
        return group and replace(group, steps=[*self._vector.packing(index), *group.steps])

    def _reach(self, last: int) -> list[_Point]:
        """The best ways to the end of a layer, one for each set of tensors on chip."""
        best: dict[Hashable, _Point] = {}

        def key(pad: Scratchpad) -> Hashable:
            after = pad.before(last + 1)
            return frozenset(after.tensors), after.is_roomy()

        def bound(pad: Scratchpad) -> float:
            return best[key(pad)].cycles if key(pad) in best else inf

        def offer(
            start: _Point, cycles: float, pad: Scratchpad, group: Callable[[], Group]
        ) -> None:
            if start.cycles + cycles < bound(pad):
                best[key(pad)] = _Point(start.cycles + cycles, pad.before(last + 1), start, group)

        for start in self._points[last]:
            for pad, stored in self._residencies(start.pad, last, last):
                if group := self._whole(last, pad, stored):
                    offer(start, group.cycles, pad, partial(replace, group))

        for first, chain in self._chains(last):
            layers = range(first, last + 1)
            inner = [
                link.output
                for index, link in zip(layers[:-1], chain.links, strict=False)
                if self._readers.need_memory(index, link.output.reads)
            ]
            for start in self._points[first]:
                for pad, stored in self._residencies(start.pad, first, last):
                    regions = Regions(chain, inner + [chain.links[-1].output] * stored, pad)
                    most = (bound(pad) - start.cycles) / (1 + _MARGIN)
                    if plan := plan_chain(regions, self._memory, most):
                        offer(
                            start,
                            plan.cycles * (1 + _MARGIN),
                            pad,
                            partial(chain_group, plan, layers),
                        )
        points = sorted(best.values(), key=lambda point: point.cycles)
        # A crowded point may be a dead end, so one that is not is always kept.
        roomy = next(point for point in points if point.pad.is_roomy())
        return [point for rank, point in enumerate(points) if rank < _PATHS or point is roomy]

    def _chains(self, last: int) -> Iterator[tuple[int, Chain]]:
        """Each with the index of its first layer."""
        for first in range(last - 1, max(-1, last - LONGEST_CHAIN), -1):
            if first not in self._layers:
                return
            layers = range(first, last + 1)
            chain = link_up(
                [*map(self._layers.__getitem__, layers)], [*map(self._kernels.__getitem__, layers)]
            )
            if self._is_small(first) or chain is None:
                return
            yield first, chain

    def _is_small(self, index: int) -> bool:
        return _SMALL * prod(self._layers[index].shape) <= self._config.bank_bytes

    def _residencies(
        self, pad: Scratchpad, first: int, last: int
    ) -> Iterator[tuple[Scratchpad, bool]]:
        """The scratchpad while these layers run, with and without their output, and whether that
        is then stored. A layer reads from one bank and writes to the other."""
        kernel, image = self._layers[first].kernels[0], self._layers[last].image
        if region := pad.region(kernel.source):
            pad = replace(pad, bank=region.bank)
        elif kernel.operand and (region := pad.region(kernel.operand)):
            pad = replace(pad, bank=1 - region.bank)
        uses, kept = self._readers.in_place(last), None
        if uses and self._readers.hands_over(last):
            kept = pad.keeping(image, prod(image.shape[2:]), 1, last + 1)
        elif uses:
            bank, dense = (pad.bank + last - first + 1) % 2, prod(image.shape[2:])
            for pitch in dict.fromkeys((self._pitch(last), dense)):
                kept = kept or pad.keeping(image, pitch, bank, uses[-1][0])
                if last > first:
                    kept = kept or pad.keeping(image, pitch, 1 - bank, uses[-1][0])
        if kept:
            yield kept, self._readers.need_memory(last, len(uses))
        if not (kept and kept.is_roomy() and self._is_small(last)):
            yield pad, True

    def _pitch(self, index: int) -> int:
        """Lines can be padded to suit a reader only if everyone sees the tensor as it is."""
        image, uses = self._layers[index].image, self._readers.in_place(index)
        *_, width, depth = image.shape
        users = (index, *(reader for reader, _ in uses))
        if all(view.equals(image) for _, view in uses) and all(
            len(self._kernels[user]) == 1 for user in users
        ):
            kernels = (self._kernels[reader][0] for reader, _ in uses)
            readers = (kernel.geometry for kernel in kernels if kernel.source.equals(image))
            pitches = (best_pitch(x, width * depth, depth, self._config) for x in readers)
            return max(pitches, default=width * depth)
        return width * depth
