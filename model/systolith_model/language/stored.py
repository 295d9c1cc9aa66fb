"""A tensor in one of GGUF's types, and the integers and scales that it holds."""

import math
from dataclasses import dataclass, replace

import gguf
import numpy as np

from systolith_model.errors import InputError, require
from systolith_model.graph import Array, Shape
from systolith_model.operators import BlockWeights

Type = gguf.GGMLQuantizationType

BLOCK = 32
KEPT_BITS = {Type.Q4_0: 4, Type.Q4_1: 4, Type.Q4_K: 4, Type.Q8_0: 8}
"""The types whose own integers and scales the array can use."""
WITH_MINIMUMS = (Type.Q4_1, Type.Q4_K)

_STRIPE = 2**22
"""How many weights become floats at a time."""


@dataclass(frozen=True, eq=False)
class Stored:
    name: str
    type: Type
    data: Array
    """As the gguf package has it: numbers where numpy has the type, and otherwise bytes."""

    @property
    def shape(self) -> Shape:
        if self.data.dtype != np.uint8:
            return self.data.shape
        return tuple(gguf.quant_shape_from_byte_shape(self.data.shape, self.type))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def rows(self, which: Array | slice) -> "Stored":
        if len(self.shape) == 1:
            return Stored(self.name, Type.F32, self.real()[which])
        return replace(self, data=self.data[which])

    def real(self) -> Array:
        """As float32."""
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(gguf.dequantize(self.data, self.type), np.float32)
        except NotImplementedError:
            raise InputError(
                f"its tensor {self.name!r} has the type {self.type.name}, which is not supported"
            ) from None
        require(np.isfinite(values).all(), f"its tensor {self.name!r} holds NaN or infinity")
        return values

    def blocks(self, bits: int) -> BlockWeights:
        """A matrix's own blocks if they have that width, or else those of Q4_0 or Q8_0."""
        if KEPT_BITS.get(self.type) == bits:
            return _unpack(self.type, self.data)
        (outputs, depth), kind = self.shape, Type.Q4_0 if bits == 4 else Type.Q8_0
        step, padding = max(_STRIPE // depth, 1), ((0, 0), (0, -depth % BLOCK))
        stripes = (self.rows(slice(at, at + step)).real() for at in range(0, outputs, step))
        data = np.concatenate([gguf.quantize(np.pad(x, padding), kind) for x in stripes])
        whole = _unpack(kind, data)
        return replace(whole, values=whole.values[:, :depth])


def _unpack(kind: Type, data: Array) -> BlockWeights:
    """A nibble q becomes q - 8, and the minimums make up for that."""
    blocks = data.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])
    scales, minimums = _float16(blocks[:, :2]), None
    if kind == Type.Q8_0:
        values = blocks[:, 2:].view(np.int8)
    elif kind == Type.Q4_K:
        # Eight blocks, two to each run of 32 bytes, with scales and minimums of 6 bits.
        steps, depths = gguf.quants.Q4_K.get_scale_min(blocks[:, 4:16])
        scales, minimums = scales * steps, -_float16(blocks[:, 2:4]) * depths
        values = _nibbles(blocks[:, 16:].reshape(-1, BLOCK))
    else:
        minimums = _float16(blocks[:, 2:4]) if kind == Type.Q4_1 else None
        values = _nibbles(blocks[:, -BLOCK // 2 :])
    rows = len(data), -1
    if minimums is not None:
        minimums = (minimums + 8 * scales).reshape(rows)
    values = np.ascontiguousarray(values).reshape(rows)
    return BlockWeights(values, KEPT_BITS[kind], BLOCK, scales.reshape(rows), minimums)


def _float16(pairs: Array) -> Array:
    return pairs.view("<f2").astype(np.float32)


def _nibbles(runs: Array) -> Array:
    """The low nibbles of each run of bytes come first, and then the high ones."""
    return np.concatenate([runs & 15, runs >> 4], axis=1).view(np.int8) - np.int8(8)
