"""How far `--backend estimate` is from the RTL, over graphs, arrays and memories.

Gives the figures of docs/sizing.md: `python -m benchmarks.estimate`.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.common import print_table, shared_folder
from systolith import cosim, driver
from systolith.api import workload_for
from systolith.cosim.session import Simulation
from systolith.device import PRESETS, Memory
from systolith.driver.program import Counters, Program
from systolith.errors import InputError
from systolith.examples import EXAMPLES
from systolith.options import Options
from systolith.runs.hardware import choose_hardware
from systolith.runs.workload import Workload
from systolith_hw.config import BUS_WIDTHS

ARRAYS = ("16x16", "16x32", "8x8")
LONG_LAYER_CYCLES = 1000
TOTAL_TOLERANCE, LAYER_TOLERANCE = 0.03, 0.10
HEADINGS = ("Array", "Memory", "Graphs", "Worst total", "Layers", "Mean layer", "Worst layer")


class Comparison(NamedTuple):
    """One run: the counters of each layer."""

    estimated: list[Counters]
    measured: list[Counters]

    @property
    def total_error(self) -> float:
        return _cycles(self.estimated) / _cycles(self.measured) - 1

    @property
    def layer_errors(self) -> list[float]:
        pairs = zip(self.estimated, self.measured, strict=True)
        return [a.cycles / b.cycles - 1 for a, b in pairs if b.cycles > LONG_LAYER_CYCLES]

    @property
    def on_target(self) -> bool:
        layers = all(abs(error) <= LAYER_TOLERANCE for error in self.layer_errors)
        return layers and abs(self.total_error) <= TOTAL_TOLERANCE


def measure(
    device: Simulation, workload: Workload, program: Program, memory: Memory
) -> list[Counters]:
    device.allocate(program.memory_bytes)
    device.configure(memory=memory)
    return driver.run_program(program, device, workload.inputs).counters


def graphs(shared: Path | None) -> Iterator[tuple[str, Path, Options]]:
    """The examples, and each shared case and graph file."""
    for example in EXAMPLES:
        yield example.name, example.path, Options()
    if shared is None:
        return
    for file in sorted(shared.glob("cases/*/*/case.json")):
        case, folder = json.loads(file.read_text()), file.parent
        files = {name: folder / case[name] for name in ("weights", "set_file") if name in case}
        options = Options(input=next(folder.glob("input-0.*"), None), **files)
        yield f"{folder.parent.name}/{folder.name}", folder / case["graph"], options
    for file in sorted([*shared.glob("graphs/*.json"), *shared.glob("public/*.json")]):
        yield f"{file.parent.name}/{file.stem}", file, Options()


def _cycles(layers: Sequence[Counters]) -> int:
    return sum(layer.cycles for layer in layers)


def _rows(
    jobs: dict[str, Workload], options: argparse.Namespace, notes: list[str]
) -> Iterator[tuple[str, ...]]:
    for array in options.array or ARRAYS:
        config = choose_hardware(Options(array=array, bus_bits=options.bus_bits)).config
        with cosim.simulate(config) as device:
            for memory in PRESETS.values():
                runs = []
                for name, workload in jobs.items():
                    label = f"{name} on {array}, {memory}"
                    program = driver.compile_graph(workload.graph, config, memory)
                    estimated = driver.estimate_program(program, memory)
                    if _cycles(estimated) > options.most_cycles:
                        notes.append(f"Left out, as longer than --most-cycles: {label}")
                    elif estimated:
                        runs.append(
                            Comparison(estimated, measure(device, workload, program, memory))
                        )
                        print(line := f"{label}: {_describe(runs[-1])}", file=sys.stderr)
                        notes += [] if runs[-1].on_target else [f"Outside the target: {line}"]
                yield array, str(memory), *_summary(runs)


def _describe(run: Comparison) -> str:
    worst = max(run.layer_errors, key=abs, default=0)
    return f"{_cycles(run.measured):,} cycles, {run.total_error:+.2%}; worst layer {worst:+.1%}"


def _summary(runs: Sequence[Comparison]) -> tuple[str, ...]:
    layers = [abs(error) for run in runs for error in run.layer_errors]
    total = max((abs(run.total_error) for run in runs), default=0)
    mean, worst = fmean(layers or [0]), max(layers, default=0)
    return str(len(runs)), f"{total:.1%}", str(len(layers)), f"{mean:.2%}", f"{worst:.1%}"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--array", action="append", help=f"default: {', '.join(ARRAYS)}")
    parser.add_argument("--bus-bits", type=int, choices=BUS_WIDTHS, help="default: 128")
    parser.add_argument("--most-cycles", type=float, default=inf, help="leave out longer runs")
    parser.add_argument("--only", default="", help="the graphs whose names contain this")
    options = parser.parse_args(arguments)
    shared, jobs, notes = shared_folder(), {}, []
    if shared is None:
        notes.append("Only the examples ran: $SYSTOLITH_SHARED is not a folder.")
    for name, path, given in graphs(shared):
        if options.only in name:
            try:
                jobs[name] = workload_for(path, given)
            except InputError as error:
                notes.append(f"Left out, as it does not run as it stands: {name}: {error}")
    print_table(HEADINGS, _rows(jobs, options, notes))
    print("\n".join(notes))


if __name__ == "__main__":
    main()
