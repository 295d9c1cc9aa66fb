"""Fixed streams against their recorded timing, for logic that changes no value.

The baseline is what the design itself did, so this finds a change and cannot say who is right.
`python -m systolith.regress.checks.baseline` records it again after a deliberate one.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from zlib import crc32

import numpy as np

from systolith import cosim
from systolith.errors import HardwareError
from systolith.regress import stream_runs as runs
from systolith.regress.bench import Bench
from systolith.regress.checks.streams import WORKLOADS, blank_layer
from systolith.regress.configs import OBLONG
from systolith.regress.dice import Dice
from systolith.regress.stream_builder import StreamBuilder
from systolith.regress.streams import add_random_steps
from systolith_hw.config import BUS_BYTES, PROFILE_QUEUE_RECORDS
from systolith_hw.isa import AWAITED, Load, Store, Unit, Weights

CONFIG = OBLONG
FILE = Path(__file__).with_suffix(".json")
_POLLS = 40

Filler = Callable[[StreamBuilder, Dice], None]


def _random(stream: StreamBuilder, dice: Dice) -> None:
    add_random_steps(stream, dice, 10, 30)


def _beside(
    add: Callable[[StreamBuilder], None],
    kind: type[Load | Store | Weights],
    stream: StreamBuilder,
    dice: Dice,
) -> None:
    """More transfers than their queue holds compete with a unit that runs at its full rate."""
    add(stream)
    for _ in range(40):
        stream.add(kind(memory=stream.scratch + 8192, length=BUS_BYTES * dice.small(32)))


def _crowded_marks(stream: StreamBuilder, dice: Dice) -> None:
    """The queue of records fills behind long stores. Only a COMPUTE with a mark waits for it."""
    compute, _ = blank_layer(stream)
    stream.add(Store(memory=stream.scratch, length=32 * BUS_BYTES, runs=32), AWAITED)
    for mark in (1, 0) * 4 * PROFILE_QUEUE_RECORDS:
        stream.add(replace(compute, mark=mark, suspend=1), [Unit.LOAD])


STREAMS: dict[str, Filler] = {
    **{f"random {number}": _random for number in range(24)},
    **{
        f"{name} beside {kind.unit.name}": partial(_beside, workload.add, kind)
        for name, workload in WORKLOADS.items()
        for kind in (Load, Store, Weights)
    },
    "crowded marks": _crowded_marks,
}


def measure(name: str, bench: Bench) -> dict[str, int]:
    """The counters, and checksums of the `events` port and of the state registers in mid-run."""
    dice = Dice(np.random.default_rng(crc32(name.encode())))
    STREAMS[name](stream := StreamBuilder(bench.config, dice.data()), dice)
    stream.finish()
    bench.simulation.reset()
    runs.load(bench, dice, stream)
    started, states = runs.start(bench), list[list[int]]()
    while len(states) < _POLLS and not bench.wait(dice.small(300)):
        states.append([bench.read(f"{unit.name.lower()}_state") for unit in Unit])
    counters = runs.finish(bench, stream, started)
    events = [(cycle - started, bits) for cycle, bits in runs.events_since(bench, started)]
    checksums = {"events": crc32(str(events).encode()), "states": crc32(str(states).encode())}
    return {cause: counters[cause] for cause in runs.CAUSES} | checksums


def compare(name: str, bench: Bench, dice: Dice) -> None:
    found, recorded = measure(name, bench), json.loads(FILE.read_text(encoding="utf-8"))[name]
    changes = [f"{key} is {found[key]}, not {n}" for key, n in recorded.items() if found[key] != n]
    if changes:
        raise HardwareError(
            f"the timing differs from {FILE.name}: {'; '.join(changes)}. If that is meant, "
            "run `python -m systolith.regress.checks.baseline`"
        )


def record() -> None:
    with cosim.simulate(CONFIG, events=True) as simulation:
        bench = Bench(simulation, CONFIG, most_work=10**7)
        lines = [f'"{name}": {json.dumps(measure(name, bench))}' for name in STREAMS]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    record()
