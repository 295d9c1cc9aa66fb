"""The change in each layer's cycles and energy between two runs."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from systolith.errors import InputError
from systolith.report import overview
from systolith.report.files import REPORT
from systolith.report.host import is_language_model, left_out
from systolith.report.schema import CAUSES, SCHEMA
from systolith.report.text import Row, significant, tabulate, wrap
from systolith_hw.config import Config
from systolith_model.errors import blame, require
from systolith_model.files import read_bytes

_SETTINGS = ("graph", "backend", "hardware", "memory", "stalls", "footprint")


@dataclass(frozen=True)
class Cost:
    cycles: int
    utilization: float
    causes: dict[str, int]
    microjoules: float | None
    """None in a report that has no estimate of energy."""


@dataclass(frozen=True)
class Run:
    """What is compared of a report. A layer's key is its name and its rank among namesakes."""

    origin: str
    """Where its cycles come from, in words."""
    omitted: str
    """What they leave out."""
    settings: dict[str, object]
    total: Cost
    kinds: dict[str, Cost]
    layers: dict[tuple[str, int], Cost]


_Pair = tuple[str, Cost | None, Cost | None]
"""A name, and its cost in each run that has it."""


def read_run(path: Path) -> Run:
    """`path` is a report, or the folder that holds one."""
    path = path / REPORT if path.is_dir() else path
    data = read_bytes(path)
    with blame(file=str(path)):
        try:
            report = json.loads(data)
            schema = report["schema"]
            require(schema == SCHEMA, f"its schema is {schema!r}; this version reads {SCHEMA}")
            run = _run(report)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise InputError("it is not a report of `systolith run`") from None
        require(run.total.cycles, "it has no cycles: they come from an RTL run or an estimate")
    return run


def slowdown(before: Run, after: Run) -> float:
    """By how many percent the total grew."""
    return 100 * (after.total.cycles - before.total.cycles) / before.total.cycles


def differences(before: Run, after: Run) -> list[str]:
    """The settings that both reports record, and in which they differ."""
    return [
        f"{name}: {value} in A, {after.settings[name]} in B"
        for name, value in before.settings.items()
        if after.settings.get(name, value) != value
    ]


def render(before: Run, after: Run, width: int) -> list[str]:
    def table(title: str, pairs: Iterable[_Pair], total: str = "") -> list[str]:
        rows = [_row(title, *pair) for pair in pairs]
        rows += [{}, _row(title, total, before.total, after.total)] if total else []
        optional = ("Util A", "Util B", "Change")
        return [*tabulate(rows, width, left=(title, "Mostly"), optional=optional), ""]

    keys = before.layers | after.layers
    layers = [(key[0], before.layers.get(key), after.layers.get(key)) for key in keys]
    lines = []
    if len(layers) > overview.MANY_LAYERS:
        kinds = [(x, before.kinds.get(x), after.kinds.get(x)) for x in before.kinds | after.kinds]
        lines.append("Cycles by kind of operator:")
        lines += table("Operator", _by_change(kinds), overview.sum_label(len(layers)))
        if changed := [pair for pair in _by_change(layers) if _change(*pair[1:])]:
            lines.append(f"The largest changes, of {len(changed):,} layers that changed:")
            lines += table("Layer", changed[: overview.SLOWEST])
    if len(layers) <= overview.MOST_ROWS:
        lines += table("Layer", layers, "Total")
    notes = [f"A's cycles leave out {before.omitted}.", f"B's cycles leave out {after.omitted}."]
    if before.total.microjoules or after.total.microjoules:
        notes.append("uJ: estimated microjoules, also without the host's.")
    return [*lines, *(line for note in notes for line in wrap(note, width))]


def _run(report: Any) -> Run:
    settings: dict[str, object] = {}
    for name in _SETTINGS:
        value = report.get(name, {})
        settings |= value if isinstance(value, dict) else {name: value}
    if "hardware" in report:  # One that does not record its bus had the default.
        settings |= {name: x for name, x in asdict(Config()).items() if name not in settings}
    prices = (report.get("energy") or {}).get("picojoules", {})
    settings |= {f"picojoules of {event}": price for event, price in prices.items()}
    seen: Counter[str] = Counter()
    layers, kinds, on_host = {}, defaultdict(list), []
    for layer in report["layers"]:
        if layer["placement"] == "accelerator":
            seen[name := str(layer["name"])] += 1
            layers[name, seen[name]] = cost = _cost(layer)
            kinds[overview.operator_label(layer)].append(cost)
        else:
            on_host.append(layer["macs"])
    origin = "counted by the RTL" if report["cycles_from"] == "rtl" else "estimated"
    if report["match"] is False:
        origin += ", in a run with a MISMATCH"
    moved = report.get("host", {}).get("bytes")
    macs, language = report["total"]["macs"], is_language_model(report)
    omitted = left_out(report["segments"], len(on_host), sum(on_host), moved, macs, language)
    summed = {label: _sum(costs) for label, costs in kinds.items()}
    return Run(origin, omitted, settings, _cost(report["total"]), summed, layers)


def _cost(work: Any) -> Cost:
    counts = [work["cycles"], *(work["causes"][cause] for cause in CAUSES)]
    microjoules = work.get("energy_microjoules")
    whole = all(type(number) is int and 0 <= number < 2**63 for number in counts)
    if not (whole and math.isfinite(work["utilization"]) and math.isfinite(microjoules or 0)):
        raise ValueError(work)
    causes = dict(zip(CAUSES, counts[1:], strict=True))
    return Cost(counts[0], work["utilization"], causes, microjoules)


def _sum(costs: Sequence[Cost]) -> Cost:
    cycles = sum(cost.cycles for cost in costs)
    return Cost(
        cycles,
        sum(cost.utilization * cost.cycles for cost in costs) / max(cycles, 1),
        {cause: sum(cost.causes[cause] for cost in costs) for cause in CAUSES},
        sum(cost.microjoules or 0 for cost in costs) or None,
    )


def _change(before: Cost | None, after: Cost | None) -> int:
    return (after.cycles if after else 0) - (before.cycles if before else 0)


def _by_change(pairs: Iterable[_Pair]) -> list[_Pair]:
    return sorted(pairs, key=lambda pair: -abs(_change(*pair[1:])))


def _row(title: str, name: str, before: Cost | None, after: Cost | None) -> Row:
    change, sides = _change(before, after), {"A": before, "B": after}
    percent = reason = ""
    if before and after and change:
        percent = f"{change / before.cycles:+.1%}" if before.cycles else ""
        reason = max(
            CAUSES, key=lambda cause: change * (after.causes[cause] - before.causes[cause])
        )
    elif not (before and after):
        reason = "only in A" if before else "only in B"
    return {
        title: name,
        **{side: f"{cost.cycles:,}" if cost else "-" for side, cost in sides.items()},
        "Change": f"{change:+,}" if change else "0",
        "%": percent,
        **{f"Util {side}": f"{x.utilization:.0%}" if x else "-" for side, x in sides.items()},
        **{
            f"uJ {side}": significant(x.microjoules) if x and x.microjoules else ""
            for side, x in sides.items()
        },
        "Mostly": reason,
    }
