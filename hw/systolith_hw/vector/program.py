"""The ring in which instructions wait until their VECTOR is done."""

from collections.abc import Iterable
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw.config import PROGRAM_INSTRUCTIONS
from systolith_hw.control.queue import WORD_BITS
from systolith_hw.instructions import (
    INSTRUCTION_FIELDS,
    VECTOR_REGISTERS,
    Combine,
    Element,
    Finish,
    LookUp,
    Source,
)
from systolith_hw.logic import Component, fields_layout, unreset

_INSTRUCTION = fields_layout(INSTRUCTION_FIELDS)
_SHAPES = {field.name: _INSTRUCTION[field.name].shape for field in INSTRUCTION_FIELDS}
_PLACES = [name for name in _SHAPES if name.startswith(("bank", "vector_", "scalar_"))]
OPERATION = data.StructLayout({name: _SHAPES[name] for name in _SHAPES if name not in _PLACES})
"""What the lanes need of an instruction."""
PLACES = data.StructLayout({name: _SHAPES[name] for name in (*_PLACES, "vector", "scalar")})
"""What the walker needs."""

_MEANINGFUL: dict[str, Iterable[int]] = {
    **dict.fromkeys("abc", (*range(VECTOR_REGISTERS), *Source)),
    "result": range(VECTOR_REGISTERS),
    "look_up": LookUp,
    "combine": Combine,
    "finish": Finish,
    "vector": Element,
    "scalar": Element,
}


def reader_signature(layout: data.Layout) -> wiring.Signature:
    """`fields` are those of the instruction that `index` named when `enable` was last high."""
    index = Out(range(PROGRAM_INSTRUCTIONS))
    return wiring.Signature({"index": index, "enable": Out(1), "fields": In(layout)})


class ProgramRing(Component):
    """Holds two of the longest programs, so that the sequencer deals on while a VECTOR runs.

    Members
    -------
    words : a stream of the instructions' words.
    head, level : where the oldest instruction is, and how many there are.
    release : drops so many instructions.
    operations, places : read each half of an instruction.
    illegal : a level; a field had a value that means nothing.
    """

    def __init__(self) -> None:
        super().__init__(
            words=In(stream.Signature(WORD_BITS)),
            head=Out(range(PROGRAM_INSTRUCTIONS)),
            level=Out(range(PROGRAM_INSTRUCTIONS + 1)),
            release=In(range(PROGRAM_INSTRUCTIONS + 1)),
            operations=In(reader_signature(OPERATION)),
            places=In(reader_signature(PLACES)),
            illegal=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        words = self.words
        first_word = unreset(WORD_BITS)
        second = Signal()
        tail = Signal.like(self.head)
        instruction = data.View(_INSTRUCTION, Cat(first_word, words.payload)[: _INSTRUCTION.size])
        complete = words.valid & words.ready & second

        def is_meaningful(name: str) -> Value:
            return instruction[name].matches(*map(int, _MEANINGFUL[name]))

        m.d.comb += words.ready.eq(~self.level[exact_log2(PROGRAM_INSTRUCTIONS)])
        with m.If(words.valid & words.ready):
            m.d.sync += first_word.eq(words.payload), second.eq(~second)
        with m.If(complete):
            m.d.sync += tail.eq(tail + 1)
            with m.If(~Cat(map(is_meaningful, _MEANINGFUL)).all()):
                m.d.sync += self.illegal.eq(1)
        left = self.level - self.release
        m.d.sync += self.level.eq(Mux(complete, left + 1, left))
        m.d.sync += self.head.eq(self.head + self.release)

        for name, layout in (("operations", OPERATION), ("places", PLACES)):
            half: Any = memory.Memory(shape=layout.size, depth=PROGRAM_INSTRUCTIONS, init=[])
            m.submodules[f"{name}_memory"] = half
            read, write, reader = half.read_port(), half.write_port(), getattr(self, name)
            m.d.comb += [
                write.en.eq(complete),
                write.addr.eq(tail),
                write.data.eq(Cat(instruction[field] for field in layout.members)),
                read.en.eq(reader.enable),
                read.addr.eq(reader.index),
                reader.fields.eq(read.data),
            ]
        return m
