"""Counts what costs energy in each layer, from the commands that the compiler emitted."""

from collections import Counter

import numpy as np

from systolith.driver.mapping import Walk, ceil_div, tile_count
from systolith.driver.program import Program, Segment
from systolith.driver.timing import cost
from systolith_hw import isa
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.instructions import TABLE_ENTRIES, Element

EVENTS = (
    "int4_mac",
    "int8_mac",
    "requantizer_multiply",
    "activation_buffer_byte",
    "weight_buffer_byte",
    "accumulator_byte",
    "bus_byte",
    "vector_operation",
)

_SUM_BYTES = 4
_DRAIN_MODES = {
    isa.Route.QUANTIZE: (1, 1),
    isa.Route.RAW: (1, 4),
    isa.Route.ADD: (4, 2),
    isa.Route.RESCALE: (1, 5),
    isa.Route.WEIGHTED: (2, 2),
}
"""The multiplies for one output value, and the bytes of it and its operand."""


def count_events(program: Program) -> list[Counter[str]]:
    """For each layer of each segment."""
    return [layer for segment in program.segments for layer in _by_layer(segment, program.config)]


def _by_layer(segment: Segment, config: Config) -> list[Counter[str]]:
    """Weights count for the layer that uses them, however early they are fetched."""
    counts = [
        Counter({"int4_mac" if layer.weight_bits == 4 else "int8_mac": int(layer.executed_macs)})
        for layer in segment.layers
    ]
    for owner, command in zip(segment.owners, segment.commands, strict=True):
        counts[owner]["bus_byte"] += BUS_BYTES * isa.words_of(command)
        for event, count in _command_events(command, config).items():
            counts[owner][event] += int(count)
    return counts


def _command_events(command: isa.Command, config: Config) -> dict[str, int]:
    """A byte of a buffer counts each time that it is read or written."""
    match command:
        case isa.Weights():
            return {"bus_byte": command.length, "weight_buffer_byte": command.length}
        case isa.Transfer():
            return {
                "bus_byte": BUS_BYTES * _beats(command),
                "activation_buffer_byte": command.planes * command.runs * command.length,
            }
        case isa.Vector():
            return _vector_events(command)
        case isa.Compute(idle=1):
            return {}
        case isa.Compute():
            tiles, vectors, pixels = _column_tile(command, config)
            # Each term of a sum reads the pixel's accumulators, and writes them.
            accesses = 2 * command.column_tiles * tiles * pixels
            return {
                "activation_buffer_byte": command.column_tiles * vectors * config.bank_width,
                "weight_buffer_byte": command.column_tiles * tiles * config.tile_bytes,
                "accumulator_byte": accesses * config.columns * _SUM_BYTES,
            }
        case isa.Drain(route=isa.Route.BLOCKS):
            pixels = command.height * command.width
            column_tiles = ceil_div(command.channels, command.tile_channels)
            blocks, values = column_tiles * command.blocks, pixels * command.channels
            return {
                "requantizer_multiply": values * command.blocks,
                "activation_buffer_byte": values * _SUM_BYTES * (not command.suspend)
                + pixels * blocks * command.factors,
                "weight_buffer_byte": blocks * config.multiplier_bytes(command.tile_channels),
                # Each block's sums are read, and the totals are read and written.
                "accumulator_byte": 3 * blocks * pixels * config.columns * _SUM_BYTES,
            }
        case isa.Drain():
            pixels = command.height * command.width
            column_tiles = ceil_div(command.channels, command.tile_channels)
            records = column_tiles * ceil_div(command.tile_channels, config.lanes)
            record = config.small_record_bytes if command.small_records else config.record_bytes
            multiplies, value_bytes = _DRAIN_MODES[command.route]
            return {
                "requantizer_multiply": pixels * command.channels * multiplies,
                "activation_buffer_byte": pixels * command.channels * value_bytes,
                "weight_buffer_byte": records * record + isa.table_bytes(command, config),
                "accumulator_byte": column_tiles * pixels * config.columns * _SUM_BYTES,
            }
    raise NotImplementedError(f"the events of a {type(command).__name__} command are not counted")


def _vector_events(c: isa.Vector) -> dict[str, int]:
    """The lanes multiply in the requantizers."""
    rows = c.planes * c.rows
    each_element = sum(Element(x.vector).size for x in c.program) + Element(c.output).size
    each_row = sum(Element(x.scalar).size for x in c.program) + _SUM_BYTES * bool(c.reduce)
    table = c.load_table * TABLE_ENTRIES * Element.WORD.size
    return {
        "vector_operation": rows * c.length * len(c.program),
        "requantizer_multiply": rows * c.length * sum(bool(x.multiply) for x in c.program),
        "activation_buffer_byte": rows * (c.length * each_element + each_row) + table,
    }


def _beats(command: isa.Transfer) -> int:
    """The bus moves whole beats, so a run that is short or unaligned costs more than its bytes."""
    planes, runs = np.ogrid[: command.planes, : command.runs]
    starts = command.memory + planes * command.memory_plane_step + runs * command.memory_run_step
    return int(((starts % BUS_BYTES + command.length - 1) // BUS_BYTES + 1).sum())


def _column_tile(command: isa.Compute, config: Config) -> tuple[int, int, int]:
    """Its weight tiles, the input vectors that they take together, and its output pixels."""
    kernel = (command.kernel_height, command.kernel_width)
    walk = Walk(*kernel, command.run, False, bool(command.pack), bool(command.depthwise))
    tiles = tile_count(config, walk)
    vectors = tiles * command.height * command.width
    if command.depthwise:
        vectors = int(cost.depthwise_vectors(config, kernel, command.height, command.width))
    pixels = ceil_div(command.height, command.keep_y) * ceil_div(command.width, command.keep_x)
    return tiles, vectors, pixels
