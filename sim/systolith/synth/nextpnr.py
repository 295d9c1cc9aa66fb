"""Place and route on the ECP5, and the timing that results."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from systolith.cosim.cache import announce
from systolith.errors import ToolError
from systolith.synth import tools
from systolith.synth.tools import NoRoomError
from systolith.synth.yosys import TITLES

DEVICE = "LFE5U-85F"
PACKAGE = "CABGA381"
CAPACITY = {"luts": 83_640, "flip_flops": 83_640, "block_rams": 208, "dsps": 156}
SPEED_GRADES = (6, 7, 8)
NETLIST = "netlist.json"
WRITE_NETLIST = ("rename -wire", "blackbox =A:whitebox", f"write_json {NETLIST}")
"""For Yosys. Cells get the names of the wires that they drive, so a critical path can be read."""

_SITES = {
    "luts": "TRELLIS_COMB",
    "flip_flops": "TRELLIS_FF",
    "block_rams": "DP16KD",
    "dsps": "MULT18X18D",
}
_LOG, _PACKED, _CONSTRAINTS = "nextpnr.log", "packed.json", "clocks.lpf"
_CLOCKS = (
    r"constraining clock net '(?P<net>\S+)' to (?P<mhz>[\d.]+) MHz",
    r"Derived frequency constraint of (?P<mhz>[\d.]+) MHz for net (?P<net>\S+)",
)
_NO_ROOM = re.compile(
    r"^ERROR: ((?:Unable to (?:place|find legal placement)|Failed to (?:expand region|route)).*)",
    re.MULTILINE,
)


class CriticalPath(TypedDict):
    start: str
    end: str
    logic_ns: float
    routing_ns: float
    nets: list[str]


class Routed(NamedTuple):
    resources: dict[str, int]
    fmax_mhz: float
    critical_path: CriticalPath


def route_wrapped(folder: Path, *, speed_grade: int, clock: float, seed: int) -> Routed:
    """The wrapped design, on `DEVICE`."""
    device = ["--85k", "--package", PACKAGE, "--speed", str(speed_grade)]
    return read_report(place_and_route(folder, device, clock=clock, seed=seed))


def place_and_route(
    folder: Path, device: Sequence[str], *, clock: float, seed: int, outputs: Sequence[str] = ()
) -> dict[str, Any]:
    """Reads `NETLIST` in `folder`, and gives the report. A design that misses `clock` is routed.

    `device` are the options for the chip and its pins, and `outputs` those for further files.
    """
    options = [*device, "--freq", str(clock), "--seed", str(seed)]
    try:
        if any(option.endswith("85k") for option in device) and _place(folder, options, seed):
            options += ["--no-pack", "--no-place", "--lpf", _CONSTRAINTS]
        return _run(folder, [*options, *outputs])
    finally:
        for name in (_PACKED, _CONSTRAINTS):
            (folder / name).unlink(missing_ok=True)


def _place(folder: Path, options: Sequence[str], seed: int) -> bool:
    """Makes `NETLIST` a packed and placed one, if our placer can."""
    try:
        from systolith.synth import placement
    except ImportError as error:
        announce(f"{error}, so nextpnr places the design, less well. The `synth` extra has it")
        return False
    packed = _run(folder, [*options, "--pack-only", "--write", _PACKED])
    if lacking := shortage(used_resources(packed)):
        raise NoRoomError(f"{lacking} once it is packed")
    if not placement.place(folder / _PACKED, seed):
        announce("The design has cells that our placer lacks, so nextpnr places it, less well")
        return False
    (folder / _PACKED).replace(folder / NETLIST)
    constraints = _clock_constraints((folder / _LOG).read_text(errors="replace"))
    (folder / _CONSTRAINTS).write_text(constraints, encoding="utf-8")
    return True


def _clock_constraints(log: str) -> str:
    """What each clock must meet, as an LPF file. The packer finds that, but only logs it.

    It then puts buffers into the clocks' nets, whose new names get the same constraint.
    """
    needed = {found["net"]: found["mhz"] for rule in _CLOCKS for found in re.finditer(rule, log)}
    for net in re.findall(r"promoting clock net (\S+) to global", log):
        if mhz := needed.get(net.removesuffix("$TRELLIS_IO_IN")):
            needed[f"$glbnet${net}"] = mhz
    return "".join(f'FREQUENCY NET "{net}" {mhz} MHz;\n' for net, mhz in needed.items())


def _run(folder: Path, options: Sequence[str]) -> dict[str, Any]:
    log, report = folder / _LOG, folder / "nextpnr.json"
    arguments = [*options, "--timing-allow-fail", "--placer-heap-timingweight", "25"]
    try:
        tools.run("nextpnr-ecp5", [*arguments, "--json", NETLIST, "--report", report.name], log)
    except ToolError:
        if log.exists() and (found := _NO_ROOM.search(log.read_text(errors="replace"))):
            raise NoRoomError(found[1]) from None
        raise
    return dict(json.loads(report.read_bytes()))


def shortage(resources: Mapping[str, int]) -> str | None:
    over = [TITLES[name] for name, most in CAPACITY.items() if resources[name] > most]
    return f"it needs too many {' and '.join(over)}" if over else None


def used_resources(report: dict[str, Any]) -> dict[str, int]:
    return {name: report["utilization"][site]["used"] for name, site in _SITES.items()}


def read_report(report: dict[str, Any]) -> Routed:
    """From what `nextpnr --report` writes for a design with one clock."""
    ((clock, timing),) = report["fmax"].items()
    edge = f"posedge {clock}"
    (steps,) = (p["path"] for p in report["critical_paths"] if p["from"] == p["to"] == edge)
    wires = [step for step in steps if step["type"] == "routing"]
    routing = sum(step["delay"] for step in wires)
    return Routed(
        used_resources(report),
        round(timing["achieved"], 2),
        {
            "start": _cell_name(wires[0]["from"]),
            "end": _cell_name(wires[-1]["to"]),
            "logic_ns": round(sum(step["delay"] for step in steps) - routing, 2),
            "routing_ns": round(routing, 2),
            "nets": [step["net"] for step in wires if "$" not in step["net"]],
        },
    )


def _cell_name(pin: dict[str, str]) -> str:
    """Without the cell's type, which Yosys appends after a backslash."""
    return pin["cell"].partition("\\")[0]
