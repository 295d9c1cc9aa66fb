"""Weights that are a tensor of the run, on their way into the layout of weight tiles."""

from collections.abc import Iterator
from itertools import product

from systolith.driver.lower.kernels import Matrices
from systolith.driver.lower.vector.expressions import Read
from systolith.driver.lower.vector.passes import Pass, Result
from systolith.driver.lower.views import Piece, Span, View
from systolith.driver.mapping import ceil_div
from systolith_hw.config import Config
from systolith_hw.instructions import Element


def packing(matrices: Matrices, config: Config) -> Pass:
    """Copies matrices into the layout of int8 weight tiles, with zeros round them."""
    (piece,), (batch, outputs, inputs) = matrices.view.pieces, matrices.view.shape
    stack, down, along = (span.stride for span in piece.spans)
    lanes, rows = config.lanes, config.rows

    def parts(size: int, tile: int, room: int) -> Iterator[tuple[range, range, bool]]:
        """Some tiles, some places within each, and whether those hold weights."""
        full, rest = divmod(size, tile)
        for tiles, used in ((range(full), tile), (range(full, full + bool(rest)), rest)):
            yield from ((tiles, range(used), True), (tiles, range(used, room), False))

    pieces = []
    for one, other in product(
        parts(outputs, lanes, lanes), parts(inputs, rows, config.column_bytes)
    ):
        box = (range(batch), one[0], other[0], one[1], other[1])
        source, offset, strides = matrices.zeros, 0, (0, 0, 0, 0, 1)
        if one[2] and other[2]:
            source, strides = piece.source, (stack, lanes * down, rows * along, down, 1)
            offset = piece.offset + one[0].start * strides[1] + other[0].start * strides[2]
        if all(box):
            spans = (
                Span(x.start, 1, len(x), stride) for x, stride in zip(box, strides, strict=True)
            )
            pieces.append(Piece(source, offset, tuple(spans)))
    shape = (batch, ceil_div(outputs, lanes), ceil_div(inputs, rows), lanes, config.column_bytes)
    tiles = Read(View(shape, tuple(pieces)), Element.INT8)
    return Pass(tiles, [], Result(matrices.tiles, Element.INT8))
