"""Chooses the integer weights of each float layer, and puts the layer on the array."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Node
from systolith_model.operators.checks import BFLOAT16, FLOAT32
from systolith_model.quantize.primitives import products
from systolith_model.quantize.primitives.expression import Value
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
    _rounded: dict[Hashable, ops.BlockWeights] = field(default_factory=dict)

    def spell(self, node: Node, x: Value, *others: Value, fine: bool) -> Value:
        layer, bits = node.operator, 4 if node.name in self.narrow else self.bits
        if isinstance(layer, ops.WeightOnlyFullyConnected):
            weights = layer.weights
            if bits == 4 and weights.bits == 8:
                weights = self._round(weights.real(), 4, min(weights.block, INT4_BLOCK))
            elif bits == 8 and weights.bits == 4:
                weights = replace(weights, bits=8)
            return products.linear(x, weights, layer.bias, factors=True)
        if isinstance(layer, ops.MatMul):
            matrix = others[0].data
            if matrix is None or matrix.ndim != 2:
                return products.matmul(x, *others)
            layer = ops.FullyConnected(matrix.T, np.zeros(matrix.shape[1], FLOAT32))
        assert isinstance(layer, ops.Conv2d | ops.FullyConnected | ops.TransposeConv2d)
        bias = layer.bias if fine else layer.bias.astype(BFLOAT16).astype(FLOAT32)
        if isinstance(layer, ops.FullyConnected) or _is_pointwise(layer):
            block = INT4_BLOCK if bits == 4 else None
            return products.linear(x, self._round(layer.weights, bits or 8, block), bias)
        weights = self._round(layer.weights, bits or 8, None)
        return products.convolution(x, replace(layer, bias=bias), weights)

    def _round(self, weights: Array, bits: int, block: int | None) -> ops.BlockWeights:
        """Once for all the layers with these weights, as the steps of a recurrence are."""
        matrix = np.ascontiguousarray(weights.reshape(len(weights), -1))
        key = hashlib.sha1(matrix.data, usedforsecurity=False).digest(), matrix.shape, bits, block
        if key not in self._rounded:
            self._rounded[key] = round_weights(matrix, bits, block)
        return self._rounded[key]


def _is_pointwise(layer: ops.Conv2d | ops.TransposeConv2d) -> bool:
    return layer.kernel == layer.stride == (1, 1) and layer.groups == 1 and not any(layer.padding)
