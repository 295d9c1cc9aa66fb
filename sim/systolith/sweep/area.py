"""A formula for the resources that a configuration takes on a Lattice ECP5. It is an estimate."""

from functools import partial
from typing import NamedTuple

from systolith.synth.nextpnr import CAPACITY
from systolith_hw.config import (
    BUS_BYTES,
    FETCH_WORDS,
    OPEN_BURSTS,
    PROGRAM_INSTRUCTIONS,
    STRIP_VECTORS,
    TABLE_BYTES,
    Config,
)
from systolith_hw.drain.totals import destination_layout
from systolith_hw.instructions import TABLE_ENTRIES, VECTOR_REGISTERS

_FIXED_LUTS = 18_400
_LUTS_PER_BANK_BYTE = 170
_LUTS_PER_LANE = 2_220
_LUTS_PER_PAIR = 40
_LUTS_PER_VECTOR_LANE = 2_880
_LUTS_PER_BEAT_PART = 40
"""Of the adapters of a narrow bus, for which Yosys counts 84 LUTs at 64 bits and 159 at 32."""
_DSPS_PER_REQUANTIZER = 4
_LUTS_PER_LUT_RAM = 6
_INSTRUCTION_HALVES = (140, 119)
"""The bits of an instruction that the lanes read, and those that the walker reads."""


class _Primitive(NamedTuple):
    """One shape of a RAM of the ECP5, with its cost in Yosys's library."""

    bits: int
    depth: int
    cost: int


_LUT_RAM = _Primitive(4, 16, 4)
_BLOCK_RAMS = [
    _Primitive(bits, depth, 128)
    for bits, depth in ((1, 16384), (2, 8192), (4, 4096), (9, 2048), (18, 1024), (36, 512))
]
_BYTE_BITS = 9
"""A word is padded to whole bytes of a block RAM, or to the whole width of a narrower RAM."""


class Ram(NamedTuple):
    copies: int
    bits: int
    depth: int
    readers: int = 1
    """Each read port takes a copy of its own."""


class Area(NamedTuple):
    luts: int
    dsps: int
    block_rams: int

    @property
    def shares(self) -> list[float]:
        """Of an LFE5U-85F's resources."""
        return [used / CAPACITY[name] for name, used in self._asdict().items()]


def estimate_area(config: Config) -> Area:
    lanes, width = config.lanes, config.bank_width
    luts = _FIXED_LUTS + _LUTS_PER_BANK_BYTE * width
    luts += lanes * (_LUTS_PER_LANE + _LUTS_PER_PAIR * config.rows)
    luts += config.vector_lanes * _LUTS_PER_VECTOR_LANE
    if config.beat_parts > 1:
        luts += config.beat_parts * _LUTS_PER_BEAT_PART
    # Each pair of PEs has a multiplier, but for the top row, which multiplies in LUTs.
    dsps = lanes * (config.rows - 1 + _DSPS_PER_REQUANTIZER)
    blocks = 0
    for ram in memories(config):
        primitive = min((_LUT_RAM, *_BLOCK_RAMS), key=partial(_cost, ram))
        pieces = ram.copies * ram.readers * _pieces(ram, primitive)
        if primitive is _LUT_RAM:
            luts += pieces * _LUTS_PER_LUT_RAM
        else:
            blocks += pieces
    return Area(round(luts, -2), dsps, blocks)


def memories(config: Config) -> list[Ram]:
    """The design's memories that can be block RAMs. Its other queues are shallow or a bit wide.

    Elaborating the design for each point would take seconds, so a test holds this list to it.
    A buffered queue keeps one of its words in a register.
    """
    beat, lanes, sums = 8 * BUS_BYTES, config.lanes, config.accumulator_depth
    burst_bits = 13 + (config.bank_bytes - 1).bit_length()
    return [
        Ram(2 * config.read_width, 8, config.bank_bytes // config.read_width),
        Ram(config.line_bytes // BUS_BYTES, beat, config.weight_bytes // config.line_bytes),
        Ram(1, 32 * config.columns, sums),
        Ram(2, 32 * lanes, sums - 1),
        Ram(1, 1, 2 * sums - 1),
        Ram(1, 8 * lanes * (config.window_rows - 1), config.line_pixels),
        Ram(lanes, 32, TABLE_BYTES // 4),
        Ram(2, 32 * lanes, 2 * config.block_pixels),
        Ram(1, destination_layout(config).size, 2 * config.block_pixels),
        Ram(1, beat, FETCH_WORDS - 1),
        Ram(1, burst_bits, OPEN_BURSTS - 1),
        Ram(config.vector_lanes, 32, VECTOR_REGISTERS * STRIP_VECTORS, readers=3),
        Ram(config.vector_lanes, 32, TABLE_ENTRIES),
        *(Ram(1, bits, PROGRAM_INSTRUCTIONS) for bits in _INSTRUCTION_HALVES),
    ]


def _cost(ram: Ram, primitive: _Primitive) -> float:
    """As Yosys's `memory_libmap` reckons it. A deeper memory needs logic to choose among rows."""
    rows = -(-ram.depth // primitive.depth)
    choosing = (rows - 1) * ram.bits + rows if rows > 1 else 0
    return primitive.cost * _pieces(ram, primitive) + choosing / 2


def _pieces(ram: Ram, primitive: _Primitive) -> int:
    rows, byte = -(-ram.depth // primitive.depth), min(primitive.bits, _BYTE_BITS)
    return -(-rows * -(-ram.bits // byte) * byte // primitive.bits)
