"""`systolith soc`."""

from pathlib import Path
from typing import Any

import click

from systolith.cli import output
from systolith.cli.options import (
    ARRAY,
    GRAPH,
    INPUT,
    QUANTIZATION,
    RUN,
    VERILOG,
    hidden,
    is_given,
    out_option,
    takes,
)
from systolith.options import Options

_SHARED = (
    *GRAPH,
    *INPUT,
    *QUANTIZATION,
    *ARRAY,
    VERILOG,
    out_option("systolith-out/<the graph's name>-soc"),
)
_OWN = ("memory", "clock")
_IDLE = [hidden(x) for x in RUN if x.name not in (*_OWN, *(y.name for y in _SHARED))]
"""The other options of `run`, so that one list of options serves both commands."""


@takes(*_SHARED, *_IDLE)
@click.command("soc")
@click.argument("graph")
@click.option("--board", default="ecpix5", show_default=True, help="An ECP5 board of LiteX's.")
@click.option(
    "--device",
    type=click.Choice(["25F", "45F", "85F"], case_sensitive=False),
    help="Its FPGA, where it is made with several.  [default: 85F]",
)
@click.option("--simulate", is_flag=True, help="Boot the firmware in the simulated system.")
@click.option("--build", is_flag=True, help="Place and route it, and write a bitstream.")
@click.option("--clock", metavar="MHZ", type=float, help="Of the whole system.  [default: 50]")
@click.option(
    "--placement-seed",
    metavar="N",
    type=click.IntRange(1, 2**31 - 1),
    default=1,
    help="For nextpnr.  [default: 1]",
)
@click.option("--memory", metavar="BYTES,LATENCY", help="To schedule for.  [default: the board's]")
def command(graph: str, out: Path | None, **given: Any) -> int:
    """Make a system on chip for a board, and firmware that runs GRAPH on it.

    Without --array or --config, the accelerator is the largest that fits beside the CPU.
    """
    from systolith import soc
    from systolith.soc import summary

    for option in _IDLE:
        del given[str(option.name)]
        if is_given(option):
            output.warn([f"{option.opts[0]} does nothing with soc"])
    if given["placement_seed"] != 1 and not given["build"]:
        output.warn(["--placement-seed does nothing without --build"])
    own = ("board", "device", "memory", "simulate", "build", "placement_seed")
    settings = {name: given.pop(name) for name in own}
    out = out or Path(f"{output.default_folder(graph)}-soc")
    result = soc.make_system(graph, Options(**given), out, output.warn, **settings)
    output.say(*summary.lines(result, out))
    return int(result["match"] is False)
