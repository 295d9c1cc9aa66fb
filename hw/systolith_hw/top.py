"""The whole accelerator."""

from typing import Any

from amaranth import Cat, Module, ResetInserter, Signal
from amaranth.lib.wiring import In, Out, connect, flipped

from systolith_hw.buffers.activations import ActivationBuffer, retirement_signature
from systolith_hw.bus import axi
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
            read=Out(axi.READ),
            write=Out(axi.WRITE),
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
        connect(m, reader.bus, flipped(self.read))
        connect(m, writer.bus, flipped(self.write))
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
            *(strobes[name].eq(core.cause[name] & controller.busy) for name in CAUSES.members),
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
