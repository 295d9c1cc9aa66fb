"""A fully connected layer whose weights and inputs have a scale for each block of inputs."""

import math
from dataclasses import dataclass

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators.checks import INT8, INT16, INT32, UINT8, operands
from systolith_model.operators.rounding import scale


@dataclass(frozen=True, eq=False)
class BlockFullyConnected(Operator):
    """The int32 total over the blocks of `sum * multiplier * factor / 2**shift`.

    Each block's term is rounded, with ties up, and the total wraps. The inputs are int8 [..., I]
    and perhaps the uint8 factors [..., blocks], which are 1 otherwise. The last block may be short.
    Multipliers and factors are scales relative to those of a whole channel and a whole row, which
    the nodes that follow apply in float.
    """

    kind = "fully_connected"

    weights: Array
    """int8 [O, I]."""
    weight_bits: int
    block: int
    multipliers: Array
    """int16 [O, blocks], which may be negative."""
    shift: int

    def infer(self, *inputs: TensorType) -> TensorType:
        source, *factors = operands(inputs, 2 if len(inputs) > 1 else 1)
        operands((source,), 1, INT8)
        (outputs, depth), weights = self.weights.shape, self.weights
        blocks = -(-depth // self.block)
        require(source.shape[-1:] == (depth,), f"its input {source.shape} has not {depth} channels")
        require(
            factors in ([], [TensorType((*source.shape[:-1], blocks), UINT8)]),
            f"its factors are not uint8 with one for each of {blocks} blocks",
        )
        require(
            (self.multipliers.shape, self.multipliers.dtype) == ((outputs, blocks), INT16),
            f"its multipliers are not int16 with one for each of {blocks} blocks",
        )
        require(weights.dtype == INT8 and self.weight_bits in (4, 8), "its weights are not int8")
        require(
            self.weight_bits == 8 or -8 <= weights.min() <= weights.max() <= 7,
            "a weight exceeds int4",
        )
        require(0 < self.block <= 1024, f"a block of {self.block} inputs is outside 1..1024")
        require(0 <= self.shift <= 63, f"the shift {self.shift} is outside 0..63")
        return TensorType((*source.shape[:-1], outputs), INT32)

    def execute(self, *inputs: Array) -> Array:
        rows = inputs[0].reshape(-1, self.weights.shape[1]).astype(np.float32)
        total = np.zeros((len(rows), len(self.weights)), np.int64)
        for number, multipliers in enumerate(self.multipliers.T.astype(np.int64)):
            own = slice(number * self.block, (number + 1) * self.block)
            # A float32 holds a block's sum exactly.
            sums = rows[:, own] @ self.weights[:, own].T.astype(np.float32)
            factors = inputs[1][..., number].reshape(-1, 1) if inputs[1:] else 1
            total += scale(sums, multipliers * factors, self.shift, False)
        return total.astype(INT32).reshape(*inputs[0].shape[:-1], -1)

    def macs(self, output: TensorType, *inputs: TensorType) -> int:
        return math.prod(output.shape) * int(self.weights.shape[1])
