"""`systolith synth`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from systolith import synth
from systolith.cli import output
from systolith.cli.options import ARRAY, out_option, takes
from systolith.options import Options
from systolith.runs.hardware import choose_hardware
from systolith.synth import nextpnr, summary
from systolith.synth.presets import PRESETS
from systolith_model.errors import require

PRESET = click.Option(
    ["--preset"], type=click.Choice(list(PRESETS)), help="An array with buffers to suit it."
)


def with_preset(options: Options, preset: str | None) -> Options:
    if preset is None:
        return options
    require(options.config is None, "give --preset or --config, not both")
    return replace(options, config=PRESETS[preset])


@takes(*ARRAY, PRESET, out_option(output.RESULTS_FOLDER / "synth"))
@click.command("synth", context_settings={"show_default": True})
@click.option("--route/--counts-only", default=True, help="Place and route, or stop after Yosys.")
@click.option("--xilinx/--no-xilinx", default=True, help="Also count for Xilinx 7-series.")
@click.option("--clock", metavar="MHZ", default=50.0, help="The frequency to meet.")
@click.option("--speed-grade", type=click.Choice(nextpnr.SPEED_GRADES), default=6)
@click.option("--seed", type=click.IntRange(1, 2**31 - 1), default=1, help="Of the placement.")
def command(out: Path, preset: str | None, **settings: Any) -> None:
    """Place and route the accelerator on a Lattice ECP5 LFE5U-85F."""
    hardware = {str(option.name): settings.pop(str(option.name)) for option in ARRAY}
    options = with_preset(Options(**hardware, clock=settings["clock"]), preset)
    result = synth.synthesize(choose_hardware(options).config, out, **settings)
    output.say(*summary.lines(result), f"Results: {out / synth.REPORT}, and the logs beside it")
