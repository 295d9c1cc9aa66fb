"""The device's memory: the key-value cache first, and then a program for each phase.

The first program has the matrices, and the others read them there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from systolith import driver
from systolith.driver.allocation import aligned
from systolith.driver.emit.weights import Shelf
from systolith.driver.program import Blob, Program, Segment
from systolith.driver.sliding import SlidingProgram, Tape
from systolith.generation.phases import Phase, span
from systolith.progress import show_progress
from systolith_hw.config import BUS_BYTES
from systolith_hw.isa import words_of
from systolith_model.errors import InputError
from systolith_model.language.decoder import past
from systolith_model.language.layers import choose_widths, matrix_bytes


class Image:
    def __init__(self, phases: Sequence[Phase]) -> None:
        self._tapes = dict(_tapes(phases))
        self.cache_bytes = self.size = max(tape.addresses.stop for tape in self._tapes.values())
        self.programs: dict[Phase, SlidingProgram] = {}
        self._shelf: Shelf = {}
        self._blobs: tuple[Blob, ...] = ()
        enabled = phases[0].workload.options.progress
        with show_progress("Compiling", len(phases), "programs", enabled=enabled) as show:
            for phase in phases:
                self.programs[phase] = self._compile(phase)
                self.size = self.programs[phase].program.memory_bytes
                show(len(self.programs))

    def blobs(self) -> Iterator[Blob]:
        """What the host writes once. Positions before the text are masked, but must be numbers."""
        yield 0, bytes(self.cache_bytes)
        yield from self._blobs

    def unsampled_bytes(self) -> int:
        """Roughly what the blocks of a sampled model that are left out would add to `size`."""
        phase = next(iter(self.programs))
        model, bits = phase.decoder.model, int(phase.workload.options.weight_bits or 0)
        size = sum((model.copies(name) - 1) * len(x.addresses) for name, x in self._tapes.items())
        for sliding in self.programs.values():
            (segment,) = sliding.program.segments
            copies = [model.copies(layer.name) for layer in segment.layers]
            owned = zip(segment.owners, segment.commands, strict=True)
            size += BUS_BYTES * sum((copies[owner] - 1) * words_of(x) for owner, x in owned)
        stored = matrix_bytes(model, choose_widths(model, bits))
        return size + sum((model.copies(name) - 1) * each for name, each in stored.items())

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
            phase.workload.graph,
            *phase.workload.hardware,
            origin=self.size,
            pinned=pinned,
            shelf=self._shelf,
        )
        for step in program.steps:
            if not isinstance(step, Segment):
                raise InputError("this hardware cannot run it", node=step.name)
        self._blobs += program.image
        return SlidingProgram(replace(program, image=self._blobs), self._tapes.values(), first)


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
