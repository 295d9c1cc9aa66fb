"""Spells float operators out in the primitives of the array and of the vector unit."""

from dataclasses import replace

import numpy as np

from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.errors import blame
from systolith_model.graph import Graph, Node
from systolith_model.operators.checks import BFLOAT16, FLOAT32
from systolith_model.passes.rewriting import drop_dead_nodes
from systolith_model.quantize.primitives import curves, functions, images, products, statistics
from systolith_model.quantize.primitives.attention import attention_weights
from systolith_model.quantize.primitives.emitter import Emitter
from systolith_model.quantize.primitives.expression import Value, apply, halved
from systolith_model.quantize.primitives.layers import FLOAT_PRODUCTS, Layers
from systolith_model.quantize.primitives.ranges import (
    Quantized,
    quantize_within_one,
    split_factor,
    standardize,
)
from systolith_model.quantize.primitives.uses import Uses

_PLAIN_PRODUCTS = ops.FullyConnected | ops.MatMul


def spell_out(graph: Graph, *, coarse: bool = False, layers: Layers | None = None) -> Graph:
    """The graph with no inexact operator and no float product, but for those left to the host.

    With `coarse`, what a later layer rounds to int8 is computed with about the accuracy of
    bfloat16, and otherwise with nearly that of float32. The file's tensors keep their names.
    """
    explicit = graph.with_explicit_state()
    layers = layers or Layers()
    uses = Uses(explicit, layers.in_float)
    speller = _Speller(explicit, uses, coarse, layers)
    builder = GraphBuilder(graph.name)
    builder.reserve([*graph.tensors, *(node.name for node in graph.nodes)])
    emitter, values, changed = Emitter(builder), dict[str, Value](), False
    for name in explicit.inputs:
        tensor = graph.tensors[name]
        values[name] = emitter.read(
            builder.input(name, tensor.shape, tensor.dtype, tensor.quantization)
        )
    for name, tensor in graph.tensors.items():
        if tensor.data is not None:
            values[name] = emitter.read(builder.constant(name, tensor.data, tensor.quantization))
    for node in uses.in_order():
        operands = [values[name] for name in node.inputs]
        with blame(node=node.name):
            spelled = speller.spell(node, *operands)
        if spelled is None:
            quantization = graph.tensors[node.output].quantization
            values[node.output] = emitter.copy(node, *operands, quantization=quantization)
        else:
            macs = graph.macs(node) or None if node.file_macs is None else node.file_macs
            values[node.output] = emitter.spell(replace(node, file_macs=macs), spelled)
            changed = True
    if not changed:
        return graph
    result = drop_dead_nodes(builder.finish(explicit.outputs))
    result = replace(result, assumptions=graph.assumptions, warnings=graph.warnings)
    return result.with_implicit_state([state.initial for state in graph.states])


class _Speller:
    def __init__(self, graph: Graph, uses: Uses, coarse: bool, layers: Layers) -> None:
        self._uses, self._coarse, self._layers = uses, coarse, layers
        self._has_gates = {"sigmoid", "tanh"} <= {node.operator.kind for node in graph.nodes}
        self._scores = {
            x.output
            for x in graph.nodes
            if isinstance(x.operator, ops.MatMul) and x.name not in layers.in_float
        }
        self._standardized: dict[Value, Quantized] = {}

    def spell(self, node: Node, *operands: Value) -> Value | None:
        """None for a node that stays as it is."""
        uses, x = self._uses, operands[0]
        if uses.is_needless_guard(node):
            return operands[2]
        if node.on_host or x.dtype != FLOAT32 or 0 in x.shape or uses.is_decoding(node):
            return None
        fine = not self._coarse or uses.needs_precision(node)
        if node.name in self._layers.in_float and isinstance(node.operator, _PLAIN_PRODUCTS):
            return products.float_product(node.operator, *operands)
        if isinstance(node.operator, FLOAT_PRODUCTS):
            if isinstance(node.operator, ops.FullyConnected):
                if x in self._standardized:
                    return self._layers.dense(node, self._standardized[x], fine=fine, centered=True)
                if not fine and uses.is_recurrent_step(node):
                    return self._layers.dense(node, quantize_within_one(x), fine=fine)
            return self._layers.spell(node, *operands, fine=fine)
        # Once a step's input is stored, it can be made ready during the step before.
        if not fine and (uses.is_residual(node) or uses.is_step_input(node)):
            return halved(apply(node.operator, *operands))
        if node.inputs[0] in self._scores:
            if scaled := _scaled_scores(apply(node.operator, *operands)):
                return scaled
        return self._approximate(node, *operands, fine=fine)

    def _approximate(self, node: Node, x: Value, *others: Value, fine: bool) -> Value | None:
        match operator := node.operator:
            case ops.Activation("sigmoid" | "tanh" as name) if self._has_gates and not fine:
                return apply(curves.gate_splines()[name], x)
            case ops.Activation("tanh") if self._has_gates:
                return functions.tanh_by_sigmoid(x)
            case ops.Activation(name) if name in functions.SPELLED_ACTIVATIONS:
                return functions.activation(x, operator, fine=fine)
            case ops.Elementwise("pow"):
                return functions.power(x, *others)
            case ops.Elementwise("div") if not fine and others[0].shape != x.shape:
                return x * (1 / others[0])
            case ops.Reduce("sum" | "mean" as function, axes) if axes:
                result = (statistics.total if function == "sum" else statistics.mean)(x, axes)
                return result.reshape(*apply(operator, x).shape)
            case ops.Normalize() if not fine and self._uses.is_weighted_layer_norm(node):
                result, rows = standardize(x, operator.epsilon)
                self._standardized[result] = rows
                return result
            case ops.Normalize():
                return statistics.normalize(x, operator, fine=fine)
            case ops.Affine(scale, offset) if not fine and x in self._standardized:
                centered, factor = x.operands
                return centered * scale.astype(BFLOAT16) * factor + offset.astype(BFLOAT16)
            case ops.Softmax() if self._uses.is_attention(node):
                return attention_weights(x, operator.beta, zeros=self._uses.guard(node) is not None)
            case ops.Softmax():
                return statistics.softmax(x, operator)
            case ops.Gather(axis) if x.shape[axis] == 1 and others[0].data is not None:
                return _repeated(x, axis % x.rank, others[0])
            case ops.ResizeBilinear():
                return images.resize_bilinear(x, operator)
            case ops.MaxPool() if images.can_pool(x, operator):
                return images.max_pool(x, operator)
            case ops.AveragePool() if images.can_pool(x, operator):
                return images.average_pool(x, operator)
            case ops.LocalResponseNorm(size) if size <= images.LONGEST_WINDOW:
                return images.local_response_norm(x, operator)
        return None


def _scaled_scores(value: Value) -> Value | None:
    """A constant factor on a product's result joins the scale of its rows, and costs nothing."""
    last = (value.rank - 1,)
    outer = split_factor(value, last)
    inner = outer and split_factor(outer[0], last)
    return inner[0] * (value.like(inner[1]) * outer[1]) if outer and inner else None


def _repeated(x: Value, axis: int, indices: Value) -> Value | None:
    """Readers expand an axis with a gather, which a broadcast does on the vector unit."""
    assert indices.data is not None
    if indices.rank != 1 or indices.data.any():
        return None
    return x * np.ones((*indices.shape, *[1] * (x.rank - axis - 1)))
