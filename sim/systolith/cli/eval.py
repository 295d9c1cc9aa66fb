"""`systolith eval`."""

from pathlib import Path
from typing import Any

import click

import systolith
from systolith.cli import output
from systolith.cli.options import RUN, WORKERS, takes


@takes(*RUN, *WORKERS)
@click.command("eval")
@click.argument("graph")
@click.option(
    "--data",
    required=True,
    metavar="FILE",
    help="Samples, with `labels` or `targets` if there are any. For a language model, a text.",
)
@click.option("--confirm", type=int, default=0, metavar="N", help="Check N samples on the RTL.")
@click.option("--context", type=int, metavar="N", help="The tokens of a sample of that text.")
def command(graph: str, data: str, out: Path | None, **options: Any) -> int:
    """Judge the file's graph and the hardware's integer graph on many samples.

    With labels, it gives top-1 accuracy. Otherwise it gives each output's error. A language
    model gets its perplexity.
    """
    out = out or output.default_folder(graph)
    result = systolith.evaluate(graph, data, out=out, progress=True, **options)
    return output.show(result.report, out)
