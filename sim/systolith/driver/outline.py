"""A graph as a report lists it: host steps and accelerator layers, in the order that they run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod

from systolith.driver.lower import Lowered, lower
from systolith.driver.lower.kernels import Layer
from systolith.driver.lower.vector.layers import VectorLayer
from systolith.driver.program import LayerSummary, Program, Segment
from systolith_model.graph import Graph, Node, TensorType
from systolith_model.operators import BlockWeights, IntMatMul

Types = Mapping[str, TensorType]
Row = tuple[LayerSummary, bool]
"""A layer or a step, and whether the accelerator runs it."""


def outline(graph: Graph, program: Program | None = None) -> Iterator[Row]:
    """Without a program the rows are the same, but say nothing of their schedules."""
    whole = program or lower(graph)
    types: Types = {name: tensor.type for name, tensor in graph.tensors.items()}
    types = whole.types if isinstance(whole, Lowered) else types
    for step in whole.steps:
        if isinstance(step, Node):
            yield summarize_node(step, types), False
        elif isinstance(step, Segment):
            yield from ((layer, True) for layer in step.layers)
        else:
            yield from ((summarize_layer(layer, types, ""), True) for layer in step.layers)


def summarize_node(node: Node, types: Types) -> LayerSummary:
    operator, operands = node.operator, [types[name] for name in node.inputs]
    macs = operator.macs(types[node.output], *operands)
    bits, kernel = 8 if isinstance(operator, IntMatMul) else None, (1, 1)
    if isinstance(weights := getattr(operator, "weights", None), BlockWeights):
        bits = weights.bits
    elif weights is not None:
        kernel = weights.shape[1:3] if weights.ndim == 4 else kernel
        bits = getattr(operator, "weight_bits", 8 * weights.itemsize)
    return LayerSummary(
        name=node.name,
        op=operator.kind,
        fused=node.fused,
        output=node.output,
        input_shape=operands[0].shape if operands else (),
        output_shape=types[node.output].shape,
        kernel=getattr(operator, "kernel", kernel),
        weight_bits=bits,
        macs=macs if node.file_macs is None else node.file_macs,
        executed_macs=macs,
    )


def summarize_layer(layer: Layer | VectorLayer, types: Types, tiling: str) -> LayerSummary:
    fused = tuple(name for name in layer.fused if name != layer.name)
    if isinstance(layer, VectorLayer):
        sources = [types[name].shape for view in layer.views for name in view.sources]
        shapes = (max(sources, key=prod, default=()), types[layer.output].shape)
        return LayerSummary(layer.name, layer.kind, fused, layer.output, *shapes, tiling=tiling)
    summary, kernel = summarize_node(layer.node, types), layer.kernels[0]
    return replace(
        summary,
        fused=fused,
        output=layer.output,
        output_shape=types[layer.output].shape,
        kernel=kernel.geometry.taps,
        weight_bits=(8 if kernel.int8 else 4) if summary.executed_macs else None,
        tiling=tiling,
    )
