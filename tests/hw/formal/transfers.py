"""From a command to runs, from runs to bursts, and from bursts to the AXI4 master."""

from amaranth import Cat, Mux, Signal
from amaranth.lib import data

from systolith.regress.configs import SMALL
from systolith_hw.bus.bursts import BUFFER_BITS, BURST, BurstSplitter, RunWalker
from systolith_hw.bus.reader import Reader
from systolith_hw.bus.writer import Writer
from systolith_hw.config import OPEN_BURSTS, WRITE_QUEUE_BEATS
from tests.hw.formal.proof import Proof, taken

_OWED = data.StructLayout({"next": 32, "end": 33, "distance": BUFFER_BITS, "bank": 1, "final": 1})


def run_walker():
    walker = RunWalker()
    p, command, runs = Proof(walker), walker.commands.payload, walker.runs
    p.assume(p.stream(walker.commands))
    p.assume(command.runs.any() & command.planes.any())

    # The run and the plane that are due, and how far they lie from the command's first.
    run, plane = Signal.like(command.runs), Signal.like(command.planes)
    last_run, last_plane = run == command.runs - 1, plane == command.planes - 1
    with p.m.If(taken(runs)):
        p.m.d.sync += run.eq(Mux(last_run, 0, run + 1))
        p.m.d.sync += plane.eq(Mux(last_run, Mux(last_plane, 0, plane + 1), plane))
    for side in ("memory", "buffer"):
        bits = len(command[side])
        across, down = Signal(bits), Signal(bits)
        with p.m.If(taken(runs) & ~last_run):
            p.m.d.sync += across.eq(across + command[f"{side}_run_step"])
        with p.m.Elif(taken(runs)):
            p.m.d.sync += across.eq(0)
            p.m.d.sync += down.eq(Mux(last_plane, 0, down + command[f"{side}_plane_step"]))
        p.prove(runs.payload[side] == (command[side] + down + across)[:bits], when=runs.valid)
        p.lemma(p[f"plane_{side}"] == (command[side] + down)[:bits], when=runs.valid)
        p.lemma(Cat(across, down, run, plane) == 0, when=~runs.valid)

    p.prove(p.stream(runs))
    p.prove(walker.commands.valid, when=runs.valid)
    p.prove(runs.payload.final == (last_run & last_plane), when=runs.valid)
    p.prove(walker.commands.ready == (taken(runs) & last_run & last_plane))
    p.prove(runs.valid, when=p.past(walker.commands.valid & ~walker.commands.ready))
    p.lemma((p["runs_left"] + run == command.runs) & p["runs_left"].any(), when=runs.valid)
    p.lemma((p["planes_left"] + plane == command.planes) & p["planes_left"].any(), when=runs.valid)
    p.lemma((p["last_run"] == last_run) & (p["last_plane"] == last_plane), when=runs.valid)
    p.cover(taken(walker.commands) & (run == 2) & (plane == 1), p.past(runs.valid & ~runs.ready))
    p.bug(p["last_run"].eq(1), when=taken(runs) & (p["runs_left"] == 3))
    return p


def burst_splitter():
    splitter = BurstSplitter(length_bits=32)
    p, runs, bursts = Proof(splitter), splitter.runs, splitter.bursts
    run, burst, limit = runs.payload, bursts.payload, splitter.size[4:].shift_left(4)
    p.assume_constant(splitter.size)
    p.assume(run.length != 0)

    # A queue of the runs that were taken and whose bursts are still owed.
    end = (run.memory + run.length - 1)[:33]
    refused, oldest, second = Signal(), Signal(_OWED), Signal(_OWED)
    entering = taken(runs) & (end < limit) & ~refused
    ends = oldest.next[8:] == oldest.end[8:]
    leaving = taken(bursts) & ends
    owed = p.counter(2, up=entering, down=leaving)
    p.m.d.sync += refused.eq(refused | (taken(runs) & (end >= limit)))
    with p.m.If(taken(bursts)):
        p.m.d.sync += oldest.next.eq((oldest.next | 255) + 1)
    with p.m.If(leaving):
        p.m.d.sync += oldest.eq(second)
    new = Cat(run.memory, end, (run.buffer - run.memory)[:BUFFER_BITS], run.bank, run.final)
    with p.m.If(entering & (owed == leaving)):
        p.m.d.sync += oldest.eq(new)
    with p.m.Elif(entering):
        p.m.d.sync += second.eq(new)

    first, last = Cat(burst.head, burst.beat), Cat(burst.tail, burst.beat + burst.more_beats)
    place = (burst.beat.shift_left(4) + oldest.distance)[:BUFFER_BITS]
    p.prove(p.stream(bursts))
    p.prove(owed != 0, when=bursts.valid)
    p.prove((first[12:] == last[12:]) & (last < limit), when=bursts.valid)
    p.prove(first == oldest.next, when=bursts.valid)
    p.prove(last == Mux(ends, oldest.end, oldest.next | 255), when=bursts.valid)
    p.prove((burst.buffer == place) & (burst.bank == oldest.bank), when=bursts.valid)
    p.prove(burst.final == (oldest.final & ends), when=bursts.valid)
    p.prove(bursts.valid, when=p.past(owed.any() & ~bursts.valid))
    p.prove(splitter.outside == p.past(refused))

    live = p["holding"] & ~p["leaves"] & ~splitter.outside
    held = data.View(_OWED, Mux(owed == 2, second.as_value(), oldest.as_value()))
    midway = bursts.valid & ~ends
    address = Mux(midway, (oldest.next | 255) + 1, held.next)
    p.lemma(refused == (splitter.outside | p["leaves"]))
    p.lemma(owed == live + (bursts.valid & ends))
    p.lemma(live, when=midway)
    p.lemma((oldest.next <= oldest.end) & (oldest.end < limit), when=owed >= 1)
    p.lemma((second.next <= second.end) & (second.end < limit), when=owed == 2)
    p.lemma((p["address"] == address) & (p["end"] == held.end), when=live)
    p.lemma(p["pages_left"] == p["end"][8:] - p["address"][8:], when=live)
    p.lemma(Cat(p["distance"], p["bank"], p["final"]) == held.as_value()[65:], when=live)
    p.cover(
        leaving & p.past(taken(bursts) & midway) & (burst.tail == 3),
        taken(bursts) & (last[:12] == 0xFFF) & midway,
        (owed == 2) & ~bursts.ready,
        splitter.outside & bursts.valid,
    )
    p.bug(p["address"].eq(p["address"] + 256), when=p["holding"] & p["advancing"] & ~p["fits"])
    return p


def _bursts_onto_the_bus(p, clients, base, stop, valid, ready, address, length):
    """Each burst that a client gives up is on the bus in the next cycle, and nothing else is."""
    p.assume(base[:12] == 0)
    accepted = Cat(map(taken, clients))
    p.prove(accepted & (accepted - 1) == 0)
    p.prove(accepted == 0, when=stop)
    p.prove(valid == p.past(accepted.any() | (valid & ~ready)))
    p.prove(p.handshake(valid, ready, address, length))
    p.prove(address[4:12] + length <= 0xFF, when=valid)
    for client in clients:
        burst = client.payload
        p.assume(burst.beat[:4] + burst.more_beats <= 15)  # As the splitter is proved to.
        wanted = Cat((base + burst.beat.shift_left(4))[:32], burst.more_beats)
        p.prove(Cat(address, length) == p.past(wanted), when=p.past(taken(client)))
        p.cover(p.past(p.past(taken(client)) & ~ready) & ready)


def reader():
    unit = Reader(SMALL)
    p, bus = Proof(unit), unit.bus
    channel = (bus.arvalid, bus.arready, bus.araddr, bus.arlen)
    clients = (unit.command.bursts, unit.weights.bursts, unit.load.bursts)
    _bursts_onto_the_bus(p, clients, unit.base, unit.stop, *channel)

    beat = bus.rvalid & bus.rready
    unanswered = p.counter(8, up=bus.arvalid & bus.arready, down=beat & bus.rlast)
    p.assume(unanswered != 0, when=bus.rvalid)
    p.prove(unanswered <= OPEN_BURSTS)
    p.prove((unanswered == 0) & ~bus.arvalid, when=unit.idle)
    p.prove(unit.failed == p.past(beat & bus.rresp[1]))
    p.prove(unit.arrived.as_value() == 0, when=unit.failed)
    p.prove(p.handshake(unit.port.valid, unit.port.ready, unit.port.bank, unit.port.request))
    p.never_overflows(p["queue"])
    p.lemma(p["queue"].level == unanswered + bus.arvalid)
    p.cover(unit.failed, unit.arrived.load & p.past(unit.port.valid & ~unit.port.ready))
    p.cover(unit.idle & p.past(~unit.idle), unanswered == 3)
    p.bug(bus.arvalid.eq(0), when=unit.stop)
    return p


def writer():
    unit = Writer(SMALL)
    p, bus = Proof(unit), unit.bus
    channel = (bus.awvalid, bus.awready, bus.awaddr, bus.awlen)
    clients = (unit.profile.bursts, unit.store.bursts)
    _bursts_onto_the_bus(p, clients, unit.base, unit.stop, *channel)

    unanswered = p.counter(8, up=bus.awvalid & bus.awready, down=bus.bvalid & bus.bready)
    promised = sum(Mux(taken(client), client.payload.more_beats + 1, 0) for client in clients)
    owed = p.counter(8, up=promised, down=bus.wvalid & bus.wready)
    p.assume(unanswered != 0, when=bus.bvalid)
    p.prove(p.handshake(bus.wvalid, bus.wready, bus.wdata, bus.wstrb, bus.wlast))
    p.prove(owed != 0, when=bus.wvalid)
    p.prove(unanswered <= OPEN_BURSTS)
    p.prove((unanswered == 0) & ~bus.awvalid, when=unit.idle)
    p.prove(unit.failed == p.past(bus.bvalid & bus.bresp[1]))
    p.prove(p.past(bus.bvalid & ~bus.bresp[1]), when=unit.store.done)

    burst, under_way = data.View(BURST, p["burst"]), sum(p["issues"])
    p.lemma(~(p["is_store"] & p["is_record"]))
    p.lemma(p["open_bursts"].level == unanswered + bus.awvalid)
    p.never_overflows(p["beats"], promised=under_way)
    p.lemma(owed == p["room_level"] + Mux(p["active"], burst.more_beats + 1 - p["index"], 0))
    p.lemma(p["index"] <= burst.more_beats, when=p["active"])
    p.lemma(p["last"] == (p["index"] == burst.more_beats), when=p["active"])
    p.cover(
        unit.store.done,
        unit.profile.sent,
        bus.wlast & bus.wready & p.past(bus.wvalid & ~bus.wready),
    )
    p.cover(p["room_level"] == WRITE_QUEUE_BEATS)
    p.bug(p["is_store"].eq(1), when=p["issuing"])
    return p
