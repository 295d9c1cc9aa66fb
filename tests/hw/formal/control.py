"""The register port, the life of a job, and the order in which commands may start."""

from amaranth import Cat, Const, Mux, Signal, signed

from systolith.regress.configs import SMALL
from systolith_hw import isa
from systolith_hw.compute.tiles import TileWalker
from systolith_hw.config import FETCH_WORDS
from systolith_hw.control.controller import Controller
from systolith_hw.control.queue import PREFIX_WORD, CommandQueue
from systolith_hw.control.sequencer import Sequencer
from systolith_hw.registers import IDENTITY, REGISTERS, Fault
from tests.hw.formal.proof import Proof, taken

_SLAVE_ERROR = 2


def _lite_master(p, bus):
    p.assume(p.handshake(bus.awvalid, bus.awready, bus.awaddr))
    p.assume(p.handshake(bus.wvalid, bus.wready, bus.wdata, bus.wstrb))
    p.assume(p.handshake(bus.arvalid, bus.arready, bus.araddr))


def _among(address, *accesses):
    words = (r.offset // 4 for r in REGISTERS.values() if r.access in accesses)
    return address[2:].matches(*words)


def register_port():
    unit = Controller(SMALL)
    p, bus = Proof(unit), unit.bus
    _lite_master(p, bus)
    writing, reading = bus.awvalid & bus.awready, bus.arvalid & bus.arready
    p.prove(p.handshake(bus.bvalid, bus.bready, bus.bresp))
    p.prove(p.handshake(bus.rvalid, bus.rready, bus.rdata, bus.rresp))
    p.prove(writing == (bus.wvalid & bus.wready))
    # Each request has one answer, in the next cycle, and waits only for the answer before.
    p.prove(bus.bvalid == p.counter(2, up=writing, down=bus.bvalid & bus.bready))
    p.prove(bus.rvalid == p.counter(2, up=reading, down=bus.rvalid & bus.rready))
    p.prove(writing, when=p.past(bus.awvalid & bus.wvalid & ~writing & ~bus.bvalid))
    p.prove(reading, when=bus.arvalid & ~bus.rvalid)

    writable = _among(bus.awaddr, "write") | (_among(bus.awaddr, "read-write") & ~unit.busy)
    readable = _among(bus.araddr, "read", "write", "read-write")
    p.prove(bus.bresp == p.past(Mux(writable, 0, _SLAVE_ERROR)), when=p.past(writing))
    p.prove(bus.rresp == p.past(Mux(readable, 0, _SLAVE_ERROR)), when=p.past(reading))

    strobed = Cat(bit.replicate(8) for bit in bus.wstrb)
    values = {"identity": Const(IDENTITY)}
    for name, register in REGISTERS.items():
        if register.access == "read-write":
            value = values[name] = unit.settings[name]
            chosen = writing & ~unit.busy & (bus.awaddr[2:] == register.offset // 4)
            changed = Mux(chosen, strobed & register.mask, 0)
            p.prove(value == p.past(value & ~changed | bus.wdata & changed))
            p.prove(value & register.mask == value)
    values |= {name: unit.counters[name] for name, _ in unit.counters.shape()}
    for name, value in values.items():
        chosen = reading & (bus.araddr[2:] == REGISTERS[name].offset // 4)
        p.prove(bus.rdata == p.past(value), when=p.past(chosen))

    p.cover(writing & reading, writing & unit.busy & ~writable, bus.rvalid & bus.rresp[1])
    p.cover(bus.rready & p.past(bus.rvalid & ~bus.rready) & (bus.rdata == 0x5000))
    p.cover(writing & p.past(p.past(bus.wvalid & ~bus.awvalid)))
    p.bug(bus.bvalid.eq(0), when=bus.bvalid)
    return p


def job_life():
    unit = Controller(SMALL)
    p = Proof(unit)
    _lite_master(p, unit.bus)
    fault, failing = p["fault"], unit.faults.as_value().any()
    stopping = unit.busy & ~unit.running
    p.prove(unit.busy, when=unit.running)
    p.prove(~(unit.busy & unit.irq))
    p.prove((unit.busy & ~p.past(unit.busy)) == p.past(unit.starting))
    p.prove(p.past(unit.running | unit.starting), when=unit.running)
    p.prove(stopping, when=p.past(unit.running & (unit.finished | failing)))
    p.prove((unit.irq & ~p.past(unit.irq)) == p.past(stopping & unit.bus_idle))
    p.prove(unit.irq, when=p.past(unit.busy) & ~unit.busy)
    p.prove(p.steady(unit.settings), when=p.past(unit.busy))
    p.prove(fault == Fault.NONE, when=unit.running)
    p.prove(fault != Fault.NONE, when=p.past(unit.running & failing))
    p.prove(p.past(unit.finished), when=p.past(unit.running) & stopping & (fault == Fault.NONE))
    p.prove(p.steady(fault), when=p.past(~unit.running & ~unit.starting))
    p.cover(*(unit.irq & (fault == code) for code in Fault))
    p.cover(unit.starting & unit.irq, p.past(unit.irq) & ~unit.irq & ~unit.busy)
    p.bug(unit.irq.eq(1), when=stopping)
    return p


def dependencies():
    queue = CommandQueue(isa.Load)
    p, commands, command = Proof(queue), queue.unit.commands, queue.unit.commands.payload
    # How far each count would still have to go if it never wrapped, which the manual limits.
    half, met = 2 ** (isa.WAIT_BITS - 1), Const(1)
    waiting = ~queue.empty & ~commands.valid
    for index, unit in enumerate(isa.AWAITED[:-1]):
        lacking, count = p.free(signed(isa.WAIT_BITS + 1)), queue.counts[unit.name.lower()]
        awaited = (count + lacking)[: isa.WAIT_BITS]
        p.assume((lacking > -half) & (lacking <= half))
        p.assume(awaited == command[f"after_{unit.name.lower()}"])
        p.prove(queue.unmet[index] == p.past(waiting & (lacking > 0)))
        p.cover(queue.starting & queue.unmet[index] & (count < awaited))
        met &= lacking <= 0

    # A word is a PREFIX only where a command could begin. What it asks for stays in force.
    size, fifo = isa.words_of(isa.Load), p["fifo"]
    leaving, prefix = fifo.r_en & fifo.r_rdy, Signal()
    assembled = p.counter(2, up=leaving & ~prefix, down=size * taken(commands))
    opcode, word = fifo.r_data[: isa.OPCODE_BITS], PREFIX_WORD(fifo.r_data[: PREFIX_WORD.size])
    p.m.d.comb += prefix.eq(leaving & (assembled == 0) & (opcode == isa.PREFIX))
    vectors = Signal(isa.VECTOR_WAIT_BITS)
    p.m.d.sync += vectors.eq(Mux(prefix, word.after_vector, vectors))
    p.prove(queue.unmet[-1] == p.past(waiting & (queue.counts.vector < vectors)))
    p.prove(queue.empty == (assembled != size))
    p.cover(queue.starting & queue.unmet[-1], prefix & vectors.any() & p.past(taken(commands)))
    met &= queue.counts.vector >= vectors

    legal = command.length.any() & command.runs.any() & command.planes.any()
    p.prove(p.stream(commands))
    p.prove((commands.valid & ~p.past(commands.valid)) == p.past(waiting & met & legal))
    p.prove(queue.illegal == p.past(~queue.empty & ~legal))

    words = p.counter(8, up=taken(queue.words), down=size * taken(commands) + prefix)
    unfinished = p.counter(isa.WAIT_BITS, up=taken(commands), down=queue.unit.done)
    p.prove(queue.count == p.counter(isa.WAIT_BITS, up=queue.unit.done, down=0))
    p.prove(words >= size, when=commands.valid)
    p.prove(queue.idle == ((words == 0) & (unfinished == 0)))

    p.never_overflows(fifo)

    filled = p["filled"]
    p.lemma(filled & (filled + 1) == 0)
    p.lemma(~queue.empty, when=commands.valid)
    p.lemma((assembled == sum(filled)) & (vectors == p["after_vector"]))
    p.lemma(words == fifo.level + assembled)
    p.lemma(unfinished == (p["taken"] - queue.count)[: isa.WAIT_BITS])
    p.cover(queue.illegal, queue.idle & (queue.count == 2), taken(commands) & (words > size))
    # A comparison that forgets that the counts wrap.
    p.bug(
        commands.valid.eq(1),
        when=queue.unmet[0] & waiting & (queue.counts.load > command.after_load),
    )
    return p


def command_fetch():
    unit = Sequencer()
    p = Proof(unit)
    bursts, arriving, length = unit.master.bursts, unit.beats.valid, unit.settings.command_bytes
    asked = Mux(taken(bursts), bursts.payload.more_beats + 1, 0)
    coming = p.counter(8, up=asked, down=arriving)
    p.assume_constant(length)
    p.assume(coming != 0, when=arriving)
    p.prove(coming + p["fetched"].level <= FETCH_WORDS)
    p.prove(p["fetched"].w_rdy, when=arriving)
    p.prove(sum(queue.words.valid for queue in p["queues"].values()) + unit.program.valid <= 1)
    # The command after a PREFIX goes to the queue that the PREFIX went to, or is illegal.
    target, prefixed = p["target"], p["prefixed"]
    p.prove(target & ~p.past(target) == 0, when=p.past(prefixed))
    p.lemma((p["words_left"] == 0) & (p["program_left"] == 0), when=prefixed)
    p.cover(taken(unit.program), p.past(prefixed) & ~prefixed & target.any())
    p.lemma(p["reserved"] == coming + p["fetched"].level)
    p.lemma(sum(p["target"]) <= 1)
    p.lemma(p["reserved"] <= FETCH_WORDS)
    p.cover(p["exhausted"] & length.any(), unit.status.illegal, coming > FETCH_WORDS - 16)
    p.bug(p["room"].eq(1))
    return p


def tile_walker():
    walker = TileWalker(SMALL)
    p, tiles = Proof(walker), walker.tiles
    walking = p.counter(1, up=walker.start, down=taken(tiles) & tiles.payload.final)
    p.assume(~walker.start & p.steady(walker.command), when=walking)
    p.prove(p.stream(tiles))
    p.prove(walking, when=tiles.valid)
    # The loader needs exactly this gap.
    asked = walker.start | (taken(tiles) & ~tiles.payload.final)
    p.prove((tiles.valid & ~p.past(tiles.valid)) == p.past(p.past(p.past(asked))))
    p.lemma(sum(p["preparing"]) + tiles.valid == walking)
    p.cover(taken(tiles) & tiles.payload.final & ~tiles.payload.first)
    p.cover(p.past(tiles.valid & ~tiles.ready) & tiles.payload.segments.as_value().any())
    p.bug(tiles.valid.eq(1), when=p["preparing"][0])
    return p
