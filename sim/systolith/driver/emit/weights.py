"""The weight stream: constants in the memory image, and their turns in the weight buffer."""

import hashlib
from collections.abc import Callable, Hashable

from systolith.driver.emit.hazards import MEMORY, WEIGHT_RING, Extent
from systolith.driver.emit.stream import Stream
from systolith_hw.config import Config
from systolith_hw.isa import Weights

SLICES = 8
"""Transfers are cut to this fraction of the buffer, so that each can start as space comes free."""

Shelf = dict[bytes, range]
"""Where whole matrices lie in memory, by their digest. Programs in one memory may share one."""


class WeightStream:
    def __init__(self, stream: Stream, config: Config, address: int, shelf: Shelf) -> None:
        self._stream, self._size, self._address = stream, config.weight_bytes, address
        self._head, self._shelf = 0, shelf
        self._positions: dict[Hashable, int] = {}
        self._blobs: dict[Hashable, range] = {}
        self.image = bytearray()
        self.tables = b""
        """The lookup tables that DRAIN loaded last."""

    def place(self, key: Hashable, make: Callable[[], bytes]) -> range:
        """Where in memory a constant blob lies."""
        if key not in self._blobs:
            self._blobs[key] = self._append(make())
        return self._blobs[key]

    def share(self, key: Hashable, make: Callable[[], bytes]) -> range:
        """As `place`, but the bytes may be on the shelf already."""
        if key not in self._blobs:
            if (digest := hashlib.sha256(data := make()).digest()) not in self._shelf:
                self._shelf[digest] = self._append(data)
            self._blobs[key] = self._shelf[digest]
        return self._blobs[key]

    def _append(self, data: bytes) -> range:
        start = self._address + len(self.image)
        self.image += data
        return range(start, start + len(data))

    def fetch(self, key: Hashable, *blobs: range) -> range:
        """Their positions in the stream. They are fetched again only if they were overwritten."""
        if key not in self._positions or self._positions[key] < self._head - self._size:
            self._positions[key], most = self._head, self._size // SLICES
            for piece in (x[at : at + most] for x in blobs for at in range(0, len(x), most)):
                written = self.extents(range(self._head, self._head + len(piece)))
                command = Weights(memory=piece.start, length=len(piece))
                self._stream.append(command, [Extent(MEMORY, piece.start, len(piece))], written)
                self._head += len(piece)
        return range(self._positions[key], self._positions[key] + sum(map(len, blobs)))

    def extents(self, positions: range) -> list[Extent]:
        start = positions.start % self._size
        first = min(len(positions), self._size - start)
        wrapped = [Extent(WEIGHT_RING, 0, len(positions) - first)] if first < len(positions) else []
        return [Extent(WEIGHT_RING, start, first), *wrapped]
