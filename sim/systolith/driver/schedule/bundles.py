"""Bundles: passes of the vector unit that run together, block by block, in an area of one bank.

The passes of a bundle share their outer axes, and a block is a box along those. What one pass makes
for the next stays on chip, and what comes from memory or goes to it is double buffered.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, product
from math import prod
from typing import NamedTuple

from systolith.driver.allocation import aligned
from systolith.driver.lower.vector.expressions import Read, reads
from systolith.driver.lower.vector.passes import Pass
from systolith.driver.lower.views import View, dense_strides
from systolith.driver.mapping import ceil_div, even_pieces
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.isa import Vector, largest
from systolith_model.graph import Shape

_MOST_ELEMENTS = largest(Vector, "rows")
_FEWEST_BLOCKS = 4
"""A large bundle is cut at least so often, so that its transfers overlap its work."""
_LARGE = 8192


class Staged(NamedTuple):
    """A tensor of which each block has a box on chip."""

    view: View
    """In memory. An axis along which it only repeats has a size of 1."""
    size: int
    """Of an element."""
    across: int | None = None
    """The axis that is contiguous in memory, where that is not the last: it is read by columns."""

    @classmethod
    def of(cls, read: Read) -> "Staged":
        view, size = read.view, read.element.size
        view = view.box(
            [range(1 if view.repeats_along(a) else n) for a, n in enumerate(view.shape)]
        )
        if view.has_rows(size):
            return cls(view, size)
        spans = enumerate(view.pieces[0].spans[:-1])
        return cls(view, size, next((a for a, x in spans if x.size > 1 and x.stride == size), None))

    def box(self, block: Sequence[range]) -> list[range]:
        whole = list(map(range, self.view.shape))
        return [
            own if len(own) == 1 else part for own, part in zip(whole, block, strict=False)
        ] + whole[len(block) :]

    def steps(self, shape: Sequence[int], config: Config) -> tuple[list[int], int]:
        """Of a box of this shape on chip, and its bytes."""
        steps, end = [0] * len(shape), self.size
        for axis in sorted(range(len(shape)), key=lambda axis: (axis != self.across, -axis)):
            steps[axis], end = end, end * shape[axis]
            if axis == self.across:
                # The elements of a column then lie in different RAMs of the bank.
                end += (self.size - end) % config.bank_width
        return steps, end


@dataclass(frozen=True)
class Plan:
    """The passes of a bundle, and the number of outer axes that they share."""

    passes: Sequence[Pass]
    rank: int
    wanted: Collection[str]
    """The tensors that must reach memory."""
    resident: Mapping[str, int]
    """The addresses of those that are in the bank already."""

    @property
    def outer(self) -> Shape:
        return self.passes[0].shape[: self.rank]

    @cached_property
    def results(self) -> dict[str, Staged]:
        return {
            name: Staged(View.of(name, shape, element.size), element.size)
            for each in self.passes
            for (name, element), shape in each.results.items()
        }

    @cached_property
    def inputs(self) -> dict[Read, Staged]:
        """What is loaded from memory."""
        every = (read for each in self.passes for read in reads(each.expression))
        on_chip = self.results.keys() | self.resident.keys()
        return {x: Staged.of(x) for x in every if x.view.sources[0] not in on_chip}

    @cached_property
    def only_copies(self) -> bool:
        """LOAD and STORE can do it alone."""
        (first, *others), read = self.passes, self.passes[0].expression
        if others or first.reduce or read not in self.inputs or not first.output:
            return False
        assert isinstance(read, Read)
        staged = self.inputs[read]
        plain = staged.across is None and staged.view.shape[-1] == read.shape[-1]
        return plain and read.element.size == first.output.element.size

    def slots(self, block: Shape, config: Config) -> dict[Staged, tuple[int, int]]:
        """For each tensor on chip, the bytes of a copy and the number of copies."""
        inputs = () if self.only_copies else self.inputs.values()
        slots, box = {}, list(map(range, block))
        for staged in (*inputs, *self.results.values()):
            shape = tuple(map(len, staged.box(box)))
            moves = staged in inputs or staged.view.sources[0] in self.wanted
            size = aligned(staged.steps(shape, config)[1], BUS_BYTES)
            slots[staged] = size, 1 + (moves and shape != staged.view.shape)
        return slots

    def elements(self, block: Shape) -> int:
        """Of its largest pass, in one block."""
        return prod(block) * max(prod(each.shape[self.rank :]) for each in self.passes)

    def block(self, space: int, config: Config) -> Shape | None:
        """The largest that fits. The outermost axes are cut first, but one that is read by columns
        keeps runs that suit the bus for as long as it can."""
        block = list(self.outer)
        if self.passes[0].channel_tables is not None:
            block[-1] = min(block[-1], config.vector_lanes)
        most = min(_MOST_ELEMENTS, max(_LARGE, self.elements(self.outer) // _FEWEST_BLOCKS))

        def fits(axis: int, size: int, most: int = most) -> bool:
            shape = (*block[:axis], size, *block[axis + 1 :])[: self.rank]
            slots = self.slots(shape, config).values()
            return self.elements(shape) <= most and sum(map(prod, slots)) <= space

        runs = {x.across: 2 * BUS_BYTES // x.size for x in self.inputs.values()}
        for axis, unit in [(a, units.get(a, 1)) for units in (runs, {}) for a in range(self.rank)]:
            sizes = [block[axis], *reversed(range(unit, block[axis], unit))]
            first = bisect_left(sizes, True, key=partial(fits, axis))
            block[axis] = sizes[min(first, len(sizes) - 1)]
            if first < len(sizes):
                return tuple(block)
        return tuple(block) if fits(0, 1, _MOST_ELEMENTS) else None


@dataclass(frozen=True)
class Bundle:
    layer: int
    plan: Plan
    block: Shape
    bank: int
    addresses: range

    @property
    def loads(self) -> list[View]:
        return [read.view for read in self.plan.inputs]

    def table_address(self, size: int) -> int:
        """The middle of the area is the part that the array is least likely to be using."""
        return self.addresses.start + (len(self.addresses) - size) // 2 // BUS_BYTES * BUS_BYTES

    def blocks(self) -> Iterator[tuple[range, ...]]:
        axes = zip(self.plan.outer, self.block, strict=True)
        cuts = [even_pieces(range(size), ceil_div(size, most)) for size, most in axes]
        if self.plan.passes[0].channel_tables is None:
            return product(*cuts)
        return ((*rest, channels) for channels in cuts[-1] for rest in product(*cuts[:-1]))

    def places(self, config: Config) -> dict[Staged, range]:
        """The address of each copy of each tensor."""
        slots = self.plan.slots(self.block, config)
        starts = accumulate(map(prod, slots.values()), initial=self.addresses.start)
        return {
            staged: range(start, start + size * copies, size)
            for (staged, (size, copies)), start in zip(slots.items(), starts, strict=False)
        }


def is_plain(read: Read) -> bool:
    """Whether an instruction can read it from a dense tensor on chip."""
    view = read.view
    along = view.has_rows(read.element.size) or view.repeats_along(len(view.shape) - 1)
    return along and len(view.pieces) == 1


def shared_rank(passes: Sequence[Pass]) -> int | None:
    """The most outer axes along which each pass needs only its own block of those before it."""
    made: dict[str, tuple[Shape, int]] = {}
    rank = len(passes[0].shape)
    for each in passes:
        rank = min(rank, len(each.shape) - bool(each.reduce))
        while each.shape[:rank] != passes[0].shape[:rank]:
            rank -= 1
        for read in reads(each.expression):
            view, size = read.view, read.element.size
            if made.keys().isdisjoint(view.sources):
                continue
            if not is_plain(read):
                return None
            while not _stays_in_block(view, size, *made[view.sources[0]], rank):
                rank -= 1
        made |= {name: (shape, element.size) for (name, element), shape in each.results.items()}
    return rank


def _stays_in_block(view: View, size: int, shape: Shape, own_size: int, rank: int) -> bool:
    (piece,), strides = view.pieces, [stride * own_size for stride in dense_strides(shape)]
    outer = zip(piece.spans[:rank], strides, strict=False)
    end = piece.offset + size + sum((x.size - 1) * x.stride for x in piece.spans[rank:])
    same = all(span.size == 1 or span.stride == stride for span, stride in outer)
    return same and end <= own_size * prod(shape[rank:])
