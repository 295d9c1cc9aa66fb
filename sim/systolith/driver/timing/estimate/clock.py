"""Processes that take turns in order of time, and the counts through which they see each other."""

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable
from heapq import heappop, heappush, heappushpop
from itertools import count
from typing import TypeVar

_Result = TypeVar("_Result")

Waiting = Generator["float | Signal", None, _Result]
"""Yields a cycle to sleep until then, or a signal to sleep until that is raised."""
Process = Waiting[None]


class Clock:
    """A process may work out its future at once. It sleeps only before it meets a rival."""

    def __init__(self) -> None:
        self.now = 0.0
        self.woken: list[Process] = []

    def run(self, processes: Iterable[Process]) -> None:
        """Until every process has ended or waits for a signal."""
        woken, order = self.woken, count()
        woken += processes
        sleeping: list[tuple[float, int, Process]] = []
        while woken or sleeping:
            if woken:
                process = woken.pop()
            else:
                self.now, _, process = heappop(sleeping)
            while (awaited := next(process, None)) is not None:
                if isinstance(awaited, Signal):
                    awaited.waiting.append(process)
                    break
                if awaited > self.now:
                    if woken:
                        heappush(sleeping, (awaited, next(order), process))
                        break
                    self.now, _, process = heappushpop(sleeping, (awaited, next(order), process))


class Signal:
    __slots__ = ("_woken", "waiting")

    def __init__(self, clock: Clock) -> None:
        self._woken = clock.woken
        self.waiting: list[Process] = []

    def wake(self) -> None:
        self._woken += self.waiting
        self.waiting.clear()


class Log(Signal):
    """`cycles[n]` is when something happened for the nth time, counting from 1."""

    __slots__ = ("cycles",)

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.cycles = [-1e9]

    def add(self, cycle: float) -> None:
        self.cycles.append(cycle)
        if self.waiting:
            self.wake()

    def when(self, number: int) -> Waiting[float]:
        """Waits until it has happened `number` times, and gives that cycle."""
        while len(self.cycles) <= number:
            yield self
        return self.cycles[number]


class Flow(Signal):
    """A count that grows evenly within each of its spans of time, such as the beats on a bus."""

    __slots__ = ("_counts", "_cycles", "end", "total")

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self._cycles, self._counts = [0.0], [0.0]
        self.end = self.total = 0.0

    def add(self, start: float, end: float, amount: float) -> None:
        """Spans come in order, and `end` is not before the last one's."""
        if start > self.end:
            self._cycles.append(start)
            self._counts.append(self.total)
        self.end = end
        self.total += amount
        self._cycles.append(end)
        self._counts.append(self.total)
        if self.waiting:
            self.wake()

    def when(self, amount: float) -> float:
        """The cycle by which the count has reached `amount`, which is at most `total`."""
        if amount <= 0:
            return 0.0
        cycles, counts = self._cycles, self._counts
        after = bisect_left(counts, amount)
        share = (counts[after] - amount) / (counts[after] - counts[after - 1])
        return cycles[after] - share * (cycles[after] - cycles[after - 1])

    def at(self, cycle: float) -> float:
        """The count before `cycle`."""
        if cycle >= self.end:
            return self.total
        cycles, counts = self._cycles, self._counts
        after = bisect_right(cycles, cycle, 1)
        share = (cycles[after] - cycle) / (cycles[after] - cycles[after - 1])
        return counts[after] - share * (counts[after] - counts[after - 1])

    def delay(self, start: float, needed: float) -> float:
        """If this counts the cycles in which a port is taken: what they cost someone who needs
        the port for `needed` cycles from `start`."""
        if start >= self.end:
            return 0.0
        cycles, counts = self._cycles, self._counts
        before = self.at(start)
        goal = start - before + needed
        for after in range(bisect_right(cycles, start, 1), len(cycles)):
            free = cycles[after] - counts[after]
            if free > goal:
                share = (free - goal) / (free - cycles[after - 1] + counts[after - 1])
                return counts[after] - share * (counts[after] - counts[after - 1]) - before
        return self.total - before

    def pace(self, start: float, cycles: float, share: float) -> float:
        """The same port again: how fast, from 0 to 1, work that needs it in a `share` of its
        cycles goes on during these."""
        if start >= self.end or not share:
            return 1.0
        taken = self.at(start + cycles) - self.at(start)
        free = max(0.0, cycles - taken)
        return free / (free + share * taken)
