"""Explores hardware configurations for one graph: cycles against area, and their Pareto front."""

from pathlib import Path

from systolith.options import Options
from systolith.report.folder import replacing, writing
from systolith.report.ownership import write_index
from systolith.sweep import page, tables
from systolith.sweep.points import explore
from systolith.sweep.schema import Sweep
from systolith.sweep.space import Space
from systolith.workers import Workers

PAGE = "sweep.html"
_INDEX, _SPREADSHEET = "sweep.json", "sweep.csv"


def run(
    graph: Path, options: Options, space: Space, out: Path, *, confirm: str | None, workers: Workers
) -> Sweep:
    """Writes the results into `out`, which is tried before the work begins."""
    with replacing(out, (_INDEX, _SPREADSHEET, PAGE), options.reads(graph)) as staging:
        sweep = explore(graph, options, space, confirm=confirm, workers=workers)
        with writing(out):
            (staging / _SPREADSHEET).write_bytes(tables.spreadsheet(sweep).encode())
            (staging / PAGE).write_bytes(page.render(sweep).encode())
            write_index(staging, _INDEX, sweep)
    return sweep
