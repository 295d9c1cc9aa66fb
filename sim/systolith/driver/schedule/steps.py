"""A schedule: the steps of a segment in order, each with its places in the activation buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from systolith.driver.lower.kernels import Box, Conv, MatMul
from systolith.driver.lower.views import View
from systolith.driver.schedule.bundles import Bundle
from systolith.driver.schedule.problem import Tiling
from systolith_model.graph import Shape


class Area(NamedTuple):
    """Part of a bank. As the place of a view, it is a ring through which blocks are staged."""

    bank: int
    addresses: range


class Region(NamedTuple):
    """Some or all of a view, on chip. Its element [0, 0, 0, 0] is, or would be, at `address`."""

    bank: int
    address: int
    steps: Shape
    """From one image, one line and one pixel to the next. Channels are contiguous."""

    def at(self, corner: Sequence[int]) -> int:
        steps = (*self.steps, 1)
        return self.address + sum(index * step for index, step in zip(corner, steps, strict=True))

    def from_channel(self, first: int) -> "Region":
        """Of the view that leaves out the channels before `first`."""
        return self._replace(address=self.address + first)


@dataclass(frozen=True)
class Work:
    """A kernel makes some of its pixels. `pixels` and the regions count as its own views do."""

    layer: int
    kernel: Conv
    tiling: Tiling
    pixels: Box
    output: View
    source_place: Region | Area
    operand_place: Region | Area | None
    output_place: Region | Area

    @property
    def loads(self) -> list[View]:
        kernel = self.kernel
        pairs = ((kernel.source, self.source_place), (kernel.operand, self.operand_place))
        tiles = [View.of(kernel.matrices.tiles, ())] if isinstance(kernel, MatMul) else []
        return [view for view, place in pairs if view and isinstance(place, Area)] + tiles


@dataclass(frozen=True)
class Fill:
    """A box of a view is loaded into its region."""

    layer: int
    view: View
    box: Box
    region: Region

    @property
    def loads(self) -> list[View]:
        return [self.view]


Step = Work | Fill | Bundle


@dataclass(frozen=True)
class Group:
    """Consecutive layers that run together, and so need their tensors at the same time."""

    layers: range
    steps: Sequence[Step]
    descriptions: list[str]
    """Each layer's schedule, in a sentence."""
    cycles: float
    """As the search priced them."""

    @property
    def uses_array(self) -> bool:
        return any(isinstance(step, Work) for step in self.steps)

    @property
    def sizes(self) -> dict[str, int]:
        """The bytes of each tensor that its bundles make."""
        passes = (x for step in self.steps if isinstance(step, Bundle) for x in step.plan.passes)
        return {name: size for each in passes for name, size in each.sizes.items()}
