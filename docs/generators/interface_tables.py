"""Rewrites the tables in the manual's pages on commands and registers, from their definitions.

python -m docs.generators.interface_tables docs/commands.md docs/registers.md
"""

import inspect
import re
import sys
from collections.abc import Iterable
from enum import IntFlag
from pathlib import Path

from systolith_hw import instructions, isa, registers
from systolith_hw.config import Config

_REGION = re.compile(r"(<!-- generated: (?P<name>\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

_FAULTS = {
    "NONE": "The job ran to its end, or is still running",
    "READ_ERROR": "A read was answered with SLVERR or DECERR",
    "WRITE_ERROR": "A write was answered with SLVERR or DECERR",
    "ILLEGAL_COMMAND": (
        "An opcode is unknown, a count is 0, `tile_channels` is above `columns`, "
        "a short DRAIN has mode 2 or 3, a VECTOR has more than 32 instructions or a field that "
        "means nothing, a PREFIX is not followed by a command of its unit, "
        "or the stream ends within a command"
    ),
    "OUT_OF_BOUNDS": "A transfer, a profile record or the stream itself does not lie below `size`, "
    "or `base + size` exceeds 2^32",
    "DEADLOCK": "Work is left, the bus is idle, and no unit can go on",
    "ABORTED": "The host wrote ABORT",
}
_SIZES = {
    "lanes": "`columns / 2`: the pairs of columns, and the requantizers",
    "int32_lanes": "`gcd(lanes, bank_width / 4)`",
    "vector_lanes": "the least of `lanes`, 16 and `activation_bytes / 8192`, rounded down to a "
    "power of two, but at least 2",
    "bank_bytes": "`activation_bytes / 2`",
    "bank_width": "the largest of 16, `rows` and `lanes`, rounded up to a power of two",
    "read_width": "the larger of `bank_width` and `columns`, rounded up to a power of two",
    "column_bytes": "`rows`, rounded up to a power of two",
    "tile_bytes": "`lanes * column_bytes`",
    "line_bytes": "`max(16, column_bytes)`",
    "record_bytes": "`9 * lanes`, rounded up to a multiple of `line_bytes`",
    "small_record_bytes": "`8 * lanes`, rounded up in the same way",
    "zero_point_bytes": "`lanes`, rounded up in the same way",
    "table_lanes": "4, or 1 if `weight_bytes < 4 * (1024 + record_bytes + tile_bytes)`",
    "accumulator_depth": "`min(2048, accumulator_bytes // (8 * columns))`",
    "block_pixels": "the larger of 32 and `columns`, rounded up to a power of two, but at most "
    "`max(8, accumulator_depth // 4)`",
    "line_pixels": "`accumulator_depth // 2`",
    "packed_rows": "`min(4, rows // 2)`",
    "window_rows": "3, or 2 with fewer than 9 rows",
    "window_columns": "`min(7, rows // window_rows)`",
}


def refresh(page: str) -> str:
    """`page` with a new table between each `<!-- generated: NAME -->` and its `<!-- end -->`."""
    tables = _tables()
    return _REGION.sub(lambda region: region[1] + tables[region["name"]] + region[3], page)


def _tables() -> dict[str, str]:
    kinds = (isa.Command, isa.Transfer, isa.Weights, isa.Compute, isa.Drain, isa.Vector)
    return {
        **{kind.__name__.lower(): _fields(kind) for kind in kinds},
        "prefix": _field_table(isa.PREFIX_FIELDS),
        "instruction": _field_table(instructions.INSTRUCTION_FIELDS),
        "opcodes": _table(
            "Opcode | Command | Words | What it does",
            (
                (opcode, form.kind.unit.name, form.words, _summary(form))
                for opcode, form in isa.FORMS.items()
            ),
        ),
        "sizes": _table(
            "Size | Default | Definition",
            ((f"`{name}`", getattr(Config(), name), text) for name, text in _SIZES.items()),
        ),
        "registers": _table(
            "Offset | Register | Access | Meaning",
            (
                (f"0x{register.offset:02x}", f"`{name}`", register.access, _meaning(register))
                for name, register in registers.REGISTERS.items()
            ),
        ),
        "faults": _table(
            "Code | Fault | Cause",
            ((fault.value, fault.name, _FAULTS[fault.name]) for fault in registers.Fault),
        ),
        "flags": _table(
            "Register | Bits",
            (
                ("`control`", _bits(registers.Control)),
                ("`status`", _bits(registers.Status)),
                ("`*_state`", _bits(registers.Wait)),
            ),
        ),
    }


def _fields(kind: type[isa.Command]) -> str:
    """The fields that `kind` adds to those of every command."""
    inherited = 0 if kind is isa.Command else len(isa.fields_of(isa.Command))
    return _field_table(isa.fields_of(kind)[inherited:])


def _field_table(fields: Iterable[isa.Field]) -> str:
    return _table(
        "Field | First bit | Bits | Type | Meaning",
        (
            (f"`{field.name}`", field.offset, field.bits, _type(field), field.meaning)
            for field in fields
        ),
    )


def _type(field: isa.Field) -> str:
    return "count" if field.positive else "signed" if field.signed else "unsigned"


def _summary(form: isa.Form) -> str:
    if form.opcode & isa.SHORT:
        return "The short form, without an operand"
    return inspect.cleandoc(form.kind.__doc__ or "").splitlines()[0].removesuffix(".")


def _meaning(register: registers.Register) -> str:
    alignment = register.mask & -register.mask
    return register.meaning + (f"; a multiple of {alignment}" if alignment > 1 else "")


def _bits(flags: type[IntFlag]) -> str:
    return ", ".join(f"{flag.bit_length() - 1} {flag.name}" for flag in flags)


def _table(heading: str, rows: Iterable[Iterable[object]]) -> str:
    lines = (f"| {' | '.join(map(str, row))} |\n" for row in rows)
    return f"| {heading} |\n|{'---|' * (heading.count('|') + 1)}\n{''.join(lines)}"


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(refresh(path.read_text(encoding="utf-8")), encoding="utf-8")
