"""Places a netlist that nextpnr has packed on the LFE5U-85F, for nextpnr to route.

With the chip as full as the default design makes it, nextpnr's own placers leave wires so long that
its router all but stops. They also give little weight to the handshakes that cross the chip.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from systolith.synth.placement import chip
from systolith.synth.placement.circuit import TYPES, Circuit
from systolith.synth.placement.sites import EMPTY, anneal, legalize
from systolith.synth.placement.spreading import spread

_ATTEMPTS = 3
"""At spreading the cells. One in three or so leaves the units in a poor order."""


def place(netlist: Path, seed: int) -> bool:
    """Writes each cell's site into the file. Declines if a rare kind of cell would lack one."""
    design = json.loads(netlist.read_bytes())
    (module,) = design["modules"].values()
    if not _bind_pins_and_clocks(module["cells"].values()):
        return False
    circuit, rng = Circuit(module["cells"]), np.random.default_rng(seed)
    nets = circuit.nets()
    attempts = (spread(circuit, rng) for _ in range(_ATTEMPTS))
    positions, blocks, timing = min(attempts, key=lambda x: nets.wire(x.positions))
    occupants = legalize(circuit, positions, blocks)
    anneal(circuit, timing, occupants, rng)
    for site in np.flatnonzero(occupants != EMPTY).tolist():
        cell = circuit.packed[occupants[site]]
        _bind(cell, chip.name_of(site, cell["type"]))
    netlist.write_text(json.dumps(design), encoding="utf-8")
    return True


def _bind_pins_and_clocks(cells: Iterable[Any]) -> bool:
    """The packer has chosen their sites, apart from those of pins that no board names."""
    spare = iter(chip.PINS)
    for cell in cells:
        if cell["type"] not in TYPES and "NEXTPNR_BEL" not in cell["attributes"]:
            site = cell["attributes"].get("BEL")
            if not site and cell["type"] == "TRELLIS_IO":
                site = next(spare, None)
            if not site:
                return False
            _bind(cell, site)
    return True


def _bind(cell: Any, site: str) -> None:
    cell["attributes"] |= {"NEXTPNR_BEL": site, "BEL_STRENGTH": f"{1:032b}"}
