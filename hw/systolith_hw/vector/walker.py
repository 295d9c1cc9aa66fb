"""Walks a VECTOR's strips, the instructions for each strip, and the vectors for each of those."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw.buffers.bank import address_bits
from systolith_hw.config import PROGRAM_INSTRUCTIONS, Config
from systolith_hw.instructions import MOST_INSTRUCTIONS, VECTOR_REGISTERS
from systolith_hw.isa import Vector
from systolith_hw.logic import Component, layout_of, named, unreset
from systolith_hw.vector.beats import (
    ENDS,
    REGISTER_WORDS,
    SLOT,
    advanced,
    by_element,
    cursor_at,
    cursor_layout,
)
from systolith_hw.vector.program import PLACES, reader_signature


def request_layout(config: Config) -> data.StructLayout:
    """A slot, and where its operands are."""
    return data.StructLayout(
        {
            "slot": SLOT,
            "padding": 1,  # the strip has no such vector
            "first": 1,  # of the command
            "bank": 1,
            "vector": PLACES["vector"].shape,
            "vector_address": address_bits(config),
            "skip": PLACES["vector_skip"].shape,
            "has_scalar": 1,
            "scalar_address": address_bits(config),
        }
    )


class Walker(Component):
    """Offers a slot a cycle, with no gap between instructions or strips.

    Each instruction goes over the strip from the same position, and keeps its operands' addresses
    from one strip to the next. So every address is a sum, and needs no multiplier.

    Members
    -------
    command, start : the strobe `start` begins a walk; `command` stays steady until its end.
    head : where its program is in the ring.
    places : reads the instruction after the present one.
    requests : a stream, from two cycles after `start`.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            command=In(layout_of(Vector)),
            start=In(1),
            head=In(range(PROGRAM_INSTRUCTIONS)),
            places=Out(reader_signature(PLACES)),
            requests=Out(stream.Signature(request_layout(config))),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command, request = self._config, self.command, self.requests.payload
        slot, lanes = request.slot, config.vector_lanes
        places = unreset(PLACES)
        vector = unreset(cursor_layout(config))
        scalar = unreset(cursor_layout(config))
        number = Signal(range(MOST_INSTRUCTIONS))
        upcoming = Signal.like(number)
        registers = Signal.like(slot.registers)
        index = Signal.like(slot.instruction)
        last = Signal()
        first = Signal()
        first_strip = Signal()
        starting = Signal()

        taken = named(m, "taken", self.requests.valid & self.requests.ready)
        strip_ends = named(m, "strip_ends", registers == REGISTER_WORDS - VECTOR_REGISTERS)
        ends, padding = self._position(m, taken, strip_ends, last)
        m.d.comb += [
            Cat(slot.instruction, slot.registers, slot.last, slot.ends).eq(
                Cat(index, registers, last, ends)
            ),
            request.padding.eq(padding),
            request.first.eq(first),
            request.bank.eq(places.bank),
            request.vector.eq(places.vector),
            request.vector_address.eq(vector.address),
            request.skip.eq(places.vector_skip),
            request.has_scalar.eq(places.scalar.any()),
            request.scalar_address.eq(scalar.address),
            self.places.index.eq(self.head + upcoming),
            self.places.enable.eq(1),
        ]

        step = by_element(places.vector, lambda kind: kind.size * lanes)
        step |= places.vector_skip.shift_left(exact_log2(lanes * config.bank_width))
        vector_steps = (step, places.vector_row_step, places.vector_plane_step)
        scalar_steps = (0, places.scalar_row_step, places.scalar_plane_step)
        cursors = Cat(vector, scalar)
        moved = Cat(
            advanced(m, "next_vector", vector, ends, *vector_steps),
            advanced(m, "next_scalar", scalar, ends, *scalar_steps),
        )
        kept: Any = memory.Memory(shape=len(cursors), depth=MOST_INSTRUCTIONS, init=[])
        m.submodules.kept = kept
        read, write = kept.read_port(), kept.write_port()
        m.d.comb += [
            read.addr.eq(upcoming),
            write.addr.eq(number),
            write.data.eq(moved),
            write.en.eq(taken),
        ]

        m.d.sync += starting.eq(self.start)
        with m.If(self.start):
            m.d.sync += first.eq(1), first_strip.eq(1)
        with m.If(taken):
            m.d.sync += [
                cursors.eq(moved),
                registers.eq(Mux(strip_ends, 0, registers + VECTOR_REGISTERS)),
                first.eq(0),
            ]
        # A lone instruction has no time to put its addresses away, and no need.
        with m.If(starting | (taken & strip_ends & (command.instructions != 1))):
            new, is_last = self.places.fields, upcoming + 1 == command.instructions
            origins = Cat(cursor_at(config, x) for x in (new.vector_buffer, new.scalar_buffer))
            m.d.sync += [
                places.eq(new),
                cursors.eq(Mux(first_strip, origins, read.data)),
                number.eq(upcoming),
                index.eq(self.places.index),
                last.eq(is_last),
                upcoming.eq(Mux(is_last, 0, upcoming + 1)),
                first_strip.eq(first_strip & ~is_last),
                self.requests.valid.eq(1),
            ]
        with m.If(taken & last & ends.command):
            m.d.sync += self.requests.valid.eq(0), upcoming.eq(0), registers.eq(0)
        return m

    def _position(self, m: Module, taken: Any, strip_ends: Any, last: Any) -> tuple[Any, Any]:
        """Counts vectors, rows and planes. Returns the vector's `ENDS`, and if it is padding."""
        command, lanes = self.command, self._config.vector_lanes
        vectors = (command.length - 1)[exact_log2(lanes) : len(command.length)]
        layout = data.StructLayout(
            {
                "vectors": len(vectors),  # after this one, in its row
                "rows": len(command.rows),  # with this one
                "planes": len(command.planes),
                **dict.fromkeys(("last_vector", "last_row", "last_plane", "beyond"), 1),
            }
        )
        position = unreset(layout)
        strip = unreset(layout.size)
        ends: Any = Signal(ENDS)
        plane_ends = position.last_vector & position.last_row
        m.d.comb += ends.eq(Cat(position.last_vector, plane_ends, plane_ends & position.last_plane))
        one_vector, one_row = command.length <= lanes, command.rows == 1
        first = Cat(vectors, command.rows, command.planes, one_vector, one_row, command.planes == 1)
        following = Cat(
            Mux(ends.row, vectors, position.vectors - 1)[: len(vectors)],
            Mux(ends.plane, command.rows, position.rows - ends.row)[: len(command.rows)],
            (position.planes - ends.plane)[: len(command.planes)],
            Mux(ends.row, one_vector, position.vectors == 1),
            Mux(ends.plane, one_row, Mux(ends.row, position.rows == 2, position.last_row)),
            Mux(ends.plane, position.planes == 2, position.last_plane),
            position.beyond | ends.command,
        )
        following = named(m, "following", following)

        with m.If(self.start):
            m.d.sync += position.eq(first), strip.eq(first)
        with m.Elif(taken):
            m.d.sync += position.eq(Mux(strip_ends & ~last, strip, following))
            with m.If(strip_ends & last):
                m.d.sync += strip.eq(following)
        return ends, position.beyond
