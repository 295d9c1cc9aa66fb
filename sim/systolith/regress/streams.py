"""Random legal command streams, with much that the driver would never write."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from systolith.check.arithmetic import Access
from systolith.check.interpreter import drain_addresses, tiles_of
from systolith.regress.dice import Dice
from systolith.regress.stream_builder import SCRATCH_BYTES, StreamBuilder
from systolith.regress.vector_streams import VectorMaker
from systolith_hw.config import TABLE_BYTES, Config
from systolith_hw.isa import (
    AWAITED,
    SMALL_BIAS_BITS,
    Compute,
    Drain,
    Load,
    Output,
    Store,
    Table,
    Transfer,
    Unit,
    form_of,
    largest,
    table_bytes,
)

_MOST_TILES = 128
_MOST_MARKS = 60
_REACH = 1 << 17
"""Four terms of this size stay within a coordinate."""


def random_stream(dice: Dice, config: Config, *, most_steps: int = 12) -> StreamBuilder:
    origin = 4096 * dice.between(0, 2**18 - 2**13) if dice.chance(0.2) else 0
    stream = StreamBuilder(config, dice.data(), origin)
    add_random_steps(stream, dice, 1, most_steps)
    stream.finish()
    return stream


def add_random_steps(stream: StreamBuilder, dice: Dice, least: int, most: int) -> None:
    maker = _Maker(stream, dice)
    for _ in dice.steps(least, most):
        # A new kind of step goes last, so that the scripts in replay files keep their meaning.
        kinds: dict[Callable[[], None], int] = {maker.transfer: 6, maker.layer: 8, maker.flood: 1}
        kinds |= {maker.thrifty_layer: 6, maker.brisk_layers: 1}
        kinds |= {maker.vector: 6, maker.contest: 2, maker.idle: 1}
        dice.pick(kinds | {maker.centered_layer: 2, maker.weighted_layer: 2, maker.blocks: 4})()


def vector_stream(dice: Dice, config: Config) -> StreamBuilder:
    """Mostly VECTORs."""
    stream = StreamBuilder(config, dice.data())
    maker = _Maker(stream, dice)
    for _ in dice.steps(1, 12):
        dice.pick({maker.vector: 10, maker.contest: 2, maker.idle: 1, maker.transfer: 2})()
    stream.finish()
    return stream


class _Maker:
    def __init__(self, stream: StreamBuilder, dice: Dice) -> None:
        self.stream, self.dice, self.config = stream, dice, stream.config
        self.busy_place = dice.between(0, largest(Load, "buffer"))
        self.has_table = False
        self.vectors = VectorMaker(stream, dice, self.buffer)

    def buffer(self) -> int:
        """Most addresses are close together, so that commands depend on each other."""
        most = largest(Load, "buffer")
        offset = self.dice.between(0, most if self.dice.chance(0.3) else 200)
        return (self.busy_place + offset) & most

    def step(self, dense: int, count: int, reach: int, most: int) -> int:
        """For a loop of `count` turns within `reach`. A single turn may have any step."""
        limit = reach // (count - 1) if count > 1 else most
        if self.dice.chance(0.15):
            return self.dice.between(0, min(limit, most))
        return min(limit, most, dense + self.dice.small(20) - 1)

    def needless_waits(self) -> tuple[Unit, ...]:
        return (self.dice.one_of(*AWAITED),) if self.dice.chance(0.15) else ()

    def buffer_step(self, dense: int) -> int:
        return self.step(dense, 1, 0, largest(Load, "buffer"))

    def transfer(self, most_bytes: int = 3000) -> None:
        dice = self.dice
        kind: type[Transfer] = dice.one_of(Load, Store)
        length = dice.small(most_bytes)
        runs = dice.small(min(200, most_bytes // length))
        planes = dice.small(min(200, most_bytes // length // runs))
        most, reach = largest(kind, "memory_run_step"), (SCRATCH_BYTES - length) // 2
        run_step = self.step(length, runs, reach, most)
        plane_step = self.step(length * runs, planes, reach, most)
        room = SCRATCH_BYTES - length - (runs - 1) * run_step - (planes - 1) * plane_step
        command = kind(
            memory=self.stream.scratch + dice.between(0, room),
            bank=dice.between(0, 1),
            buffer=self.buffer(),
            length=length,
            runs=runs,
            planes=planes,
            memory_run_step=run_step,
            memory_plane_step=plane_step,
            buffer_run_step=self.buffer_step(length),
            buffer_plane_step=self.buffer_step(length * runs),
        )
        self.stream.add(command, self.needless_waits())

    def vector(self) -> None:
        self.vectors.add(self.needless_waits())

    def contest(self) -> None:
        """A VECTOR beside a layer and a transfer, which take its multipliers and its ports."""
        self.vectors.add(rival=True)
        self.layer(most_tiles=8, interlude=self.idle)
        self.transfer()

    def idle(self) -> None:
        """A COMPUTE that ignores all its fields but the waits and the mark."""
        dice = self.dice
        command = replace(self.block(), idle=1, mark=self.marks(0.7), suspend=dice.chance(0.5))
        command = replace(command, weights=dice.between(0, largest(Compute, "weights")))
        self.stream.add(command, [Unit.VECTOR] if dice.chance(0.6) else self.needless_waits())

    def marks(self, odds: float) -> bool:
        return self.dice.chance(odds) and len(self.stream.marks) < _MOST_MARKS

    def flood(self) -> None:
        """Enough short commands to fill the queues."""
        for _ in self.dice.steps(0, 80):
            self.transfer(most_bytes=4)

    def thrifty_layer(self) -> None:
        """A layer that saves cycles with `two_lines`, and bytes with a short DRAIN."""
        dice = self.dice
        block = self.block(depthwise_odds=0.6)
        if block.depthwise:
            keep_y = dice.one_of(block.keep_y, 1, 2, 2, 3)
            height = (block.height - 1) // keep_y * keep_y + 1
            block = replace(block, two_lines=1, keep_y=keep_y, height=height)
        self.layer(block, short=True)

    def centered_layer(self) -> None:
        """Its weights have zero points."""
        block = replace(self.block(), int8=1, zero_points=1)
        room = self.config.weight_bytes // 4 // self.config.zero_point_bytes
        self.layer(replace(block, column_tiles=min(block.column_tiles, room, 2)), most_tiles=24)

    def weighted_layer(self) -> None:
        block = self.block()
        self.drain(block, self.compute(block, _MOST_TILES), short=False, weighted=True)

    def blocks(self) -> None:
        """Totals over scaled blocks, in one round of COMPUTE and DRAIN or in several."""
        dice, config = self.dice, self.config
        width = dice.small(config.block_pixels)
        height, int8 = dice.small(config.block_pixels // width), dice.chance(0.4)
        rounds = 1 + dice.chance(0.3) * dice.small(2)
        block = Compute(blocks=1, width=width, height=height, int8=int8)
        block = replace(block, column_tiles=dice.small(3) if rounds == 1 else 1)
        most = config.lanes if int8 else config.columns
        each = dice.between(1, most) if dice.chance(0.4) else most
        channels = block.column_tiles * each - dice.small(each) + 1
        fitting = config.weight_bytes // 2 // (4 * config.tile_bytes + config.record_bytes)
        for number in range(rounds):
            count = dice.small(max(1, min(12, fitting // block.column_tiles)))
            runs = replace(block, kernel_width=count, run=dice.small(3 * config.rows))
            inputs = self.weigh(self.place(runs))
            command = Drain(
                mode=Output.RAW,
                blocks=count,
                factors=dice.chance(0.7),
                total_shift=dice.between(0, 63) if dice.chance(0.2) else dice.between(0, 12),
                resume=number > 0,
                suspend=number < rounds - 1,
                channels=channels,
                tile_channels=each,
                width=width,
                height=height,
                **self.patch("", width, 4 * channels),
                **self.patch("operand_", width, count),
            )
            tiles = (min(each, channels - first) for first in range(0, channels, each))
            records = dice.data().bytes(count * sum(map(config.multiplier_bytes, tiles)))
            position = self.stream.append_weights(records, dice.small(8) - 1)
            self.stream.add(replace(self.apart(command, inputs), parameters=position))

    def brisk_layers(self) -> None:
        """Tiny layers behind a long LOAD, so that each command follows the last without a gap."""
        dice, stream = self.dice, self.stream
        for bank in (0, 1):
            stream.add(Load(memory=stream.scratch, bank=bank, length=self.config.bank_bytes))
        for _ in dice.steps(1, 5):
            depthwise = dice.chance(0.3)
            shape = {"width": dice.small(4), "height": dice.small(4)}
            block = Compute(depthwise=depthwise, int8=dice.chance(0.5), **shape)
            self.layer(block, short=dice.chance(0.8), most_tiles=2)

    def layer(
        self,
        first: Compute | None = None,
        *,
        short: bool = False,
        most_tiles: int = _MOST_TILES,
        interlude: Callable[[], None] | None = None,
    ) -> None:
        """A sum, perhaps over several COMPUTEs with a transfer or an `interlude` between them, and
        its DRAIN."""
        dice, config = self.dice, self.config
        first = first or self.block()
        resumes = False
        if _pixels(first) <= config.accumulator_depth and dice.chance(0.3):
            first = replace(first, column_tiles=1)
            for _ in dice.steps(1, 2):
                self.compute(replace(first, resume=resumes, suspend=1), most_tiles)
                resumes = True
                if dice.chance(0.3):
                    (interlude or self.transfer)()
        inputs = self.compute(replace(first, resume=resumes), most_tiles)
        self.drain(first, inputs, short)

    def block(self, depthwise_odds: float = 0.3) -> Compute:
        """The fields that all the COMPUTEs of one sum share."""
        dice, config = self.dice, self.config
        depthwise, strided = dice.chance(depthwise_odds), dice.chance(0.3)
        pixels = min(4 * config.accumulator_depth, 150)
        if dice.chance(0.05):
            pixels = min(4 * config.accumulator_depth, largest(Compute, "width"))
        longest = config.line_pixels - config.window_columns + 1 if depthwise else pixels
        width = longest if dice.chance(0.05) else dice.small(min(longest, pixels))
        half = config.weight_bytes // 2
        most_tiles = min(
            5, (half - TABLE_BYTES) // (2 * config.record_bytes), half // config.tile_bytes
        )
        return Compute(
            width=width,
            height=dice.small(max(1, pixels // width)),
            keep_x=dice.small(15) if strided else 1,
            keep_y=dice.small(15) if strided else 1,
            column_tiles=dice.small(most_tiles),
            depthwise=depthwise,
            int8=dice.chance(0.5),
            maximum=dice.chance(0.15),
        )

    def kernel(self, block: Compute, most: int) -> Compute:
        """As large as the accumulators and half the weight buffer allow."""
        dice, config = self.dice, self.config
        pack = not block.depthwise and dice.chance(0.4)
        # Only the shortest runs put a late kernel row into an early row of the array.
        longest_run = 2 if pack and dice.chance(0.3) else 4 * config.rows
        sizes = {
            "kernel_height": dice.small(12),
            "kernel_width": 1 if pack else dice.small(12),
            "run": 1 if block.depthwise else dice.small(longest_run),
        }
        most = min(most, config.weight_bytes // 2 // config.tile_bytes) // block.column_tiles
        if _pixels(block) > config.accumulator_depth:
            most = 1
        while len(list(tiles_of(command := replace(block, pack=pack, **sizes), config))) > most:
            sizes[max(sizes, key=sizes.__getitem__)] //= 2
        return command

    def place(self, c: Compute) -> Compute:
        """Chooses where the windows lie in the bank, and how much of them is padding."""
        dice, config, most = self.dice, self.config, largest(Compute, "x_step")
        extra = config.window_columns if c.depthwise else 0
        across = {
            "x_step": c.width + extra,
            "x_tap_step": c.kernel_width,
            "tile_step": c.column_tiles,
        }
        down = {"y_step": c.height + extra, "y_tap_step": c.kernel_height}
        fields = {name: self.step(0, n, _REACH - 4096, most) for name, n in (across | down).items()}
        if c.pack:
            fields["y_tap_step"] //= 2
            fields["y_tap_step"] += (c.run - fields["y_tap_step"]) % config.bank_width
        if c.two_lines:
            fields["y_step"] = config.two_line_pitch(fields["y_step"] // 2)
        for axis, loops, window in (("x", across, max(c.run, config.lanes)), ("y", down, 1)):
            span = window + sum(fields[name] * (count - 1) for name, count in loops.items())
            start = dice.between(0, _REACH) if dice.chance(0.3) else 0
            start = -dice.small(span // 2 + 1) if dice.chance(0.4) else start
            end = start + span - dice.small(span // 2 + 1) if dice.chance(0.4) else most
            fields |= {axis: start, f"{axis}_limit": max(0, end)}
        buffer = (self.buffer() - fields["x"] - fields["y"]) & largest(Compute, "buffer")
        padding = dice.between(-128, 127)
        return replace(c, bank=dice.between(0, 1), buffer=buffer, padding=padding, **fields)

    def compute(self, block: Compute, most_tiles: int) -> list[Access]:
        return self.weigh(self.place(self.kernel(block, most_tiles)))

    def weigh(self, command: Compute) -> list[Access]:
        """Adds a COMPUTE, after random weights for it."""
        dice, config = self.dice, self.config
        tiles = list(tiles_of(command, config))
        shape = (command.column_tiles, len(tiles), config.lanes, config.column_bytes)
        weights = dice.data().integers(0, 256, shape, np.uint8)
        zero_points = np.zeros((command.column_tiles, config.zero_point_bytes), np.uint8)
        if command.zero_points:
            # The extremes are likely, since they give the largest products.
            zero_points[:] = dice.data().choice([*range(256), *[127, 128] * 64], zero_points.shape)
        for index, tile in enumerate(tiles):
            unused = sorted({*range(config.rows)} - {tap.row for tap in tile.taps})
            weights[:, index, :, unused] = zero_points[:, : config.lanes]
        data = zero_points.tobytes() * command.zero_points + weights.tobytes()
        position = self.stream.append_weights(data, dice.small(8) - 1, self.needless_waits())
        command = replace(command, weights=position, mark=self.marks(0.3))
        return self.stream.add(command, self.needless_waits())

    def drain(
        self, block: Compute, inputs: list[Access], short: bool, weighted: bool = False
    ) -> None:
        dice, config = self.dice, self.config
        mode = dice.pick({Output.QUANTIZE: 3, Output.RAW: 3, Output.ADD: 3, Output.RESCALE: 1})
        if short and mode != Output.RAW:
            mode = Output.QUANTIZE
        if weighted:
            mode = Output.ADD
        most = config.lanes if block.int8 else config.columns
        most = config.int32_lanes if mode == Output.RESCALE else most
        tile_channels = dice.between(1, most) if dice.chance(0.4) else most
        channels = block.column_tiles * tile_channels - dice.small(tile_channels) + 1
        pixels = _pixels(block)
        height = dice.one_of(*(n for n in range(1, pixels + 1) if pixels % n == 0))
        width, size = pixels // height, channels * (4 if mode == Output.RAW else 1)
        table = dice.pick({Table.NONE: 3, Table.BEFORE_ADD: 1, Table.LAST: 1, Table.OWN: 1})
        room = config.weight_bytes // 2 - 2 * block.column_tiles * config.record_bytes
        if table == Table.OWN and (
            config.own_table_bytes(tile_channels) > room or not self.has_table
        ):
            table = Table.LAST
        load_table = dice.chance(0.7 if table == Table.OWN else 0.1) or (
            table != Table.NONE and not self.has_table
        )
        self.has_table |= load_table
        command = Drain(
            mode=mode,
            **self.patch("", width, size),
            width=width,
            height=height,
            channels=channels,
            tile_channels=tile_channels,
            load_table=load_table,
            table=table,
            double_round=dice.chance(0.5),
            **self.patch("operand_", width, channels),
            **self.limits(""),
            **self.addition(),
        )
        command = self.apart(replace(command, **self.weights()) if weighted else command, inputs)
        if short:
            held = {field.name: getattr(command, field.name) for field in form_of(Drain()).fields}
            command = Drain(**held | {"small_records": dice.chance(0.6)})
        position = self.stream.append_weights(self.parameters(command), dice.small(8) - 1)
        self.stream.add(replace(command, parameters=position))

    def patch(self, prefix: str, width: int, size: int) -> dict[str, Any]:
        """The place of a DRAIN's output or operand, whose pixels have `size` bytes."""
        return {
            f"{prefix}bank": self.dice.between(0, 1),
            f"{prefix}buffer": self.buffer(),
            f"{prefix}pixel_step": self.buffer_step(size),
            f"{prefix}line_step": self.buffer_step(size * width),
        }

    def apart(self, command: Drain, inputs: list[Access]) -> Drain:
        """It runs beside its COMPUTE, so it may overwrite neither that one's input nor its own."""
        outputs, operands = drain_addresses(command, self.config)
        banks = [access for access in inputs if access.space < 2]
        reads = [*banks, Access(command.operand_bank, operands, writes=False)]
        read = [access.addresses.ravel() for access in reads if access.space == command.bank]
        if read and np.isin(outputs, np.concatenate(read)).any():
            return replace(command, bank=1 - banks[0].space, operand_bank=banks[0].space)
        return command

    def weights(self) -> dict[str, Any]:
        """Of a weighted addition. Half the time they are tiny, so that the bias's end shows."""
        rng = self.dice.data()
        bits = int(rng.choice([1, 15]))
        left, right = rng.integers(-1 << bits, 1 << bits, 2).tolist()
        bias = int(rng.integers(-64 << bits, 64 << bits)) - (128 * (left + right) << 5)
        fields = {"left_weight": left, "right_weight": right, "total_bias": bias}
        return fields | {"weighted": 1, "total_shift": 34 + bits + int(rng.integers(2))}

    def limits(self, prefix: str) -> dict[str, int]:
        dice = self.dice
        low = dice.between(-128, 127) if dice.chance(0.2) else -128
        high = dice.between(low, 127) if dice.chance(0.2) else 127
        zero_point = dice.between(-256, 255) if dice.chance(0.3) else 0
        return {
            f"{prefix}zero_point": zero_point,
            f"{prefix}minimum": low,
            f"{prefix}maximum": high,
        }

    def addition(self) -> dict[str, int]:
        """Half the time the addends are so coarse that their last bit shows in the result."""
        rng = self.dice.data()
        fields, coarse = self.limits("total_"), int(rng.choice([0, 20]))
        for side, shift in (("left", 32 + coarse), ("right", 32 + coarse), ("total", 51 - coarse)):
            wild = rng.random() < 0.1
            fields[f"{side}_multiplier"] = int(rng.integers(0 if wild else 1 << 30, 1 << 31))
            fields[f"{side}_shift"] = int(rng.integers(64) if wild else shift + rng.integers(2))
            fields[f"{side}_double_round"] = int(rng.integers(2))
        offsets = rng.integers(-256, 256, 2) >> rng.integers(3)
        fields |= {"left_offset": int(offsets[0]), "right_offset": int(offsets[1])}
        return fields | {"subtract": int(rng.integers(2))}

    def parameters(self, c: Drain) -> bytes:
        """The table and the records. Most scales suit the sums, so that few results saturate."""
        config, rng = self.config, self.dice.data()
        bits = int(np.abs(self.stream.interpreter.results).max()).bit_length()
        bits = 31 if c.mode == Output.RESCALE else bits
        data = rng.bytes(table_bytes(c, config))
        for first in range(0, c.channels, c.tile_channels):
            for _ in range(0, min(c.tile_channels, c.channels - first), config.lanes):
                wild, ties = rng.random((2, config.lanes)) < [[0.15], [0.25]]
                bias = rng.integers(-(1 << 31), 1 << 31, config.lanes)
                bias >>= np.where(wild, 0, min(31, 33 - bits))
                multiplier = np.where(ties, 1 << 30, rng.integers(0, 1 << 31, config.lanes))
                shift = np.full(config.lanes, 30 if c.mode == Output.RAW else 23 + bits)
                shift += rng.integers(0, 3, config.lanes)
                shift = np.where(wild, rng.integers(0, 64, config.lanes), shift)
                size, fields = config.record_bytes, [bias, multiplier, shift]
                if c.small_records:
                    both = bias % (1 << SMALL_BIAS_BITS) | shift << SMALL_BIAS_BITS
                    size, fields = config.small_record_bytes, [both, multiplier]
                parts = map(np.ndarray.astype, fields, ("<u4", "<u4", "u1"))
                data += b"".join(map(bytes, parts)).ljust(size, b"\0")
        return data


def _pixels(block: Compute) -> int:
    """The results of each column tile."""
    return prod(
        -(-n // keep) for n, keep in ((block.width, block.keep_x), (block.height, block.keep_y))
    )
