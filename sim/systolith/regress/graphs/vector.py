"""Random steps for the vector unit, on images of any type.

A clamp follows each power, so that floats stay finite: the bits of a NaN that numpy makes depend on
the processor.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import ml_dtypes
import numpy as np

from systolith.regress.graphs.addressing import VIEWS
from systolith.regress.graphs.layers import addition, lookup, pointwise
from systolith.regress.graphs.maker import Maker
from systolith_model import operators as ops
from systolith_model.graph import Array
from systolith_model.operators.checks import FLOAT32, INT8, INT16, INT32
from systolith_model.operators.logic import COMPARISONS

Step = Callable[[Maker, str], str]

_WIDTHS: dict[np.dtype[np.generic], int] = {INT8: 1, INT16: 1, INT32: 1}
_ACTIVATIONS = "relu relu6 leaky_relu hard_sigmoid hard_swish abs negative round floor ceil sign"


def _values(maker: Maker, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """Half of the floats are quarters, so that comparisons and roundings meet ties."""
    rng = maker.data()
    if dtype != FLOAT32:
        return np.asarray(rng.integers(-128, 128, shape), dtype)
    values = rng.normal(0, 2, shape)
    return np.asarray(np.rint(4 * values) / 4 if maker.chance(0.5) else values, FLOAT32)


def _operands(maker: Maker, tensor: str) -> tuple[str, str]:
    """It and a partner that broadcasts to it: an earlier tensor, a constant or a new input."""
    shape, dtype = maker.shape(tensor), maker.dtype(tensor)
    earlier = [
        name
        for name in maker.earlier
        if maker.dtype(name) == dtype
        and all(size in (1, whole) for size, whole in zip(maker.shape(name), shape, strict=True))
    ]
    part = tuple(size if maker.chance(0.5) else 1 for size in shape)
    if earlier and maker.chance(0.5):
        other = maker.one_of(*earlier)
    elif maker.chance(0.7):
        other = maker.builder.constant(maker.builder.fresh("values"), _values(maker, part, dtype))
    else:
        other = maker.input(part, dtype)
    return (other, tensor) if maker.chance(0.4) else (tensor, other)


def _binary(maker: Maker, tensor: str) -> str:
    function = maker.one_of("add", "sub", "max", "min")
    return maker.add(ops.Elementwise(function), *_operands(maker, tensor))


def _choice(maker: Maker, tensor: str) -> str:
    condition = maker.add(ops.Compare(maker.one_of(*COMPARISONS)), *_operands(maker, tensor))
    return maker.add(ops.Where(), condition, *_operands(maker, tensor))


def _clamp(maker: Maker, tensor: str) -> str:
    return maker.add(ops.Clamp(-maker.small(100), maker.small(100)), tensor)


def _reduction(maker: Maker, tensor: str) -> str:
    """Often it meets its own input again, as in a normalization."""
    function = maker.one_of("max", "min", *["sum"] * (maker.dtype(tensor) == INT32))
    axes = maker.pick({(3,): 5, (2, 3): 1, (1, 2): 2, (1,): 1, (2,): 1, (0, 1, 2, 3): 1})
    reduced = maker.add(ops.Reduce(function, axes, keep_dims=True), tensor)
    return maker.add(ops.Elementwise("sub"), tensor, reduced) if maker.chance(0.7) else reduced


def _float_product(maker: Maker, tensor: str) -> str:
    function = maker.one_of("mul", "prelu", "squared_difference")
    return _clamp(maker, maker.add(ops.Elementwise(function), *_operands(maker, tensor)))


def _quotient(maker: Maker, tensor: str) -> str:
    left, right = _operands(maker, tensor)
    divisor = maker.add(ops.Clamp(0.25, 50), maker.add(ops.Activation("abs"), right))
    if maker.chance(0.6):
        return maker.add(ops.Elementwise("div"), left, divisor)
    return maker.add(ops.Elementwise("mul"), left, maker.add(ops.Activation("reciprocal"), divisor))


def _activation(maker: Maker, tensor: str) -> str:
    return maker.add(ops.Activation(maker.one_of(*_ACTIVATIONS.split()), 0.2, 0.5), tensor)


def _affine(maker: Maker, tensor: str) -> str:
    scale, offset = _values(maker, (2, maker.shape(tensor)[3]), FLOAT32)
    return maker.add(ops.Affine(scale, offset), tensor)


def _spline(maker: Maker, tensor: str) -> str:
    segments = maker.small(64)
    coefficients = _values(maker, (maker.between(1, 4), segments), FLOAT32)
    spline = ops.Spline(segments / 8, segments / 2, coefficients)
    return _clamp(maker, maker.add(spline, tensor))


def _through_bfloat16(maker: Maker, tensor: str) -> str:
    narrow = maker.add(ops.Cast(np.dtype(ml_dtypes.bfloat16)), tensor)
    maker.outputs += [narrow] * maker.chance(0.3)
    return maker.add(ops.Cast(FLOAT32), narrow)


def _scale(maker: Maker) -> float:
    return maker.one_of(1.0, 0.125, 1 / maker.between(3, 60))


def _quantize(maker: Maker, tensor: str) -> str:
    dtype = maker.pick(_WIDTHS | {INT8: 4})
    operator = ops.Quantize(_scale(maker), maker.between(-20, 20), dtype, maker.chance(0.5))
    return maker.add(operator, tensor)


def _dynamic_quantize(maker: Maker, tensor: str) -> str:
    amax = maker.add(ops.FindAmax(), tensor)
    steps = maker.add(ops.DynamicConvert(FLOAT32, INT8), tensor, amax)
    return maker.add(ops.DynamicConvert(INT8, FLOAT32), steps, amax) if maker.chance(0.5) else steps


def _bits(maker: Maker, tensor: str) -> str:
    return maker.add(ops.BitCast(), tensor)


def _dequantize(maker: Maker, tensor: str) -> str:
    if maker.chance(0.2):
        return maker.add(ops.Cast(FLOAT32), tensor)
    if maker.dtype(tensor) == INT8 and maker.chance(0.2):
        unsigned = maker.add(ops.Recenter(), tensor)
        return maker.add(ops.Dequantize(_scale(maker), maker.between(0, 255)), unsigned)
    return maker.add(ops.Dequantize(_scale(maker), maker.between(-20, 20)), tensor)


def _integer_binary(maker: Maker, tensor: str) -> str:
    function = maker.one_of("mul", "and", "or", "xor")
    return maker.add(ops.Elementwise(function), *_operands(maker, tensor))


def _shift(maker: Maker, tensor: str) -> str:
    bits = np.array(maker.between(0, 7), maker.dtype(tensor))
    count = maker.builder.constant(maker.builder.fresh("count"), bits)
    return maker.add(ops.Elementwise(maker.one_of("shift_left", "shift_right")), tensor, count)


def _convert(maker: Maker, tensor: str) -> str:
    dtype = maker.pick(_WIDTHS)
    if maker.chance(0.4):
        return maker.add(ops.Cast(dtype), tensor)
    requantize = maker.requantize(maker.shape(tensor)[3], 90)
    return maker.add(ops.Rescale(maker.between(-20, 20), requantize, dtype), tensor)


def _sigmoid(maker: Maker, tensor: str) -> str:
    return maker.add(ops.IntSigmoid(maker.chance(0.5), 3 << maker.between(0, 7)), tensor)


def _quantized_product(maker: Maker, tensor: str) -> str:
    scale = maker.requantize(1, 2**13)
    if not scale.double_round:  # A short multiplier gets a shorter program.
        scale = replace(scale, multiplier=scale.multiplier >> 8, shift=scale.shift - 8)
    product = ops.IntMul(maker.zero_point(), maker.zero_point(), scale)
    operator = ops.IntPRelu(maker.requantize(1, 90), product) if maker.chance(0.4) else product
    return maker.add(operator, *_operands(maker, tensor))


def _squared_difference(maker: Maker, tensor: str) -> str:
    operator = ops.IntSquaredDifference(
        maker.addend(), maker.addend(), 7, maker.requantize(1, 2**24)
    )
    return maker.add(operator, *_operands(maker, tensor))


def _softmax(maker: Maker, tensor: str) -> str:
    multiplier, exponent = maker.between(1 << 30, (1 << 31) - 1), maker.between(19, 26)
    return maker.add(
        ops.IntSoftmax(multiplier, exponent, maker.pick(_WIDTHS | {INT8: 4, INT32: 0})), tensor
    )


def _bilinear(maker: Maker, tensor: str) -> str:
    units = maker.one_of(1024, 4, 6)

    def positions(size: int) -> tuple[int, ...]:
        wanted = 2 * size if maker.chance(0.6) else maker.between(1, 2 * size)
        start = (size / wanted - 1) / 2 * maker.chance(0.5)
        return tuple(round((start + index * size / wanted) * units) for index in range(wanted))

    rows, columns = map(positions, maker.shape(tensor)[1:3])
    return maker.add(ops.ResizeBilinear(rows, columns, (units, units), maker.chance(0.8)), tensor)


def _attention(maker: Maker, tensor: str) -> str:
    """The tensor is its own weights: transposed, and perhaps then as it is."""
    *heads, tokens, depth = maker.shape(tensor)
    left = maker.add(ops.Reshape((prod(heads), tokens, depth)), tensor)
    right = maker.add(ops.Transpose((0, 2, 1)), left)
    zero_points = (maker.zero_point() * maker.chance(0.3) for _ in range(2))
    sums = maker.add(ops.IntMatMul(*zero_points), left, right)
    if maker.chance(0.5):
        scores = maker.add(ops.Rescale(0, maker.requantize(1, 3000 * depth)), sums)
        sums = maker.add(ops.IntMatMul(), scores, left)
    return maker.add(ops.Reshape((*heads, *maker.shape(sums)[1:])), sums)


_ANY: dict[Step, int] = {
    _binary: 3,
    _choice: 1,
    _clamp: 1,
    _reduction: 3,
    **dict.fromkeys(VIEWS, 1),
}
_INTEGER = _ANY | {_dequantize: 6, _convert: 3, _integer_binary: 1, _shift: 1}
STEPS: dict[np.dtype[np.generic], dict[Step, int]] = {
    FLOAT32: {
        **_ANY,
        _float_product: 4,
        _activation: 3,
        _quantize: 4,
        _affine: 2,
        _spline: 2,
        **dict.fromkeys((_quotient, _through_bfloat16, _dynamic_quantize, _bits), 1),
    },
    INT8: {
        **_INTEGER,
        pointwise: 6,
        _attention: 3,
        _quantized_product: 3,
        _softmax: 2,
        addition: 2,
        **dict.fromkeys((lookup, _squared_difference, _bilinear), 1),
    },
    INT16: _INTEGER | {_sigmoid: 5},
    INT32: _INTEGER,
}
"""By the type that they take, with their odds."""
