"""Random legal command streams, with much that the driver would never write."""

from collections.abc import Callable

from systolith.regress.dice import Dice
from systolith.regress.stream_builder import StreamBuilder
from systolith.regress.streams.steps import Steps
from systolith_hw.config import Config


def random_stream(dice: Dice, config: Config, *, most_steps: int = 12) -> StreamBuilder:
    origin = 4096 * dice.between(0, 2**18 - 2**13) if dice.chance(0.2) else 0
    stream = StreamBuilder(config, dice.data(), origin)
    add_random_steps(stream, dice, 1, most_steps)
    stream.finish()
    return stream


def add_random_steps(stream: StreamBuilder, dice: Dice, least: int, most: int) -> None:
    steps = Steps(stream, dice)
    for _ in dice.steps(least, most):
        # A new kind of step goes last, so that the scripts in replay files keep their meaning.
        kinds: dict[Callable[[], None], int] = {steps.transfer: 6, steps.layer: 8, steps.flood: 1}
        kinds |= {steps.thrifty_layer: 6, steps.brisk_layers: 1}
        kinds |= {steps.vector: 6, steps.contest: 2, steps.idle: 1}
        dice.pick(kinds | {steps.centered_layer: 2, steps.weighted_layer: 2, steps.blocks: 4})()


def vector_stream(dice: Dice, config: Config) -> StreamBuilder:
    """Mostly VECTORs."""
    stream = StreamBuilder(config, dice.data())
    steps = Steps(stream, dice)
    for _ in dice.steps(1, 12):
        dice.pick({steps.vector: 10, steps.contest: 2, steps.idle: 1, steps.transfer: 2})()
    stream.finish()
    return stream
