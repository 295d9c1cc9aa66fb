"""What the C form of an operator is written with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from systolith.export.c_text import Buffer, indices, literal, over
from systolith.export.tables import Tables
from systolith_model import operators as ops
from systolith_model.graph import Array


class Levels(NamedTuple):
    """The 256 values that `dequantize` makes of a type of 8 bits."""

    dequantize: ops.Dequantize
    dtype: np.dtype[Any]


@dataclass
class Step:
    """The body of a C function, whose parameters are `inputs` and `output`."""

    inputs: Sequence[Buffer]
    output: Buffer
    tables: Tables
    levels: Levels | None = None
    """Set if the first input has no other values."""
    exact: bool = True
    """Whether it gives the golden model's bits. A math library, or a float sum, may not."""

    @property
    def place(self) -> list[str]:
        """The indices of the output's element, within `each`."""
        return indices(self.output.shape)

    def each(self, result: str, *statements: str, operands: int | None = None) -> str:
        """Makes each element from those of the first `operands` inputs, named a, b and c."""
        values = (
            f"const {x.value_type} {name} = {x.get(*self.place)};"
            for name, x in zip("abc", self.inputs[:operands], strict=False)
        )
        return over(self.output.shape, *values, *statements, self.output.set(result, *self.place))

    def by_channel(self, values: Array, channel: str | None = None) -> str:
        """One number, or one for each channel: that of `each` by default."""
        if values.size == 1:
            return literal(values, values.dtype)
        return self.tables.add(values.reshape(-1)).at(channel or self.place[-1])

    def curve(self, function: Callable[[Array], Array], form: str, x: str) -> str:
        """A function that C's `form` only comes near to. Of few `levels`, it is an exact table."""
        if not self.levels:
            self.exact = False
            return form
        dequantize, dtype = self.levels
        lowest = np.iinfo(dtype).min
        with np.errstate(all="ignore"):
            table = function(dequantize.execute(np.arange(lowest, lowest + 256).astype(dtype)))
        level = f"nearest({x} / {literal(dequantize.scale)}, 1) + {dequantize.zero_point - lowest}"
        return self.tables.add(table).at(f"within({level}, 0, 255)")


def refuse_if(condition: str) -> str:
    return f"if ({condition}) return SYSTOLITH_BAD_INPUT;"


def saturated(value: str, dtype: np.dtype[Any]) -> str:
    bounds = np.iinfo(dtype)
    return f"within({value}, {bounds.min}, {bounds.max})"


def rounded_to(value: str, dtype: np.dtype[Any]) -> str:
    """A float as that type, with ties to even."""
    return value if dtype == np.float32 else saturated(f"nearest({value}, 1)", dtype)


def less(value: str, zero_point: int) -> str:
    return f"({value} {'+' if zero_point < 0 else '-'} {abs(zero_point)})" if zero_point else value


def requantized(step: Step, how: ops.Requantize, value: str, channel: str | None = None) -> str:
    """`value` first wraps to 32 bits."""
    multiplier, shift = (step.by_channel(x, channel) for x in (how.multiplier, how.shift))
    steps = f"scaled((int32_t)({value}), {multiplier}, {shift}, {how.double_round:d})"
    return f"within({less(steps, -how.zero_point)}, {how.minimum}, {how.maximum})"
