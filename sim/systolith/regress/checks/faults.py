"""Jobs that go wrong. Each must end in a status, write nothing stray, and leave the next clean."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from systolith.device import Memory
from systolith.driver import HardwareFault, runtime
from systolith.errors import HardwareError
from systolith.regress import stream_runs as runs
from systolith.regress.bench import GUARD_BYTES, Bench, expect
from systolith.regress.checks.streams import blank_layer
from systolith.regress.dice import Dice
from systolith.regress.stream_builder import StreamBuilder
from systolith.regress.streams import random_stream
from systolith_hw.config import BUS_BYTES
from systolith_hw.isa import (
    AWAITED,
    COMMANDS,
    FORMS,
    OPCODE_BITS,
    Command,
    Compute,
    Drain,
    Load,
    Output,
    Store,
    Unit,
    Vector,
    Weights,
    encode,
    fields_of,
    largest,
)
from systolith_hw.registers import (
    COUNTERS,
    IDENTITY,
    PROFILE_RECORD_BYTES,
    REGISTERS,
    Control,
    Fault,
    Status,
    Wait,
    checksum,
)

_SETTINGS = [name for name, register in REGISTERS.items() if register.access == "read-write"]


def back_to_back(bench: Bench, dice: Dice) -> None:
    """A job starts while the last one's interrupt is high, and ignores meddling while it runs."""
    runs.load(bench, dice, stream := short_stream(bench, dice))
    runs.start(bench)
    _await_interrupt(bench)
    expect("the status", Status(bench.read("status")), Status.DONE)
    runs.check_memory(bench, stream)

    runs.load(bench, dice, stream := random_stream(dice, bench.config))
    started = runs.start(bench)
    bench.wait(1)
    expect("the status", Status(bench.read("status")), Status.BUSY)
    _expect_refusal(partial(bench.write, dice.one_of(*_SETTINGS), 0))
    bench.write("control", Control.START | Control.ACKNOWLEDGE)
    runs.finish(bench, stream, started)
    bench.bins["job.back_to_back"] += 1


def empty(bench: Bench, dice: Dice) -> None:
    """A job without commands, between accesses that the registers must refuse."""
    runs.load(bench, dice, short_stream(bench, dice), b"")
    _expect_refusal(partial(bench.write, "status", 0))
    _expect_refusal(partial(bench.read_register, 0xFC))
    runs.start(bench)
    runtime.finish(bench)
    expect("the commands read", bench.read("command_beats"), 0)
    bench.check_no_stray_write()
    bench.bins["job.empty"] += 1


def reset(bench: Bench, dice: Dice) -> None:
    stream = _interrupted(bench, dice)
    bench.bins["job.reset_while_busy"] += bench.read("status") == Status.BUSY
    bench.simulation.reset()
    constants = {"identity": IDENTITY, "configuration": checksum(bench.config)}
    for name in REGISTERS:
        expect(f"after a reset, {name}", bench.read(name), constants.get(name, 0))
    for name in _SETTINGS:
        value = int(dice.data().integers(1 << 32))
        bench.simulation.write_register(REGISTERS[name].offset, value)
        expect(f"the setting {name}", bench.read(name), value & REGISTERS[name].mask)
    recover(bench, dice, stream)


def abort(bench: Bench, dice: Dice) -> None:
    # It cannot finish first: with this as its last command, it can only be found deadlocked.
    stream = _interrupted(bench, dice, encode(Load(after_store=4096)))
    bench.write("control", Control.ABORT)
    expect_fault(bench, Fault.ABORTED)
    recover(bench, dice, stream)


TRANSFERS = {"reading": Load, "writing": Store}


def abort_on_the_bus(kind: type[Load | Store], bench: Bench, dice: Dice) -> None:
    """The interrupt waits for the answer to an open burst, which the next job must not get."""
    stream, latency = short_stream(bench, dice), 400
    last_byte = int(stream.stored[-1])
    runs.load(bench, dice, stream, encode(kind(memory=last_byte)), Memory(BUS_BYTES, latency))
    runs.start(bench)
    bench.wait(latency + latency // 4)
    bench.write("control", Control.ABORT)
    expect("the interrupt, with a burst open,", bench.wait(latency // 2), False)
    expect_fault(bench, Fault.ABORTED)
    recover(bench, dice, stream)


CLIENTS = {name: name for name in ("commands", "weights", "load", "store", "profile")}


def bus_error(client: str, bench: Bench, dice: Dice) -> None:
    """The memory refuses an address that the `size` register allows."""
    stream = _stray_access(client, bench, dice, GUARD_BYTES + PROFILE_RECORD_BYTES)
    bench.write("size", bench.read("size") + 4 * GUARD_BYTES)
    runs.start(bench)
    expect_fault(bench, Fault.WRITE_ERROR if client in ("store", "profile") else Fault.READ_ERROR)
    recover(bench, dice, stream)


def out_of_bounds(client: str, bench: Bench, dice: Dice) -> None:
    """An access reaches just beyond the image, into memory that would have answered."""
    stream = _stray_access(client, bench, dice, 0)
    runs.start(bench)
    expect_fault(bench, Fault.OUT_OF_BOUNDS)
    recover(bench, dice, stream)


def image_wraps(bench: Bench, dice: Dice) -> None:
    """An image may end at the top of the bus's addresses, but not beyond."""
    runs.load(bench, dice, stream := short_stream(bench, dice))
    bench.write("size", (1 << 32) - bench.read("base"))
    runs.finish(bench, stream, runs.start(bench))

    runs.load(bench, dice, stream)
    bench.write("size", (1 << 32) - bench.read("base") + BUS_BYTES)
    runs.start(bench)
    expect_fault(bench, Fault.OUT_OF_BOUNDS)
    expect("the commands read", bench.read("command_beats"), 0)
    recover(bench, dice, stream)


def _stray_access(client: str, bench: Bench, dice: Dice, distance: int) -> StreamBuilder:
    """Loads a job in which `client` reaches the byte that is `distance` beyond the image."""
    stream = short_stream(bench, dice)
    if client == "profile":
        compute, drain = blank_layer(stream)
        stream.add(replace(compute, mark=1), after=AWAITED)
        stream.add(drain)
    code = [*map(encode, stream.commands)]
    kinds: dict[str, type[Load | Store | Weights]] = {
        "load": Load,
        "store": Store,
        "weights": Weights,
    }
    kind = kinds.get(client)
    beyond = stream.end + sum(map(len, code)) + len(encode(kind()) if kind else b"") + distance
    if kind:
        unit = BUS_BYTES if kind is Weights else 1
        length = unit * (1 if distance else dice.small(600))
        code.insert(
            dice.between(0, len(code)), encode(kind(memory=beyond + unit - length, length=length))
        )
    # The answer to the record then comes after the last command is done.
    memory = Memory(BUS_BYTES, 200) if client == "profile" else None
    runs.load(bench, dice, stream, b"".join(code), memory)
    if client == "commands":
        bench.write("commands", beyond if distance else stream.end + BUS_BYTES)
    if client == "profile":
        record = beyond + -beyond % PROFILE_RECORD_BYTES
        bench.write("profile", record)
        bench.write("size", record + 4 * len(COUNTERS) - 1)  # It lacks the record's last beat.
    return stream


def _unknown_opcode(bench: Bench, dice: Dice) -> bytes:
    return (
        bytes([dice.one_of(*(n for n in range(1, 1 << OPCODE_BITS) if n not in FORMS))]) * BUS_BYTES
    )


def _too_wide(bench: Bench, dice: Dice) -> bytes:
    more = dice.small(largest(Drain, "tile_channels") - bench.config.columns)
    return encode(Drain(tile_channels=bench.config.columns + more))


def _short_with_operand(bench: Bench, dice: Dice) -> bytes:
    code, mode = encode(Drain()), dice.one_of(Output.ADD, Output.RESCALE)
    offset = next(field.offset for field in fields_of(Drain) if field.name == "mode")
    return (int.from_bytes(code, "little") | mode << offset).to_bytes(len(code), "little")


def zero_field(kind: type[Command], name: str, bench: Bench, dice: Dice) -> bytes:
    if name == "instructions":
        return encode(Vector(instructions=0, program=()))
    return encode(replace(kind(), **{name: 0}))


Illegal = Callable[[Bench, Dice], bytes]

ILLEGAL: dict[str, Illegal | None] = {
    "blank": lambda bench, dice: bytes(BUS_BYTES),
    "opcode": _unknown_opcode,
    "truncated": None,
    "too wide": _too_wide,
    "short with operand": _short_with_operand,
    **{
        f"{unit.name} {field.name}": partial(zero_field, kind, field.name)
        for unit, kind in COMMANDS.items()
        for field in fields_of(kind)
        if field.positive
    },
}


def illegal(make: Illegal | None, bench: Bench, dice: Dice) -> None:
    stream = short_stream(bench, dice)
    code = [*map(encode, stream.commands)]
    if make:
        code.insert(dice.between(0, len(code)), make(bench, dice))
    else:
        code.append(encode(Drain(mode=Output.ADD))[: BUS_BYTES * dice.between(1, 2)])
    runs.load(bench, dice, stream, b"".join(code))
    runs.start(bench)
    expect_fault(bench, Fault.ILLEGAL_COMMAND)
    recover(bench, dice, stream)


DEPENDENCIES = {
    f"{unit.name} after {other.name}": (unit, other) for unit in Unit for other in AWAITED
}


def dependency(pair: tuple[Unit, Unit], bench: Bench, dice: Dice) -> None:
    """The last command waits for one that never comes."""
    unit, awaited = pair
    stream = short_stream(bench, dice)
    waits = {f"after_{awaited.name.lower()}": stream.counts[awaited] + dice.small(4000)}
    deadlock(bench, dice, stream, COMMANDS[unit](**waits), Wait[awaited.name])


def _without_weights(stream: StreamBuilder) -> tuple[Command, Wait]:
    return Compute(weights=stream.interpreter.appended), Wait.WEIGHTS


def _without_records(stream: StreamBuilder) -> tuple[Command, Wait]:
    return Drain(parameters=stream.interpreter.appended), Wait.WEIGHTS


def _without_sums(stream: StreamBuilder) -> tuple[Command, Wait]:
    return blank_layer(stream)[1], Wait.COMPUTE


def _without_drain(stream: StreamBuilder) -> tuple[Command, Wait]:
    return blank_layer(stream, stream.config.accumulator_depth + 1)[0], Wait.DRAIN


Starved = Callable[[StreamBuilder], tuple[Command, Wait]]

STARVED: dict[str, Starved] = {
    "no weights": _without_weights,
    "no records": _without_records,
    "no sums": _without_sums,
    "no drain": _without_drain,
}


def starved(make: Starved, bench: Bench, dice: Dice) -> None:
    """The last command begins, and then lacks what another unit should give it."""
    stream = short_stream(bench, dice)
    deadlock(bench, dice, stream, *make(stream))


def deadlock(bench: Bench, dice: Dice, stream: StreamBuilder, last: Command, wait: Wait) -> None:
    runs.load(bench, dice, stream, b"".join(map(encode, [*stream.commands, last])))
    runs.start(bench)
    expect_fault(bench, Fault.DEADLOCK)
    for unit in Unit:
        state = stream.counts[unit] << 16 | (wait if unit == last.unit else Wait.COMMAND)
        expect(
            f"the state of {unit.name}", hex(bench.read(f"{unit.name.lower()}_state")), hex(state)
        )
    runs.check_memory(bench, stream)
    recover(bench, dice, stream)


def short_stream(bench: Bench, dice: Dice) -> StreamBuilder:
    return random_stream(dice, bench.config, most_steps=3)


def _interrupted(bench: Bench, dice: Dice, more: bytes = b"") -> StreamBuilder:
    """Runs a job until some unit has finished some of its commands."""
    stream = random_stream(dice, bench.config)
    runs.load(bench, dice, stream, b"".join(map(encode, stream.commands)) + more)
    runs.start(bench)
    unit = dice.one_of(*Unit)
    done = dice.between(0, max(0, stream.counts[unit] - 1))
    while bench.read(f"{unit.name.lower()}_state") >> 16 < done and not bench.wait(100):
        pass
    bench.wait(dice.small(100))
    return stream


def _await_interrupt(bench: Bench) -> None:
    while not bench.wait(runtime.POLL_CYCLES):
        pass


def expect_fault(bench: Bench, fault: Fault) -> None:
    _await_interrupt(bench)
    expect("the fault", Fault(bench.read("fault")), fault)
    expect("the status", Status(bench.read("status")), Status.DONE | Status.FAILED)
    try:
        runtime.finish(bench)
    except HardwareFault as error:
        expect("the fault that the driver reports", error.fault, fault)
    else:
        raise HardwareError(f"the driver did not report {fault.name}")
    bench.bins[f"fault.{fault.name.lower()}"] += 1


def _expect_refusal(access: Callable[[], object]) -> None:
    try:
        access()
    except HardwareError as error:
        if "SLVERR" not in str(error):
            raise
    else:
        raise HardwareError("a register access that must get SLVERR was accepted")


def recover(bench: Bench, dice: Dice, stream: StreamBuilder) -> None:
    """The accelerator is at rest, has written only where its commands say, and works again."""
    runs.check_no_stray_write(bench, stream)
    counters = [bench.read(name) for name in COUNTERS]
    memory = bench.read_memory(stream.origin, len(stream.initial))
    expect("the interrupt", bench.simulation.wait(100), False)
    expect("what the counters read at rest", [bench.read(name) for name in COUNTERS], counters)
    if memory != bench.read_memory(stream.origin, len(memory)):
        raise HardwareError("the memory was written after the job had stopped")
    runs.run_stream(bench, dice, short_stream(bench, dice))
