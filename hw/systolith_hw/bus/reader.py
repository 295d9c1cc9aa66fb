"""The read half of the AXI master, which commands, weights and activations share."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from systolith_hw.buffers.activations import write_signature
from systolith_hw.buffers.bank import address_bits
from systolith_hw.bus import axi
from systolith_hw.bus.bursts import BEAT_BITS, BEATS, BURST, CLIENT, byte_mask
from systolith_hw.config import BURST_BEATS, BUS_BYTES, OPEN_BURSTS, OPEN_READ_BEATS, Config
from systolith_hw.logic import Component, has_room, named, staged, unreset

CLIENTS = data.StructLayout({"command": 1, "weights": 1, "load": 1})


class Reader(Component):
    """A burst a cycle out and a beat a cycle in, with many bursts open.

    Commands come first. Weights and activations get equal numbers of beats when both wait.

    Members
    -------
    bus : the read channels.
    command, weights, load : the clients.
    command_beats, weight_beats : the answers to the first two.
    port : writes the answers to `load` into the activation buffer. While the drain has the bank,
        the bus waits.
    arrived : a strobe for each client; a beat is handed on.
    base : added to every address.
    stop : a level; no new burst is requested.
    idle : a level; every burst has been answered.
    failed : a strobe; a beat came with an error, and was dropped.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            bus=Out(axi.READ),
            **dict.fromkeys(CLIENTS.members, In(CLIENT)),
            command_beats=Out(BEATS),
            weight_beats=Out(BEATS),
            port=Out(write_signature(config)),
            arrived=Out(CLIENTS),
            base=In(32),
            stop=In(1),
            idle=Out(1),
            failed=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        bus = self.bus
        layout = data.StructLayout(
            {
                "client": CLIENTS,
                "head": BEAT_BITS,
                "tail": BEAT_BITS,
                "bank": 1,
                "buffer": address_bits(self._config),
                "final": 1,
            }
        )
        m.submodules.open_bursts = queue = SyncFIFOBuffered(width=layout.size, depth=OPEN_BURSTS)
        opened, oldest = data.View(layout, queue.w_data), data.View(layout, queue.r_data)
        open_beats = Signal(range(OPEN_READ_BEATS + 3 * BURST_BEATS))
        load_beats = Signal(range(2 * BURST_BEATS))

        client = opened.client
        clients = {name: getattr(self, name) for name in CLIENTS.members}
        command, weights, load = (port.bursts for port in clients.values())
        weights_turn = ~load.valid | (load_beats >= BURST_BEATS)
        burst: Any = Signal(BURST)
        m.d.comb += [
            client.command.eq(command.valid),
            client.weights.eq(~command.valid & weights.valid & weights_turn),
            client.load.eq(~command.valid & load.valid & ~client.weights),
            burst.eq(
                Mux(
                    client.command,
                    command.payload,
                    Mux(client.weights, weights.payload, load.payload),
                )
            ),
        ]

        window_open = staged(m, "window_open", open_beats < OPEN_READ_BEATS)
        room = has_room(m, "room", queue.depth, queue.w_en, queue.r_en)
        free = named(m, "free", (~bus.arvalid | bus.arready) & room & window_open & ~self.stop)
        m.d.comb += [port.bursts.ready.eq(free & client[name]) for name, port in clients.items()]
        for name in ("head", "tail", "bank", "buffer", "final"):
            m.d.comb += opened[name].eq(burst[name])
        m.d.comb += [
            queue.w_en.eq(free & client.as_value().any()),
            bus.arsize.eq(BEAT_BITS),
            bus.arburst.eq(axi.INCREMENTING),
            bus.arcache.eq(axi.NORMAL_BUFFERABLE),
        ]
        with m.If(bus.arready):
            m.d.sync += bus.arvalid.eq(0)
        with m.If(queue.w_en):
            m.d.sync += [
                bus.arvalid.eq(1),
                bus.araddr.eq(self.base + burst.beat.shift_left(BEAT_BITS)),
                bus.arlen.eq(burst.more_beats),
            ]
            with m.If(client.weights):
                m.d.sync += load_beats.eq(0)
            with m.Elif(client.load & (load_beats < BURST_BEATS)):
                m.d.sync += load_beats.eq(load_beats + load.payload.more_beats + 1)

        held: Any = Signal(CLIENTS)
        index = Signal(range(BURST_BEATS))
        passing = named(m, "passing", ~held.load | self.port.ready)
        receiving = named(m, "receiving", bus.rvalid & bus.rready)
        requested = Mux(bus.arvalid & bus.arready, bus.arlen[: len(index)] + 1, 0)
        raised = named(m, "raised", open_beats + requested)
        m.d.sync += open_beats.eq(Mux(receiving, raised - 1, raised)), self.failed.eq(0)
        with m.If(passing):
            m.d.sync += held.eq(0)
        beat = unreset(8 * BUS_BYTES)
        address = unreset(len(oldest.buffer))
        mask = unreset(BUS_BYTES)
        final = Signal()
        with m.If(receiving):
            m.d.sync += [
                held.eq(Mux(bus.rresp[1], 0, oldest.client.as_value())),
                self.failed.eq(bus.rresp[1]),
                beat.eq(bus.rdata),
                final.eq(oldest.final & bus.rlast),
                index.eq(Mux(bus.rlast, 0, index + 1)),
                self.port.bank.eq(oldest.bank),
                address.eq(oldest.buffer + index.shift_left(BEAT_BITS)),
                mask.eq(byte_mask(oldest, index == 0, bus.rlast)),
            ]
        m.d.comb += [
            bus.rready.eq(queue.r_rdy & passing),
            queue.r_en.eq(receiving & bus.rlast),
            self.command_beats.payload.eq(beat),
            self.command_beats.valid.eq(self.arrived.command),
            self.weight_beats.payload.eq(beat),
            self.weight_beats.valid.eq(self.arrived.weights),
            *(port.done.eq(self.arrived[name] & final) for name, port in clients.items()),
            self.arrived.eq(Cat(held.command, held.weights, held.load & self.port.ready)),
            self.port.valid.eq(held.load),
            self.port.request.address.eq(address),
            self.port.request.mask.eq(mask),
            self.port.request.data.eq(beat),
            self.idle.eq((queue.r_level == 0) & ~held.as_value().any()),
        ]
        return m
