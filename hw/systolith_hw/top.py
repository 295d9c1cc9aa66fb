"""The whole accelerator."""

from typing import Any

from amaranth import Cat, Module, ResetInserter, Signal
from amaranth.lib.wiring import In, Out, connect, flipped

from systolith_hw.buffers.activations import ActivationBuffer, retirement_signature
from systolith_hw.bus import axi
from systolith_hw.bus.narrow import NarrowReader, NarrowWriter
from systolith_hw.bus.reader import Reader
from systolith_hw.bus.writer import Writer
from systolith_hw.config import Config
from systolith_hw.control.controller import Controller
from systolith_hw.control.counters import Counters
from systolith_hw.core import CAUSES, Core
from systolith_hw.isa import Unit
from systolith_hw.logic import Component, staged

DEADLOCK_CYCLES = 512
"""With the bus idle, no working design pauses for this long."""


class Accelerator(Component):
    """Once started, fetches its commands from memory and runs them; then raises `irq`.

    The bus masters and the buffer are outside the core's reset, so that a job that fails can
    finish the bursts that it has begun.

    Members
    -------
    read, write : the AXI4 master.
    ids : its IDs. Every burst has ID 0, so answers come in order and theirs are ignored.
    registers : the AXI4-Lite slave.
    irq : a level, from the end of a job until the host acknowledges it.
    events : for each unit but VECTOR, a strobe as a command starts; then one for each as a command
        is done. They are for tracing, and may be left open.
    vector_events : the same two for VECTOR.
    busy : a level; a job runs, and the `cycles` register counts. It may be left open.
    retire : each write to the activation buffer, for a checker. It may be left open.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            read=Out(axi.read_signature(config.bus_bits)),
            write=Out(axi.write_signature(config.bus_bits)),
            ids=Out(axi.id_signature(config.id_bits)),
            registers=In(axi.LITE),
            irq=Out(1),
            events=Out(2 * (len(Unit) - 1)),
            vector_events=Out(2),
            busy=Out(1),
            retire=Out(retirement_signature(config)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.controller = controller = Controller(self._config)
        m.submodules.counters = counters = Counters()
        m.submodules.reader = reader = Reader(self._config)
        m.submodules.writer = writer = Writer(self._config)
        m.submodules.activations = activations = ActivationBuffer(self._config)
        core = Core(self._config)
        m.submodules.core = ResetInserter(~controller.running)(core)

        connect(m, flipped(self.registers), controller.bus)
        self._connect_bus(m, reader.bus, writer.bus)
        connect(m, core.command, reader.command)
        connect(m, core.weights, reader.weights)
        connect(m, core.load, reader.load)
        connect(m, core.store, writer.store)
        connect(m, reader.command_beats, core.command_beats)
        connect(m, reader.weight_beats, core.weight_beats)
        connect(m, core.marks, counters.marks)
        connect(m, counters.profile, writer.profile)
        connect(m, core.feeder, activations.feeder)
        connect(m, core.operand, activations.operand)
        connect(m, core.output, activations.drain)
        connect(m, core.fetch, activations.fetch)
        connect(m, core.results, activations.vector)
        connect(m, reader.port, activations.load)
        connect(m, writer.port, activations.store)
        connect(m, activations.retire, flipped(self.retire))

        settings, strobes, faults = controller.settings, counters.strobes, controller.faults
        bus_idle = reader.idle & writer.idle
        quiet = Signal(range(DEADLOCK_CYCLES + 1))
        m.d.sync += quiet.eq(quiet + 1)
        with m.If(staged(m, "moving", core.status.progress | ~bus_idle) | ~controller.running):
            m.d.sync += quiet.eq(0)

        wraps = staged(m, "wraps", settings.base + settings.size > 1 << 32)

        m.d.comb += [
            core.settings.eq(settings),
            *(master.base.eq(settings.base) for master in (reader, writer)),
            *(master.stop.eq(~controller.running) for master in (reader, writer)),
            counters.settings.eq(settings),
            counters.clear.eq(controller.starting),
            strobes.cycles.eq(controller.busy),
            strobes.command_beats.eq(reader.arrived.command),
            strobes.weight_beats.eq(reader.arrived.weights),
            strobes.input_beats.eq(reader.arrived.load),
            strobes.output_beats.eq(writer.fetching),
            strobes.vector.eq(core.vector_beat),
            *(strobes[name].eq(core.cause[name]) for name in CAUSES.members),
            # A core in reset gives this cause.
            strobes.waiting_commands.eq(core.cause.waiting_commands & controller.busy),
            faults.read_error.eq(reader.failed),
            faults.write_error.eq(writer.failed),
            faults.illegal_command.eq(core.status.illegal),
            faults.out_of_bounds.eq(core.status.outside | counters.outside | wraps),
            faults.deadlock.eq(quiet[-1]),
            controller.finished.eq(core.status.finished & counters.idle & bus_idle),
            controller.bus_idle.eq(bus_idle),
            controller.counters.eq(counters.values),
            controller.states.eq(core.status.states),
            self.irq.eq(controller.irq),
            self.events.eq(Cat(core.status.starts[:-1], core.status.ends[:-1])),
            self.vector_events.eq(Cat(core.status.starts[-1], core.status.ends[-1])),
            self.busy.eq(controller.busy),
        ]
        return m

    def _connect_bus(self, m: Module, read: Any, write: Any) -> None:
        if self._config.beat_parts > 1:
            m.submodules.narrow_reader = reader = NarrowReader(self._config.bus_bits)
            m.submodules.narrow_writer = writer = NarrowWriter(self._config.bus_bits)
            connect(m, read, reader.master)
            connect(m, write, writer.master)
            read, write = reader.bus, writer.bus
        connect(m, read, flipped(self.read))
        connect(m, write, flipped(self.write))
        if self._config.id_bits:
            m.d.comb += self.ids.arid.eq(0), self.ids.awid.eq(0)
