"""Networks that need the vector unit, measured by the RTL with `sram`.

Prints the table in docs/performance.md: `python -m benchmarks.networks [NAME ...]`.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import systolith
from benchmarks import peers
from benchmarks.common import print_table, shared_folder


class Case(NamedTuple):
    network: str
    array: str
    weight_bits: int | None = None
    """For a float graph."""


CASES = (
    Case("vit_int8", "16x32"),
    Case("face_landmarks", "16x32"),
    Case("blazeface", "16x32"),
    Case("narrow_residual", "16x32"),
    Case("mobilenet_v1_uint8", "16x32"),
    Case("mobilenetv3_small", "16x32", 8),
    Case("shufflenet_v2", "16x32", 8),
    Case("unet_bilinear", "16x32", 8),
    Case("kws_lstm", "16x32", 8),
    Case("deit_tiny", "16x16", 8),
    Case("minilm", "16x16", 8),
    Case("minilm", "16x16", 4),
)


def run(shared: Path, case: Case) -> systolith.Result:
    folder = shared / "networks" / case.network
    graph = json.loads((folder / "case.json").read_bytes())["graph"]
    return systolith.run(
        f"hf://{graph['hub']}/{graph['file']}" if isinstance(graph, dict) else folder / graph,
        input=next(folder.glob("input-0.*")),
        array=case.array,
        weight_bits=case.weight_bits,
    )


def rows(shared: Path, cases: Iterable[Case]) -> Iterator[tuple[str, ...]]:
    for case in cases:
        report = run(shared, case).report
        if not report["match"] or report["segments"] > 1 or report["host"]["macs"]:
            raise SystemExit(f"{case.network} does not match, or does not run in one start")
        total, peer = report["total"], peers.ethos_cycles(shared, case.network, "sram")
        yield (
            case.network,
            f"{case.weight_bits} bits" if case.weight_bits else "the file's",
            case.array,
            f"{total['cycles']:,}",
            f"{total['utilization']:.0%}",
            f"{cycles:,}" if (cycles := peer["Ethos-U85-256"]) else "",
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args(arguments).names
    if not (shared := shared_folder()):
        print("Skipped the networks: $SYSTOLITH_SHARED is not a folder.")
        return
    cases = (case for case in CASES if case.network in names or not names)
    headings = ("Network", "Weights", "Array", "Cycles", "Utilization", "Ethos-U85-256")
    print_table(headings, rows(shared, cases))


if __name__ == "__main__":
    main()
