"""The VECTOR unit, which works at an even pace but for the cycles that other units take from it."""

from systolith.driver.timing import cost
from systolith.driver.timing.estimate.clock import Process
from systolith.driver.timing.estimate.machine import Machine
from systolith_hw import timing
from systolith_hw.isa import Unit

_PIECE_BEATS = 256
"""It meets its rivals anew after about so many."""


def run(machine: Machine) -> Process:
    queue, sequencer = machine.queues[Unit.VECTOR], machine.sequencer
    for number, command in enumerate(queue.commands, 1):
        start = (yield from queue.start()).cycle
        whole = (yield from sequencer.programs.when(number)) + timing.VECTOR_PROGRAM
        cycle = max(start, whole) + timing.VECTOR_START
        work = cost.vector_work(machine.config, command)
        pieces = -(-work.beats // _PIECE_BEATS)
        beats = work.beats / pieces
        uses = [*zip(machine.vector_reads, work.reads, strict=True)]
        uses.append((machine.vector_writes[command.bank], work.writes))
        for _ in range(pieces):
            yield cycle
            # The others must know of its turns at the ports before it knows what they cost it.
            lost = _lost(machine, work, command.bank, cycle, beats)
            for port, turns in uses:
                if turns:
                    first = max(cycle, port.end)
                    port.add(
                        first, max(cycle + beats + lost, first + turns / pieces), turns / pieces
                    )
            known = -1.0
            while lost >= known + 1:
                yield cycle + beats + lost
                known, lost = lost, _lost(machine, work, command.bank, cycle, beats)
            machine.vector_beats.add(cycle, cycle := cycle + beats + lost, beats)
        cycle += cost.vector_flush(machine.config, command)
        queue.taken.add(cycle)
        queue.done.add(cycle)


def _lost(machine: Machine, work: cost.VectorWork, bank: int, start: float, beats: float) -> float:
    """DRAIN takes the multipliers and the write port at about the same time, so one counts."""
    lost = max(
        machine.scalers.delay(start, beats, work.multiplies / work.beats),
        machine.drain_writes[bank].delay(start, beats, work.writes / work.beats),
    )
    for rivals in (machine.operand_reads, machine.store_reads):
        for port, reads in zip(rivals, work.reads, strict=True):
            lost += port.delay(start, beats + lost, reads / work.beats)
    return lost
