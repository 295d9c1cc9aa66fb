"""What runs a phase's graph at one position, and keeps the cache from each run to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from systolith.generation.phases import Phase
from systolith.runs.outcome import Outcome
from systolith_model.execute import execute
from systolith_model.language.cache import Cache


class Backend(Protocol):
    unit: str
    """Of `cost`."""

    def cost(self, phase: Phase) -> int:
        """Of one run, roughly."""

    def run(
        self, phase: Phase, position: int, tokens: Sequence[int], advance: Callable[[int], None]
    ) -> Outcome:
        """Its one output is the logits. `advance` is told how much of the cost is spent."""


@contextmanager
def open_backend(phases: Sequence[Phase], waves: Path | None = None) -> Iterator[Backend]:
    yield Computed()


class Computed:
    """The reference, or the golden model."""

    unit = "tokens"

    def __init__(self) -> None:
        self._cache = Cache()

    def cost(self, phase: Phase) -> int:
        return phase.decoder.batch.rows

    def run(
        self, phase: Phase, position: int, tokens: Sequence[int], advance: Callable[[int], None]
    ) -> Outcome:
        decoder = phase.decoder
        inputs = decoder.inputs(tokens, position) | self._cache.windows(decoder, position)
        values = execute(decoder.graph, inputs)
        self._cache.store(decoder, position, values)
        return Outcome(outputs=(values[decoder.graph.outputs[0]],))
