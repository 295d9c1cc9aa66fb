"""The way out for int32: the totals over scaled blocks, and a queue before the bank."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, memory
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from systolith_hw.buffers.bank import address_bits
from systolith_hw.config import Config
from systolith_hw.logic import Component, delayed, has_room, named, staged

LEAD = 2
"""From the strobe for a group of channels until its terms."""


def destination_layout(config: Config) -> data.StructLayout:
    """Where a group of channels goes."""
    return data.StructLayout(
        {
            "bank": 1,
            "address": address_bits(config),
            "count": range(config.lanes + 1),  # the channels to write
            "last": 1,  # of its command
        }
    )


def term_layout(config: Config) -> data.StructLayout:
    """Which totals a group of terms belongs to, and whether it is their first, and their last."""
    return data.StructLayout({"index": range(2 * config.block_pixels), "opens": 1, "closes": 1})


class Totals(Component):
    """Adds a group of terms a cycle to its totals, which wrap. Raw output has a single term.

    A bank takes only `int32_lanes` values a cycle, so finished totals wait in a queue, and are
    written while the next column tile's are added up. Nothing is forwarded: the terms of one total
    must be `timing.REVISIT` cycles apart.

    Members
    -------
    claiming, room : a strobe that reserves a place in the queue, and whether the next cycle can.
    summing, term, destination : a strobe, and what it is for.
    terms : `LEAD` cycles later.
    leaving, place, values : a strobe, `timing.TOTALS` cycles after the terms or later, for up to
        `int32_lanes` totals.
    busy : a level; a finished total is in the queue.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            claiming=In(1),
            room=Out(1),
            summing=In(1),
            term=In(term_layout(config)),
            destination=In(destination_layout(config)),
            terms=In(data.ArrayLayout(signed(32), config.lanes)),
            leaving=Out(1),
            place=Out(destination_layout(config)),
            values=Out(32 * config.int32_lanes),
            busy=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, depth = self._config, 2 * self._config.block_pixels
        shape = self.terms.shape()
        held: Any = memory.Memory(shape=shape, depth=depth, init=[])
        m.submodules.held = held
        read, write = held.read_port(), held.write_port()

        valid = Signal(LEAD + 1)
        m.d.sync += valid.eq(Cat(self.summing, valid))
        moving = named(m, "moving", self.summing | valid.any())
        term = delayed(m, "late_term", self.term, LEAD + 1, enable=moving)
        destination = delayed(m, "late_destination", self.destination, LEAD + 1, enable=moving)
        opens = staged(m, "opens", self.term.opens)
        with m.If(valid[0]):
            before = data.View(shape, staged(m, "before", Mux(opens, 0, read.data.as_value())))
        with m.If(valid[1]):
            sums = ((before[n] + self.terms[n])[:32] for n in range(config.lanes))
            totals = staged(m, "added", Cat(sums))

        entry = Cat(totals, destination)
        m.submodules.queue = queue = SyncFIFOBuffered(width=len(entry), depth=depth + 1)
        m.d.comb += [
            read.addr.eq(self.term.index),
            read.en.eq(self.summing),
            write.addr.eq(term.index),
            write.data.eq(totals),
            write.en.eq(valid[LEAD]),
            queue.w_data.eq(entry),
            queue.w_en.eq(valid[LEAD] & term.closes),
            self.room.eq(has_room(m, "places", queue.depth, self.claiming, queue.r_en, ahead=True)),
            self.busy.eq(queue.r_rdy),
        ]

        words = config.int32_lanes
        part = Signal(range(max(2, config.lanes // words)))
        oldest = data.View(destination_layout(config), queue.r_data[len(totals) :])
        passed = Cat(*[0] * (words.bit_length() - 1), part)
        left = named(m, "left", (oldest.count - passed)[: len(oldest.count)])
        m.d.comb += [
            queue.r_en.eq(queue.r_rdy & (left <= words)),
            self.leaving.eq(queue.r_rdy),
            self.values.eq(queue.r_data[: len(totals)].word_select(part, 32 * words)),
            self.place.bank.eq(oldest.bank),
            self.place.address.eq(oldest.address + passed.shift_left(2)),
            self.place.count.eq(Mux(left <= words, left, words)),
            self.place.last.eq(oldest.last & (left <= words)),
        ]
        with m.If(queue.r_rdy):
            m.d.sync += part.eq(Mux(queue.r_en, 0, part + 1))
        return m
