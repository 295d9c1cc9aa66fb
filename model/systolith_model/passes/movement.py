"""What a run of reshapes and transposes does to the order of a tensor's elements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from systolith_model.graph import Operator, Shape
from systolith_model.limits import MAX_RANK
from systolith_model.operators import Reshape, Transpose


class Loop(NamedTuple):
    size: int
    stride: int


@dataclass(frozen=True)
class Movement:
    """Nested loops, outermost first, that visit the source's elements in their new order.

    No loop has size 1, and no two could be joined, so equal movements have equal loops.
    """

    loops: tuple[Loop, ...]

    @classmethod
    def of(cls, loops: Iterable[Loop]) -> "Movement":
        joined: list[Loop] = []
        for size, stride in loops:
            if joined and joined[-1].stride == size * stride:
                size *= joined.pop().size
            if size > 1:
                joined.append(Loop(size, stride))
        return cls(tuple(joined))

    @property
    def in_place(self) -> bool:
        return len(self.loops) < 2

    @property
    def keeps_rows(self) -> bool:
        """Whether neighbours along the last axis stay together."""
        return self.in_place or self.loops[-1].stride == 1

    def axes(self, shape: Shape) -> list[list[Loop]] | None:
        """The loops of each axis of the result, unless an axis cuts a loop unevenly."""
        rest, axes = list(self.loops), list[list[Loop]]()
        for left in shape:
            axes.append([])
            while left > 1:
                size, stride = rest.pop(0)
                taken = min(size, left)
                if max(size, left) % taken:
                    return None
                axes[-1].append(Loop(taken, stride * size // taken))
                if taken < size:
                    rest.insert(0, Loop(size // taken, stride))
                left //= taken
        return axes

    def transposed(self, shape: Shape, permutation: Sequence[int]) -> "Movement | None":
        if (axes := self.axes(shape)) is None:
            return None
        moved = Movement.of(loop for axis in permutation for loop in axes[axis])
        return moved if len(moved.loops) <= MAX_RANK else None

    def inverse(self) -> "Movement":
        strides = [prod(x.size for x in self.loops[at + 1 :]) for at in range(len(self.loops))]
        pairs = sorted(zip(self.loops, strides, strict=True), key=lambda pair: -pair[0].stride)
        return Movement.of(Loop(loop.size, stride) for loop, stride in pairs)

    def operators(self, shape: Shape) -> list[Operator]:
        """At most one transpose, with reshapes around it, that gives a result of `shape`."""
        if self.in_place:
            return [Reshape(shape)]
        axes = self.axes(shape)
        if axes and max(map(len, axes)) == 1:
            loops = [axis[0] if axis else Loop(1, prod(shape)) for axis in axes]
        else:
            loops = list(self.loops)
        stored = sorted(range(len(loops)), key=lambda index: -loops[index].stride)
        return [
            Reshape(tuple(loops[index].size for index in stored)),
            Transpose(tuple(map(stored.index, range(len(loops))))),
            *([] if tuple(loop.size for loop in loops) == shape else [Reshape(shape)]),
        ]


def movements(shape: Shape, operators: Iterable[Operator]) -> list[Movement]:
    """What reshapes and transposes do to a tensor: one movement, or more if they do not compose."""
    still = Movement.of([Loop(prod(shape), 1)])
    found = [still]
    for operator in operators:
        if isinstance(operator, Reshape):
            shape = operator.shape
            continue
        assert isinstance(operator, Transpose)
        if moved := found[-1].transposed(shape, operator.permutation):
            found[-1] = moved
        else:
            found.append(still.transposed(shape, operator.permutation) or still)
        shape = tuple(shape[axis] for axis in operator.permutation)
    return found
