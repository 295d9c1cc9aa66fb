"""Quantizes a float graph without calibration: each product finds its scales as it runs."""

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import cache

from systolith_model import operators as ops
from systolith_model.graph import Array, Graph, Node
from systolith_model.passes.float_folding import FloatLayer
from systolith_model.passes.rewriting import Context, apply_rule
from systolith_model.quantize.mixed import Judge, LayerCycles, most_within
from systolith_model.quantize.primitives import spell_out
from systolith_model.quantize.primitives.layers import Layers
from systolith_model.quantize.primitives.moments import measure_moments, random_runs
from systolith_model.quantize.primitives.uses import is_layer_norm
from systolith_model.quantize.samples import Samples, chunks


def needs_run_time_scales(graph: Graph, *, calibrated: bool) -> bool:
    """Whether a folded float graph has attention, recurrence, normalization or weights in blocks.

    With calibration data, normalization alone does not count in a convolutional network.
    """
    operators = [node.operator for node in graph.nodes]
    if any(isinstance(x, ops.MatMul | ops.WeightOnlyFullyConnected) for x in operators):
        return True
    if calibrated and any(isinstance(x, ops.Conv2d) for x in operators):
        return _is_recurrent(graph)
    return any(isinstance(x, ops.Normalize) for x in operators) or _is_recurrent(graph)


def _is_recurrent(graph: Graph) -> bool:
    """One matrix serves several steps in turn, or the graph is one step with its gates."""
    depths: dict[str, int] = {}
    steps: set[tuple[bytes, int]] = set()
    for node in graph.nodes:
        depth = depths[node.output] = 1 + max(depths.get(name, 0) for name in node.inputs)
        if isinstance(node.operator, ops.FullyConnected):
            steps.add((node.operator.weights[0].tobytes(), depth))
    if max(Counter(row for row, _ in steps).values(), default=0) > 2:
        return True
    kinds = {node.output: node.operator.kind for node in graph.nodes}
    products = (node.inputs for node in graph.nodes if node.operator.kind == "mul")
    gated = any(kinds.get(name) == "tanh" for pair in products for name in pair)
    return bool(steps) and gated and "sigmoid" in kinds.values()


def with_run_time_scales(
    graph: Graph, bits: int | None, calibration: Samples | None = None, seed: int = 0
) -> Graph:
    """Without `bits`, integer weights keep their width. Float ones get 8 beside them, or else 4.

    4-bit weights are rounded to suit the `calibration` samples, or else seeded random inputs.
    """
    graph = _fold_norms(graph)
    is_quantized = any(isinstance(x.operator, ops.WeightOnlyFullyConnected) for x in graph.nodes)
    narrow = frozenset(() if bits or is_quantized else (node.name for node in _weighted(graph)))
    covariances = _covariances(graph, calibration, seed) if bits == 4 or narrow else {}
    return spell_out(graph, coarse=True, layers=Layers(bits, narrow, covariances))


def with_chosen_widths(
    graph: Graph, samples: Samples, *, budget: float, layer_cycles: LayerCycles | None, seed: int
) -> Graph:
    """4 bits for as many layers as the budget allows, starting with those that save the most.

    The samples only judge the result.
    """
    graph = _fold_norms(graph)
    layers = Layers(covariances=_covariances(graph, None, seed))

    @cache
    def narrowed(names: frozenset[str]) -> Graph:
        return spell_out(graph, coarse=True, layers=replace(layers, narrow=names))

    candidates = _weighted(graph)
    wide, savings = narrowed(frozenset()), {node.name: graph.macs(node) for node in candidates}
    if layer_cycles:
        before, after = layer_cycles(wide), layer_cycles(narrowed(frozenset(savings)))
        savings = {name: before.get(name, 0) - after.get(name, 0) for name in savings}
    names = sorted((name for name in savings if savings[name] > 0), key=lambda x: -savings[x])
    return most_within(
        lambda count: narrowed(frozenset(names[:count])),
        len(names),
        Judge(wide, samples, scores_of=graph),
        budget=budget,
        of=len(candidates),
    )


def _covariances(graph: Graph, samples: Samples | None, seed: int) -> dict[Hashable, Array]:
    """Random inputs are trusted less than real ones."""
    runs, damping = (chunks(graph, samples), 0.05) if samples else (random_runs(graph, seed), 0.5)
    moments = measure_moments(graph, runs)
    return {key: moments.pop(key).damped(damping) for key in list(moments)}


def _weighted(graph: Graph) -> Collection[Node]:
    return [x for x in graph.nodes if isinstance(x.operator, FloatLayer) and not x.on_host]


def _fold_norms(graph: Graph) -> Graph:
    return apply_rule(graph, _fold_norm)


def _fold_norm(context: Context, node: Node) -> list[Node] | None:
    """A layer normalization's scale and offset join the weights of every layer that reads it."""
    layer, found = node.operator, context.source(node.inputs[0], ops.Affine)
    if not (isinstance(layer, ops.FullyConnected) and found) or node.on_host or found[0].on_host:
        return None
    earlier, affine = found
    norm = context.producer(earlier.inputs[0])
    if not (norm and is_layer_norm(context.graph, norm)):
        return None
    joined = ops.FullyConnected(layer.weights * affine.scale, layer.execute(affine.offset))
    return [replace(node, operator=joined, inputs=earlier.inputs)]
