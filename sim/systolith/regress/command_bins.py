"""The functional bins that a finished command fills by its fields alone."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial
from typing import Any

from systolith_hw.config import BUS_BYTES
from systolith_hw.instructions import (
    MOST_INSTRUCTIONS,
    Combine,
    Element,
    Finish,
    Instruction,
    LookUp,
    Multiply,
    Reduce,
)
from systolith_hw.isa import (
    Command,
    Compute,
    Output,
    Route,
    Table,
    Unit,
    Vector,
    words_of,
)

_ENUMERATIONS: dict[str, type[IntEnum]] = {
    "multiply": Multiply,
    "look_up": LookUp,
    "combine": Combine,
    "finish": Finish,
    "vector": Element,
    "scalar": Element,
}


def _has(field: str, value: int, x: Instruction) -> bool:
    return bool(getattr(x, field) == value)


def _in_float(combine: Combine, x: Instruction) -> bool:
    return bool(x.in_float) and x.combine == combine


_TRANSFER: dict[str, Callable[[Any], object]] = {
    "one_byte": lambda c: c.length == 1,
    "unaligned": lambda c: c.memory % BUS_BYTES and (c.memory - c.buffer) % BUS_BYTES,
    "across_4k": lambda c: c.memory % 4096 + c.length > 4096,
    "planes": lambda c: c.runs > 1 and c.planes > 1,
}
_COMMANDS: dict[Unit, dict[str, Callable[[Any], object]]] = {
    Unit.LOAD: _TRANSFER,
    Unit.STORE: _TRANSFER,
    Unit.COMPUTE: {
        "int4": lambda c: not c.int8 and not c.depthwise,
        "int8": lambda c: c.int8 and not c.depthwise,
        "depthwise_int4": lambda c: c.depthwise and not c.int8,
        "depthwise_int8": lambda c: c.depthwise and c.int8,
        "depthwise_strided": lambda c: c.depthwise and 1 < c.keep_x < c.width,
        "depthwise_one_pixel": lambda c: c.depthwise and c.width == 1,
        "depthwise_large_kernel": lambda c: (
            c.depthwise and min(c.kernel_height, c.kernel_width) > 3
        ),
        "two_lines": lambda c: c.two_lines and c.keep_y == 1 and c.kernel_height > 1,
        "two_lines_strided": lambda c: c.two_lines and 2 == c.keep_y < c.height,
        "two_lines_padded": lambda c: c.two_lines and c.kernel_height > 1 and c.y < 0,
        "packed": lambda c: c.pack and c.kernel_height > 1,
        "packed_padded": lambda c: c.pack and c.kernel_height > 1 and c.x < 0 and c.y < 0,
        "maximum": lambda c: c.maximum and c.kernel_height > 1,
        "maximum_resumed": lambda c: c.maximum and c.resume,
        "resumed_and_suspended": lambda c: c.resume and c.suspend,
        "one_pixel": lambda c: c.width * c.height == 1 and c.kernel_height > 1,
        "column_tiles": lambda c: c.column_tiles > 1,
        "zero_points": lambda c: c.zero_points and c.column_tiles > 1,
        "blocks": lambda c: c.blocks and c.kernel_width > 1,
        "mark": lambda c: c.mark,
        "idle_mark": lambda c: c.idle and c.mark and c.after_vector,
    },
    Unit.DRAIN: {
        **{route.name.lower(): lambda c, route=route: c.route == route for route in Route},
        "blocks_with_factors": lambda c: c.blocks > 1 and c.factors,
        "blocks_of_one_pixel": lambda c: c.blocks > 1 and c.width * c.height == 1,
        "blocks_resumed": lambda c: c.blocks and c.resume,
        "weighted_table": lambda c: c.weighted and c.table == Table.BEFORE_ADD,
        "subtract": lambda c: c.route == Route.ADD and c.subtract,
        "table_before_add": lambda c: c.mode == Output.ADD and c.table == Table.BEFORE_ADD,
        "table_after_add": lambda c: c.mode == Output.ADD and c.table == Table.LAST,
        "own_tables": lambda c: c.load_table and c.table == Table.OWN and c.channels > 1,
        "table_kept": lambda c: c.mode != Output.RAW and c.table == Table.LAST and not c.load_table,
        "short_form": lambda c: words_of(c) < words_of(type(c)),
        "small_records": lambda c: c.small_records and c.channels > c.tile_channels,
        "single_round": lambda c: not c.double_round,
        "double_round": lambda c: c.double_round,
        "short_last_tile": lambda c: c.channels > c.tile_channels and c.channels % c.tile_channels,
    },
    Unit.VECTOR: {
        **{f"output_{x.name.lower()}": lambda c, x=x: c.output == x for x in Element},
        **{f"reduce_{x.name.lower()}": lambda c, x=x: c.reduce == x for x in Reduce},
        "stores_and_reduces": lambda c: c.output and c.reduce and c.rows > 1,
        "planes": lambda c: c.planes > 1 and c.rows > 1,
        "one_element": lambda c: c.length == 1 and c.rows > 1,
        "unaligned": lambda c: c.output == Element.WORD and c.buffer % 4,
        "long_program": lambda c: c.instructions > MOST_INSTRUCTIONS // 2,
        "in_place": lambda c: any(
            c.output and x.vector and (x.bank, x.vector_buffer) == (c.bank, c.buffer)
            for x in c.program
        ),
        "table_loaded": lambda c: c.load_table and any(x.look_up for x in c.program),
        "lane_tables": lambda c: (
            c.load_table and c.lane_tables and any(x.look_up for x in c.program)
        ),
        "table_kept": lambda c: not c.load_table and any(x.look_up for x in c.program),
    },
}
_INSTRUCTIONS: dict[str, Callable[[Instruction], object]] = {
    **{
        f"{field}_{value.name.lower()}": partial(_has, field, value)
        for field, kind in _ENUMERATIONS.items()
        for value in kind
    },
    **{f"float_{x.name.lower()}": partial(_in_float, x) for x in Combine if 0 < x <= Combine.EQUAL},
    "double_round": lambda x: x.multiply == Multiply.SCALE and x.double_round and x.shift > 31,
    "clamp": lambda x: x.clamp,
    "column": lambda x: x.vector and x.vector_skip,
    "vector_and_scalar": lambda x: x.vector and x.scalar,
}

NAMES = (
    *(f"{unit.name.lower()}.{name}" for unit, named in _COMMANDS.items() for name in named),
    *(f"instruction.{name}" for name in _INSTRUCTIONS),
)


def filled_by(command: Command) -> Iterator[str]:
    idle = isinstance(command, Compute) and command.idle
    for name, applies in _COMMANDS.get(command.unit, {}).items():
        if applies(command) and (not idle or name.startswith("idle")):
            yield f"{command.unit.name.lower()}.{name}"
    for x in command.program if isinstance(command, Vector) else ():
        yield from (f"instruction.{name}" for name, holds in _INSTRUCTIONS.items() if holds(x))
