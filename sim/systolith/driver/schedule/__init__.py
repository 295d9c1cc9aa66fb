"""The second pass: the tiles, the order and the places on chip of a whole segment's work."""

from collections.abc import Sequence
from math import prod

from systolith.device import Memory
from systolith.driver.lower import Stage
from systolith.driver.lower.kernels import Layer
from systolith.driver.schedule.search import Search
from systolith.driver.schedule.steps import Group, Region, Work
from systolith_hw.config import Config


def schedule(stage: Stage, config: Config, memory: Memory) -> list[Group]:
    groups = Search(stage, config, memory).groups()
    verify(stage, groups, config)
    return groups


def verify(stage: Stage, groups: Sequence[Group], config: Config) -> None:
    """Every layer is in one group and is made whole, within its bank."""
    assert [index for group in groups for index in group.layers] == [*range(len(stage.layers))]
    made = [0] * len(stage.layers)
    for work in (step for group in groups for step in group.steps if isinstance(step, Work)):
        box = (*work.pixels, range(work.output.shape[3]))
        made[work.layer] += prod(map(len, box))
        if isinstance(region := work.output_place, Region):
            first, last = (region.at([axis[end] for axis in box]) for end in (0, -1))
            assert 0 <= first <= last < config.bank_bytes, stage.layers[work.layer].name
    for layer, size in zip(stage.layers, made, strict=True):
        if isinstance(layer, Layer):
            assert size >= prod(layer.shape), f"{layer.name!r} is not made whole"
