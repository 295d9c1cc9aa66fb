"""The sequencer and its units: all that is held in reset between jobs."""

from typing import Any

from amaranth import Module
from amaranth.lib import data
from amaranth.lib.wiring import In, Out, connect, flipped

from systolith_hw.buffers.activations import (
    feeder_signature,
    read_signature,
    result_signature,
    write_signature,
)
from systolith_hw.buffers.weights import WeightBuffer
from systolith_hw.bus.bursts import BEATS, CLIENT
from systolith_hw.bus.unit import TransferUnit
from systolith_hw.compute.unit import ComputeUnit
from systolith_hw.config import Config
from systolith_hw.control.controller import SETTINGS
from systolith_hw.control.counters import MARKS
from systolith_hw.control.sequencer import STATUS, Sequencer
from systolith_hw.drain.unit import DrainUnit
from systolith_hw.isa import Load, Store, Weights
from systolith_hw.logic import Component
from systolith_hw.vector.unit import VectorUnit

CAUSES = data.StructLayout(
    dict.fromkeys(
        ("computing", "waiting_weights", "waiting_inputs", "waiting_output", "waiting_commands"), 1
    )
)


class Core(Component):
    """Runs the command stream once, from the end of its reset.

    Members
    -------
    settings : the registers that describe the job.
    command, weights, load, store : the bursts that each of these asks the AXI master for.
    command_beats, weight_beats : what the master has read for the first two.
    feeder, operand, fetch : COMPUTE's, DRAIN's and VECTOR's reads of the activation buffer.
    output, results : DRAIN's and VECTOR's writes to it.
    marks : the ends of layers, for the counters.
    cause : exactly one bit, for what the array does in this cycle.
    vector_beat : a strobe; the vector unit is at work on a beat.
    status : the job's progress and faults.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            settings=In(SETTINGS),
            **dict.fromkeys(("command", "weights", "load", "store"), Out(CLIENT)),
            command_beats=In(BEATS),
            weight_beats=In(BEATS),
            feeder=Out(feeder_signature(config)),
            operand=Out(read_signature(config)),
            fetch=Out(read_signature(config)),
            output=Out(write_signature(config)),
            results=Out(result_signature(config)),
            marks=Out(MARKS),
            cause=Out(CAUSES),
            vector_beat=Out(1),
            status=Out(STATUS),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.sequencer = sequencer = Sequencer()
        m.submodules.weight_buffer = weight_buffer = WeightBuffer(self._config)
        m.submodules.compute = compute = ComputeUnit(self._config)
        m.submodules.drain = drain = DrainUnit(self._config)
        m.submodules.vector = vector = VectorUnit(self._config)

        m.d.comb += sequencer.settings.eq(self.settings)
        connect(m, sequencer.master, flipped(self.command))
        connect(m, flipped(self.command_beats), sequencer.beats)
        connect(m, sequencer.status, flipped(self.status))
        connect(m, flipped(self.weight_beats), weight_buffer.beats)

        for name, kind in {"weights": Weights, "load": Load, "store": Store}.items():
            m.submodules[f"{name}_unit"] = unit = TransferUnit(kind)
            m.d.comb += unit.size.eq(self.settings.size)
            connect(m, getattr(sequencer, name), unit.control)
            connect(m, unit.master, flipped(getattr(self, name)))

        connect(m, sequencer.compute, compute.control)
        connect(m, compute.weights, weight_buffer.tiles)
        connect(m, compute.inputs, flipped(self.feeder))
        connect(m, compute.marks, flipped(self.marks))
        connect(m, compute.results, drain.results)

        connect(m, sequencer.drain, drain.control)
        connect(m, drain.parameters, weight_buffer.records)
        connect(m, drain.operand, flipped(self.operand))
        connect(m, drain.output, flipped(self.output))

        connect(m, sequencer.vector, vector.control)
        connect(m, sequencer.program, vector.program)
        connect(m, vector.operands, flipped(self.fetch))
        connect(m, vector.results, flipped(self.results))
        connect(m, vector.loan, drain.loan)
        m.d.comb += self.vector_beat.eq(vector.control.progress)

        with m.If(compute.control.progress):
            m.d.comb += self.cause.computing.eq(1)
        with m.Elif(compute.control.working):
            m.d.comb += self.cause.waiting_output.eq(1)
        with m.Elif(compute.loading):
            m.d.comb += self.cause.waiting_weights.eq(1)
        with m.Elif(sequencer.awaits_inputs):
            m.d.comb += self.cause.waiting_inputs.eq(1)
        with m.Elif(sequencer.awaits_output):
            m.d.comb += self.cause.waiting_output.eq(1)
        with m.Else():
            m.d.comb += self.cause.waiting_commands.eq(1)
        return m
