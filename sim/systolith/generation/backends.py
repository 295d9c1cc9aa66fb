"""What runs a phase's graph at one position, and keeps the cache from each run to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from systolith import driver
from systolith.check import Golden
from systolith.driver.program import Counters
from systolith.generation.image import Image
from systolith.generation.phases import Phase
from systolith.runs import rtl
from systolith.runs.outcome import Outcome
from systolith.runs.waves import choose_window
from systolith_model.errors import require
from systolith_model.execute import execute
from systolith_model.graph import Array
from systolith_model.language.cache import Cache

Follow = Callable[[int], None]
"""Is told how much of a run's cost is spent."""


class Backend(Protocol):
    unit: str
    """Of `cost`."""

    def cost(self, phase: Phase, position: int) -> int:
        """Of one run, roughly."""

    def run(self, phase: Phase, position: int, tokens: Sequence[int], follow: Follow) -> Outcome:
        """Its one output is the logits."""


@contextmanager
def open_backend(phases: Sequence[Phase], waves: Path | None) -> Iterator[Backend]:
    options = phases[0].workload.options
    if options.backend == "estimate":
        yield Estimated(Image(phases))
    elif options.uses_rtl:
        design = rtl.choose_design(options, phases[0].workload.hardware.config)
        image = Image(phases)
        window = choose_window(options, image.until_first_token())
        with rtl.open_bench(phases[0].workload, design, image.size, waves, window) as bench:
            yield Simulated(image, bench)
    else:
        yield Computed()


def require_finite(logits: Array) -> None:
    require(np.isfinite(logits).all(), "its logits are NaN or infinite, so its weights are damaged")


class Computed:
    """The reference, or the golden model."""

    unit = "tokens"

    def __init__(self) -> None:
        self._cache = Cache()

    def cost(self, phase: Phase, position: int) -> int:
        return phase.decoder.batch.rows

    def run(self, phase: Phase, position: int, tokens: Sequence[int], follow: Follow) -> Outcome:
        decoder = phase.decoder
        inputs = decoder.inputs(tokens, position) | self._cache.windows(decoder, position)
        values = execute(decoder.graph, inputs)
        self._cache.store(decoder, position, values)
        return Outcome(outputs=(values[decoder.graph.outputs[0]],))


class Estimated:
    """The runs of a phase differ only in addresses and values, so one estimate serves them all."""

    unit = "programs"

    def __init__(self, image: Image) -> None:
        self._image, self._outcomes = image, dict[Phase, Outcome]()
        self._unsampled = image.unsampled_bytes()

    def cost(self, phase: Phase, position: int) -> int:
        return int(position == phase.positions[0])

    def run(self, phase: Phase, position: int, tokens: Sequence[int], follow: Follow) -> Outcome:
        if phase not in self._outcomes:
            program = self._image.programs[phase].at(position).program
            turns = driver.estimate_turns(program, phase.workload.hardware.memory)
            layers, model = program.segments[0].layers, phase.decoder.model
            turns = [
                Counters(*(model.copies(layers[owner].name) * x for x in astuple(turn)))
                for owner, turn in zip(program.turns, turns, strict=True)
            ]
            program = replace(program, memory_bytes=program.memory_bytes + self._unsampled)
            self._outcomes[phase] = Outcome(program=program, turns=turns)
        return self._outcomes[phase]


class Simulated:
    """The RTL has its cache in its own memory. The golden model has another, of its own values."""

    unit = "cycles"

    def __init__(self, image: Image, bench: rtl.Bench) -> None:
        self._image, self._bench, self._cache = image, bench, Cache()
        for address, data in image.blobs():
            bench.device.write_memory(address, data)

    def cost(self, phase: Phase, position: int) -> int:
        return self._image.programs[phase].program.segments[0].priced_cycles

    def run(self, phase: Phase, position: int, tokens: Sequence[int], follow: Follow) -> Outcome:
        decoder, (program, update) = phase.decoder, self._image.programs[phase].at(position)
        graph, inputs = decoder.graph, decoder.inputs(tokens, position)
        golden = Golden(graph, graph, program, inputs | self._cache.windows(decoder, position))
        self._cache.store(decoder, position, golden.tensors)
        outcome = self._bench.run(program, golden, inputs, follow, update)
        return replace(outcome, tensors={}, outputs=(outcome.tensors[graph.outputs[0]],))
