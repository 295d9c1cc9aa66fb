"""Chooses the integer weights of each float layer, and puts the layer on the array."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from systolith_model import operators as ops
from systolith_model.graph import Array, Graph, Node
from systolith_model.operators.checks import BFLOAT16, FLOAT32
from systolith_model.quantize.primitives import products
from systolith_model.quantize.primitives.expression import Value
from systolith_model.quantize.primitives.moments import fingerprint
from systolith_model.quantize.primitives.ranges import Quantized
from systolith_model.quantize.primitives.weights import round_weights

FLOAT_PRODUCTS = (
    ops.Conv2d,
    ops.FullyConnected,
    ops.MatMul,
    ops.TransposeConv2d,
    ops.WeightOnlyFullyConnected,
)
INT4_BLOCK = 64
MOST_FLOAT_MACS = 2**18
"""A product that a quantized file leaves in float stays so if it is no larger than this."""


@dataclass(frozen=True)
class Layers:
    """Float weights get `bits`, or 8 without. Integer ones keep their values if they fit."""

    bits: int | None = None
    narrow: frozenset[str] = frozenset()
    """The names of layers that get 4 bits whatever the others have."""
    covariances: Mapping[Hashable, Array] = field(default_factory=dict)
    """Of the inputs of 4-bit layers, by the fingerprint of their weights."""
    in_float: frozenset[str] = frozenset()
    """The names of products that are not quantized, and run on the vector unit."""
    _rounded: dict[Hashable, ops.BlockWeights] = field(default_factory=dict)

    def spell(self, node: Node, x: Value, *others: Value, fine: bool) -> Value:
        """Any of `FLOAT_PRODUCTS`. Unless it is `fine`, the bias is rounded to bfloat16."""
        layer, bits = node.operator, self._bits(node)
        if isinstance(layer, ops.WeightOnlyFullyConnected):
            weights = layer.weights
            if bits == 4 and weights.bits == 8:
                weights = round_weights(weights.real(), 4, min(weights.block, INT4_BLOCK))
            elif bits == 8 and weights.bits == 4:
                weights = replace(weights, bits=8)
            return products.linear(x, weights, layer.bias, factors=True)
        if isinstance(layer, ops.MatMul):
            matrix = others[0].data
            if matrix is None or matrix.ndim != 2:
                return products.matmul(x, *others)
            return products.linear(x, self._round(matrix.T, bits))
        assert isinstance(layer, ops.Conv2d | ops.FullyConnected | ops.TransposeConv2d)
        bias = _bias(layer.bias, fine)
        if isinstance(layer, ops.FullyConnected) or _is_pointwise(layer):
            return products.linear(x, self._round(layer.weights, bits), bias)
        weights = round_weights(layer.weights.reshape(len(bias), -1), bits or 8)
        return products.convolution(x, replace(layer, bias=bias), weights)

    def dense(self, node: Node, rows: Quantized, *, fine: bool, centered: bool = False) -> Value:
        """A `FullyConnected` whose input is quantized already: if `centered`, by `standardize`."""
        layer = node.operator
        assert isinstance(layer, ops.FullyConnected)
        weights = self._round(layer.weights, self._bits(node), centered=centered)
        return products.weigh(rows, weights, _bias(layer.bias, fine))

    def _bits(self, node: Node) -> int | None:
        return 4 if node.name in self.narrow else self.bits

    def _round(self, weights: Array, bits: int | None, centered: bool = False) -> ops.BlockWeights:
        key = (identity := fingerprint(weights)), bits == 4, centered
        if key not in self._rounded:
            form = (4, INT4_BLOCK, self.covariances.get(identity)) if bits == 4 else (8, None, None)
            matrix = weights.reshape(len(weights), -1)
            self._rounded[key] = round_weights(matrix, *form, centered=centered)
        return self._rounded[key]


def stays_in_float(graph: Graph, node: Node) -> bool:
    is_product = isinstance(node.operator, ops.FullyConnected | ops.MatMul)
    return is_product and graph.macs(node) <= MOST_FLOAT_MACS


def _bias(bias: Array, fine: bool) -> Array:
    return bias if fine else bias.astype(BFLOAT16).astype(FLOAT32)


def _is_pointwise(layer: ops.Conv2d | ops.TransposeConv2d) -> bool:
    return layer.kernel == layer.stride == (1, 1) and layer.groups == 1 and not any(layer.padding)
