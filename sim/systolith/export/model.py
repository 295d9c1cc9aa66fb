"""What `systolith_model_run` does for one model, as pieces of C."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from systolith.export.tables import Tables
from systolith_model.graph import Graph, Tensor


class Port(NamedTuple):
    name: str
    tensor: Tensor
    exact: bool = True
    """Whether it has the golden model's bits."""


@dataclass
class Model:
    graph: Graph
    """The one that the program was compiled from."""
    tables: Tables
    inputs: list[Port]
    outputs: list[Port]
    statements: list[str]
    """Of one run. They have `program`, `inputs` and `outputs`, and add to `cycles`."""
    definitions: list[str] = field(default_factory=list)
    callbacks: dict[str, str] = field(default_factory=dict)
    """By its name in C: what each has to compute."""
    macros: dict[str, int] = field(default_factory=dict)
    manifest: dict[str, Any] = field(default_factory=dict)
    """Keys beside those that every manifest has."""
    warnings: list[str] = field(default_factory=list)


def checked(function: str, *arguments: object) -> str:
    """A call whose failure ends the run."""
    return f"TRY({function}({', '.join(map(str, arguments))}));"


def write(address: int | str, pointer: str, size: int) -> str:
    return checked("systolith_write", "program", address, pointer, size)


def read(address: int, pointer: str, size: int) -> str:
    return checked("systolith_read", "program", address, pointer, size)


def run(segment: int) -> str:
    return checked("systolith_run", "program", segment, "&cycles")
