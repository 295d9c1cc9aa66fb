"""The Verilog that is simulated, which may be a user's own, and the checks that it must pass."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from systolith_model.errors import blame, require
from systolith_model.files import read_bytes
from systolith_model.files.text import decode

_INCLUDE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|`include\s*"([^"\n]+)"', re.DOTALL)


@dataclass(frozen=True)
class Design:
    """Verilog with a module `systolith`."""

    text: str = field(repr=False)
    retires: bool
    """Whether it has the ports `busy` and `retire_*`, which a design may leave out."""
    files: tuple[str, ...] = ()
    """The user's files that it was read from."""
    has_vector_unit: bool = True
    """Whether it has that unit's ports. A design without them runs only programs without VECTOR."""
    bus_bits: int = 128
    id_bits: int = 0

    @staticmethod
    def of(design: "Design | str") -> "Design":
        if isinstance(design, Design):
            return design
        return Design(
            design,
            retires="retire_drain_valid" in design,
            has_vector_unit="vector_events" in design,
            bus_bits=_output_bits(design, "m_axi_wdata") or Design.bus_bits,
            id_bits=_output_bits(design, "m_axi_arid"),
        )

    @property
    def macros(self) -> str:
        """The lines that tell testbench.v which ports it has."""
        values = {
            "RETIREMENT_PORT": self.retires,
            "VECTOR_UNIT": self.has_vector_unit,
            "BUS_BITS": self.bus_bits,
            "ID_BITS": self.id_bits,
        }
        return "".join(f"`define {name} {value:d}\n" for name, value in values.items() if value)

    @property
    def icarus_language(self) -> str:
        """Plain Verilog may use SystemVerilog's keywords as names."""
        return "-g2012" if any(name.lower().endswith(".sv") for name in self.files) else "-g2005"


def _output_bits(verilog: str, port: str) -> int:
    """Its width if it is declared as generated Verilog would declare it, and otherwise 0."""
    found = re.search(rf"output (?:wire |reg )?(?:\[(\d+):0\] )?{port}\b", verilog)
    return int(found[1] or 0) + 1 if found else 0


def read_sources(paths: Sequence[Path]) -> str:
    """One text that depends on no file, so that it can be a key in the cache or go to a cluster.

    Its `line directives make a simulator's messages name the user's own files and lines.
    """
    return "".join(_expand(path, ()) for path in paths)


def _expand(path: Path, including: tuple[Path, ...]) -> str:
    with blame(file=str(path)):
        text = decode(read_bytes(path))
        require("\0" not in text, "it is not text, so it is not Verilog")

    def include(found: re.Match[str]) -> str:
        places = (path.parent / found[1], Path(found[1])) if found[1] else ()
        file = next((place for place in places if place.is_file()), None)
        if file is None:  # It may lie under a false `ifdef. If not, the simulator reports it.
            return found[0]
        if file.resolve() in including:  # Headers that include each other have guards.
            return ""
        line = 1 + text.count("\n", 0, found.end())
        return _expand(file, (*including, file.resolve())) + _line_directive(path, line)

    return f"{_line_directive(path, 1)}{_INCLUDE.sub(include, text)}\n"


def _line_directive(path: Path, line: int) -> str:
    name = "".join(c if c.isprintable() and c not in '"\\`' else "?" for c in str(path))
    return f'\n`line {line} "{name}" 0\n'
