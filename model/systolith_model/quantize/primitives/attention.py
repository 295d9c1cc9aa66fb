"""The softmax between attention's two products, in the fewest instructions for each score."""

import math
from functools import cache

import numpy as np

from systolith_model import operators as ops
from systolith_model.operators.checks import BFLOAT16, FLOAT32, INT8, INT32
from systolith_model.quantize.primitives.expression import Value, apply
from systolith_model.quantize.primitives.ranges import split_factor

_ENTRIES = 256
_LONGEST_PLAIN_ROW = 64
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
"""The fractions of its multiples are spread evenly over any run of them."""
_SCALE_BITS, _SCORE_BITS = 30, 7
"""Binary places of a row's scale, and of a score, where they are integers."""


@cache
def _powers(reach: float) -> ops.Spline:
    """127 times the exponential, in even steps down to `-reach`, and 0 from there on."""
    table = 127 * np.exp(np.linspace(0, -reach, _ENTRIES))
    table[-1] = 0
    return ops.Spline(1, 0, table[None].astype(FLOAT32), "exp")


def attention_weights(x: Value, beta: float = 1, *, zeros: bool = False) -> Value:
    """A softmax of the last axis: int8 exponentials, with 127 for the largest, over their sum.

    Each is within 2% and one step. The many small ones of a long row would all round to 0, though
    their sum matters, so there each place has an offset that makes the rounding right on average.
    A row that is masked throughout gives equal weights, unless it is -inf and `zeros` is set.
    """
    length = x.shape[-1]
    reach = 9.5 if length > _LONGEST_PLAIN_ROW else 5.6
    scores, unit = _scores(x if beta > 0 else x * beta)
    steps = (_ENTRIES - 1) / reach * unit * (beta if beta > 0 else 1)
    peak = scores.reduce("max", [-1])
    # The largest score has entry 0, which is also where NaN goes, as infinity less infinity is.
    powers = apply(_powers(reach), scores * -steps + peak * steps)
    if length > _LONGEST_PLAIN_ROW:
        offsets = (np.arange(length) * _GOLDEN_RATIO % 1 - 0.5) * 0.99
        powers = powers + offsets.astype(BFLOAT16)
    powers = powers.rounded(INT8)
    whole = (peak > -math.inf).cast(FLOAT32) if zeros else 1
    return powers.cast(FLOAT32) * (whole / powers.cast(INT32).reduce("sum", [-1]).cast(FLOAT32))


def _scores(x: Value) -> tuple[Value, float]:
    """`x` as a tensor and its unit. One instruction can scale integer sums and make them floats.

    A scale above 2 saturates, where the largest score has all the weight anyway.
    """
    real, scale = split_factor(x, (x.rank - 1,)) or (x, 1)
    if real.operator != ops.Cast(FLOAT32) or not isinstance(scale, Value):
        return x, 1
    sums = source = real.operands[0]
    while isinstance(source.operator, ops.Reshape):
        source = source.operands[0]
    if not isinstance(source.operator, ops.IntMatMul):
        return x, 1
    product = ops.Elementwise("mul", shift=_SCALE_BITS - _SCORE_BITS)
    scaled = apply(product, sums, (scale * 2.0**_SCALE_BITS).rounded())
    return scaled.cast(FLOAT32), 2.0**-_SCORE_BITS
