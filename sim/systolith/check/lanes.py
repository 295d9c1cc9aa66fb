"""What a VECTOR means. Values are int32 arrays by plane, row and element, floats as their bits."""

from collections.abc import Callable, Sequence

import numpy as np

from systolith.check.arithmetic import Access, grid, scale
from systolith_hw.config import Config
from systolith_hw.instructions import (
    TABLE_ENTRIES,
    VECTOR_REGISTERS,
    Combine,
    Element,
    Finish,
    Instruction,
    LookUp,
    Multiply,
    Reduce,
    Source,
)
from systolith_hw.isa import Vector
from systolith_model.graph import Array

_NAN = 0x7FC00000
_MAGNITUDE = 0x7FFFFFFF
_STORED = {
    Element.INT8: "i1",
    Element.UINT8: "u1",
    Element.INT16: "<i2",
    Element.BFLOAT16: "<i2",
    Element.WORD: "<i4",
}
_COMBINE: dict[Combine, Callable[[Array, Array], Array]] = {
    Combine.ADD: np.add,
    Combine.SUBTRACT: np.subtract,
    Combine.SUBTRACT_FROM: lambda p, c: np.subtract(c, p),
    Combine.MINIMUM: np.minimum,
    Combine.MAXIMUM: np.maximum,
    Combine.LESS: np.less,
    Combine.EQUAL: np.equal,
    Combine.AND: np.bitwise_and,
    Combine.OR: np.bitwise_or,
    Combine.XOR: np.bitwise_xor,
}


class UndefinedError(ValueError):
    """Its message goes on from the name of a command."""


class Lanes:
    """The vector unit, whose table lasts from one command to the next."""

    def __init__(self, config: Config, banks: Sequence[Array]) -> None:
        self._config, self._banks = config, banks
        self._table: Array | None = None
        """A column for each lane, or one for all."""

    def execute(self, c: Vector) -> list[Access]:
        """The accesses are the reads, then the stores in row-major order, then the reductions."""
        reads, writes = vector_accesses(c, self._config)
        if overwrites_an_operand(c, reads, writes, self._config):
            raise UndefinedError("writes over bytes that it uses for another element")
        if c.load_table:
            count, kind = (
                (self._config.vector_lanes, Element.UINT8) if c.lane_tables else (1, Element.WORD)
            )
            shape, steps = (TABLE_ENTRIES, count, kind.size), (count * kind.size, kind.size, 1)
            entries = grid(c.table_buffer, shape, steps) % self._config.bank_bytes
            reads.append(Access(c.bank, entries, writes=False))
            self._table = self._load(reads[-1], kind)
        self._lanes = np.arange(c.length) % self._config.vector_lanes

        result = np.broadcast_to(self._run(c.program, reads), (c.planes, c.rows, c.length))
        for access in writes:
            kind = Element.WORD if access.reduction else Element(c.output)
            values = _reduce(Reduce(c.reduce), result) if access.reduction else result
            values = values >> 16 if kind == Element.BFLOAT16 else values
            data = values.astype(_STORED[kind]).ravel().view(np.uint8)
            self._banks[c.bank][access.addresses.ravel()] = data
        return [access._replace(addresses=access.addresses.ravel()) for access in reads + writes]

    def _load(self, access: Access, kind: Element) -> Array:
        data = np.ascontiguousarray(self._banks[access.space][access.addresses])
        values = data.view(_STORED[kind])[..., 0].astype(np.int32)
        return values << 16 if kind == Element.BFLOAT16 else values

    def _run(self, program: Sequence[Instruction], reads: Sequence[Access]) -> Array:
        registers, operands = dict[int, Array](), iter(reads)
        for number, x in enumerate(program):
            sources = registers | {
                source: np.full((1, 1, 1), bits, np.uint32).view(np.int32)
                for source, bits in ((Source.FIRST, x.first), (Source.SECOND, x.second))
            }
            for source, kind in ((Source.VECTOR, x.vector), (Source.SCALAR, x.scalar)):
                if kind:
                    sources[source] = self._load(next(operands), Element(kind))
            if missing := [source for source in sources_of(x) if source not in sources]:
                what = "a register" if missing[0] < VECTOR_REGISTERS else "an operand"
                raise UndefinedError(f"reads {what} that has no value, in instruction {number}")
            with np.errstate(all="ignore"):
                registers[x.result] = result = self._evaluate(x, sources)
        return result

    def _evaluate(self, x: Instruction, sources: dict[int, Array]) -> Array:
        value = _multiply(x, sources[x.a], sources[x.b]) if x.multiply else sources[x.a]
        if x.combine == Combine.TO_FLOAT:
            value = _bits(value.astype(np.float32))
        elif x.combine:
            value = _combine(x, value, self._look_up(x, sources[x.c]))
        value = _finish(Finish(x.finish), value)
        return value.clip(x.minimum, x.maximum) if x.clamp else value

    def _look_up(self, x: Instruction, index: Array) -> Array:
        if not x.look_up:
            return index
        if self._table is None:
            raise UndefinedError("reads the table, which no VECTOR has loaded")
        columns = self._lanes % self._table.shape[1]
        entry: Array = self._table[(index + x.table_offset) % TABLE_ENTRIES, columns]
        if x.look_up == LookUp.WORD:
            return entry
        return (entry >> 8 * (x.look_up - LookUp.BYTE_0)).astype(np.int8).astype(np.int32)


def sources_of(x: Instruction) -> list[int]:
    """Those of `a`, `b` and `c` that the instruction uses."""
    has_c = x.combine not in (Combine.NONE, Combine.TO_FLOAT)
    return [x.a, *[x.b] * bool(x.multiply), *[x.c] * has_c]


def vector_accesses(c: Vector, config: Config) -> tuple[list[Access], list[Access]]:
    """Of the operands in the program's order, and of the results, by plane, row, element and byte.

    A scalar and a reduction have one element for each row.
    """

    def elements(kind: int, start: int, plane: int, row: int, element: int) -> Array:
        shape = (c.planes, c.rows, c.length if element else 1, Element(kind).size)
        return grid(start, shape, (plane, row, element, 1)) % config.bank_bytes

    reads, writes = [], []
    for x in c.program:
        vector = (x.vector_buffer, x.vector_plane_step, x.vector_row_step)
        scalar = (x.scalar_buffer, x.scalar_plane_step, x.scalar_row_step)
        step = Element(x.vector).size + x.vector_skip * config.bank_width
        for kind, place in ((x.vector, (*vector, step)), (x.scalar, (*scalar, 0))):
            if kind:
                reads.append(Access(x.bank, elements(kind, *place), writes=False))
    if c.output:
        stored = elements(c.output, c.buffer, c.plane_step, c.row_step, Element(c.output).size)
        writes.append(Access(c.bank, stored, writes=True))
    if c.reduce:
        reduced = elements(Element.WORD, c.reduce_buffer, 4 * c.rows, 4, 0)
        writes.append(Access(c.bank, reduced, writes=True, reduction=True))
    return reads, writes


def overwrites_an_operand(
    c: Vector, reads: Sequence[Access], writes: Sequence[Access], config: Config
) -> bool:
    """Whether the result depends on the order of the elements' reads and writes."""
    numbers = np.arange(c.planes * c.rows * c.length).reshape(c.planes, c.rows, c.length, 1)
    unwritten, nobody = -1, -2
    writer = np.full(config.bank_bytes, unwritten)
    for access in writes:
        if access.reduction and (writer[access.addresses] != unwritten).any():
            return True
        # What belongs to a whole row belongs to one element only if the row has no other.
        own = nobody if access.reduction and c.length > 1 else numbers
        writer[access.addresses] = own
        # A byte that several elements write cannot be the operand of any.
        writer[access.addresses[writer[access.addresses] != own]] = nobody
    found = (writer[access.addresses] for access in reads if access.space == c.bank)
    return any(((each != unwritten) & (each != numbers)).any() for each in found)


def _floats(bits: Array) -> Array:
    return bits.view(np.float32)


def _bits(floats: Array) -> Array:
    return np.where(np.isnan(floats), np.int32(_NAN), floats.view(np.int32))


def _ranks(bits: Array) -> Array:
    """Integers in the order of these floats, with -0 below +0. It is its own inverse."""
    return np.asarray(bits ^ (bits >> 31 & _MAGNITUDE))


def _multiply(x: Instruction, a: Array, b: Array) -> Array:
    if x.multiply != Multiply.SCALE:
        operation = np.multiply if x.multiply == Multiply.FLOAT else np.divide
        return _bits(operation(_floats(a), _floats(b)))
    if x.double_round and (b < 0).any():
        raise UndefinedError("rounds a product with a negative multiplier twice")
    return scale(a.astype(np.int64) + x.offset, b, x.shift, x.double_round).astype(np.int32)


def _combine(x: Instruction, p: Array, c: Array) -> Array:
    operation = _COMBINE[Combine(x.combine)]
    if not x.in_float or x.combine > Combine.EQUAL:
        return operation(p, c).astype(np.int32)
    if x.combine in (Combine.MINIMUM, Combine.MAXIMUM):
        either = np.isnan(_floats(p)) | np.isnan(_floats(c))
        return np.where(either, np.int32(_NAN), _ranks(operation(_ranks(p), _ranks(c))))
    result = operation(_floats(p), _floats(c))
    return result.astype(np.int32) if result.dtype == bool else _bits(result)


def _finish(finish: Finish, value: Array) -> Array:
    if finish == Finish.ROUND:
        nearest = np.nan_to_num(np.rint(_floats(value).astype(np.float64)))
        return np.asarray(nearest.clip(-(2**31), 2**31 - 1), np.int32)
    if finish == Finish.BFLOAT16:
        rounded = (value + 0x7FFF + (value >> 16 & 1)) >> 16 << 16
        return np.where(np.isnan(_floats(value)), np.int32(_NAN), rounded)
    return value


def _reduce(reduce: Reduce, values: Array) -> Array:
    if reduce == Reduce.SUM:
        return np.asarray(values.sum(axis=-1, dtype=np.int32))
    if reduce == Reduce.FLOAT_MAXIMUM:
        largest = _ranks(_ranks(values).max(axis=-1))
        return np.where(np.isnan(_floats(values)).any(axis=-1), np.int32(_NAN), largest)
    return np.asarray((values & _MAGNITUDE if reduce == Reduce.MAGNITUDE else values).max(axis=-1))
