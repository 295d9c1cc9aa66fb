"""Runs all of a workload's batches on the RTL, and makes one outcome of theirs."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from systolith.driver.program import Program
from systolith.progress import Advance, show_progress
from systolith.report.schema import Checked
from systolith.runs.outcome import Outcome
from systolith.runs.rtl import Batch, choose_design, finish_waves, simulate
from systolith.runs.sequence import Steps
from systolith.runs.shares import simulate_apart
from systolith.runs.waves import choose_window
from systolith.runs.workload import Workload
from systolith.workers import Workers

_Runs = Callable[[Advance], Generator[Outcome, None, None]]


def run(
    workload: Workload,
    program: Program,
    batches: Sequence[Batch],
    waves: Path | None,
    workers: Workers,
) -> Outcome:
    """Checks every batch, or else every step of the workload. The cycles are the first one's."""
    options, steps = workload.options, workload.steps(batches)
    window = choose_window(options, program)
    verilog = choose_design(options, workload.hardware.config)
    if batches:
        runs = partial(simulate_apart, workload, verilog, program, list(steps), workers)
    else:
        runs = partial(simulate, workload, verilog, program, steps)
    watched = partial(runs, waves=waves, window=window)
    outcome = _follow(watched, program, steps, "Simulating", options.progress)
    if options.dump:
        unfused, mismatch = workload.compile(observe=True, fuse=False), outcome.mismatch
        first = workload.steps(batches[:1] or [workload.inputs])
        runs = partial(simulate, workload, verilog, unfused, first)
        dump = _follow(runs, unfused, first, "Saving every tensor", options.progress)
        if dump.mismatch and not mismatch:
            mismatch = dump.mismatch
            mismatch["message"] += " (in the second run, without fusion, that --dump makes)"
            mismatch.pop("waves", None)
        tensors = {**dump.tensors, **outcome.tensors}
        outcome = replace(outcome, tensors=tensors, match=mismatch is None, mismatch=mismatch)
    return replace(outcome, warnings=[*outcome.warnings, *finish_waves(waves)])


def _follow(runs: _Runs, program: Program, steps: Steps, title: str, progress: bool) -> Outcome:
    cycles = len(steps) * sum(segment.priced_cycles for segment in program.segments)
    first, values = None, 0
    with (
        show_progress(title, cycles, "cycles", enabled=progress) as show,
        closing(runs(show)) as outcomes,
    ):
        for number, last in enumerate(outcomes):
            steps.record(last.tensors)
            first, values = first or last, values + last.checked["values"]
            if last.mismatch and len(steps) > 1:
                last.mismatch["message"] += f" (in run {number} of the data, counted from 0)"
    assert first is not None
    return replace(
        last,
        tensors=first.tensors,
        outputs=steps.outputs,
        turns=first.turns,
        commands=first.commands,
        checked=Checked(layers=last.checked["layers"], values=values),
    )
