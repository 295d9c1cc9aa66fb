"""One unit's queue of commands, and the check of their dependencies."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from systolith_hw.config import BUS_BYTES, QUEUE_WORDS
from systolith_hw.isa import (
    AWAITED,
    FORMS,
    OPCODE_BITS,
    PREFIX,
    PREFIX_FIELDS,
    SHORT,
    VECTOR_WAIT_BITS,
    WAIT_BITS,
    Command,
    Unit,
    fields_of,
    words_of,
)
from systolith_hw.logic import Component, fields_layout, has_room, layout_of, named
from systolith_hw.registers import Wait

WORD_BITS = 8 * BUS_BYTES
PREFIX_WORD = fields_layout(PREFIX_FIELDS)


def count_bits(unit: Unit) -> int:
    return VECTOR_WAIT_BITS if unit == Unit.VECTOR else WAIT_BITS


DONE_COUNTS = data.StructLayout({unit.name.lower(): count_bits(unit) for unit in AWAITED})


def unit_signature(kind: type[Command]) -> wiring.Signature:
    """What joins a queue to its unit. A unit leaves at 0 what does not apply to it.

    commands : a stream. The unit may take a command before it has finished with it.
    done : a strobe for each command that the unit finishes, in order.
    working : a level; it is still at work on a command, so the next one's waits do not count.
    waits : the `Wait` flags for what it lacks in the course of a command.
    progress : a strobe; it does work that the bus does not show, so this is no deadlock.
    illegal, outside : levels that end the job with ILLEGAL_COMMAND and OUT_OF_BOUNDS.
    """
    flags = dict.fromkeys(("done", "working", "progress", "illegal", "outside"), In(1))
    commands = Out(stream.Signature(layout_of(kind)))
    return wiring.Signature({"commands": commands, "waits": In(len(Wait)), **flags})


def wait_flags(**levels: Value) -> Value:
    """The `Wait` flags, from a level for each that can be set."""
    return Cat(levels.get(str(flag.name).lower(), 0) for flag in Wait)


class CommandQueue(Component):
    """Assembles a command, a word a cycle, and offers it a cycle after its dependencies are met.

    A dependency is a count of another unit's finished commands. Counts wrap, so one that is
    awaited must be within 2^13 of the present one. VECTOR's does not wrap, so what a PREFIX word
    asks for can stay in force for all later commands.

    Members
    -------
    words : a stream of the commands' words.
    unit : the unit that executes them. In a short form, the words left out hold stale bits.
    counts : the commands that each of the `AWAITED` units has finished.
    count : the commands that this unit has finished.
    starting : a strobe, in the cycle before a command is offered.
    unmet : a level for each unit that the next command waits for.
    empty : a level; no whole command is waiting or on offer.
    idle : a level; every command that came in is done.
    illegal : a level. A field that must be positive is zero; the command is never offered.
    """

    def __init__(self, kind: type[Command]) -> None:
        self._kind = kind
        super().__init__(
            words=In(stream.Signature(WORD_BITS)),
            unit=Out(unit_signature(kind)),
            counts=In(DONE_COUNTS),
            count=Out(count_bits(kind.unit)),
            starting=Out(1),
            unmet=Out(len(AWAITED)),
            empty=Out(1),
            idle=Out(1),
            illegal=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        commands = self.unit.commands
        size, command = words_of(self._kind), commands.payload
        m.submodules.fifo = fifo = SyncFIFOBuffered(width=WORD_BITS, depth=QUEUE_WORDS)
        m.d.comb += [
            self.words.ready.eq(has_room(m, "room", fifo.depth, fifo.w_en, fifo.r_en & fifo.r_rdy)),
            fifo.w_en.eq(self.words.valid & self.words.ready),
            fifo.w_data.eq(self.words.payload),
        ]

        words = [Signal(WORD_BITS, name=f"word_{n}", reset_less=True) for n in range(size)]
        filled = Signal(size)
        whole = filled[-1]
        m.d.comb += command.eq(Cat(words)), fifo.r_en.eq(~whole)
        after_vector = Signal(VECTOR_WAIT_BITS)
        with m.If(fifo.r_rdy & ~filled[0] & (fifo.r_data[:OPCODE_BITS] == PREFIX)):
            prefix = data.View(PREFIX_WORD, fifo.r_data[: PREFIX_WORD.size])
            m.d.sync += after_vector.eq(prefix.after_vector)
        with m.Elif(fifo.r_rdy):
            m.d.sync += filled.eq(Cat(1, filled))
            if short := FORMS.get(SHORT + self._kind.unit):
                with m.If(filled[short.words - 2] & command.short):
                    m.d.sync += filled.eq(-1)
        with m.If(fifo.r_rdy):
            for word, held in zip(words, filled, strict=True):
                with m.If(~held):
                    m.d.sync += word.eq(fifo.r_data)

        *wrapping, _ = DONE_COUNTS.members
        behind = Cat((self.counts[n] - command[f"after_{n}"])[WAIT_BITS - 1] for n in wrapping)
        behind = named(m, "behind", Cat(behind, self.counts.vector < after_vector))
        legal = Cat(command[field.name].any() for field in fields_of(self._kind) if field.positive)
        legal = named(m, "legal", legal.all())
        pending = named(m, "pending", whole & ~commands.valid)
        m.d.comb += self.starting.eq(pending & legal & ~behind.any())
        m.d.sync += [
            self.unmet.eq(behind & pending.replicate(len(AWAITED))),
            self.illegal.eq(whole & ~legal),
            self.count.eq(self.count + self.unit.done),
        ]

        taken = Signal(WAIT_BITS)
        with m.If(self.starting):
            m.d.sync += commands.valid.eq(1)
        with m.If(commands.valid & commands.ready):
            m.d.sync += commands.valid.eq(0), filled.eq(0), taken.eq(taken + 1)
        m.d.comb += [
            self.empty.eq(~whole),
            self.idle.eq((fifo.r_level == 0) & ~filled[0] & (taken == self.count[:WAIT_BITS])),
        ]
        return m
