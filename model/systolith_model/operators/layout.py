"""Operators that move values, of any type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, Shape, TensorType
from systolith_model.operators.checks import check_axis, operands, range_of
from systolith_model.operators.windows import Pair


@dataclass(frozen=True)
class Reshape(Operator):
    kind = "reshape"

    shape: Shape

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1)
        require(
            math.prod(self.shape) == math.prod(source.shape),
            f"shape {source.shape} cannot become {self.shape}",
        )
        return TensorType(self.shape, source.dtype)

    def execute(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(Operator):
    kind = "transpose"

    permutation: tuple[int, ...]

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1)
        require(
            sorted(self.permutation) == list(range(len(source.shape))),
            f"{self.permutation} is not a permutation of the axes of {source.shape}",
        )
        return TensorType(tuple(source.shape[axis] for axis in self.permutation), source.dtype)

    def execute(self, *inputs: Array) -> Array:
        # Dense, because how numpy rounds a later sum depends on the strides.
        return inputs[0].transpose(self.permutation).copy()


@dataclass(frozen=True)
class Concat(Operator):
    kind = "concat"

    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        require(inputs, "it has no input")
        first = inputs[0]
        operands(inputs, len(inputs), first.dtype)
        axis = check_axis(self.axis, first.shape)
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for other in inputs:
            require(
                len(other.shape) == len(first.shape)
                and (other.shape[:axis], other.shape[axis + 1 :]) == (before, after),
                f"the shapes {first.shape} and {other.shape} cannot be joined along axis {axis}",
            )
        return TensorType((*before, sum(part.shape[axis] for part in inputs), *after), first.dtype)

    def execute(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True)
class Slice(Operator):
    """Each axis keeps `range(begin, end, step)`; with a negative step, `end` may be -1."""

    kind = "slice"

    begin: tuple[int, ...]
    end: tuple[int, ...]
    step: tuple[int, ...]

    @classmethod
    def along(cls, shape: Shape, axis: int, begin: int, end: int, step: int = 1) -> "Slice":
        """A slice of one axis."""
        check_axis(axis, shape)
        bounds = [(0, size, 1) for size in shape]
        bounds[axis] = (begin, end, step)
        return cls(*zip(*bounds, strict=True))

    @classmethod
    def sized(cls, shape: Shape, begin: Sequence[int], sizes: Sequence[int]) -> "Slice":
        """A size of -1 takes the rest of its axis."""
        axes = zip(begin, sizes, shape, strict=True)
        end = tuple(n if size == -1 else at + size for at, size, n in axes)
        return cls(tuple(begin), end, (1,) * len(shape))

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1)
        cause = f"the slice {self.begin} to {self.end} by {self.step} does not suit {source.shape}"
        ranks = {len(part) for part in (self.begin, self.end, self.step, source.shape)}
        require(len(ranks) == 1 and all(self.step), cause)
        ranges = list(map(range, self.begin, self.end, self.step))
        for kept, size in zip(ranges, source.shape, strict=True):
            require(kept and 0 <= kept[0] < size and 0 <= kept[-1] < size, cause)
        return TensorType(tuple(map(len, ranges)), source.dtype)

    def execute(self, *inputs: Array) -> Array:
        ends = [None if end < 0 else end for end in self.end]
        return np.asarray(inputs[0][tuple(map(slice, self.begin, ends, self.step))])


@dataclass(frozen=True)
class Pad(Operator):
    kind = "pad"

    padding: tuple[Pair, ...]
    value: float = 0

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1)
        require(
            0 < len(self.padding) == len(source.shape) and min(map(min, self.padding)) >= 0,
            f"the padding {self.padding} does not suit shape {source.shape}",
        )
        low, high = range_of(source.dtype)
        require(low <= self.value <= high, f"the padding value {self.value} is not {source.dtype}")
        shape = (size + sum(pair) for size, pair in zip(source.shape, self.padding, strict=True))
        return TensorType(tuple(shape), source.dtype)

    def execute(self, *inputs: Array) -> Array:
        return np.pad(inputs[0], self.padding, constant_values=self.value)


@dataclass(frozen=True)
class Interleave(Operator):
    """`out[:, i::fy, j::fx] = inputs[i * fx + j]`. Later phases may be a row or column shorter."""

    kind = "interleave"

    factor: Pair

    def infer(self, *inputs: TensorType) -> TensorType:
        down, across = self.factor
        require(min(self.factor) > 0 and inputs, f"the factor {self.factor} must be positive")
        operands(inputs, down * across, inputs[0].dtype)
        require(all(len(phase.shape) == 4 for phase in inputs), "its inputs need four axes")
        batch, height, width, channels = shape = self._shape([phase.shape for phase in inputs])
        for index, phase in enumerate(inputs):
            row, column = divmod(index, across)
            size = len(range(row, height, down)), len(range(column, width, across))
            require(
                phase.shape == (batch, *size, channels),
                f"phase {index} of shape {phase.shape} does not suit an output of {shape}",
            )
        return TensorType(shape, inputs[0].dtype)

    def execute(self, *inputs: Array) -> Array:
        down, across = self.factor
        result = np.empty(self._shape([phase.shape for phase in inputs]), inputs[0].dtype)
        for index, phase in enumerate(inputs):
            result[:, index // across :: down, index % across :: across] = phase
        return result

    def _shape(self, phases: list[Shape]) -> Shape:
        across = self.factor[1]
        height = sum(shape[1] for shape in phases[::across])
        return phases[0][0], height, sum(shape[2] for shape in phases[:across]), phases[0][3]
