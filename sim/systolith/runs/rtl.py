"""Runs a workload on the RTL, and checks every layer in that same run."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from systolith import cosim, driver
from systolith.check import Checker, Golden
from systolith.check.responses import hasty_store
from systolith.cosim import build
from systolith.cosim.waves import write_layout
from systolith.driver.program import Program
from systolith.errors import HardwareError
from systolith.options import Options
from systolith.progress import Advance
from systolith.report import timeline
from systolith.report.schema import Checked
from systolith.runs.outcome import Outcome
from systolith.runs.own_design import check_configuration, load_design
from systolith.runs.waves import option_round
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


def choose_design(options: Options, config: Config) -> cosim.Design:
    files = options.verilog_files
    return load_design(files, config, options.backend) if files else cosim.Design.of(design(config))


def build_simulator(options: Options, verilog: cosim.Design) -> None:
    """Into the cache, where the workers of this machine then find it."""
    make = build.build_verilator if options.backend == "verilator" else build.build_icarus
    make(cosim.find_tool(options.backend), verilog, waves=options.waves)


def finish_waves(waves: Path | None) -> list[str]:
    """Adds their layout, once the simulation has ended. Gives a warning if there are none."""
    if waves and not waves.exists():
        return ["there are no waves: the run ends before the cycles that were asked for"]
    if waves:
        write_layout(waves)
    return []


def simulate(
    workload: Workload,
    verilog: cosim.Design,
    program: Program,
    batches: Iterable[Batch],
    show: Advance = lambda cycles: None,
    waves: Path | None = None,
    window: cosim.WaveSpan | None = None,
) -> Generator[Outcome, None, None]:
    """Runs the batches in one simulation, until one is wrong. `show` is told the cycles so far."""
    with open_bench(workload, verilog, program.memory_bytes, waves, window) as bench:
        for batch in batches:
            golden = Golden(workload.quantized, workload.graph, program, batch)
            yield (
                outcome := bench.run(program, golden, batch, lambda _: show(bench.device.cycles))
            )
            if outcome.mismatch:
                break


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
