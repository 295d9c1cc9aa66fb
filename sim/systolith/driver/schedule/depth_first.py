"""Runs a chain tile by tile: searches for the best tiles, and lists the steps that they take."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise, product
from math import inf, prod
from typing import NamedTuple

from systolith.device import Memory
from systolith.driver.lower.kernels import Box, Conv
from systolith.driver.mapping import capacity, ceil_div, even_pieces
from systolith.driver.schedule.chain import Buffer, Need
from systolith.driver.schedule.chain_pricing import ChainPricing
from systolith.driver.schedule.problem import Problem
from systolith.driver.schedule.regions import Cut, Frame, Regions, Slots
from systolith.driver.schedule.steps import Fill, Group, Region, Step, Work
from systolith.driver.schedule.tiling import ideal_cycles, tile_on_chip

_PATIENCE = 2
"""The search along one axis ends after this many steps that gain nothing."""


class ChainPlan(NamedTuple):
    cycles: float
    regions: Regions
    cut: Cut
    frames: Mapping[Buffer, Frame]
    slots: Mapping[Buffer, Slots]
    problems: Sequence[Problem]
    stripes: int


def plan_chain(regions: Regions, memory: Memory, bound: float) -> ChainPlan | None:
    """The best plan, if it takes fewer cycles than `bound`."""
    search = _Search(regions, memory, bound)
    search.descend(search.by_depth, search.depths())
    return search.best


class _Search:
    """Walks from large tiles, which have little halo, to small ones, which leave room to hide
    waits and transfers. Each `by_` method gives the least cycles that it found, or None if there
    is no use in going further."""

    def __init__(self, regions: Regions, memory: Memory, bound: float) -> None:
        self._regions, self._memory, self._bound = regions, memory, bound
        self._shape = regions.output.view.shape
        self.best: ChainPlan | None = None
        self._pixel_cycles = {
            link.output: ideal_cycles(link.kernel.geometry, regions.pad.config)
            / prod(link.output.view.shape[1:3])
            for link in regions.chain.links
        }

    @staticmethod
    def descend(step: Callable[[Cut], float | None], cuts: Iterable[Cut]) -> float:
        least, misses = inf, 0
        for cut in cuts:
            if (cycles := step(cut)) is None:
                break
            misses = 0 if cycles < least or least == inf else misses + 1
            least = min(least, cycles)
            if misses == _PATIENCE:
                break
        return least

    def depths(self) -> list[Cut]:
        channels, links = self._shape[3], self._regions.chain.links
        sizes = {channels}
        if sliced := [link.kernel.geometry for link in links if link.output.sliced]:
            unit = max(capacity(kernel, self._regions.pad.config) for kernel in sliced)
            units = ceil_div(channels, unit)
            sizes |= {min(channels, size * unit) for size in (1, 2, 4, ceil_div(units, 4))}
        return [Cut(1, 1, size) for size in sorted(sizes, reverse=True)]

    def by_depth(self, cut: Cut) -> float:
        return self.descend(
            self.by_width, (cut._replace(across=n) for n in _counts(self._shape[2]))
        )

    def by_width(self, cut: Cut) -> float | None:
        if self._hopeless(self._regions.frames(cut)):
            return None
        cuts = [cut._replace(down=count) for count in _counts(self._shape[1])]
        regions = self._regions
        first = bisect_left(cuts, True, key=lambda x: any(regions.placements(x, regions.frames(x))))
        return self.descend(self.by_height, cuts[first:])

    def by_height(self, cut: Cut) -> float | None:
        regions, frames = self._regions, self._regions.frames(cut)
        if self._hopeless(frames):
            return None
        pricing = ChainPricing(regions, cut, frames, self._memory)
        variants = (Cut(*cut[:3], *pipelining) for pipelining in product((False, True), range(3)))
        least = inf
        for alone, variant in sorted((pricing.cycles(variant), variant) for variant in variants):
            if alone >= min(least, self._bound):
                return min(least, alone)
            for slots in regions.placements(variant, frames):
                least = min(least, cycles := alone + pricing.conflicts(slots))
                if cycles < self._bound:
                    self._bound = cycles
                    self.best = ChainPlan(
                        cycles, regions, variant, frames, slots, pricing.problems, pricing.stripes
                    )
        return least

    def _hopeless(self, frames: Mapping[Buffer, Frame]) -> bool:
        """The halos alone cost more than the best plan, here and in any smaller tile."""
        cycles = (each * frames[buffer].pixels for buffer, each in self._pixel_cycles.items())
        return sum(cycles) >= self._bound


@cache
def _counts(total: int) -> list[int]:
    """Numbers of even pieces, each about a fifth smaller than the one before."""
    counts, size = [], total
    while size:
        counts.append(ceil_div(total, size))
        size = min(ceil_div(total, counts[-1]) - 1, size * 5 // 6)
    return counts


class _Tile(NamedTuple):
    """A buffer's share of one tile, and where that lies."""

    box: Box
    region: Region
    fresh: bool
    """The tile before needed something else."""


def chain_group(plan: ChainPlan, layers: range) -> Group:
    regions, cut, links = plan.regions, plan.cut, plan.regions.chain.links
    tiles = {buffer: [*_tiles(plan, buffer)] for buffer in regions.chain.buffers}
    tilings = [tile_on_chip(problem)[0] for problem in plan.problems]
    # Tiles of the same channels share one kernel, and so share its weights.
    sliced = cache(Conv.sliced)

    def steps(position: int, number: int) -> Iterator[Step]:
        (kernel, source, operand, output), layer = links[position], layers[position]
        for buffer in dict.fromkeys(filter(None, (source, operand))):
            box, region, fresh = tiles[buffer][number]
            if fresh and buffer.first == position and not buffer.made and buffer in plan.slots:
                yield Fill(layer, buffer.view, box, region)
        (*pixels, channels), region, fresh = tiles[output][number]
        if not fresh:
            return
        part = kernel if channels == kernel.box[3] else sliced(kernel, channels)
        first = channels.start if kernel.geometry.channelwise else 0
        yield Work(
            layer,
            part,
            tilings[position],
            tuple(pixels),
            part.share(output.view, 1),
            tiles[source][number].region.from_channel(first),
            tiles[operand][number].region.from_channel(channels.start) if operand else None,
            region.from_channel(channels.start),
        )

    def turn(position: int, number: int) -> tuple[int, int]:
        # The first tile goes all the way through while the next ones' inputs load.
        if number == 0 and links[0].source in plan.slots:
            return -1, position
        backwards = regions.runs_backwards(cut)
        return number + position * cut.skewed, -position if backwards else position

    order = sorted(
        product(range(len(links)), range(len(tiles[regions.output]))), key=lambda x: turn(*x)
    )
    descriptions = [
        f"{tiling.describe(problem.kernel)}; layer {position} of a chain of {len(links)}, "
        "in tiles of {}x{}x{}".format(*plan.frames[link.output])
        for position, (link, tiling, problem) in enumerate(
            zip(links, tilings, plan.problems, strict=True), 1
        )
    ]
    opening, *later = ([*steps(*pair)] for pair in order)
    every = [*_in_stripes(opening, plan.stripes), *(step for each in later for step in each)]
    return Group(layers, every, descriptions, plan.cycles)


def _in_stripes(steps: Sequence[Step], count: int) -> Iterator[Step]:
    """A chain's first `Fill`s and its first `Work`, with each stripe's input loaded on its own."""
    *fills, work = steps
    assert isinstance(work, Work)
    images, lines, pixels = work.pixels
    stripes = even_pieces(lines, min(count, len(lines)))
    need = Need().through(work.kernel, 0)
    for fill in fills:
        assert isinstance(fill, Fill)
        whole = fill.box[1]
        ends = [x.stop * need.scale + need.high for x in stripes[:-1]]
        ends = [end for end in ends if fill is fills[0] and end in whole[1:]]
        for start, stop in pairwise([whole.start, *ends, whole.stop]):
            yield replace(fill, box=(fill.box[0], range(start, stop), *fill.box[2:]))
    yield from (replace(work, pixels=(images, stripe, pixels)) for stripe in stripes)


def _tiles(plan: ChainPlan, buffer: Buffer) -> Iterator[_Tile]:
    cut, frame = plan.cut, plan.frames[buffer]
    batch, height, width, channels = plan.regions.output.view.shape
    depth = buffer.view.shape[3]
    boxes = product(
        (range(image, image + 1) for image in range(batch)),
        buffer.needs[0].ranges(buffer.view.shape[1], height, cut.down),
        buffer.needs[1].ranges(buffer.view.shape[2], width, cut.across),
        (
            range(depth)[start : start + cut.depth] if buffer.sliced else range(depth)
            for start in range(0, channels, cut.depth)
        ),
    )
    each = 1 if buffer.sliced else ceil_div(channels, cut.depth)
    for number, box in enumerate(boxes):
        region = plan.regions.resident.get(buffer)
        if region is None:
            bank, addresses = plan.slots[buffer]
            steps = (0, frame.pitch, frame.depth)
            corner = Region(bank, 0, steps).at([indices.start for indices in box])
            region = Region(bank, addresses[number // each % len(addresses)] - corner, steps)
        yield _Tile(box, region, number % each == 0)
