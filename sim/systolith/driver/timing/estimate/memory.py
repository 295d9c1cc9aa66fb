"""The memory, which answers in order, and whose bandwidth reads and writes share beat by beat."""

from collections import deque
from dataclasses import dataclass
from math import ceil, inf

from systolith.device import Memory
from systolith.driver.timing.estimate.clock import Clock, Flow, Log, Process, Signal
from systolith_hw import timing
from systolith_hw.config import BUS_BYTES, OPEN_BURSTS, WRITE_QUEUE_BEATS


@dataclass(slots=True)
class Packet:
    due: float
    """When its first beat could move."""
    beats: int
    """Those that have yet to move."""
    bursts: int
    moved: Flow | None
    """Counts a read's beats as they arrive, and a write's as they leave their bank."""
    rivals: tuple[Flow, ...] = ()
    """The other writes to the same bank, for which a read waits."""
    done: Log | None = None
    """Of its unit, if it ends a command."""


class Channel(Signal):
    """One direction: the packets that wait, and the beats and bursts that are through."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.packets: deque[Packet] = deque()
        self.beats, self.bursts = Flow(clock), Flow(clock)

    def send(self, packet: Packet) -> None:
        self.packets.append(packet)
        if self.waiting:
            self.wake()


class MemoryModel:
    def __init__(self, clock: Clock, memory: Memory, parts: int) -> None:
        """A beat takes `parts` cycles of its own direction, and a share of the bandwidth."""
        self._clock, self._parts = clock, parts
        self._share = BUS_BYTES / memory.bytes_per_cycle
        self._beat = max(parts, self._share)
        # An idle memory has saved up for its first transfer.
        self.latency = max(memory.latency, 1) - (self._beat / parts - 1)
        self.latency += timing.NARROW * (parts > 1)
        self.reads, self.writes = Channel(clock), Channel(clock)
        self._cycle = 0.0

    def serve(self, channel: Channel) -> Process:
        """One runs for each channel, and whichever wakes first moves the beats of both."""
        clock, packets = self._clock, channel.packets
        while True:
            if not packets:
                yield channel
            elif (cycle := max(self._cycle, packets[0].due)) > clock.now:
                yield cycle
            else:
                self._step()

    def _step(self) -> None:
        """Moves beats until a packet ends, or one in the other direction falls due."""
        reads, writes = self.reads.packets, self.writes.packets
        read_due = write_due = inf
        if reads:
            read_due = reads[0].due = max(reads[0].due, self.reads.beats.end)
        if writes:
            answered = self.writes.bursts
            window = answered.when(answered.total + 1 - OPEN_BURSTS) + timing.WRITE
            write_due = writes[0].due = max(writes[0].due, window)
        start = max(self._cycle, min(read_due, write_due))
        if start > self._clock.now:
            return
        read = reads[0].beats if read_due <= start else 0
        written = writes[0].beats if write_due <= start else 0
        if read and written:
            read = written = min(read, written)
        elif (later := max(read_due, write_due)) < inf:
            alone = ceil((later - start) / self._beat)
            read, written = min(read, alone), min(written, alone)
        cycles = max(max(read, written) * self._parts, (read + written) * self._share)
        self._cycle = end = start + cycles
        if read:
            # While a read waits for its bank, the bus is free for writes.
            writing: float = read
            for rival in reads[0].rivals:
                writing += rival.delay(start, writing)
            self._read(reads[0], read, start, max(end, start + writing))
        if written:
            self._write(writes[0], written, start, end)

    def _read(self, packet: Packet, beats: int, start: float, end: float) -> None:
        if packet.moved:
            packet.moved.add(start, end, beats)
        self._retire(self.reads, packet, beats, start, end)

    def _write(self, packet: Packet, beats: int, start: float, end: float) -> None:
        if port := packet.moved:
            # The bank is read ahead of the bus, by the pipeline or by a queue of beats.
            lead = max(timing.WRITE, (self._beat - 1) * WRITE_QUEUE_BEATS)
            first = max(start - min(lead, start - packet.due + timing.WRITE), port.end)
            port.add(first, max(first + beats, end - lead), beats)
        self._retire(self.writes, packet, beats, start, end, self.latency + 1)

    def _retire(
        self, channel: Channel, packet: Packet, beats: int, start: float, end: float, lag: float = 0
    ) -> None:
        channel.beats.add(start, end, beats)
        bursts = packet.bursts * beats // packet.beats
        if bursts:
            channel.bursts.add(start + lag, end + lag, bursts)
        packet.beats -= beats
        packet.bursts -= bursts
        if not packet.beats:
            channel.packets.popleft()
            if packet.done:
                packet.done.add(end + lag - 1)
