"""The device's memory: the key-value cache first, and then a program for each phase."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from systolith import driver
from systolith.driver.allocation import aligned
from systolith.driver.program import Blob, Program, Segment
from systolith.driver.sliding import SlidingProgram, Tape
from systolith.generation.phases import Phase, span
from systolith.progress import show_progress
from systolith_hw.config import BUS_BYTES
from systolith_model.errors import InputError
from systolith_model.language.decoder import past


class Image:
    def __init__(self, phases: Sequence[Phase]) -> None:
        self._tapes = dict(_tapes(phases))
        self.cache_bytes = self.size = max(tape.addresses.stop for tape in self._tapes.values())
        self.programs: dict[Phase, SlidingProgram] = {}
        enabled = phases[0].workload.options.progress
        with show_progress("Compiling", len(phases), "programs", enabled=enabled) as show:
            for phase in phases:
                self.programs[phase] = self._compile(phase)
                self.size = self.programs[phase].program.memory_bytes
                show(len(self.programs))

    def blobs(self) -> Iterator[Blob]:
        """What the host writes once. Positions before the text are masked, but must be numbers."""
        yield 0, bytes(self.cache_bytes)
        for sliding in self.programs.values():
            yield from sliding.program.image

    def until_first_token(self) -> Program:
        """The prompt's runs and the one after, with the layers named as in the report."""
        steps: list[Segment] = []
        for phase, sliding in self.programs.items():
            (segment,) = sliding.program.segments
            layers = tuple(replace(x, name=f"{phase.name}/{x.name}") for x in segment.layers)
            steps += [replace(segment, layers=layers)] * (1 if steps else len(phase.positions))
        return replace(sliding.program, steps=tuple(steps))

    def _compile(self, phase: Phase) -> SlidingProgram:
        first, window = phase.positions[0], phase.decoder.batch.window
        tensors = phase.decoder.graph.tensors
        pinned = [
            tape.placed(name, tensors[name].type, position)
            for cached, tape in self._tapes.items()
            for name, position in ((cached, first), (past(cached), first - window))
            if name in tensors
        ]
        program = driver.compile_graph(
            phase.workload.graph, *phase.workload.hardware, origin=self.size, pinned=pinned
        )
        for step in program.steps:
            if not isinstance(step, Segment):
                raise InputError("this hardware cannot run it", node=step.name)
        return SlidingProgram(program, self._tapes.values(), first)


def _tapes(phases: Sequence[Phase]) -> Iterator[tuple[str, Tape]]:
    positions = span([(phase.decoder.batch, phase.positions) for phase in phases])
    decoder, start = phases[0].decoder, 0
    for name, axis in decoder.cached.items():
        whole = decoder.position_bytes(name)
        step = decoder.graph.tensors[name].dtype.itemsize if axis else whole
        before = aligned(-positions.start * step, BUS_BYTES)
        line = before + aligned(positions.stop * step, BUS_BYTES)
        addresses = range(start, start + aligned(whole // step * line))
        yield name, Tape(addresses, start + before, step, line if axis else 0)
        start = addresses.stop
