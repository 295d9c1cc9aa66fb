"""What the units take for their work, in cycles. The tiling search and the estimate share it."""

from math import gcd, lcm
from typing import NamedTuple

from systolith.device import Memory
from systolith.driver.mapping import ceil_div
from systolith_hw import timing
from systolith_hw.config import BUS_BYTES, OPEN_BURSTS, Config
from systolith_hw.instructions import Element, Instruction, Multiply
from systolith_hw.isa import Drain, Route, Vector, form_of, words_of
from systolith_hw.registers import COUNTERS

MARK_BEATS = ceil_div(4 * len(COUNTERS), BUS_BYTES)
"""Of the profile record that a mark writes."""
_SHORT_WORDS = words_of(Drain())


def through_bus(config: Config, memory: Memory) -> Memory:
    """The memory that a schedule is priced for: no faster than a narrow bus is in one direction."""
    if config.beat_parts == 1:
        return memory
    return Memory(min(memory.bytes_per_cycle, config.bus_bits // 8), memory.latency)


def beat_cycles(memory: Memory) -> float:
    return max(1.0, BUS_BYTES / memory.bytes_per_cycle)


def run_cycles(memory: Memory, beats: float) -> float:
    """The bus's time for one of many runs. Short ones are paced by the limit on open bursts."""
    return max(beats * beat_cycles(memory), (memory.latency + timing.WRITE) / OPEN_BURSTS)


def run_beats(length: float, step: int) -> float:
    """The beats of a run, on average over runs that start at multiples of `step`."""
    alignment = gcd(step, BUS_BYTES)
    return (-(-length // alignment) * alignment + BUS_BYTES - alignment) / BUS_BYTES


def tile_cycles(config: Config, vectors: float) -> float:
    """One weight tile's turn, which cannot be shorter than the next one's loading."""
    return max(vectors, config.lanes, timing.REVISIT)


def revisit_cycles(sums: int, *, depthwise: bool) -> int:
    """The pause after a tile of few sums, which must be written back before the next term."""
    pause = max(0, timing.REVISIT - sums)
    # A depthwise line goes on for a vector or more after its last sum.
    return 0 if depthwise and pause == 1 else pause


def depthwise_vectors(
    config: Config,
    kernel: tuple[int, int],
    height: float,
    width: float,
    *,
    keep_y: int = 1,
    two_lines: bool = False,
) -> float:
    """The vectors of a column tile: each weight tile's block grows by its own taps.

    `height` and `width` count windows at a stride of 1, as in the command.
    """
    whole, rest = divmod(kernel[0], config.window_rows)
    lines = ceil_div(kernel[0], config.window_rows) * (height - 1) + kernel[0]
    if two_lines:
        later = ceil_div(kernel[0], config.window_rows) * (height - 1) / keep_y
        first = whole * ceil_div(config.window_rows, 2) + ceil_div(rest, 2)
        lines = first + later * ceil_div(keep_y, 2)
    across = ceil_div(kernel[1], config.window_columns)
    lone_column = (kernel[1] - 1) % config.window_columns == 0
    return lines * (across * (width - 1) + kernel[1] + lone_column)


def result_cycles(config: Config, *, int8: bool, depthwise_width: int = 0) -> float:
    """The least mean time from one result to the next, which matters with few accumulators.

    A pixel holds its place in the result queue from its last read until it is drained, and a
    depthwise line begins only when all its windows would fit.
    """
    return (timing.result(config) + timing.RESULT_RELEASE) / (
        config.result_depth(int8=int8) - max(1, depthwise_width)
    )


def drain_pace(route: Route) -> int:
    """The cycles from one group of channels to the next."""
    if route == Route.WEIGHTED:
        return timing.WEIGHTED_PACE
    return timing.OPERAND_PACE if route in (Route.ADD, Route.RESCALE) else 1


def drain_words(route: Route) -> int:
    return _SHORT_WORDS if route in (Route.QUANTIZE, Route.RAW) else words_of(Drain)


def drain_pixel_cycles(config: Config, route: Route, channels: int) -> int:
    """One pixel of a column tile, or of one of its blocks."""
    return ceil_div(channels, config.lanes) * drain_pace(route)


def drain_pixel_writes(config: Config, route: Route, channels: int) -> int:
    """Its writes to the activation buffer, each of which takes a cycle."""
    int32 = route in (Route.RAW, Route.BLOCKS)
    return ceil_div(channels, config.int32_lanes if int32 else config.lanes)


def totals_backlog(config: Config, route: Route, channels: int) -> float:
    """The cycles by which the writes of int32 totals can fall behind their issue."""
    writes = drain_pixel_writes(config, route, channels) / ceil_div(channels, config.lanes)
    return max(0.0, 2 * config.block_pixels * writes - timing.OUTPUT[route])


def record_lines(config: Config, channels: int, blocks: int = 0, *, small: bool = False) -> int:
    """What a column tile's records take of the weight buffer, and of the cycles of its port."""
    if blocks:
        return blocks * config.multiplier_bytes(channels) // config.line_bytes
    size = config.small_record_bytes if small else config.record_bytes
    return ceil_div(channels, config.lanes) * size // config.line_bytes


def table_reads(config: Config, own: int) -> int:
    """To load the tables of `own` channels, or with 0 the one that all share."""
    return timing.TABLE_READS * (ceil_div(own, config.table_lanes) or 1)


def flush_cycles(route: Route) -> int:
    """From a DRAIN's last issue until it is done."""
    return timing.OUTPUT[route] + 1


def drain_cycles(
    config: Config, route: Route, column_tiles: float, channels: int, pixels: float, blocks: float
) -> float:
    """A DRAIN whose results are ready. Each column tile's records load during the one before.

    `channels` and `blocks` are those of a column tile.
    """
    fetch = record_lines(config, channels, bool(blocks)) + timing.RECORD_FETCH + timing.COLUMN_TILE
    issues = pixels * drain_pixel_cycles(config, route, channels)
    writes = pixels * drain_pixel_writes(config, route, channels)
    turn = max(issues + timing.COLUMN_TILE, writes)
    flush: float = flush_cycles(route)
    if blocks:
        turn, flush = max(blocks * max(issues, fetch), writes), flush + writes - issues
    last = turn if route == Route.QUANTIZE else turn + flush
    start = timing.turnaround(drain_words(route)) + timing.DRAIN_START - timing.COLUMN_TILE
    between = last if route == Route.RESCALE else turn
    return (column_tiles - 1) * max(between, fetch) + max(last, fetch + start)


class VectorWork(NamedTuple):
    """The cycles in which a VECTOR issues, and those in which it needs what other units use too."""

    beats: int
    multiplies: int
    reads: tuple[int, int]
    """Of each bank."""
    writes: int


def vector_cycles(config: Config, command: Vector) -> int:
    """From its start until the next one's, if no other unit takes its multipliers or its ports."""
    pause = timing.VECTOR_START + timing.turnaround(form_of(command).words)
    return pause + vector_work(config, command).beats + vector_flush(config, command)


def vector_flush(config: Config, command: Vector) -> int:
    """From its last beat until it is done."""
    store = timing.vector_beats(config, command.output)
    return timing.VECTOR_FLUSH + max(store, timing.vector_reduction(config) * bool(command.reduce))


def vector_work(config: Config, c: Vector) -> VectorWork:
    along = ceil_div(c.length, config.vector_lanes)
    vectors = c.planes * c.rows * along
    beats = timing.VECTOR_TABLE_BEATS * c.load_table
    reads = [beats * (bank == c.bank) for bank in (0, 1)]
    beats += (len(c.program) - 1) * (-vectors % timing.VECTOR_STRIP)
    for number, x in enumerate(c.program, 1):
        stored = c.output if number == len(c.program) else Element.NONE
        each = timing.vector_beats(config, x.vector, stored)
        each += timing.DIVIDE_STEPS * (x.multiply == Multiply.DIVIDE)
        scalars = _scalar_reads(config, c, x, along) if x.scalar else 0
        beats += vectors * each + scalars
        reads[x.bank] += vectors * timing.vector_beats(config, x.vector) * bool(x.vector) + scalars
    products = sum(x.multiply in (Multiply.SCALE, Multiply.FLOAT) for x in c.program)
    writes = vectors * timing.vector_beats(config, c.output) * bool(c.output)
    writes += c.planes * c.rows * bool(c.reduce)
    return VectorWork(beats, vectors * products, (reads[0], reads[1]), writes)


def _scalar_reads(config: Config, c: Vector, x: Instruction, along: int) -> int:
    """One at the start of each strip, and one wherever else the scalar's address changes."""
    last = c.planes * c.rows * along - 1
    rows, planes = (
        last // period - last // lcm(period, timing.VECTOR_STRIP)
        for period in (along, c.rows * along)
    )
    jump = x.scalar_plane_step - (c.rows - 1) * x.scalar_row_step
    changes = (rows - planes) * bool(x.scalar_row_step % config.bank_bytes)
    return 1 + last // timing.VECTOR_STRIP + changes + planes * bool(jump % config.bank_bytes)
