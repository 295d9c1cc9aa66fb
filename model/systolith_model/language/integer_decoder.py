"""The decoder in the primitives of the array and of the vector unit."""

from functools import cache

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Operator
from systolith_model.language.decoder import FloatDecoder
from systolith_model.operators.checks import FLOAT32, INT16, INT32
from systolith_model.quantize.primitives import functions, products, statistics
from systolith_model.quantize.primitives.curves import fit
from systolith_model.quantize.primitives.expression import Value, apply, halved
from systolith_model.quantize.primitives.ranges import quantize

_LARGEST_POWER = 2**14 - 1
"""What a row's largest score becomes. The sum of `LONGEST_CONTEXT` of them fits int32."""
_LAST_EXPONENT = -10.5
"""Below this, a power rounds to 0."""
LONGEST_CONTEXT = 2**17 - 1


@cache
def _power() -> ops.Spline:
    """Its segments reach past 0, so that the largest score does not fall on the asymptote."""
    return fit("exp", lambda x: _LARGEST_POWER * np.exp(x.clip(max=1)), _LAST_EXPONENT, 0.05, 1)


class IntegerDecoder(FloatDecoder):
    """A matrix takes int8 inputs with a scale for each block. Queries, keys and values are int8
    with a scale for each token and head. A token's values do not depend on its batch or window."""

    def _attend(self, name: str, queries: Value, keys: Value, values: Value) -> Value:
        asked = quantize(queries, (2,))
        keys, key_scales = self._remembered(f"{name}.keys", keys)
        values, value_scales = self._remembered(f"{name}.values", values)
        sums = apply(ops.IntMatMul(), self._grouped(asked.values), keys.transpose(1, 2, 0))
        row_scales = self._grouped(asked.scale * (asked.gain * self._size.head_width**-0.5))
        scores = self._masked(sums.cast(FLOAT32) * key_scales * row_scales)
        scores = self._named(f"{name}.scores", "softmax", scores)
        powers = apply(_power(), scores - scores.reduce("max", [-1])).rounded(INT16)
        powers = self._named(f"{name}.softmax", "softmax", powers)
        totals = powers.cast(INT32).reduce("sum", [-1]).cast(FLOAT32)
        # The values' scales vary along the sum, so they join the other factor.
        shares = quantize(powers.cast(FLOAT32) * value_scales, (2,))
        sums = apply(ops.IntMatMul(), shares.values, values.transpose(1, 0, 2))
        mixed = sums.cast(FLOAT32) * (shares.scale / totals)
        return self._named(f"{name}.mix", "softmax", mixed)

    def _remembered(self, name: str, x: Value) -> tuple[Value, Value]:
        """int8 [positions, heads, width], and their scales as [heads, 1, positions]."""
        rounded = quantize(x, (2,))
        assert rounded.gain == 1
        scales = self._with_past(f"{name}.scales", rounded.scale)
        return self._with_past(name, rounded.values), scales.transpose(1, 2, 0)

    def _product(self, x: Value, layer: Operator) -> Value:
        assert isinstance(layer, ops.WeightOnlyFullyConnected)
        return products.linear(x, layer.weights, layer.bias, factors=True)

    def _normalize(self, x: Value, operator: ops.Normalize, gains: Array) -> Value:
        return statistics.normalize(x, operator, fine=False) * gains

    def _silu(self, x: Value) -> Value:
        return functions.activation(x, ops.Activation("silu"), fine=False)

    def _kept(self, x: Value) -> Value:
        return halved(x)
