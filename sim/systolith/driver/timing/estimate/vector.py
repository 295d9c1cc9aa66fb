"""The VECTOR unit, which works at an even pace but for the cycles that other units take from it."""

from systolith.driver.timing import cost
from systolith.driver.timing.estimate.clock import Process, Waiting
from systolith.driver.timing.estimate.machine import Machine
from systolith_hw import timing
from systolith_hw.isa import Unit

_WINDOW = 128
"""It meets its rivals anew after so many cycles. Its reads slow the array, which leaves gaps in the
drain's work, which speed it up in turn."""


def run(machine: Machine) -> Process:
    queue, sequencer = machine.queues[Unit.VECTOR], machine.sequencer
    for number, command in enumerate(queue.commands, 1):
        start = (yield from queue.start()).cycle
        whole = (yield from sequencer.programs.when(number)) + timing.VECTOR_PROGRAM
        work = cost.vector_work(machine.config, command)
        first = max(start, whole) + timing.VECTOR_START
        cycle = yield from _issue(machine, work, command.bank, first)
        cycle += cost.vector_flush(machine.config, command)
        queue.taken.add(cycle)
        queue.done.add(cycle)


def _issue(machine: Machine, work: cost.VectorWork, bank: int, cycle: float) -> Waiting[float]:
    """Gives the cycle after the last beat."""
    uses = [*zip(machine.vector_reads, work.reads, strict=True)]
    uses.append((machine.vector_writes[bank], work.writes))
    left, announced, pace = float(work.beats), 0.0, 1.0
    yield cycle
    while left:
        # The others must know of its turns at the ports before it knows what they cost it.
        span = min(_WINDOW, max(1.0, left / pace)) if pace else _WINDOW
        expected = min(work.beats, work.beats - left + span * pace)
        if (beats := min(span, expected - announced)) > 0:
            announced += beats
            for port, turns in uses:
                if turns:
                    port.add(cycle, max(port.end, cycle + span), beats * turns / work.beats)
        yield cycle + span
        pace = _pace(machine, work, bank, cycle, span)
        if pace * span >= left - 1e-6:
            span, beats = left / pace, left
        else:
            beats = pace * span
        machine.vector_beats.add(cycle, cycle := cycle + span, beats)
        left -= beats
    return cycle


def _pace(machine: Machine, work: cost.VectorWork, bank: int, start: float, span: float) -> float:
    """DRAIN takes the multipliers and the write port at about the same time, so one counts."""
    free = min(
        machine.scalers.pace(start, span, work.multiplies / work.beats),
        machine.drain_writes[bank].pace(start, span, work.writes / work.beats),
    )
    for rivals in (machine.operand_reads, machine.store_reads):
        for port, reads in zip(rivals, work.reads, strict=True):
            free *= port.pace(start, span, reads / work.beats)
    return free
