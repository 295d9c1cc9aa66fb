"""The functions behind the commands. Their keywords are the fields of `Options`."""

from dataclasses import replace
from typing import Any, TextIO

from systolith import driver
from systolith.compiled import CompiledGraph
from systolith.options import Data, FilePath, Options, ShapeOption, parse_number
from systolith.report import table
from systolith.report.build import build_report
from systolith.report.energy import read_prices
from systolith.report.schema import Report
from systolith.report.text import printable
from systolith.runs import destinations, evaluation, inputs
from systolith.runs.dataset import read_dataset
from systolith.runs.hardware import choose_hardware
from systolith.runs.load import given_shapes, graph_path, load_graph, load_with_inputs
from systolith.runs.outcome import Outcome
from systolith.runs.runner import Result, run_workload
from systolith.runs.single_layer import layer_graph
from systolith.runs.workload import Workload, prepare
from systolith.workers import Workers
from systolith_hw.config import Config
from systolith_model.errors import blame, require
from systolith_model.language import names_language_model, require_language_packages

_FOR_RUNS = (
    *("backend", "verilog", "stalls", "out", "dump", "trace", "save_tflite"),
    *("waves", "waves_cycles", "waves_layer"),
)


def run(graph: FilePath, **options: Any) -> Result:
    """Run a graph file, as `systolith run` does. Files are written only if `out` is given."""
    workload = workload_for(graph, _checked(options, graph))
    with blame(file=str(graph)):
        return run_workload(workload)


def generate(
    model: FilePath,
    prompt: str,
    tokens: int = 16,
    *,
    context: int | None = None,
    chat: bool = False,
    system: str | None = None,
    temperature: float = 0.0,
    ignore_eos: bool = False,
    stream: TextIO | None = None,
    **options: Any,
) -> Result:
    """Write text with a language model, as `systolith generate` does. `stream` gets it at once."""
    chosen = _checked(options, model)
    require_language_packages()
    from systolith.generation import generate, request

    wanted = request.Request(prompt, tokens, chat, system, temperature, ignore_eos, context)
    return generate.generate(model, wanted, chosen, stream)


def run_layer(
    kind: str,
    *,
    output_channels: int | None = None,
    kernel: int | ShapeOption | None = None,
    stride: int | ShapeOption | None = None,
    dilation: int | ShapeOption | None = None,
    padding: int | ShapeOption | None = None,
    groups: int | None = None,
    **options: Any,
) -> Result:
    """Run one layer with seeded weights, as `systolith layer` does. It needs an input's shape."""
    chosen = _checked(options)
    require(
        not (chosen.weights or chosen.set or chosen.set_file),
        "a layer has seeded weights and nothing to set: leave out --weights, --set and --set-file",
    )
    hardware = choose_hardware(chosen)
    given = None if chosen.input is None else inputs.load(chosen.input, "--input")
    shapes = given_shapes(chosen)
    require(len(shapes) <= 1, "a layer has one input, so give one --input-shape")
    if not shapes and given and given.arrays:
        shapes = given.shape_choices(stacked=False)[0]
    source = layer_graph(
        kind,
        next(iter(shapes.values()), ()),
        output_channels=parse_number("--output-channels", output_channels, int),
        kernel=kernel,
        stride=stride,
        dilation=dilation,
        padding=padding,
        groups=parse_number("--groups", groups, int),
        bits=4 if str(chosen.weight_bits or 4) == "4" else 8,
        seed=chosen.seed,
    )
    if chosen.weight_bits != "auto":
        chosen = replace(chosen, weight_bits=None)
    return run_workload(
        prepare(source, *inputs.inputs_for(source, given, chosen), chosen, hardware)
    )


def evaluate(
    graph: FilePath,
    data: Data,
    *,
    confirm: int = 0,
    context: int | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    **options: Any,
) -> Result:
    """Measure accuracy or error on `data`, and check its first `confirm` samples on the RTL.

    A language model gets the perplexity of a text file, whose samples have `context` tokens.
    `jobs` processes share the samples, or with None one for each core, or else a Dask cluster.
    """
    chosen = _checked(options, graph, data)
    require(chosen.backend != "estimate", "--backend estimate computes no values to evaluate")
    confirm = parse_number("--confirm", confirm, int) or 0
    require(confirm >= 0, f"--confirm must be 0 or more, not {confirm}")
    require(not confirm or chosen.uses_rtl, "--confirm needs --backend verilator or icarus")
    require(chosen.input is None, "the inputs of an evaluation come from --data, not --input")
    workers = Workers(parse_number("--jobs", jobs, int), scheduler)
    require(workers.jobs is None or workers.jobs > 0, f"--jobs must be 1 or more, not {jobs}")
    if scheduler is not None:
        require(confirm, "--scheduler needs --confirm, whose samples the cluster simulates")
        require(
            not chosen.waves and chosen.stalls is None,
            "waves and --stalls need one simulation of all samples, so leave out --scheduler",
        )
    if names_language_model(graph):
        require_language_packages()
        from systolith.generation import perplexity

        context = parse_number("--context", context, int)
        return perplexity.evaluate(graph, data, context, confirm, chosen, workers)
    require(context is None, "--context is for a language model")
    hardware = choose_hardware(chosen)
    given = inputs.load(data, "--data")
    source = load_graph(graph_path(graph), chosen, given.shape_choices(stacked=True))
    with blame(file=str(graph)):
        dataset = read_dataset(source, given, chosen)
        confirm = min(confirm, dataset.size)
        workload = prepare(source, dataset.batches(1)[0], dataset.assumptions, chosen, hardware)

        def add_accuracy(report: Report) -> None:
            evaluation.add_findings(report, workload, dataset, confirm if report["match"] else 0)
            if chosen.uses_rtl and report["match"] is None:
                report["backend"] = "golden"
                idle = {
                    "--waves": chosen.waves,
                    "--stalls": chosen.stalls is not None,
                    "--verilog": chosen.verilog,
                }
                report["warnings"] += [
                    f"{x} does nothing without --confirm" for x in idle if idle[x]
                ]

        return run_workload(workload, dataset.batches(confirm), add_accuracy, workers)


def inspect(graph: FilePath, *, commands: bool = False, width: int = 120, **options: Any) -> str:
    """Describe a graph and where its layers would run, as `systolith inspect` does."""
    for name in _FOR_RUNS:
        require(name not in options, f"inspect runs nothing, so it does not take {name!r}")
    workload = workload_for(graph, Options(**options, backend="estimate"))
    with blame(file=str(graph)):
        program = workload.compile()
    outcome = Outcome({}, program, driver.estimate_turns(program, workload.hardware.memory))
    lines = table.describe(build_report(workload, outcome, {}), width)
    if commands:
        lines += ["", *map(printable, driver.disassemble(program))]
    return "\n".join(lines)


def compile_graph(graph: FilePath, **options: Any) -> CompiledGraph:
    """Ready a graph and its golden outputs for a testbench or a board of your own."""
    for name in _FOR_RUNS:
        require(name not in options, f"compile_graph runs nothing, so it does not take {name!r}")
    workload = workload_for(graph, Options(**options))
    with blame(file=str(graph)):
        return CompiledGraph(workload)


def setup(
    backend: str = "verilator",
    *,
    build: bool = False,
    array: ShapeOption | None = None,
    config: FilePath | Config | None = None,
    bus_bits: int | None = None,
    id_bits: int | None = None,
) -> str:
    """Find or install the simulator, and say where it is. `build` also readies the RTL in it."""
    from systolith import cosim

    chosen = Options(
        backend=backend, array=array, config=config, bus_bits=bus_bits, id_bits=id_bits
    )
    hardware = choose_hardware(chosen)
    if not chosen.uses_rtl:
        return f"The {backend} backend needs no simulator."
    tool = cosim.find_tool(backend)
    if build:
        with cosim.simulate(hardware.config, backend):
            pass
    return f"{tool} is ready, {f'in {tool.prefix}' if tool.prefix else 'on PATH'}."


def workload_for(graph: FilePath, options: Options) -> Workload:
    """Not public: for the commands that need a graph readied as `run` readies it."""
    hardware = choose_hardware(options)
    source, values, assumptions = load_with_inputs(graph_path(graph), options)
    with blame(file=str(graph)):
        return prepare(source, values, assumptions, options, hardware)


def _checked(
    keywords: dict[str, Any], graph: FilePath | None = None, data: Data | None = None
) -> Options:
    """Refuses at once what would otherwise fail after the work, when the results are written."""
    options = Options(**keywords)
    destinations.check(options, options.reads(graph, data))
    read_prices(options.energy)
    return options
