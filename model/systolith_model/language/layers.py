"""A model's matrices as operators: as the file defines them, or in the array's widths."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from systolith_model.graph import Operator
from systolith_model.language.model import EMBEDDING, OUTPUT, LanguageModel
from systolith_model.language.stored import BLOCK, KEPT_BITS, WITH_MINIMUMS, Stored
from systolith_model.operators import FullyConnected, WeightOnlyFullyConnected

Widths = Mapping[str, int]
"""The bits of each matrix. One that is not here keeps the file's values."""


def matrices(model: LanguageModel) -> dict[str, Stored]:
    """By the name of the layer."""
    tensors = {OUTPUT: model.tensors[EMBEDDING], **model.tensors}
    return {
        name.removesuffix(".weight"): tensor
        for name, tensor in tensors.items()
        if len(tensor.shape) == 2 and name != EMBEDDING
    }


def choose_widths(model: LanguageModel, bits: int | None) -> dict[str, int]:
    """4 `bits` narrow every matrix but the output layer, which is the most sensitive to that.
    Nothing widens a matrix that has 4."""
    narrow = (bits or model.default_bits) == 4
    return {
        name: 4 if narrow and name != "output" else KEPT_BITS.get(tensor.type, 8)
        for name, tensor in matrices(model).items()
    }


def matrix_bytes(model: LanguageModel, widths: Widths) -> dict[str, int]:
    """In the device's memory, with the blocks' multipliers and minimums but without padding."""

    def bits(name: str, tensor: Stored) -> float:
        return widths[name] + (16 + 8 * (tensor.type in WITH_MINIMUMS)) / BLOCK

    return {name: int(x.size * bits(name, x)) // 8 for name, x in matrices(model).items()}


def conversions(model: LanguageModel, widths: Widths) -> list[str]:
    """A sentence for each type that does not keep its own integers."""
    changed = Counter[tuple[str, int]]()
    for name, tensor in matrices(model).items():
        if name in widths and KEPT_BITS.get(tensor.type) != widths[name]:
            changed[tensor.type.name, widths[name]] += model.copies(name)
    return [
        f"{count} {kind} {'matrix is' if count == 1 else 'matrices are'} rounded to {bits} bits, "
        f"with a scale for each {BLOCK} weights"
        for (kind, bits), count in changed.items()
    ]


def operators(model: LanguageModel, widths: Widths) -> dict[str, Operator]:
    def operator(name: str, tensor: Stored) -> Operator:
        stored = model.tensors.get(f"{name}.bias")
        bias = None if stored is None else stored.real()
        if bits := widths.get(name, KEPT_BITS.get(tensor.type)):
            return WeightOnlyFullyConnected(tensor.blocks(bits), bias)
        zeros = np.zeros(tensor.shape[0], np.float32)
        return FullyConnected(tensor.real(), zeros if bias is None else bias)

    return {name: operator(name, tensor) for name, tensor in matrices(model).items()}
