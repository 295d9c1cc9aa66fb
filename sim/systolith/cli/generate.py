"""`systolith generate`."""

import sys
from pathlib import Path
from typing import Any

import click

import systolith
from systolith.cli import output
from systolith.cli.options import RUN, hidden, takes
from systolith.options import FOR_GRAPHS_ONLY


@takes(*(hidden(option) if option.name in FOR_GRAPHS_ONLY else option for option in RUN))
@click.command("generate")
@click.argument("model")
@click.option("--prompt", required=True, metavar="TEXT", help="The text to go on from.")
@click.option("--tokens", type=int, default=16, show_default=True, help="The most to write.")
@click.option("--context", type=int, metavar="N", help="Give each token the cost of N of context.")
@click.option("--chat", is_flag=True, help="Put the prompt in the model's chat template.")
@click.option("--system", metavar="TEXT", help="The system message, with --chat.")
@click.option("--temperature", type=float, default=0, help="Sample, by --seed.  [default: greedy]")
@click.option("--ignore-eos", is_flag=True, help="Go on past the end of the text.")
def command(model: str, out: Path | None, **options: Any) -> int:
    """Write text with a language model on the RTL, and check each token bit for bit.

    MODEL is a GGUF file, a Hugging Face folder, or hf://OWNER/NAME[/FILE].
    """
    out = out or output.default_folder(model)
    result = systolith.generate(model, out=out, progress=True, stream=sys.stdout, **options)
    output.say("")
    return output.show(result.report, out)
