"""The parameters of the accelerator, and the sizes that follow from them."""

from dataclasses import dataclass, fields
from math import gcd

from systolith_hw.instructions import (
    INSTRUCTION_WORDS,
    MOST_INSTRUCTIONS,
    TABLE_ENTRIES,
    VECTOR_REGISTERS,
)

BUS_BYTES = 16
"""One beat of the AXI4 master, and one word of a command. A narrow bus carries it in parts."""
BUS_WIDTHS = (32, 64, 128)
BURST_BEATS = 16
"""Bursts end at multiples of this many beats, so none crosses a 4 KiB boundary."""
OPEN_BURSTS = 64
"""Bursts that may be unanswered in each direction."""
OPEN_READ_BEATS = 144
"""No read is requested while this many beats are unanswered."""
FETCH_WORDS = 64
QUEUE_WORDS = 32
WRITE_QUEUE_BEATS = 16
PROFILE_QUEUE_RECORDS = 8
"""The marks whose records, of 44 bytes each, can wait for the bus."""
PROGRAM_INSTRUCTIONS = 64
"""The vector unit's ring of instructions."""
STRIP_VECTORS = 20
"""The vectors for which each of its lanes has registers."""
OPERAND_QUEUE_BEATS = 16
RESULT_QUEUE_BEATS = 32
"""The vector unit's queues before and after its lanes."""
TABLE_BYTES = 256
CHANNEL_PARAMETER_BYTES = 9
"""Bias, multiplier and shift."""


def _next_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


@dataclass(frozen=True, kw_only=True)
class Config:
    """One hardware configuration. Raises `ValueError` if it cannot be built."""

    rows: int = 16
    columns: int = 16
    activation_bytes: int = 128 * 1024
    """Both banks of the activation buffer together."""
    weight_bytes: int = 64 * 1024
    accumulator_bytes: int = 32 * 1024
    """The partial sums and the queue of finished sums together."""
    bus_bits: int = 8 * BUS_BYTES
    """The width of the AXI4 master's data."""
    id_bits: int = 0
    """The width of its ID ports, which it has only if this is not 0."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) is not int:
                raise ValueError(f"{field.name} must be an integer, not {value!r}")
        if not 4 <= self.rows <= 64:
            raise ValueError(f"rows must be from 4 to 64, not {self.rows}")
        if not 4 <= self.columns <= 64 or self.columns % 2:
            raise ValueError(f"columns must be even and from 4 to 64, not {self.columns}")
        if self.bus_bits not in BUS_WIDTHS:
            raise ValueError(f"bus_bits must be 32, 64 or 128, not {self.bus_bits}")
        if not 0 <= self.id_bits <= 32:
            raise ValueError(f"id_bits must be from 0 to 32, not {self.id_bits}")
        least_weights = 2 * (TABLE_BYTES + 2 * self.record_bytes + self.tile_bytes)
        least_activations = 128 * _next_power_of_two(max(self.bank_width, self.columns))
        self._check_size("activation_bytes", least_activations, 512 * 1024)
        self._check_size("weight_bytes", _next_power_of_two(least_weights), 4 * 1024 * 1024)
        least_depth = max(16, 4 * self.window_columns)
        least_sums = _next_power_of_two(8 * self.columns * least_depth)
        self._check_size("accumulator_bytes", least_sums, 1024 * 1024)

    def _check_size(self, name: str, least: int, most: int) -> None:
        value = getattr(self, name)
        if not least <= value <= most or value.bit_count() != 1:
            raise ValueError(
                f"{name} must be a power of two from {least} to {most} "
                f"for a {self.rows}x{self.columns} array, not {value}"
            )

    @property
    def beat_parts(self) -> int:
        """The transfers, and so the cycles, in which the bus carries one beat."""
        return 8 * BUS_BYTES // self.bus_bits

    @property
    def lanes(self) -> int:
        """Pairs of columns: the channels of an int8 tile, and the number of requantizers."""
        return self.columns // 2

    @property
    def int32_lanes(self) -> int:
        """The int32 values that move to or from the activation buffer in one cycle."""
        return gcd(self.lanes, self.bank_width // 4)

    @property
    def vector_lanes(self) -> int:
        """Each borrows a requantizer's multiplier. A design with small buffers has fewer, since a
        lane's table and registers are storage too."""
        most = max(2, min(self.lanes, BUS_BYTES, self.activation_bytes // 8192))
        return 1 << most.bit_length() - 1

    @property
    def vector_beat_bytes(self) -> int:
        """The most that the vector unit reads, or writes, in one cycle."""
        return min(self.bank_width, 4 * self.vector_lanes)

    @property
    def bank_bytes(self) -> int:
        return self.activation_bytes // 2

    @property
    def bank_width(self) -> int:
        """The bytes that a bank reads, and writes, in one cycle."""
        return _next_power_of_two(max(BUS_BYTES, self.rows, self.lanes))

    @property
    def read_width(self) -> int:
        """The bytes of a read of two depthwise lines, each of which has one half."""
        return max(self.bank_width, _next_power_of_two(self.columns))

    def two_line_pitch(self, least: int) -> int:
        """The first line pitch from `least` at which two lines lie in different RAMs of a bank."""
        return least + (self.read_width // 2 - least) % self.read_width

    @property
    def column_bytes(self) -> int:
        """The weights of one pair of columns, as they are stored."""
        return _next_power_of_two(self.rows)

    @property
    def tile_bytes(self) -> int:
        return self.lanes * self.column_bytes

    @property
    def line_bytes(self) -> int:
        """The bytes that the weight buffer reads in one cycle."""
        return max(BUS_BYTES, self.column_bytes)

    @property
    def record_bytes(self) -> int:
        """The requantization parameters of `lanes` channels, in whole lines."""
        return self._in_lines(self.lanes * CHANNEL_PARAMETER_BYTES)

    @property
    def small_record_bytes(self) -> int:
        """The same where each shift shares a word with its bias."""
        return self._in_lines(self.lanes * 8)

    def multiplier_bytes(self, channels: int) -> int:
        """The record of one block of a column tile: an int16 for each of one or two groups."""
        return self._in_lines(2 * (self.lanes if channels <= self.lanes else self.columns))

    @property
    def zero_point_bytes(self) -> int:
        """The weights' zero points of a column tile."""
        return self._in_lines(self.lanes)

    @property
    def zero_point_reads(self) -> int:
        return -(-self.lanes // self.column_bytes)

    @property
    def table_lanes(self) -> int:
        """The lanes whose own lookup tables load together. Four take a beat in each cycle."""
        roomy = self.weight_bytes >= 4 * (4 * TABLE_BYTES + self.record_bytes + self.tile_bytes)
        return 4 if roomy else 1

    def own_table_bytes(self, channels: int) -> int:
        """The lookup tables of a column tile in which each channel has its own."""
        return (channels + -channels % self.table_lanes) * TABLE_BYTES

    def _in_lines(self, size: int) -> int:
        return size + -size % self.line_bytes

    @property
    def accumulator_depth(self) -> int:
        """The pixels whose sums can be held."""
        return min(2048, self.accumulator_bytes // (8 * self.columns))

    @property
    def block_pixels(self) -> int:
        """The pixels whose totals over scaled blocks can be held: enough to hide a tile's load."""
        return max(8, min(self.accumulator_depth // 4, _next_power_of_two(max(32, self.columns))))

    def result_depth(self, *, int8: bool) -> int:
        """The pixels that the result queue holds. An int8 tile has half as many channels."""
        return self.accumulator_depth * (2 if int8 else 1)

    @property
    def line_pixels(self) -> int:
        """The longest line in depthwise mode."""
        return self.accumulator_depth // 2

    @property
    def packed_rows(self) -> int:
        """The kernel rows that one weight tile can span."""
        return min(4, self.rows // 2)

    @property
    def window_rows(self) -> int:
        """The kernel rows of one depthwise tile."""
        return 3 if self.rows >= 9 else 2

    @property
    def window_columns(self) -> int:
        """The kernel columns of one depthwise tile."""
        return min(7, self.rows // self.window_rows)

    @property
    def storage_bytes(self) -> int:
        """Every on-chip memory and queue together."""
        buffers = self.activation_bytes + self.weight_bytes
        sums = 8 * self.columns * self.accumulator_depth + self.accumulator_depth // 4
        sums += 8 * self.columns * self.block_pixels
        lines = (self.window_rows - 1) * self.line_pixels * self.lanes
        queues = BUS_BYTES * (FETCH_WORDS + 6 * QUEUE_WORDS + 2 * WRITE_QUEUE_BEATS)
        queues += 6 * OPEN_BURSTS + 44 * PROFILE_QUEUE_RECORDS
        return buffers + sums + lines + self.lanes * TABLE_BYTES + queues + self._vector_bytes

    @property
    def _vector_bytes(self) -> int:
        """A beat in a queue has 3 bytes beside its data, and an instruction 12 of addresses."""
        lanes = 4 * self.vector_lanes * (VECTOR_REGISTERS * STRIP_VECTORS + TABLE_ENTRIES)
        program = PROGRAM_INSTRUCTIONS * INSTRUCTION_WORDS * BUS_BYTES + 12 * MOST_INSTRUCTIONS
        beats = (OPERAND_QUEUE_BEATS + RESULT_QUEUE_BEATS) * (self.vector_beat_bytes + 3)
        return lanes + program + beats + 4 * RESULT_QUEUE_BEATS

    def peak_macs(self, weight_bits: int) -> int:
        """The multiply-accumulates of one cycle."""
        return self.rows * (self.columns if weight_bits == 4 else self.lanes)
