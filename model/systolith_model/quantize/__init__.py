"""Post-training quantization: float graphs to int8 activations, and weights to 4 or 8 bits."""

import difflib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from systolith_model.errors import InputError, require
from systolith_model.graph import Array, Graph, Node
from systolith_model.operators import IntLayer, IntMatMul, Quantize
from systolith_model.operators.checks import FLOAT32
from systolith_model.passes import lower
from systolith_model.passes.float_folding import fold_float
from systolith_model.passes.upsampling import split_upsampled_convolutions
from systolith_model.quantize.convert import to_int8
from systolith_model.quantize.int4 import QUICK, THOROUGH, Effort
from systolith_model.quantize.measure import layer_errors, predict, top1
from systolith_model.quantize.mixed import LayerCycles, choose_widths
from systolith_model.quantize.primitives import spell_out
from systolith_model.quantize.primitives.layers import FLOAT_PRODUCTS, Layers, stays_in_float
from systolith_model.quantize.run_time import (
    needs_run_time_scales,
    with_chosen_widths,
    with_run_time_scales,
)
from systolith_model.quantize.samples import Samples, conform, count_runs, largest_tensor, select
from systolith_model.quantize.widths import install, narrow, wide_layers, widen

__all__ = [
    "DEFAULT_ERROR_BUDGET",
    "is_float",
    "layer_errors",
    "predict",
    "quantize",
    "spell_floats",
    "top1",
]

WeightBits = Literal[4, 8, "auto"] | None

DEFAULT_ERROR_BUDGET = 0.12

_STACK_ELEMENTS = 2**28
"""Fitting int4 weights holds a tensor for all its samples at once."""


def is_float(graph: Graph) -> bool:
    """Whether the graph carries no quantized arithmetic of its own."""
    return not any(
        isinstance(node.operator, IntLayer | IntMatMul | Quantize)
        or graph.tensors[node.output].quantization
        for node in graph.nodes
    )


def quantize(
    graph: Graph,
    *,
    weight_bits: WeightBits = None,
    calibration: Mapping[str, Array] | None = None,
    inputs: Mapping[str, Array],
    seed: int = 0,
    error_budget: float | None = None,
    layer_cycles: LayerCycles | None = None,
    rewrite: bool = True,
    keep_float: Collection[str] = (),
    savable: bool = False,
) -> Graph:
    """The graph for the hardware, with what was assumed and what may go wrong added to its lists.

    `weight_bits` defaults to the graph's own, and to 4 for a float graph. `calibration` holds
    samples along the first axis; without it, the ranges of a float graph come from `inputs`,
    unless it is one that finds them at run time.
    For "auto", `error_budget` bounds the outputs' root-mean-square difference from those with int8
    weights, as a share of their standard deviation, and `layer_cycles` gives an integer graph's
    cycles by node name. `rewrite` splits 3x3 convolutions that follow a 2x nearest resize.
    `keep_float` names nodes that stay as the file has them, with all that is folded into them.
    A `savable` graph keeps the float operators that TFLite has, and still needs `spell_floats`.
    """
    budget = DEFAULT_ERROR_BUDGET if error_budget is None else error_budget
    require(weight_bits in (4, 8, "auto", None), f"weights cannot have {weight_bits!r} bits")
    require(0 <= budget < math.inf, f"the error budget {budget} must be finite and not negative")
    samples: Samples | None = None
    if calibration is not None:
        samples, _ = conform(graph, calibration, "calibration data")
    _check_names(graph, keep_float)
    request = _Request(weight_bits, samples, inputs, seed, budget, layer_cycles, keep_float)
    if not is_float(graph):
        integer = _from_integers(graph, request)
    elif not _has_layers(folded := fold_float(graph), keep_float):
        integer = _note_kept(graph, _named(folded, keep_float))
        integer = _warn(integer, _UNUSED) if samples else integer
    elif needs_run_time_scales(folded, calibrated=samples is not None):
        require(not savable, _NOT_SAVABLE)
        return _at_run_time(folded, request)
    else:
        integer = _calibrated(folded, request, rewrite, savable)
    integer = _leave_on_host(integer, keep_float)
    return integer if savable else spell_floats(integer, graph, weight_bits)


def spell_floats(integer: Graph, source: Graph, weight_bits: WeightBits = None) -> Graph:
    """What is still float in the quantized form of `source`, in the hardware's primitives."""
    products = [
        x for x in integer.nodes if isinstance(x.operator, FLOAT_PRODUCTS) and not x.on_host
    ]
    small = frozenset(x.name for x in products if weight_bits != 4 and stays_in_float(integer, x))
    names = [node.name for node in products if node.name not in small]
    if names:
        more = f" and {len(names) - 1} more" if names[1:] else ""
        note = "the products that the file leaves in float are quantized at run time"
        integer = _assume(integer, f"{note}: {names[0]!r}{more}")
    coarse = is_float(source) and not is_float(integer)
    layers = Layers(4 if weight_bits == 4 else None, in_float=small)
    return spell_out(integer, coarse=coarse, layers=layers)


@dataclass(frozen=True)
class _Request:
    weight_bits: WeightBits
    calibration: Samples | None
    inputs: Samples
    seed: int
    budget: float
    layer_cycles: LayerCycles | None
    keep_float: Collection[str]


def _has_layers(graph: Graph, keep_float: Collection[str]) -> bool:
    kept = _named(graph, keep_float)
    return any(isinstance(x.operator, FLOAT_PRODUCTS) and x not in kept for x in graph.nodes)


def _at_run_time(graph: Graph, request: _Request) -> Graph:
    graph = _note_kept(graph, _named(graph, request.keep_float))
    graph = _assume(_leave_on_host(graph, request.keep_float), _AT_RUN_TIME)
    if request.weight_bits == "auto":
        samples = request.calibration or request.inputs
        return with_chosen_widths(
            graph,
            samples,
            budget=request.budget,
            layer_cycles=request.layer_cycles,
            seed=request.seed,
        )
    if request.calibration and request.weight_bits == 8:
        graph = _warn(graph, _NEEDLESS)
    return with_run_time_scales(graph, request.weight_bits, request.calibration, request.seed)


def _calibrated(graph: Graph, request: _Request, rewrite: bool, savable: bool) -> Graph:
    samples, kept = request.calibration, _named(graph, request.keep_float)
    graph = split_upsampled_convolutions(graph, kept) if rewrite else graph
    source = "the calibration data" if samples else "this run's input alone"
    integer = _assume(
        to_int8(
            _note_kept(graph, kept),
            samples or request.inputs,
            _named(graph, request.keep_float),
            savable=savable,
        ),
        f"the float graph is quantized to int8 activations, calibrated on {source}",
    )
    # Its ranges suit only this input already. An integer graph is not tied to one, since
    # weights fitted to a seeded input do far worse on real ones than weights rounded blind.
    request = replace(request, weight_bits=request.weight_bits or 4)
    return _with_widths(integer, request, THOROUGH if samples else QUICK)


def _from_integers(graph: Graph, request: _Request) -> Graph:
    if any(isinstance(node.operator, IntLayer) for node in _named(graph, request.keep_float)):
        graph = _warn(graph, _ALREADY_QUANTIZED)
    if not request.weight_bits or not any(isinstance(x.operator, IntLayer) for x in graph.nodes):
        return _warn(graph, _UNUSED) if request.calibration else graph
    return _with_widths(graph, request, THOROUGH if request.calibration else None)


def _with_widths(graph: Graph, request: _Request, effort: Effort | None) -> Graph:
    if request.weight_bits == 8:
        return widen(graph)
    graph = lower(graph, savable=True)
    spared = _named(graph, request.keep_float)
    layers = [node for node in wide_layers(graph) if node not in spared]
    if not layers:
        return graph
    if request.calibration:
        graph, samples = _within_memory(graph, request.calibration)
    else:
        graph, samples = _warn(graph, _UNCALIBRATED), request.inputs
    if request.weight_bits == 4:
        return install(graph, narrow(graph, layers, samples, effort, request.seed))
    return choose_widths(
        graph,
        layers,
        samples,
        effort=effort,
        budget=request.budget,
        layer_cycles=request.layer_cycles,
        seed=request.seed,
    )


_AT_RUN_TIME = (
    "the float graph is quantized without calibration: the inputs of each product become int8 at "
    "run time, and the rest stays in float"
)
_NEEDLESS = "the calibration data is not used, since this graph finds its ranges at run time"
_NOT_SAVABLE = (
    "--save-tflite: a float graph with attention, normalization or recurrence finds its scales at "
    "run time, which an int8 .tflite file cannot express"
)
_ALREADY_QUANTIZED = (
    "--keep-float names a layer that the file has quantized already; it keeps the file's weights"
)
_NODES_LISTED = 6
_UNUSED = "the calibration data is not used, since nothing in the graph is quantized anew"
_UNCALIBRATED = (
    "int4 weights are chosen without calibration data, which can cost much accuracy on other "
    "inputs; give --calibration, or --weight-bits 8"
)


def _check_names(graph: Graph, names: Collection[str]) -> None:
    known = [name for node in graph.nodes for name in (node.name, *node.fused)]
    for name in names:
        if name not in known:
            layers = [node.name for node in graph.nodes if graph.macs(node)]
            close = difflib.get_close_matches(name, known) or (layers or known)[:3]
            hint = f"; try {', '.join(map(repr, close))}" if close else ""
            raise InputError(f"--keep-float: the graph has no node {name!r}{hint}")


def _named(graph: Graph, names: Collection[str]) -> list[Node]:
    """With those that a reader split off, which it calls `NAME/PART` or `NAME:PART`."""
    parts = tuple(name + separator for name in names for separator in "/:")

    def is_named(node: Node) -> bool:
        return node.name.startswith(parts) or any(x in names for x in (node.name, *node.fused))

    return list(filter(is_named, graph.nodes)) if names else []


def _note_kept(graph: Graph, kept: Sequence[Node]) -> Graph:
    names = ", ".join(repr(node.name) for node in kept[:_NODES_LISTED])
    if len(kept) > _NODES_LISTED:
        names += f" and {len(kept) - _NODES_LISTED} more"
    return _assume(graph, f"--keep-float leaves on the host, in float: {names}") if kept else graph


def _leave_on_host(graph: Graph, keep_float: Collection[str]) -> Graph:
    kept = {
        node
        for node in _named(graph, keep_float)
        if graph.tensors[node.output].dtype == graph.tensors[node.inputs[0]].dtype == FLOAT32
    }
    nodes = tuple(replace(node, on_host=True) if node in kept else node for node in graph.nodes)
    return replace(graph, nodes=nodes) if kept else graph


def _within_memory(graph: Graph, samples: Samples) -> tuple[Graph, Samples]:
    stride = -(-count_runs(graph, samples) * largest_tensor(graph) // _STACK_ELEMENTS)
    if stride == 1:
        return graph, samples
    note = f"int4 weights are fitted to one calibration sample in {stride}, to bound memory"
    return _assume(graph, note), select(graph, samples, slice(None, None, stride))


def _assume(graph: Graph, text: str) -> Graph:
    return replace(graph, assumptions=(*graph.assumptions, text))


def _warn(graph: Graph, text: str) -> Graph:
    return replace(graph, warnings=(*graph.warnings, text))
