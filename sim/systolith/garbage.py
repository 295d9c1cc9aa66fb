"""Keeps Python's collector from walking a large program again and again while it grows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = (100_000, 1_000, 1_000)


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Young cycles are still freed. Also a decorator."""
    usual = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
