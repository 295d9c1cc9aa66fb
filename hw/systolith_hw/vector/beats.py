"""What the vector unit's stages pass on, and the sizes of its elements."""

from collections.abc import Callable
from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Value
from amaranth.lib import data

from systolith_hw import timing
from systolith_hw.buffers.bank import address_bits
from systolith_hw.config import PROGRAM_INSTRUCTIONS, Config
from systolith_hw.instructions import VECTOR_REGISTERS, Element
from systolith_hw.logic import named

REGISTER_WORDS = VECTOR_REGISTERS * timing.VECTOR_STRIP
ENDS = data.StructLayout({"row": 1, "plane": 1, "command": 1})
"""What a vector is the last of. Each implies those before it."""
SLOT = data.StructLayout(
    {
        "instruction": range(PROGRAM_INSTRUCTIONS),  # its place in the ring
        "registers": range(REGISTER_WORDS),  # the address of this vector's first
        "last": 1,  # the instruction is the program's last
        "ends": ENDS,
    }
)
"""One instruction for one vector of a strip."""


def has_parts(config: Config) -> bool:
    """Whether any vector takes several beats. If not, nothing needs to count them."""
    return timing.vector_beats(config, Element.WORD) > 1


def part_shape(config: Config) -> range:
    """Numbers the beats of one vector."""
    return range(max(2, timing.vector_beats(config, Element.WORD)))


def beat_layout(config: Config) -> data.StructLayout:
    """What the unit does in one cycle. A beat with no flag set is padding."""
    return data.StructLayout(
        {
            "slot": SLOT,
            "part": part_shape(config),
            "table": 1,  # its data is the table's next entry
            "scalar": 1,  # or the scalar operand
            "loads": 1,  # or that part of the vector operand
            "stores": 1,  # it stands for one of the beats that the result is stored in
            "executes": 1,  # the operands are complete
        }
    )


def by_element(element: Value, value: Callable[[Element], Any]) -> Any:
    """The value for the type that a field names. A number that names none costs no logic."""
    values = [value(kind) for kind in Element]
    return Array([*values, *values[-2:]])[element]


def last_part(config: Config, element: Value) -> Any:
    return by_element(element, lambda kind: Const(timing.vector_beats(config, kind) - 1))


def last_lane(config: Config, command: Any) -> Value:
    """Of the vector that ends a row."""
    return (command.length - 1)[: config.vector_lanes.bit_length() - 1]


def has_stores(command: Any) -> Value:
    """A VECTOR without any result stores no bytes, so that it ends like the others."""
    return command.output.any() | ~command.reduce.any()


def cursor_layout(config: Config) -> data.StructLayout:
    """The addresses of a vector, of its row and of its plane."""
    return data.StructLayout(dict.fromkeys(("address", "row", "plane"), address_bits(config)))


def cursor_at(config: Config, address: Value) -> Value:
    return address[: address_bits(config)].replicate(3)


def advanced(m: Module, name: str, cursor: Any, ends: Any, *steps: Value | int) -> Value:
    """The cursor for the next vector, given the steps between vectors, rows and planes."""
    start = Mux(ends.plane, cursor.plane, Mux(ends.row, cursor.row, cursor.address))
    step = Mux(ends.plane, steps[2], Mux(ends.row, steps[1], steps[0]))
    address = named(m, name, (start + step)[: len(start)])
    return Cat(address, Mux(ends.row, address, cursor.row), Mux(ends.plane, address, cursor.plane))
