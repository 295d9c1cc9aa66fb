"""Places a netlist that nextpnr has packed on the LFE5U-85F, for nextpnr to route.

With the chip as full as the default design makes it, nextpnr's own placers leave wires so long that
its router all but stops. They also give little weight to the handshakes that cross the chip.
"""

import json
from pathlib import Path

import numpy as np

from systolith.synth.placement import chip
from systolith.synth.placement.circuit import Circuit
from systolith.synth.placement.sites import EMPTY, anneal, legalize
from systolith.synth.placement.spreading import spread

_ATTEMPTS = 3
"""At spreading the cells. One in three or so leaves the units in a poor order."""
_LOCKED = f"{5:032b}"
"""The strength of a binding that nextpnr's own placer leaves alone."""


def place(netlist: Path, seed: int) -> bool:
    """Writes the logic's sites into the file. Returns whether no cell is left for nextpnr."""
    design = json.loads(netlist.read_bytes())
    (module,) = design["modules"].values()
    circuit, rng = Circuit(module["cells"]), np.random.default_rng(seed)
    nets = circuit.nets()
    attempts = (spread(circuit, rng) for _ in range(_ATTEMPTS))
    positions, blocks, timing = min(attempts, key=lambda x: nets.wire(x.positions))
    occupants = legalize(circuit, positions, blocks)
    anneal(circuit, timing, occupants, rng)
    cells = [(circuit.packed[n], site) for site, n in enumerate(occupants) if n != EMPTY]
    names = [(cell, chip.name_of(site, cell["type"])) for cell, site in cells]
    every = module["cells"].values()
    pins = [x for x in every if x["type"] == "TRELLIS_IO" and "BEL" not in x["attributes"]]
    for cell, name in (*names, *zip(pins, chip.PINS, strict=False)):
        cell["attributes"] |= {"NEXTPNR_BEL": name, "BEL_STRENGTH": _LOCKED}
    netlist.write_text(json.dumps(design), encoding="utf-8")
    return all("NEXTPNR_BEL" in cell["attributes"] for cell in every)
