"""Has a simulator compile a user's design alone, and compares its ports with the accelerator's."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from systolith.cosim import cache, process
from systolith.cosim.design import Design
from systolith.cosim.toolchain import Tool
from systolith.errors import InputError

Ports = Mapping[str, tuple[str, int]]
"""By name, "input", "output" or "inout", and the width."""

_MOST_PROBLEMS = 8
_DIRECTIONS = {"IN": "input", "OUT": "output", "INOUT": "inout"}
_COMPLAINT = re.compile(r"^%Error|\berror\b|^\S.*:\d+: (?!warning|\s)")


def declared_ports(verilog: str) -> Ports:
    """Those of generated Verilog, which declares one on each line."""
    top = verilog[verilog.index("module systolith(") :].partition("\nendmodule")[0]
    found = re.findall(r"^  (input|output) (?:\[(\d+):0\] )?(\w+);", top, re.MULTILINE)
    return {name: (direction, int(high or 0) + 1) for direction, high, name in found}


def compiled_ports(tool: Tool, design: Design) -> Ports:
    """Those of any Verilog. Raises `InputError` if the simulator refuses it."""

    def make(folder: Path) -> None:
        (work := folder / "work").mkdir()
        (work / "design.v").write_text(f"`timescale 1ns / 1ns\n{design.text}", encoding="utf-8")
        read = _verilator_ports if tool.name == "verilator" else _icarus_ports
        (folder / "ports.json").write_text(json.dumps(read(tool, design, work)))
        shutil.rmtree(work)

    folder = cache.entry("ports", cache.key(tool, design.text, design.icarus_language), make)
    ports = json.loads((folder / "ports.json").read_text())
    return {name: (direction, width) for name, (direction, width) in ports.items()}


def is_retirement_port(name: str) -> bool:
    return name == "busy" or name.startswith("retire_")


def is_vector_port(name: str) -> bool:
    return name.startswith(("vector_", "retire_vector_"))


def check_ports(found: Ports, expected: Ports) -> None:
    """An output that the accelerator lacks does no harm: it is left open."""
    problems = [
        f"{name} is {_describe(found[name])}, not {_describe(port)}"
        if name in found
        else f"{name}, {_describe(port)}, is missing"
        for name, port in expected.items()
        if found.get(name) != port
    ]
    problems += [
        f"nothing would drive {name}, {_describe(port)}"
        for name, port in found.items()
        if name not in expected and port[0] == "input"
    ]
    if problems:
        more = len(problems) - _MOST_PROBLEMS
        listed = "; ".join(problems[:_MOST_PROBLEMS] + [f"and {more} more"] * (more > 0))
        raise InputError(f"the module systolith does not have the accelerator's ports: {listed}")


def _describe(port: tuple[str, int]) -> str:
    direction, width = port
    return f"an {direction} of {width} bit{'s' * (width > 1)}"


def _icarus_ports(tool: Tool, design: Design, folder: Path) -> Ports:
    flags = [design.icarus_language, "-s", "systolith", "-o", "design.vvp"]
    _compile(tool, [tool.program("iverilog"), *flags], folder)
    compiled = (folder / "design.vvp").read_text(errors="replace")
    top = compiled.partition(' .scope module, "systolith" "systolith"')[2].partition(" .scope ")[0]
    found = re.findall(r'\.port_info \d+ /(\w+) (\d+) "(.*)";', top)
    return {name: (direction.lower(), int(width)) for direction, width, name in found}


def _verilator_ports(tool: Tool, design: Design, folder: Path) -> Ports:
    flags = ["--cc", "-O0", "--Mdir", ".", "--top-module", "systolith", "--prefix", "Vtop"]
    flags += ["--no-timing", "-Wno-fatal", "-Wno-lint", "-Wno-style"]
    _compile(tool, [tool.program("verilator"), *flags], folder)
    header = (folder / "Vtop.h").read_text(errors="replace")
    found = re.findall(r"VL_(INOUT|IN|OUT)\w*\(&(\w+),(-?\d+),(-?\d+)", header)
    return {
        name: (_DIRECTIONS[kind], abs(int(high) - int(low)) + 1) for kind, name, high, low in found
    }


def _compile(tool: Tool, command: list[str | Path], folder: Path) -> None:
    log = folder / "build.log"
    with process.spawn(
        [*command, "design.v"], folder=folder, log=log, environment=tool.environment()
    ) as compiler:
        status = compiler.wait()
    if status == 0:
        return
    text = log.read_text(errors="replace")
    if re.search(r"(root module \"|top-module ')systolith|No top level module", text):
        raise InputError("there is no module named systolith, which must be the top module")
    complaints = [line for line in text.splitlines() if _COMPLAINT.search(line)]
    if status < 0 or not complaints:
        raise process.failure(f"{tool} failed ({process.describe(status)})", log)
    raise InputError("\n  ".join([f"{tool} cannot compile it:", *complaints[:_MOST_PROBLEMS]]))
