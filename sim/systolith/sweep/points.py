"""Estimates every point of a sweep, and runs the chosen ones on the RTL."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, TypeVar

from systolith import driver
from systolith.options import Options
from systolith.progress import show_progress
from systolith.report.build import build_report
from systolith.report.energy import choose_prices, microjoules
from systolith.report.schema import Energy, Footprint, Host, Work
from systolith.runs.hardware import Hardware
from systolith.runs.load import load_with_inputs
from systolith.runs.outcome import Outcome
from systolith.runs.workload import Workload, prepare
from systolith.sweep.area import estimate_area
from systolith.sweep.schema import SCHEMA, Confirmation, Point, Sweep, mark_fronts
from systolith.sweep.space import Design, Space, describe
from systolith.workers import ONE_PROCESS, Workers, run_tasks
from systolith_model.errors import InputError, blame, require

_Result = TypeVar("_Result")


class _Task(NamedTuple):
    number: int
    workload: Workload


class _Estimate(NamedTuple):
    """The part of a report that a point needs, which is all that a worker sends back."""

    total: Work
    segments: int
    host: Host
    footprint: Footprint


def explore(
    graph: Path, options: Options, space: Space, *, confirm: str | None, workers: Workers
) -> Sweep:
    """`confirm` is "front", "all", or the numbers of some points."""
    chosen = _chooser(confirm, len(space.designs))
    prices = [choose_prices(Hardware(*design[:2]), options.energy) for design in space.designs]
    workloads = _workloads(graph, options, space.designs)
    tasks = [_Task(number, _portable(workload)) for number, workload in workloads.items()]
    estimates = {
        task.number: result
        for task, result in _run("Estimating", _estimate, tasks, options, workers)
    }
    points, refusals = [], []
    for number, design in enumerate(space.designs, 1):
        if isinstance(result := estimates[number], _Estimate):
            points.append(_point(number, design, result, prices[number - 1]))
        else:
            refusals.append(f"point {number} ({describe(asdict(design.config))}): {result}")
    with blame(file=str(graph)):
        require(points, refusals[0] if refusals else "")
        require(
            all(point["cycles"] for point in points),
            "no layer of it runs on the accelerator, so there is nothing to size",
        )
    mark_fronts(points)

    by_number = {point["number"]: point for point in points}
    simulations = [_Task(n, workloads[n]) for n, point in by_number.items() if chosen(point)]
    for simulation, confirmation in _run("Simulating", _simulate, simulations, options, workers):
        by_number[simulation.number]["rtl"] = confirmation
    warnings = [warning for workload in workloads.values() for warning in workload.warnings]
    return Sweep(
        schema=SCHEMA,
        graph=workloads[1].source.name,
        clock_mhz=options.clock,
        assumptions=list(
            dict.fromkeys(text for workload in workloads.values() for text in workload.assumptions)
        ),
        warnings=list(dict.fromkeys([*warnings, *space.skipped, *refusals])),
        points=points,
    )


def _chooser(confirm: str | None, count: int) -> Callable[[Point], bool]:
    if confirm in ("front", "all"):
        return lambda point: confirm == "all" or point["front"]
    words = [] if confirm is None else [word.strip() for word in confirm.split(",")]
    require(
        all(re.fullmatch("[0-9]{1,9}", word) and 1 <= int(word) <= count for word in words),
        f"--confirm takes front, all, or numbers of points from 1 to {count}, not {confirm!r}",
    )
    return lambda point: point["number"] in map(int, words)


def _workloads(path: Path, options: Options, designs: Sequence[Design]) -> dict[int, Workload]:
    """The workload that `systolith run` would make for each point, by its number."""
    source, values, assumptions = load_with_inputs(path, options)

    @cache
    def quantized(bits: str | None, hardware: Hardware) -> Workload:
        budget = options.error_budget if bits == "auto" else None
        own = replace(options, weight_bits=bits, error_budget=budget, progress=False)
        with blame(file=str(path)):
            return prepare(source, values, assumptions, own, hardware)

    workloads, first = {}, Hardware(*designs[0][:2])
    for number, (config, memory, bits) in enumerate(designs, 1):
        # Only the choice of a width for each layer depends on the hardware.
        hardware = Hardware(config, memory)
        workload = quantized(bits, hardware if bits == "auto" else first)
        workloads[number] = replace(workload, hardware=hardware)
    return workloads


def _run(
    title: str,
    function: Callable[[_Task], _Result],
    tasks: Sequence[_Task],
    options: Options,
    workers: Workers,
) -> Iterator[tuple[_Task, _Result]]:
    if not tasks:
        return
    results = run_tasks(function, tasks, workers=workers.jobs, scheduler=workers.scheduler)
    with (
        closing(results),
        show_progress(title, len(tasks), "points", enabled=options.progress) as show,
    ):
        for done, pair in enumerate(results, 1):
            show(done)
            yield pair


def _portable(workload: Workload) -> Workload:
    """For an estimate on a worker, which needs one graph and sees none of this machine's files."""
    options = Options(backend="estimate", clock=workload.options.clock)
    graph = workload.graph
    return replace(workload, options=options, source=graph, quantized=graph, sequence=[{}])


def _estimate(task: _Task) -> _Estimate | str:
    """Or why the graph cannot run on this hardware."""
    try:
        program = task.workload.compile()
    except InputError as error:
        return str(error)
    turns = driver.estimate_turns(program, task.workload.hardware.memory)
    report = build_report(task.workload, Outcome({}, program, turns), {})
    return _Estimate(report["total"], report["segments"], report["host"], report["footprint"])


def _simulate(task: _Task) -> Confirmation:
    from systolith.runs import batches

    workload = task.workload
    outcome = batches.run(workload, workload.compile(), [workload.inputs], None, ONE_PROCESS)
    return Confirmation(
        backend=workload.options.backend,
        cycles=sum(layer.cycles for layer in outcome.counters),
        match=outcome.mismatch is None,
        mismatch=outcome.mismatch["message"] if outcome.mismatch else None,
    )


def _point(number: int, design: Design, estimate: _Estimate, prices: Energy) -> Point:
    area, total = estimate_area(design.config), estimate.total
    return Point(
        number=number,
        hardware=asdict(design.config),
        memory=str(design.memory),
        weight_bits=design.weight_bits,
        cycles=total["cycles"],
        milliseconds=total.get("milliseconds"),
        energy_microjoules=microjoules(total["events"], prices),
        energy=prices,
        macs=total["macs"],
        segments=estimate.segments,
        host=estimate.host,
        footprint=estimate.footprint,
        luts=area.luts,
        dsps=area.dsps,
        block_rams=area.block_rams,
        area=round(fmean(area.shares), 4),
        fits=max(area.shares) <= 1,
        front=False,
        rtl=None,
    )
