"""Predicts a program's cycles from its commands, without simulating the RTL.

Each unit is a process that works out when its commands start and end. Between them, beats and sums
are flows rather than single events, so the time taken grows with the commands and not the cycles.
"""

from dataclasses import replace
from itertools import accumulate, pairwise

from systolith.device import Memory
from systolith.driver.program import Counters, Program, Segment
from systolith.driver.timing.estimate import transfers, vector
from systolith.driver.timing.estimate.clock import Flow
from systolith.driver.timing.estimate.compute import ComputeUnit, Mark
from systolith.driver.timing.estimate.drain import DrainUnit
from systolith.driver.timing.estimate.machine import Machine
from systolith.errors import HardwareError
from systolith_hw import timing
from systolith_hw.config import BUS_BYTES, Config


def estimate_program(program: Program, memory: Memory) -> list[Counters]:
    """One for each layer of each segment, as `run_program` would measure them."""
    return program.by_layer(estimate_turns(program, memory))


def estimate_turns(program: Program, memory: Memory) -> list[Counters]:
    return [
        turn for segment in program.segments for turn in _turns(program.config, memory, segment)
    ]


def _turns(config: Config, memory: Memory, segment: Segment) -> list[Counters]:
    machine = Machine(config, memory, segment)
    compute, drain = ComputeUnit(machine), DrainUnit(machine)
    units = (transfers.weights, transfers.load, transfers.store, vector.run)
    machine.clock.run(
        [
            machine.sequencer.fetch(machine.reader),
            machine.sequencer.deal(machine.reader),
            compute.run(),
            drain.fetch(),
            drain.run(),
            *(unit(machine) for unit in units),
            machine.reader.arbitrate(),
            machine.memory.serve(machine.memory.reads),
            machine.memory.serve(machine.memory.writes),
        ]
    )
    for unit, queue in machine.queues.items():
        if (done := len(queue.done.cycles) - 1) < len(queue.commands):
            raise HardwareError(f"the program would hang: {unit.name} stops after {done} commands")
    finished = max(queue.done.cycles[-1] for queue in machine.queues.values()) + timing.FINISH
    compute.mark(max(finished, compute.recorded.cycles[-1]) + timing.INTERRUPT)
    return [_between(machine, *marks) for marks in pairwise([Mark(0, 0, 0, 0, 0), *compute.marks])]


def _between(machine: Machine, first: Mark, last: Mark) -> Counters:
    span = Mark(*(b - a for a, b in zip(first, last, strict=True)))
    cycles = round(last.cycle) - round(first.cycle)
    output = span.cycle - sum(span[1:])
    # Rounded as a running sum, the causes add up to the cycles and none is negative.
    ends = accumulate((span.computing, span.weights, span.inputs, output))
    edges = [0, *accumulate((min(round(end), cycles) for end in ends), max), cycles]

    def counted(*flows: Flow) -> int:
        return sum(round(flow.at(last.cycle)) - round(flow.at(first.cycle)) for flow in flows)

    reader = machine.reader
    causes = [after - before for before, after in pairwise(edges)]
    beats = [counted(client.arrived) for client in (reader.commands, reader.weights, reader.loads)]
    traffic = [BUS_BYTES * each for each in (*beats, counted(*machine.store_reads))]
    return replace(Counters(cycles, *causes, *traffic), vector=counted(machine.vector_beats))
