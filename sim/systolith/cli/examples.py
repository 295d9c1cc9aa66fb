"""`systolith examples`."""

import sys
from pathlib import Path
from typing import Any

import click

import systolith
from systolith.cli import output
from systolith.cli.options import HARDWARE, QUANTIZATION, SIMULATION, out_option, takes
from systolith.examples import EXAMPLES, LANGUAGE_MODEL, Example
from systolith.options import FOR_GRAPHS_ONLY
from systolith.report import table
from systolith.report.schema import Report
from systolith.report.text import wrap
from systolith_model.errors import InputError, require
from systolith_model.language import require_language_packages

ICARUS_CYCLES = 20_000
TOKENS = 4
ALL = (*EXAMPLES, LANGUAGE_MODEL)

_FOR_ONE_GRAPH = ("calibration", "save_tflite", "out")


@takes(
    *(x for x in (*QUANTIZATION, *HARDWARE, *SIMULATION) if x.name not in _FOR_ONE_GRAPH),
    out_option(output.RESULTS_FOLDER),
)
@click.command("examples")
@click.argument("names", nargs=-1, type=click.Choice([x.name for x in ALL]), metavar="[NAME]...")
@click.option("--full", is_flag=True, help="Run the examples that have a full size, at that size.")
def command(names: tuple[str, ...], full: bool, out: Path, **options: Any) -> int:
    """Run the examples that come with the package, or those that are named."""
    chosen = [x for x in ALL if (x.name in names if names else x.full_shape or not full)]
    if LANGUAGE_MODEL in chosen and not names:
        try:
            require_language_packages()
        except InputError as error:
            chosen.remove(LANGUAGE_MODEL)
            output.warn([f"{LANGUAGE_MODEL.name} is left out: {error}"])
    reports, left_out = [], []
    for example in chosen:
        sized = options | {"input_shape": example.full_shape if full else None}
        if options["backend"] == "icarus" and not names:
            if (cycles := _estimate(example, sized)) > ICARUS_CYCLES:
                left_out.append(f"{example.name} ({cycles:,})")
                continue
        output.say(f"== {example.name}: {example.description}")
        reports.append(_run(example, sized | {"out": out / example.name, "progress": True}))
        output.show(reports[-1], out / example.name)
        output.say("")

    omission = (
        f"Left out, as over {ICARUS_CYCLES:,} estimated cycles are slow on Icarus: "
        f"{', '.join(left_out)}. Name an example to run it anyway."
    )
    require(reports, omission)
    output.say(*table.summary_table(reports, output.width()))
    if left_out:
        output.say("", *wrap(omission, output.width()))
    return int(any(report["match"] is False for report in reports))


def _run(example: Example, options: dict[str, Any]) -> Report:
    if example.prompt is None:
        return systolith.run(example.path, **options).report
    unsuited = [*FOR_GRAPHS_ONLY, *["weight_bits"] * (options["weight_bits"] == "auto")]
    suited = {name: value for name, value in options.items() if name not in unsuited}
    stream = sys.stdout if options.get("progress") else None
    return systolith.generate(example.path, example.prompt, TOKENS, stream=stream, **suited).report


def _estimate(example: Example, options: dict[str, Any]) -> int:
    unsaved = options | {"backend": "estimate", "waves": False, "trace": False}
    unsaved |= {"waves_cycles": None, "waves_layer": None}
    return _run(example, unsaved)["total"]["cycles"]
