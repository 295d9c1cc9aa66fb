"""Deals the seeded tests out into tasks, each of which is one simulator process."""

from collections.abc import Iterator
from functools import partial

from systolith.regress.cases import Case, Target, run_cases
from systolith.regress.checks import TESTS, baseline
from systolith.regress.configs import name_of
from systolith.regress.suite import Settings, Suite, Task
from systolith_hw.config import Config

_CASES_PER_JOB = 50
_ICARUS_SHARE = 1 / 50
"""Beside Verilator, which is several hundred times as fast."""
_ICARUS_BANK_BYTES = 4096
"""A stream fills and stores both banks, which takes Icarus too long if they are larger."""
_TOO_SLOW = {
    *(f"streams.{name}" for name in ("rate", "blame", "slow_memory", "fair_reads")),
    *(f"streams.crowded_{name}" for name in ("marks", "drains")),
    *(f"streams.vector_{name}" for name in ("arithmetic", "reductions", "loops", "crowded")),
    "faults.vector_abort",
}
"""For Icarus: each takes many thousands of cycles."""


def seeded_suite(name: str) -> Suite:
    return Suite(tasks=partial(_tasks, name))


def smallest(settings: Settings) -> Config:
    return min(settings.configs, key=lambda config: config.rows * config.columns)


def _tasks(suite: str, settings: Settings) -> Iterator[Task]:
    for simulator in settings.simulators:
        for config in settings.configs:
            target = Target(config, simulator, settings.verilog)
            first_choice = simulator == "verilator" and config == smallest(settings)
            cases = list(_cases(suite, settings, target, long=first_choice))
            measure = settings.coverage and first_choice
            for first in range(0, len(cases), _CASES_PER_JOB):
                run = partial(run_cases, target, cases[first:][:_CASES_PER_JOB], measure=measure)
                yield Task(f"{name_of(config)} {simulator} {first}", run)


def _cases(suite: str, settings: Settings, target: Target, *, long: bool) -> Iterator[Case]:
    seeds: float = settings.seeds
    slow = target.simulator == "icarus"
    if slow and len(settings.simulators) > 1:
        seeds *= _ICARUS_SHARE
    if slow and suite in ("streams", "faults") and target.config.bank_bytes > _ICARUS_BANK_BYTES:
        return
    for name, test in TESTS.items():
        count = round(seeds * test.share)
        if test.long:
            count = count if long else 0
        elif test.recorded:
            count = 0 if slow or settings.verilog or target.config != baseline.CONFIG else count
        elif slow and name in _TOO_SLOW:
            count = 0
        elif not slow or long or target.config == smallest(settings):
            count = max(1, count)
        if name.partition(".")[0] == suite and name in (settings.tests or TESTS):
            yield from (Case(name, settings.seed + number) for number in range(count))
