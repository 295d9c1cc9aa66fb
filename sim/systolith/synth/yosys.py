"""Synthesis, and the resources that its cells take."""

import json
from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import NamedTuple, TypedDict

from systolith.synth import tools

TITLES = {"luts": "LUTs", "flip_flops": "flip-flops", "block_rams": "block RAMs", "dsps": "DSPs"}

_EARLY_FLIP_FLOP = """\
module EARLY_FF(input CLK, LSR, CE, DI, output Q);
  parameter GSR = "", CEMUX = "", CLKMUX = "", LSRMUX = "", SRMODE = "", REGSET = "";
  specify
    $setup(CE, posedge CLK, 4000);
    $setup(LSR, posedge CLK, 4000);
  endspecify
endmodule
"""


class Family(NamedTuple):
    name: str
    commands: tuple[str, ...]
    weights: Mapping[str, Mapping[str, float]]
    """For each resource, how much of it each type of cell takes."""


ECP5 = Family(
    "ecp5",
    (
        # No result depends on a read of a word in the cycle of its write, so block RAMs need no
        # logic to settle such a collision.
        "synth_ecp5 -no-rw-check -run :map_luts",
        # ABC does not see that an enable or a reset fans out to many registers. While it maps,
        # a stand-in for the flip-flop asks for those 4,000 ps earlier.
        f"read_verilog -lib -specify <<END\n{_EARLY_FLIP_FLOP}END",
        "chtype -map TRELLIS_FF EARLY_FF",
        # A wire between LUTs takes about 1,000 ps, not Yosys's 300. Wider LUTs crowd the routing.
        "abc9 -W 1000 -maxlut 4",
        "chtype -map EARLY_FF TRELLIS_FF",
        "synth_ecp5 -run map_cells:check",
    ),
    {
        # A RAM of 16 x 4 bits takes two slices, and a third for its write port.
        "luts": {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6},
        "flip_flops": {"TRELLIS_FF": 1},
        "block_rams": {"DP16KD": 1},
        "dsps": {"MULT18X18D": 1},
    },
)
XILINX = Family(
    "xilinx",
    ("synth_xilinx -family xc7 -flatten -noiopad -noclkbuf -nowidelut",),
    {
        "luts": {
            **dict.fromkeys(("INV", "LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6"), 1),
            **dict.fromkeys(("SRL16E", "SRLC32E", "RAM64X1S"), 1),
            **dict.fromkeys(("RAM64X1D", "RAM128X1S"), 2),
            **dict.fromkeys(("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"), 4),
        },
        "flip_flops": dict.fromkeys(("FDRE", "FDSE", "FDCE", "FDPE"), 1),
        "block_rams": {"RAMB36E1": 1, "RAMB18E1": 0.5},
        "dsps": {"DSP48E1": 1},
    },
)


class Counts(TypedDict):
    resources: dict[str, int]
    cells: dict[str, int]
    tool: str


def synthesize(family: Family, folder: Path, sources: str, top: str, *then: str) -> Counts:
    """Synthesizes the Verilog files `sources` of `folder`, and `then` runs more commands."""
    statistics = folder / f"{family.name}-cells.json"
    script = folder / f"{family.name}.ys"
    commands = (
        f"read_verilog {sources}",
        *(f"{line} -top {top}" if line.startswith("synth_") else line for line in family.commands),
        "opt_clean -purge",
        "check -assert",
        f"tee -q -o {statistics.name} stat -json",
        *then,
    )
    script.write_text("\n".join([*commands, ""]), encoding="utf-8")
    # The WebAssembly build loses its standard output once ABC has run, so it writes the log itself.
    log = script.with_suffix(".log")
    tools.run("yosys", ["-q", "-L", log.name, "-s", script.name], log)
    found = json.loads(statistics.read_bytes())
    statistics.unlink()
    cells = found["design"]["num_cells_by_type"]
    cells.pop("$scopeinfo", None)
    tool = found["creator"].split(" (")[0]
    return {"resources": resources(family, cells), "cells": cells, "tool": tool}


def resources(family: Family, cells: Mapping[str, int]) -> dict[str, int]:
    """What the cells take, rounded up."""
    return {
        resource: ceil(sum(weight * cells.get(cell, 0) for cell, weight in weights.items()))
        for resource, weights in family.weights.items()
    }
