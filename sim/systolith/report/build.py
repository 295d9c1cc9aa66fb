"""Makes the report of a run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple
from typing import Any

from systolith import driver
from systolith.driver.outline import summarize_node
from systolith.driver.program import Counters, LayerSummary, Program
from systolith.report.energy import choose_prices, microjoules
from systolith.report.events import EVENTS, count_events
from systolith.report.host import host_work
from systolith.report.limits import limit
from systolith.report.schema import CAUSES, SCHEMA, Energy, Footprint, Layer, Report, Work
from systolith.runs.outcome import Outcome
from systolith.runs.workload import Workload
from systolith_model.graph import Graph
from systolith_model.quantize.measure import EXACT

LARGE_ERROR_DB = 10


def build_report(workload: Workload, outcome: Outcome, errors: Mapping[str, float]) -> Report:
    """`errors` are signal-to-noise ratios by tensor."""
    options, (config, memory) = workload.options, workload.hardware
    layers = list(_layers(workload, outcome))
    for layer in layers:
        if errors.get(layer["output"], EXACT) < EXACT:
            layer["snr_db"] = errors[layer["output"]]
        if layer["cycles"]:
            layer["limit"] = limit(layer, memory, config.bus_bits)
    counters = sum(outcome.counters, Counters())
    macs = sum(layer["macs"] for layer in layers), sum(layer["executed_macs"] for layer in layers)
    ideal = sum(layer["utilization"] * layer["cycles"] for layer in layers)
    total = _work(workload, *macs, ideal, counters)
    if options.clock and counters.cycles:
        total["inferences_per_second"] = 1e6 * options.clock / counters.cycles
    program, energy = outcome.program, None
    if program:
        energy = choose_prices(workload.hardware, options.energy)
        _add_energy(program, energy, layers, total)
    return Report(
        schema=SCHEMA,
        graph=workload.source.name,
        backend=options.backend,
        match=outcome.match,
        mismatch=outcome.mismatch,
        checked=outcome.checked,
        assumptions=list(dict.fromkeys(workload.assumptions)),
        warnings=[*workload.warnings, *_large_errors(workload, layers, errors)],
        hardware=asdict(config),
        memory=asdict(memory),
        stalls=None if outcome.match is None else options.stalls,
        clock_mhz=options.clock,
        cycles_from="rtl" if outcome.match is not None else "estimate" if outcome.program else None,
        segments=len(outcome.program.segments) if outcome.program else 0,
        total=total,
        host=host_work(workload.graph, layers),
        footprint=Footprint(
            memory_bytes=program.memory_bytes if program else None,
            storage_bytes=config.storage_bytes,
        ),
        energy=energy,
        layers=layers,
        inputs=[describe_tensor(workload.source, name) for name in workload.source.inputs],
        outputs=[
            {
                "key": f"output_{index}",
                **describe_tensor(workload.source, name),
                "snr_db": errors.get(name),
            }
            for index, name in enumerate(workload.source.outputs)
        ],
        simulation={"cycles": outcome.simulated_cycles, "seconds": outcome.simulated_seconds},
    )


def describe_tensor(graph: Graph, name: str) -> dict[str, Any]:
    tensor = graph.tensors[name]
    meaning = tensor.quantization
    return {
        "name": name,
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype),
        "scale": meaning and float(meaning.scale),
        "zero_point": meaning and int(meaning.zero_point),
    }


def _add_energy(program: Program, energy: Energy, layers: Sequence[Layer], total: Work) -> None:
    accelerated = [layer for layer in layers if layer["placement"] == "accelerator"]
    counts = count_events(program)
    for work, events in zip(
        (*accelerated, total), (*counts, sum(counts, Counter[str]())), strict=True
    ):
        work["events"] |= events
        work["energy_microjoules"] = microjoules(events, energy)


def _layers(workload: Workload, outcome: Outcome) -> Iterator[Layer]:
    graph, counters = workload.graph, iter(outcome.counters)
    if workload.options.backend == "reference":
        types = {name: tensor.type for name, tensor in graph.tensors.items()}
        yield from (_layer(workload, summarize_node(node, types), False) for node in graph.nodes)
        return
    for summary, accelerated in driver.outline(graph, outcome.program):
        yield _layer(workload, summary, accelerated, next(counters, None) if accelerated else None)


def _layer(
    workload: Workload, summary: LayerSummary, accelerated: bool, spent: Counters | None = None
) -> Layer:
    ideal = summary.executed_macs / workload.hardware.config.peak_macs(summary.weight_bits or 8)
    return Layer(
        name=summary.name,
        op=summary.op,
        placement="accelerator" if accelerated else "host",
        weight_bits=summary.weight_bits,
        **_work(workload, summary.macs, summary.executed_macs, ideal, spent or Counters()),
        fused=list(summary.fused),
        output=summary.output,
        input_shape=list(map(int, summary.input_shape)),
        output_shape=list(map(int, summary.output_shape)),
        kernel=list(map(int, summary.kernel))
        if "conv" in summary.op or "pool" in summary.op
        else None,
        tiling=summary.tiling or None,
        limit=None,
        snr_db=None,
    )


def _work(
    workload: Workload, macs: int, executed_macs: int, ideal_cycles: float, spent: Counters
) -> Work:
    cycles, *causes, commands, weights, inputs, outputs, vector = map(int, astuple(spent))
    work = Work(
        macs=int(macs),
        executed_macs=int(executed_macs),
        cycles=cycles,
        utilization=float(ideal_cycles / cycles) if cycles else 0.0,
        causes=dict(zip(CAUSES, causes, strict=True)),
        vector_cycles=vector,
        bytes={"weights": weights, "inputs": inputs, "outputs": outputs, "commands": commands},
        events=dict.fromkeys(EVENTS, 0),
        energy_microjoules=0.0,
    )
    if workload.options.clock and cycles:
        work["milliseconds"] = cycles / workload.options.clock / 1000
    return work


def _large_errors(
    workload: Workload, layers: Sequence[Layer], errors: Mapping[str, float]
) -> list[str]:
    ends = {
        f"output_{n}": errors[name]
        for n, name in enumerate(workload.source.outputs)
        if name in errors
    }
    # An argmax has no error of its own, so the last layer that has one speaks for it.
    ends = ends or {
        f"layer {x['name']!r}": errors[x["output"]] for x in layers if x["output"] in errors
    }
    if not ends:
        return []
    name, ratio = min(ends.items(), key=lambda item: item[1])
    if ratio >= LARGE_ERROR_DB:
        return []
    remedies = ["--weight-bits 8 or auto"] * any(layer["weight_bits"] == 4 for layer in layers)
    remedies += ["--calibration"] * (workload.options.calibration is None)
    advice = f"; try {', or '.join(remedies)}" if remedies else ""
    return [
        f"the quantization error is large: {name} has a signal-to-noise ratio of {ratio:.1f} dB"
        + advice
    ]
