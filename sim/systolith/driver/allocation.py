"""The third pass: addresses in memory for the tensors that a schedule loads or stores."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from systolith.driver.lower import Stage

if TYPE_CHECKING:
    from systolith.driver.schedule.steps import Group

ALIGNMENT = 64


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return size + -size % alignment


def gaps(used: Collection[range], end: int) -> Iterator[range]:
    """What is free below `end`, from the bottom up."""
    start = 0
    for block in (*sorted(used, key=lambda block: block.start), range(end, end)):
        if block.start > start:
            yield range(start, block.start)
        start = max(start, block.stop)


def allocate(
    stage: Stage,
    groups: Sequence["Group"],
    size: Callable[[str], int],
    constants: Collection[str],
    pinned: Collection[str] = (),
) -> dict[str, range]:
    """A tensor lives from the group that makes it to the last that loads it, and a constant lives
    throughout. One that stays on chip needs no memory, and one that is `pinned` has its own."""
    born, sizes, last_use = dict[str, int](), dict[str, int](), dict[str, int]()
    for time, group in enumerate(groups):
        sizes |= group.sizes
        outputs = (name for index in group.layers for name in stage.layers[index].outputs)
        born |= dict.fromkeys((*outputs, *group.sizes), time)
        last_use |= {name: time for x in group.steps for view in x.loads for name in view.sources}
    if sizes:
        # The vector unit works beside the array's next groups, which must not wait to reuse memory.
        busy = [time for time, group in enumerate(groups) if group.uses_array] + [len(groups)]
        last_use = {x: busy[min(bisect(busy, t) + 1, len(busy) - 1)] for x, t in last_use.items()}
    last_use |= {name: len(groups) for name in last_use if name in constants}
    last_use |= dict.fromkeys(sorted(stage.outputs.values()), len(groups))
    lives = {x: range(born.get(x, 0), time + 1) for x, time in last_use.items() if x not in pinned}
    blocks = pack({name: sizes.get(name) or size(name) for name in lives}, lives)
    verify(blocks, lives)
    return blocks


def pack(sizes: Mapping[str, int], lives: Mapping[str, range]) -> dict[str, range]:
    """Places the largest first, each at the lowest address that is free during its life."""
    placed: dict[str, range] = {}
    taken: dict[int, list[range]] = defaultdict(list)
    for name in sorted(lives, key=lambda name: -sizes[name]):
        size, used = aligned(sizes[name]), {block for time in lives[name] for block in taken[time]}
        placed[name] = next(gap for gap in gaps(used, 1 << 62) if len(gap) >= size)[:size]
        for time in lives[name]:
            taken[time].append(placed[name])
    return placed


def verify(blocks: Mapping[str, range], lives: Mapping[str, range]) -> None:
    """Tensors that live at the same time share no byte."""
    living: dict[int, list[str]] = defaultdict(list)
    for name in sorted(blocks, key=lambda name: blocks[name].start):
        for time in lives[name]:
            living[time].append(name)
    for low, high in (pair for names in living.values() for pair in pairwise(names)):
        assert blocks[low].stop <= blocks[high].start, f"{low!r} overlaps {high!r}"
