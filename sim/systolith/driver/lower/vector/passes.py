"""Passes: each evaluates one expression for all its elements, and stores or reduces the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from systolith.driver.lower.vector.assembly import Assembly, assemble
from systolith.driver.lower.vector.expressions import (
    Constant,
    Expression,
    Operation,
    Read,
    moved,
    reads,
    rebuilt,
    walk,
)
from systolith.driver.lower.vector.values import SIGN, Value
from systolith.driver.lower.views import View
from systolith_hw.instructions import Combine, Element, Reduce
from systolith_model.graph import Array, Node, Shape
from systolith_model.operators.checks import BFLOAT16

ELEMENTS = {
    np.dtype(np.bool_): Element.UINT8,
    np.dtype(np.int8): Element.INT8,
    np.dtype(np.uint8): Element.UINT8,
    np.dtype(np.int16): Element.INT16,
    np.dtype(np.int32): Element.WORD,
    np.dtype(np.float32): Element.WORD,
    BFLOAT16: Element.BFLOAT16,
}
"""The types that the accelerator can hold."""
FLOATS = (np.dtype(np.float32), BFLOAT16)
_SHORT_ROW = 32
_LATENCY_BOUND, _WORTH_A_PASS = 512, 6


class Result(NamedTuple):
    """A dense tensor that a pass makes."""

    name: str
    element: Element


@dataclass(eq=False)
class Pass:
    """All that it reads has the expression's shape. Rows lie along the last axis."""

    expression: Expression
    nodes: list[Node]
    """Those of the graph whose work it does."""
    output: Result | None = None
    reduce: Reduce = Reduce.NONE
    reduction: Result | None = None
    arrival: int = -1
    """See `Builder.arrival`."""

    @property
    def shape(self) -> Shape:
        return self.expression.shape

    @property
    def results(self) -> dict[Result, Shape]:
        pairs = ((self.output, self.shape), (self.reduction, (*self.shape[:-1], 1)))
        return {result: shape for result, shape in pairs if result}

    @property
    def sizes(self) -> dict[str, int]:
        """Of its results, in bytes."""
        return {name: prod(shape) * x.size for (name, x), shape in self.results.items()}

    @property
    def views(self) -> list[View]:
        return [read.view for read in reads(self.expression)]

    @property
    def channel_tables(self) -> Array | None:
        """If it only looks each channel up in a column of its own."""
        table = self.expression.table if isinstance(self.expression, Operation) else None
        return table if table is not None and table.ndim > 1 else None

    @cached_property
    def assembled(self) -> Assembly:
        assembly = assemble(self.expression)
        assert assembly is not None
        return assembly


class Label(NamedTuple):
    """The graph's tensor that an expression stands for, and the nodes that made it."""

    result: Result
    nodes: list[Node]


@dataclass
class Builder:
    """Makes the passes that the values of a graph need, as late as it can."""

    fresh: Callable[[str], str]
    """A name that no tensor has."""
    constants: dict[str, Array]
    nodes: list[Node] = field(default_factory=list)
    """Those that are being lowered."""
    types: Sequence[np.dtype[Any]] = ()
    """Of the inputs of the last of them, and then of its output."""
    passes: list[Pass] = field(default_factory=list)
    """Those that are in no layer yet."""
    latest: str = ""
    """The output of the array's layer before them."""
    labels: dict[Expression, Label] = field(default_factory=dict)
    _stored: dict[Expression, Read] = field(default_factory=dict)

    def add_constant(self, data: Array) -> str:
        self.constants[name := self.fresh("constant")] = data
        return name

    def temporary(self, element: Element, nodes: list[Node]) -> Label:
        """For a tensor that the graph does not have."""
        return Label(Result(self.fresh("temporary"), element), nodes)

    def constant(self, data: Array, name: str | None = None) -> Value:
        """In the fewest bytes that hold it. `name` is that of `data`, if it has one."""
        is_float = data.dtype in FLOATS
        words = data.astype(np.float32 if is_float else np.int32).view(np.uint32)
        if (words == words.flat[0]).all():
            return Value(
                Constant(() if data.size == 1 else data.shape, int(words.flat[0])), is_float
            )
        for dtype in (BFLOAT16, np.float32) if is_float else (np.int8, np.int16, np.int32):
            if np.array_equal(narrow := data.astype(dtype), data, equal_nan=is_float):
                break
        if name is None or narrow.itemsize < data.itemsize:
            name, data = self.add_constant(narrow), narrow
        element = ELEMENTS[data.dtype]
        return Value(Read(View.of(name, data.shape, element.size), element), is_float)

    def settled(self, root: Expression, shape: Shape | None = None) -> Expression:
        """With what is stored read, not computed again, and every part in the whole's shape.

        A part that is broadcast is stored first, so that it is computed for fewer elements.
        """
        shape = root.shape if shape is None else shape

        def substitute(part: Expression) -> Expression | None:
            if isinstance(part, Operation) and prod(part.shape) < prod(shape):
                part = self.stored(part)
            part = self._stored.get(part, part)
            return (
                Read(part.view.broadcast(shape), part.element) if isinstance(part, Read) else None
            )

        return rebuilt(root, shape, substitute)

    def stored(self, expression: Expression) -> Read:
        """Under its tensor's name if it has one."""
        if isinstance(expression, Read):
            return expression
        if expression not in self._stored:
            element = expression.element if isinstance(expression, Operation) else Element.WORD
            label = self.labels.get(expression) or self.temporary(element, self.nodes)
            self._stored[expression] = self.write(expression, label)
        return self._stored[expression]

    def keep(self, value: Value) -> Value:
        """For a value that several passes read."""
        return Value(self.stored(value.expression), value.is_float)

    def write(self, expression: Expression, label: Label) -> Read:
        """A pass that writes it as a dense tensor, even if it only copies."""
        (name, element), shape = label.result, expression.shape
        fitted = self._fitted(expression, _squeezed(shape) or (1,))
        self._append(fitted, label.nodes, label.result)
        return Read(View.of(name, shape, element.size), element)

    def moved(self, value: Value, shape: Shape, move: Callable[[View], View | None]) -> Value:
        """A change of layout. If views cannot express it, the value is made dense first."""
        expression = value.expression
        if (result := moved(self.settled(expression), shape, move)) is None:
            result = moved(self.stored(expression), shape, move)
        if result is None:
            read = self.stored(expression)
            result = moved(self.write(read, self.temporary(read.element, self.nodes)), shape, move)
        assert result is not None
        return Value(result, value.is_float)

    def reshaped(self, value: Value, shape: Shape) -> Value:
        if shape == value.shape:
            return value
        return self.moved(value, shape, lambda view: view.reshaped(shape))

    def transposed(self, value: Value, axes: Sequence[int]) -> Value:
        if list(axes) == sorted(axes):
            return value
        shape = tuple(value.shape[axis] for axis in axes)
        return self.moved(value, shape, lambda view: view.transposed(axes))

    def reduced(self, reduce: Reduce, value: Value, axes: Sequence[int] = (-1,)) -> Value:
        """The axes stay, with a size of 1."""
        shape = value.shape
        gone = sorted(axis % len(shape) for axis in axes)
        kept = [axis for axis in range(len(shape)) if axis not in gone]
        sizes = _squeezed(tuple(shape[axis] for axis in gone))
        if not sizes:
            return abs(value) if reduce == Reduce.MAGNITUDE else value
        if sizes[-1] < _SHORT_ROW:
            sizes = (prod(sizes),)
        value = self.transposed(value, [*kept, *gone])
        outer = _squeezed(value.shape[: len(kept)])
        for count in range(len(sizes), 0, -1):
            rows = self.reshaped(value, (*outer, *sizes[:count]))
            value = Value(self._reduce_rows(reduce, rows.expression), value.is_float)
        return self.reshaped(value, tuple(1 if a in gone else n for a, n in enumerate(shape)))

    def _reduce_rows(self, reduce: Reduce, rows: Expression) -> Read:
        if reduce == Reduce.FLOAT_MAXIMUM and (signed := _under_magnitude(rows)):
            reduce, rows = Reduce.MAGNITUDE, signed
        rows, result = self._fitted(rows, rows.shape), Result(self.fresh("reduction"), Element.WORD)
        host = self._maker_of(rows) or self._append(rows, [], None)
        host.reduce, host.reduction, host.nodes = reduce, result, [*host.nodes, *self.nodes]
        return Read(View.of(result.name, rows.shape[:-1], result.element.size), result.element)

    def _maker_of(self, rows: Expression) -> Pass | None:
        """The pass that stores these rows, if it can reduce them as it goes."""
        if not isinstance(rows, Read) or not (name := rows.view.dense_source(rows.element.size)):
            return None
        for maker in self.passes:
            whole = maker.output == (name, rows.element) and prod(maker.shape) == prod(rows.shape)
            if whole and not maker.reduce and maker.channel_tables is None:
                new = moved(maker.expression, rows.shape, lambda view: view.reshaped(rows.shape))
                if new and assemble(new):
                    maker.expression = new
                    return maker
        return None

    def arrival(self, expression: Expression) -> int:
        """The last byte of the array's latest output on which it depends, or -1."""
        pieces = (piece for read in reads(expression) for piece in read.view.pieces)
        makers = {name: each for each in self.passes for name in each.sizes}
        ends = (
            piece.last if piece.source == self.latest else makers[piece.source].arrival
            for piece in pieces
            if piece.source == self.latest or piece.source in makers
        )
        return max(ends, default=-1)

    def _store_early_parts(self, root: Expression) -> None:
        """A small pass takes as long as its program, and the array waits for it. Parts that need
        less of the array's output, such as an LSTM's first gates, can be done while it works."""
        last = self.arrival(root)
        for part in walk(root):
            if isinstance(part, Operation) and self.arrival(part) == last:
                for operand in part.operands:
                    if self.arrival(operand) < last and len(walk(operand)) > _WORTH_A_PASS:
                        self.stored(operand)

    def _append(self, expression: Expression, nodes: list[Node], output: Result | None) -> Pass:
        self.passes.append(Pass(expression, nodes, output, arrival=self.arrival(expression)))
        return self.passes[-1]

    def _fitted(self, expression: Expression, shape: Shape) -> Expression:
        """As one program, in a shape that differs only in axes of size 1. Until it fits, its
        largest part that does is stored."""

        def squeezed(part: Expression) -> Expression:
            result = moved(self.settled(part), shape, lambda view: view.reshaped(shape))
            assert result is not None
            return result

        if prod(shape) <= _LATENCY_BOUND:
            self._store_early_parts(expression := self.settled(expression))
        while not assemble(squeezed(expression)):
            expression = self.settled(expression)
            parts = [part for part in walk(expression)[:-1] if isinstance(part, Operation)]
            parts.sort(key=lambda part: -len(walk(part)))
            self.stored(next(part for part in parts if assemble(squeezed(part))))
        return squeezed(expression)


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _under_magnitude(expression: Expression) -> Expression | None:
    """The x of `abs(x)`."""
    match expression:
        case Operation(fields={"combine": Combine.AND}, operands=(x, Constant(bits=bits))):
            return x if bits == SIGN - 1 else None
    return None
