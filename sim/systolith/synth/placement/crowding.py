"""Makes wire dear where the chip would run out of it."""

import numpy as np
from scipy import ndimage

from systolith.synth.placement.chip import HEIGHT, WIDTH
from systolith.synth.placement.circuit import Nets
from systolith_model.graph import Array

_TRACKS = 48
"""The wires across a tile, along one axis, at which the price is 1. The chip has about 80."""
_LOADS = 0.6, 2.0
"""The shares of `_TRACKS` between which the price grows."""
_STEEPNESS = 1.5
_INERTIA = 0.8
"""The share of a price that each update keeps."""
_DETOUR = 4
"""The tiles by which the router readily leaves the straight way."""


class Crowding:
    """Each net's wire is taken to cover its bounding box evenly.

    Arrays have a column for each axis, since horizontal and vertical wires do not compete.
    """

    def __init__(self, nets: Nets, cells: int) -> None:
        self._nets, self._map = nets, np.ones((WIDTH, HEIGHT, 2))
        self.prices = np.ones((cells, 2), np.float32)
        """Of a tile of wire, where each cell is."""
        self.sideways = np.zeros((cells, 2), np.float32)
        """On each cell, the force that takes its nets to cheaper rows and columns."""

    def update(self, positions: Array) -> None:
        starts, cells, weights = self._nets
        low, high = self._nets.bounds(positions)
        (left, top), (right, bottom) = np.rint(low.T).astype(int), np.rint(high.T).astype(int) + 1
        corners = [(left, top, 1), (right, top, -1), (left, bottom, -1), (right, bottom, 1)]
        wire = (high - low) * (weights / (right - left) / (bottom - top))[:, None]

        changes = np.zeros((WIDTH + 1, HEIGHT + 1, 2))
        for x, y, sign in corners:
            np.add.at(changes, (x, y), sign * wire)
        demand = ndimage.gaussian_filter(_integral(changes)[:-1, :-1], (_DETOUR, _DETOUR, 0))
        prices = np.exp(_STEEPNESS * ((demand / _TRACKS).clip(*_LOADS) - 1))
        self._map = _INERTIA * self._map + (1 - _INERTIA) * prices
        self.prices[:] = self._map[*np.rint(positions).astype(int).T]

        slopes = np.dstack([np.gradient(self._map[..., axis], axis=1 - axis) for axis in (0, 1)])
        sums = _integral(np.pad(slopes, ((1, 0), (1, 0), (0, 0))))
        sizes = np.diff(starts)
        shares = wire * sum(sign * sums[x, y] for x, y, sign in corners) / sizes[:, None]
        for axis, share in enumerate(shares.T):
            self.sideways[:, 1 - axis] = -np.bincount(cells, share.repeat(sizes), len(positions))


def _integral(values: Array) -> Array:
    return values.cumsum(axis=0).cumsum(axis=1)
