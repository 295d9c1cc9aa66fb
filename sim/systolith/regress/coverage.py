"""Verilator's line and toggle coverage of the design, and the probes of the functional bins."""

import re
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from systolith import cosim
from systolith.regress.bins import PROBES
from systolith.regress.netlist import declarations, first_instance, netlist
from systolith_hw.config import Config

GOALS = {"line": 0.99, "toggle": 0.92}
WAIVERS = Path(__file__).with_name("waivers.toml")

_SIGNAL = re.compile(r"(?<![\w'])[a-z]\w*")
_PROBE = "  reg _probe_{0} = 0; always @(posedge clk) if ({1}) _probe_{0} <= 1;  // {2}"


class Point(NamedTuple):
    """A block or branch of statements, or one direction of one bit's change."""

    kind: str
    line: int
    detail: str
    instance: str


@cache
def _lines(config: Config) -> list[str]:
    """The probes are in the top module. A probe whose signals are gone is left out."""
    signals, probes = declarations(netlist(config)), []
    for number, (name, (place, condition)) in enumerate(PROBES.items()):
        module = first_instance(config, place)
        if all((module, signal) in signals for signal in _SIGNAL.findall(condition)):
            reaching = _SIGNAL.sub(rf"{place}.\g<0>", condition) if place else condition
            probes.append(_PROBE.format(number, reaching, name))
    lines = []
    for text, module, _ in netlist(config):
        lines += probes * (text == "endmodule" and not module)
        lines.append(text)
    return lines


def probed(config: Config) -> str:
    """The design with its probes. Each is a branch, which Verilator's line coverage counts."""
    return "".join(f"{text}\n" for text in _lines(config))


def read(config: Config, file: Path) -> tuple[str, Counter[str]]:
    """The bits of `Findings.points`, and the probes' hits."""
    counts, probes = _counts(config, file)
    bits = "".join("1" if counts[point] else "0" for point in sorted(counts, reverse=True))
    return f"{int(bits, 2):x}", probes


def summarize(config: Config, reached: int) -> tuple[dict[str, Any], list[str]]:
    """The figures for each kind of point, and a line about each signal or branch with a hole."""
    with tempfile.TemporaryDirectory(prefix="systolith-") as folder:
        with cosim.simulate(probed(config), coverage=(file := Path(folder, "coverage.dat"))):
            pass
        points = sorted(_counts(config, file)[0])
    waivers = tomllib.loads(WAIVERS.read_text(encoding="utf-8"))["waiver"]
    tally, holes = Counter[tuple[str, str, bool]](), Counter[str]()
    for point, bit in zip(points, f"{reached:0{len(points)}b}"[::-1], strict=True):
        subject = _subject(config, point)
        waiver = _waiver(tuple(w["pattern"] for w in waivers), subject)
        tally[point.kind, waiver, bit == "1"] += 1
        if bit == "0" and not waiver:
            holes[subject] += 1

    figures: dict[str, Any] = {}
    for kind, goal in GOALS.items():
        hit, missed = tally[kind, "", True], tally[kind, "", False]
        own = {key: count for key, count in tally.items() if key[0] == kind}
        figures[kind] = {
            "reached": hit,
            "points": hit + missed,
            "fraction": hit / (hit + missed),
            "goal": goal,
            "fraction_without_waivers": sum(n for key, n in own.items() if key[2])
            / sum(own.values()),
            "waivers": [
                {"reason": waiver["reason"], "points": count}
                for waiver in waivers
                if (count := sum(tally[kind, waiver["pattern"], bit] for bit in (False, True)))
            ],
        }
    return figures, [f"{count:5} {subject}" for subject, count in sorted(holes.items())]


@cache
def _waiver(patterns: tuple[str, ...], subject: str) -> str:
    return next((pattern for pattern in patterns if re.search(pattern, subject)), "")


def _subject(config: Config, point: Point) -> str:
    """What waivers match: the kind, the module, and then the signal, or the branch and its line."""
    module, text = point.instance, _lines(config)[point.line - 1]
    if point.kind == "toggle":
        signal = re.sub(r"(\[\d+\])?:\d->\d$", "", point.detail)
        signal = re.sub(r"__0([0-9A-Fa-f]{2})", lambda escape: chr(int(escape[1], 16)), signal)
        return f"toggle {module or 'top'} {signal}"
    return f"line {module or 'top'} {point.detail} {point.line}: {text.strip()}"


def _counts(config: Config, file: Path) -> tuple[Counter[Point], Counter[str]]:
    counts, probes, lines = Counter[Point](), Counter[str](), _lines(config)
    for fields, count in _records(file):
        text = lines[int(fields["l"]) - 1]
        if not text.startswith("  reg _probe_"):
            kind = "toggle" if fields["page"].startswith("v_toggle") else "line"
            instance = fields["h"].partition(".accelerator")[2].lstrip(".")
            counts[Point(kind, int(fields["l"]), fields["o"], instance)] += count
        elif fields["o"] == "if":
            probes[text.rpartition("// ")[2]] += count
    return counts, probes


def _records(file: Path) -> Iterator[tuple[dict[str, str], int]]:
    for record in file.read_text(encoding="utf-8").splitlines():
        if record.startswith("C '"):
            key, _, count = record.removeprefix("C '\x01").rpartition("' ")
            fields = dict(field.split("\x02") for field in key.split("\x01"))
            if fields["f"].endswith("design.v"):
                yield fields, int(count)
