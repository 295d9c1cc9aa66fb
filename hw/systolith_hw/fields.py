"""Bit fields, declared on the members of a dataclass, and their encoding."""

from collections.abc import Container, Iterable
from dataclasses import field, fields
from typing import Any, NamedTuple


class Field(NamedTuple):
    name: str
    offset: int
    bits: int
    signed: bool
    positive: bool
    """Zero makes the command illegal."""
    meaning: str


def unsigned(bits: int, meaning: str) -> Any:
    return field(default=0, metadata={"format": (bits, False, False, meaning)})


def signed(bits: int, meaning: str) -> Any:
    return field(default=0, metadata={"format": (bits, True, False, meaning)})


def count(bits: int, meaning: str) -> Any:
    return field(default=1, metadata={"format": (bits, False, True, meaning)})


def lay_out(kind: Any, offset: int = 0, without: Container[str] = ()) -> tuple[Field, ...]:
    """The fields of a dataclass, one after the other from bit `offset`."""
    result = []
    for member in fields(kind):
        if "format" in member.metadata and member.name not in without:
            result.append(Field(member.name, offset, *member.metadata["format"]))
            offset += result[-1].bits
    return tuple(result)


def pack(record: object, members: Iterable[Field]) -> int:
    """Raises `ValueError` if a value does not fit its field."""
    bits = 0
    for name, offset, width, is_signed, _, _ in members:
        if value := int(getattr(record, name)):
            if (value + (is_signed << (width - 1))) >> width:
                kind = type(record).__name__
                raise ValueError(f"{kind}.{name} has {width} bits and cannot be {value}")
            bits |= (value & ((1 << width) - 1)) << offset
    return bits
