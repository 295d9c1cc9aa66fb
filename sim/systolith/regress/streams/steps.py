"""The steps of a random stream. Each adds commands that leave no sums undrained."""

from collections.abc import Callable
from dataclasses import replace

from systolith.regress.dice import Dice
from systolith.regress.stream_builder import SCRATCH_BYTES, StreamBuilder
from systolith.regress.streams.choices import Choices
from systolith.regress.streams.computes import MOST_TILES, ComputeMaker, pixels_of
from systolith.regress.streams.drains import DrainMaker
from systolith.regress.streams.vectors import VectorMaker
from systolith_hw.isa import (
    Compute,
    Drain,
    Load,
    Output,
    Store,
    Transfer,
    Unit,
    largest,
)


class Steps:
    def __init__(self, stream: StreamBuilder, dice: Dice) -> None:
        self.stream, self.dice, self.config = stream, dice, stream.config
        self.choices = choices = Choices(stream, dice)
        self.computes, self.drains = ComputeMaker(choices), DrainMaker(choices)
        self.vectors = VectorMaker(choices)

    def transfer(self, most_bytes: int = 3000) -> None:
        dice = self.dice
        kind: type[Transfer] = dice.one_of(Load, Store)
        length = dice.small(most_bytes)
        runs = dice.small(min(200, most_bytes // length))
        planes = dice.small(min(200, most_bytes // length // runs))
        most, reach = largest(kind, "memory_run_step"), (SCRATCH_BYTES - length) // 2
        run_step = self.choices.step(length, runs, reach, most)
        plane_step = self.choices.step(length * runs, planes, reach, most)
        room = SCRATCH_BYTES - length - (runs - 1) * run_step - (planes - 1) * plane_step
        command = kind(
            memory=self.stream.scratch + dice.between(0, room),
            bank=dice.between(0, 1),
            buffer=self.choices.buffer(),
            length=length,
            runs=runs,
            planes=planes,
            memory_run_step=run_step,
            memory_plane_step=plane_step,
            buffer_run_step=self.choices.buffer_step(length),
            buffer_plane_step=self.choices.buffer_step(length * runs),
        )
        self.stream.add(command, self.choices.needless_waits())

    def vector(self) -> None:
        self.vectors.add(self.choices.needless_waits())

    def contest(self) -> None:
        """A VECTOR beside a layer and a transfer, which take its multipliers and its ports."""
        self.vectors.add(rival=True)
        self.layer(most_tiles=8, interlude=self.idle)
        self.transfer()

    def idle(self) -> None:
        """A COMPUTE that ignores all its fields but the waits and the mark."""
        dice = self.dice
        command = replace(
            self.computes.block(), idle=1, mark=self.choices.marks(0.7), suspend=dice.chance(0.5)
        )
        command = replace(command, weights=dice.between(0, largest(Compute, "weights")))
        self.stream.add(
            command, [Unit.VECTOR] if dice.chance(0.6) else self.choices.needless_waits()
        )

    def flood(self) -> None:
        """Enough short commands to fill the queues."""
        for _ in self.dice.steps(0, 80):
            self.transfer(most_bytes=4)

    def thrifty_layer(self) -> None:
        """A layer that saves cycles with `two_lines`, and bytes with a short DRAIN."""
        dice = self.dice
        block = self.computes.block(depthwise_odds=0.6)
        if block.depthwise:
            keep_y = dice.one_of(block.keep_y, 1, 2, 2, 3)
            height = (block.height - 1) // keep_y * keep_y + 1
            block = replace(block, two_lines=1, keep_y=keep_y, height=height)
        self.layer(block, short=True)

    def centered_layer(self) -> None:
        """Its weights have zero points."""
        block = replace(self.computes.block(), int8=1, zero_points=1)
        room = self.config.weight_bytes // 4 // self.config.zero_point_bytes
        self.layer(replace(block, column_tiles=min(block.column_tiles, room, 2)), most_tiles=24)

    def weighted_layer(self) -> None:
        block = self.computes.block()
        self.drains.drain(
            block, self.computes.compute(block, MOST_TILES), short=False, weighted=True
        )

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
            inputs = self.computes.weigh(self.computes.place(runs))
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
                **self.drains.patch("", width, 4 * channels),
                **self.drains.patch("operand_", width, count),
            )
            tiles = (min(each, channels - first) for first in range(0, channels, each))
            records = dice.data().bytes(count * sum(map(config.multiplier_bytes, tiles)))
            position = self.stream.append_weights(records, dice.small(8) - 1)
            self.stream.add(replace(self.drains.apart(command, inputs), parameters=position))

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
        most_tiles: int = MOST_TILES,
        interlude: Callable[[], None] | None = None,
    ) -> None:
        """A sum, perhaps over several COMPUTEs with a transfer or an `interlude` between them, and
        its DRAIN."""
        dice, config = self.dice, self.config
        first = first or self.computes.block()
        resumes = False
        if pixels_of(first) <= config.accumulator_depth and dice.chance(0.3):
            first = replace(first, column_tiles=1)
            for _ in dice.steps(1, 2):
                self.computes.compute(replace(first, resume=resumes, suspend=1), most_tiles)
                resumes = True
                if dice.chance(0.3):
                    (interlude or self.transfer)()
        inputs = self.computes.compute(replace(first, resume=resumes), most_tiles)
        self.drains.drain(first, inputs, short)
