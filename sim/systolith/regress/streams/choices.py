"""The random addresses, steps and waits that all kinds of command have in common."""

from systolith.regress.dice import Dice
from systolith.regress.stream_builder import StreamBuilder
from systolith_hw.isa import (
    AWAITED,
    Load,
    Unit,
    largest,
)

_MOST_MARKS = 60


class Choices:
    def __init__(self, stream: StreamBuilder, dice: Dice) -> None:
        self.stream, self.dice = stream, dice
        self.busy_place = dice.between(0, largest(Load, "buffer"))

    def buffer(self) -> int:
        """Most addresses are close together, so that commands depend on each other."""
        most = largest(Load, "buffer")
        offset = self.dice.between(0, most if self.dice.chance(0.3) else 200)
        return (self.busy_place + offset) & most

    def step(self, dense: int, count: int, reach: int, most: int) -> int:
        """For a loop of `count` turns within `reach`. A single turn may have any step."""
        limit = reach // (count - 1) if count > 1 else most
        if self.dice.chance(0.15):
            return self.dice.between(0, min(limit, most))
        return min(limit, most, dense + self.dice.small(20) - 1)

    def needless_waits(self) -> tuple[Unit, ...]:
        return (self.dice.one_of(*AWAITED),) if self.dice.chance(0.15) else ()

    def buffer_step(self, dense: int) -> int:
        return self.step(dense, 1, 0, largest(Load, "buffer"))

    def marks(self, odds: float) -> bool:
        return self.dice.chance(odds) and len(self.stream.marks) < _MOST_MARKS
