"""Chooses 4 or 8 bits for each layer: the fewest cycles within an error budget."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from systolith_model.execute import execute
from systolith_model.graph import Array, Graph, Node
from systolith_model.operators import ArgMax, IntSoftmax, Softmax
from systolith_model.quantize.int4 import QUICK, Effort
from systolith_model.quantize.measure import real_values
from systolith_model.quantize.samples import Samples, chunks, count_runs, graph_macs, select
from systolith_model.quantize.widths import install, narrow, wide_layers

LayerCycles = Callable[[Graph], Mapping[str, int]]

_HELD_OUT = 4
"""One calibration run in this many judges the result, and takes no part in fitting it."""
_PROBE_MACS = 2e11
_NOISE_FLOOR = 0.9


class Judge:
    """Compares a graph's scores with the int8 graph's, before any softmax or argmax hides them."""

    def __init__(self, graph: Graph, samples: Samples, scores_of: Graph | None = None) -> None:
        """`scores_of` is the graph as it was before its softmax was spelled out."""
        self._samples = samples
        self._names = [_scores_behind(scores_of or graph, name) for name in graph.outputs]
        self._expected = self._scores(graph)

    def error(self, graph: Graph) -> float:
        """The worst output's root-mean-square error, over its standard deviation."""
        return max(
            math.sqrt(np.mean((actual - expected) ** 2) / max(expected.var(), 1e-30))
            for actual, expected in zip(self._scores(graph), self._expected, strict=True)
        )

    def _scores(self, graph: Graph) -> list[Array]:
        runs = [execute(graph, chunk, self._names) for chunk in chunks(graph, self._samples)]
        stacks = {name: np.concatenate([run[name].ravel() for run in runs]) for name in self._names}
        return [real_values(graph.tensors[name], stacks[name]).astype(float) for name in stacks]


def _scores_behind(graph: Graph, output: str) -> str:
    """The input of the softmax or argmax that the output comes from, or else the output."""
    scores = name = output
    for node in reversed(graph.nodes):
        if node.output != name:
            continue
        if len(node.inputs) > 1 or graph.macs(node):
            break
        name = node.inputs[0]
        if isinstance(node.operator, Softmax | IntSoftmax | ArgMax):
            scores = name
    return scores


def choose_widths(
    graph: Graph,
    candidates: Collection[Node],
    samples: Samples,
    *,
    effort: Effort | None,
    budget: float,
    layer_cycles: LayerCycles | None,
    seed: int,
) -> Graph:
    """Ranks the layers by error for each cycle saved, and narrows as many as the budget allows.

    Without an `effort`, the samples only judge, and the weights are rounded blind.
    """
    runs = count_runs(graph, samples)
    held = max(runs // _HELD_OUT, 1)
    order = np.random.default_rng(abs(seed)).permutation(runs)
    judging = select(graph, samples, order[:held])
    fitting = select(graph, samples, order[held:])
    judge = Judge(graph, judging)
    everything = narrow(graph, candidates, fitting, effort and QUICK, seed)
    savings = _savings(graph, install(graph, everything), layer_cycles)
    layers = [node for node in everything if savings[node] > 0]

    probes = max(int(_PROBE_MACS / max(graph_macs(graph) * len(layers), 1)), 1)
    probe = Judge(graph, select(graph, judging, slice(probes)))
    harm = {node: probe.error(install(graph, {node: everything[node]})) ** 2 for node in layers}
    # Any change at all makes the activations round differently, and that part does not add up.
    floor = _NOISE_FLOOR * min(harm.values(), default=0)
    layers.sort(key=lambda node: (harm[node] - floor) / savings[node])

    def narrowed(count: int) -> Graph:
        return install(graph, narrow(graph, layers[:count], fitting, effort, seed))

    return most_within(narrowed, len(layers), judge, budget=budget, of=len(everything))


def most_within(
    narrowed: Callable[[int], Graph], most: int, judge: Judge, *, budget: float, of: int
) -> Graph:
    """The graph with the largest count of narrowed layers, up to `most`, that meets the budget."""

    @cache
    def attempt(count: int) -> tuple[Graph, float]:
        candidate = narrowed(count)
        return candidate, judge.error(candidate)

    good, bad = 0, most + 1
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if attempt(middle)[1] <= budget else (good, middle)
    result, error = attempt(good)
    note = (
        f"{good} of {of} int8 layers were given 4-bit weights, for an error of "
        f"{error:.3f} against a budget of {budget:g}"
    )
    return replace(result, assumptions=(*result.assumptions, note))


def _savings(wide: Graph, narrowed: Graph, layer_cycles: LayerCycles | None) -> dict[Node, int]:
    if layer_cycles is None:
        return {node: wide.macs(node) for node in wide_layers(wide)}
    before, after = layer_cycles(wide), layer_cycles(narrowed)
    return {node: before.get(node.name, 0) - after.get(node.name, 0) for node in wide_layers(wide)}
