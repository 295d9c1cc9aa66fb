"""The report as text for a terminal or a pipe."""

from collections.abc import Mapping, Sequence

from systolith.report import overview
from systolith.report.schema import CAUSES, Layer, Report, Work
from systolith.report.sentences import clues, findings, heading, verdict
from systolith.report.text import (
    Row,
    compact,
    count,
    dimensions,
    printable,
    significant,
    tabulate,
    wrap,
)

_WAIT_TITLES = ("Wgt", "In", "Out", "Cmd")
_LEGEND = (
    "Wgt, In, Out, Cmd: % of cycles waiting for weights, inputs, output, commands. "
    "uJ: estimated microjoules."
)
_VECTOR_LEGEND = " Vec: % of cycles in which the vector unit works."
_WORDS = ("Layer", "Op", "Operator", "Input", "Output", "Placement")
"""The columns that are aligned left."""
_OPTIONAL = ("Input", "SNR dB", "Bits", "uJ", "ms", "Vec", "Op")


def render(report: Report, width: int) -> str:
    """Everything that `systolith run` prints."""
    timed, layers = report["total"]["cycles"] > 0, len(report["layers"])
    lines = [*wrap(heading(report), width), "", *_overview(report, width, timed)]
    if layers <= overview.MOST_ROWS:
        lines += _layer_table(report, width, timed)
    else:
        lines += wrap(f"report.html and layers.csv list all {layers:,} layers.", width)
    legend = _LEGEND + _VECTOR_LEGEND * bool(report["total"]["vector_cycles"])
    lines += [*wrap(legend if timed else "", width), ""]
    assumptions = (f"Assumed: {assumption}" for assumption in report["assumptions"])
    for sentence in (*assumptions, *findings(report), verdict(report)):
        lines += wrap(sentence, width)
    return "\n".join([*lines, *map(printable, clues(report))])


def describe(report: Report, width: int) -> list[str]:
    """What `systolith inspect` prints."""
    lines = wrap(report["graph"], width)
    for role, tensors in (("Input", report["inputs"]), ("Output", report["outputs"])):
        for tensor in tensors:
            text = f"{role} {tensor['name']}: {tensor['dtype']} {dimensions(tensor['shape'])}"
            if tensor["scale"] is not None:
                text += f", scale {tensor['scale']:.6g}, zero point {tensor['zero_point']}"
            lines += wrap(text, width)
    lines += ["", *_overview(report, width, False), *_layer_table(report, width, False), ""]
    for layer in report["layers"]:
        notes = [f"absorbs {', '.join(layer['fused'])}" if layer["fused"] else "", layer["tiling"]]
        if any(notes):
            lines += wrap(f"{layer['name']}: {'; '.join(filter(None, notes))}", width)
    lines.append("")
    for label, texts in (("Assumed", report["assumptions"]), ("Warning", report["warnings"])):
        lines += [line for text in texts for line in wrap(f"{label}: {text}", width)]
    starts = count(report["segments"], "start")
    for sentence in (*findings(report), f"It takes {starts} of the accelerator."):
        lines += wrap(sentence, width)
    return lines


def summary_table(reports: Sequence[Report], width: int) -> list[str]:
    """One line for each run."""

    def row(report: Report) -> Row:
        total, host, timed = report["total"], report["host"], report["cycles_from"]
        unchecked = "estimate" if timed else "no RTL"
        return {
            "Graph": report["graph"],
            "Layers": str(len(report["layers"])),
            "MACs": compact(total["macs"]),
            "Cycles": f"{total['cycles']:,}" if timed else "",
            "Util": f"{total['utilization']:.0%}" if timed else "",
            "Starts": str(report["segments"]) if timed else "",
            "Host steps": str(host["steps"]),
            "Host MACs": compact(host["macs"]),
            "Host bytes": compact(host["bytes"]),
            "Seconds": f"{report['simulation']['seconds']:.1f}" if timed == "rtl" else "",
            "Result": {True: "match", False: "MISMATCH", None: unchecked}[report["match"]],
        }

    note = "Cycles leave out the host's time: for starts of the accelerator, and for its own steps."
    table = tabulate(
        [*map(row, reports)],
        width,
        left=("Graph", "Result"),
        optional=("Layers", "Seconds", "MACs"),
    )
    return [*wrap(note if any(x["cycles_from"] for x in reports) else "", width), *table]


def _overview(report: Report, width: int, timed: bool) -> list[str]:
    layers, total = report["layers"], report["total"]
    if len(layers) <= overview.MANY_LAYERS:
        return []
    rows = [_kind_row(kind, total, timed) for kind in overview.kinds(layers)]
    label = overview.sum_label(len(layers))
    whole = {"Operator": label, "Layers": f"{len(layers):,}", "MACs": _macs(total["macs"])}
    if timed:
        whole |= {title: cell for title, cell in _cost_cells(total).items() if title in rows[0]}
    lines = [
        f"{'Cycles' if timed else 'Layers'} by kind of operator:",
        *tabulate([*rows, {}, whole], width, left=_WORDS, optional=_OPTIONAL),
        "",
    ]
    if timed:
        slowest = overview.slowest(layers)
        share = sum(layer["cycles"] for layer in slowest) / total["cycles"]
        rows = [_layer_row(layer, timed) for layer in slowest]
        lines += [
            f"The slowest layers, with {share:.0%} of the cycles:",
            *tabulate(rows, width, left=_WORDS, optional=_OPTIONAL),
            "",
        ]
    return lines


def _layer_table(report: Report, width: int, timed: bool) -> list[str]:
    total = {"Layer": "Total", "MACs": _macs(report["total"]["macs"])}
    total |= _cost_cells(report["total"]) if timed else {}
    rows = [_layer_row(layer, timed) for layer in report["layers"]]
    return tabulate([*rows, {}, total], width, left=_WORDS, optional=_OPTIONAL)


def _kind_row(kind: overview.Kind, total: Work, timed: bool) -> Row:
    cells = {"Operator": kind.label, "Layers": f"{kind.layers:,}", "MACs": _macs(kind.macs)}
    if not timed:
        return cells | {"Placement": kind.placement}
    if kind.placement == "host":
        return cells | {"Cycles": "host"}
    return cells | {
        "Cycles": f"{kind.cycles:,}",
        "Share": f"{kind.cycles / total['cycles']:.1%}",
        "Util": f"{kind.utilization:.0%}",
        **_share_cells(kind.causes, kind.vector_cycles),
        "uJ": significant(kind.energy_microjoules),
    }


def _layer_row(layer: Layer, timed: bool) -> Row:
    cells = {
        "Layer": layer["name"],
        "Op": overview.operator_label(layer),
        "Input": _without_batch(layer["input_shape"]),
        "Output": _without_batch(layer["output_shape"]),
        "Bits": str(layer["weight_bits"] or ""),
        "MACs": _macs(layer["macs"]),
    }
    if not timed:
        cells["Placement"] = layer["placement"]
    elif layer["placement"] == "host":
        cells |= dict.fromkeys(_cost_cells(layer), "") | {"Cycles": "host"}
    else:
        cells |= _cost_cells(layer)
    return cells | {"SNR dB": "" if layer["snr_db"] is None else f"{layer['snr_db']:.1f}"}


def _cost_cells(work: Work) -> dict[str, str]:
    return {
        "Cycles": f"{work['cycles']:,}",
        "ms": f"{work['milliseconds']:.3f}" if "milliseconds" in work else "",
        "Util": f"{work['utilization']:.0%}",
        **_share_cells(work["causes"], work["vector_cycles"]),
        "Bytes": compact(sum(work["bytes"].values())),
        "uJ": significant(work["energy_microjoules"]),
    }


def _share_cells(causes: Mapping[str, int], vector_cycles: int) -> dict[str, str]:
    cycles = max(sum(causes.values()), 1)
    shares = (f"{100 * causes[cause] / cycles:.0f}" for cause in CAUSES[1:])
    vector = f"{100 * vector_cycles / cycles:.0f}" if vector_cycles else ""
    return {**dict(zip(_WAIT_TITLES, shares, strict=True)), "Vec": vector}


def _without_batch(shape: Sequence[int]) -> str:
    return dimensions(shape[1:] if len(shape) > 1 and shape[0] == 1 else shape)


def _macs(macs: int) -> str:
    return compact(macs) if macs else ""
