"""The COMPUTE unit, which gives each cycle its cause and ends each layer."""

from typing import NamedTuple

from systolith.driver.mapping import Walk, ceil_div, tile_count
from systolith.driver.timing import cost
from systolith.driver.timing.estimate.clock import Log, Process, Waiting
from systolith.driver.timing.estimate.machine import Machine
from systolith.driver.timing.estimate.memory import Packet
from systolith.driver.timing.estimate.sequencer import Start
from systolith_hw import timing
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.isa import Compute, Unit


class Mark(NamedTuple):
    """The end of a layer, and the cycles of each cause until then. The rest wait for output."""

    cycle: float
    computing: float
    weights: float
    inputs: float
    commands: float


class ComputeUnit:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.marks: list[Mark] = []
        self.recorded = Log(machine.clock)
        """When the record of each mark was in memory."""
        self._cycle = 0.0
        """After the last vector so far."""
        self._offered = self._loader_free = 0.0
        """When the next tile may begin to load, for the walker and for the loader."""
        self._held = 0.0
        """When the next tile may start, so that it does not overtake its own sums."""
        self._computing = self._weights = self._inputs = self._commands = 0.0

    def mark(self, cycle: float) -> None:
        self.marks.append(Mark(cycle, self._computing, self._weights, self._inputs, self._commands))

    def run(self) -> Process:
        machine, queue = self._machine, self._machine.queues[Unit.COMPUTE]
        for command in queue.commands:
            start = yield from queue.start()
            if command.idle:
                self._begin(start, max(start.cycle, self._cycle) + timing.COMPUTE_IDLE)
                queue.taken.add(self._cycle)
            else:
                self._begin(start, start.cycle + timing.COMPUTE_START)
                yield from self._work(command)
            queue.done.add(self._cycle)
            if command.mark:
                self.mark(self._cycle)
                due = self._cycle + timing.PROFILE_BURST + timing.WRITE
                record = Packet(due, cost.MARK_BEATS, 1, None, done=self.recorded)
                machine.memory.writes.send(record)

    def _work(self, command: Compute) -> Process:
        config = self._machine.config
        tiles, vectors = _tiles(config, command)
        position = self._machine.position(command.weights)
        position += command.zero_points * command.column_tiles * config.zero_point_bytes
        for later in reversed(range(command.column_tiles)):
            left = tiles
            if command.blocks:
                yield from self._blocks(command, position, tiles, final=not later)
                position, left = position + tiles * config.tile_bytes, 0
            elif command.zero_points:
                arrival = yield from self._machine.arrival(position + config.tile_bytes)
                free = max(self._offered, self._loader_free, arrival)
                self._loader_free = free + config.zero_point_reads
            while left:
                count = yield from self._tiles(command, position, left, vectors, final=not later)
                position, left = position + count * config.tile_bytes, left - count
        self._computing += command.column_tiles * tiles * vectors
        # The loader reads on after a small block is through.
        reading = max(0.0, self._loader_free + 1 - self._cycle)
        self._cycle, self._weights = self._cycle + reading, self._weights + reading

    def _begin(self, start: Start, offered: float) -> None:
        """Explains the time from the last command's end until this one's work is `offered`."""
        inputs, output = max(0.0, start.cycle - max(start.whole, self._cycle)), 0.0
        if start.dealt > self._cycle:
            blocked = self._machine.sequencer.blocked
            spans = {u: f.at(start.dealt) - f.at(self._cycle) for u, f in blocked.items()}
            inputs += spans[Unit.LOAD] + spans[Unit.VECTOR]
            output = spans[Unit.DRAIN] + spans[Unit.STORE]
        self._offered = offered
        self._inputs += inputs
        self._commands += max(0.0, self._offered - self._cycle) - inputs - output
        self._cycle = max(self._cycle, self._offered)

    def _tiles(
        self, command: Compute, position: int, left: int, vectors: float, *, final: bool
    ) -> Waiting[int]:
        """Runs as many of a column tile's `left` tiles as have arrived, but the last one alone.

        `final` says that it is the command's last column tile.
        """
        machine, config = self._machine, self._machine.config
        arrival = yield from machine.arrival(position + config.tile_bytes)
        load = max(self._offered, self._loader_free, arrival)
        fetches = machine.fetches
        while fetches and fetches[0][0] <= load:
            asked, lines = fetches.popleft()
            self._loader_free = max(asked - 1, self._loader_free) + lines
            load = max(load, self._loader_free)
        start = max(load + timing.TILE_LOAD, self._cycle, self._held)
        sums = ceil_div(command.height, command.keep_y) * ceil_div(command.width, command.keep_x)
        turn = vectors + cost.revisit_cycles(sums, depthwise=bool(command.depthwise))
        count = 1
        if left > 2:
            ahead = machine.reader.weights.arrived.at(load) * BUS_BYTES - position
            count = max(1, min(left - 1, int(ahead) // config.tile_bytes))
            if (
                fetches
                and fetches[0][1] + config.lanes + timing.TILE_LOAD + timing.TILE_WALK >= 2 * turn
            ):
                before = (fetches[0][0] - start + turn - timing.TILE_WALK) / max(turn, config.lanes)
                count = max(1, min(count, int(before)))
        last_load = load + (count - 1) * config.lanes
        last_start = max(start + (count - 1) * turn, last_load + timing.TILE_LOAD)
        if count > 1:
            last_load = max(last_load, last_start - max(turn, config.lanes) + timing.TILE_WALK)
        if turn <= 2 * config.lanes:
            machine.tile_reads.add(load + 1, last_load + 1 + config.lanes, count * config.lanes)
        self._weights += last_start - self._cycle - (count - 1) * vectors
        if final and left == 1:
            machine.queues[Unit.COMPUTE].taken.add(start)

        if left == 1 and not command.suspend:
            self._cycle = yield from self._finish(command, start, vectors, sums)
        else:
            lost = yield from self._contend(command, start, last_start + vectors - start)
            self._cycle = last_start + vectors + lost
        self._loader_free = last_load + config.lanes
        self._offered, self._held = last_start + timing.TILE_WALK, last_start + turn
        return count

    def _blocks(self, command: Compute, position: int, tiles: int, *, final: bool) -> Process:
        """A column tile of scaled blocks, taken as one long tile whose sums end evenly."""
        machine, config = self._machine, self._machine.config
        pixels, blocks = command.height * command.width, command.kernel_width
        first = yield from machine.arrival(position + config.tile_bytes)
        last = yield from machine.arrival(position + tiles * config.tile_bytes)
        load = max(self._offered, self._loader_free, first)
        start = max(load + timing.TILE_LOAD, self._cycle, self._held)
        records = cost.record_lines(config, config.lanes << (not command.int8), blocks)
        self._loader_free = max(load + tiles * config.lanes + records, last + config.lanes)
        turns = start + (tiles - 1) * max(pixels, timing.REVISIT)
        end = max(turns, self._loader_free - config.lanes + timing.TILE_LOAD) + pixels
        self._weights += end - self._cycle - tiles * pixels
        self._cycle = yield from self._finish(command, start, end - start, blocks * pixels)
        self._offered = self._cycle - pixels + timing.TILE_WALK
        if final:
            machine.queues[Unit.COMPUTE].taken.add(self._cycle - pixels)

    def _finish(self, command: Compute, cycle: float, vectors: float, sums: int) -> Waiting[float]:
        """The tile that ends the sums, for which the result queue must have room."""
        machine, config = self._machine, self._machine.config
        finished, drained, latency = machine.finished, machine.drained, timing.result(config)
        # The feeder's margin is that of an int4 pixel, so an int8 one leaves an entry unused.
        depth = config.result_depth(int8=bool(command.int8))
        room, each = depth - command.int8, vectors / sums if command.blocks else 1.0
        if command.depthwise:
            room -= command.width - 1
            rows = (command.kernel_height - 1) % config.window_rows + 1
            first, whole = (_depthwise(config, command, (rows, 2), n) for n in (1, command.height))
            filling = vectors * (first - command.width - 1) / whole
            cycle, each = cycle + filling, (vectors - filling) / sums
        while sums:
            while (free := int(drained.total + room - finished.total)) <= 0:
                yield drained
            count = min(sums, free, depth // 2)
            start = max(cycle, drained.when(finished.total + 1 - room) + timing.RESULT_RELEASE - 1)
            limit = drained.when(finished.total + count - room) + timing.RESULT_RELEASE
            lost = self._lost(command, start, count * each)
            cycle = max(start + count * each + lost, limit)
            if command.depthwise:
                shared = (machine.operand_reads[command.bank].end - start) / (cycle - start)
                machine.locked_out += count * each * min(1.0, max(0.0, shared))
            finished.add(start + latency, cycle + latency, count)
            lost = yield from self._contend(command, start, count * each)
            cycle = max(start + count * each + lost, cycle)
            sums -= count
        return cycle

    def _contend(self, command: Compute, start: float, cycles: float) -> Waiting[float]:
        """The cycles that the feeder loses to the bank's other readers, once they are known."""
        lost = 0.0
        while True:
            yield start + cycles + lost
            known, lost = lost, self._lost(command, start, cycles)
            if lost < known + 1:
                return lost

    def _lost(self, command: Compute, start: float, cycles: float) -> float:
        machine, lost = self._machine, 0.0
        readers = (machine.operand_reads, machine.store_reads, machine.vector_reads)
        for rivals in readers[command.depthwise :]:
            lost += rivals[command.bank].delay(start, cycles + lost)
        return lost


def _tiles(config: Config, command: Compute) -> tuple[int, float]:
    """The weight tiles of each column tile, and the mean of their vectors."""
    kernel = (command.kernel_height, command.kernel_width)
    walk = Walk(*kernel, command.run, False, bool(command.pack), bool(command.depthwise))
    tiles = tile_count(config, walk)
    if command.depthwise:
        return tiles, _depthwise(config, command, kernel, command.height) / tiles
    return tiles, command.height * command.width


def _depthwise(config: Config, command: Compute, kernel: tuple[int, int], height: int) -> float:
    return cost.depthwise_vectors(
        config,
        kernel,
        height,
        command.width,
        keep_y=command.keep_y,
        two_lines=bool(command.two_lines),
    )
