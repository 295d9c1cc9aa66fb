"""The writes that a unit must make, in order, and their comparison with those that it made."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from systolith.check.golden import MARGIN, Golden
from systolith.cosim.writes import Writes
from systolith.driver.program import Content, Segment
from systolith_hw.config import Config
from systolith_hw.instructions import Element
from systolith_hw.isa import Command, Drain, Load, Output, Store, Unit, Vector
from systolith_model.graph import Array

_UNKNOWN, _INTEGER, *_FLOAT_SIZES = 0, 1, 2, 4
"""How a command's bytes are compared. A temporary of the compiler has no golden value."""


class _Loops(NamedTuple):
    """A command's bytes. From the outside, its loops are over tiles of `tile` bytes of each run,
    `outer` lines or planes, `inner` pixels or runs, and the bytes of the tile."""

    outer: int
    inner: int
    run: int
    tile: int
    bank: int
    address: int
    outer_step: int
    inner_step: int


def _stores(c: Command) -> bool:
    return bool(c.output) if isinstance(c, Vector) else not (isinstance(c, Drain) and c.suspend)


def _loops(c: Command) -> _Loops:
    match c:
        case Drain():
            size = 4 if c.mode == Output.RAW else 1
            shape = (c.height, c.width, c.channels * size, c.tile_channels * size)
            return _Loops(*shape, c.bank, c.buffer, c.line_step, c.pixel_step)
        case Vector():
            run = c.length * Element(c.output).size
            return _Loops(c.planes, c.rows, run, run, c.bank, c.buffer, c.plane_step, c.row_step)
        case Load():
            place = (c.bank, c.buffer, c.buffer_plane_step, c.buffer_run_step)
        case Store():
            place = (0, c.memory, c.memory_plane_step, c.memory_run_step)
        case _:
            raise TypeError(c)
    return _Loops(c.planes, c.runs, c.length, c.length, *place)


class Due(NamedTuple):
    """For some of a unit's bytes: who writes each, where to, and which golden byte it is."""

    command: Array
    bank: Array
    address: Array
    source: Array
    room: Array
    """The bytes that may follow in the same write, itself included."""


class Wrong(NamedTuple):
    """The writes that differ from what was due, in order. `source` is that of their byte 0."""

    writes: Writes
    command: Array
    source: Array
    misplaced: Array
    differing: Array
    """For each byte of each write."""


class Ledger:
    """Numbers all the bytes that one unit writes in a program, so that a write is matched to its
    command by counting, whatever else a broken design does."""

    def __init__(
        self, unit: Unit, segments: Sequence[Segment], golden: Golden, config: Config
    ) -> None:
        self._golden = golden
        self._wrap = 1 << 32 if unit == Unit.STORE else config.bank_bytes
        self.commands: list[tuple[int, int]] = []
        """The index of each one's segment, and its own index there."""
        rows = []
        for number, segment in enumerate(segments):
            for index, command in enumerate(segment.commands):
                if command.unit == unit and _stores(command):
                    self.commands.append((number, index))
                    rows.append((*_loops(command), *self._source(segment.contents[index])))
        table = np.array(rows, np.int64).reshape(-1, len(_Loops._fields) + 4).T.copy()
        self._table, self._kinds = table[:-1], table[-1]
        self.starts = np.concatenate([[0], self._table[:3].prod(axis=0).cumsum()])
        """The number of each command's first byte, and then the total."""
        self.written = 0
        self.lengths = np.zeros(len(golden.bytes), np.uint8)
        """At each golden byte where a compared write began, that write's length."""

    def _source(self, content: Content | None) -> tuple[int, int, int, int]:
        """Its first golden byte, its two steps, and how it is compared."""
        if content is None or content.tensor not in self._golden.spans:
            return 0, 0, 0, _UNKNOWN
        dtype = self._golden.tensors[content.tensor].dtype
        kind = _INTEGER if dtype.kind in "biu" else dtype.itemsize
        return self._golden.spans[content.tensor].start + content.offset, *content.steps, kind

    def due(self, numbers: Array) -> Due:
        command = np.searchsorted(self.starts, numbers, "right") - 1
        outers, inners, run, tile, bank, address, *steps = self._table[:, command]
        outer_step, inner_step, source, source_outer_step, source_inner_step = steps
        tiles, within = np.divmod(numbers - self.starts[command], outers * inners * tile)
        width = np.minimum(tile, run - tiles * tile)
        runs, byte = np.divmod(within, width)
        outer, inner = np.divmod(runs, inners)
        offset = tiles * tile + byte
        return Due(
            command,
            bank,
            address + outer * outer_step + inner * inner_step + offset,
            np.where(
                source,
                source + outer * source_outer_step + inner * source_inner_step + offset,
                MARGIN,
            ),
            width - byte,
        )

    def last_cycles(self, writes: Writes) -> list[int]:
        """The cycles of those of the unit's next writes that complete a command."""
        counts = np.bitwise_count(writes["mask"]).astype(np.int64)
        completes = np.isin(self.written + counts.cumsum(), self.starts) & (counts > 0)
        return [*writes["cycle"][completes].tolist()]

    def agrees(self, values: Array) -> bool:
        """Takes all the bytes of the unit's next command."""
        due = self.due(self.written + np.arange(len(values)))
        self.written += len(values)
        golden, kind = self._golden.bytes[due.source], self._kinds[due.command[0]]
        if kind in _FLOAT_SIZES:
            return not _unequal_floats(values, golden, kind).any()
        return bool(kind == _UNKNOWN or (values == golden).all())

    def compare(self, writes: Writes) -> Wrong:
        """Takes the unit's next writes. Those after its last byte are misplaced."""
        writes = writes if writes["mask"].all() else writes[writes["mask"] != 0]
        mask, width = writes["mask"], writes["data"].shape[1]
        lowest = mask & -mask
        first, count = (np.bitwise_count(bits).astype(np.int64) for bits in (lowest - 1, mask))
        numbers = self.written + count.cumsum() - count
        self.written += int(count.sum())
        due = self.due(np.minimum(numbers, self.starts[-1] - 1))
        kinds = self._kinds[due.command]
        known = kinds != _UNKNOWN
        self.lengths[due.source[known]] = count[known]

        misplaced = (numbers >= self.starts[-1]) | (count > due.room) | (writes["bank"] != due.bank)
        misplaced |= (writes["address"] + first - due.address) % self._wrap != 0
        misplaced |= (mask + lowest) & mask != 0  # Its bytes are not consecutive.
        source = due.source - first
        golden = sliding_window_view(self._golden.bytes, width)[source]
        bits = _bits(writes["data"] != golden) & mask * known
        for size in _FLOAT_SIZES:
            floats = np.flatnonzero((bits != 0) & (kinds == size))
            bits[floats] &= _bits(_unequal_floats(writes["data"][floats], golden[floats], size))
        wrong = np.flatnonzero(misplaced | (bits != 0))
        differing = bits[wrong, None] >> np.arange(width, dtype=np.uint64) & 1 == 1
        return Wrong(writes[wrong], due.command[wrong], source[wrong], misplaced[wrong], differing)


def _bits(flags: Array) -> Array:
    """A number for each row, with a bit for each flag."""
    return np.packbits(flags, bitorder="little").view(f"<u{flags.shape[1] // 8}").astype(np.uint64)


def _unequal_floats(one: Array, other: Array, size: int) -> Array:
    """For each byte. Floats are compared as numbers, except that any NaN equals any other."""
    a, b = (
        (x.view(f"<u{size}").astype(np.uint32) << np.uint32(32 - 8 * size)).view(np.float32)
        for x in (one, other)
    )
    return np.asarray(((a != b) & ((a == a) | (b == b))).repeat(size, -1))
