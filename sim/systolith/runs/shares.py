"""Divides independent batches into shares, each of which is simulated by one worker.

The shares depend on the work and never on the workers, so neither does any result.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from systolith import cosim
from systolith.driver.program import Program
from systolith.errors import HardwareError
from systolith.options import Options
from systolith.progress import Advance
from systolith.runs.outcome import Outcome
from systolith.runs.rtl import Batch, build_simulator, simulate
from systolith.runs.workload import Workload
from systolith.workers import Workers, run_in_order

_SHARE_CYCLES = {"verilator": 500_000, "icarus": 5_000}
"""Less than this is not worth the start of a simulator."""
_MOST_SHARES = 64
"""Each takes a copy of the graph and the program to its worker."""
_ONLY_APART = "only in a simulation that starts at run {}, from which its cycles count"


def simulate_apart(
    workload: Workload,
    verilog: cosim.Design,
    program: Program,
    batches: Sequence[Batch],
    workers: Workers,
    show: Advance,
    waves: Path | None = None,
    window: cosim.WaveSpan | None = None,
) -> Generator[Outcome, None, None]:
    """Gives what `simulate` gives, for batches that do not depend on each other."""
    options, spans = workload.options, _divide(workload.options, program, len(batches))
    if len(spans) == 1 and workers.scheduler is None:
        yield from simulate(workload, verilog, program, batches, show, waves, window)
        return
    if workers.scheduler is None:
        build_simulator(options, verilog)
    portable = replace(workload, options=Options(backend=options.backend), savable=None)
    work = partial(_run_share, portable, verilog, program)
    done, cycles, seconds = 0, 0, 0.0
    with closing(run_in_order(work, [batches[span] for span in spans], workers)) as shares:
        for span, share in zip(spans, shares, strict=False):
            if isinstance(share, str) or share[-1].mismatch:
                break
            for outcome in share:
                yield replace(
                    outcome,
                    program=program,
                    simulated_cycles=cycles + outcome.simulated_cycles,
                    simulated_seconds=seconds + outcome.simulated_seconds,
                )
            cycles += outcome.simulated_cycles
            seconds += outcome.simulated_seconds
            done = span.stop
            show(cycles)
        else:
            return

    if done:
        # Waves come from one simulation of all batches, so a fault's cycle must be that one's.
        again = simulate(workload, verilog, program, batches[: span.stop], show)
        repeated = [x for number, x in enumerate(again) if number >= done or x.mismatch]
        if repeated[-1].mismatch:
            yield from repeated
            return
    note = f". This happens {_ONLY_APART.format(done)}" * bool(done)
    if isinstance(share, str):
        raise HardwareError(f"{share}{note}")
    if done and (mismatch := share[-1].mismatch):
        mismatch["message"] += note
        mismatch.pop("waves", None)
    yield from (replace(outcome, program=program) for outcome in share)


def _divide(options: Options, program: Program, batches: int) -> list[slice]:
    """Waves, and the pattern of the stalls, go on from each batch to the next."""
    least = _SHARE_CYCLES[options.backend]
    # However small a batch is, the host takes a while to start and to check it.
    cycles = batches * (sum(segment.priced_cycles for segment in program.segments) + least // 100)
    whole = options.waves or options.stalls is not None
    count = 1 if whole else max(1, min(batches, cycles // least, _MOST_SHARES))
    return [slice(*ends) for ends in pairwise(batches * n // count for n in range(count + 1))]


def _run_share(
    workload: Workload, verilog: cosim.Design, program: Program, batches: Sequence[Batch]
) -> list[Outcome] | str:
    """The outcomes, or how the RTL misbehaved."""
    try:
        return [replace(x, program=None) for x in simulate(workload, verilog, program, batches)]
    except HardwareError as error:
        return str(error)
