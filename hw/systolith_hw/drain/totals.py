"""The way out for int32: the totals over scaled blocks, and a queue before the bank."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, memory
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from systolith_hw.buffers.bank import address_bits
from systolith_hw.config import Config
from systolith_hw.logic import Component, delayed, history, occupancy, staged, unreset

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
    claiming, room : a strobe that reserves a place in the queue, and a level while the next
        cycle can.
    summing, term, destination : a strobe, and what it is for.
    terms : `LEAD` cycles later.
    leaving, place, values : a strobe, `timing.TOTALS` cycles after the terms or later, for up to
        `int32_lanes` totals.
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
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, depth = self._config, 2 * self._config.block_pixels
        shape = self.terms.shape()
        held: Any = memory.Memory(shape=shape, depth=depth, init=[])
        m.submodules.held = held
        read, write = held.read_port(), held.write_port()

        valid = history(m, "groups", self.summing, LEAD + 1)
        term = delayed(m, "late_term", self.term, LEAD + 1)
        opens = staged(m, "opens", self.term.opens)
        before = data.View(shape, staged(m, "before", Mux(opens, 0, read.data.as_value())))
        sums = ((before[n] + self.terms[n])[:32] for n in range(config.lanes))
        totals = staged(m, "added", Cat(sums))

        m.submodules.queue = queue = SyncFIFOBuffered(width=len(totals), depth=depth + 1)
        claimed = occupancy(m, "claimed", queue.depth, self.claiming, queue.r_en)
        # The level is two claims behind, and allows a third.
        m.d.sync += self.room.eq(claimed <= queue.depth - 3)
        part, last_part = self._places(m, queue.depth)
        m.d.comb += [
            read.addr.eq(self.term.index),
            read.en.eq(self.summing),
            write.addr.eq(term.index),
            write.data.eq(totals),
            write.en.eq(valid[-1]),
            queue.w_data.eq(totals),
            queue.w_en.eq(valid[-1] & term.closes),
            queue.r_en.eq(queue.r_rdy & last_part),
            self.leaving.eq(queue.r_rdy),
            self.values.eq(queue.r_data.word_select(part, len(self.values))),
        ]
        return m

    def _places(self, m: Module, depth: int) -> tuple[Signal, Signal]:
        """Drives `place`. Returns the part of the oldest totals that leaves, and if it ends them.

        A destination is known before its totals, so it has time to reach registers.
        """
        words, layout = self._config.int32_lanes, destination_layout(self._config)
        m.submodules.places = places = SyncFIFOBuffered(width=layout.size, depth=depth)
        upcoming = data.View(layout, places.r_data)
        oldest = unreset(layout)
        part = unreset(range(max(2, self._config.lanes // words)))
        holding = Signal()
        last_part = Signal()
        m.d.comb += [
            places.w_data.eq(self.destination),
            places.w_en.eq(self.summing & self.term.closes),
            places.r_en.eq(~holding | (self.leaving & last_part)),
            self.place.bank.eq(oldest.bank),
            self.place.address.eq(oldest.address),
            self.place.count.eq(Mux(last_part, oldest.count, words)),
            self.place.last.eq(oldest.last & last_part),
        ]
        with m.If(places.r_en):
            m.d.sync += [
                holding.eq(places.r_rdy),
                oldest.eq(upcoming),
                part.eq(0),
                last_part.eq(upcoming.count <= words),
            ]
        with m.Elif(self.leaving):
            m.d.sync += [
                oldest.address.eq(oldest.address + 4 * words),
                oldest.count.eq(oldest.count - words),
                part.eq(part + 1),
                last_part.eq(oldest.count <= 2 * words),
            ]
        return part, last_part
