"""Checks on operands that many operators share."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from systolith_model.errors import InputError, require
from systolith_model.graph import Shape, TensorType

INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
FLOAT32 = np.dtype(np.float32)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INT64 = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u"))


def operands(
    inputs: tuple[TensorType, ...], count: int, *dtypes: DTypeLike
) -> tuple[TensorType, ...]:
    """The inputs, if there are `count` and each has one of `dtypes` (any, if none is given)."""
    require(len(inputs) == count, f"it has {len(inputs)} inputs; it needs {count}")
    allowed = [np.dtype(dtype) for dtype in dtypes]
    for tensor in inputs:
        if allowed and tensor.dtype not in allowed:
            names = " or ".join(map(str, allowed))
            raise InputError(f"its input is {tensor.dtype}; it needs {names}")
    return inputs


def broadcast(left: Shape, right: Shape) -> Shape:
    rank = max(len(left), len(right))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (left, right)), strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise InputError(f"the shapes {left} and {right} do not broadcast")
    return tuple(max(pair) for pair in pairs)


def image(inputs: tuple[TensorType, ...], *dtypes: DTypeLike) -> TensorType:
    """The one input of an operator on NHWC images."""
    (source,) = operands(inputs, 1, *dtypes)
    require(len(source.shape) == 4, f"its input has shape {source.shape}; it needs four axes")
    return source


def check_axis(axis: int, shape: Shape) -> int:
    """The axis, counted from the front."""
    require(-len(shape) <= axis < len(shape), f"there is no axis {axis} in shape {shape}")
    return axis % len(shape)


def check_zero_point(zero_point: int, dtype: DTypeLike) -> None:
    bounds = np.iinfo(np.dtype(dtype).name)
    require(
        bounds.min <= zero_point <= bounds.max,
        f"the zero point {zero_point} is outside the range of {np.dtype(dtype)}",
    )


def range_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)
