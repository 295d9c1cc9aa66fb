"""Tensors as addressing: concat, slice, pad, resize and the like, without a copy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import NamedTuple, Self

from systolith_model.graph import Shape


class Span(NamedTuple):
    """The indices `start + k * step` of one axis, `stride` bytes apart in their source."""

    start: int
    step: int
    size: int
    stride: int


class Piece(NamedTuple):
    """The elements of a view that come from one dense tensor, from its byte `offset` on."""

    source: str
    offset: int
    spans: tuple[Span, ...]

    @property
    def last(self) -> int:
        """The offset of its last element."""
        return self.offset + sum((span.size - 1) * span.stride for span in self.spans)


def dense_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    """A tensor whose elements each lie in exactly one piece. The array's elements are bytes."""

    shape: Shape
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, source: str, shape: Shape, itemsize: int = 1, offset: int = 0) -> Self:
        axes = zip(shape, dense_strides(shape), strict=True)
        spans = (Span(0, 1, size, stride * itemsize) for size, stride in axes)
        return cls(shape, (Piece(source, offset, tuple(spans)),))

    @classmethod
    def joined(cls, shape: Shape, views: Sequence["View"]) -> Self:
        return cls(shape, tuple(piece for view in views for piece in view.pieces))

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(piece.source for piece in self.pieces))

    @property
    def strides(self) -> Shape | None:
        """The strides, if the view is one piece without repeats whose last axis is contiguous."""
        if len(self.pieces) != 1:
            return None
        axes = zip(self.pieces[0].spans, dense_strides(self.shape), strict=True)
        strides = tuple(span.stride if span.size > 1 else dense for span, dense in axes)
        return strides if all(strides) and strides[-1:] in ((), (1,)) else None

    def equals(self, other: "View") -> bool:
        """Whether both are the same strided piece, however they were made."""
        ends = [(x.shape, x.strides, x.pieces[0][:2]) for x in (self, other)]
        return ends[0] == ends[1] and self.strides is not None

    def dense_source(self, itemsize: int) -> str | None:
        """The tensor whose first elements these are, in their order."""
        source = self.pieces[0].source
        flat = (prod(self.shape),)
        same = self.reshaped(flat) == View.of(source, flat, itemsize).reshaped(flat)
        return source if same else None

    def has_rows(self, itemsize: int) -> bool:
        """Whether its last axis is contiguous in every piece."""
        spans = (span for piece in self.pieces for span in piece.spans[-1:])
        return all(x.size == 1 or (x.step, x.stride) == (1, itemsize) for x in spans)

    def repeats_along(self, axis: int) -> bool:
        """Whether it is the same at every index of the axis."""
        spans = (piece.spans[axis] for piece in self.pieces)
        return all(x.size == self.shape[axis] and (x.size == 1 or not x.stride) for x in spans)

    def reshaped(self, shape: Shape) -> "View | None":
        """None if axes that are merged or split have gaps, or are shared by several pieces."""
        pieces = []
        for piece in self.pieces:
            old = [pair for pair in zip(self.shape, piece.spans, strict=True) if pair[0] > 1]
            if (spans := _reshaped(old, shape)) is None:
                return None
            pieces.append(piece._replace(spans=spans))
        return View(shape, tuple(pieces))

    def transposed(self, permutation: Sequence[int]) -> "View":
        pieces = (p._replace(spans=tuple(p.spans[a] for a in permutation)) for p in self.pieces)
        return View(tuple(self.shape[axis] for axis in permutation), tuple(pieces))

    def broadcast(self, shape: Shape) -> "View":
        missing = len(shape) - len(self.shape)
        sizes = (1,) * missing + self.shape

        def widened(piece: Piece) -> Piece:
            spans = (Span(0, 1, 1, 0),) * missing + piece.spans
            return piece._replace(
                spans=tuple(
                    span if size == wanted else Span(0, 1, wanted, 0)
                    for span, size, wanted in zip(spans, sizes, shape, strict=True)
                )
            )

        return View(shape, tuple(map(widened, self.pieces)))

    def taken(self, axis: int, start: int, step: int, size: int) -> "View":
        """The indices `start + k * step` of an axis, for a step of 0 or more."""
        pieces = []
        for piece in self.pieces:
            if found := _intersect(piece.spans[axis], start, step, size):
                offset, span = found
                spans = (*piece.spans[:axis], span, *piece.spans[axis + 1 :])
                pieces.append(Piece(piece.source, piece.offset + offset, spans))
        return View((*self.shape[:axis], size, *self.shape[axis + 1 :]), tuple(pieces))

    def box(self, ranges: Sequence[range]) -> "View":
        view = self
        for axis, indices in enumerate(ranges):
            if indices != range(view.shape[axis]):
                view = view.taken(axis, indices.start, indices.step, len(indices))
        return view

    def moved(self, axis: int, start: int, step: int = 1) -> "View":
        """Index k of an axis becomes `start + k * step`. For `joined`, which gives the shape."""

        def move(piece: Piece) -> Piece:
            span = piece.spans[axis]
            span = span._replace(start=start + span.start * step, step=span.step * step)
            return piece._replace(spans=(*piece.spans[:axis], span, *piece.spans[axis + 1 :]))

        return replace(self, pieces=tuple(map(move, self.pieces)))

    def gathered(self, axis: int, indices: Sequence[int]) -> "View":
        """Index k of an axis comes from `indices[k]`, which never falls."""
        parts = [
            self.taken(axis, start, step, size).moved(axis, first, period)
            for first, period, start, step, size in _progressions(indices)
        ]
        return View.joined((*self.shape[:axis], len(indices), *self.shape[axis + 1 :]), parts)


def _reshaped(old: list[tuple[int, Span]], shape: Shape) -> tuple[Span, ...] | None:
    """`old` has the size and the span of each axis that is longer than 1. It is used up from the
    inside, and an axis of which a new one takes only a part leaves the rest."""
    spans = []
    for size in reversed(shape):
        if size == 1:
            spans.append(Span(0, 1, 1, 0))
            continue
        have, span = old.pop()
        while have % size:
            more, outer = old.pop()
            if (span.size, outer.size, outer.stride) != (have, more, span.stride * have):
                return None
            have, span = have * more, Span(0, 1, have * more, span.stride)
        if have > size:
            if span.size != have:
                return None
            old.append((have // size, Span(0, 1, have // size, span.stride * size)))
            span = Span(0, 1, size, span.stride)
        spans.append(span)
    return tuple(reversed(spans))


def _intersect(span: Span, start: int, step: int, size: int) -> tuple[int, Span] | None:
    """The k below `size` for which `start + k * step` is in `span`, and the first one's offset."""
    last = span.start + (span.size - 1) * span.step
    if step == 0:
        low, high, period = 0, size if span.start <= start <= last else 0, 1
    else:
        low = max(0, -((start - span.start) // step))
        high = min(size, (last - start) // step + 1)
        period = span.step // gcd(span.step, step)
    for first in range(low, min(high, low + period)):
        index, remainder = divmod(start + first * step - span.start, span.step)
        if remainder == 0:
            count = len(range(first, high, period))
            stride = span.stride * (period * step // span.step)
            return index * span.stride, Span(first, period, count, stride)
    return None


def _progressions(indices: Sequence[int]) -> list[tuple[int, int, int, int, int]]:
    """Few (first k, period of k, first index, step of index, count) that cover `indices`."""

    def runs(period: int) -> Iterator[tuple[int, int, int, int, int]]:
        for phase in range(period):
            values, begin = indices[phase::period], 0
            while begin < len(values):
                end = begin + 1
                step = values[end] - values[begin] if end < len(values) else 0
                while end < len(values) and values[end] - values[end - 1] == step:
                    end += 1
                yield phase + begin * period, period, values[begin], step, end - begin
                begin = end

    options = (list(runs(period)) for period in range(1, min(len(indices), 16) + 1))
    return min(options, key=len)
