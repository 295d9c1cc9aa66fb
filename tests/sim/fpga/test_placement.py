"""The placer, on a made-up netlist in the form that nextpnr packs."""

import json
import random
import re
from collections import defaultdict
from itertools import count, pairwise

import numpy as np
import pytest

pytest.importorskip("numba")

from systolith.synth import placement
from systolith.synth.placement import chip, sites, spreading
from systolith.synth.placement.circuit import Circuit, Nets
from systolith.synth.placement.crowding import Crowding
from systolith.synth.placement.timing import Timing
from systolith.synth.tools import NoRoomError

pytestmark = pytest.mark.slow  # Numba takes half a minute to compile the placer.

OUTPUTS = ("F", "FCO", "Q", "P0", "DOA0", "WDO0")


class Netlist:
    def __init__(self):
        self.cells, self._nets = {}, count(2)

    def add(self, kind, name=None, mode=None, **inputs):
        """Returns the nets of its outputs."""
        outputs = {port: next(self._nets) for port in OUTPUTS}
        wires = {port: [net] for port, net in (inputs | outputs).items() if net}
        self.cells[name or f"cell_{len(self.cells)}"] = {
            "type": kind,
            "parameters": {"MODE": mode} if mode else {},
            "attributes": {},
            "connections": wires,
            "port_directions": {x: "output" if x in OUTPUTS else "input" for x in wires},
        }
        return outputs


def pipeline(stages=40, bits=22):
    """In each stage a carry chain, LUTs, registers with controls of their own, and some block."""
    netlist, choose = Netlist(), random.Random(0)
    add = netlist.add
    for _ in chip.PINS:
        add("TRELLIS_IO")
    values = [add("TRELLIS_FF")["Q"] for _ in range(bits)]
    for stage in range(stages):
        reset = choose.choice([None, values[0]])
        carry, sums = None, []
        for value in values:
            link = add("TRELLIS_COMB", mode="CCU2", A=value, FCI=carry)
            carry = link["FCO"]
            sums.append(add("TRELLIS_FF", DI=link["F"], LSR=reset)["Q"])
        values = []
        for value in sums:
            controls = {"CE": choose.choice([None, *sums[:3]]), "LSR": choose.choice([None, reset])}
            logic = add("TRELLIS_COMB", A=add("TRELLIS_COMB", A=value)["F"], B=choose.choice(sums))
            paired = add("TRELLIS_FF", DI=logic["F"], **controls)
            values.append(add("TRELLIS_FF", M=paired["Q"], **controls)["Q"])
        port = add("TRELLIS_RAMW", f"ram_{stage}$RAMW_SLICE", A0=values[1])
        for n in range(4):
            name = f"ram_{stage}$DPRAM_COMB{n}"
            word = add("TRELLIS_COMB", name, "DPRAM", A=values[n], WD=port["WDO0"])
            values[n] = add("TRELLIS_FF", DI=word["F"])["Q"]
        for n in range(2):
            add("TRELLIS_COMB", f"ram_{stage}$RAMW_BLOCK{n}", "RAMW_BLOCK")
        block = add("DP16KD", ADA0=values[5]) if stage % 2 else add("MULT18X18D", A0=values[5])
        values[5] = add("TRELLIS_FF", M=block["DOA0" if stage % 2 else "P0"])["Q"]
    return netlist.cells


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    file = tmp_path_factory.mktemp("placed") / "netlist.json"
    file.write_text(json.dumps({"modules": {"top": {"cells": pipeline()}}}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sites, "_ROUNDS", 20)
        patch.setattr(spreading, "_STEPS", 600)
        assert placement.place(file, seed=1)
    return json.loads(file.read_text())["modules"]["top"]["cells"]


def site(cell):
    x, y, name = re.fullmatch(r"X(\d+)/Y(\d+)/(.*)", cell["attributes"]["NEXTPNR_BEL"]).groups()
    return int(x), int(y), name


def slot(cell):
    """Its row, and its place along that."""
    x, y, name = site(cell)
    return y, 8 * x + 2 * "ABCD".index(name[5]) + int(name[-1])


def test_each_cell_has_a_site_of_its_kind_to_itself(placed):
    kinds = {"COMB": r"\.K", "FF": r"\.FF", "RAMW": r"C\.RAMW", "IO": "PIO"}
    kinds = {f"TRELLIS_{name}": pattern for name, pattern in kinds.items()}
    kinds |= {"DP16KD": "EBR", "MULT18X18D": "MULT18"}
    assert all(re.search(kinds[cell["type"]], site(cell)[2]) for cell in placed.values())
    assert len({site(cell) for cell in placed.values()}) == len(placed)


def test_dedicated_wires_join_neighbours(placed):
    drivers = {x["connections"][port][0]: x for x in placed.values() for port in ("F", "FCO")}
    for port, distance in (("FCI", 1), ("DI", 0)):
        sinks = [cell for cell in placed.values() if port in cell["connections"]]
        steps = {
            tuple(np.subtract(slot(x), slot(drivers[x["connections"][port][0]]))) for x in sinks
        }
        assert steps == {(0, distance)}
    for stage in range(40):
        x, y, _ = site(placed[f"ram_{stage}$RAMW_SLICE"])
        parts = [*(f"DPRAM_COMB{n}" for n in range(4)), "RAMW_BLOCK0", "RAMW_BLOCK1"]
        found = [slot(placed[f"ram_{stage}${part}"]) for part in parts]
        assert found == [(y, 8 * x + n) for n in range(6)]


def test_flip_flops_share_their_slices_enable_and_their_tiles_reset(placed):
    controls = defaultdict(set)
    for cell in placed.values():
        x, y, name = site(cell)
        if cell["type"] == "TRELLIS_FF":
            controls[x, y].add(str(cell["connections"].get("LSR")))
            controls[x, y, name[5]].add(str(cell["connections"].get("CE")))
        elif cell["type"] == "TRELLIS_RAMW":
            controls[x, y, "C"].add("no flip-flop")
    assert {len(nets) for nets in controls.values()} == {1}


def test_wires_are_short(placed):
    circuit = Circuit(placed)
    positions, nets = np.array([site(cell)[:2] for cell in circuit.packed]), circuit.nets()
    boxes = [np.ptp(positions[nets.cells[a:b]], axis=0).sum() for a, b in pairwise(nets.starts)]
    assert np.mean(boxes) < 4  # Placed at random, it would be over 70.


def test_logic_gathers_at_a_boards_pins(tmp_path, monkeypatch):
    monkeypatch.setattr(sites, "_ROUNDS", 20)
    monkeypatch.setattr(spreading, "_STEPS", 600)
    netlist, corners = Netlist(), {"X0/Y92/PIOA": (2, 92), "X126/Y11/PIOB": (124, 11)}
    for pin in corners:
        value = netlist.add("TRELLIS_IO", pin)["Q"]
        netlist.cells[pin]["attributes"]["BEL"] = pin
        for _ in range(20):
            value = netlist.add("TRELLIS_FF", DI=netlist.add("TRELLIS_COMB", A=value)["F"])["Q"]
        netlist.add("TRELLIS_FF", f"last of {pin}", M=value)
    file = tmp_path / "netlist.json"
    file.write_text(json.dumps({"modules": {"top": {"cells": netlist.cells}}}))
    assert placement.place(file, seed=1)
    cells = json.loads(file.read_text())["modules"]["top"]["cells"]
    for pin, corner in corners.items():
        assert cells[pin]["attributes"]["NEXTPNR_BEL"] == pin
        assert np.abs(np.subtract(site(cells[f"last of {pin}"])[:2], corner)).sum() < 25


def test_a_cell_of_an_unknown_kind_leaves_the_netlist_to_nextpnr(tmp_path):
    netlist, file = Netlist(), tmp_path / "netlist.json"
    netlist.add("TRELLIS_FF", M=netlist.add("JTAGG")["Q"])
    file.write_text(text := json.dumps({"modules": {"top": {"cells": netlist.cells}}}))
    assert not placement.place(file, seed=1) and file.read_text() == text


def test_only_the_connections_of_late_paths_are_weighted():
    netlist = Netlist()
    start = netlist.add("TRELLIS_FF")["Q"]
    netlist.add("TRELLIS_FF", M=netlist.add("TRELLIS_COMB", A=start)["F"])
    netlist.add("TRELLIS_FF", M=start)
    circuit = Circuit(netlist.cells)
    plain, timing = circuit.nets(), Timing(circuit)
    positions = np.float32([[0, 0], [50, 0], [100, 0], [20, 0]])
    added = timing.weighted(plain, positions).cells[len(plain.cells) :]
    assert added.tolist() == [0, 1, 1, 2] and timing.worst == pytest.approx(10.7, abs=0.1)


def test_wires_are_dear_in_a_crowded_row_and_are_pushed_out_of_it():
    rows = [40.5] * 1000 + [37, 44, 5]
    positions = np.float32([(x, y) for y in rows for x in (20, 100)])
    ends = np.arange(len(positions) + 1)
    crowding = Crowding(Nets(ends[::2], ends[:-1], np.ones(len(rows))), len(positions))
    for _ in range(20):
        crowding.update(positions)
    (across, down), quiet = crowding.prices[0], crowding.prices[-1]
    assert across > 1 > down and quiet.tolist() == [down, down]
    above, below, far = crowding.sideways[-6::2, 1]
    assert above < -1 and below > 1 and abs(far) < 1e-6


def test_a_circuit_that_cannot_fit_is_refused():
    netlist = Netlist()
    carry = None
    for _ in range(8 * chip.WIDTH + 2):
        carry = netlist.add("TRELLIS_COMB", mode="CCU2", FCI=carry)["FCO"]
    circuit = Circuit(netlist.cells)
    with pytest.raises(NoRoomError):
        sites.legalize(circuit, np.zeros((len(circuit.packed), 2)), {})


def test_the_same_seed_gives_the_same_positions(monkeypatch):
    monkeypatch.setattr(spreading, "_STEPS", 50)
    circuit = Circuit(pipeline(stages=4))
    rngs = map(np.random.default_rng, (1, 1, 2))
    first, again, other = (spreading.spread(circuit, rng).positions for rng in rngs)
    assert (first == again).all() and (first != other).any()
