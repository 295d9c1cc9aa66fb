"""Places a netlist that nextpnr has packed on the LFE5U-85F, for nextpnr to route.

With the chip as full as the default design makes it, nextpnr's own placers leave wires so long that
its router all but stops. They also give little weight to the handshakes that cross the chip.
"""

import json
from pathlib import Path

from systolith.synth.placement import chip
from systolith.synth.placement.circuit import Circuit
from systolith.synth.placement.sites import EMPTY, anneal, legalize
from systolith.synth.placement.spreading import spread
from systolith.synth.placement.timing import Timing

_MARGIN = 0.87
"""Of the clock's period that a path should take. The rest is for the detours of a crowded chip."""


def place(netlist: Path, *, clock: float, seed: int) -> None:
    """Writes each cell's site into the file. `clock` is the MHz to reach at speed grade 6."""
    design = json.loads(netlist.read_bytes())
    (module,) = design["modules"].values()
    circuit = Circuit(module["cells"])
    timing = Timing(circuit, _MARGIN * 1000 / clock)
    occupants = legalize(circuit, *spread(circuit, timing, seed))
    anneal(circuit, timing, occupants, seed)
    cells = [(circuit.packed[n], site) for site, n in enumerate(occupants) if n != EMPTY]
    names = [(cell, chip.name_of(site, cell["type"])) for cell, site in cells]
    pins = [cell for cell in module["cells"].values() if cell["type"] == "TRELLIS_IO"]
    for cell, name in (*names, *zip(pins, chip.PINS, strict=True)):
        cell["attributes"] |= {"NEXTPNR_BEL": name, "BEL_STRENGTH": f"{1:032b}"}
    netlist.write_text(json.dumps(design), encoding="utf-8")
