"""Reads the testbench's log of every write to the activation buffer and to the bus."""

import os
from pathlib import Path

import numpy as np

from systolith_hw.isa import Unit
from systolith_model.graph import Array

Writes = Array
"""Records in order of time. In `cycle`, byte n of `data` went to `address + n` if `mask` has bit n.
The address is in `bank`, or for STORE on the bus. VECTOR's reductions are left out."""

_DRAIN, _LOAD, _BURST, _BEAT, _VECTOR = range(5)


def record_type(width: int) -> np.dtype[np.void]:
    head = [("cycle", "<u8"), ("mask", "<u8"), ("address", "<u4"), ("kind", "<u2"), ("bank", "<u2")]
    return np.dtype([*head, ("data", "u1", (width,))])


class WriteLog:
    """The simulator appends to the file, and stands still while it is read and emptied."""

    def __init__(self, path: Path, width: int, bus_bits: int) -> None:
        self._path, self._type, self._beat_bytes = path, record_type(width), bus_bits // 8
        self.clear()

    def clear(self) -> None:
        self._path.write_bytes(b"")
        self._partial = b""
        # AXI lets a beat come before or after its address.
        self._beats, self._addresses = np.zeros(0, self._type), np.zeros(0, np.uint32)

    def take(self) -> dict[Unit, Writes]:
        data = self._partial + self._path.read_bytes()
        os.truncate(self._path, 0)
        count = len(data) // self._type.itemsize
        records = np.frombuffer(data, self._type, count)
        self._partial = data[records.nbytes :]
        drains, loads, bursts, beats, vectors = (
            records.compress(records["kind"] == kind)
            for kind in (_DRAIN, _LOAD, _BURST, _BEAT, _VECTOR)
        )
        stores = self._addressed(bursts, beats)
        return {Unit.DRAIN: drains, Unit.LOAD: loads, Unit.STORE: stores, Unit.VECTOR: vectors}

    def _addressed(self, bursts: Array, beats: Array) -> Writes:
        lengths = bursts["mask"].astype(np.int64) + 1
        within = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        firsts = np.repeat(bursts["address"] // self._beat_bytes, lengths)
        addresses = np.concatenate([self._addresses, (firsts + within) * self._beat_bytes])
        beats = np.concatenate([self._beats, beats])
        count = min(len(addresses), len(beats))
        beats["address"][:count] = addresses[:count]
        self._beats, self._addresses = beats[count:], addresses[count:]
        return beats[:count]
