"""Reads a program's commands back from its memory image, as text."""

from collections.abc import Iterable, Iterator
from typing import Any

from bitstring import Bits

from systolith.driver.instruction_text import instruction_text
from systolith.driver.program import Program, Segment
from systolith_hw import isa
from systolith_hw.config import BUS_BYTES
from systolith_hw.instructions import INSTRUCTION_FIELDS, INSTRUCTION_WORDS, Instruction

_AFTER_VECTOR = isa.PREFIX_FIELDS[-1]


def decode(data: bytes) -> Iterator[tuple[int, isa.Command]]:
    """Each command and its offset. Raises `ValueError` at a word that is no command."""
    offset = 0

    def take(name: str, fields: Iterable[isa.Field], words: int) -> dict[str, Any]:
        nonlocal offset
        size = words * BUS_BYTES
        if offset + size > len(data):
            raise ValueError(f"the {name} at byte {start} is cut short")
        bits = Bits.from_bytes(data[offset : offset + size][::-1])
        offset += size
        parts = ((f, bits[8 * size - f.offset - f.bits : 8 * size - f.offset]) for f in fields)
        return {field.name: part.i if field.signed else part.u for field, part in parts}

    while (start := offset) < len(data):
        prefix = take("PREFIX", isa.PREFIX_FIELDS, 1) if _opcode(data, offset) == isa.PREFIX else {}
        if offset == len(data):
            raise ValueError(f"no command follows the PREFIX at byte {start}")
        if (opcode := _opcode(data, offset)) not in isa.FORMS:
            raise ValueError(f"byte {offset} has the unknown opcode {opcode}")
        _, kind, fields, words = isa.FORMS[opcode]
        if prefix.pop("unit", kind.unit) != kind.unit:
            raise ValueError(f"the PREFIX at byte {start} is not for a {kind.unit.name}")
        command = kind(**prefix, **take(kind.unit.name, fields, words))
        if isinstance(command, isa.Vector):
            command.program = tuple(
                Instruction(**take("VECTOR", INSTRUCTION_FIELDS, INSTRUCTION_WORDS))
                for _ in range(command.instructions)
            )
        yield start, command


def _opcode(data: bytes, offset: int) -> int:
    return data[offset] % (1 << isa.OPCODE_BITS)


def describe(command: isa.Command) -> str:
    """One line, without the fields that have their default value."""
    fields = (
        f"{field.name}={value:#x}" if field.name == "memory" else f"{field.name}={value}"
        for field in (_AFTER_VECTOR, *isa.fields_of(type(command)))
        if (value := int(getattr(command, field.name))) != field.positive
    )
    return f"{command.unit.name:<8}{' '.join(fields)}"


def listing(command: isa.Command) -> list[str]:
    """The command's line, and below it a line for each of a VECTOR's instructions."""
    program = command.program if isinstance(command, isa.Vector) else ()
    return [describe(command), *(f"{'':8}{instruction_text(x)}" for x in program)]


def disassemble(program: Program) -> Iterator[str]:
    image = dict(program.image)
    for step in program.steps:
        if not isinstance(step, Segment):
            yield f"; host: {step.operator.kind} {step.name!r}"
            continue
        layers = (step.layers[index] for index in step.turns)
        yield f"; start: layer {next(layers).name!r}"
        for offset, command in decode(image[step.command_address]):
            first, *below = listing(command)
            yield f"{step.command_address + offset:08x}  {first}"
            yield from (f"{'':10}{line}" for line in below)
            if isinstance(command, isa.Compute) and command.mark:
                yield f"; the array goes on to layer {next(layers).name!r}"
