"""Follows one run of a program write by write, and describes the first that is wrong."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from systolith.check.audit import WRITERS, audit
from systolith.check.golden import Golden
from systolith.check.ledger import Ledger, Wrong
from systolith.cosim.writes import Writes
from systolith.driver.disassembler import describe
from systolith.driver.program import Program, Segment
from systolith.report.schema import Mismatch
from systolith_hw.isa import Unit
from systolith_model.graph import Array, Label

_LOOK_AHEAD = 256
"""A command further down the stream than this cannot have overtaken the one that went wrong."""


@dataclass
class _Failure:
    unit: Unit
    segment: int
    index: int
    cycle: int
    tensor: str
    byte: int
    """Of the tensor."""
    manner: str
    """What was wrong with the write, if not its value."""
    written: Array
    """The golden bytes, with the wrong ones that this unit has written in their place."""


class Checker:
    """`labels` give coordinates in the layout of the user's file. `base` is the image's address.
    `writers` are the units whose writes can be seen."""

    def __init__(
        self,
        program: Program,
        golden: Golden,
        labels: Mapping[str, Label],
        base: int = 0,
        writers: Collection[Unit] = WRITERS,
    ) -> None:
        self._program, self._golden, self._labels, self._base = program, golden, labels, base
        self._ledgers = {
            unit: Ledger(unit, program.segments, golden, program.config)
            for unit in WRITERS
            if unit in writers
        }
        self._failure: _Failure | None = None
        self._cycle = 0
        self.last_beats: list[int] = []
        """For each STORE so far, the cycle in which its last byte went on the bus."""

    def follow(self, writes: Mapping[Unit, Writes]) -> None:
        """Takes the writes that the RTL has made since the last call."""
        stores = writes[Unit.STORE]
        stores["address"] -= self._base
        for segment in self._program.segments:
            records = segment.profile
            stores = stores[
                (stores["address"] < records.start) | (stores["address"] >= records.stop)
            ]
        self.last_beats += self._ledgers[Unit.STORE].last_cycles(stores)
        wrong = {}
        for unit, made in {**writes, Unit.STORE: stores}.items():
            if len(made) and self._ledgers[unit].commands:
                self._cycle = max(self._cycle, int(made["cycle"][-1]))
                if len((found := self._ledgers[unit].compare(made)).writes):
                    wrong[unit] = found
        if wrong and not self._failure:
            unit = min(wrong, key=lambda unit: int(wrong[unit].writes["cycle"][0]))
            self._failure = self._first(unit, wrong[unit])
        if self._failure and (more := wrong.get(self._failure.unit)):
            rows, columns = np.nonzero(more.differing)
            self._failure.written[more.source[rows] + columns] = more.writes["data"][rows, columns]

    def compared(self) -> dict[str, int]:
        """For each layer's output, the values that have been compared. Each counts once."""
        golden = self._golden
        lengths = [x.lengths for unit, x in self._ledgers.items() if unit != Unit.LOAD]
        outputs = (layer.output for segment in self._program.segments for layer in segment.layers)
        return {
            name: max(int(x[golden.spans[name]].sum()) for x in lengths)
            // golden.tensors[name].itemsize
            for name in outputs
            if name in golden.spans
        }

    def finish(self, tensors: Mapping[str, Array]) -> Mismatch | None:
        """The run's first mismatch, if it has one. `tensors` are those that the host has."""
        failure, number = self._failure or self._missing(), 0
        for step in self._program.steps:
            if not isinstance(step, Segment):
                if mismatch := self._differing(step.name, step.output, tensors[step.output]):
                    return self._blamed(mismatch, "lowering changed what this host step computes")
                continue
            if failure and failure.segment == number:
                return self._explained(failure, step)
            number += 1
            layers = {layer.output: layer.name for layer in step.layers}
            for name in (x.name for x in step.outputs if x.name in self._golden.tensors):
                if mismatch := self._differing(layers.get(name, name), name, tensors[name]):
                    mismatch["message"] += ". Every write was right, but memory does not hold it"
                    return self._blamed(mismatch, audit(self._program, step, self._golden))
        for name, value in self._golden.rejoined.items():
            if mismatch := self._differing(name, name, value):
                return self._blamed(mismatch, "lowering changed this tensor")
        return None

    def _first(self, unit: Unit, wrong: Wrong) -> _Failure:
        write, misplaced = wrong.writes[0], wrong.misplaced[0]
        mask = int(write["mask"])
        lane = (mask & -mask).bit_length() - 1 if misplaced else wrong.differing[0].argmax()
        manner = f"wrote to {write['address']:#x} with the byte mask {mask:#x}" * bool(misplaced)
        command, source = int(wrong.command[0]), int(wrong.source[0] + lane)
        return self._located(unit, command, source, int(write["cycle"]), manner)

    def _missing(self) -> _Failure | None:
        for unit, ledger in self._ledgers.items():
            if ledger.written < ledger.starts[-1]:
                due = ledger.due(np.array([ledger.written]))
                return self._located(
                    unit, due.command[0], due.source[0], self._cycle, "had stopped writing"
                )
        return None

    def _located(self, unit: Unit, command: int, source: int, cycle: int, manner: str) -> _Failure:
        segment, index = self._ledgers[unit].commands[command]
        content = self._program.segments[segment].contents[index]
        assert content is not None
        byte = source - self._golden.spans[content.tensor].start
        written = self._golden.bytes.copy()
        return _Failure(unit, segment, index, cycle, content.tensor, byte, manner, written)

    def _explained(self, failure: _Failure, segment: Segment) -> Mismatch:
        golden, unit = self._golden.tensors[failure.tensor], failure.unit.name
        found = failure.written[self._golden.spans[failure.tensor]].view(golden.dtype)
        layer = segment.layers[segment.owners[failure.index]].name
        first = np.arange(golden.size) == failure.byte // golden.itemsize
        mismatch = self._mismatch(layer, failure.tensor, found.reshape(golden.shape), first)
        if failure.manner:
            mismatch["message"] = (
                f"layer {layer!r} is first wrong where {mismatch['coordinate']} of "
                f"{failure.tensor!r} was due: in cycle {failure.cycle:,}, {unit} {failure.manner}"
            )
        else:
            copied = (
                "" if failure.unit in (Unit.DRAIN, Unit.VECTOR) else f", copying {failure.tensor!r}"
            )
            mismatch["message"] += f". {unit} wrote it in cycle {failure.cycle:,}{copied}"
        mismatch["cycle"], mismatch["unit"] = failure.cycle, unit
        mismatch["command"] = describe(segment.commands[failure.index])
        flaw = audit(self._program, segment, self._golden, failure.index + _LOOK_AHEAD)
        return self._blamed(mismatch, flaw)

    def _differing(self, layer: str, tensor: str, found: Array) -> Mismatch | None:
        golden = self._golden.tensors[tensor]
        if (found.shape, found.dtype) != (golden.shape, golden.dtype):
            raise RuntimeError(
                f"the driver returned {tensor!r} as {found.dtype} {found.shape}, "
                f"not {golden.dtype} {golden.shape}"
            )
        wrong = _unequal(found, golden)
        return self._mismatch(layer, tensor, found, wrong) if wrong.any() else None

    def _mismatch(self, layer: str, tensor: str, found: Array, candidates: Array) -> Mismatch:
        """At the first of the `candidates`, a flag for each element."""
        golden = self._golden.tensors[tensor]
        candidates = candidates.reshape(golden.shape)
        if label := self._labels.get(tensor):
            found, golden = label.view(found), label.view(golden)
            candidates = candidates.transpose(label.axes)
        first = tuple(map(int, np.unravel_index(np.argmax(candidates), golden.shape)))
        count = int(_unequal(found, golden).sum())
        actual, expected = _number(found[first]), _number(golden[first])
        return Mismatch(
            layer=layer,
            tensor=tensor,
            coordinate=list(first),
            rtl=actual,
            golden=expected,
            wrong_elements=count,
            elements=golden.size,
            cycle=None,
            unit=None,
            command=None,
            blame="hardware",
            message=f"layer {layer!r} is first wrong at {list(first)}, where the RTL has {actual} "
            f"and the golden model has {expected}; {count:,} of its {golden.size:,} values differ",
        )

    @staticmethod
    def _blamed(mismatch: Mismatch, flaw: str) -> Mismatch:
        mismatch["blame"] = "compiler" if flaw else "hardware"
        reason = flaw or "the same commands give the right values in the command interpreter"
        mismatch["message"] += f". The {mismatch['blame']} is at fault: {reason}"
        return mismatch


def _unequal(found: Array, golden: Array) -> Array:
    """NaN equals NaN here."""
    return np.asarray((found != golden) & ((found == found) | (golden == golden)))


def _number(value: Array) -> float | str:
    """JSON has no infinity and no NaN."""
    number: float = value.item()
    return number if math.isfinite(number) else str(number)
