"""Chooses a scale and a zero point for each activation of a float graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from systolith_model.errors import InputError
from systolith_model.execute import trace
from systolith_model.graph import Array, Graph, Node, Quantization
from systolith_model.operators import Concat, Elementwise, Pad, Reshape, Transpose
from systolith_model.quantize.plan import Role, Step, evaluate_curve, pools_of
from systolith_model.quantize.samples import Samples, chunks

_STEPS = 255
_HEADROOM = 1.25
"""For the last layers: two top scores that both saturate cannot be told apart."""
_WIDEST_SHARE = 4
"""How much a concatenation may widen the range of a tensor that others read too."""
_NARROWEST = 1e-12
_DROPPED_BITS = 19
"""A histogram bin is a float32's sign, exponent and first four bits of mantissa."""
_BINS = 2 ** (32 - _DROPPED_BITS)
_EDGES = (np.arange(_BINS // 2, dtype=np.uint32) << _DROPPED_BITS).view(np.float32)


@dataclass(frozen=True)
class Range:
    """Real values from `low` to `high`. Zero is always among them, since it pads images."""

    low: float = 0.0
    high: float = 0.0

    @property
    def width(self) -> float:
        return self.high - self.low

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def quantization(self) -> Quantization:
        scale = float(np.float32((self.width if self.width > _NARROWEST else 1) / _STEPS))
        return Quantization(scale, min(round(-self.low / scale), _STEPS) - 128)


class Histogram:
    """Its bins are logarithmic, so one pass is enough whatever the values turn out to be."""

    def __init__(self) -> None:
        self.extent = Range()
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, values: Array) -> None:
        self.extent |= Range(float(values.min()), float(values.max()))
        bins = values.ravel().view(np.uint32) >> _DROPPED_BITS
        self._counts += np.bincount(bins, minlength=_BINS)

    def best_range(self) -> Range:
        """The range with the least squared error, from clipping and rounding together."""
        above, below = self._counts.reshape(2, -1)
        highs, high_errors = _clipping_errors(above, self.extent.high)
        lows, low_errors = _clipping_errors(below, -self.extent.low)
        rounded = above[1:].sum() + below[1:].sum()
        steps = np.add.outer(lows, highs) / _STEPS
        errors = np.add.outer(low_errors, high_errors) + rounded * steps**2 / 12
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return Range(-float(lows[low]), float(highs[high]))


def _clipping_errors(counts: Array, peak: float) -> tuple[Array, Array]:
    """Limits up to `peak` for magnitudes of one sign, and the squared error of clipping there."""
    limits = peak * np.geomspace(1, 1 / 16, 48)
    (used,) = counts.nonzero()
    magnitudes = np.minimum(_EDGES[used + 1].astype(float), peak)
    return limits, (magnitudes - limits[:, None]).clip(0) ** 2 @ counts[used]


@dataclass(frozen=True)
class Scales:
    tensors: dict[str, Quantization]
    requantized: set[tuple[str, str]]
    """Each (input, output) of a move with several inputs where the quantization changes."""


def calibrate(graph: Graph, steps: Sequence[Step], samples: Samples) -> Scales:
    """Covers every tensor that an integer step reads or writes."""
    integer = [step for step in steps if step.role != Role.FLOAT]
    moves = [_without_constants(graph, step.node) for step in integer if step.role == Role.MOVE]
    computed = [step.node for step in integer if step.role != Role.MOVE]
    # The range of a move follows from those of its inputs, unless it brings in a constant.
    implied = {
        step.node.output
        for step in integer
        if step.role == Role.MOVE and all(graph.tensors[x].data is None for x in step.node.inputs)
    }
    touched = {name for node in (*moves, *computed) for name in (*node.inputs, node.output)}
    watched = {name: name for name in touched - implied}
    for name, pools in _padded_for_pools(graph, integer).items():
        watched.pop(name, None)
        watched |= {pool.output: name for pool in pools}
    histograms = _observe(graph, watched, samples)
    ranges = {
        name: histogram.best_range() if graph.tensors[name].data is None else histogram.extent
        for name, histogram in histograms.items()
    }
    readers = Counter([*graph.outputs, *(name for step in steps for name in step.node.inputs)])
    for step in integer:
        if step.final and step.role != Role.MOVE:
            seen = histograms[step.node.output].extent
            room = 1 if step.role == Role.CURVE else _HEADROOM
            low, high = np.clip([seen.low * room, seen.high * room], *step.bounds).tolist()
            ranges[step.node.output] = Range(low, high) | Range()
    for step in integer:
        source = step.node.inputs[0]
        if step.role == Role.CURVE and readers[source] == 1 and source in ranges:
            ranges[source] = _without_flat_ends(graph, step, ranges[source])
    return _share(moves, ranges, readers)


def _without_constants(graph: Graph, node: Node) -> Node:
    return replace(node, inputs=tuple(x for x in node.inputs if graph.tensors[x].data is None))


def _padded_for_pools(graph: Graph, integer: Sequence[Step]) -> dict[str, list[Node]]:
    """Tensors that were padded with a low value for max pools alone, with those pools.

    Such a tensor needs only the range of the values that win, and the padding can saturate.
    """
    padded: set[str] = set()
    for node in graph.nodes:
        if isinstance(node.operator, Pad) and node.operator.value < 0:
            padded.add(node.output)
        elif isinstance(node.operator, Transpose | Reshape) and node.inputs[0] in padded:
            padded.add(node.output)
    outputs = {step.node.output for step in integer}
    found = {name: pools_of(graph, name) for name in padded}
    return {
        name: pools
        for name, pools in found.items()
        if pools and all(pool.output in outputs for pool in pools)
    }


def _observe(graph: Graph, watched: Mapping[str, str], samples: Samples) -> dict[str, Histogram]:
    """`watched` has, for each tensor to look at, the tensor whose histogram gets its values."""
    histograms = {name: Histogram() for name in watched.values()}
    for chunk in chunks(graph, samples):
        for name, values in trace(graph, chunk):
            if name not in watched:
                continue
            if not np.isfinite(values).all():
                node = next((node.name for node in graph.nodes if node.output == name), None)
                cause = f"tensor {name!r} holds NaN or infinity, so it cannot be quantized"
                raise InputError(cause, node=node)
            histograms[watched[name]].add(values)
    return histograms


def _without_flat_ends(graph: Graph, curve: Step, source: Range) -> Range:
    """Spends no steps of a curve's input where its output has stopped changing."""
    points = np.linspace(source.low, source.high, 1024)
    values = evaluate_curve(graph, curve, points)
    if not np.isfinite(values).all():
        return source
    tolerance = np.ptp(values) / _STEPS / 8
    first, last = (int(np.argmax(abs(v - v[0]) > tolerance)) for v in (values, values[::-1]))
    return Range(float(points[max(first - 1, 0)]), float(points[-max(last, 1)])) | Range()


def _share(moves: Sequence[Node], ranges: dict[str, Range], readers: Counter[str]) -> Scales:
    """Gives one quantization to each group of tensors that moves join."""
    groups: dict[str, tuple[str, ...]] = {name: (name,) for name in ranges}
    requantized = set()
    for node in moves:
        value = node.operator.value if isinstance(node.operator, Pad) else 0
        joint = ranges.get(node.output, Range(value, value) | Range())
        for name in node.inputs:
            joint |= ranges[name]
        group = {node.output}
        for name in node.inputs:
            narrow = ranges[name].width * _WIDEST_SHARE < joint.width
            read_elsewhere = any(readers[member] > 1 for member in groups[name])
            if isinstance(node.operator, Concat | Elementwise) and narrow and read_elsewhere:
                requantized.add((name, node.output))
            else:
                group.update(groups[name])
        groups |= dict.fromkeys(group, tuple(group))
        ranges |= dict.fromkeys(group, joint)
    return Scales({name: span.quantization() for name, span in ranges.items()}, requantized)
