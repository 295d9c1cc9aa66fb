"""The VECTOR unit: from the activation buffer, through the lanes, back to the buffer."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out, connect, flipped

from systolith_hw.buffers.activations import read_signature, result_signature
from systolith_hw.config import Config
from systolith_hw.control.queue import WORD_BITS, unit_signature, wait_flags
from systolith_hw.drain.scale import loan_signature
from systolith_hw.instructions import Element, Reduce
from systolith_hw.isa import Vector
from systolith_hw.logic import Component, SkidBuffer, named, staged
from systolith_hw.vector.fetch import Fetcher
from systolith_hw.vector.lanes import Lanes
from systolith_hw.vector.program import ProgramRing
from systolith_hw.vector.walker import Walker
from systolith_hw.vector.writer import Writer


class VectorUnit(Component):
    """Runs one command at a time, a beat a cycle::

        command -> walker -> fetcher -> lanes -> writer
                      ^                   ^
        instructions -+- program ring ----+

    Members
    -------
    control : the commands. One begins when its instructions are all there, and is taken as it is
        done, after its last write. It is illegal if a field of it, or of an instruction, has a
        value that means nothing. `progress` is a strobe for each cycle of work on a beat.
    program : a stream of the instructions' words.
    operands, results : read and write the activation buffer.
    loan : borrows DRAIN's scalers.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            control=In(unit_signature(Vector)),
            program=In(stream.Signature(WORD_BITS)),
            operands=Out(read_signature(config)),
            results=Out(result_signature(config)),
            loan=Out(loan_signature(config)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, control, command = self._config, self.control, self.control.commands.payload
        m.submodules.ring = ring = ProgramRing()
        m.submodules.walker = walker = Walker(config)
        m.submodules.skid = skid = SkidBuffer(walker.requests.payload.shape())
        m.submodules.fetcher = fetcher = Fetcher(config)
        m.submodules.lanes = lanes = Lanes(config)
        m.submodules.writer = writer = Writer(config)
        connect(m, flipped(self.program), ring.words)
        connect(m, walker.places, ring.places)
        connect(m, walker.requests, skid.entering)
        connect(m, skid.leaving, fetcher.requests)
        connect(m, fetcher.bank, flipped(self.operands))
        connect(m, fetcher.beats, lanes.beats)
        connect(m, lanes.operations, ring.operations)
        connect(m, lanes.loan, flipped(self.loan))
        connect(m, lanes.results, writer.results)
        connect(m, writer.bank, flipped(self.results))

        offered = control.commands.valid
        started = Signal()
        complete = staged(m, "complete", ring.level >= command.instructions)
        start = named(m, "start", offered & complete & ~started)
        meaningless = (command.output > max(Element)) | (command.reduce > max(Reduce))
        m.d.sync += [
            started.eq((started | start) & ~writer.done),
            control.illegal.eq(ring.illegal | (offered & meaningless)),
        ]
        m.d.comb += [
            *(part.command.eq(command) for part in (walker, fetcher, writer)),
            *(part.start.eq(start) for part in (walker, writer)),
            walker.head.eq(ring.head),
            lanes.lane_tables.eq(command.lane_tables),
            ring.release.eq(Mux(writer.done, command.instructions, 0)),
            control.commands.ready.eq(writer.done),
            control.done.eq(writer.done),
            control.working.eq(started),
            control.progress.eq(lanes.working),
            control.waits.eq(wait_flags(command=offered & ~complete)),
        ]
        return m
