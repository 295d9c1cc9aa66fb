"""Runs many seeded cases in one simulator, and shrinks and replays one that fails."""

import itertools
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from systolith import cosim
from systolith.driver.disassembler import listing
from systolith.errors import HardwareError, InputError, ToolError
from systolith.regress import bins, coverage
from systolith.regress.bench import Bench, TooLong
from systolith.regress.checks import TESTS
from systolith.regress.configs import name_of
from systolith.regress.dice import Dice, Script, shrink
from systolith.regress.replays import Replay, Step
from systolith.regress.suite import Findings, Verdict
from systolith_hw.config import Config

_MOST_WORK = {"verilator": 10_000_000, "icarus": 4000}
"""Roughly, the cycles of one job."""
_SHRINK_ATTEMPTS = {"verilator": 600, "icarus": 60}
_DRAWS = 500


class Case(NamedTuple):
    test: str
    seed: int

    @property
    def variant(self) -> str:
        variants = list(TESTS[self.test].variants)
        return variants[self.seed % len(variants)]


@dataclass(frozen=True)
class Target:
    """What is simulated. `verilog`, if given, stands in for the design that `config` gives."""

    config: Config
    simulator: str = "verilator"
    verilog: cosim.Design | str | None = None
    plusargs: tuple[str, ...] = ()

    @contextmanager
    def bench(self, most_work: int | None = None, **options: Any) -> Iterator[Bench]:
        design = self.verilog or self.config
        with cosim.simulate(
            design,
            self.simulator,
            plusargs=self.plusargs,
            events=True,
            writes=self.config.bank_width,
            **options,
        ) as simulation:
            yield Bench(simulation, self.config, most_work or _MOST_WORK[self.simulator])

    def saved(self, steps: list[Step], message: str) -> Replay:
        files = self.verilog.files if isinstance(self.verilog, cosim.Design) else ()
        paths = tuple(str(Path(file).absolute()) for file in files)
        return Replay(self.config, self.simulator, steps, message, paths)

    def name(self, case: Case) -> str:
        parts = (case.variant, name_of(self.config), self.simulator, f"seed {case.seed}")
        return f"{case.test}[{', '.join(filter(None, parts))}]"


def run_cases(target: Target, cases: Sequence[Case], *, measure: bool = False) -> Findings:
    """Stops at the first failure, and shrinks it. With `measure`, also gathers code coverage."""
    findings, steps, failure = Findings(), list[Step](), None
    with tempfile.TemporaryDirectory(prefix="systolith-") as folder:
        counts = Path(folder, "coverage.dat") if measure else None
        probed = (
            Target(target.config, verilog=coverage.probed(target.config)) if measure else target
        )
        with probed.bench(coverage=counts) as bench:
            for case in cases:
                start = time.perf_counter()
                step, failure = run_case(bench, case, target.simulator)
                steps.append(step)
                if failure:
                    break
                seconds = time.perf_counter() - start
                findings.verdicts.append(Verdict(target.name(case), "passed", seconds))
        found = bench.bins + bins.sample(bench)
        if counts:
            findings.points, probes = coverage.read(target.config, counts)
            found.update(probes)
    findings.bins, findings.cycles = dict(found), bench.simulation.cycles
    if failure:
        failed, *rest = map(target.name, cases[len(steps) - 1 :])
        replay = _reduce(target, steps, failure)
        findings.verdicts.append(Verdict(failed, "failed", 0, replay.message, replay.as_json()))
        findings.verdicts += [Verdict(name, "skipped", 0, f"{failed} failed") for name in rest]
    return findings


def run_case(bench: Bench, case: Case, simulator: str) -> tuple[Step, str | None]:
    """What was drawn, and why it failed if it did."""
    salt = crc32(f"{case.test} {name_of(bench.config)} {simulator}".encode())
    for draw in range(_DRAWS):
        dice = Dice(np.random.default_rng([case.seed, salt, draw]))
        try:
            return Step(case.test, case.variant, dice.script), _attempt(
                bench, case.test, case.variant, dice
            )
        except TooLong:
            continue
    raise ToolError(f"no case of {case.test} is short enough for {simulator}")


def run_steps(bench: Bench, steps: Sequence[Step]) -> str | None:
    """The first failure."""
    failures = (_attempt(bench, test, variant, Dice(script)) for test, variant, script in steps)
    return next(filter(None, failures), None)


def _attempt(bench: Bench, test: str, variant: str, dice: Dice) -> str | None:
    bench.summary, bench.commands = "", ()
    try:
        TESTS[test].variants[variant](bench, dice)
    except (TooLong, ToolError, OSError):
        raise
    except Exception as error:
        # Whatever else the driver raises on a legal case is a bug in it.
        cause = str(error) if isinstance(error, HardwareError) else traceback.format_exc().strip()
        bench.simulation.reset()
        return f"{cause}\nThe case: {bench.summary}"
    return None


def _reduce(target: Target, steps: list[Step], failure: str) -> Replay:
    """The least that still fails in a fresh simulator, whose buffers hold nothing stale."""
    test, variant, script = steps[-1]
    with target.bench() as bench:

        def fails(dice: Dice) -> bool:
            try:
                return _attempt(bench, test, variant, dice) is not None
            except TooLong:
                return False

        scripts: list[Script] = [shrink(script, fails, _SHRINK_ATTEMPTS[target.simulator]), script]
    alone = ([Step(test, variant, script)] for script in scripts)
    for candidate in itertools.chain(alone, [steps[-2:]]):
        with target.bench() as bench:
            if message := run_steps(bench, candidate):
                return target.saved(candidate, message)
    return target.saved(steps, failure)


def replay(
    steps: Sequence[Step], target: Target, waves: Path, window: cosim.WaveSpan
) -> tuple[list[str], str | None]:
    """The last job's commands, a line for each, and the failure if there still is one."""
    # The case may have been drawn for a faster simulator than this.
    with target.bench(max(_MOST_WORK.values()), waves=waves, window=window) as bench:
        try:
            failure = run_steps(bench, steps)
        except TooLong:
            raise InputError("the case is too long to simulate") from None
    return [line for command in bench.commands for line in listing(command)], failure
