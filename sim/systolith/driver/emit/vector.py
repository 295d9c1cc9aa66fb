"""Unrolls a bundle, block by block, into LOADs, VECTORs and STOREs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from systolith.driver.emit.hazards import MEMORY, Extent
from systolith.driver.emit.stream import Stream
from systolith.driver.emit.transfers import copy
from systolith.driver.emit.weights import WeightStream
from systolith.driver.lower.vector.assembly import Line
from systolith.driver.lower.vector.expressions import Read, reads
from systolith.driver.lower.vector.passes import Pass
from systolith.driver.lower.views import dense_strides
from systolith.driver.program import Content
from systolith.driver.schedule.bundles import Bundle, Staged
from systolith_hw.config import Config
from systolith_hw.instructions import Instruction, Source
from systolith_hw.isa import Load, Store, Vector

Block = Sequence[range]


class Operand(NamedTuple):
    """Where a box begins, the step along each of its axes, and the bytes of an element."""

    address: int
    steps: Sequence[int]
    size: int


class VectorUnroller:
    """One serves a whole segment, since the unit keeps its table from one bundle to the next."""

    def __init__(
        self, config: Config, stream: Stream, weights: WeightStream, addresses: Mapping[str, int]
    ) -> None:
        self._config, self._stream, self._weights = config, stream, weights
        self._addresses = addresses
        self._table = b"", False

    def run(self, bundle: Bundle) -> None:
        plan = self._plan = bundle.plan
        self._bank, self._places = bundle.bank, bundle.places(self._config)
        self._turns = Counter[Staged]()
        self._held: dict[Staged, tuple[list[range], Operand]] = {}
        for block in bundle.blocks():
            for table, by_lane in (self._table_of(each, block) for each in plan.passes):
                if table and (table, by_lane) != self._table:
                    self._load_table(table, by_lane, bundle.table_address(len(table)))
            for each in plan.passes:
                if plan.only_copies:
                    read = each.expression
                    assert isinstance(read, Read) and each.output
                    box, place = self._claim(plan.results[each.output.name], block)
                    self._copy(Load, Staged(read.view, read.element.size), box, place)
                else:
                    self._execute(each, block)
                for name in (result.name for result in each.results if result.name in plan.wanted):
                    self._copy(Store, plan.results[name], *self._held[plan.results[name]])

    def _table_of(self, each: Pass, block: Block) -> tuple[bytes | None, bool]:
        """And whether it has a byte for each lane."""
        if (tables := each.channel_tables) is None:
            return each.assembled.table, False
        spare = self._config.vector_lanes - len(block[-1])
        return np.pad(tables[:, block[-1]], ((0, 0), (0, spare))).tobytes(), True

    def _load_table(self, table: bytes, by_lane: bool, address: int) -> None:
        """Through the area, where it overwrites whatever was held."""
        self._table, self._held = (table, by_lane), {}
        near = Extent(self._bank, address, len(table))
        blob = self._weights.place(table, lambda: table)
        load = Load(memory=blob.start, bank=self._bank, buffer=address, length=len(table))
        self._stream.append(load, [Extent(MEMORY, blob.start, len(blob))], [near])
        program = (Instruction(a=Source.FIRST, b=Source.FIRST, c=Source.FIRST),)
        command = Vector(
            bank=self._bank,
            load_table=1,
            table_buffer=address,
            lane_tables=by_lane,
            program=program,
        )
        self._stream.append(command, [near])

    def _claim(self, staged: Staged, block: Block) -> tuple[list[range], Operand]:
        """The next copy of a tensor's place, for its box of this block."""
        box, copies = staged.box(block), self._places[staged]
        steps, _ = staged.steps([*map(len, box)], self._config)
        place = Operand(copies[self._turns[staged] % len(copies)], steps, staged.size)
        self._turns[staged] += 1
        self._held[staged] = box, place
        return box, place

    def _copy(self, kind: type[Load | Store], staged: Staged, box: Block, place: Operand) -> None:
        copy(self._stream, kind, staged.view.box(box), self._bank, *place, self._addresses)

    def _operand(self, read: Read, block: Block) -> Operand:
        """Loads it, unless the block before needed the same box or a pass before has made it."""
        if staged := self._plan.inputs.get(read):
            if staged not in self._held or self._held[staged][0] != staged.box(block):
                self._copy(Load, staged, *self._claim(staged, block))
            address, steps, size = self._held[staged][1]
            axes = zip(steps, staged.view.shape, strict=True)
            return Operand(address, [step * (length > 1) for step, length in axes], size)
        (piece,) = read.view.pieces
        if piece.source in self._plan.resident:
            steps = [span.stride for span in piece.spans]
            corner = sum(indices.start * step for indices, step in zip(block, steps, strict=False))
            start = self._plan.resident[piece.source] + piece.offset + corner
            return Operand(start, steps, read.element.size)
        _, made = self._held[self._plan.results[piece.source]]
        steps = [*made.steps[: len(block)], *(span.stride for span in piece.spans[len(block) :])]
        return Operand(made.address + piece.offset, steps, read.element.size)

    def _execute(self, each: Pass, block: Block) -> None:
        box = [*block, *map(range, each.shape[len(block) :])]
        shape = [*map(len, box)]
        operands: dict[object, Operand] = {
            x: self._operand(x, block) for x in reads(each.expression)
        }
        if output := each.output:
            _, operands["output"] = self._claim(self._plan.results[output.name], block)
            steps = [stride * output.element.size for stride in dense_strides(each.shape)]
            start = sum(indices.start * step for indices, step in zip(box, steps, strict=True))
            operands["content"] = Operand(start, steps, output.element.size)
        if each.reduction:
            _, place = self._claim(self._plan.results[each.reduction.name], block)
            operands["reduction"] = place._replace(steps=[*place.steps[:-1], 0])
        rows_matter = bool(each.reduce) or each.channel_tables is not None
        for loops, moved in _nests(shape, operands, rows_matter=rows_matter):
            self._command(each, loops, moved)

    def _command(self, each: Pass, loops: Sequence[int], operands: dict[object, Operand]) -> None:
        def extent(operand: Operand) -> Extent:
            last = sum((size - 1) * step for size, step in zip(loops, operand.steps, strict=True))
            return Extent(self._bank, operand.address, last + operand.size)

        program = tuple(self._instruction(line, operands) for line in each.assembled.lines)
        planes, rows, length = loops
        command = Vector(
            instructions=len(program),
            planes=planes,
            rows=rows,
            length=length,
            bank=self._bank,
            reduce=each.reduce,
            program=program,
        )
        content, writes = None, []
        if each.output:
            output, (offset, steps, _) = operands["output"], operands["content"]
            command.output, command.buffer = each.output.element, output.address
            command.plane_step, command.row_step = output.steps[:2]
            content = Content(each.output.name, offset, (steps[0], steps[1]))
            writes.append(extent(output))
        if each.reduction:
            command.reduce_buffer = operands["reduction"].address
            writes.append(extent(operands["reduction"]))
        sources = [extent(operand) for key, operand in operands.items() if isinstance(key, Read)]
        self._stream.append(command, sources, writes, content)

    def _instruction(self, line: Line, operands: Mapping[object, Operand]) -> Instruction:
        fields = dict(line.fields)
        for name, read in (("vector", line.vector), ("scalar", line.scalar)):
            if read:
                address, (plane_step, row_step, step), size = operands[read]
                fields |= {name: read.element, f"{name}_buffer": address, "bank": self._bank}
                fields |= {f"{name}_plane_step": plane_step, f"{name}_row_step": row_step}
                if step > size:
                    fields["vector_skip"] = (step - size) // self._config.bank_width
        return Instruction(**fields)


def _nests(
    shape: Sequence[int], operands: Mapping[object, Operand], *, rows_matter: bool
) -> Iterator[tuple[list[int], dict[object, Operand]]]:
    """Cuts a box into nests of three loops, with the longest rows that every operand allows."""
    sizes, steps = [shape[-1]], [[operand.steps[-1] for operand in operands.values()]]
    for axis in reversed(range(len(shape) - 1)):
        own = [operand.steps[axis] for operand in operands.values()]
        follows = own == [step * sizes[-1] for step in steps[-1]]
        if follows and not (rows_matter and len(sizes) == 1):
            sizes[-1] *= shape[axis]
        elif shape[axis] > 1:
            sizes.append(shape[axis])
            steps.append(own)
    missing = max(0, 3 - len(sizes))
    sizes, steps = sizes + [1] * missing, steps + [[0] * len(operands)] * missing
    for indices in product(*map(range, sizes[:2:-1])):
        moved = {}
        for (key, operand), own_steps in zip(
            operands.items(), zip(*steps, strict=True), strict=True
        ):
            offset = sum(map(prod, zip(indices, own_steps[:2:-1], strict=True)))
            moved[key] = Operand(operand.address + offset, own_steps[2::-1], operand.size)
        yield sizes[2::-1], moved
