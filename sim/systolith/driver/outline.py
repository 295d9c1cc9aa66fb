"""A graph as a report lists it: host steps and accelerator layers, in the order that they run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from systolith.driver.lower import lower
from systolith.driver.lower.kernels import Layer, MatMul
from systolith.driver.program import LayerSummary, Program, Segment
from systolith_model.graph import Graph, Node, TensorType
from systolith_model.operators import BlockWeights, IntMatMul

Types = Mapping[str, TensorType]
Row = tuple[LayerSummary, bool]
"""A layer or a step, and whether the accelerator runs it."""


def outline(graph: Graph, program: Program | None = None) -> Iterator[Row]:
    """Without a program the rows are the same, but say nothing of their schedules."""
    types = {name: tensor.type for name, tensor in graph.tensors.items()}
    for step in (program or lower(graph)).steps:
        if isinstance(step, Node):
            yield summarize_node(step, types), False
            continue
        if isinstance(step, Segment):
            packed = [(late.layer, late.tensor) for late in step.late_weights]
            layers = list(step.layers)
        else:
            firsts = ((layer.node.name, layer.kernels[0]) for layer in step.layers)
            packed = [(name, first.tensor) for name, first in firsts if isinstance(first, MatMul)]
            layers = [summarize_layer(layer, types, "") for layer in step.layers]
        for layer, tensor in packed:
            name, shape = f"{layer}:pack", types[tensor].shape
            yield LayerSummary(name, "pack_weights", (), name, shape, shape), False
        yield from ((layer, True) for layer in layers)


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


def summarize_layer(layer: Layer, types: Types, tiling: str) -> LayerSummary:
    summary, kernel = summarize_node(layer.node, types), layer.kernels[0]
    return replace(
        summary,
        fused=tuple(dict.fromkeys(name for name in layer.fused if name != summary.name)),
        output=layer.output,
        output_shape=types[layer.output].shape,
        kernel=kernel.geometry.taps,
        weight_bits=(8 if kernel.int8 else 4) if summary.executed_macs else None,
        tiling=tiling,
    )
