"""`systolith sweep`."""

from pathlib import Path
from typing import Any

import click

from systolith.cli import output
from systolith.cli.options import ENERGY, GRAPH, ID_BITS, INPUT, OUT, QUANTIZATION, WORKERS, takes
from systolith.options import RTL_BACKENDS, Options


def _axis(name: str, metavar: str, help: str) -> click.Option:
    return click.Option([name], metavar=metavar, help=help, multiple=True)


_AXES = (
    _axis("--array", "8x8,16x16", "Rows x columns.  [default: five, from 8x8 to 32x32]"),
    _axis(
        "--activation-bytes",
        "32K,128K",
        "Buffer sizes.  [default: all three at a quarter, a half and the whole of the usual]",
    ),
    _axis("--weight-bytes", "16K,64K", "See --activation-bytes."),
    _axis("--accumulator-bytes", "8K,32K", "See --activation-bytes."),
    _axis("--bus-bits", "32,64,128", "The width of the AXI4 master.  [default: 128]"),
    ID_BITS,
    _axis("--memory", "sram,dram,BYTES,LATENCY", "Bytes a cycle, and cycles.  [default: sram]"),
    _axis("--weight-bits", "4,8,auto", "[default: as in the file, and 4 for a float graph]"),
)


@takes(
    *GRAPH,
    *INPUT,
    *(option for option in QUANTIZATION if option.name != "weight_bits"),
    ENERGY,
    *WORKERS,
    OUT,
)
@click.command("sweep", params=list(_AXES))
@click.argument("graph")
@click.option("--config", metavar="NAME|FILE", help="The hardware, where no list is given.")
@click.option("--confirm", metavar="front|all|N,N", help="The points to run on the RTL.")
@click.option(
    "--backend", type=click.Choice(RTL_BACKENDS), default=RTL_BACKENDS[0], help="Of --confirm."
)
@click.option("--clock", metavar="MHZ", type=float, help="Also give milliseconds.")
def command(
    graph: str,
    array: tuple[str, ...],
    bus_bits: tuple[str, ...],
    id_bits: int | None,
    memory: tuple[str, ...],
    weight_bits: tuple[str, ...],
    confirm: str | None,
    jobs: int | None,
    scheduler: str | None,
    out: Path | None,
    **given: Any,
) -> int:
    """Estimate a graph's cycles, energy and area, for every combination of some choices.

    The options that take a list can also be repeated.
    """
    from systolith import sweep
    from systolith.runs.hardware import choose_hardware
    from systolith.runs.load import graph_path
    from systolith.sweep import space, tables
    from systolith.workers import Workers

    buffers = {name: given.pop(name) for name in space.BUFFERS}
    base = (
        None if given["config"] is None else choose_hardware(Options(config=given["config"])).config
    )
    points = space.plan(base, array, buffers, memory, weight_bits, bus_bits, id_bits)
    # An error budget is for the points with mixed weights, and is refused if there are none.
    mixed = any(design.weight_bits == "auto" for design in points.designs)
    options = Options(**given, weight_bits="auto" if mixed else None, progress=True)
    out, workers = out or output.default_folder(graph), Workers(jobs, scheduler)
    result = sweep.run(graph_path(graph), options, points, out, confirm=confirm, workers=workers)
    output.warn(result["warnings"])
    click.echo(tables.render(result, output.width()))
    output.say(f"Results: {out / sweep.PAGE}, and the files beside it")
    return int(any(point["rtl"] and not point["rtl"]["match"] for point in result["points"]))
