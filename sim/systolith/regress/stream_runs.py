"""Runs a command stream on a bench, and compares all that can be seen with the interpreter."""

from bisect import bisect_left

import numpy as np

from systolith.check.arithmetic import MEMORY
from systolith.cosim.strobes import DONE, STARTED
from systolith.device import Memory
from systolith.driver import runtime
from systolith.driver.timing import cost
from systolith.errors import HardwareError
from systolith.regress.bench import Bench, expect
from systolith.regress.dice import Dice
from systolith.regress.stream_builder import PROFILE_BYTES, StreamBuilder
from systolith_hw.isa import WAIT_BITS, Unit, Vector, encode, words_of
from systolith_hw.registers import COUNTERS, PROFILE_RECORD_BYTES, Control, Status, Wait
from systolith_model.graph import Array

CAUSES = tuple(name for name in COUNTERS if name.startswith(("computing", "waiting")))
_MARK_LAG = 4
"""The counters run at most this many cycles behind a mark."""


def run_stream(
    bench: Bench, dice: Dice, stream: StreamBuilder, memory: Memory | None = None
) -> dict[str, int]:
    """Gives the counters."""
    load(bench, dice, stream, memory=memory)
    before = bench.simulation.job_cycles
    counters = finish(bench, stream, start(bench))
    busy = bench.simulation.job_cycles - before
    expect("the count of cycles with `busy` high", busy, counters["cycles"])
    return counters


def load(
    bench: Bench,
    dice: Dice,
    stream: StreamBuilder,
    code: bytes | None = None,
    memory: Memory | None = None,
) -> None:
    """Fills the memory and the settings. `code`, which ends the image, replaces the commands."""
    code = b"".join(map(encode, stream.commands)) if code is None else code
    end = stream.end + len(code)
    bench.summary = f"{len(stream.commands)} commands"
    bench.prepare(dice, range(stream.origin, end), stream.commands, memory)
    bench.write_memory(stream.origin, stream.initial.tobytes() + code)
    settings = {"base": 0, "size": end, "commands": stream.end, "command_bytes": len(code)}
    for name, value in (settings | {"profile": stream.origin}).items():
        bench.write(name, value)


def start(bench: Bench) -> int:
    """Gives a cycle before the job's first."""
    before = bench.simulation.cycles
    bench.write("control", Control.START)
    return before


def finish(bench: Bench, stream: StreamBuilder, started: int) -> dict[str, int]:
    """Waits for a job that must succeed, and gives its counters."""
    runtime.finish(bench)
    cycles = range(started, bench.simulation.cycles)
    expect("the status after ACKNOWLEDGE", Status(bench.read("status")), Status(0))
    check_memory(bench, stream)
    for unit in Unit:
        done = stream.counts[unit] % (1 << WAIT_BITS)
        state = bench.read(f"{unit.name.lower()}_state")
        expect(f"the state of {unit.name}", hex(state), hex(done << 16 | Wait.COMMAND))

    counters = {name: bench.read(name) for name in COUNTERS}
    exact = stream.interpreter.counters.copy()
    exact["command_beats"] = sum(map(words_of, stream.commands))
    vectors = (command for command in stream.commands if isinstance(command, Vector))
    exact["vector"] = sum(cost.vector_work(bench.config, command).beats for command in vectors)
    for name in ("computing", "vector", *(name for name in COUNTERS if name.endswith("_beats"))):
        expect(f"the counter {name}", counters[name], exact[name])
    if not counters["computing"] < counters["cycles"] < len(cycles):
        raise HardwareError(f"{counters['cycles']:,} cycles were counted in {len(cycles):,}")
    _check_records(bench, stream, counters)
    _check_events(bench, stream, started)
    bench.jobs.append((cycles, stream.commands))
    return counters


def check_memory(bench: Bench, stream: StreamBuilder) -> None:
    check_no_stray_write(bench, stream)
    expected = stream.interpreter.spaces[MEMORY][PROFILE_BYTES:]
    found = np.frombuffer(bench.read_memory(stream.scratch, len(expected)), np.uint8)
    if (wrong := np.flatnonzero(found != expected)).size:
        raise HardwareError(
            f"the byte at {stream.scratch + wrong[0]:#x} is {found[wrong[0]]:#04x}, where the "
            f"interpreter has {expected[wrong[0]]:#04x}; {len(wrong):,} bytes differ"
        )


def check_no_stray_write(bench: Bench, stream: StreamBuilder) -> None:
    bench.check_no_stray_write(stream.stored, record_addresses(stream.origin, len(stream.marks)))


def record_addresses(profile: int, marks: int) -> Array:
    """By record and byte."""
    return profile + PROFILE_RECORD_BYTES * np.arange(marks)[:, None] + np.arange(4 * len(COUNTERS))


def read_records(bench: Bench, stream: StreamBuilder) -> list[dict[str, int]]:
    data = bench.read_memory(stream.origin, len(stream.marks) * PROFILE_RECORD_BYTES)
    words = np.frombuffer(data, "<u4").reshape(-1, PROFILE_RECORD_BYTES // 4).tolist()
    return [dict(zip(COUNTERS, row, strict=False)) for row in words]


def events_since(bench: Bench, cycle: int) -> list[tuple[int, int]]:
    events = bench.simulation.events
    return events[bisect_left(events, (cycle, 0)) :]


def _check_events(bench: Bench, stream: StreamBuilder, started: int) -> None:
    """An event strobes once as each command starts, and once as it is done."""
    bits = np.array([bits for _, bits in events_since(bench, started)])
    for event, masks in (("start", STARTED), ("end", DONE)):
        for unit, mask in masks.items():
            strobes = int(np.count_nonzero(bits & mask))
            expect(f"the strobes for a {unit.name}'s {event}", strobes, stream.counts[unit])


def _check_records(bench: Bench, stream: StreamBuilder, counters: dict[str, int]) -> None:
    records = [*read_records(bench, stream), counters]
    before = dict.fromkeys(COUNTERS, 0)
    for record, vectors in zip(records, [*stream.marks, counters["computing"]], strict=True):
        expect("the sum of the causes", sum(record[name] for name in CAUSES), record["cycles"])
        late = vectors - record["computing"]
        if not 0 <= late <= _MARK_LAG or any(record[name] < before[name] for name in COUNTERS):
            raise HardwareError(f"the mark after {vectors} vectors has {record}, after {before}")
        before = record
