"""Operators that choose values by a tensor of indices, which may be known only at run time.

An index out of range is an error. A negative one counts from the end only with `from_end`.
"""

import math
from dataclasses import dataclass

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, Shape, TensorType
from systolith_model.operators.checks import INT64, INTEGERS, check_axis, operands
from systolith_model.operators.extremes import combine_at
from systolith_model.operators.reductions import REDUCTIONS


def _data_and_indices(inputs: tuple[TensorType, ...], batch_dims: int) -> tuple[Shape, Shape]:
    data, indices = operands(inputs, 2)
    operands((indices,), 1, *INTEGERS)
    require(
        0 <= batch_dims <= len(indices.shape)
        and data.shape[:batch_dims] == indices.shape[:batch_dims],
        f"the shapes {data.shape} and {indices.shape} do not start with {batch_dims} equal axes",
    )
    return data.shape, indices.shape


def _checked(indices: Array, size: int, from_end: bool) -> Array:
    first = -size if from_end else 0
    for index in (int(indices.min()), int(indices.max())):
        require(first <= index < size, f"an index is outside {first}..{size - 1}: it is {index}")
    return indices.astype(np.intp)


def _places(indices: Array, sizes: Shape, from_end: bool) -> tuple[Array, ...]:
    """Rows of coordinates, as numpy takes them."""
    columns = zip(np.moveaxis(indices, -1, 0), sizes, strict=False)
    return tuple(_checked(column, size, from_end) for column, size in columns)


@dataclass(frozen=True)
class Gather(Operator):
    """`data.take(indices, axis)`, for each position along the first `batch_dims` axes of both."""

    kind = "gather"

    axis: int
    batch_dims: int = 0
    from_end: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        data, indices = _data_and_indices(inputs, self.batch_dims)
        axis = check_axis(self.axis, data)
        require(self.batch_dims <= axis, f"axis {axis} is one of the batch's")
        shape = (*data[:axis], *indices[self.batch_dims :], *data[axis + 1 :])
        return TensorType(shape, inputs[0].dtype)

    def execute(self, *inputs: Array) -> Array:
        data, indices = inputs[0], _checked(inputs[1], inputs[0].shape[self.axis], self.from_end)
        batch, axis = data.shape[: self.batch_dims], self.axis % data.ndim - self.batch_dims
        parts = np.array([data[at].take(indices[at], axis) for at in np.ndindex(batch)])
        return parts.reshape(batch + parts.shape[1:])


@dataclass(frozen=True)
class GatherND(Operator):
    """Each row of the indices is a position along the data's axes that follow `batch_dims`."""

    kind = "gather_nd"

    batch_dims: int = 0
    from_end: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        data, indices = _data_and_indices(inputs, self.batch_dims)
        require(
            len(indices) > self.batch_dims and self.batch_dims + indices[-1] <= len(data),
            f"indices of shape {indices} do not suit data of shape {data}",
        )
        return TensorType((*indices[:-1], *data[self.batch_dims + indices[-1] :]), inputs[0].dtype)

    def execute(self, *inputs: Array) -> Array:
        data, indices = inputs
        batch, sizes = data.shape[: self.batch_dims], data.shape[self.batch_dims :]
        places = _places(indices, sizes, self.from_end)
        rows = np.arange(math.prod(batch)).reshape(batch + (1,) * (places[0].ndim - len(batch)))
        return np.asarray(data.reshape(-1, *sizes)[(rows, *places)])


@dataclass(frozen=True)
class ScatterND(Operator):
    """The data, with the third input where `GatherND` would read by the indices.

    With one of `REDUCTIONS`, the new values are combined with the old. Without, the last wins.
    """

    kind = "scatter_nd"

    reduction: str | None = None
    from_end: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        data, indices, updates = operands(inputs, 3)
        needed = GatherND().infer(data, indices)
        require(updates == needed, f"its updates must be {needed.dtype} of shape {needed.shape}")
        return data

    def execute(self, *inputs: Array) -> Array:
        data, indices, updates = inputs
        places = _places(indices, data.shape, self.from_end)
        if self.reduction:
            return combine_at(REDUCTIONS[self.reduction], data, places, updates)
        result = data.copy()
        result[places] = updates
        return result


@dataclass(frozen=True)
class ArgSort(Operator):
    """The indices that put an axis in rising order. Equal values keep theirs."""

    kind = "argsort"

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = operands(inputs, 1)
        check_axis(self.axis, x.shape)
        return TensorType(x.shape, INT64)

    def execute(self, *inputs: Array) -> Array:
        return inputs[0].argsort(self.axis, kind="stable").astype(INT64)
