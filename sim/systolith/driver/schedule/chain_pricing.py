"""The cycles of a chain that is cut into tiles, in closed form."""

from collections.abc import Mapping
from math import prod

from systolith.device import Memory
from systolith.driver.mapping import ceil_div
from systolith.driver.schedule.chain import Buffer, Link
from systolith.driver.schedule.pricing import (
    COMMAND_WEIGHT,
    TRAFFIC_WEIGHT,
    TRANSFER_WORDS,
    round_trip,
    transfer_cycles,
)
from systolith.driver.schedule.problem import Problem
from systolith.driver.schedule.regions import Cut, Frame, Regions, Slots
from systolith.driver.schedule.tiling import tile_on_chip
from systolith.driver.timing import cost
from systolith_hw.config import BUS_BYTES, FETCH_WORDS
from systolith_hw.isa import Table

_MOST_STRIPES, _STRIPE_LINES, _STRIPE_PIXELS = 4, 4, 128


class ChainPricing:
    """For one size of tile, however the tiles are pipelined."""

    def __init__(
        self, regions: Regions, cut: Cut, frames: Mapping[Buffer, Frame], memory: Memory
    ) -> None:
        self._regions, self._cut, self._frames, self._memory = regions, cut, frames, memory
        links, config, beat = regions.chain.links, regions.pad.config, cost.beat_cycles(memory)
        self._tiles = regions.output.view.shape[0] * cut.down * cut.across
        self.problems = [self._problem(link) for link in links]
        """One tile of each link."""
        self.stripes = _stripes(self.problems[0])
        """The first layer's first tile is cut into so many, to begin before it is all loaded."""
        prices = [tile_on_chip(problem)[1] for problem in self.problems]
        runs = [self._runs(link.output) for link in links]
        self._works = [
            price.work * self._full_tiles(link.output)
            for price, link in zip(prices, links, strict=True)
        ]
        self._slacks = [price.slack for price in prices]
        self._waits = sum(
            runs[buffer.first] * prices[buffer.first].wait
            for buffer in regions.chain.buffers
            if buffer.made and buffer is not regions.output
        )
        self._transfers = {
            buffer: self._transfer(buffer)
            for buffer in regions.chain.buffers
            if buffer in regions.stored or not (buffer.made or buffer in regions.resident)
        }

        # Weights stay for all tiles if they fit together. If not, each tile fetches them again.
        fetched = [price.weights * price.fetches * n for price, n in zip(prices, runs, strict=True)]
        once = sum(price.weights * n for price, n in zip(prices, runs, strict=True)) / self._tiles
        weights, self._starved = once, 0.0
        if once > config.weight_bytes:
            weights, ahead = sum(fetched), self._tiles * config.weight_bytes / 2
            late = zip(fetched, self._works, strict=True)
            self._starved = sum(max(0, (n - ahead) / BUS_BYTES * beat - work) for n, work in late)
        words = sum(price.words * count for price, count in zip(prices, runs, strict=True))
        words += sum(map(self._runs, self._transfers)) * TRANSFER_WORDS
        self._bus = sum(self._transfers.values())
        self._bus += (words + sum(runs) * cost.MARK_BEATS + weights / BUS_BYTES) * beat
        self._hidden = TRAFFIC_WEIGHT * self._bus + COMMAND_WEIGHT * words
        self._least = max(self._bus, words * round_trip(memory) / (FETCH_WORDS / 2))

    def cycles(self, cut: Cut) -> float:
        regions, latency = self._regions, round_trip(self._memory)
        stalls, ends = self._starved + (0 if cut.skewed else self._waits), 0.0
        for buffer, cycles in self._transfers.items():
            # A single region moves while the layers that do not touch it are at work.
            runs = self._runs(buffer)
            hidden = sum(self._works[: buffer.first]) + sum(self._works[buffer.last + 1 :])
            if regions.slices(cut) and not buffer.sliced:
                hidden *= cut.depth / regions.output.view.shape[3]
            if cut.spares > buffer.made and (not buffer.made or buffer is regions.output):
                hidden += sum(self._works)
            stalls += max(0, cycles + runs * latency - hidden)
            opening = buffer is regions.chain.links[0].source
            ends += cycles / runs / (self.stripes if opening else 1)
        work = sum(self._works) + stalls
        return max(work, self._least) + ends + self._hidden

    def conflicts(self, slots: Mapping[Buffer, Slots]) -> float:
        """The cycles lost because a bank's two ports are shared."""
        regions, lanes = self._regions, self._regions.pad.config.lanes
        links, total, lost = regions.chain.links, sum(self._works), 0.0
        bank = {buffer: place.bank for buffer, place in slots.items()}
        bank |= {buffer: region.bank for buffer, region in regions.resident.items()}

        def vectors(buffer: Buffer) -> float:
            return self._full_tiles(buffer) * prod(self._frames[buffer][:3]) / lanes

        for buffer, cycles in self._transfers.items():
            beats = cycles / cost.beat_cycles(self._memory)
            if buffer.made:  # A STORE reads before the feeder does.
                for link, work, slack in zip(links, self._works, self._slacks, strict=True):
                    if bank[link.source] == bank[buffer]:
                        lost += max(0, beats / total - slack) * work
            else:  # A LOAD writes after the drain does, and holds up the bus meanwhile.
                drained = sum(vectors(x.output) for x in links if bank[x.output] == bank[buffer])
                lost += beats * (drained / total) ** 2 / 2
        queue = regions.pad.config.result_depth(int8=True)
        for position, (link, slack) in enumerate(zip(links, self._slacks, strict=True)):
            following = links[(position + 1) % len(links)]
            if link.operand and bank[link.operand] == bank[link.source]:
                lost += max(0, vectors(link.output) - slack * self._works[position])
            if link.operand and bank[link.operand] == bank[following.source]:
                # Depthwise lines keep the drain from the operand of the results that it is behind.
                behind = min(self._runs(link.output) * queue, slack * vectors(link.output))
                lost += behind * following.kernel.geometry.channelwise
        return lost

    def _runs(self, buffer: Buffer) -> int:
        """How often its region is filled."""
        return self._tiles * ceil_div(buffer.view.shape[3], self._frames[buffer].depth)

    def _full_tiles(self, buffer: Buffer) -> float:
        """The same, counting a smaller tile at an edge as a fraction."""
        (batch, *_, channels), frame = buffer.view.shape, self._frames[buffer]
        return batch * frame.pixels * channels / (frame.height * frame.width * frame.depth)

    def _transfer(self, buffer: Buffer) -> float:
        frame = self._frames[buffer]
        return self._full_tiles(buffer) * transfer_cycles(self._memory, buffer.layout, *frame[:3])

    def _problem(self, link: Link) -> Problem:
        whole, config = link.kernel.geometry, self._regions.pad.config
        height, width, depth, *_ = self._frames[link.output]
        groups = depth if whole.channelwise else whole.groups
        source, steps = self._frames[link.source], None
        if region := self._regions.resident.get(link.source):
            steps = region.steps[1], region.steps[2]
        return Problem(
            whole._replace(size=(1, height, width), channels=depth, groups=groups),
            steps or (source.pitch, source.depth),
            config,
            self._memory,
        )


def _stripes(problem: Problem) -> int:
    """Each is long enough to be worth its halo, and they do not fetch their weights again."""
    kernel, config = problem.kernel, problem.config
    if 2 * tile_on_chip(problem)[1].weights > config.weight_bytes or kernel.table == Table.OWN:
        return 1
    _, height, width = kernel.size
    return max(1, min(_MOST_STRIPES, height // _STRIPE_LINES, height * width // _STRIPE_PIXELS))
