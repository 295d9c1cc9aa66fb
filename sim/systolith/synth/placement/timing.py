"""Estimates each path's delay, and weighs the connections that make the late ones late."""

from graphlib import TopologicalSorter

import numba
import numpy as np

from systolith.synth.placement.circuit import Circuit, Connection, Nets
from systolith_model.graph import Array

# In ns, for speed grade 6. The cells' are nextpnr's. Routed wires are on average a little faster.
_LAUNCH = {"TRELLIS_FF": 0.53, "DP16KD": 5.8, "DPRAM": 1.3}
_LUT, _MULTIPLIER, _SETUP = 0.24, 3.93, 0.3
_INTO_CARRY, _ALONG_CARRY, _OUT_OF_CARRY = 0.45, 0.036, 0.42
_WIRE, _WIRE_PER_TILE, _WIRE_PER_ROOT_OF_SINKS = 0.55, 0.085, 0.03

_LATE = 0.91
"""A path is late if it takes more than this share of the longest one's delay."""
_SOFTNESS = 0.4
"""An input that comes this much before a cell's latest still takes 1/e of that one's share."""
_GAIN, _RELIEF, _MOST_URGENCY = 0.25, 0.03, 10.0
"""What each ns of lateness adds to an urgency, the share that earliness may take, and a limit."""
_INERTIA = 0.7
"""The share of a weight that each update keeps."""
_LEAST_WEIGHT = 0.05


class Timing:
    """Each register's urgency grows while its input is late, and shrinks while it is early.

    It is shared out along the paths to that register, and becomes the weight of their connections.
    """

    def __init__(self, circuit: Circuit) -> None:
        kinds = [cell["parameters"].get("MODE", cell["type"]) for cell in circuit.packed]
        for anchor in circuit.anchors:  # Most have registers, and no path through them is timed.
            kinds[anchor] = "TRELLIS_FF"
        self._launch = np.array([_LAUNCH.get(kind, -np.inf) for kind in kinds])
        inner, ends = list[Connection](), list[Connection]()
        for x in circuit.connections:
            if kinds[x.source] != "TRELLIS_RAMW":
                is_end = (
                    kinds[x.sink] in ("TRELLIS_FF", "TRELLIS_RAMW", "DP16KD") or x.input == "WRE"
                )
                (ends if is_end else inner).append(x)
        sorter = TopologicalSorter[int]()
        for x in inner:
            sorter.add(x.sink, x.source)
        rank = {cell: place for place, cell in enumerate(sorter.static_order())}
        connections = sorted(inner, key=lambda x: rank[x.sink]) + ends

        self._pairs = np.array([(x.source, x.sink) for x in connections], np.int32)
        self._routed = np.array([x.is_routed for x in connections])
        self._fixed = np.array([_delay(x, kinds) for x in connections])
        _, net, sinks = np.unique(
            [f"{x.source} {x.output}" for x in connections], return_inverse=True, return_counts=True
        )
        self._fixed += self._routed * (_WIRE + _WIRE_PER_ROOT_OF_SINKS * np.sqrt(sinks[net]))
        self._urgency, self._weights = np.zeros(len(ends)), np.zeros(len(connections))
        self.worst = 0.0
        """The delay of the longest path, at the last call of `weighted`."""

    def weighted(self, nets: Nets, positions: Array) -> Nets:
        """`nets`, and one more for each connection that should be shorter."""
        lengths = np.abs(np.subtract(*positions[self._pairs.T])).sum(axis=1)
        delays = self._fixed + self._routed * lengths * _WIRE_PER_TILE
        inner = len(delays) - len(self._urgency)
        times = _times(self._pairs[:inner], delays, self._launch.copy())
        arrivals = times[self._pairs[inner:, 0]] + delays[inner:]
        self.worst = float(arrivals.max())
        lateness = arrivals - _LATE * self.worst
        self._urgency += np.maximum(_GAIN * lateness, -_RELIEF * self._urgency)
        self._urgency = self._urgency.clip(0, _MOST_URGENCY)
        shares = _shares(self._pairs, delays, times, self._urgency)
        self._weights = _INERTIA * self._weights + (1 - _INERTIA) * shares * self._routed
        chosen = self._weights > _LEAST_WEIGHT
        return nets.with_pairs(self._pairs[chosen], self._weights[chosen])


def _delay(connection: Connection, kinds: list[str]) -> float:
    """Of the cells at its ends."""
    source, output, sink, port = connection
    through = {"TRELLIS_COMB": _LUT, "LOGIC": _LUT, "DPRAM": _LUT, "MULT18X18D": _MULTIPLIER}
    through["CCU2"] = _ALONG_CARRY if port == "FCI" else _INTO_CARRY
    leaving = _OUT_OF_CARRY if kinds[source] == "CCU2" and output == "F" else 0
    return leaving + through.get(kinds[sink], _SETUP)


@numba.njit()
def _times(pairs: Array, delays: Array, times: Array) -> Array:
    for n, (source, sink) in enumerate(pairs):
        times[sink] = max(times[sink], times[source] + delays[n])
    return times


@numba.njit()
def _shares(pairs: Array, delays: Array, times: Array, urgency: Array) -> Array:
    inner = len(pairs) - len(urgency)
    shares, sums, owed = np.zeros(len(pairs)), np.zeros(len(times)), np.zeros(len(times))
    for n, (source, sink) in enumerate(pairs[:inner]):
        if times[source] > 0:
            shares[n] = np.exp((times[source] + delays[n] - times[sink]) / _SOFTNESS)
            sums[sink] += shares[n]
    shares[inner:] = urgency
    for n in range(len(pairs) - 1, -1, -1):
        source, sink = pairs[n]
        if n < inner and shares[n]:
            shares[n] *= owed[sink] / max(1.0, sums[sink])
        owed[source] += shares[n]
    return shares
