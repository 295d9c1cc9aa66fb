"""The program for the CPU: the export as it is, and a `main` that runs its self-test."""

import json
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from systolith.export import Exported
from systolith.report.text import byte_size
from systolith.soc.boards import System
from systolith.soc.compiler import Compiler
from systolith_model.errors import require

BINARY = "firmware.bin"

_OWN = ("main.c", "start.S", "firmware.ld")
_FLAGS = ("-O2", "-std=gnu99", "-Wall", "-T", "firmware.ld")


class Firmware(NamedTuple):
    files: dict[str, bytes]
    """By name: the sources of its own, and what was made of them."""
    memory_bytes: int
    """All that it takes of the DRAM."""


def check_model(model: Exported, system: System) -> None:
    """Refuses one that this firmware cannot run and check by itself."""
    notes = "; ".join(model.warnings)
    require(
        _macros(model.files, "CALLBACKS") == [0],
        f"the firmware cannot run a step that has no C form: {notes}",
    )
    require("systolith_self_test.c" in model.files, f"the firmware has nothing to check: {notes}")
    image = json.loads(model.files["manifest.json"])["memory_bytes"]
    _check_room(image + len(model.files["program.bin"]), system)


def is_exact(model: Exported) -> bool:
    """Whether the self-test compares every output bit for bit."""
    return all(_macros(model.files, r"OUTPUT_\d+_EXACT"))


def compile_firmware(compiler: Compiler, system: System, export: Mapping[str, bytes]) -> Firmware:
    files = {name: (resources.files(__package__) / "c" / name).read_bytes() for name in _OWN}
    files["board.h"] = _board_header(system, *_macros(export, "OUTPUTS")).encode()
    with TemporaryDirectory() as temporary:
        folder, sources = Path(temporary), {**files, **export}
        for name, data in sources.items():
            (folder / name).write_bytes(data)
        units = [name for name in sources if name.endswith((".c", ".S"))]
        origin = f"-Wl,--defsym=dram_start={system.dram_address:#x}"
        compiler.link("firmware", [origin, *_FLAGS, *units], folder)
        size = compiler.symbol(folder / "firmware.elf", "firmware_end") - system.dram_address
        _check_room(size, system)
        files |= {name: (folder / name).read_bytes() for name in ("firmware.elf", BINARY)}
    return Firmware(files, size)


def _check_room(size: int, system: System) -> None:
    require(
        size <= system.dram_bytes,
        f"the firmware, with its weights and the accelerator's memory, needs at least "
        f"{byte_size(size)}, and {system.board} has {byte_size(system.dram_bytes)} of DRAM",
    )


def _macros(export: Mapping[str, bytes], name: str) -> list[int]:
    header = export["systolith_model.h"].decode()
    return [*map(int, re.findall(rf"^#define SYSTOLITH_MODEL_{name} (\d+)$", header, re.M))]


def _board_header(system: System, outputs: int) -> str:
    lines = [
        "/* Where things are in this system. Written by `systolith soc`. */",
        *(f"#define BOARD_{name.upper()} {value:#x}" for name, value in system.constants.items()),
        f"#define BOARD_FOR_EACH_OUTPUT(DO) {' '.join(f'DO({k})' for k in range(outputs))}",
    ]
    return "\n".join([*lines, ""])
