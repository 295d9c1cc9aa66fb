"""What placement needs to know of a netlist that nextpnr has packed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from systolith.synth.placement.chip import BLOCK_SITES, RAM_WRITE_PORT, SLOT, TILE, position_of
from systolith_model.graph import Array

TYPES = ("TRELLIS_COMB", "TRELLIS_FF", "TRELLIS_RAMW", *BLOCK_SITES)
"""Of the cells that are placed here. The rest belong to the pins and the clocks."""
ANY = -1
"""In place of an enable or a reset, for a cell that suits all."""
_CLOCKS = ("CLK", "CLKA", "CLKB", "WCK")
_DEDICATED = ("FCI", "DI", "WD", "WAD0", "WAD1", "WAD2", "WAD3")
"""Inputs that are wired to a neighbour, not to the routing."""


class Connection(NamedTuple):
    source: int
    output: str
    sink: int
    input: str

    @property
    def is_routed(self) -> bool:
        return self.input not in _DEDICATED


class Cells(NamedTuple):
    """An array for each property. A cluster is placed as one: a carry chain, a RAM of LUTs, a LUT
    with the flip-flop that it feeds, or any other cell by itself."""

    cluster: Array
    offset: Array
    """In sites, from its cluster's first."""
    span: Array
    """The sites that its cluster reaches over: 1, a slot, or whole tiles."""
    enable: Array
    """Equal for flip-flops that may share a slice."""
    reset: Array
    """Equal for flip-flops that may share a tile."""


class Nets(NamedTuple):
    """Net n joins `cells[starts[n] : starts[n + 1]]`. Each tile of its length costs its weight."""

    starts: Array
    cells: Array
    weights: Array

    def bounds(self, positions: Array) -> tuple[Array, Array]:
        """The low and the high corner of each net's bounding box."""
        pins, firsts = positions[self.cells], self.starts[:-1]
        return np.minimum.reduceat(pins, firsts), np.maximum.reduceat(pins, firsts)

    def wire(self, positions: Array) -> float:
        low, high = self.bounds(positions)
        return float(self.weights @ (high - low).sum(axis=1))

    def with_pairs(self, pairs: Array, weights: Array) -> "Nets":
        starts = self.starts[-1] + 2 * np.arange(1, len(pairs) + 1)
        parts = zip(self, (starts, pairs.ravel(), weights), strict=True)
        return Nets(*(np.concatenate([old, new], dtype=old.dtype) for old, new in parts))


class Circuit:
    """`packed` are the cells of nextpnr's JSON.

    Those that the packer has tied to a site, such as a board's pins, are the `anchors`. They pull
    at their nets, and do not move.
    """

    def __init__(self, packed: Mapping[str, Any]) -> None:
        names = [n for n, x in packed.items() if x["type"] in TYPES or "BEL" in x["attributes"]]
        self.packed = [packed[name] for name in names]
        self.anchors = {
            number: position_of(cell["attributes"]["BEL"])
            for number, cell in enumerate(self.packed)
            if cell["type"] not in TYPES
        }
        self.types = np.array([cell["type"] for cell in self.packed])
        self.connections = [
            x for x in _connections(self.packed) if not {x.source, x.sink} <= self.anchors.keys()
        ]
        self.cells = Cells(*self._clusters(names), *self._controls())

    def nets(self, most_cells: int | None = None) -> Nets:
        """A net of many cells is longer than its bounding box, by about their number's root."""
        members = defaultdict[tuple[int, str], set[int]](set)
        for connection in self.connections:
            if connection.is_routed:
                members[connection[:2]] |= {connection.source, connection.sink}
        nets = [sorted(x) for x in members.values() if 1 < len(x) <= (most_cells or len(x))]
        sizes = np.array([len(net) for net in nets])
        weights = np.maximum(1, 0.2 + 0.41 * np.sqrt(sizes), dtype=np.float32)
        return Nets(
            np.cumsum([0, *sizes], dtype=np.int32), np.concatenate(nets, dtype=np.int32), weights
        )

    def _clusters(self, names: Sequence[str]) -> tuple[Array, Array, Array]:
        follows = {x.sink: (x.source, SLOT) for x in self.connections if x.input == "FCI"}
        follows |= {x.sink: (x.source, 1) for x in self.connections if x.input == "DI"}
        in_tiles = [x.source for x in self.connections if x.input == "FCI"]
        numbers = {name: number for number, name in enumerate(names)}
        parts = [*(f"DPRAM_COMB{n}" for n in range(4)), "RAMW_BLOCK0", "RAMW_BLOCK1"]
        for port in np.flatnonzero(self.types == "TRELLIS_RAMW").tolist():
            first, *rest = (numbers[names[port].removesuffix("RAMW_SLICE") + x] for x in parts)
            follows |= {cell: (first, SLOT * slot) for slot, cell in enumerate(rest, 1)}
            follows[port] = first, RAM_WRITE_PORT
            in_tiles.append(first)

        firsts, offset = np.arange(len(names)), np.zeros(len(names), np.int32)
        for cell in follows:
            while firsts[cell] in follows:
                firsts[cell], distance = follows[firsts[cell]]
                offset[cell] += distance
        _, cluster = np.unique(firsts, return_inverse=True)
        span = np.zeros(cluster.max() + 1, np.int32)
        np.maximum.at(span, cluster, offset + 1)
        span[cluster[in_tiles]] = -(-span[cluster[in_tiles]] // TILE) * TILE
        return cluster.astype(np.int32), offset, span[cluster]

    def _controls(self) -> tuple[Array, Array]:
        numbers: dict[object, int] = {}

        def control(cell: Any, *keys: str) -> int:
            values = [cell["connections"].get(key) or cell["parameters"].get(key) for key in keys]
            return numbers.setdefault(repr(values), len(numbers))

        enable, reset = np.full((2, len(self.packed)), ANY, np.int32)
        for number in np.flatnonzero(self.types == "TRELLIS_FF"):
            enable[number] = control(self.packed[number], "CE", "CEMUX", "GSR")
            reset[number] = control(self.packed[number], "LSR", "LSRMUX", "SRMODE", "CLK", "CLKMUX")
        enable[self.types == "TRELLIS_RAMW"] = len(numbers)  # No flip-flop may join it.
        return enable, reset


def _connections(cells: Sequence[Any]) -> Iterator[Connection]:
    pins = [
        (number, port, net, cell["port_directions"][port] == "output")
        for number, cell in enumerate(cells)
        for port, nets in cell["connections"].items()
        for net in nets
    ]
    drivers = {net: (number, port) for number, port, net, drives in pins if drives}
    for number, port, net, drives in pins:
        if not drives and net in drivers and port not in _CLOCKS:
            yield Connection(*drivers[net], number, port)
