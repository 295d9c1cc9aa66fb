"""Unrolls one step of a schedule, block by block, into commands."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from systolith.driver.allocation import aligned
from systolith.driver.emit.blocks import BlockLayout
from systolith.driver.emit.epilogue import drain_fields
from systolith.driver.emit.hazards import MEMORY, Extent
from systolith.driver.emit.packing import (
    Part,
    has_small_records,
    pack_records,
    pack_tables,
    pack_tiles,
)
from systolith.driver.emit.staging import Stager
from systolith.driver.emit.stream import Stream
from systolith.driver.emit.transfers import Patch
from systolith.driver.emit.weights import WeightStream
from systolith.driver.lower.kernels import MatMul, scaled
from systolith.driver.mapping import Walk, ceil_div, even_pieces, packing_pitch
from systolith.driver.program import Content
from systolith.driver.schedule.problem import extent
from systolith.driver.schedule.steps import Region, Work
from systolith.driver.timing import cost
from systolith_hw.config import Config
from systolith_hw.isa import POSITION_BITS, Compute, Drain

Block = tuple[range, ...]
"""One image, and some of its output rows and columns."""


class _Round(NamedTuple):
    """The COMPUTEs before one DRAIN. Only scaled blocks may take several such rounds."""

    parts: list[tuple[Part, Walk]]
    blocks: range


def _pieces(total: int | range, size: int) -> list[range]:
    indices = range(total) if isinstance(total, int) else total
    return [indices[start : start + size] for start in range(0, len(indices), size)]


class Unroller:
    def __init__(
        self, config: Config, stream: Stream, weights: WeightStream, stager: Stager, work: Work
    ) -> None:
        self.config, self.stream, self.weights, self.stager = config, stream, weights, stager
        self.work, self.kernel, self.tiling = work, work.kernel, work.tiling
        self.geometry = work.kernel.geometry
        self.arithmetic = drain_fields(work.kernel.epilogue)
        self.small_records = has_small_records(work.kernel)
        blocks, columns = work.kernel.epilogue.blocks, work.tiling.columns
        self._layout = blocks and BlockLayout(config, work.kernel, columns, blocks.multipliers)
        self._borrowed: list[Extent] = []
        """The memory from which the next COMPUTE's weights came, if other tensors may reuse it."""

    def run(self) -> None:
        rounds = [*self._rounds()]
        for block, chunk in self._steps():
            for parts, scaled_blocks in rounds:
                for number, (part, walk) in enumerate(parts, 1):
                    last = number == len(parts)
                    header, tiles = self._fetch(chunk, part, walk, scaled_blocks, last=last)
                    compute = self._compute(block, chunk, part, walk, tiles)
                    compute.resume, compute.suspend = number > 1, not last
                self._drain(block, chunk, header, scaled_blocks)

    def _rounds(self) -> Iterator[_Round]:
        walk, window = self.tiling.walk, self.tiling.columns.window
        rows, columns = map(_pieces, self.geometry.taps, walk[:2])
        for span in _pieces(window, max(walk.block, walk.channels) if walk.block else window):
            parts = [Part(*cut) for cut in product(rows, columns, _pieces(span, walk.channels))]
            blocks = range(0)
            if walk.block:
                blocks = range(span.start // walk.block, ceil_div(span.stop, walk.block))
            yield _Round([(part, self._walk(part)) for part in parts], blocks)

    def _steps(self) -> Iterator[tuple[Block, range]]:
        tiling, (images, rows, columns) = self.tiling, self.work.pixels
        cuts = zip((images, rows, columns), (1, tiling.height, tiling.width), strict=True)
        blocks = list(
            product(*(even_pieces(axis, ceil_div(len(axis), most)) for axis, most in cuts))
        )
        chunks = _pieces(ceil_div(self.geometry.channels, tiling.columns.channels), tiling.chunk)
        if tiling.pixels_first:
            return product(blocks, chunks)
        return ((block, chunk) for chunk in chunks for block in blocks)

    def _channels(self, chunk: range) -> range:
        channels = scaled(chunk, self.tiling.columns.channels)
        return range(channels.start, min(channels.stop, self.geometry.channels))

    def _walk(self, part: Part) -> Walk:
        """A last part that is smaller than the others may not merge or pack as they do."""
        usual = self.tiling.walk
        walk = Walk(len(part.rows), len(part.columns), len(part.channels), *usual[3:])
        if walk[1:] == usual[1:]:
            return walk
        spaced = isinstance(self.work.source_place, Region) and walk.channels != usual.channels
        return walk._replace(merged=walk.merged and not spaced, packed=False)

    def _fetch(
        self, chunk: range, part: Part, walk: Walk, blocks: range, *, last: bool
    ) -> tuple[range, range]:
        """The positions of the table and records, which only the last part has, and of tiles."""
        config, kernel, columns = self.config, self.kernel, self.tiling.columns
        if layout := self._layout:
            matrix = self.weights.share(kernel, layout.pack)
            records = matrix[layout.records(chunk, blocks)] if last else range(0)
            lines, skipped = layout.tiles(chunk, part, walk)
            positions = self.weights.fetch((kernel, chunk, part), records, matrix[lines])
            return positions[: len(records)], positions[len(records) + skipped :]
        chunk, small = self._shared(chunk), self.small_records
        head = self._tables(chunk) if last else b""

        def pack() -> bytes:
            records = pack_records(config, kernel, columns, chunk, small) if last else b""
            if isinstance(kernel, MatMul):
                return head + records
            return head + records + pack_tiles(config, kernel, columns, chunk, part, walk)

        key = (kernel, chunk, part)
        positions = self.weights.fetch(key, self.weights.place(key, pack))
        if isinstance(kernel, MatMul):
            return positions, self._fetch_tiles(kernel, chunk, part)
        full, rest = divmod(len(self._channels(chunk)), columns.channels)
        count = full * cost.record_lines(config, columns.channels, small=small)
        count += bool(rest) * cost.record_lines(config, rest, small=small)
        header = len(head) + last * count * config.line_bytes
        return positions[:header], positions[header:]

    def _tables(self, chunk: range) -> bytes:
        """What comes before a chunk's records. Only the first chunk has a table that all share."""
        table, channels = self.kernel.epilogue.table, self._channels(chunk)
        if table is None or (table.ndim == 1 and chunk.start):
            return b""
        if table.ndim == 1:
            return table.tobytes()
        return pack_tables(self.config, table[channels.start : channels.stop])

    def _fetch_tiles(self, kernel: MatMul, chunk: range, part: Part) -> range:
        """From the tensor into which a bundle has copied them."""
        config, (_, outputs, inputs) = self.config, kernel.matrices.view.shape
        down, along = ceil_div(outputs, config.lanes), ceil_div(inputs, config.rows)
        first = (kernel.batch * down + chunk.start) * along + part.channels.start // config.rows
        start = self.stager.addresses[kernel.matrices.tiles] + first * config.tile_bytes
        size = len(chunk) * ceil_div(len(part.channels), config.rows) * config.tile_bytes
        lines = range(start - start % config.line_bytes, aligned(start + size, config.line_bytes))
        self._borrowed = [Extent(MEMORY, lines.start, len(lines))]
        return self.weights.fetch((kernel, lines), lines)[start - lines.start :]

    def _shared(self, chunk: range) -> range:
        """The chunk whose weights and records this one uses."""
        full = chunk.stop * self.tiling.columns.channels <= self.geometry.channels
        return range(len(chunk)) if full and self.geometry.uniform else chunk

    def _input(
        self, block: Block, chunk: range, part: Part, walk: Walk
    ) -> tuple[Patch, list[range]]:
        """What a COMPUTE reads, and its box, counted from the corner of the first window."""
        kernel, step = self.kernel, self.tiling.columns.step
        box, shifted = [block[0]], []
        for axis, (outputs, taps) in enumerate(zip(block[1:], part[:2], strict=True)):
            stride, dilation = kernel.stride[axis], kernel.dilation[axis]
            start = kernel.corner[axis] + outputs.start * stride + taps.start * dilation
            stop = start + int(extent(len(outputs), stride, len(taps), dilation))
            box.append(range(max(start, 0), min(stop, kernel.source.shape[axis + 1])))
            shifted.append(range(box[-1].start - start, box[-1].stop - start))
        start = chunk.start * step + part.channels.start
        depth = (len(chunk) - 1) * step + walk.channels
        box.append(range(start, min(start + depth, kernel.source.shape[3])))

        place = self.work.source_place
        if not all(box):
            return Patch(place.bank, 0, 0, 0), [range(0)] * 3
        pitch = len(box[2]) * depth
        if walk.packed:
            pitch = packing_pitch(self.config, walk, kernel.dilation[0], pitch) or pitch
        elif walk.depthwise and walk.height > 1:
            pitch = self.config.two_line_pitch(pitch)
        patch = self.stager.read(kernel.source, box, place, (pitch, depth))
        return patch, [*shifted, range(len(box[3]))]

    def _compute(self, block: Block, chunk: range, part: Part, walk: Walk, tiles: range) -> Compute:
        config, kernel = self.config, self.kernel
        patch, (rows, pixels, channels) = self._input(block, chunk, part, walk)
        height, width = len(block[1]), len(block[2])
        stride, keep, tap_step, taps_at_once = kernel.stride, (1, 1), kernel.dilation, (1, 1)
        if walk.depthwise:
            height, width = (height - 1) * stride[0] + 1, (width - 1) * stride[1] + 1
            stride, keep = (1, 1), stride
            tap_step = taps_at_once = (config.window_rows, config.window_columns)
        x_tap_step = walk.block or tap_step[1] * patch.pixel_step
        line = (len(pixels) - 1) * patch.pixel_step + len(channels)
        # A step that is never taken may be too large for its field.
        command = Compute(
            bank=patch.bank,
            buffer=patch.address,
            x=-pixels.start * patch.pixel_step,
            y=-rows.start * patch.line_step,
            x_limit=line,
            y_limit=len(rows) * patch.line_step,
            x_step=stride[1] * patch.pixel_step * (width > 1 or walk.depthwise),
            y_step=stride[0] * patch.line_step * (height > 1 or walk.depthwise),
            x_tap_step=x_tap_step * (walk.runs > taps_at_once[1]),
            y_tap_step=tap_step[0] * patch.line_step * (walk.height > taps_at_once[0]),
            tile_step=self.tiling.columns.step,
            run=walk.run,
            kernel_width=walk.runs,
            kernel_height=walk.height,
            width=width,
            height=height,
            keep_x=keep[1],
            keep_y=keep[0],
            column_tiles=len(chunk),
            weights=tiles.start % (1 << POSITION_BITS),
            padding=-128 if kernel.maximum else kernel.zero_point,
            int8=self.tiling.columns.int8,
            depthwise=walk.depthwise,
            pack=walk.packed,
            maximum=kernel.maximum,
            zero_points=kernel.nine_bits,
            blocks=bool(walk.block),
            two_lines=walk.depthwise and config.two_line_pitch(patch.line_step) == patch.line_step,
        )
        # Zero weights may meet any byte of a line, also those between the pixels' own channels.
        reads = [patch.extent(len(rows), 1, line), *self.weights.extents(tiles)]
        self.stream.append(command, reads + self._borrowed)
        return command

    def _drain(self, block: Block, chunk: range, header: range, blocks: range) -> None:
        kernel, stager, channels = self.kernel, self.stager, self._channels(chunk)
        height, width = len(block[1]), len(block[2])
        reads = self.weights.extents(header)
        suspend = 0 < blocks.stop * self.geometry.block < self.geometry.inputs

        # The output's place comes first, since it may be that of factors which were staged before.
        patch = operand = Patch(0, 0, 0, 0)
        box = [*block, scaled(channels, self.geometry.output_bytes)]
        if not suspend:
            patch = stager.destination(box, self.work.output_place)
        if kernel.operand and self.work.operand_place:
            depth = self.geometry.operand_range(channels)
            steps = (width * len(depth), len(depth))
            operand = stager.read(kernel.operand, [*block, depth], self.work.operand_place, steps)
            reads.append(operand.extent(height, width, len(depth)))

        tables = self._tables(self._shared(chunk))
        if load_table := tables not in (b"", self.weights.tables):
            self.weights.tables = tables
        parameters = header.start + (not load_table) * len(tables)
        command = Drain(
            bank=patch.bank,
            buffer=patch.address,
            pixel_step=patch.pixel_step,
            line_step=patch.line_step,
            width=width,
            height=height,
            channels=len(channels),
            tile_channels=min(self.tiling.columns.channels, len(channels)),
            parameters=parameters % (1 << POSITION_BITS),
            load_table=load_table,
            small_records=self.small_records,
            operand_bank=operand.bank,
            operand_buffer=operand.address + blocks.start,
            operand_pixel_step=operand.pixel_step,
            operand_line_step=operand.line_step,
            blocks=len(blocks),
            resume=blocks.start > 0,
            suspend=suspend,
            **self.arithmetic,
        )
        if suspend:
            self.stream.append(command, reads)
            return
        (piece,) = self.work.output.box(box).pieces
        content = Content(
            piece.source, piece.offset, (piece.spans[1].stride, piece.spans[2].stride)
        )
        self.stream.append(command, reads, [patch.extent(height, width, len(box[3]))], content)
        stager.store(self.work.output, box, patch)
