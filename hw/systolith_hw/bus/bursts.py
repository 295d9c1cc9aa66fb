"""Turns transfers into runs of bytes, and runs into AXI bursts."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw.config import BURST_BEATS, BUS_BYTES
from systolith_hw.isa import Transfer
from systolith_hw.logic import Component, layout_of, named, unreset

BEAT_BITS = exact_log2(BUS_BYTES)
PAGE_BITS = exact_log2(BUS_BYTES * BURST_BEATS)
BUFFER_BITS = layout_of(Transfer)["buffer"].width

RUN = data.StructLayout({"memory": 32, "length": 32, "bank": 1, "buffer": BUFFER_BITS, "final": 1})
BURST = data.StructLayout(
    {
        "beat": 32 - BEAT_BITS,  # the address of the first beat, in beats
        "more_beats": range(BURST_BEATS),  # AXI's `len`
        "head": BEAT_BITS,  # the first byte that counts, within the first beat
        "tail": BEAT_BITS,  # the last, within the last beat
        "bank": 1,
        "buffer": BUFFER_BITS,  # where byte 0 of the first beat would lie
        "final": 1,  # of its command
    }
)
CLIENT = wiring.Signature({"bursts": Out(stream.Signature(BURST)), "done": In(1)})
"""A client of the AXI master. The strobe `done` says that a `final` burst has been carried out."""
BEATS = stream.Signature(8 * BUS_BYTES, always_ready=True)
"""What the AXI master has read for a client."""


def byte_mask(burst: Any, first: Any, last: Any) -> Any:
    """The bytes that count in one beat of a burst."""
    everything = Const(-1, BUS_BYTES).as_unsigned()
    from_head = (everything << Mux(first, burst.head, 0))[:BUS_BYTES]
    return from_head & (everything >> Mux(last, ~burst.tail, 0))


class RunWalker(Component):
    """The two loops of a LOAD or STORE: a run a cycle, after a cycle to begin.

    Members
    -------
    commands : a stream. A command is taken with its last run.
    runs : a stream.
    """

    def __init__(self) -> None:
        super().__init__(
            commands=In(stream.Signature(layout_of(Transfer))),
            runs=Out(stream.Signature(RUN)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command, run = self.commands.payload, self.runs.payload
        memory = unreset(32)
        plane_memory = unreset(32)
        buffer = unreset(BUFFER_BITS)
        plane_buffer = unreset(BUFFER_BITS)
        runs_left = unreset(len(command.runs))
        planes_left = unreset(len(command.planes))
        last_run = Signal()
        last_plane = Signal()
        m.d.comb += [
            run.memory.eq(memory),
            run.length.eq(command.length),
            run.bank.eq(command.bank),
            run.buffer.eq(buffer),
            run.final.eq(last_run & last_plane),
            self.commands.ready.eq(self.runs.valid & self.runs.ready & run.final),
        ]

        def begin_plane(planes: Any, last: Any, memory_: Any, buffer_: Any) -> list[Any]:
            return [
                Cat(memory, plane_memory).eq(memory_[:32].replicate(2)),
                Cat(buffer, plane_buffer).eq(buffer_[:BUFFER_BITS].replicate(2)),
                runs_left.eq(command.runs),
                last_run.eq(command.runs == 1),
                planes_left.eq(planes),
                last_plane.eq(last),
            ]

        with m.If(~self.runs.valid):
            m.d.sync += self.runs.valid.eq(self.commands.valid)
            m.d.sync += begin_plane(
                command.planes, command.planes == 1, command.memory, command.buffer
            )
        with m.Elif(self.runs.ready & ~last_run):
            m.d.sync += [
                memory.eq(memory + command.memory_run_step),
                buffer.eq(buffer + command.buffer_run_step),
                runs_left.eq(runs_left - 1),
                last_run.eq(runs_left == 2),
            ]
        with m.Elif(self.runs.ready):
            m.d.sync += self.runs.valid.eq(~last_plane)
            m.d.sync += begin_plane(
                planes_left - 1,
                planes_left == 2,
                plane_memory + command.memory_plane_step,
                plane_buffer + command.buffer_plane_step,
            )
        return m


class BurstSplitter(Component):
    """Cuts a run at every multiple of `BURST_BEATS` beats: a burst a cycle, two cycles later.

    Members
    -------
    runs, bursts : streams.
    size : the bytes of the memory image.
    outside : a level. The run leaves the image; none of it is passed on, nor anything after it.
    """

    def __init__(self, *, length_bits: int) -> None:
        self._length_bits = length_bits
        super().__init__(
            runs=In(stream.Signature(RUN)),
            bursts=Out(stream.Signature(BURST)),
            size=In(32),
            outside=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        run = self.runs.payload
        burst = unreset(BURST)
        holding = Signal()
        bank = Signal()
        final = Signal()
        address = unreset(32)
        end = unreset(33)
        distance = unreset(BUFFER_BITS)
        pages_left = unreset(self._length_bits - PAGE_BITS + 1)

        fits = named(m, "fits", pages_left == 0)
        last = named(m, "last", Mux(fits, end[:PAGE_BITS], (1 << PAGE_BITS) - 1))
        advancing = named(m, "advancing", ~self.bursts.valid | self.bursts.ready)
        more = named(m, "more", (run.length - 1)[: self._length_bits])
        m.d.comb += self.runs.ready.eq(~holding | (advancing & fits)), self.bursts.payload.eq(burst)

        with m.If(holding & advancing):
            m.d.sync += [
                address.eq((address[PAGE_BITS:] + 1).shift_left(PAGE_BITS)),
                pages_left.eq(pages_left - 1),
                burst.beat.eq(address[BEAT_BITS:]),
                burst.more_beats.eq(last[BEAT_BITS:] - address[BEAT_BITS:PAGE_BITS]),
                burst.head.eq(address),
                burst.tail.eq(last),
                burst.bank.eq(bank),
                burst.buffer.eq(address[BEAT_BITS:].shift_left(BEAT_BITS) + distance),
                burst.final.eq(final & fits),
            ]
        with m.If(self.runs.ready):
            m.d.sync += [
                holding.eq(self.runs.valid),
                address.eq(run.memory),
                end.eq(run.memory + more),
                pages_left.eq((run.memory[:PAGE_BITS] + more)[PAGE_BITS:]),
                distance.eq(run.buffer - run.memory),
                bank.eq(run.bank),
                final.eq(run.final),
            ]

        leaves = named(m, "leaves", holding & (end[BEAT_BITS:] >= self.size[BEAT_BITS:]))
        with m.If(leaves):
            m.d.sync += self.outside.eq(1)
        with m.If(advancing):
            m.d.sync += self.bursts.valid.eq(holding & ~leaves & ~self.outside)
        return m
