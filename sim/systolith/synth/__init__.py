"""Takes the accelerator through Yosys and nextpnr, to say whether it fits an FPGA, and how fast."""

from dataclasses import asdict
from pathlib import Path
from typing import NotRequired, TypedDict

from systolith.cosim.cache import announce
from systolith.export import design
from systolith.report.folder import replacing, writing
from systolith.report.ownership import write_index
from systolith.synth import nextpnr, tools, wrapper, yosys
from systolith_hw.config import Config

SCHEMA = 1
REPORT = "synth.json"


class Synthesis(TypedDict):
    """The contents of synth.json. docs/fpga.md says what each key means."""

    schema: int
    config: dict[str, int]
    device: str
    speed_grade: int
    seed: int
    clock_mhz: float
    fits: bool | None
    why_not: str | None
    fmax_mhz: float | None
    meets_clock: bool | None
    critical_path: nextpnr.CriticalPath | None
    resources: dict[str, int]
    capacity: dict[str, int]
    ecp5: yosys.Counts
    xilinx: yosys.Counts | None
    checksums: NotRequired[dict[str, str]]


def synthesize(
    config: Config,
    out: Path,
    *,
    route: bool = True,
    xilinx: bool = True,
    clock: float = 50.0,
    speed_grade: int = 6,
    seed: int = 1,
) -> Synthesis:
    """Writes synth.json, the tools' inputs and their logs to `out`."""
    for program in ("yosys", "nextpnr-ecp5") if route else ("yosys",):
        tools.find(program)  # A missing tool is known now, not in ten minutes.
    families = ("ecp5", "xilinx") if xilinx else ("ecp5",)
    names = [REPORT, "systolith.v", "wrapper.v"]
    names += [f"{family}.{kind}" for family in families for kind in ("ys", "log")]
    names += [nextpnr.NETLIST, "nextpnr.log", "nextpnr.json"] if route else []
    with replacing(out.absolute(), names) as folder, writing(out):
        verilog = design.verilog(config)
        (folder / "systolith.v").write_text(verilog, encoding="utf-8")
        (folder / "wrapper.v").write_text(wrapper.wrap(verilog), encoding="utf-8")
        announce(f"Synthesizing for the ECP5. The logs grow in {folder}")
        sources, then = "systolith.v wrapper.v", nextpnr.WRITE_NETLIST if route else ()
        ecp5 = yosys.synthesize(yosys.ECP5, folder, sources, wrapper.TOP, *then)
        result: Synthesis = {
            "schema": SCHEMA,
            "config": asdict(config),
            "device": nextpnr.DEVICE,
            "speed_grade": speed_grade,
            "seed": seed,
            "clock_mhz": clock,
            "fits": None,
            "why_not": None,
            "fmax_mhz": None,
            "meets_clock": None,
            "critical_path": None,
            "resources": ecp5["resources"],
            "capacity": nextpnr.CAPACITY,
            "ecp5": ecp5,
            "xilinx": None,
        }
        if xilinx:
            announce("Synthesizing for Xilinx 7-series")
            result["xilinx"] = yosys.synthesize(yosys.XILINX, folder, "systolith.v", "systolith")
        if lacking := nextpnr.shortage(ecp5["resources"]):
            result["fits"], result["why_not"] = False, lacking
        elif route:
            _route(result, folder)
        write_index(folder, REPORT, result)
    return result


def _route(result: Synthesis, folder: Path) -> None:
    announce("Placing and routing, which takes an hour or more when the chip is nearly full")
    try:
        routed = nextpnr.route_wrapped(
            folder,
            speed_grade=result["speed_grade"],
            clock=result["clock_mhz"],
            seed=result["seed"],
        )
    except tools.NoRoomError as error:
        result["fits"], result["why_not"] = False, str(error)
    else:
        result["resources"], result["fmax_mhz"], result["critical_path"] = routed
        result["fits"], result["meets_clock"] = True, routed.fmax_mhz >= result["clock_mhz"]
