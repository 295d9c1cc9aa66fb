"""The arrays of the generated C: its constants, and the state that it keeps in the program."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from systolith.driver.allocation import aligned
from systolith.driver.compiler import ADDRESS_SPACE
from systolith.driver.program import Program
from systolith.export.c_text import Buffer, c_type, definition
from systolith_model.errors import require
from systolith_model.graph import Array

MOST_BYTES_IN_C = 4096
"""A compiler takes minutes over an embedding table, so larger arrays go in the program."""


class Tables:
    def __init__(self, program: Program) -> None:
        self.program = program
        """With the large arrays after its own image. The C finds them from `memory`."""
        self._in_c: dict[str, Array] = {}
        self.states: list[tuple[int, Buffer]] = []
        """The address of each in the program's memory, and its initial value."""
        self._names: dict[tuple[str, bytes], str] = {}

    def add(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Buffer:
        array = np.asarray(values, dtype)
        key = kind, data = c_type(array.dtype), array.tobytes()
        if key not in self._names:
            if len(data) > MOST_BYTES_IN_C:
                self._names[key] = f"((const {kind} *)(memory + {self._place(data)}u))"
            else:
                self._names[key] = name = f"table_{len(self._in_c)}"
                self._in_c[name] = array
        return Buffer(self._names[key], array.shape, array.dtype)

    def definitions(self, code: str) -> list[str]:
        """Of the arrays that `code` uses. An index along an axis of size 1 is never written."""
        used = set(re.findall(r"\btable_\d+", code))
        return [definition(name, array) for name, array in self._in_c.items() if name in used]

    def add_state(self, initial: Array) -> int:
        """Its address. Loading the program sets it, so each copy of a program has its own."""
        self.states.append((address := self._place(initial.tobytes()), self.add(initial)))
        return address

    def _place(self, data: bytes) -> int:
        address, image = self.program.memory_bytes, self.program.image
        end = address + aligned(len(data))
        require(end < ADDRESS_SPACE, "its tensors and weights exceed 4 GiB of memory")
        self.program = replace(self.program, image=(*image, (address, data)), memory_bytes=end)
        return address
