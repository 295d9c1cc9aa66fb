"""Which earlier commands a command must wait for, judged by the bytes that they use."""

from collections.abc import Iterable, Sequence

import numpy as np

from systolith.check.arithmetic import Access
from systolith_hw.isa import Unit
from systolith_model.graph import Array

USERS = tuple(Unit)


class LastUsers:
    """For each byte and each unit, the number of its last command to read, and to write, it.

    Commands count from 1, so 0 is none.
    """

    def __init__(self, spaces: Sequence[Array]) -> None:
        self._readers, self._writers = (
            [dict[Unit, Array]() for _ in spaces] for _ in ("readers", "writers")
        )
        self._sizes = [len(space) for space in spaces]

    def needs(self, accesses: Iterable[Access]) -> Array:
        """For each of the `USERS`, how many of its commands must be done before these accesses."""
        needs = dict.fromkeys(USERS, 0)
        for access in accesses:
            for tables in (self._writers, self._readers)[: 1 + access.writes]:
                for unit, table in tables[access.space].items():
                    needs[unit] = max(needs[unit], table[access.addresses].max(initial=0))
        return np.array([*needs.values()])

    def record(self, unit: Unit, number: int, accesses: Iterable[Access]) -> None:
        for access in accesses:
            tables = (self._writers if access.writes else self._readers)[access.space]
            if unit not in tables:
                tables[unit] = np.zeros(self._sizes[access.space], np.int32)
            tables[unit][access.addresses] = number

    def written(self, space: int) -> Array:
        """The addresses that any command has written."""
        return np.flatnonzero(np.any([*self._writers[space].values()], axis=0))
