"""Finds a board among LiteX's definitions, and has LiteX write the system for it."""

import importlib.metadata
import importlib.util
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from systolith.cosim import cache, process
from systolith.cosim.build import package_folder
from systolith.errors import InputError, ToolError

_EXTRA = (
    *("litex", "litex_boards", "litedram", "liteeth", "migen", "mesonbuild", "ninja"),
    *("pythondata_cpu_vexriscv", "pythondata_software_picolibc"),
    *("pythondata_software_compiler_rt", "pythondata_misc_tapcfg"),
)
_GENERATORS = ("litex", "litex-boards", "litedram", "migen", "pythondata-cpu-vexriscv")
_GATEWARE = Path(__file__).with_name("gateware.py")


@dataclass(frozen=True)
class System:
    """A board's system on chip, around an accelerator of any configuration."""

    folder: Path
    """In the cache. It holds LiteX's two projects, `board` and `simulation`."""
    board: str
    clock_mhz: float
    device: str
    nextpnr: list[str]
    """The options that name the device."""
    loader: list[str] | None
    """The command that loads a bitstream, without the file's name."""
    dram: str
    dram_address: int
    dram_bytes: int
    banks: int
    row_bytes: int
    """Consecutive rows lie in consecutive banks."""
    word_bytes: int
    bytes_per_cycle: int
    read_latency: int
    """Of the PHY alone."""
    bus_bits: int
    constants: dict[str, int]
    """The addresses and sizes that the firmware needs."""

    def sources(self, project: str) -> dict[str, bytes]:
        """By name: the Verilog of a project and of its CPU, its pins and its memories' contents."""
        files = [x for x in sorted((self.folder / project).glob("system*")) if x.suffix != ".ys"]
        files.append(package_folder("pythondata_cpu_vexriscv") / "verilog" / "VexRiscv.v")
        return {file.name: file.read_bytes() for file in files}


def find_board(name: str) -> str:
    """The name in litex-boards of the board `name`, which may leave out the vendor."""
    for package in _EXTRA:
        if importlib.util.find_spec(package) is None:
            raise ToolError(
                f"the Python package {package} is not installed. "
                "In a clone of Systolith: pip install '.[soc]'"
            )
    targets = sorted((package_folder("litex_boards") / "targets").glob("[!_]*.py"))
    # Reading tells the family without an import, which may need the libraries of other boards.
    ecp5 = [file.stem for file in targets if b"ECP5PLL" in file.read_bytes()]
    spelled = name.lower().replace("-", "")
    named = [file.stem for file in targets if f"_{file.stem}".endswith(f"_{spelled}")]
    if len(found := [target for target in named if target in ecp5]) == 1:
        return found[0]
    if found:
        raise InputError(f"--board {name} could be {' or '.join(found)}")
    cause = "has no Lattice ECP5" if named else "is not a board that LiteX knows"
    raise InputError(f"--board {name!r} {cause}. The ECP5 boards are {', '.join(ecp5)}")


def generate(board: str, device: str | None, clock_mhz: float) -> System:
    """`board` is from `find_board`."""
    arguments = [board, device or "", repr(clock_mhz)]

    def make(folder: Path) -> None:
        cache.announce(f"Generating the system for {board} with LiteX")
        process.run(
            "LiteX",
            [sys.executable, "-P", _GATEWARE, *arguments],
            folder=folder,
            log=folder / "litex.log",
            environment=process.python_environment(),
        )

    versions = [importlib.metadata.version(name) for name in _GENERATORS]
    folder = cache.entry("litex", cache.key(_GATEWARE.read_bytes(), versions, arguments), make)
    found = json.loads((folder / "system.json").read_bytes())
    if "refusal" in found:
        raise InputError(f"--board {board} cannot hold the system: {found['refusal']}")
    return System(folder, board, clock_mhz, **found)
