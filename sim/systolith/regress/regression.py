"""Runs the suites, and judges their findings against the test plan and the coverage goals."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from systolith.cosim import cache
from systolith.errors import HardwareError
from systolith.progress import show_progress
from systolith.regress import coverage, plan, results
from systolith.regress.bins import BINS
from systolith.regress.journal import open_journal
from systolith.regress.pytest_suite import CHECKOUT
from systolith.regress.suite import Findings, Settings, Task, Verdict
from systolith.regress.suites import SUITES
from systolith.regress.suites.seeded import smallest
from systolith.sources import digest, fingerprint, require_sources
from systolith.workers import run_tasks


def regress(
    settings: Settings,
    suites: Sequence[str],
    out: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Writes the results into `out`, and gives the contents of regress.json."""
    start, sources = time.monotonic(), fingerprint()
    verdicts: dict[str, list[Verdict]] = {}
    tasks: dict[str, list[Task]] = {}
    for name in suites:
        reason = SUITES[name].missing()
        verdicts[name] = [Verdict(name, "skipped", message=reason)] if reason else []
        made = () if reason else SUITES[name].tasks(settings)
        tasks[name] = [Task(f"{name} {task.name}", task.run) for task in made]

    design = settings.verilog
    identity = cache.key(sources, digest(CHECKOUT / "tests"), settings, design and design.text)
    names = [results.JSON, results.JUNIT, *[results.HOLES] * settings.coverage]
    with open_journal(out, names, identity) as journal:
        every = [task for own in tasks.values() for task in own]
        left = [task for task in every if task.name not in journal.findings]
        if resumed := len(every) - len(left):
            cache.announce(f"Resuming: {resumed} of {len(every)} tasks are done")
        run = partial(_run, sources if scheduler else None)
        with (
            closing(run_tasks(run, left, workers=workers, scheduler=scheduler)) as finished,
            show_progress("Regression", len(left), "tasks", enabled=True) as show,
        ):
            for done, (task, findings) in enumerate(finished, 1):
                journal.record(task.name, findings)
                show(done)

        bins, points, cycles = Counter[str](), 0, 0
        for name, own in tasks.items():
            for findings in (journal.findings[task.name] for task in own):
                verdicts[name] += findings.verdicts
                bins.update(findings.bins)
                points, cycles = points | int(findings.points, 16), cycles + findings.cycles
        summary: dict[str, Any] = {
            "settings": asdict(settings) | {"verilog": design.files if design else ()},
            "simulated_cycles": cycles,
            "resumed_jobs": resumed,
            "bins": {name: bins[name] for name in BINS},
            "plan": plan.outcome([v for own in verdicts.values() for v in own], bins),
            "coverage": None,
        }
        files = {}
        if settings.coverage:
            summary["coverage"], holes = coverage.summarize(smallest(settings), points)
            files[results.HOLES] = "".join(f"{hole}\n" for hole in holes)
            verdicts["goals"] = _goals(summary)
        summary["seconds"] = round(time.monotonic() - start, 1)
        return results.publish(out, verdicts, summary, files)


def _run(sources: str | None, task: Task) -> Findings:
    if sources:
        require_sources(sources)
    try:
        return task.run()
    except HardwareError as error:  # The design is so broken that it does not come out of reset.
        return Findings([Verdict(task.name, "failed", message=str(error))])


def _goals(summary: dict[str, Any]) -> list[Verdict]:
    empty = [name for name, hits in summary["bins"].items() if not hits]
    problems = {
        "plan": "; ".join(plan.problems()),
        "bins": empty and f"never reached: {', '.join(empty)}",
        **{
            kind: found["fraction"] < found["goal"]
            and f"{found['fraction']:.1%} is below {found['goal']:.0%}; see {results.HOLES}"
            for kind, found in summary["coverage"].items()
        },
    }
    return [
        Verdict(f"goals.{name}", "failed" if problem else "passed", message=problem or "")
        for name, problem in problems.items()
    ]
