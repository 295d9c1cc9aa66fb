"""Whether a program is right by itself, on hardware that does exactly what its commands say."""

from collections.abc import Sequence

import numpy as np

from systolith.check.arithmetic import RING, Access
from systolith.check.golden import Golden
from systolith.check.hazards import USERS, LastUsers
from systolith.check.interpreter import Interpreter
from systolith.check.lanes import UndefinedError
from systolith.check.ledger import Ledger
from systolith.driver.program import Program, Segment
from systolith_hw.isa import AWAITED, Command, Unit, awaited
from systolith_model.graph import Array

WRITERS = (Unit.LOAD, Unit.DRAIN, Unit.VECTOR, Unit.STORE)


def audit(program: Program, segment: Segment, golden: Golden, count: int | None = None) -> str:
    """Interprets the first `count` commands, and gives the first flaw in a sentence, or nothing.

    A flaw is a value that differs from the golden model's, a missing dependency, or a command
    whose result is undefined.
    """
    interpreter = Interpreter(program.config, _memory(program, segment, golden))
    scoreboard = _Scoreboard(interpreter.spaces)
    ledgers = {unit: Ledger(unit, [segment], golden, program.config) for unit in WRITERS}
    for index, command in enumerate(segment.commands[:count]):
        name = f"command {index}, a {command.unit.name},"
        try:
            accesses = interpreter.execute(command)
        except UndefinedError as error:
            return f"{name} {error}"
        if rival := scoreboard.race(command, accesses):
            return f"{name} does not wait for an earlier {rival.name} that uses the same bytes"
        stores = [a for a in accesses if a.writes and not a.reduction]
        if stores and (ledger := ledgers.get(command.unit)):
            values = np.concatenate([interpreter.spaces[a.space][a.addresses] for a in stores])
            if not ledger.agrees(values):
                return f"{name} gives wrong values in the command interpreter too"
    return ""


def _memory(program: Program, segment: Segment, golden: Golden) -> Array:
    """As the segment finds it."""
    blobs = list(program.image)
    blobs += [blob for at in segment.inputs for blob in at.blobs(golden.tensors[at.name])]
    memory = np.zeros(program.memory_bytes, np.uint8)
    for address, data in blobs:
        memory[address : address + len(data)] = np.frombuffer(data, np.uint8)
    return memory


class _Scoreboard:
    """Follows the waits, directly and through other commands, and each byte's last users.

    A clock has a count for each of the `USERS`: its commands that are sure to be done.
    """

    def __init__(self, spaces: Sequence[Array]) -> None:
        self._users = LastUsers(spaces)
        self._started = {unit: np.zeros(len(USERS), np.int32) for unit in USERS}
        self._done = {unit: [np.zeros(len(USERS), np.int32)] for unit in USERS}

    def race(self, command: Command, accesses: Sequence[Access]) -> Unit | None:
        """The unit whose earlier command this one may overtake, to the harm of either."""
        clock = self._started[command.unit]
        issued = {unit: len(done) - 1 for unit, done in self._done.items()}
        for unit, count in zip(AWAITED, awaited(command, issued), strict=True):
            np.maximum(clock, self._done[unit][min(max(count, 0), issued[unit])], out=clock)
        # The hardware itself waits for the weights that a command reads.
        weights, stream = USERS.index(Unit.WEIGHTS), [a for a in accesses if a.space == RING]
        clock[weights] = max(clock[weights], self._users.needs(stream)[weights])
        clock[USERS.index(command.unit)] = number = issued[command.unit] + 1
        self._done[command.unit].append(clock.copy())

        late = self._users.needs(accesses) > clock
        self._users.record(command.unit, number, accesses)
        return USERS[late.argmax()] if late.any() else None
