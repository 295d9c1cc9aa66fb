"""`systolith examples`."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from systolith.cli import output
from systolith.cli.options import HARDWARE, QUANTIZATION, SIMULATION, WORKERS, out_option, takes
from systolith.examples import EXAMPLES, LANGUAGE_MODEL
from systolith.examples.running import Task, run_example, run_examples
from systolith.report import table
from systolith.report.text import wrap
from systolith.workers import Workers
from systolith_model.errors import ToolError, require
from systolith_model.language import require_language_packages

ICARUS_CYCLES = 20_000
ALL = (*EXAMPLES, LANGUAGE_MODEL)

_FOR_ONE_GRAPH = ("calibration", "save_tflite", "out")


@takes(
    *(x for x in (*QUANTIZATION, *HARDWARE, *SIMULATION) if x.name not in _FOR_ONE_GRAPH),
    out_option(output.RESULTS_FOLDER),
    *WORKERS,
)
@click.command("examples")
@click.argument("names", nargs=-1, type=click.Choice([x.name for x in ALL]), metavar="[NAME]...")
@click.option("--full", is_flag=True, help="Run the examples that have a full size, at that size.")
def command(
    names: tuple[str, ...],
    full: bool,
    out: Path,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> int:
    """Run the examples that come with the package, or those that are named."""
    chosen = [x for x in ALL if (x.name in names if names else x.full_shape or not full)]
    if LANGUAGE_MODEL in chosen and not names:
        try:
            require_language_packages()
        except ToolError as error:
            chosen.remove(LANGUAGE_MODEL)
            output.warn([f"{LANGUAGE_MODEL.name} is left out: {error}"])
    tasks, left_out = [], []
    for example in chosen:
        sized = options | {"input_shape": example.full_shape if full else None}
        if options["backend"] == "icarus" and not names:
            if (cycles := _estimate(Task(example, sized))) > ICARUS_CYCLES:
                left_out.append(f"{example.name} ({cycles:,})")
                continue
        tasks.append(Task(example, sized | {"out": out / example.name}))
    omission = (
        f"Left out, as over {ICARUS_CYCLES:,} estimated cycles are slow on Icarus: "
        f"{', '.join(left_out)}. Name an example to run it anyway."
    )
    require(tasks, omission)
    reports = []
    with closing(run_examples(tasks, Workers(jobs, scheduler))) as finished:
        for example, own in tasks:
            output.say(f"== {example.name}: {example.description}")
            report, text = next(finished)
            reports.append(report)
            click.echo(text, nl=False)
            output.show(report, own["out"])
            output.say("")
    output.say(*table.summary_table(reports, output.width()))
    if left_out:
        output.say("", *wrap(omission, output.width()))
    return int(any(report["match"] is False for report in reports))


def _estimate(task: Task) -> int:
    unsaved = task.options | {"backend": "estimate", "waves": False, "trace": False}
    unsaved |= {"waves_cycles": None, "waves_layer": None}
    return run_example(Task(task.example, unsaved)).report["total"]["cycles"]
