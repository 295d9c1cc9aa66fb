"""Which whole tensors stay on chip from one group of layers to the next, and where."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

from systolith.driver.allocation import aligned, gaps
from systolith.driver.lower import Stage
from systolith.driver.lower.kernels import Layer
from systolith.driver.lower.vector.expressions import reads
from systolith.driver.lower.vector.layers import VectorLayer
from systolith.driver.lower.views import View
from systolith.driver.schedule.bundles import is_plain
from systolith.driver.schedule.steps import Area, Region
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.instructions import TABLE_ENTRIES

LONGEST_WAIT = 8
"""A tensor waits on chip for at most this many layers, since it crowds them all."""
_HANDED_OVER = 1024


class Resident(NamedTuple):
    area: Area
    image: View
    pitch: int
    """From one line to the next. With padded lines, only the image itself can be read in place."""
    last_use: int


def uses_vector(layer: Layer | VectorLayer) -> bool:
    """Whether it has bundles."""
    return isinstance(layer, VectorLayer) or layer.matrices is not None


class Readers:
    """Who reads each layer's output."""

    def __init__(self, stage: Stage, config: Config) -> None:
        self._handed_over = min(_HANDED_OVER, config.bank_bytes // 4 - 4 * TABLE_ENTRIES)
        self._layers, self._wanted = stage.layers, set(stage.outputs.values())
        self._reads: dict[str, list[tuple[int, View]]] = defaultdict(list)
        for index, layer in enumerate(stage.layers):
            for view in layer.views:
                for name in view.sources:
                    self._reads[name].append((index, view))
        self._barriers = [index for index, layer in enumerate(stage.layers) if uses_vector(layer)]

    def after(self, layer: int) -> set[str]:
        """Its outputs that the host or a later layer reads."""
        return {
            name
            for name in self._layers[layer].outputs
            if name in self._wanted or any(index > layer for index, _ in self._reads[name])
        }

    def of(self, layer: int) -> list[tuple[int, View]]:
        return self._reads[self._layers[layer].output]

    def in_place(self, layer: int) -> list[tuple[int, View]]:
        """Those that could read it on chip: soon enough, through one strided piece, and before the
        vector unit takes over the buffer."""
        barriers = self._barriers[bisect_right(self._barriers, layer) :][:1]
        soon = min([layer + LONGEST_WAIT, *(barrier - 1 for barrier in barriers)])
        if self.hands_over(layer):
            return [(index, view) for index, view in self.of(layer) if index == layer + 1]
        return [(index, view) for index, view in self.of(layer) if index <= soon and view.strides]

    def hands_over(self, layer: int) -> bool:
        """Whether the vector unit can read it next where it lies. That saves a small layer two
        trips to memory, while a large one must leave the array's room free to work beside it."""
        own, following = self._layers[layer], self._layers[layer + 1 : layer + 2]
        if not (isinstance(own, Layer) and following and isinstance(following[0], VectorLayer)):
            return False
        every = (read for each in following[0].passes for read in reads(each.expression))
        ours = [read for read in every if own.output in read.view.sources]
        sizes = [prod(own.shape), *(prod(each.shape) for each in following[0].passes)]
        return max(sizes) <= self._handed_over and all(map(is_plain, ours))

    def need_memory(self, layer: int, on_chip: int) -> bool:
        """Whether it must be stored, if that many of its reads are served on chip."""
        return self._layers[layer].output in self._wanted or on_chip < len(self.of(layer))


@dataclass(frozen=True)
class Scratchpad:
    """The activation buffer between two groups. `bank` is where the last input was."""

    config: Config
    tensors: Mapping[str, Resident] = field(default_factory=dict)
    bank: int = 0
    lent: range = range(0)
    """Of bank 1, to the vector unit, so that it can work beside the array."""

    def region(self, view: View) -> Region | None:
        """Where a view can be read or written in place."""
        piece, strides = view.pieces[0], view.strides
        if strides is None or piece.source not in self.tensors:
            return None
        (bank, addresses), image, pitch, _ = self.tensors[piece.source]
        _, height, width, depth = image.shape
        if pitch == width * depth:
            return Region(bank, addresses.start + piece.offset, strides[:3])
        steps = (height * pitch, pitch, depth)
        return Region(bank, addresses.start, steps) if view.equals(image) else None

    def taken(self, bank: int) -> list[range]:
        areas = (*(x.area for x in self.tensors.values()), Area(1, self.lent))
        return [area.addresses for area in areas if area.bank == bank and area.addresses]

    def staging(self, bank: int) -> Area:
        return Area(bank, self._widest(self.taken(bank)))

    def is_roomy(self) -> bool:
        """Whether any layer could be staged beside its tensors."""
        config = self.config
        enough = max(config.bank_bytes // 8, 16 * max(config.bank_width, config.columns))
        return all(len(self.staging(bank).addresses) >= enough for bank in range(2))

    def before(self, layer: int) -> "Scratchpad":
        """Without the tensors that only earlier layers read."""
        tensors = {name: x for name, x in self.tensors.items() if x.last_use >= layer}
        return replace(self, tensors=tensors)

    def keeping(self, image: View, pitch: int, bank: int, last_use: int) -> "Scratchpad | None":
        """With one more tensor, placed so that the most is left for staging."""
        config, used = self.config, self.taken(bank)
        size = aligned(prod(image.shape[:2]) * pitch, BUS_BYTES)
        places = [
            place
            for gap in gaps(used, config.bank_bytes)
            for place in (gap[:size], gap[-size:])
            if len(place) == size
        ]
        if not places:
            return None
        best = max(places, key=lambda place: len(self._widest([*used, place])))
        resident = Resident(Area(bank, best), image, pitch, last_use)
        return replace(self, tensors={**self.tensors, image.sources[0]: resident})

    def _widest(self, used: Collection[range]) -> range:
        return max(gaps(used, self.config.bank_bytes), key=len, default=range(0))
