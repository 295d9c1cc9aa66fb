"""The LOAD, STORE and WEIGHTS units, which only ask the AXI master for bursts."""

from typing import Any

from amaranth import Module
from amaranth.lib.wiring import In, Out, connect, flipped

from systolith_hw.bus.bursts import BURST, CLIENT, BurstSplitter, RunWalker
from systolith_hw.control.queue import unit_signature
from systolith_hw.isa import Command, Weights
from systolith_hw.logic import Component, SkidBuffer


class TransferUnit(Component):
    """Turns commands into bursts, a burst a cycle. It goes on while earlier ones are unanswered.

    Members
    -------
    control : the commands. One is taken with its last run, and done with its last burst.
    master : the bursts.
    size : the bytes of the memory image, which no burst may leave.
    """

    def __init__(self, kind: type[Command]) -> None:
        self._kind = kind
        super().__init__(control=In(unit_signature(kind)), master=Out(CLIENT), size=In(32))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        commands = self.control.commands
        m.submodules.splitter = splitter = BurstSplitter(length_bits=len(commands.payload.length))
        m.submodules.skid = skid = SkidBuffer(BURST)
        connect(m, splitter.bursts, skid.entering)
        connect(m, skid.leaving, flipped(self.master.bursts))
        m.d.comb += [
            splitter.size.eq(self.size),
            self.control.outside.eq(splitter.outside),
            self.control.done.eq(self.master.done),
        ]
        if self._kind is Weights:
            m.d.comb += [
                splitter.runs.valid.eq(commands.valid),
                splitter.runs.payload.memory.eq(commands.payload.memory),
                splitter.runs.payload.length.eq(commands.payload.length),
                splitter.runs.payload.final.eq(1),
                commands.ready.eq(splitter.runs.ready),
            ]
        else:
            m.submodules.walker = walker = RunWalker()
            connect(m, flipped(commands), walker.commands)
            connect(m, walker.runs, splitter.runs)
        return m
