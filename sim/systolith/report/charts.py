"""The geometry of the page's charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from systolith.report.overview import MOST_ROWS, slowest
from systolith.report.schema import Layer, Report
from systolith.report.timeline import Span
from systolith_hw.config import Config

TIMELINE_BINS = 1000
TIMELINE_LEVELS = 10


def occupancy_path(spans: Sequence[Span], cycles: int) -> str:
    """An SVG outline of how busy a unit was. Its length is bounded, whatever the commands."""
    edges, busy, covered = [0], [0], 0
    for start, end in spans:
        if end > edges[-1]:
            start = max(start, edges[-1])
            edges += [start, end]
            busy += [covered, covered := covered + end - start]
    bounds = np.linspace(0, cycles, TIMELINE_BINS + 1)
    shares = np.diff(np.interp(bounds, edges, busy)) / np.diff(bounds)
    # Rounded up, so that a short command in a long run is still seen.
    levels = np.ceil(shares * TIMELINE_LEVELS - 1e-6).astype(int)
    steps = (f"V{TIMELINE_LEVELS - level}h{len(list(run))}" for level, run in groupby(levels))
    return f"M0 {TIMELINE_LEVELS}{''.join(steps)}V{TIMELINE_LEVELS}z"


def linear_ticks(end: int) -> range:
    """Round numbers from 0, at most eight. None is so near the end that its label is cut."""
    power = 10 ** max(len(str(end)) - 2, 0)
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if end < 8 * power * factor)
    return range(0, end - end // 16, step)


@dataclass(frozen=True)
class LogAxis:
    """From `base**low` at the position `start` to `base**high` at `end`."""

    base: int
    low: int
    high: int
    start: int
    end: int

    @property
    def ticks(self) -> list[float]:
        return [float(self.base) ** power for power in range(self.low, self.high + 1)]

    def __call__(self, value: float) -> float:
        power = min(max(math.log(value, self.base), self.low), self.high)
        share = (power - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


class Point(NamedTuple):
    layer: Layer
    intensity: float
    rate: float


class Roofline(NamedTuple):
    x: LogAxis
    y: LogAxis
    bandwidth: int
    peaks: dict[int, int]
    """MACs a cycle, by the weights' bits."""
    points: list[Point]


def roofline(report: Report) -> Roofline | None:
    """The slowest layers come first, so that their large dots hide no others."""
    points = [
        Point(layer, macs / moved if moved else math.inf, macs / layer["cycles"])
        for layer in slowest(report["layers"], MOST_ROWS)
        for macs, moved in [(layer["executed_macs"], sum(layer["bytes"].values()))]
        if macs
    ]
    if not points:
        return None
    config = Config(**report["hardware"])
    peaks = {bits: config.peak_macs(bits) for bits in (4, 8)}
    bandwidth = min(report["memory"]["bytes_per_cycle"], 2 * config.bus_bits // 8)
    ridge = peaks[4] / bandwidth
    across = [ridge / 10, ridge * 10, *(p.intensity for p in points if p.intensity < math.inf)]
    upward = [peaks[4] / 16, peaks[4] * 1.5, *(point.rate for point in points)]
    return Roofline(_axis(10, across, 52, 500), _axis(2, upward, 260, 10), bandwidth, peaks, points)


def _axis(base: int, values: Sequence[float], start: int, end: int) -> LogAxis:
    low, high = math.floor(math.log(min(values), base)), math.ceil(math.log(max(values), base))
    return LogAxis(base, low, high, start, end)
