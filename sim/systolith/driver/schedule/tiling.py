"""Searches for the blocks and the loop order with which one kernel takes the fewest cycles."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice, product
from math import inf, prod

from systolith.driver.lower.kernels import Geometry
from systolith.driver.mapping import (
    Columns,
    Walk,
    ceil_div,
    column_choices,
    packing_pitch,
    tile_count,
)
from systolith.driver.schedule.pricing import Price, Pricing
from systolith.driver.schedule.problem import (
    Layout,
    Problem,
    Tiling,
    input_box,
    staged_input_bytes,
    table_bytes,
)
from systolith.driver.timing import cost
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.isa import Compute, Drain, Table, largest

_MOST_PIXELS, _MOST_TAPS = largest(Compute, "width"), largest(Compute, "kernel_width")
_MOST_SPAN, _MOST_COLUMN_TILES = largest(Compute, "x"), largest(Compute, "column_tiles")


@lru_cache(maxsize=1 << 14)
def choose_tiling(problem: Problem) -> tuple[Tiling, Price] | None:
    """None if not even one pixel has room to be staged."""
    return _cheapest(problem, lambda columns: _candidates(problem, columns, heights=5))


@lru_cache(maxsize=1 << 16)
def tile_on_chip(problem: Problem) -> tuple[Tiling, Price]:
    """Where nothing is staged there is always a tiling, and one of the largest few is the best."""
    found = _cheapest(problem, lambda columns: islice(_candidates(problem, columns, heights=1), 4))
    assert found is not None
    return found


def _cheapest(
    problem: Problem, candidates: Callable[[Columns], Iterable[Tiling]]
) -> tuple[Tiling, Price] | None:
    kernel, config = problem.kernel, problem.config
    best, least = None, inf
    choices = sorted(column_choices(kernel, config), key=lambda x: _ideal(kernel, x, config))
    for columns in choices:
        if _ideal(kernel, columns, config) >= least:
            break
        for tiling in candidates(columns):
            pricing = Pricing(problem, tiling)
            for pixels_first in (True, False) if pricing.work < least else ():
                if (price := pricing.price(pixels_first)).cycles < least:
                    best, least = (replace(tiling, pixels_first=pixels_first), price), price.cycles
    return best


@lru_cache(maxsize=4096)
def ideal_cycles(kernel: Geometry, config: Config) -> int:
    """No tiling takes fewer."""
    return min(_ideal(kernel, columns, config) for columns in column_choices(kernel, config))


def _ideal(kernel: Geometry, columns: Columns, config: Config) -> int:
    tiles = ceil_div(prod(kernel.taps) * columns.window, config.rows)
    if columns.depthwise:
        tiles = min(kernel.stride[1], kernel.taps[1])
    return prod(kernel.size) * ceil_div(kernel.channels, columns.channels) * tiles


def best_pitch(reader: Geometry, least: int, pixel_step: int, config: Config) -> int:
    """The line pitch from `least` at which a kernel reads its input fastest."""
    if reader.taps[0] == 1:
        return least
    if any(columns.depthwise for columns in column_choices(reader, config)):
        return config.two_line_pitch(least)
    merged = Walk(*reader.taps, pixel_step, merged=True)
    packed = merged._replace(packed=True)
    if reader.groups == 1 and tile_count(config, packed) < tile_count(config, merged):
        return packing_pitch(config, packed, reader.dilation[0], least) or least
    return least


def ladder(total: int, most: int) -> list[int]:
    """Sizes up to `most` that cut `total` evenly, each about two thirds of the one before."""
    sizes, size = [], min(total, most)
    while size >= 1:
        sizes.append(ceil_div(total, ceil_div(total, size)))
        size = min(sizes[-1] - 1, (sizes[-1] * 2 + 1) // 3)
    return sizes


def _candidates(problem: Problem, columns: Columns, heights: int) -> Iterator[Tiling]:
    """For each width and chunk, the tallest few blocks that fit."""
    kernel, config = problem.kernel, problem.config
    _, height, width = kernel.size
    widest = config.block_pixels if kernel.block else _MOST_PIXELS
    if columns.depthwise:
        last_window = max(2, min(kernel.taps[1], config.window_columns))
        widest = min(widest, (config.line_pixels - last_window) // kernel.stride[1] + 1)
    most = min(largest(Drain, "channels") // columns.channels, _MOST_COLUMN_TILES)
    most = 1 if kernel.table == Table.OWN else most
    chunks = ladder(ceil_div(kernel.channels, columns.channels), most)
    for chunk, block_width in product(chunks, ladder(width, widest)):
        fitting = (
            tilings
            for block_height in ladder(
                height, widest // block_width if kernel.block else _MOST_PIXELS
            )
            if (tilings := [*_fitting(problem, columns, block_height, block_width, chunk)])
        )
        yield from (tiling for tilings in islice(fitting, heights) for tiling in tilings)


def _fitting(
    problem: Problem, columns: Columns, height: int, width: int, chunk: int
) -> Iterator[Tiling]:
    """The largest part of the taps with which a block fits the buffers twice over. Before it comes
    a block that fits only once, if it is loaded once for several chunks."""
    kernel, config = problem.kernel, problem.config
    staged = problem.staged_bytes(min(chunk * columns.channels, kernel.channels))
    if 2 * height * width * staged > max(0, problem.output_bytes - 4 * BUS_BYTES):
        return
    rows, taps, channels = whole = (*kernel.taps, columns.window)
    while True:
        walk = _walk(problem, columns, rows, taps, channels, chunk)
        is_whole, tiles = walk[:3] == whole, tile_count(config, walk)
        if (not is_whole and chunk > 1) or (
            (not is_whole or tiles > 1) and height * width > config.accumulator_depth
        ):
            return
        tiling = Tiling(columns, height, width, chunk, walk)
        if _encodable(problem, tiling) and _weights_fit(problem, tiling, tiles):
            size, space = staged_input_bytes(problem, tiling), problem.input_bytes - 2 * BUS_BYTES
            if 2 * size <= max(0, space):
                yield tiling
                return
            reused = is_whole and not columns.step and chunk * columns.channels < kernel.channels
            if size <= space and reused:
                yield tiling
        if channels > kernel.block > 0:
            channels = ceil_div(channels, 2 * kernel.block) * kernel.block
        elif channels > config.rows and not columns.depthwise:
            channels = ceil_div(channels, 2 * config.rows) * config.rows
        elif rows > 1:
            rows = ceil_div(rows, 2)
        elif taps > 1:
            taps = ceil_div(taps, 2)
        else:
            return


def _walk(problem: Problem, columns: Columns, rows: int, taps: int, depth: int, chunk: int) -> Walk:
    kernel, config = problem.kernel, problem.config
    if columns.depthwise:
        return Walk(rows, taps, depth, depthwise=True)
    if kernel.block:
        return Walk(rows, taps, depth, block=kernel.block)
    steps = None if isinstance(problem.source, Layout) else problem.source
    contiguous = steps[1] == depth if steps else chunk == 1 or columns.step == 0
    if kernel.maximum or not (taps == 1 or (contiguous and kernel.dilation[1] == 1)):
        return Walk(rows, taps, depth)
    merged = Walk(rows, taps, depth, merged=True)
    packed = Walk(rows, taps, depth, merged=True, packed=True)
    if tile_count(config, packed) >= tile_count(config, merged):
        return merged
    # A staged block gets the line pitch that packing needs. One on chip must have it already.
    least = steps[0] if steps else 0
    pitch = packing_pitch(config, packed, kernel.dilation[0], least)
    return packed if (pitch == least if steps else contiguous and pitch is not None) else merged


def _weights_fit(problem: Problem, tiling: Tiling, tiles: int) -> bool:
    config, walk = problem.config, tiling.walk
    records = cost.record_lines(config, tiling.columns.channels, bool(walk.block) * walk.runs)
    others = records * config.line_bytes + problem.kernel.nine_bits * config.zero_point_bytes
    size = tiling.chunk * (tiles * config.tile_bytes + others)
    size += -size % config.line_bytes + table_bytes(problem, tiling.columns)
    return 2 * size <= config.weight_bytes


def _encodable(problem: Problem, tiling: Tiling) -> bool:
    """Whether COMPUTE's fields can hold it."""
    kernel, walk, source = problem.kernel, tiling.walk, problem.source
    if max(walk.height, walk.width, walk.runs) > _MOST_TAPS:
        return False
    if walk.depthwise and (tiling.height - 1) * kernel.stride[0] >= _MOST_PIXELS:
        return False
    rows, pixels = input_box(kernel, tiling.height, tiling.width, walk)
    if isinstance(source, Layout):
        pixel_step = (tiling.chunk - 1) * tiling.columns.step + walk.channels
        line_step = min(pixels, source.shape[2]) * pixel_step + problem.config.read_width
    else:
        line_step, pixel_step = source
    span = max(rows * line_step, (pixels + 1) * pixel_step)
    return span <= _MOST_SPAN or tiling.height * tiling.width * walk.height * walk.width == 1
