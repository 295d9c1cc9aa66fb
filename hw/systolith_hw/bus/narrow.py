"""Carries the master's 16-byte beats over a narrower bus, each in two or four parts.

A burst keeps its address and its bytes, and only has more transfers, so it still crosses no 4 KiB
boundary. Its answer comes after all of its data, so nothing is left here once the master is idle.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw.bus import axi
from systolith_hw.config import BUS_BYTES
from systolith_hw.logic import Component, named


class NarrowReader(Component):
    """Gathers a part a cycle, lowest first, and offers the beat in the cycle after its last part.

    A beat has an error if any of its parts has. While it waits, so does the bus.

    Members
    -------
    master : the read channels of the master, whose bursts are aligned and have at most 64 beats.
    bus : the same, `bits` wide. Addresses pass in the same cycle.
    """

    def __init__(self, bits: int) -> None:
        super().__init__(master=In(axi.READ), bus=Out(axi.read_signature(bits)))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        master, bus = self.master, self.bus
        part = Signal(range(len(master.rdata) // len(bus.rdata)))
        beat = Signal.like(master.rdata, reset_less=True)
        _pass_bursts(m, "ar", master, bus, len(part))
        m.d.comb += bus.rready.eq(~master.rvalid | master.rready), master.rdata.eq(beat)
        with m.If(master.rready):
            m.d.sync += master.rvalid.eq(0)
        with m.If(bus.rvalid & bus.rready):
            m.d.sync += [
                part.eq(part + 1),
                beat.eq(Cat(beat[len(bus.rdata) :], bus.rdata)),
                master.rresp.eq(Mux(part.any(), master.rresp, 0) | bus.rresp),
                master.rlast.eq(bus.rlast),
                master.rvalid.eq(part.all()),
            ]
        return m


class NarrowWriter(Component):
    """Sends a part a cycle, lowest first, from the cycle after the beat is offered.

    A part without strobes is sent like any other. The beat is taken with its last part.

    Members
    -------
    master : the write channels of the master, whose bursts are aligned and have at most 64 beats.
    bus : the same, `bits` wide. Addresses and responses pass in the same cycle.
    """

    def __init__(self, bits: int) -> None:
        super().__init__(master=In(axi.WRITE), bus=Out(axi.write_signature(bits)))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        master, bus = self.master, self.bus
        part = Signal(range(len(master.wdata) // len(bus.wdata)))
        _pass_bursts(m, "aw", master, bus, len(part))
        free = named(m, "free", ~bus.wvalid | bus.wready)
        m.d.comb += [
            master.wready.eq(free & part.all()),
            master.bresp.eq(bus.bresp),
            master.bvalid.eq(bus.bvalid),
            bus.bready.eq(master.bready),
        ]
        with m.If(free):
            m.d.sync += bus.wvalid.eq(master.wvalid)
        with m.If(free & master.wvalid):
            m.d.sync += [
                part.eq(part + 1),
                bus.wdata.eq(master.wdata.word_select(part, len(bus.wdata))),
                bus.wstrb.eq(master.wstrb.word_select(part, len(bus.wstrb))),
                bus.wlast.eq(master.wlast & part.all()),
            ]
        return m


def _pass_bursts(m: Module, channel: str, master: Any, bus: Any, part_bits: int) -> None:
    """Wires an address channel through, with more and smaller transfers in each burst."""
    names = ("addr", "len", "burst", "cache", "prot", "valid")
    fields = {name: getattr(master, channel + name) for name in names}
    fields["len"] = Cat(Const(-1, part_bits), fields["len"][:-part_bits])
    fields["size"] = exact_log2(BUS_BYTES) - part_bits
    m.d.comb += [getattr(bus, channel + name).eq(value) for name, value in fields.items()]
    m.d.comb += getattr(master, f"{channel}ready").eq(getattr(bus, f"{channel}ready"))
