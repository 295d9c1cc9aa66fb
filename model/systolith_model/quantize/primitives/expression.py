"""Expressions over tensors, written with Python's operators: `(x - mean(x, axes)) * 0.5`.

A `Value` only describes a computation. An `Emitter` turns it into nodes of a graph.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from systolith_model import operators as ops
from systolith_model.graph import Array, Operator, Shape, TensorType
from systolith_model.operators.checks import BFLOAT16, FLOAT32, INT32

Axes = tuple[int, ...]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _binary(function: str, *, reflected: bool = False) -> Callable[["Value", "Operand"], "Value"]:
    def method(self: "Value", other: "Operand") -> "Value":
        pair = (self, self.like(other))
        return apply(ops.Elementwise(function), *(pair[::-1] if reflected else pair))

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The result of `operator`, or a constant, or with neither, a tensor that the graph has."""

    shape: Shape
    dtype: np.dtype[Any]
    operator: Operator | None = None
    operands: tuple["Value", ...] = ()
    data: Array | None = None
    derived: dict[Hashable, Any] = field(default_factory=dict)
    """What `shared` functions have made of it."""

    __array_ufunc__ = None
    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", reflected=True)
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    maximum, minimum = _binary("max"), _binary("min")

    def __neg__(self) -> "Value":
        return apply(ops.Activation("negative"), self)

    def __abs__(self) -> "Value":
        return apply(ops.Activation("abs"), self)

    def __lt__(self, other: "Value | float") -> "Value":
        return apply(ops.Compare("less"), self, self.like(other))

    def __gt__(self, other: "Value | float") -> "Value":
        return self.like(other) < self

    def equals(self, other: "Operand") -> "Value":
        return apply(ops.Compare("equal"), self, self.like(other))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def like(self, other: "Operand") -> "Value":
        """A number or an array becomes a constant of this value's type."""
        return other if isinstance(other, Value) else constant(other, self.dtype)

    def axes(self, axes: Sequence[int]) -> Axes:
        """In order, and counted from the front."""
        return tuple(sorted(axis % self.rank for axis in axes))

    def cast(self, dtype: DTypeLike) -> "Value":
        return self if self.dtype == dtype else apply(ops.Cast(np.dtype(dtype)), self)

    def bit_cast(self) -> "Value":
        return apply(ops.BitCast(), self)

    def rounded(self, dtype: DTypeLike = INT32) -> "Value":
        """To the nearest integer that the type has, with ties to even. NaN gives 0."""
        return apply(ops.Quantize(1, 0, np.dtype(dtype), ties_to_even=True), self)

    def clamp(self, low: float, high: float) -> "Value":
        return apply(ops.Clamp(low, high), self)

    def reshape(self, *shape: int) -> "Value":
        return self if shape == self.shape else apply(ops.Reshape(shape), self)

    def transpose(self, *permutation: int) -> "Value":
        return apply(ops.Transpose(permutation), self)

    def slice(self, axis: int, begin: int, end: int, step: int = 1) -> "Value":
        return apply(ops.Slice.along(self.shape, axis, begin, end, step), self)

    def pad(self, axis: int, before: int, after: int, value: float = 0) -> "Value":
        padding = [(0, 0)] * self.rank
        padding[axis] = before, after
        return apply(ops.Pad(tuple(padding), value), self) if before or after else self

    def reduce(self, function: str, axes: Sequence[int]) -> "Value":
        """The axes stay, with a size of 1."""
        return apply(ops.Reduce(function, self.axes(axes), keep_dims=True), self)


Operand = Value | float | Array


def apply(operator: Operator, *operands: Value) -> Value:
    result = operator.infer(*(TensorType(x.shape, x.dtype) for x in operands))
    return Value(tuple(map(int, result.shape)), np.dtype(result.dtype), operator, operands)


def constant(data: ArrayLike, dtype: DTypeLike = FLOAT32) -> Value:
    array = np.asarray(data, dtype)
    return Value(array.shape, array.dtype, data=array)


def where(condition: Value, chosen: Operand, other: Operand) -> Value:
    pair = (x if isinstance(x, Value) else constant(x) for x in (chosen, other))
    return apply(ops.Where(), condition, *pair)


def shared(
    function: Callable[Concatenate[Value, Arguments], Result],
) -> Callable[Concatenate[Value, Arguments], Result]:
    """Calls with the same arguments give the same expression, so the graph computes it once."""

    @wraps(function)
    def cached(x: Value, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        key = function, arguments, tuple(options.items())
        if key not in x.derived:
            x.derived[key] = function(x, *arguments, **options)
        result: Result = x.derived[key]
        return result

    return cached


@shared
def halved(x: Value) -> Value:
    """Rounded to bfloat16, so that it takes half the bytes and half the cycles to read again."""
    stored = x.operator is None or (
        isinstance(x.operator, ops.Cast) and x.operands[0].dtype.itemsize <= 2
    )
    return x if stored else x.cast(BFLOAT16).cast(FLOAT32)
