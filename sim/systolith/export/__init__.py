"""The files that put the accelerator, and a graph compiled for it, into a system of one's own."""

import json
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

from systolith.driver.program import Program
from systolith.export import design, image, manifest
from systolith.report.folder import Reads, check, replacing, writing
from systolith.report.ownership import write_index
from systolith_hw.config import Config
from systolith_model.graph import Graph

INDEX = "export.json"

_SCHEMA = 1
_RUNTIME = ("systolith.h", "systolith.c")
_PROGRAM_HEADER = "systolith_program.h"


def hardware_files(config: Config) -> dict[str, bytes]:
    """By name: the design, and the C that drives it."""
    return {
        "systolith.v": design.verilog(config).encode(),
        "systolith.toml": design.toml(config).encode(),
        "systolith_registers.h": design.header(config).encode(),
        **{name: (resources.files(__name__) / "c" / name).read_bytes() for name in _RUNTIME},
    }


def program_files(
    graph: Graph, program: Program, assumptions: Sequence[str] = ()
) -> dict[str, bytes]:
    """By name: `program`, which was compiled from `graph`."""
    description, arrays = manifest.describe(graph, program, assumptions)
    return {
        "program.bin": image.encode(program),
        "constants.bin": arrays,
        _PROGRAM_HEADER: manifest.header(description).encode(),
        "manifest.json": (json.dumps(description, indent=2, allow_nan=False) + "\n").encode(),
    }


def check_folder(folder: Path, reads: Reads) -> None:
    """Refuses before a graph is quantized, where `write` would refuse its program afterwards."""
    check(folder, [INDEX, "manifest.json", "program.bin", "constants.bin"], reads)


def write(folder: Path, files: Mapping[str, bytes], reads: Reads | None = None) -> None:
    """An earlier export's program does not stay beside hardware that it was not compiled with."""
    with replacing(folder, [INDEX], reads) as staging, writing(folder):
        for name, data in files.items():
            (staging / name).write_bytes(data)
        write_index(staging, INDEX, {"schema": _SCHEMA})
