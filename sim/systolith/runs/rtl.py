"""Runs a workload on the RTL, and checks every layer in that same run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from systolith import cosim, driver
from systolith.check import Checker, Golden
from systolith.check.responses import hasty_store
from systolith.cosim.waves import write_layout
from systolith.driver.program import Program
from systolith.errors import HardwareError
from systolith.progress import Advance, show_progress
from systolith.report import timeline
from systolith.report.schema import Checked
from systolith.runs.outcome import Outcome
from systolith.runs.own_design import check_configuration, load_design
from systolith.runs.sequence import Steps
from systolith.runs.waves import choose_window, option_round
from systolith.runs.workload import Workload
from systolith_hw.config import Config
from systolith_hw.isa import Unit
from systolith_model.graph import Array

Batch = Mapping[str, Array]

_PATIENCE = {"verilator": 50_000, "icarus": 2_000}
"""A design that does nothing for this long, besides waiting for memory or for a full result queue
to drain, has hung."""
_OVERRUN = 100
"""So has one that takes this many times its cycles. Random stalls cost far less."""
_ONLY_STORES = "the design has no retire_* ports, so only what it stores is compared"


def design(config: Config) -> str:
    """The Verilog that is simulated. Tests replace this function to put a fault in it."""
    return cosim.generate_verilog(config)


def choose_design(workload: Workload) -> cosim.Design:
    options, config = workload.options, workload.hardware.config
    files = options.verilog_files
    return load_design(files, config, options.backend) if files else cosim.Design.of(design(config))


def run(
    workload: Workload, program: Program, batches: Sequence[Batch], waves: Path | None
) -> Outcome:
    """Checks every batch, or else every step of the workload. The cycles are the first one's."""
    window, verilog = choose_window(workload.options, program), choose_design(workload)
    steps = workload.steps(batches)
    outcome = _simulate(workload, verilog, program, steps, "Simulating", waves, window)
    if workload.options.dump:
        unfused, mismatch = workload.compile(observe=True, fuse=False), outcome.mismatch
        first = workload.steps(batches[:1] or [workload.inputs])
        dump = _simulate(workload, verilog, unfused, first, "Saving every tensor")
        if dump.mismatch and not mismatch:
            mismatch = dump.mismatch
            mismatch["message"] += " (in the second run, without fusion, that --dump makes)"
            mismatch.pop("waves", None)
        tensors = {**dump.tensors, **outcome.tensors}
        outcome = replace(outcome, tensors=tensors, match=mismatch is None, mismatch=mismatch)
    return replace(outcome, warnings=[*outcome.warnings, *finish_waves(waves)])


def finish_waves(waves: Path | None) -> list[str]:
    """Adds their layout, once the simulation has ended. Gives a warning if there are none."""
    if waves and not waves.exists():
        return ["there are no waves: the run ends before the cycles that were asked for"]
    if waves:
        write_layout(waves)
    return []


def _simulate(
    workload: Workload,
    verilog: cosim.Design,
    program: Program,
    steps: Steps,
    title: str,
    waves: Path | None = None,
    window: cosim.WaveSpan | None = None,
) -> Outcome:
    """Stops at the first batch that is wrong."""
    cycles = len(steps) * sum(segment.priced_cycles for segment in program.segments)
    first, values = None, 0
    with (
        open_bench(workload, verilog, program.memory_bytes, waves, window) as bench,
        show_progress(title, cycles, "cycles", enabled=workload.options.progress) as show,
    ):
        for number, batch in enumerate(steps):
            golden = Golden(workload.quantized, workload.graph, program, batch)
            last = bench.run(program, golden, batch, lambda _: show(bench.device.cycles))
            steps.record(last.tensors)
            first, values = first or last, values + last.checked["values"]
            if last.mismatch:
                if len(steps) > 1:
                    last.mismatch["message"] += f" (in run {number} of the data, counted from 0)"
                break
    assert first is not None
    return replace(
        last,
        tensors=first.tensors,
        outputs=steps.outputs,
        turns=first.turns,
        commands=first.commands,
        checked=Checked(layers=last.checked["layers"], values=values),
    )


class Bench:
    """A simulation in which programs run one after the other, and each is checked as it runs."""

    def __init__(self, workload: Workload, verilog: cosim.Design, device: cosim.Simulation) -> None:
        self._workload, self._verilog, self.device = workload, verilog, device
        config, self._memory = workload.hardware
        draining = config.result_depth(int8=True) * max(8, config.columns)
        self._patience = _PATIENCE[workload.options.backend] + 4 * self._memory.latency + draining

    def run(
        self,
        program: Program,
        golden: Golden,
        inputs: Batch,
        show: Advance,
        update: Program | None = None,
    ) -> Outcome:
        """`show` is told the run's cycles so far. If the device holds most of the program already,
        `update` is what the host runs in its place."""
        device, verilog, start = self.device, self._verilog, self.device.job_cycles
        checker = Checker(program, golden, self._workload.source.labels, writers=device.writers)
        cycles = sum(segment.priced_cycles for segment in program.segments)

        def follow(_: int = 0) -> None:
            checker.follow(device.take_writes())
            show(spent := device.job_cycles - start)
            if spent > _OVERRUN * cycles + self._patience:
                raise HardwareError(
                    f"the accelerator is still at work after {spent:,} cycles, "
                    f"where about {cycles:,} were expected"
                )

        execution = driver.run_program(update or program, device, inputs, follow, self._patience)
        follow()
        compared, mismatch = checker.compared().values(), checker.finish(execution.tensors)
        if mismatch and mismatch["cycle"] is not None:
            mismatch["waves"] = option_round(mismatch["cycle"])
        turns = iter(execution.turns)
        segment_cycles = [
            sum(turn.cycles for turn in islice(turns, len(segment.turns)))
            for segment in program.segments
        ]
        spans = timeline.from_events(device.events, segment_cycles)
        device.events.clear()
        stores = [(start + first, start + last) for first, last in spans[Unit.STORE]]
        hasty = hasty_store(program, checker.last_beats, stores, self._memory)
        if hasty and not mismatch:
            cycle, cause = hasty
            raise _LocatedError(f"{cause}\nFor waves round that cycle, add {option_round(cycle)}")
        return Outcome(
            tensors=execution.tensors,
            program=program,
            turns=execution.turns,
            match=mismatch is None,
            mismatch=mismatch,
            checked=Checked(layers=sum(map(bool, compared)), values=sum(compared)),
            commands=spans,
            simulated_cycles=device.cycles,
            simulated_seconds=device.seconds,
            assumptions=[f"the RTL is that of {', '.join(verilog.files)}"] if verilog.files else [],
            warnings=[] if verilog.retires else [_ONLY_STORES],
        )


class _LocatedError(HardwareError):
    """Its message says which waves to look at."""


@contextmanager
def open_bench(
    workload: Workload,
    verilog: cosim.Design,
    size: int,
    waves: Path | None,
    window: cosim.WaveSpan | None,
) -> Iterator[Bench]:
    options, (config, memory) = workload.options, workload.hardware
    with cosim.simulate(
        verilog,
        options.backend,
        size=size,
        memory=memory,
        stalls=options.stalls,
        waves=waves,
        window=window,
        events=True,
        writes=config.bank_width,
    ) as device:
        try:
            if verilog.files:
                check_configuration(device, verilog, config)
            yield Bench(workload, verilog, device)
        except HardwareError as error:
            if not isinstance(error, _LocatedError):
                advice = f"For waves of the last cycles, add {option_round(device.job_cycles)}"
                error.args = (f"{error}\n{advice}",)
            raise
