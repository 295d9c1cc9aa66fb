"""Gives each cell a site near its position, and then improves on that by simulated annealing."""

import numba
import numpy as np

from systolith.synth.placement.chip import (
    BLOCK_SITES,
    HEIGHT,
    LOGIC_SITES,
    POSITIONS,
    SLICE,
    SLOT,
    TILE,
    WIDTH,
)
from systolith.synth.placement.circuit import ANY, Cells, Circuit, Nets
from systolith.synth.placement.timing import Timing
from systolith.synth.tools import NoRoomError
from systolith_model.graph import Array

EMPTY = -1
_ROUNDS, _SWEEPS = 150, 8
"""Paths are weighed anew in each round, and in each sweep every cell tries one move."""
_TEMPERATURES = 1.3, 0.08
"""The first and the last, in tiles of wire."""
_REACH = 3
"""The tiles that a move may cover, along each axis."""
_MOVES = (*[1] * 12, SLOT, SLOT, SLICE, TILE)
"""The sites that move together. Flip-flops that share an enable or a reset can only go so."""
_MOST_CELLS = 48
"""Of a net that counts. One cell's move seldom changes a larger one's bounding box."""
_ENTRY = 1.5
"""What it costs a net to reach into one more tile, in tiles of wire."""
_FIRST_RAM = BLOCK_SITES["DP16KD"].start


def legalize(circuit: Circuit, positions: Array, blocks: dict[int, int]) -> Array:
    """The cell at each site. The clusters that are hardest to fit choose first."""
    cells, occupants = circuit.cells, np.full(len(POSITIONS), EMPTY, np.int32)
    occupants[list(blocks.values())] = list(blocks)
    members = np.lexsort((cells.offset, cells.cluster))
    clusters = np.split(members, np.flatnonzero(cells.offset[members] == 0)[1:])
    peers = np.bincount(cells.reset + 1)[cells.reset + 1]
    clusters.sort(key=lambda x: (-cells.span[x[0]], cells.enable[x[-1]] == ANY, peers[x[-1]]))
    steps = np.mgrid[-WIDTH:WIDTH, -HEIGHT:HEIGHT].reshape(2, -1).T
    steps = steps[np.argsort(np.square(steps).sum(axis=1), kind="stable")]
    settled = {*blocks, *circuit.anchors}
    for cluster in clusters:
        x, y = np.rint(positions[cluster[0]]).astype(int)
        if cluster[0] not in settled and not _insert(cells, occupants, cluster, x, y, steps):
            raise NoRoomError("its flip-flops and carry chains cannot all be placed")
    return occupants


def anneal(circuit: Circuit, timing: Timing, occupants: Array, rng: np.random.Generator) -> None:
    """Exchanges neighbours where that shortens the wires, and less and less often elsewhere."""
    plain = circuit.nets(_MOST_CELLS)
    positions = np.zeros((len(circuit.packed), 2), np.float32)
    positions[occupants[occupants != EMPTY]] = POSITIONS[occupants != EMPTY]
    for cell, position in circuit.anchors.items():
        positions[cell] = position
    for temperature in np.geomspace(*_TEMPERATURES, _ROUNDS):
        nets = timing.weighted(plain, positions)
        order = np.argsort(nets.cells, kind="stable")
        own = np.repeat(np.arange(len(nets.weights), dtype=np.int32), np.diff(nets.starts))[order]
        starts = np.searchsorted(nets.cells[order], np.arange(len(positions) + 1)).astype(np.int32)
        _sweep(circuit.cells, nets, (starts, own), occupants, positions, temperature, rng)


@numba.njit()
def _is_legal(cells: Cells, occupants: Array, site: int) -> bool:
    """Whether the flip-flops of this site's tile can share it."""
    reset, first = ANY, site - site % TILE
    for start in range(first, min(first + TILE, LOGIC_SITES), SLICE):
        one, other = occupants[start + 1], occupants[start + SLOT + 1]
        if one != EMPTY and other != EMPTY and cells.enable[one] != cells.enable[other]:
            return False
        for cell in (one, other):
            if cell != EMPTY and cells.reset[cell] != ANY:
                if reset != ANY and reset != cells.reset[cell]:
                    return False
                reset = cells.reset[cell]
    return True


@numba.njit()
def _insert(cells: Cells, occupants: Array, cluster: Array, x: int, y: int, steps: Array) -> bool:
    """Puts a cluster in the nearest place that takes it, if there is one."""
    span, is_register = cells.span[cluster[0]], int(cells.enable[cluster[0]] != ANY)
    offsets = cells.offset[cluster]
    for across, down in steps:
        if 0 <= x + across < WIDTH - (span - 1) // TILE and 0 <= y + down < HEIGHT:
            tile = ((y + down) * WIDTH + x + across) * TILE
            for site in range(tile + is_register, tile + TILE, max(SLOT, span)):
                if occupants[site] == EMPTY and (occupants[site + offsets] == EMPTY).all():
                    occupants[site + offsets] = cluster
                    legal = True
                    for start in range(site, site + span, TILE):
                        legal &= _is_legal(cells, occupants, start)
                    if legal:
                        return True
                    occupants[site + offsets] = EMPTY
    return False


@numba.njit()
def _cuts_no_cluster(cells: Cells, occupants: Array, start: int, count: int) -> bool:
    if count >= TILE:
        for end in (start, start + count):
            if end < LOGIC_SITES and occupants[end] != EMPTY and cells.offset[occupants[end]]:
                return False
        return True
    for cell in occupants[start : start + count]:
        if cell != EMPTY and cells.span[cell] > count:
            return False
    return True


@numba.njit()
def _propose(cells: Cells, site: int, cell: int, rng: np.random.Generator) -> tuple[int, int, int]:
    """Two runs of sites that might be exchanged, and their length, which is 0 for none."""
    draw = int(rng.random() * (1 << 40))  # One number, since drawing takes much of the time.
    if site >= LOGIC_SITES:
        low, high = (LOGIC_SITES, _FIRST_RAM) if site < _FIRST_RAM else (_FIRST_RAM, len(POSITIONS))
        other = site + draw % 49 - 24
        return site, other, int(low <= other < high and other != site)
    count = max(cells.span[cell], _MOVES[draw % 16])
    row, column = divmod(site // TILE, WIDTH)
    x = column + (draw >> 4) % 1021 % (2 * _REACH + 1) - _REACH
    y = row + (draw >> 16) % 1021 % (2 * _REACH + 1) - _REACH
    tiles, grain = (count - 1) // TILE, min(max(count, SLOT), TILE)
    if not (0 <= x < WIDTH - tiles and 0 <= y < HEIGHT) or (y == row and abs(x - column) <= tiles):
        return 0, 0, 0
    site -= site % min(count, TILE)
    return site, (y * WIDTH + x) * TILE + (draw >> 30) % TILE // grain * grain + site % SLOT, count


@numba.njit()
def _exchange(occupants: Array, one: int, other: int, count: int) -> None:
    for n in range(count):
        occupants[one + n], occupants[other + n] = occupants[other + n], occupants[one + n]


@numba.njit()
def _locate(occupants: Array, positions: Array, one: int, other: int, count: int) -> None:
    for start in (one, other):
        for site in range(start, start + count):
            cell = occupants[site]
            if cell != EMPTY:
                positions[cell, 0], positions[cell, 1] = POSITIONS[site, 0], POSITIONS[site, 1]


@numba.njit()
def _cost(nets: Nets, positions: Array, net: int) -> float:
    left = top = np.inf
    right = bottom = 0.0
    visited, tiles = 0, 0  # Tiles that are eight apart share a bit of `visited`.
    for pin in range(nets.starts[net], nets.starts[net + 1]):
        x, y = positions[nets.cells[pin], 0], positions[nets.cells[pin], 1]
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        bit = 1 << ((int(x) & 7) << 3 | int(y) & 7)
        visited, tiles = visited | bit, tiles + (visited & bit == 0)
    return float(nets.weights[net] * (right - left + bottom - top) + _ENTRY * tiles)


@numba.njit()
def _sweep(
    cells: Cells,
    nets: Nets,
    nets_of: tuple[Array, Array],
    occupants: Array,
    positions: Array,
    temperature: float,
    rng: np.random.Generator,
) -> None:
    starts, own = nets_of
    costs = np.array([_cost(nets, positions, net) for net in range(len(nets.weights))])
    seen, touched, new = np.full(len(costs), -1), np.empty(len(costs), np.int32), costs.copy()
    for move in range(_SWEEPS * len(occupants)):
        site = move % len(occupants)
        cell = occupants[site]
        if cell == EMPTY or cells.offset[cell]:
            continue
        one, other, count = _propose(cells, site, cell, rng)
        if not count or not _cuts_no_cluster(cells, occupants, one, count):
            continue
        if not _cuts_no_cluster(cells, occupants, other, count):
            continue
        _exchange(occupants, one, other, count)
        if not (_is_legal(cells, occupants, one) and _is_legal(cells, occupants, other)):
            _exchange(occupants, one, other, count)
            continue
        _locate(occupants, positions, one, other, count)
        change, found = 0.0, 0
        for start in (one, other):
            for moved in occupants[start : start + count]:
                for pin in range(starts[moved], starts[moved + 1] if moved != EMPTY else 0):
                    net = own[pin]
                    if seen[net] != move:
                        seen[net], touched[found], found = move, net, found + 1
                        new[net] = _cost(nets, positions, net)
                        change += new[net] - costs[net]
        if change <= 0 or rng.random() < np.exp(-change / temperature):
            for net in touched[:found]:
                costs[net] = new[net]
        else:
            _exchange(occupants, one, other, count)
            _locate(occupants, positions, one, other, count)
