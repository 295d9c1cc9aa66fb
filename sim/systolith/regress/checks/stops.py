"""Jobs that fail at a chosen moment, after which nothing more may begin."""

from dataclasses import replace

from systolith.cosim.strobes import DONE, STARTED
from systolith.device import Memory
from systolith.regress import stream_runs as runs
from systolith.regress.bench import GUARD_BYTES, Bench, expect
from systolith.regress.checks.faults import expect_fault, recover, zero_field
from systolith.regress.checks.streams import blank_layer
from systolith.regress.dice import Dice
from systolith.regress.stream_builder import StreamBuilder
from systolith_hw.config import BUS_BYTES, OPEN_BURSTS
from systolith_hw.isa import COMMANDS, Command, Load, Store, Unit, Weights, encode, fields_of
from systolith_hw.registers import Control, Fault

Reader = tuple[str, type[Load | Weights] | None]

READERS: dict[str, Reader] = {
    "commands": ("command_beats", None),
    "weights": ("weight_beats", Weights),
    "load": ("input_beats", Load),
}
"""The counter of each one's beats, and its command."""


def failed_beats(reader: Reader, bench: Bench, dice: Dice) -> None:
    """A beat that comes with an error reaches no unit, so it is not counted."""
    _read_nothing(reader, bench, dice, 2 * GUARD_BYTES, 3 * GUARD_BYTES, Fault.READ_ERROR)


def no_read_outside(reader: Reader, bench: Bench, dice: Dice) -> None:
    """A read beyond the image does not reach the bus, where memory would have answered it."""
    _read_nothing(reader, bench, dice, GUARD_BYTES // 2, GUARD_BYTES // 2, Fault.OUT_OF_BOUNDS)


def _read_nothing(
    reader: Reader, bench: Bench, dice: Dice, address: int, size: int, fault: Fault
) -> None:
    """`address` and `size` count from the place of the job's one command."""
    counter, kind = reader
    stream = StreamBuilder(bench.config, dice.data())
    command = (kind or Load)(memory=stream.end + address, length=4 * BUS_BYTES)
    runs.load(bench, dice, stream, encode(command))
    bench.write("size", stream.end + size)
    if not kind:
        bench.write("commands", command.memory)
    runs.start(bench)
    expect_fault(bench, fault)
    expect(f"the counter {counter}", bench.read(counter), 0)
    recover(bench, dice, stream)


def failed_store(bench: Bench, dice: Dice) -> None:
    """A STORE whose last burst is answered with an error does not count as done."""
    stream = StreamBuilder(bench.config, dice.data())
    refused = stream.end + 2 * GUARD_BYTES
    runs.load(
        bench,
        dice,
        stream,
        encode(Load(memory=stream.scratch)) + encode(Store(after_load=1, memory=refused)),
    )
    bench.write("size", refused + GUARD_BYTES)
    started = runs.start(bench)
    expect_fault(bench, Fault.WRITE_ERROR)
    expect("the count of commands that are done", _strobes(bench, started)[1], 1)


KINDS = {unit.name: kind for unit, kind in COMMANDS.items()}


def illegal_never_starts(kind: type[Command], bench: Bench, dice: Dice) -> None:
    """A command with a count of 0 does not reach its unit."""
    stream = StreamBuilder(bench.config, dice.data())
    name = dice.one_of(*(field.name for field in fields_of(kind) if field.positive))
    runs.load(bench, dice, stream, zero_field(kind, name, bench, dice))
    started = runs.start(bench)
    expect_fault(bench, Fault.ILLEGAL_COMMAND)
    expect("the count of commands that started", _strobes(bench, started)[0], 0)


def nothing_after_outside(kind: type[Load | Store], bench: Bench, dice: Dice) -> None:
    """A run leaves the image. The next wraps round into it, and must not reach the bus."""
    stream = StreamBuilder(bench.config, dice.data())
    transfer = kind(memory=(1 << 32) - 1, runs=2, memory_run_step=stream.scratch + 1)
    runs.load(bench, dice, stream, encode(transfer))
    runs.start(bench)
    expect_fault(bench, Fault.OUT_OF_BOUNDS)
    expect("the beats that moved", bench.read("input_beats") + bench.read("output_beats"), 0)
    recover(bench, dice, stream)


def abort_with_writes_waiting(bench: Bench, dice: Dice) -> None:
    """A STORE has all the bursts open that it may. Its next, and a mark's record, are dropped."""
    parts = bench.config.beat_parts
    stream, latency = StreamBuilder(bench.config, dice.data()), 4 * OPEN_BURSTS * parts
    compute = replace(blank_layer(stream, OPEN_BURSTS)[0], keep_x=15, suspend=1)
    stream.add(Store(memory=stream.scratch, runs=OPEN_BURSTS, memory_run_step=1), [Unit.LOAD])
    stream.add(replace(compute, height=2 * parts, keep_y=parts, mark=1), [Unit.LOAD])
    expected = stream.stored
    stream.add(Store(memory=stream.scratch + OPEN_BURSTS))
    runs.load(bench, dice, stream, memory=Memory(2 * BUS_BYTES, latency))
    runs.start(bench)
    while not bench.read("compute_state") >> 16 and not bench.wait(8):
        pass
    bench.write("control", Control.ABORT)
    expect_fault(bench, Fault.ABORTED)
    bench.check_no_stray_write(expected)
    recover(bench, dice, stream)


def _strobes(bench: Bench, cycle: int) -> list[int]:
    """The commands that have started since then, and those that are done, by the event ports."""
    events = [bits for _, bits in runs.events_since(bench, cycle)]
    masks = (sum(STARTED.values()), sum(DONE.values()))
    return [sum((bits & mask).bit_count() for bits in events) for mask in masks]
