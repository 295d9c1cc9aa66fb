"""The pieces of generated C: types, literals, strings, arrays and loops."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from systolith_model.graph import Array, Shape

_HALVES = ("bfloat16", "float16")
_STORED_AS = {"bool": "uint8", **dict.fromkeys(_HALVES, "uint16")}
_PLAIN = re.compile(rb"[\w ./:;,()\[\]+=-]")


def is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "iub"


def c_type(dtype: DTypeLike) -> str:
    """A bool is a byte, and a float of 16 bits is those bits."""
    name = np.dtype(dtype).name
    return {"float32": "float", "float64": "double"}.get(name) or f"{_STORED_AS.get(name, name)}_t"


def literal(value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
    """One value as it is stored."""
    with np.errstate(over="ignore"):
        (text,) = _literals(np.asarray(value).astype(dtype))
    return f"({text})" if text.startswith("-") else text


def _literals(array: Array) -> Iterable[str]:
    values = array.reshape(-1).view(_STORED_AS.get(array.dtype.name, array.dtype))
    if values.dtype.kind == "f":
        odd = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
        return (odd.get(x) or x + "f" * (values.itemsize == 4) for x in map(str, values))
    return ("INT64_MIN" if x == -(2**63) else f"{x}{'u' * (x >= 2**63)}" for x in values.tolist())


def quoted(text: str) -> str:
    """A string that is also safe in a comment, whatever the text."""
    each = (bytes([byte]) for byte in text.encode(errors="replace"))
    return '"' + "".join(x.decode() if _PLAIN.match(x) else f"\\{x[0]:03o}" for x in each) + '"'


def definition(name: str, array: Array) -> str:
    items = re.findall(r"(\S.{0,94},) ", "".join(f"{x}, " for x in _literals(array)))
    return block(f"static const {c_type(array.dtype)} {name}[{array.size}] =", *items) + ";"


def indented(*parts: str) -> str:
    """Lays lines out by the braces at their ends."""
    lines, depth = [], 0
    for line in map(str.strip, "\n".join(parts).split("\n")):
        depth -= line.startswith("}")
        lines.append("    " * depth + line if line else "")
        depth += line.endswith("{")
    return "\n".join(lines)


def block(opening: str, *body: str) -> str:
    return "\n".join([f"{opening} {{", *filter(None, body), "}"])


def loops(counts: Mapping[str, int], *body: str) -> str:
    """Nested, with the first index outermost. The index "0" of `indices` needs no loop."""
    heads = [f"for (long {x} = 0; {x} < {count}; {x}++)" for x, count in counts.items() if x != "0"]
    text = "\n".join(filter(None, body))
    for head in reversed(heads or [""]):
        text = block(head, text)
    return text


def indices(shape: Shape) -> list[str]:
    return ["0" if size == 1 else f"i{axis}" for axis, size in enumerate(shape)]


def over(shape: Shape, *body: str) -> str:
    """Loops with the `indices` of a shape."""
    return loops(dict(zip(indices(shape), shape, strict=True)), *body)


@dataclass(frozen=True)
class Buffer:
    """A dense tensor behind a pointer. Indices are C, and broadcast as shapes do in numpy."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def value_type(self) -> str:
        """Holds whatever `get` gives."""
        if is_real(self.dtype):
            return "double" if self.dtype == np.float64 else "float"
        return "uint64_t" if self.dtype == np.uint64 else "int64_t"

    def at(self, *indices: str) -> str:
        """An element as it is stored."""
        terms, stride = list[str](), 1
        for index, size in zip(reversed(indices), reversed(self.shape), strict=False):
            if size != 1 and index != "0":
                factor = f"({index})" if " " in index else index
                terms.insert(0, index if stride == 1 else f"{factor} * {stride}")
            stride *= size
        return f"{self.name}[{' + '.join(terms) or 0}]"

    def get(self, *indices: str) -> str:
        stored = self.at(*indices)
        return f"from_{self.dtype}({stored})" if self.dtype.name in _HALVES else stored

    def set(self, value: str, *indices: str) -> str:
        """An integer wraps."""
        convert = f"to_{self.dtype}" if self.dtype.name in _HALVES else f"({c_type(self.dtype)})"
        return f"{self.at(*indices)} = {convert}({value}){' != 0' * (self.dtype.kind == 'b')};"

    def reshaped(self, *shape: int) -> "Buffer":
        return replace(self, shape=shape)

    def grouped(self, *cuts: int) -> "Buffer":
        """With one axis for those before the first cut, one for those up to the next, and so on."""
        parts = map(slice, (0, *cuts), (*cuts, None))
        return self.reshaped(*(math.prod(self.shape[part]) for part in parts))

    def around(self, axis: int) -> "Buffer":
        """With three axes, of which `axis` is the middle one."""
        return self.grouped(axis := axis % len(self.shape), axis + 1)
