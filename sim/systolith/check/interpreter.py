"""What the commands mean, one at a time and without cycles. It shares no code with the driver."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from systolith.check.arithmetic import MEMORY, RING, Access, grid, scale, wrap
from systolith.check.lanes import Lanes
from systolith_hw.config import BUS_BYTES, TABLE_BYTES, Config
from systolith_hw.isa import (
    ADD_LEFT_SHIFT,
    SMALL_BIAS_BITS,
    WEIGHTED_LEFT_SHIFT,
    Command,
    Compute,
    Drain,
    Load,
    Output,
    Route,
    Store,
    Table,
    Transfer,
    Vector,
    Weights,
    table_bytes,
)
from systolith_model.graph import Array


class Tap(NamedTuple):
    """The input that one row of a weight tile meets, from the corner of its window."""

    row: int
    x: int
    y: int


class Tile(NamedTuple):
    taps: list[Tap]
    vectors: int
    """What the feeder reads for it."""
    ends_run: bool = False


def tiles_of(command: Compute, config: Config) -> Iterator[Tile]:
    """The weight tiles of one column tile. Their other rows must hold zeros."""
    c = command
    if c.depthwise:
        lines, span = config.window_rows, config.window_columns
        for down, top in enumerate(range(0, c.kernel_height, lines)):
            for across, left in enumerate(range(0, c.kernel_width, span)):
                height, width = min(lines, c.kernel_height - top), min(span, c.kernel_width - left)
                taps = [
                    Tap(
                        (lines - height + line) * span + pixel,
                        across * c.x_tap_step + pixel * c.x_step,
                        down * c.y_tap_step + line * c.y_step,
                    )
                    for line, pixel in np.ndindex(height, width)
                ]
                yield Tile(taps, (c.width + max(1, width - 1)) * _passes(c, height))
        return
    taps, runs = [], 0
    for down, across, byte in np.ndindex(c.kernel_height, c.kernel_width, c.run):
        taps.append(Tap(len(taps), across * c.x_tap_step + byte, down * c.y_tap_step))
        runs += byte == c.run - 1
        if len(taps) == config.rows or runs == (config.packed_rows if c.pack else 1):
            yield Tile(taps, c.width * c.height, byte == c.run - 1)
            taps, runs = [], 0
    if taps:
        yield Tile(taps, c.width * c.height)


def _passes(c: Compute, kernel_rows: int) -> int:
    """How often the feeder goes along a line for one depthwise tile."""
    ends_window = range(kernel_rows - 1, c.height + kernel_rows - 1, c.keep_y)
    line = passes = 0
    while line < ends_window.stop:
        line += 2 if c.two_lines and line not in ends_window else 1
        passes += 1
    return passes


def memory_addresses(command: Transfer) -> Array:
    """By plane, run and byte."""
    steps = (command.memory_plane_step, command.memory_run_step, 1)
    return grid(command.memory, (command.planes, command.runs, command.length), steps)


def drain_addresses(command: Drain, config: Config) -> tuple[Array, Array]:
    """Of the output and of the operand, by line, pixel, channel or block, and byte."""
    c = command

    def pixels(start: int, line_step: int, pixel_step: int, count: int, size: int) -> Array:
        shape = (c.height, c.width, count, size)
        return grid(start, shape, (line_step, pixel_step, size, 1)) % config.bank_bytes

    output = (c.channels, 4 if c.mode == Output.RAW else 1)
    operand = (c.channels, {Output.ADD: 1, Output.RESCALE: 4}.get(Output(c.mode), 0))
    if c.route == Route.BLOCKS:
        output, operand = (c.channels, 0 if c.suspend else 4), (c.blocks, int(c.factors))
    return (
        pixels(c.buffer, c.line_step, c.pixel_step, *output),
        pixels(c.operand_buffer, c.operand_line_step, c.operand_pixel_step, *operand),
    )


class Interpreter:
    """`memory` holds the image from the address `origin`."""

    def __init__(self, config: Config, memory: Array, origin: int = 0) -> None:
        self._config, self._origin = config, origin
        sizes = (config.bank_bytes, config.bank_bytes, config.weight_bytes)
        self.spaces = [np.zeros(size, np.uint8) for size in sizes]
        self.spaces.insert(MEMORY, memory)
        self.appended = 0
        """The length of the weight stream."""
        self.results = np.zeros((0, config.columns), np.int64)
        """The finished sums that no DRAIN has taken."""
        self.counters = Counter[str]()
        """The counters that do not depend on timing."""
        self._partial = self._totals = self.results
        self._tables = np.zeros((config.lanes, TABLE_BYTES), np.int8)
        self._lanes = Lanes(config, self.spaces[:MEMORY])
        self._accesses: list[Access] = []

    def execute(self, command: Command) -> list[Access]:
        """Raises `UndefinedError` where the commands' definition leaves the result open."""
        self._accesses = []
        match command:
            case Weights():
                self._append(command)
            case Load() | Store():
                self._transfer(command)
            case Compute(idle=0):
                self._compute(command)
            case Drain(route=Route.BLOCKS):
                self._drain_blocks(command)
            case Drain():
                self._drain(command)
            case Vector():
                self._accesses = self._lanes.execute(command)
        return self._accesses

    def _read(self, space: int, addresses: Array) -> Array:
        self._accesses.append(Access(space, addresses.ravel(), writes=False))
        return self.spaces[space][addresses]

    def _write(self, space: int, addresses: Array, values: Array) -> None:
        self._accesses.append(Access(space, addresses.ravel(), writes=True))
        self.spaces[space][addresses.ravel()] = values.ravel()

    def _stream(self, position: int, length: int) -> Array:
        return self._read(RING, (position + np.arange(length)) % self._config.weight_bytes)

    def _append(self, command: Weights) -> None:
        size = self._config.weight_bytes
        kept = np.arange(max(0, command.length - size), command.length)
        values = self._read(MEMORY, command.memory - self._origin + kept)
        self._write(RING, (self.appended + kept) % size, values)
        self.appended += command.length
        self.counters["weight_beats"] += command.length // BUS_BYTES

    def _transfer(self, command: Transfer) -> None:
        outside = memory_addresses(command) - self._origin
        steps = (command.buffer_plane_step, command.buffer_run_step, 1)
        inside = grid(command.buffer, outside.shape, steps) % self._config.bank_bytes
        beats = int((outside[..., -1] // BUS_BYTES - outside[..., 0] // BUS_BYTES + 1).sum())
        if isinstance(command, Load):
            self._write(command.bank, inside, self._read(MEMORY, outside))
            self.counters["input_beats"] += beats
        else:
            self._write(MEMORY, outside, self._read(command.bank, inside))
            self.counters["output_beats"] += beats

    def _compute(self, c: Compute) -> None:
        config, position = self._config, c.weights
        tiles = list(tiles_of(c, config))
        lines, pixels = np.meshgrid(
            np.arange(0, c.height, c.keep_y), np.arange(0, c.width, c.keep_x), indexing="ij"
        )
        # The axes are the pixel, the tile's row and the pair of columns.
        lanes = np.arange(config.lanes if c.depthwise else 1)
        corner_x = c.x + pixels.reshape(-1, 1, 1) * c.x_step + lanes
        corner_y = c.y + lines.reshape(-1, 1, 1) * c.y_step
        zero_points = np.zeros((c.column_tiles, config.lanes), np.int8)
        if c.zero_points:
            size = c.column_tiles * config.zero_point_bytes
            stored = self._stream(position, size).view(np.int8).reshape(c.column_tiles, -1)
            zero_points, position = stored[:, : config.lanes], position + size
        finished = [self.results]
        for column_tile in range(c.column_tiles):
            sums = self._partial if c.resume else None
            for tile in tiles:
                rows, across, down = np.array(tile.taps).T
                x = corner_x + column_tile * c.tile_step + across[:, None]
                y = corner_y + down[:, None]
                inside = (x >= 0) & (x < c.x_limit) & (y >= 0) & (y < c.y_limit)
                inputs = np.full(inside.shape, c.padding, np.int64)
                addresses = (c.buffer + x + y)[inside] % config.bank_bytes
                inputs[inside] = self._read(c.bank, addresses).view(np.int8)

                stored = self._stream(position, config.tile_bytes).view(np.int8)
                stored = stored.reshape(config.lanes, -1).T[rows].astype(np.int64)
                halves = (wrap(stored, 4), stored >> 4)
                if c.int8:
                    halves = (stored - zero_points[column_tile], 0 * stored)
                term = np.hstack([(inputs * half).sum(axis=1) for half in halves])
                if c.maximum:
                    term = wrap(term, 8)
                    sums = term if sums is None else np.maximum(term, wrap(sums, 8))
                else:
                    sums = term if sums is None else wrap(sums + term, 32)
                position += config.tile_bytes
                self.counters["computing"] += tile.vectors
                if c.blocks and tile.ends_run and tile is not tiles[-1]:
                    finished.append(sums)
                    sums = None
            assert sums is not None
            if c.suspend:
                self._partial = sums
            else:
                finished.append(sums)
        self.results = np.vstack(finished)

    def _records(self, c: Drain) -> int:
        """Loads the table if there is one, and gives the position of the records."""
        config, size = self._config, table_bytes(c, self._config)
        if size and c.table == Table.OWN:
            words = self._stream(c.parameters, size).reshape(
                -1, TABLE_BYTES // 4, config.table_lanes, 4
            )
            tables = words.swapaxes(1, 2).reshape(-1, TABLE_BYTES)[: config.lanes]
            self._tables[: len(tables)] = tables.view(np.int8)
        elif size:
            self._tables[:] = self._stream(c.parameters, size).view(np.int8)
        return c.parameters + size

    def _looked_up(self, values: Array) -> Array:
        lanes = np.arange(values.shape[-1]) % self._config.lanes
        return np.asarray(self._tables[lanes, values + 128], np.int64)

    def _drain_blocks(self, c: Drain) -> None:
        config, position = self._config, self._records(c)
        outputs, operands = drain_addresses(c, config)
        factors = self._read(c.operand_bank, operands).transpose(2, 0, 1, 3) if c.factors else 1
        for first in range(0, c.channels, c.tile_channels):
            count = min(c.tile_channels, c.channels - first)
            size = c.blocks * config.multiplier_bytes(count)
            multipliers = self._stream(position, size).view("<i2").reshape(c.blocks, 1, 1, -1)
            position += size
            sums, self.results = np.split(self.results, [c.blocks * c.height * c.width])
            sums = sums[:, :count].reshape(c.blocks, c.height, c.width, count)
            scales = multipliers[..., :count].astype(np.int64) * factors
            terms = scale(sums, scales, c.total_shift, False).sum(axis=0)
            self._totals = wrap(terms + self._totals if c.resume else terms, 32)
            if not c.suspend:
                values = self._totals.astype("<i4").ravel().view(np.uint8)
                self._write(c.bank, outputs[:, :, first : first + count], values)

    def _drain(self, c: Drain) -> None:
        config, position = self._config, self._records(c)
        outputs, operands = drain_addresses(c, config)
        record_bytes = config.small_record_bytes if c.small_records else config.record_bytes
        for first in range(0, c.channels, c.tile_channels):
            count = min(c.tile_channels, c.channels - first)
            own = np.s_[:, :, first : first + count]
            size = -(-count // config.lanes) * record_bytes
            records = self._stream(position, size).reshape(-1, record_bytes)
            position += size
            fields = np.split(records, np.array([4, 8, 9]) * config.lanes, axis=1)
            bias, multiplier, shift = (
                field.copy().view(kind).ravel()[:count].astype(np.int64)
                for field, kind in zip(fields, ("<i4", "<i4", "u1"), strict=False)
            )
            if c.small_records:
                bias, shift = wrap(bias, SMALL_BIAS_BITS), bias % 2**32 >> SMALL_BIAS_BITS
            sums, self.results = np.split(self.results, [c.height * c.width])
            sums = sums[:, :count].reshape(c.height, c.width, count)
            operand = np.ascontiguousarray(self._read(c.operand_bank, operands[own]))
            if c.mode == Output.RESCALE:
                sums = operand.view("<i4")[..., 0]
            scaled = scale(sums + bias, multiplier, shift, c.double_round)
            values = self._finish(c, scaled, operand)
            self._write(c.bank, outputs[own], values.ravel().view(np.uint8))

    def _finish(self, c: Drain, scaled: Array, operand: Array) -> Array:
        if c.mode == Output.RAW:
            return wrap(scaled, 32).astype("<i4")
        values = np.clip(scaled + c.zero_point, c.minimum, c.maximum)
        if c.mode == Output.ADD:
            if c.table == Table.BEFORE_ADD:
                values = self._looked_up(values)
            total = _added(c, values, operand.view(np.int8)[..., 0].astype(np.int64))
            total = scale(total, c.total_multiplier, c.total_shift, c.total_double_round)
            values = np.clip(total + c.total_zero_point, c.total_minimum, c.total_maximum)
        return np.asarray(self._looked_up(values) if c.table >= Table.LAST else values, np.int8)


def _added(c: Drain, left: Array, right: Array) -> Array:
    if c.weighted:
        total = (left + 128) * c.left_weight + (right + 128) * c.right_weight
        return np.asarray((total << WEIGHTED_LEFT_SHIFT) + c.total_bias)
    left = (left + c.left_offset) << ADD_LEFT_SHIFT
    left = scale(left, c.left_multiplier, c.left_shift, c.left_double_round)
    right = (right + c.right_offset) << ADD_LEFT_SHIFT
    right = scale(right, c.right_multiplier, c.right_shift, c.right_double_round)
    return np.asarray(left - right if c.subtract else left + right)
