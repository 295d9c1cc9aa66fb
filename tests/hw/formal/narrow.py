"""The adapters between the master's beats and a narrow bus."""

from amaranth import Cat, Signal

from systolith_hw.bus.narrow import NarrowReader, NarrowWriter
from tests.hw.formal.proof import Proof


def _same_bursts(p, unit, channel, bits):
    """The bus is asked for the same bytes in the same cycle, in transfers of its own width."""
    names = ("valid", "ready", "addr", "burst", "len", "size")
    inner, outer = (
        {name: getattr(side, channel + name) for name in names} for side in (unit.master, unit.bus)
    )
    p.assume(inner["len"] < 64)
    for name in names[:4]:
        p.prove(inner[name] == outer[name])
    p.prove(8 << outer["size"] == bits)
    p.prove((outer["len"] + 1) << outer["size"] == (inner["len"] + 1) * 16)


def _reader(bits):
    unit, parts = NarrowReader(bits), 128 // bits
    p, master, bus = Proof(unit), unit.master, unit.bus
    _same_bursts(p, unit, "ar", bits)

    # The parts that have come and have not been handed on, each in its own place.
    arriving, leaving = bus.rvalid & bus.rready, master.rvalid & master.rready
    held = p.counter(4, up=arriving, down=parts * leaving)
    place = held[: len(p["part"])]
    data, errors, last = Signal(128), Signal(parts), Signal()
    with p.m.If(arriving):
        p.m.d.sync += data.word_select(place, bits).eq(bus.rdata), last.eq(bus.rlast)
        p.m.d.sync += errors.word_select(place, 1).eq(bus.rresp[1])

    p.prove(p.handshake(master.rvalid, master.rready, master.rdata, master.rresp, master.rlast))
    p.prove((held <= parts) & (master.rvalid == (held == parts)))
    p.prove((master.rdata == data) & (master.rlast == last), when=master.rvalid)
    p.prove(master.rresp[1] == errors.any(), when=master.rvalid)
    p.prove(bus.rready, when=master.rready | ~master.rvalid)
    p.lemma(p["part"] == place)
    for count in range(1, parts):
        p.lemma(p["beat"][-count * bits :] == data[: count * bits], when=held == count)
        p.lemma(master.rresp[1] == errors[:count].any(), when=held == count)
    p.cover(leaving & arriving & (errors == 1), leaving & p.past(master.rvalid & ~master.rready))
    p.bug(master.rresp.eq(bus.rresp), when=arriving)
    return p


def _writer(bits):
    unit, parts = NarrowWriter(bits), 128 // bits
    p, master, bus = Proof(unit), unit.master, unit.bus
    _same_bursts(p, unit, "aw", bits)
    # One bit of each part, which may be any. With whole parts, Yices takes many minutes.
    bit = p.free(range(bits))
    p.assume_constant(bit)
    offered = [
        Cat(
            master.wdata.word_select(part, bits).bit_select(bit, 1),
            master.wstrb.word_select(part, bits // 8),
            master.wlast & (part == parts - 1),
        )
        for part in range(parts)
    ]
    p.assume(p.handshake(master.wvalid, master.wready, *offered))

    # The last part is on the bus when its beat has been taken; the others, while it is offered.
    taken, sending = master.wvalid & master.wready, bus.wvalid & bus.wready
    due, kept = p.counter(len(p["part"]), up=sending, down=0), Signal.like(offered[-1])
    owed = p.counter(2, up=taken, down=sending & due.all())
    with p.m.If(taken):
        p.m.d.sync += kept.eq(offered[-1])
    sent = Cat(bus.wdata.bit_select(bit, 1), bus.wstrb, bus.wlast)
    for part, expected in enumerate([*offered[:-1], kept]):
        p.prove(sent == expected, when=bus.wvalid & (due == part))

    p.prove(p.handshake(bus.wvalid, bus.wready, sent))
    p.prove(owed == (bus.wvalid & due.all()))
    p.prove(master.wvalid, when=bus.wvalid & ~due.all())
    p.prove(bus.wvalid, when=p.past(master.wvalid))
    p.prove(
        Cat(master.bvalid, master.bresp, master.bready) == Cat(bus.bvalid, bus.bresp, bus.bready)
    )
    p.lemma(p["part"] == (due + bus.wvalid)[: len(due)])
    p.lemma(due == 0, when=~bus.wvalid)
    p.cover(
        sending & bus.wlast & p.past(bus.wvalid & ~bus.wready), sending & p.past(owed & sending)
    )
    p.bug(bus.wlast.eq(master.wlast), when=p["free"] & master.wvalid)
    return p


def reader_of_32_bits():
    return _reader(32)


def reader_of_64_bits():
    return _reader(64)


def writer_of_32_bits():
    return _writer(32)


def writer_of_64_bits():
    return _writer(64)
