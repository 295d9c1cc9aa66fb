"""Sums of floats that do not depend on their order, and the operators that are made of them."""

import math
from collections.abc import Sequence

from systolith_model import operators as ops
from systolith_model.operators.checks import FLOAT32
from systolith_model.quantize.primitives.expression import Axes, Value, halved, shared
from systolith_model.quantize.primitives.functions import exp, positive_log, positive_rsqrt

_ROOM = 2.0**31 - 2.0**24
"""What the terms of an int32 sum may add up to, with a margin for their rounding."""
_FEWEST_STEPS = 2.0**20


@shared
def largest(x: Value, axes: Axes) -> Value:
    """The largest magnitude. The last axis goes first, since the unit is fastest along it."""
    size, last = abs(x), x.rank - 1
    if axes[-1] == last and axes[0] != x.rank - len(axes):
        return size.reduce("max", [last]).reduce("max", axes[:-1])
    return size.reduce("max", axes)


def _count(x: Value, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _steps(count: int) -> float:
    """The integer that stands for the largest of so many terms."""
    return float(math.floor(min(_ROOM / count, 2.0**30)))


def _sum_of_steps(terms: Value, axes: Axes) -> Value:
    """Of floats up to `_steps`. Where those are few, a second sum adds what rounding left."""
    whole, steps = terms.rounded(), _steps(_count(terms, axes))
    result = whole.reduce("sum", axes).cast(FLOAT32)
    if steps >= _FEWEST_STEPS:
        return result
    rest = ((terms - whole.cast(FLOAT32)) * steps).rounded()
    return rest.reduce("sum", axes).cast(FLOAT32) * (1 / steps) + result


def total(x: Value, axes: Sequence[int], factor: float = 1) -> Value:
    """`factor` times the sum. Each term is within 1e-6 of the largest; infinity gives NaN."""
    own = x.axes(axes)
    steps, peak = _steps(_count(x, own)), largest(x, own)
    return _sum_of_steps(x * (steps / peak), own) * (peak * (factor / steps))


def mean(x: Value, axes: Sequence[int]) -> Value:
    return total(x, axes, 1 / _count(x, axes))


def normalize(x: Value, operator: ops.Normalize, *, fine: bool = True) -> Value:
    """Within 2e-6 of the row's largest result, or else, with bfloat16 inside, within 6e-3."""
    shape, axes = x.shape, x.axes(operator.axes)
    if operator.groups > 1:
        x = x.reshape(*shape[:-1], operator.groups, shape[-1] // operator.groups)
        axes = (*axes[:-1], len(shape))
    if operator.centered:
        x = x - mean(x, axes)
    x, count = x if fine else halved(x), _count(x, axes)
    steps, peak = _steps(count), largest(x, axes)
    scaled = x * (math.sqrt(steps) / peak)
    variance = _sum_of_steps(scaled * scaled, axes) * (1 / steps / count) * peak * peak
    return (x * positive_rsqrt(variance + operator.epsilon, fine=fine)).reshape(*shape)


def softmax(x: Value, operator: ops.Softmax) -> Value:
    """Within 2e-6."""
    logits, axes = x if operator.beta == 1 else x * operator.beta, x.axes([operator.axis])
    exponents = logits - logits.reduce("max", axes)
    powers, steps = exp(exponents), _steps(_count(x, axes))
    sums = _sum_of_steps(powers * steps, axes)
    if operator.log:
        return exponents - positive_log(sums * (1 / steps))
    return powers * (steps / sums)
