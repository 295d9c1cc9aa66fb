"""The weight stream: constants in the memory image, and their turns in the weight buffer."""

from collections.abc import Callable, Hashable

from systolith.driver.emit.hazards import MEMORY, WEIGHT_RING, Extent
from systolith.driver.emit.stream import Stream
from systolith_hw.config import Config
from systolith_hw.isa import Weights

SLICES = 8
"""Transfers are cut to this fraction of the buffer, so that each can start as space comes free."""


class WeightStream:
    def __init__(self, stream: Stream, config: Config, address: int) -> None:
        self._stream, self._size, self._address = stream, config.weight_bytes, address
        self._head = 0
        self._positions: dict[Hashable, int] = {}
        self._blobs: dict[Hashable, range] = {}
        self.image = bytearray()
        self.tables = b""
        """The lookup tables that DRAIN loaded last."""

    def place(self, key: Hashable, make: Callable[[], bytes]) -> range:
        """Where in memory a constant blob lies."""
        if key not in self._blobs:
            start = self._address + len(self.image)
            self.image += make()
            self._blobs[key] = range(start, self._address + len(self.image))
        return self._blobs[key]

    def fetch(self, key: Hashable, blob: range) -> range:
        """A blob's positions in the stream. It is fetched again only if it has been overwritten."""
        if key not in self._positions or self._positions[key] < self._head - self._size:
            self._positions[key] = self._head
            for start in blob[:: self._size // SLICES]:
                length = min(self._size // SLICES, blob.stop - start)
                written = self.extents(range(self._head, self._head + length))
                command = Weights(memory=start, length=length)
                self._stream.append(command, [Extent(MEMORY, start, length)], written)
                self._head += length
        return range(self._positions[key], self._positions[key] + len(blob))

    def extents(self, positions: range) -> list[Extent]:
        start = positions.start % self._size
        first = min(len(positions), self._size - start)
        wrapped = [Extent(WEIGHT_RING, 0, len(positions) - first)] if first < len(positions) else []
        return [Extent(WEIGHT_RING, start, first), *wrapped]
