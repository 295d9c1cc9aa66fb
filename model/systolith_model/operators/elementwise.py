"""Functions of each element, as it is stored."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from systolith_model.errors import InputError, require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators.checks import BOOL, FLOAT32, INT32, INTEGERS, broadcast, operands
from systolith_model.operators.extremes import clipped, larger, smaller
from systolith_model.operators.rounding import check_clamp


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-x)))


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), FLOAT32)


def _from_numpy(function: np.ufunc) -> Callable[[Array, float, float], Array]:
    return lambda x, a, b: function(x)


def _truncated_quotient(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b)


_NUMPY_NAMES = """exp expm1 log log1p sqrt square reciprocal abs negative floor ceil
    sin cos tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh"""

ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "relu": lambda x, a, b: larger(x, 0),
    "relu6": lambda x, a, b: clipped(x, 0, 6),
    "leaky_relu": lambda x, a, b: np.where(x < 0, x * a, x),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "selu": lambda x, a, b: b * np.where(x < 0, a * np.expm1(x), x),
    "celu": lambda x, a, b: np.where(x < 0, a * np.expm1(x / a), x),
    "thresholded_relu": lambda x, a, b: np.where(x > a, x, 0),
    "shrink": lambda x, a, b: np.where(np.abs(x) > a, x - np.sign(x) * b, 0),
    "sigmoid": lambda x, a, b: sigmoid(x),
    "tanh": lambda x, a, b: np.tanh(x),
    "hard_sigmoid": lambda x, a, b: clipped(x * a + b, 0, 1),
    "hard_swish": lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    "silu": lambda x, a, b: x * sigmoid(x),
    "gelu": lambda x, a, b: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x, a, b: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(x, 0)),
    "softplus": lambda x, a, b: np.logaddexp(x, 0),
    "softsign": lambda x, a, b: x / (1 + np.abs(x)),
    "erf": lambda x, a, b: _erf(x),
    "rsqrt": lambda x, a, b: 1 / np.sqrt(x),
    "sign": lambda x, a, b: np.copysign(np.sign(x), x),
    "round": lambda x, a, b: np.rint(x),
    "round_to_float16": lambda x, a, b: x.astype(np.float16),
    "round_to_bfloat16": lambda x, a, b: x.astype(ml_dtypes.bfloat16),
    **{name: _from_numpy(getattr(np, name)) for name in _NUMPY_NAMES.split()},
}


Binary = Callable[[Array, Array], Array]

_ANY_TYPE: dict[str, Binary] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": larger,
    "min": smaller,
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "fmod": np.fmod,
    "pow": np.power,
    "squared_difference": lambda a, b: np.square(a - b),
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}
FLOAT_FUNCTIONS: dict[str, Binary] = _ANY_TYPE | {"div": np.divide}
LOGICAL_FUNCTIONS: dict[str, Binary] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
INTEGER_FUNCTIONS: dict[str, Binary] = {
    **_ANY_TYPE,
    **LOGICAL_FUNCTIONS,
    "div": _truncated_quotient,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "round_right": lambda a, count: (a >> count) + ((a >> count - 1) & (count > 0)),
}
_FUNCTIONS_BY_TYPE = {FLOAT32: FLOAT_FUNCTIONS, BOOL: LOGICAL_FUNCTIONS}


@dataclass(frozen=True)
class Activation(Operator):
    """One of `ACTIVATIONS`, on each element.

    `alpha` and `beta` are the `a` and `b` of that table, such as the slope of leaky_relu.
    """

    stackable = True
    function: str
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.function

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = operands(inputs, 1, FLOAT32)
        require(self.function in ACTIVATIONS, f"the activation {self.function!r} is not supported")
        require(self.alpha or self.function != "celu", "its alpha must not be 0")
        return x

    def execute(self, *inputs: Array) -> Array:
        with np.errstate(all="ignore"):
            result = ACTIVATIONS[self.function](inputs[0], float(self.alpha), float(self.beta))
        return np.asarray(result, FLOAT32)


@dataclass(frozen=True)
class Elementwise(Operator):
    """One of `FLOAT_FUNCTIONS`, `INTEGER_FUNCTIONS` or `LOGICAL_FUNCTIONS`, with broadcasting.

    `mod` has the divisor's sign and `fmod` the dividend's. `div` truncates integers.
    An integer result is divided by `2 ** shift` with ties rounded up, and then wraps to `dtype` or
    else to the operands' type.
    """

    function: str
    shift: int = 0
    dtype: np.dtype[Any] | None = None

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.function

    def infer(self, *inputs: TensorType) -> TensorType:
        left, right = operands(inputs, 2, FLOAT32, BOOL, *INTEGERS)
        operands(inputs, 2, left.dtype)
        require(
            self.function in _FUNCTIONS_BY_TYPE.get(left.dtype, INTEGER_FUNCTIONS),
            f"the function {self.function!r} is not supported for {left.dtype}",
        )
        require(0 <= self.shift <= 63, f"the shift {self.shift} is outside 0..63")
        dtype = left.dtype if self.dtype is None else self.dtype
        return TensorType(broadcast(left.shape, right.shape), dtype)

    def execute(self, *inputs: Array) -> Array:
        if inputs[0].dtype.kind == "f":
            with np.errstate(all="ignore"):
                return np.asarray(FLOAT_FUNCTIONS[self.function](*inputs), FLOAT32)
        left, right = (x if x.dtype == np.uint64 else x.astype(np.int64) for x in inputs)
        if self.function in ("div", "floor_div", "mod", "fmod"):
            require(right.all(), "it divides an integer by zero")
        if self.function == "pow":
            require(right.min() >= 0, "it raises an integer to a negative power")
        result = INTEGER_FUNCTIONS[self.function](left, right)
        result = np.asarray(result + (1 << self.shift >> 1) >> self.shift)
        return result.astype(inputs[0].dtype if self.dtype is None else self.dtype)


@dataclass(frozen=True, eq=False)
class Affine(Operator):
    """`x * scale + offset`, with one value of each for every channel (the last axis).

    Offsets that are all zero are not added, so a plain product keeps the sign of a zero.
    """

    kind = "affine"
    stackable = True

    scale: Array
    offset: Array

    @staticmethod
    def of(function: str, values: Array, values_first: bool) -> "Affine | None":
        """`Elementwise(function)` with a constant for each channel, if that is one."""
        one, zero = np.ones_like(values), np.zeros_like(values)
        forms = {"add": (one, values), "mul": (values, zero), "sub": (-one, values)}
        if not values_first:
            with np.errstate(all="ignore"):
                forms |= {"sub": (one, -values), "div": (1 / values, zero)}
        finite = function in forms and np.isfinite(forms[function]).all()
        return Affine(*forms[function]) if finite else None

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = operands(inputs, 1, FLOAT32)
        if not self.scale.shape == self.offset.shape == x.shape[-1:]:
            raise InputError(
                f"scales of shape {self.scale.shape} and offsets of shape {self.offset.shape} "
                f"do not suit the channels of {x.shape}"
            )
        return x

    def execute(self, *inputs: Array) -> Array:
        product = inputs[0] * self.scale
        return np.asarray(product + self.offset if self.offset.any() else product, FLOAT32)


@dataclass(frozen=True, eq=False)
class BatchNorm(Affine):
    """Batch normalization at inference, where it is an `Affine`."""

    kind = "batch_norm"

    @classmethod
    def from_statistics(
        cls, gamma: Array, beta: Array, mean: Array, variance: Array, epsilon: float
    ) -> "BatchNorm":
        require(
            gamma.shape == beta.shape == mean.shape == variance.shape,
            "the scale, offset, mean and variance differ in shape",
        )
        padded = variance.astype(np.float64) + epsilon
        require(
            (padded > 0).all(), f"a variance plus epsilon is {padded.min():g}, but must be positive"
        )
        scale = gamma / np.sqrt(padded)
        return cls(scale.astype(FLOAT32), (beta - mean * scale).astype(FLOAT32))


@dataclass(frozen=True)
class Clamp(Operator):
    kind = "clamp"
    stackable = True

    minimum: float
    maximum: float

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1)
        check_clamp(self.minimum, self.maximum, source.dtype)
        return source

    def execute(self, *inputs: Array) -> Array:
        bounds = np.array([self.minimum, self.maximum]).astype(inputs[0].dtype)
        return clipped(inputs[0], bounds[0], bounds[1])


@dataclass(frozen=True)
class CountLeadingZeros(Operator):
    kind = "count_leading_zeros"
    stackable = True

    def infer(self, *inputs: TensorType) -> TensorType:
        return operands(inputs, 1, INT32)[0]

    def execute(self, *inputs: Array) -> Array:
        return np.asarray(32 - np.frexp(inputs[0].astype(np.uint32))[1], np.int32)
