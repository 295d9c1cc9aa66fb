"""What the vector unit computes for each element, as a graph of single operations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from systolith.driver.lower.views import View
from systolith_hw.instructions import Element
from systolith_model.graph import Array, Shape


class Stage(Enum):
    """The parts of an instruction."""

    MULTIPLY = auto()
    LOOK_UP = auto()
    COMBINE = auto()
    FINISH = auto()
    CLAMP = auto()


@dataclass(frozen=True, eq=False)
class Constant:
    """The same 32 bits in every element."""

    shape: Shape
    bits: int


@dataclass(frozen=True)
class Read:
    view: View
    element: Element

    @property
    def shape(self) -> Shape:
        return self.view.shape


@dataclass(frozen=True, eq=False)
class Operation:
    """`fields` are those of an instruction. The operands broadcast to `shape`."""

    shape: Shape
    stage: Stage
    operands: tuple["Expression", ...]
    fields: Mapping[str, int]
    table: Array | None = None
    """For a lookup: int8 or 32 bits, or int8 with a column for each element of a row."""
    element: Element = Element.WORD
    """The smallest type that is known to hold the result."""


Expression = Constant | Read | Operation


def walk(root: Expression) -> list[Expression]:
    """Every part once, each after its operands."""
    found: dict[Expression, None] = {}

    def visit(part: Expression) -> None:
        if part not in found:
            for operand in part.operands if isinstance(part, Operation) else ():
                visit(operand)
            found[part] = None

    visit(root)
    return list(found)


def reads(root: Expression) -> list[Read]:
    return [part for part in walk(root) if isinstance(part, Read)]


def rebuilt(
    root: Expression, shape: Shape, substitute: Callable[[Expression], Expression | None]
) -> Expression:
    """In a new shape, with each part replaced for which `substitute` gives something.

    A part that does not change stays the same object.
    """
    done: dict[Expression, Expression] = {}

    def visit(part: Expression) -> Expression:
        if part not in done:
            new = substitute(part) or part
            if isinstance(new, Operation):
                operands = tuple(map(visit, new.operands))
                if (operands, shape) != (new.operands, new.shape):
                    new = replace(new, shape=shape, operands=operands)
            done[part] = new
        return done[part]

    return replace(root, shape=shape) if isinstance(root, Constant) else visit(root)


def moved(root: Expression, shape: Shape, move: Callable[[View], View | None]) -> Expression | None:
    """A change of layout, made on each tensor that is read. None if one of them cannot make it."""
    leaves: dict[Expression, Expression] = {}
    for read in reads(root):
        if (view := move(read.view)) is None:
            return None
        leaves[read] = Read(view, read.element)
    return rebuilt(root, shape, leaves.get)
