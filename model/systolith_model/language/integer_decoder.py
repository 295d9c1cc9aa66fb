"""The decoder in the primitives of the array and of the vector unit."""

from collections.abc import Callable
from functools import cache

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Node, Operator
from systolith_model.language.decoder import FloatDecoder
from systolith_model.operators.checks import BFLOAT16, FLOAT32, INT8
from systolith_model.quantize.primitives import functions, products, statistics
from systolith_model.quantize.primitives.curves import fit
from systolith_model.quantize.primitives.expression import Axes, Value, apply, halved
from systolith_model.quantize.primitives.ranges import Quantized, split_factor

LONGEST_CONTEXT = 2**17 - 1
_LARGEST_POWER = 2**14 - 64
"""What a row's largest score becomes: a bfloat16, of which `LONGEST_CONTEXT` fit int32."""
_LAST_EXPONENT = -10.5
"""Below this, a power is 0."""
_FEW_ROWS = 16
"""With fewer rows of queries, it is quicker to make them the weights, and to stream the cache."""


@cache
def _power() -> ops.Spline:
    """Its segments reach past 0, so that the largest score does not fall on the asymptote."""
    return fit("exp", lambda x: _LARGEST_POWER * np.exp(x.clip(max=1)), _LAST_EXPONENT, 0.05, 1)


class IntegerDecoder(FloatDecoder):
    """A matrix takes int8 inputs with a scale for each block. Queries, keys and values are int8
    with a scale for each token and head. A token's values do not depend on its batch or window."""

    _INPUT_TYPE = BFLOAT16

    def _attend(self, name: str, heads: Callable[[str], Value], mask: Value) -> Value:
        """The vector unit rounds the queries, the keys and the values, each while the array
        makes the next product. The cache is laid out so that both products sum along rows."""
        asked = _by_head(heads("q"))
        queries = self._eager(f"{name}.queries", "rope", self._grouped(asked.values))
        own = _by_head(heads("k"))
        keys = self._with_past(f"{name}.keys", own.values)
        key_scales = self._scales(f"{name}.keys", own)
        own = _by_head(heads("v"))
        values = self._with_past(f"{name}.values", own.values.transpose(1, 2, 0), -1)
        value_scales = self._scales(f"{name}.values", own)

        sums = _products(queries, keys.transpose(1, 0, 2))
        row_scales = self._grouped(asked.scale * (asked.gain * self._size.head_width**-0.5))
        scores = sums.cast(FLOAT32) * key_scales * row_scales + mask
        scores = self._named(f"{name}.scores", "softmax", scores)
        powers = halved(apply(_power(), scores - scores.reduce("max", [-1])))
        totals = powers.rounded().reduce("sum", [-1]).cast(FLOAT32)
        totals = self._named(f"{name}.softmax", "softmax", totals)

        # The values' scales vary along the sum, so they join the other factor.
        shares = _rounded(powers * value_scales, (3,))
        row_scales = shares.scale * shares.gain / totals
        mixed = _products(shares.values, values).cast(FLOAT32) * row_scales
        return self._named(f"{name}.mix", "softmax", mixed)

    def _scales(self, name: str, x: Quantized) -> Value:
        """With those of the past, as [heads, 1, 1, positions]."""
        own = (x.scale * x.gain).transpose(1, 2, 0).cast(BFLOAT16)
        scales = self._with_past(f"{name}.scales", own, -1)
        return scales.reshape(scales.shape[0], 1, 1, scales.shape[2]).cast(FLOAT32)

    def _rotated(self, name: str, x: Value) -> Value:
        x, factor = _factored(x)
        return super()._rotated(name, halved(x)) * factor

    def _product(self, x: Value, layer: Operator) -> Value:
        assert isinstance(layer, ops.WeightOnlyFullyConnected)
        return products.linear(x, layer.weights, layer.bias, factors=True)

    def _normalize(self, name: str, x: Value, operator: ops.Normalize, gains: Array) -> Value:
        """Only the sums need the factor, so for one token it is found while the array works."""
        x, factor = _factored(statistics.normalize(x, operator, fine=False))
        if x.shape[0] == 1:
            return self._named(name, operator.kind, x * gains) * factor
        return self._named(name, operator.kind, x * gains * factor)

    def _silu(self, name: str, x: Value) -> Value:
        """For one token, the array leaves the vector unit time for it beside the next matrix."""
        x = functions.activation(x, ops.Activation("silu"), fine=False)
        return (self._eager if x.shape[0] == 1 else self._named)(name, "silu", x)

    def _gated(self, gate: Value, up: Value) -> Value:
        up, factor = _factored(up)
        return gate * up * factor

    def _kept(self, x: Value) -> Value:
        return halved(x)

    def _eager(self, name: str, kind: str, x: Value) -> Value:
        """Has it computed beside the array's next layer, and not only where it is needed."""
        x = self._named(source := f"{name}/value", kind, x)
        node = Node(name, ops.Reshape(x.shape), (source,), name, part_of=kind, eager=True)
        return self._emitter.copy(node, x, quantization=None)


def _factored(x: Value) -> tuple[Value, Value | float]:
    """`x` as a tensor times a factor for each row. Applied last, that factor only joins a scale."""
    if isinstance(x.operator, ops.Reshape) and x.operands[0].rank == 2:
        source, factor = _factored(x.operands[0])
        if isinstance(factor, Value):
            return source.reshape(*x.shape), factor.reshape(x.shape[0], 1, 1)
    return split_factor(x, (x.rank - 1,)) or (x, 1.0)


def _rounded(x: Value, axes: Axes) -> Quantized:
    x = halved(x)
    peak = statistics.largest(x, axes)
    return Quantized((x * (functions.rough_reciprocal(peak) * 127)).rounded(INT8), peak, 1 / 127)


def _by_head(x: Value) -> Quantized:
    """A rotation finds the peaks of its halves as it goes, if they keep their shape."""
    source, factor = _factored(x)
    if isinstance(source.operator, ops.Reshape) and source.operands[0].rank == 4:
        source = source.operands[0]
    own = _rounded(source, tuple(range(2, source.rank)))
    scale = own.scale.reshape(*x.shape[:2], 1) * factor
    return Quantized(own.values.reshape(*x.shape), scale, own.gain)


def _products(rows: Value, others: Value) -> Value:
    """Of each row of int8 [heads, query heads, tokens, n] with each of [heads, m, n]."""
    heads, count, tokens, depth = rows.shape
    rows = rows.reshape(heads, count * tokens, depth)
    if count * tokens < _FEW_ROWS:
        sums = apply(ops.IntMatMul(), others, rows.transpose(0, 2, 1)).transpose(0, 2, 1)
    else:
        sums = apply(ops.IntMatMul(), rows, others.transpose(0, 2, 1))
    return sums.reshape(heads, count, tokens, others.shape[1])
