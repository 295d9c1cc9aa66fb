"""Takes the system through Yosys, nextpnr and ecppack."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from systolith.cosim import cache
from systolith.errors import InputError
from systolith.soc.boards import System
from systolith.synth import nextpnr, tools, yosys

BITSTREAM = "system.bit"
FILES = (BITSTREAM, "ecp5.ys", "ecp5.log", "nextpnr.log", "nextpnr.json")

_CONFIGURATION = ("--textcfg", "system.config")
_RECIPE = yosys.ECP5._replace(
    commands=(
        # Only the accelerator's memories may give any value when a read meets a write. LiteX's
        # cache reads a line in the cycle in which it is refilled.
        "hierarchy -top systolith",
        "setattr -set no_rw_check 1 m:*",
        "read_verilog VexRiscv.v system.v",
        *(command.replace(" -no-rw-check", "") for command in yosys.ECP5.commands),
    )
)


class Clock(TypedDict):
    needed_mhz: float
    fmax_mhz: float


class Built(TypedDict):
    meets_clock: bool
    bitstream: str
    fmax_mhz: float
    clocks: dict[str, Clock]
    resources: dict[str, int]


def check_tools() -> None:
    for program in ("yosys", "nextpnr-ecp5", "ecppack"):
        tools.find(program)


def build(system: System, sources: Mapping[str, bytes], seed: int) -> Path:
    """A folder of the cache with `FILES`. No graph is among the sources, so all graphs share it."""
    options = [*system.nextpnr, "--lpf", "system.lpf"]

    def make(folder: Path) -> None:
        for name, data in sources.items():
            (folder / name).write_bytes(data)
        cache.announce(f"Synthesizing the system. The logs grow in {folder}")
        yosys.synthesize(_RECIPE, folder, "systolith.v", "system", *nextpnr.WRITE_NETLIST)
        cache.announce("Placing and routing, which takes ten minutes or more")
        try:
            nextpnr.place_and_route(
                folder, options, clock=system.clock_mhz, seed=seed, outputs=_CONFIGURATION
            )
        except tools.NoRoomError as error:
            raise InputError(f"the system does not fit the {system.device}: {error}") from None
        packing = ["--compress", "system.config", "--bit", BITSTREAM]
        tools.run("ecppack", packing, folder / "ecppack.log")
        for file in folder.iterdir():
            if file.name not in FILES:
                file.unlink()

    return cache.entry("bitstreams", cache.key(sources, _RECIPE.commands, options, seed), make)


def read_timing(folder: Path, clock_mhz: float) -> Built:
    """nextpnr derives what each clock needs from the oscillator and the PLL's settings."""
    report = json.loads((folder / "nextpnr.json").read_bytes())
    timing = report["fmax"]
    system = min(timing.values(), key=lambda clock: abs(clock["constraint"] - clock_mhz))
    return {
        "meets_clock": all(clock["achieved"] >= clock["constraint"] for clock in timing.values()),
        "bitstream": BITSTREAM,
        "fmax_mhz": round(system["achieved"], 2),
        "clocks": {
            name: {"needed_mhz": round(x["constraint"], 2), "fmax_mhz": round(x["achieved"], 2)}
            for name, x in timing.items()
        },
        "resources": nextpnr.used_resources(report),
    }
