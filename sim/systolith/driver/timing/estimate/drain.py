"""The DRAIN unit: one process fetches each column tile's records, and one drains its pixels."""

from collections.abc import Iterator

from systolith.driver.timing import cost
from systolith.driver.timing.estimate.clock import Log, Process, Waiting
from systolith.driver.timing.estimate.machine import Machine
from systolith_hw import timing
from systolith_hw.config import TABLE_BYTES
from systolith_hw.isa import Drain, Output, Unit


class DrainUnit:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._queue = machine, machine.queues[Unit.DRAIN]
        self._offered, self._taken = Log(machine.clock), Log(machine.clock)
        """When each column tile's records were ready, and when its pixels could begin."""

    def fetch(self) -> Process:
        machine, config, queue = self._machine, self._machine.config, self._queue
        for number, command in enumerate(queue.commands):
            request = (yield from queue.start()).cycle + timing.DRAIN_START
            position = machine.position(command.parameters)
            if command.load_table:
                position += TABLE_BYTES
                quiet = (yield from queue.done.when(number)) + 1
                request = yield from self._read(
                    max(request - 1, quiet), position, timing.TABLE_READS
                )
            for channels in _column_tiles(command):
                lines = cost.record_lines(config, channels, small=bool(command.small_records))
                position += lines * config.line_bytes
                self._offered.add((yield from self._read(request, position, lines)))
                taken = yield from self._taken.when(len(self._offered.cycles) - 1)
                request = taken + 1
            queue.taken.add(taken)

    def run(self) -> Process:
        cycle = flushed = 0.0
        mode_before = None
        for command in self._queue.commands:
            follows = command.mode == mode_before == Output.QUANTIZE
            for channels in _column_tiles(command):
                offered = yield from self._offered.when(len(self._taken.cycles))
                self._taken.add(taken := max(offered, cycle if follows else flushed + 1))
                cycle = yield from self._pixels(command, channels, taken + timing.COLUMN_TILE)
                flushed = cycle + timing.OUTPUT[Output(command.mode)]
                follows = command.mode != Output.RESCALE
            self._queue.done.add(flushed)
            mode_before = command.mode

    def _read(self, request: float, end: int, reads: int) -> Waiting[float]:
        """Reads the weight buffer up to the position `end`. Gives the cycle when all has come."""
        machine = self._machine
        asked = max(request + timing.RECORD_REQUEST, (yield from machine.arrival(end)))
        machine.fetches.append((asked, reads))
        # A weight tile that has begun to load keeps the port.
        yield asked
        asked += machine.tile_reads.delay(asked, 0.5)
        return asked + reads + timing.RECORD_FETCH - timing.RECORD_REQUEST

    def _pixels(self, command: Drain, channels: int, cycle: float) -> Waiting[float]:
        """Gives the cycle after a column tile's last group of channels."""
        machine = self._machine
        finished, drained = machine.finished, machine.drained
        pixel = cost.drain_pixel_cycles(machine.config, command.mode, channels)
        pace, lag = cost.drain_pace(command.mode), cost.flush_cycles(command.mode)
        last = drained.total + command.height * command.width
        while drained.total < last:
            while finished.total <= drained.total:
                yield finished
            pixels = min(finished.total, last) - drained.total
            start = max(cycle, finished.when(drained.total + 1) - 1)
            cycle = max(start + pixels * pixel, finished.when(drained.total + pixels) - 1 + pixel)
            groups = pixels * pixel // pace
            writes = machine.drain_writes[command.bank]
            writes.add(start + lag, max(cycle + lag, writes.end + groups), groups)
            scalers, turns = (
                machine.scalers,
                pixels * pixel if command.mode == Output.ADD else groups,
            )
            scalers.add(start, max(cycle, scalers.end + turns), turns)
            if pace > 1:
                reads = machine.operand_reads[command.operand_bank]
                reads.add(start, max(cycle, reads.end + groups), groups)
            drained.add(start, cycle, pixels)
        # The pause between column tiles falls within the last group's round.
        return cycle - timing.COLUMN_TILE * (pace > 1)


def _column_tiles(command: Drain) -> Iterator[int]:
    """The channels of each."""
    for first in range(0, command.channels, command.tile_channels):
        yield min(command.tile_channels, command.channels - first)
