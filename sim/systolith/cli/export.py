"""`systolith export`."""

from pathlib import Path
from typing import Any

import click

from systolith.cli import output
from systolith.cli.options import GRAPH, HARDWARE, INPUT, QUANTIZATION, is_given, out_option, takes
from systolith.cli.synth import PRESET, with_preset
from systolith.options import Options
from systolith_model.errors import blame, require
from systolith_model.language import names_language_model


@takes(
    *GRAPH, *INPUT, *QUANTIZATION, *HARDWARE, PRESET, out_option(output.RESULTS_FOLDER / "export")
)
@click.command("export")
@click.argument("graph", required=False)
@click.option(
    "--context", type=int, metavar="N", help="The most tokens of a language model's text."
)
def command(
    graph: str | None, context: int | None, out: Path, preset: str | None, **given: Any
) -> None:
    """Write the Verilog, a C header of its registers, and a C runtime.

    With GRAPH, also write its program, and C that runs it from input to output. GRAPH may be a
    language model, whose step is from a token to the logits of the next.
    """
    from systolith import export
    from systolith.api import workload_for
    from systolith.runs.hardware import choose_hardware

    options, files = with_preset(Options(**given, progress=True), preset), dict[str, bytes]()
    is_language = names_language_model(graph)
    require(is_language or context is None, "--context is for a language model")
    if graph is None:
        for option in (*GRAPH, *INPUT, *QUANTIZATION):
            require(not is_given(option), f"{option.opts[0]} needs a GRAPH")
    else:
        export.check_folder(out, options.reads(graph))
        if is_language:
            files, warnings = export.language_files(graph, context, options)
        else:
            workload = workload_for(graph, options)
            with blame(file=graph):
                files, warnings = export.model_files(workload)
        output.warn(warnings)
    files = export.hardware_files(choose_hardware(options).config) | files
    export.write(out, files, options.reads(graph))
    output.say(*(str(out / name) for name in (*files, export.INDEX)))
