"""Random COMPUTE commands, and their weights."""

from dataclasses import replace
from math import prod

import numpy as np

from systolith.check.arithmetic import Access
from systolith.check.interpreter import tiles_of
from systolith.regress.streams.choices import Choices
from systolith_hw.config import TABLE_BYTES
from systolith_hw.isa import (
    Compute,
    largest,
)

MOST_TILES = 128
_REACH = 1 << 17
"""Four terms of this size stay within a coordinate."""


class ComputeMaker:
    def __init__(self, choices: Choices) -> None:
        self.choices, self.stream, self.dice = choices, choices.stream, choices.dice
        self.config = choices.stream.config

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
        if pixels_of(block) > config.accumulator_depth:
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
        fields = {
            name: self.choices.step(0, n, _REACH - 4096, most)
            for name, n in (across | down).items()
        }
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
        buffer = (self.choices.buffer() - fields["x"] - fields["y"]) & largest(Compute, "buffer")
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
        position = self.stream.append_weights(
            data, dice.small(8) - 1, self.choices.needless_waits()
        )
        command = replace(command, weights=position, mark=self.choices.marks(0.3))
        return self.stream.add(command, self.choices.needless_waits())


def pixels_of(block: Compute) -> int:
    """The results of each column tile."""
    return prod(
        -(-n // keep) for n, keep in ((block.width, block.keep_x), (block.height, block.keep_y))
    )
