"""layers.csv: the report's layers, one to a row."""

import csv
import io

from systolith.report.schema import CAUSES, TRAFFIC, Report
from systolith.report.text import dimensions, printable

_PLAIN = (
    "name",
    "op",
    "placement",
    "weight_bits",
    "macs",
    "executed_macs",
    "cycles",
    "utilization",
)
_CAUSES = (CAUSES[0], *(f"waiting_{cause}" for cause in CAUSES[1:]))
_SHAPES = ("input_shape", "output_shape", "kernel")
_NOTES = ("milliseconds", "snr_db", "tiling", "limit")
_ESTIMATES = ("cycles_from", "energy_microjoules")


def render(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    traffic = [f"{kind.removesuffix('s')}_bytes" for kind in TRAFFIC]
    titles = [*_PLAIN, *_CAUSES, *traffic, *_SHAPES, "fused", *_NOTES, *_ESTIMATES]
    writer.writerow([*titles, "vector_cycles"])
    for layer in report["layers"]:
        shapes = (layer["input_shape"], layer["output_shape"], layer["kernel"])
        cells = [
            *map(layer.get, _PLAIN),
            *(layer["causes"][cause] for cause in CAUSES),
            *(layer["bytes"][kind] for kind in TRAFFIC),
            *(dimensions(shape) if shape else "" for shape in shapes),
            " | ".join(layer["fused"]),
            *map(layer.get, _NOTES),
            report["cycles_from"],
            layer["energy_microjoules"],
            layer["vector_cycles"],
        ]
        writer.writerow([_as_text(cell) if isinstance(cell, str) else cell for cell in cells])
    return text.getvalue()


def _as_text(cell: str) -> str:
    """Spreadsheets run a cell that starts as a formula does, unless an apostrophe comes first."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
