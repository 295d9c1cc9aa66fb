"""Synthesis, and the resources that its cells take."""

import json
from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import NamedTuple, TypedDict

from systolith.synth import tools

TITLES = {"luts": "LUTs", "flip_flops": "flip-flops", "block_rams": "block RAMs", "dsps": "DSPs"}


class Family(NamedTuple):
    name: str
    commands: tuple[str, ...]
    weights: Mapping[str, Mapping[str, float]]
    """For each resource, how much of it each type of cell takes."""


_ARITHMETIC = " ".join(
    f"systolith_{name}"
    for name in ("accumulator", "combiner", "factors", "finisher", "product", "reducer", "scaler")
)
"""Modules whose paths are deep but stay in one place. Each is mapped by itself, and only once."""
_FLIP_FLOPS = " ".join(f"-cell $_{x}_ 01" for x in ("DFF_P", "DFFE_P?", "SDFF_PP?", "SDFFE_PP??"))
_SYNCHRONOUS = "t:$_DFF_P_ t:$_DFFE_P?_ t:$_SDFF*_P*"
"""Selects those flip-flops. A system or a user's own Verilog may have others."""
# A wire between LUTs takes about 1,000 ps, not Yosys's 300. Wider LUTs crowd the routing.
_MAP_LUTS = "abc9 -W 1000 -maxlut 4"

ECP5 = Family(
    "ecp5",
    (
        f"setattr -mod -set keep_hierarchy 1 {_ARITHMETIC}",
        # No result depends on a read of a word in the cycle of its write, so block RAMs need no
        # logic to settle such a collision.
        "synth_ecp5 -no-rw-check -run :map_ffs",
        # The eight flip-flops of a tile share their reset, and each two their enable. One that few
        # use would leave the others empty, so it becomes logic.
        f"dfflegalize {_FLIP_FLOPS} -minsrst 16 {_SYNCHRONOUS}",
        "opt_dff -nosdff",
        f"dfflegalize {_FLIP_FLOPS} -mince 4 {_SYNCHRONOUS}",
        "synth_ecp5 -run map_ffs:map_luts",
        f"design -save whole; delete A:top; {_MAP_LUTS}; design -stash arithmetic",
        f"design -load whole; blackbox {_ARITHMETIC}",
        # To save LUTs, ABC lets every path grow as deep as the deepest. The units' handshakes also
        # cross the chip, so `-t` keeps each path of the rest as shallow as it can be.
        f'{_MAP_LUTS} -script "+&scorr;&sweep;&dc2;&dch,-f,-r;&if,-W,1000,-t;&mfs"',
        f"design -copy-from arithmetic {_ARITHMETIC}",
        "setattr -mod -unset keep_hierarchy; flatten",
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
