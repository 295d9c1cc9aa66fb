"""The cycles of a tiling, in closed form. The estimate is slower, and more exact."""

from math import gcd, prod
from typing import NamedTuple

from systolith.device import Memory
from systolith.driver.mapping import ceil_div, tile_count
from systolith.driver.schedule.problem import (
    Layout,
    Problem,
    Tiling,
    extent,
    input_box,
    staged_input_bytes,
    table_bytes,
)
from systolith.driver.timing import cost
from systolith_hw import timing
from systolith_hw.config import BUS_BYTES, FETCH_WORDS, TABLE_BYTES
from systolith_hw.isa import Compute, Load, Table, words_of

TRAFFIC_WEIGHT = 0.04
"""A bus cycle that the array hides still delays prefetches, and costs energy."""
COMMAND_WEIGHT = 0.3
"""The same for a word of commands, which also makes the program larger."""
_OVERLAP = 3

_COMPUTE_WORDS, TRANSFER_WORDS = words_of(Compute), words_of(Load)


class Price(NamedTuple):
    cycles: float
    work: float
    """Of the array or the drain, whichever is slower."""
    slack: float
    """The share of that in which the array waits for the drain."""
    wait: float
    """From its last vector until a layer that reads its output can begin."""
    words: int
    """Of commands."""
    weights: int
    """The bytes that it has in the weight stream."""
    fetches: int
    """How often each of those is fetched."""


def round_trip(memory: Memory) -> int:
    """From the end of one command to that of a short transfer which waited for it."""
    return memory.latency + timing.DEPENDENCY + timing.TRANSFER_BURST + timing.WRITE + timing.QUEUE


def transfer_cycles(
    memory: Memory, layout: Layout, rows: float, pixels: float, depth: int
) -> float:
    """The bus's time for a box of a view."""
    rows, pixels = min(rows, layout.shape[1]), min(pixels, layout.shape[2])
    run, stride = min(depth, layout.run), layout.pixel_stride
    if run == layout.shape[3] >= stride and layout.whole_lines:
        return rows * cost.run_cycles(memory, cost.run_beats(pixels * run, stride))
    beats = cost.run_beats(run, gcd(run, stride))
    return rows * pixels * depth / run * cost.run_cycles(memory, beats)


class Pricing:
    """For one tiling, with either order of its loops."""

    def __init__(self, problem: Problem, tiling: Tiling) -> None:
        kernel, config = problem.kernel, problem.config
        self._problem, self._tiling = problem, tiling
        batch, rows, pixels = kernel.size
        self._down, self._across = ceil_div(rows, tiling.height), ceil_div(pixels, tiling.width)
        self._mean = (rows / self._down, pixels / self._across)
        self._blocks = batch * self._down * self._across
        self._column_tiles = ceil_div(kernel.channels, tiling.columns.channels)
        self._chunks = ceil_div(self._column_tiles, tiling.chunk)
        taps = (*kernel.taps, tiling.columns.window)
        self._parts = prod(map(ceil_div, taps, tiling.walk[:3]))
        self._scaled = ceil_div(kernel.inputs, kernel.block) if kernel.block else 0
        """The scaled blocks of a sum, which may take several rounds of COMPUTE and DRAIN."""
        self._rounds = ceil_div(self._scaled, tiling.walk.runs) or 1
        self._tiles = tile_count(config, tiling.walk)
        self._tile_channels = min(tiling.columns.channels, kernel.channels)
        self._array, self._drain = self._array_cycles(), self._drain_cycles()
        self.work = max(self._array, self._drain)
        """With either order, it takes no less."""

    def _array_cycles(self) -> float:
        kernel, config, tiling = self._problem.kernel, self._problem.config, self._tiling
        walk, width = tiling.walk, 0
        if walk.depthwise:
            source = self._problem.source
            paired = isinstance(source, Layout) or config.two_line_pitch(source[0]) == source[0]
            lines = extent(self._mean[0], kernel.stride[0], 1, 1)
            line = extent(self._mean[1], kernel.stride[1], 1, 1)
            vectors = cost.depthwise_vectors(
                config, walk[:2], lines, line, keep_y=kernel.stride[0], two_lines=paired
            )
            turn, width = cost.tile_cycles(config, vectors / self._tiles), int(line)
        else:
            # Blocks differ by a row or a column, and the small ones may wait for their weights.
            turn = sum(
                tall * wide * cost.tile_cycles(config, short * narrow)
                for short, tall in _shares(kernel.size[1], self._down)
                for narrow, wide in _shares(kernel.size[2], self._across)
            )
        records = cost.record_lines(config, self._tile_channels, self._scaled)
        records += kernel.nine_bits * self._parts * config.zero_point_reads
        results = cost.result_cycles(config, int8=tiling.columns.int8, depthwise_width=width)
        tiles = self._parts * self._tiles
        results *= prod(self._mean) * (self._scaled or 1)
        column_tile = max(tiles * turn, tiles * config.lanes + records, results)
        gap = max(1.0, timing.COMPUTE_TURNAROUND - turn)
        return self._blocks * (self._column_tiles * column_tile + self._chunks * self._parts * gap)

    def _drain_cycles(self) -> float:
        problem, each = self._problem, self._column_tiles / self._chunks
        shape = (each, self._tile_channels, prod(self._mean), self._scaled / self._rounds)
        drain = cost.drain_cycles(problem.config, problem.kernel.route, *shape)
        return self._blocks * self._chunks * self._rounds * drain

    def _work(self, pixels_first: bool) -> float:
        """The drain stands still while it loads the own tables of another column tile."""
        kernel, config = self._problem.kernel, self._problem.config
        if kernel.table != Table.OWN or self._column_tiles == 1:
            return self.work
        loads = self._column_tiles * (self._blocks if pixels_first else 1)
        pause = cost.table_reads(config, self._tile_channels) + cost.flush_cycles(kernel.route)
        return max(self._array, self._drain + loads * pause)

    def price(self, pixels_first: bool) -> Price:
        """The slowest of the work, the bus and the round trips, plus the pipeline's two ends."""
        problem, tiling, work = self._problem, self._tiling, self._work(pixels_first)
        kernel, config, memory = problem.kernel, problem.config, problem.memory
        channels = min(tiling.chunk * tiling.columns.channels, kernel.channels)
        load, store, operand = self._transfers(channels)
        drains, box_bytes = self._blocks * self._chunks, staged_input_bytes(problem, tiling)
        held = self._parts * (1 if pixels_first else self._blocks)
        kept = held == 1 or (held + 1) * box_bytes <= problem.input_bytes
        loads = (
            self._blocks * self._parts * (1 if kept and not tiling.columns.step else self._chunks)
        )
        pieces = problem.source.pieces if isinstance(problem.source, Layout) else 0
        transfers = loads * pieces + drains * (bool(store) + bool(operand))
        words = drains * (
            self._parts * _COMPUTE_WORDS + self._rounds * cost.drain_words(kernel.route)
        )
        words += transfers * TRANSFER_WORDS
        weights, fetches = self._weights(pixels_first)
        bus = loads * load + drains * (store + operand)
        bus += (words + fetches * weights / BUS_BYTES) * cost.beat_cycles(memory)

        # Commands come a window at a time, and a small staging area hides few round trips.
        latency = round_trip(memory)
        limits = [work, bus, words * latency / (FETCH_WORDS / 2)]
        if load:
            slots = problem.input_bytes // max(1, box_bytes)
            limits.append((work + loads * (load + latency)) / slots)
        flush = timing.result(config) + cost.flush_cycles(kernel.route)
        if block_bytes := tiling.height * tiling.width * problem.staged_bytes(channels):
            trips = drains * (flush + store + operand + latency * (1 + bool(operand)))
            limits.append((work + trips) / (problem.output_bytes // block_bytes))
        pixel_cycles = cost.drain_pixel_cycles(config, kernel.route, self._tile_channels)
        lag = min(prod(self._mean), config.accumulator_depth) * (pixel_cycles - 1)
        edges = load + store + lag + min(work, bus) / drains / 2
        # The next layer can begin on the first blocks only if they are finished early.
        wait = 0 if pixels_first and self._blocks > 2 else flush
        traffic = TRAFFIC_WEIGHT * bus + COMMAND_WEIGHT * words
        cycles = max(limits) + edges + wait + traffic
        if problem.overlapped:
            cycles = max(limits) + (edges + wait) / _OVERLAP + traffic * _OVERLAP
        return Price(
            cycles, work, 1 - self._array / work, lag + (flush + wait) / 2, words, weights, fetches
        )

    def _transfers(self, channels: int) -> tuple[float, float, float]:
        """The bus's cycles for one block's input, output and operand, or 0 if that is on chip."""
        problem, tiling, kernel = self._problem, self._tiling, self._problem.kernel
        load = store = operand = 0.0
        if isinstance(source := problem.source, Layout):
            depth = (tiling.chunk - 1) * tiling.columns.step + tiling.walk.channels
            box = input_box(kernel, *self._mean, tiling.walk)
            load = transfer_cycles(problem.memory, source, *box, min(depth, source.shape[3]))
        if problem.output:
            depth = channels * kernel.output_bytes
            store = transfer_cycles(problem.memory, problem.output, *self._mean, depth)
        if problem.operand:
            depth = len(kernel.operand_range(range(channels)))
            operand = transfer_cycles(problem.memory, problem.operand, *self._mean, depth)
        return load, store, operand

    def _weights(self, pixels_first: bool) -> tuple[int, int]:
        """Weights that do not fit their buffer are fetched again for each block."""
        config, chunk = self._problem.config, self._tiling.chunk
        each = self._parts * self._tiles * config.tile_bytes
        lines = cost.record_lines(config, self._tiling.columns.channels, self._scaled)
        each += lines * config.line_bytes
        each += self._problem.kernel.nine_bits * self._parts * config.zero_point_bytes
        if self._problem.kernel.table == Table.OWN:
            each += table_bytes(self._problem, self._tiling.columns)
        distinct = self._column_tiles
        if self._problem.kernel.uniform:
            distinct = chunk + self._column_tiles % chunk
        fits = (distinct if pixels_first else chunk) * each <= config.weight_bytes - TABLE_BYTES
        return distinct * each, 1 if fits else self._blocks


def _shares(total: int, pieces: int) -> tuple[tuple[int, float], ...]:
    """The two sizes of even pieces, each with its share of them."""
    size, larger = divmod(total, pieces)
    return (size, 1 - larger / pieces), (size + 1, larger / pieces)
