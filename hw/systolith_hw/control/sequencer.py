"""Fetches the command stream and deals it out to the units."""

from collections.abc import Callable
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out, connect, flipped
from amaranth.utils import exact_log2

from systolith_hw.bus.bursts import BEATS, CLIENT, BurstSplitter
from systolith_hw.config import BURST_BEATS, FETCH_WORDS
from systolith_hw.control.controller import SETTINGS, STATES
from systolith_hw.control.queue import (
    PREFIX_WORD,
    WORD_BITS,
    CommandQueue,
    unit_signature,
    wait_flags,
)
from systolith_hw.instructions import INSTRUCTION_WORDS, MOST_INSTRUCTIONS
from systolith_hw.isa import AWAITED, COMMANDS, FORMS, OPCODE_BITS, PREFIX, WAIT_BITS, Unit, Vector
from systolith_hw.logic import Component, layout_of, named, staged, unreset

STATUS = wiring.Signature(
    {
        "states": Out(STATES),
        **dict.fromkeys(("starts", "ends"), Out(len(Unit))),
        **dict.fromkeys(("progress", "finished", "illegal", "outside"), Out(1)),
    }
)
"""What all the units together say of a job.

states : the value of each unit's `*_state` register.
starts, ends : for each `Unit`, a strobe as a command starts, and one as a command is done.
progress : a strobe; something moved that the bus does not show.
finished : a level; every command is done.
illegal, outside : levels for the faults ILLEGAL_COMMAND and OUT_OF_BOUNDS.
"""


class Sequencer(Component):
    """Deals a word a cycle, in order, and waits while the word's queue is full.

    So a stream cannot deadlock if each command comes after those that it waits for.

    Members
    -------
    settings : the registers that place the stream in memory. They are steady from reset.
    master : requests, each made only while there is room for its answer. One may be withdrawn.
    beats : the answers.
    load, compute, drain, store, weights, vector : each unit's commands.
    program : a stream of the words of the instructions that follow each VECTOR.
    status : see `STATUS`.
    awaits_inputs : a level; COMPUTE's next command waits for another unit, or is behind a LOAD
        or a VECTOR.
    awaits_output : a level; COMPUTE has no more commands, or they are behind a DRAIN or a STORE.
    """

    def __init__(self) -> None:
        super().__init__(
            settings=In(SETTINGS),
            master=Out(CLIENT),
            beats=In(BEATS),
            **{unit.name.lower(): Out(unit_signature(COMMANDS[unit])) for unit in Unit},
            program=Out(stream.Signature(WORD_BITS)),
            status=Out(STATUS),
            awaits_inputs=Out(1),
            awaits_output=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.fetched = fetched = SyncFIFOBuffered(width=WORD_BITS, depth=FETCH_WORDS)
        m.d.comb += fetched.w_data.eq(self.beats.payload), fetched.w_en.eq(self.beats.valid)
        all_fetched, outside = self._fetch(m, fetched.r_en & fetched.r_rdy)

        word = unreset(WORD_BITS)
        holding = Signal()
        dealing = Signal()
        m.d.comb += fetched.r_en.eq(~holding | dealing)
        with m.If(fetched.r_en):
            m.d.sync += holding.eq(fetched.r_rdy)
        with m.If(fetched.r_en & fetched.r_rdy):
            m.d.sync += word.eq(fetched.r_data)
            target, unfinished = self._route(m, fetched.r_data)

        queues = {unit: CommandQueue(COMMANDS[unit]) for unit in Unit}
        for index, (unit, queue) in enumerate(queues.items()):
            m.submodules[f"{unit.name.lower()}_queue"] = queue
            connect(m, queue.unit, flipped(getattr(self, unit.name.lower())))
            unmet = {other.name.lower(): queue.unmet[n] for n, other in enumerate(AWAITED)}
            waits = wait_flags(command=queue.empty, **unmet)
            waits = queue.unit.waits | Mux(queue.unit.working, 0, waits)
            m.d.comb += [
                queue.words.payload.eq(word),
                queue.words.valid.eq(holding & target[index]),
                queue.counts.eq(Cat(queues[other].count for other in AWAITED)),
                self.status.states[index].eq(waits | queue.count[:WAIT_BITS].shift_left(16)),
            ]

        m.d.comb += self.program.payload.eq(word), self.program.valid.eq(holding & target[-1])
        streams = [*(queue.words for queue in queues.values()), self.program]

        def each(flag: Callable[[CommandQueue], Value]) -> Value:
            return Cat(map(flag, queues.values()))

        def blocked(unit: Unit) -> Value:
            return queues[unit].words.valid & ~queues[unit].words.ready

        no_room = blocked(Unit.LOAD) | blocked(Unit.VECTOR)
        no_room |= self.program.valid & ~self.program.ready

        exhausted = Signal()
        malformed = Signal()
        truncated, unknown = exhausted & unfinished, holding & (target == 0)
        status, compute = self.status, queues[Unit.COMPUTE]
        m.d.sync += [
            exhausted.eq(all_fetched & ~holding),
            malformed.eq(unknown | truncated | each(lambda queue: queue.illegal).any()),
            status.starts.eq(each(lambda queue: queue.starting)),
            status.ends.eq(each(lambda queue: queue.unit.done)),
            status.finished.eq(exhausted & each(lambda queue: queue.idle).all()),
        ]
        m.d.comb += [
            dealing.eq(Cat(words.valid & words.ready for words in streams).any()),
            status.progress.eq(dealing | each(lambda queue: queue.unit.progress).any()),
            status.illegal.eq(malformed | each(lambda queue: queue.unit.illegal).any()),
            status.outside.eq(outside | each(lambda queue: queue.unit.outside).any()),
            self.awaits_inputs.eq(compute.unmet.any() | (compute.idle & no_room)),
            self.awaits_output.eq(
                compute.idle & (exhausted | blocked(Unit.DRAIN) | blocked(Unit.STORE))
            ),
        ]
        return m

    def _route(self, m: Module, word: Value) -> tuple[Signal, Value]:
        """Follows the stream's words, under the caller's enable. A cycle later it gives a bit for
        each unit's queue and one for the program, of which none is set for an illegal word, and
        whether the word leaves a command unfinished."""
        target = Signal(len(Unit) + 1)
        words_left = Signal(range(max(form.words for form in FORMS.values())))
        program_left = Signal(range(INSTRUCTION_WORDS * MOST_INSTRUCTIONS + 1))
        prefixed = Signal()
        bit = {unit: 1 << index for index, unit in enumerate(Unit)}
        allowed = Mux(prefixed, target, sum(bit.values()))
        with m.If(words_left != 0):
            m.d.sync += words_left.eq(words_left - 1)
        with m.Elif(program_left != 0):
            m.d.sync += program_left.eq(program_left - 1), target.eq(1 << len(Unit))
        with m.Else():
            opcode = word[:OPCODE_BITS]
            m.d.sync += target.eq(0), prefixed.eq(opcode == PREFIX)
            for form in FORMS.values():
                with m.If(opcode == form.opcode):
                    m.d.sync += target.eq(allowed & bit[form.kind.unit])
                    m.d.sync += words_left.eq(form.words - 1)
            with m.If(opcode == PREFIX):
                unit = data.View(PREFIX_WORD, word[: PREFIX_WORD.size]).unit
                m.d.sync += target.eq(allowed & Cat(unit == each for each in Unit))
            with m.If(opcode == Unit.VECTOR):
                field = layout_of(Vector)["instructions"]
                instructions = word[field.offset : field.offset + field.width]
                m.d.sync += program_left.eq(instructions.shift_left(exact_log2(INSTRUCTION_WORDS)))
                with m.If(instructions > MOST_INSTRUCTIONS):
                    m.d.sync += target.eq(0)
        return target, (words_left != 0) | (program_left != 0) | prefixed

    def _fetch(self, m: Module, leaving: Value) -> tuple[Value, Value]:
        """Requests the stream. Returns whether all of it is through, and whether it is outside."""
        bursts, length = self.master.bursts, self.settings.command_bytes
        m.submodules.splitter = splitter = BurstSplitter(length_bits=32)
        begun = Signal()
        requested = Signal()
        reserved = Signal(range(FETCH_WORDS + 1))
        burst = splitter.bursts.payload
        room = staged(m, "room", reserved <= FETCH_WORDS - 2 * BURST_BEATS)
        m.d.comb += [
            splitter.size.eq(self.settings.size),
            splitter.runs.valid.eq(~begun & length.any()),
            splitter.runs.payload.memory.eq(self.settings.commands),
            splitter.runs.payload.length.eq(length),
            splitter.runs.payload.final.eq(1),
            splitter.bursts.ready.eq(bursts.ready & room),
            bursts.valid.eq(splitter.bursts.valid & room),
            bursts.payload.eq(burst),
        ]
        more = named(m, "more", reserved + burst.more_beats)
        taken = bursts.valid & bursts.ready
        m.d.sync += [
            begun.eq(1),
            requested.eq(requested | (taken & burst.final) | ~length.any()),
            # Both strobes come late in the cycle, so they choose among finished sums.
            reserved.eq(
                Mux(taken, Mux(leaving, more, more + 1), Mux(leaving, reserved - 1, reserved))
            ),
        ]
        return requested & (reserved == 0), splitter.outside
