import numpy as np
import pytest

from systolith.regress.configs import OBLONG, SMALL
from systolith.regress.dice import Dice, shrink
from systolith.regress.graphs import random_network
from systolith.regress.streams import random_stream
from systolith_hw.isa import Drain, Output


def rolled(seed):
    return Dice(np.random.default_rng(seed))


def first_script(fails):
    return next(dice.script for dice in map(rolled, range(200)) if fails(dice))


@pytest.mark.parametrize("seed", range(3))
def test_a_script_gives_the_same_stream_again(seed):
    first = random_stream(dice := rolled(seed), OBLONG)
    second = random_stream(again := Dice(dice.script), OBLONG)
    assert (first.commands, dice.script) == (second.commands, again.script)
    assert np.array_equal(first.initial, second.initial)


@pytest.mark.parametrize("script", [[], [10**30, -5, "x", [[1.5], 3]], [[[[]]], None]])
def test_any_script_gives_a_legal_case(script):
    assert random_stream(Dice(script), SMALL).commands
    assert random_network(Dice(script)).nodes


def test_a_stream_shrinks_to_one_pixel_of_the_command_at_fault():
    def additions(dice):
        commands = random_stream(dice, SMALL, most_steps=5).commands
        return [c for c in commands if isinstance(c, Drain) and c.mode == Output.ADD and c.table]

    script = shrink(first_script(lambda dice: len(additions(dice)) > 1), additions, 600)
    (drain,) = additions(Dice(script))
    assert (drain.width, drain.height, drain.channels <= SMALL.columns) == (1, 1, True)
    assert len(random_stream(Dice(script), SMALL).commands) == 8


def test_a_network_shrinks_to_the_layer_at_fault():
    def pools(dice):
        return any(node.operator.kind == "max_pool2d" for node in random_network(dice).nodes)

    long = first_script(
        lambda dice: (
            len(nodes := random_network(dice).nodes) > 5 and nodes[-1].operator.kind == "max_pool2d"
        )
    )
    graph = random_network(Dice(shrink(long, pools, 600)))
    assert len(graph.nodes) == 1
    assert graph.tensors[graph.inputs[0]].shape == (1, 1, 1, 1)
