"""Runs the named benchmarks, or all of them: `make bench ARGS=speed`."""

import argparse
import importlib

BENCHMARKS = (
    *("cycles", "networks", "speed", "release"),
    *("accuracy", "transformers", "estimate", "language"),
)

parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
names = parser.parse_args().names or BENCHMARKS
if unknown := [name for name in names if name not in BENCHMARKS]:
    parser.error(f"there is no benchmark {unknown[0]!r}")
for name in names:
    print(f"## {name}\n", flush=True)
    importlib.import_module(f"benchmarks.{name}").main([])
