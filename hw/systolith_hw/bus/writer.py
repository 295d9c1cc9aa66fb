"""The write half of the AXI master, which stores and profile records share."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.buffers.activations import read_signature
from systolith_hw.bus import axi
from systolith_hw.bus.bursts import BEAT_BITS, BURST, CLIENT, byte_mask
from systolith_hw.config import BUS_BYTES, OPEN_BURSTS, WRITE_QUEUE_BEATS, Config
from systolith_hw.logic import Component, delayed, has_room, history, named, unreset
from systolith_hw.registers import COUNTERS

_BEAT = data.StructLayout({"mask": BUS_BYTES, "last": 1, "is_record": 1, "index": 2})
RECORD_BITS = 32 * len(COUNTERS)
PROFILE = wiring.Signature(
    {"bursts": Out(stream.Signature(BURST)), "record": Out(RECORD_BITS), "sent": In(1)}
)
"""A burst of profile data. Its `record` must be steady until the strobe `sent`."""


class Writer(Component):
    """A beat a cycle, with many bursts open. A burst that has begun is always finished.

    Members
    -------
    bus : the write channels.
    profile, store : the clients, in order of priority.
    port : reads a store's bytes from the activation buffer.
    fetching : a strobe; a beat of a store is read from there.
    base : added to every address.
    stop : a level; no new burst begins.
    idle : a level; every burst has been answered.
    failed : a strobe; a burst was answered with an error.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            bus=Out(axi.WRITE),
            profile=In(PROFILE),
            store=In(CLIENT),
            port=Out(read_signature(config)),
            fetching=Out(1),
            base=In(32),
            stop=In(1),
            idle=Out(1),
            failed=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus = self.bus
        outgoing = Cat(bus.wdata, bus.wstrb, bus.wlast)
        m.submodules.beats = beats = SyncFIFO(width=len(outgoing), depth=WRITE_QUEUE_BEATS)
        m.submodules.open_bursts = open_bursts = SyncFIFO(width=1, depth=OPEN_BURSTS)

        burst = unreset(BURST)
        is_store = Signal()
        is_record = Signal()
        active = named(m, "active", is_store | is_record)
        index = Signal.like(burst.more_beats)
        last = Signal()
        issuing = Signal()
        room = has_room(m, "room", beats.depth, issuing, bus.wvalid & bus.wready)
        m.d.comb += [
            issuing.eq(room & (is_record | (is_store & self.port.ready))),
            self.port.valid.eq(room & is_store),
            self.port.bank.eq(burst.bank),
            self.port.request.address.eq(burst.buffer),
            self.fetching.eq(issuing & is_store),
        ]
        with m.If(issuing):
            m.d.sync += [
                index.eq(index + 1),
                last.eq(index + 1 == burst.more_beats),
                burst.buffer.eq(burst.buffer + BUS_BYTES),
            ]
            with m.If(last):
                m.d.sync += is_store.eq(0), is_record.eq(0)

        free = (~active | (issuing & last)) & (~bus.awvalid | bus.awready)
        free = named(m, "free", free & open_bursts.w_rdy & ~self.stop)
        chosen: Any = Signal(BURST)
        profile, store = self.profile.bursts, self.store.bursts
        m.d.comb += [
            chosen.eq(Mux(profile.valid, profile.payload, store.payload)),
            profile.ready.eq(free),
            store.ready.eq(free & ~profile.valid),
            open_bursts.w_en.eq(free & (profile.valid | store.valid)),
            open_bursts.w_data.eq(chosen.final),
            bus.awsize.eq(BEAT_BITS),
            bus.awburst.eq(axi.INCREMENTING),
            bus.awcache.eq(axi.NORMAL_BUFFERABLE),
        ]
        with m.If(bus.awready):
            m.d.sync += bus.awvalid.eq(0)
        with m.If(open_bursts.w_en):
            m.d.sync += [
                burst.eq(chosen),
                is_store.eq(~profile.valid),
                is_record.eq(profile.valid),
                index.eq(0),
                last.eq(chosen.more_beats == 0),
                bus.awvalid.eq(1),
                bus.awaddr.eq(self.base + chosen.beat.shift_left(BEAT_BITS)),
                bus.awlen.eq(chosen.more_beats),
            ]

        issued = _BEAT(Cat(byte_mask(burst, index == 0, last), last, is_record, index[:2]))
        beat = delayed(m, "beat", issued, timing.BANK_READ)
        arriving = history(m, "issues", issuing, timing.BANK_READ)[-1]
        width = len(bus.wdata)
        words = Array(
            self.profile.record[low : low + width] for low in range(0, RECORD_BITS, width)
        )
        payload = Mux(beat.is_record, words[beat.index], self.port.data[:width])
        m.d.comb += [
            beats.w_en.eq(arriving),
            beats.w_data.eq(Cat(payload, beat.mask, beat.last)),
            self.profile.sent.eq(arriving & beat.is_record & beat.last),
            outgoing.eq(beats.r_data),
            bus.wvalid.eq(beats.r_rdy),
            beats.r_en.eq(bus.wready),
            bus.bready.eq(1),
            open_bursts.r_en.eq(bus.bvalid),
            self.idle.eq(~open_bursts.r_rdy & ~self.failed),
        ]
        m.d.sync += [
            self.store.done.eq(bus.bvalid & ~bus.bresp[1] & open_bursts.r_data),
            self.failed.eq(bus.bvalid & bus.bresp[1]),
        ]
        return m
