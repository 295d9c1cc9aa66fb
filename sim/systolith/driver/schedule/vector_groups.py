"""The vector unit's part of a segment's schedule, in which there is nothing to search for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from systolith.device import Memory
from systolith.driver.allocation import gaps
from systolith.driver.lower.kernels import Layer, Matrices
from systolith.driver.lower.vector.layers import VectorLayer
from systolith.driver.schedule.bundles import Bundle
from systolith.driver.schedule.matrices import packing
from systolith.driver.schedule.residency import Readers, Scratchpad
from systolith.driver.schedule.sharing import Sharing
from systolith.driver.schedule.steps import Group
from systolith.driver.schedule.vector import bundle_cycles, describe, plan_bundles
from systolith_hw.config import Config


class VectorGroups:
    def __init__(
        self,
        layers: Sequence[Layer | VectorLayer],
        readers: Readers,
        config: Config,
        memory: Memory,
    ) -> None:
        self._readers, self._config, self._memory = readers, config, memory
        self.sharing = Sharing(layers, config)
        self._matrices: dict[int, list[Matrices]] = defaultdict(list)
        """Weights are tiled as soon as the vector unit has made them, or else just before use."""
        makers: dict[str, int] = {}
        for index, layer in enumerate(layers):
            if isinstance(layer, VectorLayer):
                makers |= dict.fromkeys(layer.outputs, index)
            elif matrices := layer.matrices:
                self._matrices[makers.get(matrices.view.sources[0], index)].append(matrices)

    def group(self, index: int, layer: VectorLayer, pad: Scratchpad) -> Group:
        """`pad` holds at most what the array's layer before has handed over."""
        area, wanted = self.sharing.area(index), self._readers.after(index)
        resident = {name: x.area.addresses for name, x in pad.tensors.items()}
        free = gaps([range(area.start), *resident.values()], area.stop)
        starts = {name: addresses.start for name, addresses in resident.items()}
        area = max(free, key=len)
        bundles = list(plan_bundles(index, layer.passes, wanted, starts, area, self._config))
        cycles = sum(bundle_cycles(bundle, self._config, self._memory) for bundle in bundles)
        steps = [*bundles, *self.packing(index)]
        return Group(range(index, index + 1), steps, [describe(bundles)], cycles)

    def packing(self, index: int) -> Iterator[Bundle]:
        """Copies into tiles the run-time weights whose turn comes with a layer."""
        for matrices in self._matrices[index]:
            copy, area = packing(matrices, self._config), self.sharing.area(index)
            yield from plan_bundles(index, [copy], copy.sizes, {}, area, self._config)
