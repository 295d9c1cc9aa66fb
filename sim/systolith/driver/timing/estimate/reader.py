"""The read half of the AXI master: its arbiter, and its window of unanswered beats."""

from collections import deque
from math import inf

from systolith.driver.timing.estimate.clock import Clock, Flow, Log, Process, Signal
from systolith.driver.timing.estimate.memory import MemoryModel, Packet
from systolith.driver.timing.estimate.packets import Traffic
from systolith_hw import timing
from systolith_hw.config import BURST_BEATS, OPEN_BURSTS, OPEN_READ_BEATS


class Client:
    """`requested` counts its bursts, and `arrived` its beats."""

    def __init__(self, clock: Clock) -> None:
        self.requested, self.arrived = Flow(clock), Flow(clock)
        self.packets: deque[Packet] = deque()


class Reader:
    def __init__(self, clock: Clock, memory: MemoryModel) -> None:
        self._clock, self._memory, self._asked = clock, memory, Signal(clock)
        self.commands, self.weights, self.loads = Client(clock), Client(clock), Client(clock)
        self.opens = 0.0
        """The next cycle in which a burst can be requested, or infinity if that is still open."""

    def read(
        self,
        client: Client,
        traffic: Traffic,
        rivals: tuple[Flow, ...] = (),
        done: Log | None = None,
    ) -> None:
        arrived = client.arrived
        client.packets += [Packet(0, n, bursts, arrived, rivals) for n, bursts in traffic.packets]
        client.packets[-1].done = done
        self._asked.wake()

    def arbitrate(self) -> Process:
        clock, channel = self._clock, self._memory.reads
        commands, weights, loads = self.commands, self.weights, self.loads
        latency = timing.READ + self._memory.latency
        beats = bursts = lead = 0
        cycle = 0.0
        # The window is late to close: for each recent burst, when it counts and the beats before.
        unseen: deque[tuple[float, int]] = deque()
        while True:
            self.opens = inf
            if (needed := bursts + 1 - OPEN_BURSTS) > 0:
                while channel.bursts.total < needed:
                    yield channel.bursts
                cycle = max(cycle, channel.bursts.when(needed) - 1)
            while unseen:
                counts, before = unseen[0]
                if (
                    cycle < counts
                    and (needed := before + 1 - OPEN_READ_BEATS) <= channel.beats.total
                ):
                    if (opens := max(cycle, channel.beats.when(needed))) < counts:
                        cycle = opens
                        break
                unseen.popleft()
            else:
                needed = beats + 1 - OPEN_READ_BEATS
                while channel.beats.total < needed:
                    yield channel.beats
                cycle = max(cycle, channel.beats.when(needed))
            self.opens = cycle
            yield cycle

            if commands.packets:
                client = commands
            elif weights.packets and (lead >= BURST_BEATS or not loads.packets):
                client, lead = weights, min(0, BURST_BEATS - weights.packets[0].beats)
            elif loads.packets:
                client, lead = loads, lead + loads.packets[0].beats
            else:
                yield self._asked
                cycle = clock.now
                continue
            packet = client.packets.popleft()
            packet.due = cycle + latency
            client.requested.add(cycle, cycle + packet.bursts, packet.bursts)
            if packet.bursts == 1:
                unseen.append((cycle + timing.READ_WINDOW, beats))
            cycle += packet.bursts
            beats += packet.beats
            bursts += packet.bursts
            channel.send(packet)
