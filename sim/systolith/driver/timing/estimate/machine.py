"""What the units of one segment share."""

from collections import deque
from typing import Any

from systolith.device import Memory
from systolith.driver.program import Segment
from systolith.driver.timing.estimate.clock import Clock, Flow, Waiting
from systolith.driver.timing.estimate.memory import MemoryModel
from systolith.driver.timing.estimate.packets import grains
from systolith.driver.timing.estimate.reader import Reader
from systolith.driver.timing.estimate.sequencer import Queue, Sequencer
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.isa import POSITION_BITS, Unit


class Machine:
    def __init__(self, config: Config, memory: Memory, segment: Segment) -> None:
        self.config, self.grains = config, grains(segment.commands, memory)
        self.clock = clock = Clock()
        self.sequencer = Sequencer(clock, segment)
        self.queues: dict[Unit, Queue[Any]] = self.sequencer.queues
        self.memory = MemoryModel(clock, memory, config.beat_parts)
        self.reader = Reader(clock, self.memory)
        self.tile_reads = Flow(clock)
        """The cycles in which the loader has the weight buffer's port, for blocks of few pixels."""
        self.fetches: deque[tuple[float, int]] = deque()
        """When the drain asks for the weight buffer's port, and for how many cycles."""
        self.finished, self.drained = Flow(clock), Flow(clock)
        """The sums that have entered the result queue, and those that have left it."""
        self.drain_writes, self.operand_reads, self.store_reads = (
            (Flow(clock), Flow(clock)) for _ in range(3)
        )
        """The cycles in which these clients have a port of each bank."""
        self.vector_reads, self.vector_writes = ((Flow(clock), Flow(clock)) for _ in range(2))
        """The same for the vector unit."""
        self.scalers, self.vector_beats = Flow(clock), Flow(clock)
        """The cycles in which the drain multiplies, and those in which the vector unit issues."""
        self.locked_out = 0.0
        """What the drain has yet to lose, because depthwise lines kept it from its operand."""

    def position(self, wrapped: int) -> int:
        """A command's position in the weight stream."""
        near, half = int(self.reader.weights.arrived.total) * BUS_BYTES, 1 << POSITION_BITS - 1
        return near + (wrapped - near + half) % (2 * half) - half

    def arrival(self, position: int) -> Waiting[float]:
        """When the weight stream can be read up to `position`."""
        arrived, beats = self.reader.weights.arrived, -(-position // BUS_BYTES)
        while arrived.total < beats:
            yield arrived
        return arrived.when(beats) + 1
