"""Random DRAIN commands, and their tables and records."""

from dataclasses import replace
from typing import Any

import numpy as np

from systolith.check.arithmetic import Access
from systolith.check.interpreter import drain_addresses
from systolith.regress.streams.choices import Choices
from systolith.regress.streams.computes import pixels_of
from systolith_hw.isa import (
    SMALL_BIAS_BITS,
    Compute,
    Drain,
    Output,
    Table,
    form_of,
    table_bytes,
)


class DrainMaker:
    def __init__(self, choices: Choices) -> None:
        self.choices, self.stream, self.dice = choices, choices.stream, choices.dice
        self.config = choices.stream.config
        self.has_table = False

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
        pixels = pixels_of(block)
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
            f"{prefix}buffer": self.choices.buffer(),
            f"{prefix}pixel_step": self.choices.buffer_step(size),
            f"{prefix}line_step": self.choices.buffer_step(size * width),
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
