"""The simulator's speed and the time from an edit to a verdict, beside those of an earlier commit.

Prints a table of docs/performance.md: `python -m benchmarks.release [COMMIT]`. It needs a clone,
and an otherwise idle machine.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import systolith
from benchmarks.common import print_table
from systolith.cosim import cache

RELEASE = "4c8a59a"
ROOT = Path(__file__).parents[1]
PACKAGES = ("hw", "model", "sim")
LONG, SHORT = "1,52,52,128", "1,8,8,16"
REPEATS = 5


class Tree:
    """The sources of one commit, with a cache of their own."""

    def __init__(self, sources: Path, work: Path) -> None:
        self._work = work
        work.mkdir()
        (work / "tools").symlink_to(cache.root() / "tools")
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(sources / name) for name in PACKAGES),
            "SYSTOLITH_CACHE": str(work),
        }

    def layer(self, shape: str, *options: str) -> dict[str, Any]:
        """The report of a 3x3 convolution, which must match."""
        command = [sys.executable, "-m", "systolith", "layer", "conv", "--input-shape", shape]
        command += [*options, "--out", "out"]
        run = subprocess.run(command, cwd=self._work, env=self._environment, capture_output=True)
        if run.returncode:
            raise SystemExit(run.stderr.decode())
        return dict(json.loads((self._work / "out/report.json").read_bytes()))

    def cycles_per_second(self, array: str) -> float:
        report = self.layer(LONG, "--array", array)
        return float(report["total"]["cycles"] / report["simulation"]["seconds"])

    def seconds_after_an_edit(self, *options: str) -> float:
        """An edit of any hardware file outdates these two folders, whole, and nothing else."""
        for name in ("verilog", "verilator"):
            shutil.rmtree(self._work / name)
        start = time.perf_counter()
        self.layer(SHORT, *options)
        return time.perf_counter() - start


def rows(then: Tree, now: Tree) -> Iterator[tuple[str, ...]]:
    def row(title: str, before: float, after: float) -> tuple[str, ...]:
        return title, f"{before:,.0f}", f"{after:,.0f}", f"{after / before:.2f}"

    def speed(array: str) -> tuple[str, ...]:
        # In turns, so that a busy moment does not fall on one tree alone.
        runs = [[tree.cycles_per_second(array) for tree in (then, now)] for _ in range(REPEATS)]
        return row(f"Cycles a second on {array}", *map(max, zip(*runs, strict=True)))

    yield speed("32x32")
    before = then.seconds_after_an_edit()
    yield row("Seconds from an edit to the verdict, on 16x16", before, now.seconds_after_an_edit())
    yield speed("16x16")
    now.layer(SHORT, "--array", "4x4", "--waves")  # Verilator's runtime for waves is built once.
    waves = now.seconds_after_an_edit("--waves")
    yield row("Seconds from an edit to waves, beside the earlier verdict", before, waves)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default=RELEASE)
    commit = parser.parse_args(arguments).commit
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit, *PACKAGES], stdout=subprocess.PIPE
    )
    if archive.returncode:
        raise SystemExit(f"This needs a git clone that has the commit {commit}.")
    systolith.setup()
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        trees = Tree(folder, folder / "then"), Tree(ROOT, folder / "now")
        print_table(("", f"At {commit}", "Now", "Ratio"), rows(*trees))


if __name__ == "__main__":
    main()
