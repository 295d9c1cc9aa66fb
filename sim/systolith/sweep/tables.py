"""A sweep as a table for the terminal or the page, and as sweep.csv."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence

from systolith.report.host import left_out
from systolith.report.sentences import prices
from systolith.report.text import Row, filled_titles, printable, significant, tabulate, wrap
from systolith.sweep.schema import SCHEMA, Point, Sweep, series
from systolith.sweep.space import BUFFERS, describe_buffers, has_narrow_bus

LEGEND = (
    "Cycles, microjoules (uJ) and resources are estimates. "
    "Buffers: activations/weights/accumulators. KiB: all storage on chip. "
    "Area: the mean share of an LFE5U-85F's LUTs, DSPs and block RAMs. "
    "Front: no other point of this table is smaller and as fast, or faster and as small."
)
_COLUMNS = ("cycles", "milliseconds", "luts", "dsps", "block_rams", "area", "fits", "front")


def rows(points: Sequence[Point]) -> list[list[str]]:
    """The titles, and a row for each point from the smallest up. Empty columns are left out."""
    cells = _by_area(points)
    titles = filled_titles(cells)
    return [titles, *([row[title] for title in titles] for row in cells)]


def notes(points: Sequence[Point]) -> list[str]:
    """What the times of one table leave out, and how its energy is priced."""
    numbers = defaultdict(list)
    for point in points:
        omitted = left_out(point["segments"], **point["host"], all_macs=point["macs"])
        numbers[omitted].append(str(point["number"]))
    sentences = []
    for omitted, own in numbers.items():
        which = f" of point {', '.join(own)}" if len(numbers) > 1 else ""
        sentences.append(f"The cycles{which} leave out {omitted}.")
    energy = f"Energy is that of the accelerator and its memory, by {prices(points[0]['energy'])}."
    return [*sentences, energy]


def _by_area(points: Sequence[Point]) -> list[Row]:
    buses = any(has_narrow_bus(point["hardware"]) for point in points)
    return [_cells(point, buses) for point in sorted(points, key=lambda point: point["area"])]


def _cells(point: Point, buses: bool) -> dict[str, str]:
    hardware, rtl, milliseconds = point["hardware"], point["rtl"], point["milliseconds"]
    return {
        "#": str(point["number"]),
        "Array": f"{hardware['rows']}x{hardware['columns']}",
        "Buffers": describe_buffers(hardware),
        "Bus": str(hardware["bus_bits"]) if buses else "",
        "Cycles": f"{point['cycles']:,}",
        "ms": "" if milliseconds is None else f"{milliseconds:,.3f}",
        "uJ": significant(point["energy_microjoules"]),
        "KiB": significant(point["footprint"]["storage_bytes"] / 1024),
        "LUTs": f"{point['luts']:,}",
        "DSPs": str(point["dsps"]),
        "RAMs": str(point["block_rams"]),
        "Area": f"{point['area']:.0%}",
        "Fits": "yes" if point["fits"] else "no",
        "Front": "*" * point["front"],
        "RTL": f"{rtl['cycles']:,}" if rtl else "",
        "Error": f"{point['cycles'] / rtl['cycles'] - 1:+.1%}" if rtl else "",
    }


def verdicts(sweep: Sweep) -> list[str]:
    """What the runs on the RTL found."""
    ran = {point["number"]: point["rtl"] for point in sweep["points"] if point["rtl"]}
    wrong = [
        f"MISMATCH at point {n}: {rtl['mismatch']}" for n, rtl in ran.items() if rtl["mismatch"]
    ]
    if not ran:
        return ["No point ran on the RTL; --confirm runs some."]
    return wrong or [f"The RTL equals the golden model at each point that ran ({len(ran)})."]


def render(sweep: Sweep, width: int) -> str:
    lines = []
    for name, points in series(sweep["points"]).items():
        lines += [printable(f"{sweep['graph']}: {name}"), ""]
        lines += tabulate(
            _by_area(points), width, left=(), optional=("KiB", "LUTs", "DSPs", "RAMs")
        )
        lines += [*(line for note in notes(points) for line in wrap(note, width)), ""]
    for text in (LEGEND, *(f"Assumed: {text}" for text in sweep["assumptions"]), *verdicts(sweep)):
        lines += wrap(text, width)
    return "\n".join(lines)


def spreadsheet(sweep: Sweep) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    hardware, bus = ["rows", "columns", *BUFFERS], ["bus_bits", "id_bits"]
    head = ["schema", "number", *hardware, "memory", "weight_bits"]
    writer.writerow([*head, *_COLUMNS, "rtl_cycles", "match", *_costs(sweep["points"][0]), *bus])
    for point in sweep["points"]:
        design = [*map(point["hardware"].get, hardware), point["memory"], point["weight_bits"]]
        measured = (rtl["cycles"], rtl["match"]) if (rtl := point["rtl"]) else (None, None)
        estimated = [*map(point.get, _COLUMNS)]
        rest = [*_costs(point).values(), *map(point["hardware"].get, bus)]
        writer.writerow([SCHEMA, point["number"], *design, *estimated, *measured, *rest])
    return text.getvalue()


def _costs(point: Point) -> dict[str, object]:
    return {
        "energy_microjoules": point["energy_microjoules"],
        "segments": point["segments"],
        **{f"host_{name}": value for name, value in point["host"].items()},
        **point["footprint"],
    }
