"""Mutation testing: how many seeded faults in the RTL the regression's seeded tests catch."""

import time
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from systolith.cosim import cache
from systolith.errors import HardwareError
from systolith.progress import show_progress
from systolith.regress.cases import Case, Target, run_case
from systolith.regress.checks import DEFAULT_SEEDS, TESTS
from systolith.regress.configs import OBLONG
from systolith.regress.journal import open_journal
from systolith.regress.mutants import Mutant, changes_nothing, choose, mutated, possible
from systolith.regress.netlist import netlist
from systolith.regress.results import save
from systolith.regress.suite import Findings, Verdict
from systolith.sources import fingerprint
from systolith.workers import run_tasks

SCHEMA = 1
GOAL = 0.95
CONFIG = OBLONG
"""On the smallest array counters have a bit or two, and count the same up as down."""
JSON = "mutation.json"
SURVIVORS = Path(__file__).with_name("survivors.toml")
_ADVICE = f"If it can change a value or a status, add a test. If not, say why in {SURVIVORS}"


def mutate(
    count: int,
    seed: int,
    out: Path,
    *,
    only: Sequence[int] = (),
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Writes mutation.json into `out`, and gives its contents. `only` picks mutants by number."""
    start, lines = time.monotonic(), netlist(CONFIG)
    mutants = choose(lines, count, seed)
    numbers = [number for number in range(1, len(mutants) + 1) if not only or number in only]
    hunt = partial(first_failure, mutated(lines, mutants))
    with open_journal(out, [JSON], cache.key(fingerprint(), count, seed)) as journal:
        left = [number for number in (0, *numbers) if str(number) not in journal.findings]
        with (
            closing(run_tasks(hunt, left, workers=workers, scheduler=scheduler)) as finished,
            show_progress("Mutation", len(left), "mutants", enabled=True) as show,
        ):
            for done, (number, killer) in enumerate(finished, 1):
                if number == 0 and killer:
                    raise HardwareError(f"the design fails without a mutant, in {killer}")
                verdict = Verdict(killer or "", "failed" if killer else "passed")
                journal.record(str(number), Findings([verdict]))
                show(done)
        killers = {
            number: journal.findings[str(number)].verdicts[0].name or None for number in numbers
        }

    entries = [_entry(number, mutants[number - 1], killers[number]) for number in numbers]
    killed = sum(bool(entry["killed_by"]) for entry in entries)
    equivalent = sum(entry["equivalent"] for entry in entries)
    unexplained = sum(not entry["killed_by"] and not entry["reason"] for entry in entries)
    report = {
        "schema": SCHEMA,
        "success": not unexplained and killed >= max(1, GOAL * len(entries)),
        "seed": seed,
        "killed": killed,
        "equivalent": equivalent,
        "unexplained": unexplained,
        "left_out": sum(changes_nothing(lines, mutant) for mutant in possible(lines)),
        "seconds": round(time.monotonic() - start, 1),
        "mutants": entries,
    }
    save(out, JSON, report)
    return report


def first_failure(verilog: str, number: int) -> str | None:
    """Runs the default regression's cases for this array on Verilator, until one fails."""
    target = Target(CONFIG, verilog=verilog, plusargs=(f"+mutant={number}",))
    try:
        with target.bench() as bench:
            for case in _cases():
                if failure := run_case(bench, case, target.simulator)[1]:
                    return f"{target.name(case)}: {failure.splitlines()[0]}"
    except HardwareError as error:
        return f"the reset: {error}"
    return None


def describe(report: dict[str, Any]) -> Iterator[str]:
    """The lines for the terminal."""
    mutants = report["mutants"]
    for entry in mutants:
        if not entry["killed_by"]:
            yield f"SURVIVED {entry['number']}: {entry['mutant']}"
            yield f"  {entry['code']}"
            yield f"  in {entry['expression']}"
            yield f"  {entry['reason'] or _ADVICE}"
    files = Counter(entry["mutant"].partition(":")[0] for entry in mutants)
    yield (
        f"Killed {report['killed']} of {len(mutants)} mutants in {len(files)} files "
        f"({report['killed'] / max(1, len(mutants)):.1%}). Of the rest, {report['equivalent']} are "
        f"equivalent to the design, and {report['unexplained']} have no explanation."
    )
    timed = sum((entry["killed_by"] or "").startswith("streams.baseline") for entry in mutants)
    yield f"Of the kills, {timed} came only from the comparison with the recorded timing."
    yield f"Left out as equivalent: {report['left_out']} faults that change the sign of a 0."
    if not report["success"]:
        yield (
            f"The design passes its tests. It is the tests that fall short: they must kill "
            f"{GOAL:.0%} of the mutants, and each survivor needs a reason."
        )
    yield "PASSED" if report["success"] else "FAILED"


def explains(entry: dict[str, Any], mutant: Mutant) -> bool:
    """Whether an entry of survivors.toml is about this mutant."""

    def listed(key: str) -> list[str]:
        value = entry.get(key, "")
        return value if isinstance(value, list) else [value]

    return (
        entry["file"] == mutant.source.file
        and mutant.change in listed("change")
        and entry["code"] in mutant.source.text
        and mutant.module.endswith(entry.get("module", ""))
        and any(part in mutant.expression for part in listed("expression"))
    )


def _cases() -> list[Case]:
    """The tests take turns in proportion, so that a kill comes early. Then come the long ones,
    and last the baseline, so that its kills are those that no other test makes."""
    order = {
        Case(name, seed): (test.recorded, test.long, seed / count)
        for name, test in TESTS.items()
        for count in [max(1, round(DEFAULT_SEEDS * test.share))]
        for seed in range(count)
    }
    return sorted(order, key=order.__getitem__)


def _entry(number: int, mutant: Mutant, killer: str | None) -> dict[str, Any]:
    known = tomllib.loads(SURVIVORS.read_text(encoding="utf-8")).get("survivor", [])
    matches = (entry for entry in known if explains(entry, mutant))
    explanation: dict[str, Any] = {} if killer else next(matches, {})
    return {
        "number": number,
        "mutant": str(mutant),
        "code": mutant.source.text,
        "verilog": mutant.text.replace("{active}", "mutant").strip(),
        "expression": mutant.expression,
        "killed_by": killer,
        "equivalent": explanation.get("equivalent", False),
        "reason": explanation.get("reason"),
    }
