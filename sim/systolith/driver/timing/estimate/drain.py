"""The DRAIN unit: one process fetches each column tile's records, and one drains its pixels."""

from collections.abc import Iterator

from systolith.driver.timing import cost
from systolith.driver.timing.estimate.clock import Log, Process, Waiting
from systolith.driver.timing.estimate.machine import Machine
from systolith_hw import timing
from systolith_hw.isa import Drain, Output, Route, Table, Unit, table_bytes


class DrainUnit:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._queue = machine, machine.queues[Unit.DRAIN]
        self._offered, self._taken = Log(machine.clock), Log(machine.clock)
        """When each column tile's records were ready, and when its pixels could begin."""
        self._written = 0.0
        """When the last group would have been issued, had it not waited among the int32 totals."""

    def fetch(self) -> Process:
        machine, config, queue = self._machine, self._machine.config, self._queue
        for number, command in enumerate(queue.commands):
            request = (yield from queue.start()).cycle + timing.DRAIN_START
            position = machine.position(command.parameters)
            if command.load_table:
                position += table_bytes(command, config)
                quiet = (yield from queue.done.when(number)) + 1
                reads = cost.table_reads(
                    config, command.tile_channels * (command.table == Table.OWN)
                )
                request = yield from self._table(max(request - 1, quiet), position, reads)
            for channels in _column_tiles(command):
                blocks, small = _blocks(command), bool(command.small_records)
                lines = cost.record_lines(config, channels, blocks, small=small)
                position += lines * config.line_bytes
                if blocks:  # COMPUTE's model leaves these records their turns at the port.
                    arrival = yield from machine.arrival(position)
                    self._offered.add(max(request, arrival) + timing.RECORD_FETCH)
                else:
                    self._offered.add((yield from self._records(request, position, lines)))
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
                flushed = max(cycle, self._written) + timing.OUTPUT[command.route]
                follows = command.mode != Output.RESCALE
            self._queue.done.add(flushed)
            mode_before = command.mode

    def _records(self, request: float, end: int, lines: int) -> Waiting[float]:
        """Reads the weight buffer up to the position `end`. Gives the cycle when all has come."""
        machine = self._machine
        asked = max(request + timing.RECORD_REQUEST, (yield from machine.arrival(end)))
        machine.fetches.append((asked, lines))
        yield asked
        # A weight tile that has begun to load keeps the port.
        asked += machine.tile_reads.delay(asked, 0.5)
        return asked + lines + timing.RECORD_FETCH - timing.RECORD_REQUEST

    def _table(self, request: float, end: int, reads: int) -> Waiting[float]:
        """The same for a table, which lets a weight tile load between each two of its reads."""
        machine = self._machine
        asked = max(request + timing.RECORD_REQUEST, (yield from machine.arrival(end)))
        cycle = asked + reads
        while True:  # The tiles are known only as time goes on.
            yield cycle
            delay = min(machine.tile_reads.delay(asked, reads), reads * machine.config.lanes)
            before, cycle = cycle, asked + reads + delay
            if cycle < before + 1:
                return cycle + timing.RECORD_FETCH - timing.RECORD_REQUEST

    def _pixels(self, command: Drain, channels: int, cycle: float) -> Waiting[float]:
        """Gives the cycle after a column tile's last group of channels."""
        machine, config, route = self._machine, self._machine.config, command.route
        finished, drained, blocks = machine.finished, machine.drained, _blocks(command) or 1
        pixel = cost.drain_pixel_cycles(config, route, channels)
        pace, lag = cost.drain_pace(route), cost.flush_cycles(route)
        each = cost.drain_pixel_writes(config, route, channels)
        backlog = cost.totals_backlog(config, route, channels)
        last = drained.total + command.height * command.width * blocks
        first_written = last - command.height * command.width
        while drained.total < last:
            while finished.total <= drained.total:
                yield finished
            writing = drained.total >= first_written
            pixels = min(finished.total, last if writing else first_written) - drained.total
            cycle, machine.locked_out = cycle + machine.locked_out, 0.0
            start = max(cycle, finished.when(drained.total + 1) - 1)
            cycle = max(start + pixels * pixel, finished.when(drained.total + pixels) - 1 + pixel)
            turns = pixels * (pixel // pace if route == Route.RESCALE else pixel)
            machine.scalers.add(start, max(cycle, machine.scalers.end + turns), turns)
            if writing and not command.suspend:
                self._written = max(cycle - pixel + each, max(start, self._written) + pixels * each)
                cycle = max(cycle, self._written - backlog)
                writes = machine.drain_writes[command.bank]
                end = max(cycle, self._written) + lag
                writes.add(start + lag, max(end, writes.end + pixels * each), pixels * each)
            if count := pixels * (pixel // pace if pace > 1 else command.factors):
                reads = machine.operand_reads[command.operand_bank]
                reads.add(start, max(cycle, reads.end + count), count)
            drained.add(start, cycle, pixels)
        # The pause between column tiles falls within the last group's round, and blocks have none.
        return cycle - timing.COLUMN_TILE * (pace > 2 or route == Route.BLOCKS)


def _blocks(command: Drain) -> int:
    return command.blocks if command.route == Route.BLOCKS else 0


def _column_tiles(command: Drain) -> Iterator[int]:
    """The channels of each."""
    for first in range(0, command.channels, command.tile_channels):
        yield min(command.tile_channels, command.channels - first)
