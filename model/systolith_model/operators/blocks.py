"""Fully connected layers whose weights have a scale for each block of inputs."""

import math
from dataclasses import dataclass

import numpy as np

from systolith_model.errors import require
from systolith_model.graph import Array, Operator, TensorType
from systolith_model.operators.checks import FLOAT32, INT8, INT16, INT32, UINT8, operands
from systolith_model.operators.rounding import scale

_STRIPE = 2**22
"""How many weights become floats at a time."""
_CACHED, _FEWEST_OUTPUTS = 2**17, 16
"""So many floats stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class BlockWeights:
    """A matrix [O, I] of `values * scales + minimums`. The last block of a row may be short."""

    values: Array
    """int8 [O, I], within -8..7 if there are 4 `bits`."""
    bits: int
    block: int
    scales: Array
    """float32 [O, blocks], which may be negative."""
    minimums: Array | None = None
    """float32 [O, blocks]: what a value of 0 stands for."""

    def check(self) -> None:
        _check_values(self.values, self.bits)
        require(self.block > 0, f"a block of {self.block} inputs is not positive")
        shape = len(self.values), -(-self.values.shape[1] // self.block)
        for part in (self.scales, self.scales if self.minimums is None else self.minimums):
            require((part.shape, part.dtype) == (shape, FLOAT32), f"it needs {shape} float scales")
            require(np.isfinite(part).all(), "its scales hold NaN or infinity")

    def real(self, rows: slice | Array = slice(None)) -> Array:
        """Those rows as float32."""
        owners = np.arange(self.values.shape[1]) // self.block
        scaled = self.values[rows] * self.scales[rows].take(owners, -1)
        offsets = 0 if self.minimums is None else self.minimums[rows].take(owners, -1)
        return np.asarray(scaled + offsets, FLOAT32)


@dataclass(frozen=True, eq=False)
class WeightOnlyFullyConnected(Operator):
    """float32 [..., I] to [..., O], by weights that the file has quantized.

    The quantizer keeps their integers and scales, and quantizes the input at run time.
    """

    kind = "fully_connected"
    stackable = True

    weights: BlockWeights
    bias: Array | None = None

    def infer(self, *inputs: TensorType) -> TensorType:
        (source,) = operands(inputs, 1, FLOAT32)
        self.weights.check()
        outputs, depth = self.weights.values.shape
        require(source.shape[-1:] == (depth,), f"its input {source.shape} has not {depth} channels")
        suits = self.bias is None or self.bias.shape == (outputs,)
        require(suits, f"its bias has not one value for each of {outputs} outputs")
        return TensorType((*source.shape[:-1], outputs), FLOAT32)

    def execute(self, *inputs: Array) -> Array:
        outputs, depth = self.weights.values.shape
        step = max(_STRIPE // depth, 1)
        stripes = (self.weights.real(slice(at, at + step)) for at in range(0, outputs, step))
        result = np.concatenate([inputs[0] @ stripe.T for stripe in stripes], -1)
        return np.asarray(result if self.bias is None else result + self.bias, FLOAT32)

    def macs(self, output: TensorType, *inputs: TensorType) -> int:
        return math.prod(output.shape) * int(self.weights.values.shape[1])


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
        outputs, depth = self.weights.shape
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
        _check_values(self.weights, self.weight_bits)
        require(0 < self.block <= 1024, f"a block of {self.block} inputs is outside 1..1024")
        require(0 <= self.shift <= 63, f"the shift {self.shift} is outside 0..63")
        return TensorType((*source.shape[:-1], outputs), INT32)

    def execute(self, *inputs: Array) -> Array:
        (outputs, depth), blocks = self.weights.shape, self.multipliers.shape[1]
        block = min(self.block, depth)

        def by_block(rows: Array) -> Array:
            """As [blocks, rows, inputs]. A float32 holds a block's sum exactly."""
            rows = np.pad(rows, ((0, 0), (0, -depth % block))) if depth % block else rows
            return rows.astype(np.float32).reshape(len(rows), blocks, block).swapaxes(0, 1)

        rows = by_block(inputs[0].reshape(-1, depth))
        factors = inputs[1].reshape(-1, blocks).T[..., None] if inputs[1:] else 1
        total = np.empty((rows.shape[1], outputs), INT32)
        step = max(_CACHED // (blocks * max(block, 4 * len(total))), _FEWEST_OUTPUTS)
        for own in (slice(at, at + step) for at in range(0, outputs, step)):
            sums = rows @ by_block(self.weights[own]).swapaxes(1, 2)
            multipliers = self.multipliers[own].T[:, None].astype(np.int64, order="C") * factors
            total[:, own] = scale(sums, multipliers, self.shift, False).sum(axis=0)
        return total.reshape(*inputs[0].shape[:-1], -1)

    def macs(self, output: TensorType, *inputs: TensorType) -> int:
        return math.prod(output.shape) * int(self.weights.shape[1])


def _check_values(values: Array, bits: int) -> None:
    require(values.dtype == INT8 and values.ndim == 2, "its weights are not a matrix of int8")
    require(bits in (4, 8), f"its weights have {bits} bits; it needs 4 or 8")
    require(bits == 8 or -8 <= values.min() <= values.max() <= 7, "a weight exceeds int4")
