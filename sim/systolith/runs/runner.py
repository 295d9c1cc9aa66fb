"""Runs a workload on its backend, and saves the results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from systolith import driver
from systolith.report import files, folder, table
from systolith.report.build import build_report
from systolith.report.schema import Report
from systolith.runs.dump import describe_dump, dumped_tensors
from systolith.runs.outcome import Outcome
from systolith.runs.results import saving
from systolith.runs.workload import Workload
from systolith.workers import ONE_PROCESS, Workers
from systolith_model.formats import write_tflite
from systolith_model.graph import Array
from systolith_model.quantize import layer_errors


@dataclass(frozen=True)
class Result:
    """What a run gives. `print` shows the table of layers."""

    report: Report = field(repr=False)
    """The contents of report.json."""
    outputs: tuple[Array, ...] = field(repr=False)
    """In the graph's order, layout and type. An estimate has none."""
    tensors: Mapping[str, Array] = field(repr=False)
    """Every layer's output by name, after a run with `dump`."""

    @property
    def match(self) -> bool | None:
        """Whether the RTL equals the golden model, or None if no RTL ran."""
        return self.report["match"]

    @property
    def text(self) -> str | None:
        """What `generate` wrote. Its `outputs` are the prompt's tokens, the tokens and logits."""
        return self.report["generation"]["text"] if "generation" in self.report else None

    def __str__(self) -> str:
        return table.render(self.report, 120)


def run_workload(
    workload: Workload,
    batches: Sequence[Mapping[str, Array]] | None = None,
    amend: Callable[[Report], None] | None = None,
    workers: Workers = ONE_PROCESS,
) -> Result:
    """Simulates `batches` in place of the workload's input; with none, cycles are estimated.
    `amend` may add to the report before it is saved."""
    options = workload.options
    with saving(options) as results:
        if options.save_tflite is not None:
            _save_model(workload, Path(options.save_tflite))
        outcome = _run_backend(workload, batches, results.waves, workers)
        measured = workload.requantized and options.backend != "estimate"
        errors = layer_errors(workload.source, workload.graph, workload.inputs) if measured else {}
        report = build_report(workload, outcome, errors)
        report["assumptions"] += outcome.assumptions
        report["warnings"] += outcome.warnings
        outputs = outcome.outputs
        tensors = (
            dumped_tensors(workload, outcome.tensors) if options.dump and outcome.tensors else {}
        )
        keys = files.archive_keys(tensors)
        if tensors:
            report["tensors"] = describe_dump(workload, tensors, keys)
        if amend:
            amend(report)
        archives = {
            "outputs.npz": {f"output_{index}": value for index, value in enumerate(outputs)},
            "tensors.npz": {keys[name]: value for name, value in tensors.items()},
        }
        results.write(report, archives, outcome.timeline)
    return Result(report, outputs, tensors)


def _run_backend(
    workload: Workload,
    batches: Sequence[Mapping[str, Array]] | None,
    waves: Path | None,
    workers: Workers,
) -> Outcome:
    options = workload.options
    if options.backend in ("reference", "golden"):
        return _compute(workload)
    program = workload.compile()
    if options.uses_rtl and program.segments and (batches is None or batches):
        from systolith.runs import batches as simulated

        return simulated.run(workload, program, batches or (), waves, workers)
    turns = driver.estimate_turns(program, workload.hardware.memory)
    values = _compute(workload) if options.uses_rtl else Outcome()
    return replace(values, program=program, turns=turns)


def _compute(workload: Workload) -> Outcome:
    steps = workload.steps()
    tensors = steps.compute(workload.graph.tensors if workload.options.dump else ())
    return Outcome(tensors, outputs=steps.outputs)


def _save_model(workload: Workload, path: Path) -> None:
    with folder.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_tflite(workload.savable or workload.quantized, path)
