"""The random choices that the steps of a graph have in common."""

from collections.abc import Callable
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike

from systolith.regress.dice import Dice
from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.graph import Operator, Shape


class Maker:
    def __init__(self, source: Generator | Dice) -> None:
        dice = source if isinstance(source, Dice) else Dice(source)
        self.between, self.small, self.chance = dice.between, dice.small, dice.chance
        self.pick, self.data, self.steps = dice.pick, dice.data, dice.steps
        self.one_of = dice.one_of
        self.builder = GraphBuilder("random")
        self.earlier: list[str] = []
        self.outputs: list[str] = []

    def shape(self, tensor: str) -> Shape:
        return self.builder.tensor(tensor).shape

    def dtype(self, tensor: str) -> np.dtype[Any]:
        return self.builder.tensor(tensor).dtype

    def input(self, shape: Shape, dtype: DTypeLike = np.int8) -> str:
        return self.builder.input(self.builder.fresh("input"), shape, dtype)

    def image(self) -> str:
        shape = (1 + self.chance(0.15), self.small(14), self.small(20), self.small(40))
        self.earlier.append(self.input(shape))
        return self.earlier[-1]

    def add(self, operator: Operator, *inputs: str) -> str:
        return self.builder.add(self.builder.fresh(operator.kind), operator, *inputs)

    def zero_point(self) -> int:
        return int(self.pick({0: 1, -128: 1, 127: 1, self.between(-127, 126): 4}))

    def addend(self) -> ops.Addend:
        zero_point = self.zero_point()
        return ops.Addend(zero_point, self.between(1 << 30, (1 << 31) - 1), self.between(31, 34))

    def requantize(self, channels: int, spread: float) -> ops.Requantize:
        """Brings values of this size to about 50, so that few saturate."""
        count = channels if self.chance(0.7) else 1
        multiplier = self.data().integers(1 << 30, 1 << 31, count)
        if self.chance(0.2):
            multiplier[:] = 1 << 30  # Ties become common.
        shift = 31 + int(np.log2(spread / 50)) + self.data().integers(-1, 2, count)
        low, high = (
            (-128, 127) if self.chance(0.7) else (self.between(-128, 0), self.between(0, 127))
        )
        rounding, zero_point = self.chance(0.6), self.between(-60, 60)
        return ops.Requantize(multiplier.astype(np.int32), shift, rounding, zero_point, low, high)

    def weighted(self, *shape: int) -> dict[str, Any]:
        bits = 4 if self.chance(0.6) else 8
        limit = 1 << (bits - 1)
        offset = self.between(-limit, limit - 1) if self.chance(0.1) else 0
        spread = 60 * (limit + abs(offset)) * sqrt(prod(shape[1:]))
        raw = self.chance(0.15)
        bias = 1 << 31 if raw else int(spread)
        return {
            "weights": self.data().integers(-limit, limit, shape, np.int8),
            "weight_bits": bits,
            "bias": self.data().integers(-bias, bias, shape[0], np.int32),
            "input_zero_point": self.zero_point(),
            "weight_zero_point": offset,
            "requantize": None if raw else self.requantize(shape[0], spread),
        }

    def window(self, tensor: str, *, pooling: bool) -> dict[str, Any]:
        """A kernel, with enough padding for one window at least."""
        kernel, stride, dilation, padding = [], [], [], []
        for size in self.shape(tensor)[1:3]:
            kernel.append(min(self.small(7), size) if pooling else self.small(7))
            stride.append(self.small(3))
            dilation.append(1 if pooling or self.chance(0.8) else self.between(2, 4))
            reach = (kernel[-1] - 1) * dilation[-1] + 1
            most = 0 if self.chance(0.3) else reach - 1 if pooling else reach
            before = self.between(0, most)
            padding += [before, max(self.between(0, most), reach - size - before)]
        window = {"kernel": tuple(kernel), "stride": tuple(stride), "padding": tuple(padding)}
        return window if pooling else window | {"dilation": tuple(dilation)}

    def partner(self, wanted: Callable[[Shape], bool], shape: Shape) -> str:
        """An earlier tensor that suits, or else a new input."""
        images = (name for name in self.earlier if self.dtype(name) == np.int8)
        suitable = [name for name in images if wanted(self.shape(name))]
        return self.pick(dict.fromkeys(suitable, 1)) if suitable else self.input(shape)
