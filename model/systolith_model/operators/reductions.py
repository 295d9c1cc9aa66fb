"""Operators that combine the values along an axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from systolith_model.errors import InputError, require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators.checks import (
    BOOL,
    FLOAT32,
    INT32,
    INTEGERS,
    check_axis,
    image,
    operands,
)
from systolith_model.operators.extremes import reduced

REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True)
class Reduce(Operator):
    """One of `REDUCTIONS` over `axes`, or the mean.

    A sum of integers wraps, and their mean is truncated. Of booleans, max is any and min is all.
    """

    function: str
    axes: tuple[int, ...]
    keep_dims: bool = False

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "mean" if self.function == "mean" else f"reduce_{self.function}"

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = operands(inputs, 1, FLOAT32, BOOL, *INTEGERS)
        gone = {check_axis(axis, x.shape) for axis in self.axes}
        require(len(gone) == len(self.axes), f"axes {self.axes} repeat an axis")
        kept = ((a, size) for a, size in enumerate(x.shape) if self.keep_dims or a not in gone)
        return TensorType(tuple(1 if a in gone else size for a, size in kept), x.dtype)

    def execute(self, *inputs: Array) -> Array:
        (x,) = inputs
        if self.function == "mean":
            mean = x.mean(self.axes, np.float64, keepdims=self.keep_dims)
            return np.asarray(mean).astype(x.dtype)
        return reduced(REDUCTIONS[self.function], x, self.axes, self.keep_dims)


@dataclass(frozen=True)
class CumulativeSum(Operator):
    """`exclusive` leaves each element out of its own sum, and `reverse` starts from the end."""

    kind = "cumulative_sum"

    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = operands(inputs, 1, FLOAT32, *INTEGERS)
        check_axis(self.axis, x.shape)
        return x

    def execute(self, *inputs: Array) -> Array:
        step = -1 if self.reverse else 1
        terms = np.moveaxis(inputs[0], self.axis, 0)[::step]
        if self.exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        return np.moveaxis(terms.cumsum(0, terms.dtype)[::step], 0, self.axis)


@dataclass(frozen=True)
class Normalize(Operator):
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`. An `Affine` gives any scale and offset.

    Unless it is `centered`, the mean is taken as 0: that is RMS normalization. With `groups`, the
    last axis is one of `axes`, and each of that many parts of it has statistics of its own.
    """

    axes: tuple[int, ...]
    epsilon: float
    centered: bool = True
    groups: int = 1

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "group_norm" if self.groups > 1 else "layer_norm" if self.centered else "rms_norm"

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = operands(inputs, 1, FLOAT32)
        axes = {check_axis(axis, x.shape) for axis in self.axes}
        require(0 < len(axes) == len(self.axes), f"it cannot normalize over axes {self.axes}")
        grouped = self.groups > 1 and len(x.shape) - 1 in axes and x.shape[-1] % self.groups == 0
        require(grouped or self.groups == 1, f"shape {x.shape} cannot form {self.groups} groups")
        return x

    def execute(self, *inputs: Array) -> Array:
        shape = inputs[0].shape
        x = inputs[0].reshape(*shape[:-1], self.groups, -1).astype(np.float64)
        axes = tuple(
            -1 if axis == len(shape) - 1 else axis for axis in np.mod(self.axes, len(shape))
        )
        if self.centered:
            x -= x.mean(axes, keepdims=True)
        x /= np.sqrt(np.square(x).mean(axes, keepdims=True) + self.epsilon)
        return np.asarray(x, FLOAT32).reshape(shape)


@dataclass(frozen=True)
class ArgMax(Operator):
    """The first maximum wins, and the axis goes."""

    kind = "argmax"

    axis: int
    dtype: np.dtype[Any] = INT32

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1)
        check_axis(self.axis, source.shape)
        shape = list(source.shape)
        del shape[self.axis]
        return TensorType(tuple(shape), np.dtype(self.dtype))

    def execute(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0].argmax(self.axis)).astype(self.dtype)


@dataclass(frozen=True)
class Softmax(Operator):
    """The softmax of `beta * x`, or its logarithm."""

    kind = "softmax"
    axis: int = -1
    beta: float = 1.0
    log: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = operands(inputs, 1, FLOAT32)
        check_axis(self.axis, x.shape)
        return x

    def execute(self, *inputs: Array) -> Array:
        logits = inputs[0] * float(self.beta)
        logits = logits - logits.max(self.axis, keepdims=True)
        powers = np.exp(logits)
        total = powers.sum(self.axis, keepdims=True)
        return np.asarray(logits - np.log(total) if self.log else powers / total, FLOAT32)


@dataclass(frozen=True)
class LocalResponseNorm(Operator):
    """`x / (bias + alpha / size * sum of the squares of `size` nearby channels) ** beta`."""

    kind = "local_response_norm"
    stackable = True

    size: int
    alpha: float
    beta: float
    bias: float

    def infer(self, *inputs: TensorType) -> TensorType:
        x = image(inputs, FLOAT32)
        if self.size < 1:
            raise InputError(f"the window of {self.size} channels must be positive")
        return x

    def execute(self, *inputs: Array) -> Array:
        (x,) = inputs
        running = np.pad(np.square(x, dtype=np.float64).cumsum(3), ((0, 0),) * 3 + ((1, 0),))
        first = np.arange(x.shape[3]) - (self.size - 1) // 2
        ends = np.clip([first, first + self.size], 0, x.shape[3])
        squares = running[..., ends[1]] - running[..., ends[0]]
        return np.asarray(x / (self.bias + self.alpha / self.size * squares) ** self.beta, FLOAT32)
