"""Finds roughly where each cell belongs, by the method of ePlace (Lu and others, 2015).

Nets pull their cells together, and cells push each other apart like electric charges. The push
starts weak, so that the circuit can untangle, and grows until the chip is evenly filled.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy import fft, optimize, sparse

from systolith.synth.placement.chip import BLOCK_SITES, HEIGHT, POSITIONS, SLOT, TILE, WIDTH
from systolith.synth.placement.circuit import Circuit, Nets
from systolith.synth.placement.crowding import Crowding
from systolith.synth.placement.timing import Timing
from systolith_model.graph import Array

_STEPS = 2000
_PUSH, _BLUR = (3e-4, 1.0), (16.0, 0.7)
"""The first and last of each. The blur is the distance over which a net's outline is smoothed."""
_LEAST_FILL = 0.7
"""Of the LUTs and of the flip-flops, where the circuit lies. A denser one is hard to route."""
_MOMENTUM, _STEP = 0.98, 0.7
"""With less momentum, whole units get stuck on the wrong side of one another."""
_PRICED, _TIMED, _TIGHTENED, _SETTLED = 0.4, 0.5, 0.55, 0.8
"""The shares of the steps after which crowding counts, after which paths do, after which
multipliers and block RAMs are drawn hard to their nearest sites, and after which they keep them."""
_CORNER = np.array([WIDTH - 1, HEIGHT - 1], np.float32)


class Spread(NamedTuple):
    positions: Array
    blocks: dict[int, int]
    """The site of each multiplier and block RAM."""
    timing: Timing
    """It has learnt which paths are hard to keep short."""


def spread(circuit: Circuit, rng: np.random.Generator) -> Spread:
    cells, plain, timing = circuit.cells, circuit.nets(), Timing(circuit)
    fields = _Fields(circuit)
    clusters = cells.cluster.max() + 1
    owners = np.concatenate([cells.cluster, clusters + np.arange(fields.fillers)])
    offsets = np.zeros((len(owners), 2), np.float32)
    offsets[: len(cells.offset), 0] = cells.offset // TILE
    places = np.concatenate(
        [rng.normal(_CORNER / 2, 1, (clusters, 2)), rng.uniform(0, _CORNER, (fields.fillers, 2))],
        dtype=np.float32,
    )
    speeds, nets, sites = np.zeros_like(places), plain, dict[int, int]()
    members = sparse.csr_array((np.ones(len(owners), np.float32), (owners, range(len(owners)))))
    anchors, fixed = owners[[*circuit.anchors]], np.reshape([*circuit.anchors.values()], (-1, 2))
    crowding = Crowding(plain, len(owners))
    schedule = zip(np.geomspace(*_PUSH, _STEPS), np.geomspace(*_BLUR, _STEPS), strict=True)
    for step, (push, blur) in enumerate(schedule):
        positions = (members.T @ (places + _MOMENTUM * speeds) + offsets).clip(0, _CORNER)
        if step % 10 == 0 and step > _PRICED * _STEPS:
            crowding.update(positions)
        if step % 10 == 0 and step > _TIMED * _STEPS:
            nets = timing.weighted(plain, positions)
        if step % 10 == 0 and step < _SETTLED * _STEPS:
            sites = _nearest_sites(circuit, positions)
        # For each cell and axis, a force and how fast it changes with a move.
        forces, stiffness = crowding.prices * _pull(nets, positions, blur)
        forces += crowding.sideways + push * fields.forces(positions)
        stiffness += push * fields.stiffness
        blocks, spring = list(sites), 100 * push * (1 + 30 * max(0, step / _STEPS - _TIGHTENED))
        forces[blocks] += spring * (POSITIONS[list(sites.values())] - positions[blocks])
        stiffness[blocks] += spring
        speeds = _MOMENTUM * speeds + _STEP * (members @ forces) / (members @ stiffness + 1e-3)
        places = (places + speeds).clip(0, _CORNER)
        places[anchors], speeds[anchors] = fixed, 0
    return Spread((places[owners] + offsets).clip(0, _CORNER)[: len(cells.cluster)], sites, timing)


def _nearest_sites(circuit: Circuit, positions: Array) -> dict[int, int]:
    result: dict[int, int] = {}
    for kind, sites in BLOCK_SITES.items():
        cells = np.flatnonzero(circuit.types == kind)
        distances = np.square(positions[cells, None] - POSITIONS[sites]).sum(axis=2)
        _, chosen = optimize.linear_sum_assignment(distances)
        result |= dict(zip(cells, sites.start + chosen, strict=True))
    return result


class _Fields:
    """One for the LUTs and one for the flip-flops. Fillers, without nets, take up spare room."""

    def __init__(self, circuit: Circuit) -> None:
        slots, kinds = TILE // SLOT, circuit.types
        # A flip-flop with an enable or a reset often leaves its neighbour's site empty.
        wired = [sum(bool(x["connections"].get(y)) for y in ("CE", "LSR")) for x in circuit.packed]
        registers = (kinds == "TRELLIS_FF") * (1 + 0.2 * np.array(wired))
        charges = [
            np.stack([kinds == "TRELLIS_COMB", registers + 2 * (kinds == "TRELLIS_RAMW")], 1)
        ]
        for field, used in enumerate(charges[0].sum(axis=0)):
            spare = max(0, _LEAST_FILL * WIDTH * HEIGHT * slots - used)
            charges.append(np.tile(np.eye(2)[field] * SLOT, (int(spare / SLOT), 1)))
        self._charges = np.concatenate(charges, dtype=np.float32)
        self.fillers = len(self._charges) - len(kinds)
        self.stiffness = 1.5 * self._charges.sum(axis=1, keepdims=True).repeat(2, axis=1)
        across, down = (np.pi * np.arange(side) / side for side in (WIDTH, HEIGHT))
        squares = np.add.outer(across**2, down**2)
        squares[0, 0] = np.inf
        self._response = 1 / squares / self._charges.sum(axis=0)[:, None, None] * squares.size

    def forces(self, positions: Array) -> Array:
        """Poisson's equation is diagonal in the cosine transform."""
        density = _deposit(positions, self._charges)
        potential = fft.idctn(fft.dctn(density, axes=(1, 2)) * self._response, axes=(1, 2))
        padded = np.pad(potential, ((0, 0), (1, 1), (1, 1)), "edge")
        slopes = np.stack(np.gradient(padded, axis=(1, 2)), axis=3)[:, 1:-1, 1:-1]
        return _downhill(positions, self._charges, slopes)


@numba.njit()
def _corners(position: Array) -> tuple[tuple[int, int, float], ...]:
    """The four tiles around a position, each with its share."""
    x, y = min(int(position[0]), WIDTH - 2), min(int(position[1]), HEIGHT - 2)
    a, b = position[0] - x, position[1] - y
    return (
        (x, y, (1 - a) * (1 - b)),
        (x + 1, y, a * (1 - b)),
        (x, y + 1, (1 - a) * b),
        (x + 1, y + 1, a * b),
    )


@numba.njit()
def _deposit(positions: Array, charges: Array) -> Array:
    density = np.zeros((2, WIDTH, HEIGHT))
    for cell in range(len(positions)):
        field = int(charges[cell, 1] > 0)
        for x, y, share in _corners(positions[cell]):
            density[field, x, y] += share * charges[cell, field]
    return density


@numba.njit()
def _downhill(positions: Array, charges: Array, slopes: Array) -> Array:
    forces = np.zeros_like(positions)
    for cell in range(len(positions)):
        field = int(charges[cell, 1] > 0)
        for x, y, share in _corners(positions[cell]):
            for axis in range(2):
                forces[cell, axis] -= share * charges[cell, field] * slopes[field, x, y, axis]
    return forces


@numba.njit(fastmath=True)
def _pull(nets: Nets, positions: Array, blur: float) -> Array:
    """Each side of a net's bounding box pulls the cells that are near it. Gives the forces, and
    then their stiffness."""
    result, ahead = np.zeros((2, *positions.shape), np.float32), np.exp(positions / blur)
    behind = 1 / ahead
    for net, weight in enumerate(nets.weights):
        first, end = nets.starts[net], nets.starts[net + 1]
        for axis in range(2):
            high = low = 0.0
            for pin in range(first, end):
                high += ahead[nets.cells[pin], axis]
                low += behind[nets.cells[pin], axis]
            for pin in range(first, end):
                cell = nets.cells[pin]
                upper, lower = ahead[cell, axis] / high, behind[cell, axis] / low
                result[0, cell, axis] += weight * (lower - upper)
                result[1, cell, axis] += weight * (lower + upper) / blur
    return result
