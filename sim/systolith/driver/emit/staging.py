"""Finds each block of a view its place in the activation buffer, and moves it in or out."""

from collections.abc import Hashable, Mapping, Sequence

from systolith.driver.allocation import aligned
from systolith.driver.emit.stream import Stream
from systolith.driver.emit.transfers import Patch, transfer
from systolith.driver.lower.views import View
from systolith.driver.schedule.steps import Area, Region
from systolith_hw.config import BUS_BYTES
from systolith_hw.isa import Load, Store


class _Ring:
    """Hands out a bank's staging space in turn, and remembers what has not been overwritten.

    In a new area it goes on from where it was if it can, away from the blocks still in use.
    """

    def __init__(self) -> None:
        self._next = 0
        self.held: dict[Hashable, range] = {}

    def claim(self, space: range, size: int, key: Hashable = None) -> int:
        size = aligned(size, BUS_BYTES)
        if not space.start <= self._next <= space.stop - size:
            self._next = space.start
        block = range(self._next, self._next + size)
        assert block.stop <= space.stop, "the tiling does not fit its staging area"
        self.held = {
            other: held
            for other, held in self.held.items()
            if held.stop <= block.start or block.stop <= held.start
        }
        if key is not None:
            self.held[key] = block
        self._next = block.stop
        return block.start


class Stager:
    """A box is a range along each of a view's four axes, within one image."""

    def __init__(self, stream: Stream, addresses: Mapping[str, int]) -> None:
        self._stream, self.addresses = stream, addresses
        self._rings = (_Ring(), _Ring())

    def forget(self) -> None:
        """The next group may use the staging areas for something else."""
        for ring in self._rings:
            ring.held = {}

    def read(
        self, view: View, box: Sequence[range], place: Region | Area, steps: tuple[int, int]
    ) -> Patch:
        """Where the box lives, or was staged, or is now loaded with these line and pixel steps."""
        if isinstance(place, Region):
            return within(place, box)
        ring, key = self._rings[place.bank], (view, *box, steps)
        if key in ring.held:
            return Patch(place.bank, ring.held[key].start, *steps)
        patch = Patch(place.bank, ring.claim(place.addresses, len(box[1]) * steps[0], key), *steps)
        self.load(view, box, patch)
        return patch

    def destination(self, box: Sequence[range], place: Region | Area) -> Patch:
        if isinstance(place, Region):
            return within(place, box)
        height, width, depth = map(len, box[1:])
        address = self._rings[place.bank].claim(place.addresses, height * width * depth)
        return Patch(place.bank, address, width * depth, depth)

    def load(self, view: View, box: Sequence[range], patch: Patch) -> None:
        transfer(self._stream, Load, view.box(box), patch, self.addresses)

    def store(self, view: View, box: Sequence[range], patch: Patch) -> None:
        """Only if the tensor has a place in memory."""
        if view.sources[0] in self.addresses:
            transfer(self._stream, Store, view.box(box), patch, self.addresses)


def within(region: Region, box: Sequence[range]) -> Patch:
    return Patch(region.bank, region.at([indices.start for indices in box]), *region.steps[1:])
