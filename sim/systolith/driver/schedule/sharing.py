"""How the array and the vector unit share the activation buffer.

No tensor stays on chip across a layer of the vector unit, so that layer may use nearly all of it.
But it only works beside the array's layers before and after it if those keep out of its area, and
if the array reads from the other bank.
"""

from collections.abc import Sequence
from itertools import groupby
from math import prod

from systolith.driver.allocation import ALIGNMENT
from systolith.driver.lower.kernels import Layer
from systolith.driver.lower.vector.layers import VectorLayer
from systolith.driver.mapping import capacity
from systolith.driver.schedule.residency import Scratchpad
from systolith.driver.schedule.splitting import split
from systolith.driver.schedule.tiling import ideal_cycles
from systolith.driver.schedule.vector import pass_cycles
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.instructions import STEP_BITS

_WORTHWHILE = 0.05
"""The array gives up room if the vector unit's cycles next to it are this share of its own."""
_THROUGHOUT = 0.2
"""If they are this share of a whole segment's, the two units drift too far apart to tell."""
_SMALLEST_BANK = 8192


class Sharing:
    def __init__(self, layers: Sequence[Layer | VectorLayer], config: Config) -> None:
        self._config, bank = config, config.bank_bytes
        self._whole = range(bank)[ALIGNMENT - (1 << STEP_BITS) :]
        runs = [list(run) for _, run in groupby(range(len(layers)), lambda n: type(layers[n]))]
        cycles = [sum(_cycles(layers[index], config) for index in run) for run in runs]
        vector = {x: _cycles(x, config) for x in layers if isinstance(x, VectorLayer)}
        # Passes that follow each other on chip need large blocks, to hide their latency.
        chained = sum(own * (1 if layer.passes[1:] else -1) for layer, own in vector.items())
        lent = self._whole[-bank * (3 if chained > 0 else 1) // 4 :]
        self._lent: dict[int, range] = {}
        self._beside: dict[int, float] = {}
        for number, run in enumerate(runs):
            near = [n for n in (number - 1, number + 1) if 0 <= n < len(runs)]
            worthwhile = sum(cycles[n] for n in near) > _WORTHWHILE * cycles[number]
            worthwhile |= sum(vector.values()) > _THROUGHOUT * sum(cycles)
            worthwhile &= not all(_takes_scalers(layers[index], config) for index in run)
            if isinstance(layers[run[0]], Layer) and worthwhile and bank >= _SMALLEST_BANK:
                self._lent |= {index: lent for n in (number, *near) for index in runs[n]}
                for other in near:
                    edge = run[0 if other < number else -1]
                    self._beside[edge] = self._beside.get(edge, 0) + cycles[other] / 2

    def area(self, layer: int) -> range:
        """Of bank 1, for a layer's bundles."""
        return self._lent.get(layer, self._whole)

    def empty(self, layer: int) -> Scratchpad:
        """The buffer as the first of a run of the array's layers finds it."""
        return Scratchpad(self._config, lent=self._lent.get(layer, range(0)))

    def beside(self, layer: int) -> float:
        """The vector unit's cycles that an array's layer can hide."""
        return self._beside.get(layer, 0)


def _cycles(layer: Layer | VectorLayer, config: Config) -> float:
    if isinstance(layer, VectorLayer):
        return sum(pass_cycles(each, config) for each in layer.passes)
    parts = (part for kernel in layer.kernels for part in split(kernel, config))
    return sum(ideal_cycles(part.geometry, config) for part in parts)


def _takes_scalers(layer: Layer | VectorLayer, config: Config) -> bool:
    """Scaling short blocks at the array's full rate leaves the vector unit no multiplier."""
    if isinstance(layer, VectorLayer) or not (kernel := layer.kernels[0].geometry).block:
        return False
    pixels, outputs = prod(kernel.size), capacity(kernel, config)
    tile = max(pixels, config.tile_bytes // BUS_BYTES)
    return pixels * outputs * config.rows >= tile * kernel.block * config.lanes
