"""Chooses the integer weights of each float layer, and puts the layer on the array."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Node
from systolith_model.operators.checks import BFLOAT16, FLOAT32
from systolith_model.quantize.primitives import products
from systolith_model.quantize.primitives.expression import Value
from systolith_model.quantize.primitives.moments import fingerprint
from systolith_model.quantize.primitives.ranges import Quantized
from systolith_model.quantize.primitives.weights import round_weights

FLOAT_LAYERS = (
    ops.Conv2d,
    ops.FullyConnected,
    ops.MatMul,
    ops.TransposeConv2d,
    ops.WeightOnlyFullyConnected,
)
INT4_BLOCK = 64


@dataclass(frozen=True)
class Layers:
    """Float weights get `bits`, or 8 without. Integer ones keep their values if they fit."""

    bits: int | None = None
    narrow: frozenset[str] = frozenset()
    """The names of layers that get 4 bits whatever the others have."""
    covariances: Mapping[Hashable, Array] = field(default_factory=dict)
    """Of the inputs of 4-bit layers, by the fingerprint of their weights."""
    _rounded: dict[Hashable, ops.BlockWeights] = field(default_factory=dict)

    def spell(
        self, node: Node, x: Value, *others: Value, fine: bool, standardized: Quantized | None
    ) -> Value:
        """`standardized` is `x` as int8, if `standardize` gave it."""
        layer, bits = node.operator, 4 if node.name in self.narrow else self.bits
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
            layer = ops.FullyConnected(matrix.T, np.zeros(matrix.shape[1], FLOAT32))
        assert isinstance(layer, ops.Conv2d | ops.FullyConnected | ops.TransposeConv2d)
        dense = isinstance(layer, ops.FullyConnected) or _is_pointwise(layer)
        block = INT4_BLOCK if bits == 4 and dense else None
        weights = self._round(layer.weights, bits or 8, block, standardized is not None)
        bias = np.asarray(layer.bias, FLOAT32 if fine else BFLOAT16).astype(FLOAT32)
        if standardized:
            return products.weigh(standardized, weights, bias)
        if isinstance(layer, ops.FullyConnected) or dense:
            return products.linear(x, weights, bias)
        return products.convolution(x, replace(layer, bias=bias), weights)

    def _round(
        self, weights: Array, bits: int, block: int | None, centered: bool
    ) -> ops.BlockWeights:
        key = (identity := fingerprint(weights)), bits, block, centered
        if key not in self._rounded:
            matrix = weights.reshape(len(weights), -1)
            covariance = self.covariances.get(identity) if bits == 4 else None
            self._rounded[key] = round_weights(matrix, bits, block, covariance, centered=centered)
        return self._rounded[key]


def _is_pointwise(layer: ops.Conv2d | ops.TransposeConv2d) -> bool:
    return layer.kernel == layer.stride == (1, 1) and layer.groups == 1 and not any(layer.padding)
