"""The command stream's way from memory to each unit's queue, and the waits before a start."""

from bisect import bisect_left
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from systolith.driver.program import Segment
from systolith.driver.timing.estimate.clock import Clock, Flow, Log, Process, Waiting
from systolith.driver.timing.estimate.packets import Traffic, run_traffic
from systolith.driver.timing.estimate.reader import Reader
from systolith_hw import timing
from systolith_hw.config import BURST_BEATS, FETCH_WORDS, QUEUE_WORDS
from systolith_hw.instructions import INSTRUCTION_WORDS, MOST_INSTRUCTIONS
from systolith_hw.isa import AWAITED, COMMANDS, Command, Unit, Vector, awaited, words_of

_Command = TypeVar("_Command", bound=Command)
_PROGRAM_WORDS = 2 * MOST_INSTRUCTIONS * INSTRUCTION_WORDS


def _queued_words(command: Command) -> int:
    """A VECTOR's instructions go past its queue."""
    return words_of(command) - (_program_words(command) if isinstance(command, Vector) else 0)


def _program_words(command: Vector) -> int:
    return INSTRUCTION_WORDS * len(command.program)


class Start(NamedTuple):
    """When a command reached its queue, when it was next in line, and when it started."""

    dealt: float
    whole: float
    cycle: float


class Queue(Generic[_Command]):
    """One unit's commands, and when each was dealt, taken and done."""

    def __init__(self, clock: Clock, segment: Segment, kind: type[_Command]) -> None:
        self.commands = [command for command in segment.commands if type(command) is kind]
        self.ends = [0, *accumulate(map(_queued_words, self.commands))]
        """The words up to the end of each command, counting the commands from 1."""
        self.dealt, self.taken, self.done = Log(clock), Log(clock), Log(clock)
        self.awaited: list[Log] = []
        """The `done` of each of the `AWAITED` units."""
        self.waits: list[list[int]] = []
        """For each command, the counts that they must have reached."""

    def start(self) -> Waiting[Start]:
        """For the command after the last that was taken."""
        number = len(self.taken.cycles)
        dealt = yield from self.dealt.when(number)
        turnaround = timing.turnaround(self.ends[number] - self.ends[number - 1])
        cycle = whole = max(dealt + timing.QUEUE, self.taken.cycles[-1] + turnaround)
        for needed, done in zip(self.waits[number - 1], self.awaited, strict=True):
            if needed > 0:
                cycle = max(cycle, (yield from done.when(needed)) + timing.DEPENDENCY)
        return Start(dealt, whole, cycle)


class Sequencer:
    """`blocked` counts, for each unit, the cycles in which its full queue holds up the stream."""

    def __init__(self, clock: Clock, segment: Segment) -> None:
        self._segment = segment
        self._dealt = Flow(clock)
        """The words that the queues have taken, or would have if they had arrived."""
        self.queues = {unit: Queue(clock, segment, kind) for unit, kind in COMMANDS.items()}
        self.blocked = {unit: Flow(clock) for unit in Unit}
        self.programs = Log(clock)
        """When the last instruction of each VECTOR was dealt."""
        for queue in self.queues.values():
            queue.awaited = [self.queues[unit].done for unit in AWAITED]
        issued = dict.fromkeys(Unit, 0)
        for command in segment.commands:
            self.queues[command.unit].waits.append(awaited(command, issued))
            issued[command.unit] += 1

    def fetch(self, reader: Reader) -> Process:
        """Room is seen a cycle late, so a second burst follows each one if the reader lets it."""
        segment, client = self._segment, reader.commands
        requested, follows = 0, False
        bursts = run_traffic(segment.command_address, segment.command_bytes).packets
        for number, (beats, _) in enumerate(bursts, 1):
            if not follows:
                # The sequencer holds one word besides.
                needed = requested - 1 - (FETCH_WORDS - 2 * BURST_BEATS)
                while self._dealt.total < needed:
                    yield self._dealt
                while client.arrived.total <= needed:
                    yield client.arrived
                arrival = client.arrived.when(needed + 1) + 1 if needed >= 0 else 0
                yield max(self._dealt.when(needed), arrival) + timing.FETCH_REQUEST
            reader.read(client, Traffic(((beats, 1),), beats, 1))
            while client.requested.total < number:
                yield client.requested
            requested += beats
            follows = not follows and reader.opens <= client.requested.end

    def deal(self, reader: Reader) -> Process:
        cycle, program_ends = 0.0, [0]
        for command in self._segment.commands:
            queue = self.queues[command.unit]
            number = len(queue.dealt.cycles)
            words = queue.ends[number] - queue.ends[number - 1]
            # Its last word has room when this one has moved on into the command register.
            word = queue.ends[number] - QUEUE_WORDS
            holder, late, room = bisect_left(queue.ends, word), words, 0.0
            if holder > 1:
                moved = word - queue.ends[holder - 1]
                self._early(cycle, words - (late := min(words, moved)))
                room = (yield from queue.taken.when(holder - 1)) + timing.turnaround(moved)
            cycle = yield from self._words(reader, command.unit, cycle + words, late, room)
            queue.dealt.add(cycle)
            if isinstance(command, Vector):
                words = _program_words(command)
                program_ends.append(program_ends[-1] + words)
                word = program_ends[-1] - _PROGRAM_WORDS
                late, room = words, 0.0
                if holder := bisect_left(program_ends, word):
                    self._early(
                        cycle, words - (late := min(words, word - program_ends[holder - 1]))
                    )
                    room = (yield from queue.done.when(holder)) + late
                cycle = yield from self._words(reader, command.unit, cycle + words, late, room)
                self.programs.add(cycle)

    def _early(self, cycle: float, words: int) -> None:
        """The words that have room at once."""
        if words:
            self._dealt.add(cycle, cycle + words, words)

    def _words(
        self, reader: Reader, unit: Unit, earliest: float, words: int, room: float
    ) -> Waiting[float]:
        """Deals words of which the last has `room` from some cycle. Gives that one's cycle."""
        arrived, dealt = reader.commands.arrived, self._dealt
        end = max(earliest, room)
        dealt.add(end - words, end, words)
        while arrived.total < dealt.total:
            yield arrived
        ready = max(earliest, arrived.when(dealt.total) + timing.DEAL)
        if room > ready:
            self.blocked[unit].add(ready, room, room - ready)
        return max(ready, room)
