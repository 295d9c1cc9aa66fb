"""Runs a program on a device: segments on the accelerator, and the steps between on the host."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from systolith.device import Device
from systolith.driver.program import Counters, Program, Segment
from systolith.errors import HardwareError
from systolith_hw.config import BUS_BYTES
from systolith_hw.isa import Unit
from systolith_hw.registers import (
    COUNTERS,
    IDENTITY,
    PROFILE_RECORD_BYTES,
    REGISTERS,
    Control,
    Fault,
    Wait,
    checksum,
)
from systolith_model.errors import InputError
from systolith_model.graph import Array

POLL_CYCLES = 50_000
PATIENCE_CYCLES = 500_000
"""Enough for the slowest memory."""
_ACTIVITY = ("computing", "vector", *(name for name in COUNTERS if name.endswith("_beats")))


class HardwareFault(HardwareError):
    """A job failed or hung. `fault` is None if the watchdog gave up on it."""

    def __init__(self, message: str, fault: Fault | None = None) -> None:
        super().__init__(message)
        self.fault = fault


@dataclass(frozen=True)
class Execution:
    tensors: dict[str, Array]
    """The inputs, all that was read back from the device, and each host step's result."""
    counters: list[Counters]
    """One for each layer of each segment."""
    turns: list[Counters]
    """One for each of the program's `turns`."""


def run_program(
    program: Program,
    device: Device,
    inputs: Mapping[str, Array],
    progress: Callable[[int], None] | None = None,
    patience: int = PATIENCE_CYCLES,
) -> Execution:
    """`progress` is told the cycles so far, now and then. `patience` is as for `finish`."""
    if program.segments:
        found = (_read(device, "identity"), _read(device, "configuration"))
        if found != (IDENTITY, checksum(program.config)):
            raise InputError("the program was compiled for another hardware configuration")
    for address, data in program.image:
        device.write_memory(address, data)

    tensors, turns = dict(inputs), list[Counters]()

    def value(name: str) -> Array:
        return tensors[name] if name in tensors else program.constants[name]

    def report(cycles: int) -> None:
        if progress:
            progress(sum(turn.cycles for turn in turns) + cycles)

    for step in program.steps:
        if not isinstance(step, Segment):
            tensors[step.output] = step.operator.execute(*map(value, step.inputs))
            continue
        for placed in step.inputs:
            device.write_memory(placed.address, value(placed.name).tobytes())
        start(device, step, program.memory_bytes)
        finish(device, report if progress else None, patience)
        turns += _turn_counters(device, step)
        for placed in step.outputs:
            data = device.read_memory(placed.address, placed.size)
            tensors[placed.name] = np.frombuffer(data, placed.type.dtype).reshape(placed.type.shape)
    return Execution(tensors, program.by_layer(turns), turns)


def start_writes(segment: Segment, memory_bytes: int, base: int = 0) -> list[tuple[int, int]]:
    """The offsets and values that start a segment."""
    values = {
        "base": base,
        "size": memory_bytes,
        "commands": segment.command_address,
        "command_bytes": segment.command_bytes,
        "profile": segment.profile_address,
        "control": int(Control.START),
    }
    return [(REGISTERS[name].offset, value) for name, value in values.items()]


def start(device: Device, segment: Segment, memory_bytes: int, base: int = 0) -> None:
    for offset, value in start_writes(segment, memory_bytes, base):
        device.write_register(offset, value)


def finish(
    device: Device, progress: Callable[[int], None] | None = None, patience: int = PATIENCE_CYCLES
) -> None:
    """Sleeps until the interrupt, and clears it. Raises `HardwareFault` if the job failed, or
    computed and moved nothing for `patience` cycles."""
    seen, quiet, spent = None, 0, 0
    poll = shortest = min(POLL_CYCLES, patience)
    while not device.wait(poll):
        activity = [_read(device, name) for name in _ACTIVITY]
        seen, quiet = activity, quiet + poll if activity == seen else 0
        if quiet >= patience:
            states = _states(device)
            device.write_register(REGISTERS["control"].offset, int(Control.ABORT))
            raise HardwareFault(f"the accelerator did nothing for {quiet:,} cycles: {states}")
        if progress:
            progress(_read(device, "cycles"))
        # Each look costs the host as much as thousands of cycles, so a long job gets fewer.
        spent += poll
        poll = min(max(shortest, spent // 8), 4 * shortest)
    fault = Fault(_read(device, "fault"))
    device.write_register(REGISTERS["control"].offset, int(Control.ACKNOWLEDGE))
    if fault:
        cause = fault.name.lower().replace("_", " ")
        raise HardwareFault(f"the accelerator stopped ({cause}): {_states(device)}", fault)


def _read(device: Device, name: str) -> int:
    try:
        return device.read_register(REGISTERS[name].offset)
    except HardwareError:
        # A user's design may have no vector unit.
        if name.startswith("vector"):
            return Wait.COMMAND if name.endswith("_state") else 0
        raise


def _states(device: Device) -> str:
    def state(unit: Unit) -> str:
        word = _read(device, f"{unit.name.lower()}_state")
        causes = [str(w.name) if w != Wait.COMMAND else "a command" for w in Wait if word & w]
        doing = f"waits for {' and '.join(causes)}" if causes else "is at work"
        return f"{unit.name} {doing} ({word >> 16} done)"

    return "; ".join(map(state, Unit))


def _turn_counters(device: Device, segment: Segment) -> list[Counters]:
    """Each turn but the last ends at a mark's record in memory, and the last at the interrupt."""
    marks = len(segment.turns) - 1
    data = device.read_memory(segment.profile_address, marks * PROFILE_RECORD_BYTES)
    records = np.frombuffer(data, "<u4").reshape(marks, PROFILE_RECORD_BYTES // 4)
    ends = [[0] * len(COUNTERS), *records[:, : len(COUNTERS)].tolist()]
    ends.append([_read(device, name) for name in COUNTERS])
    if not any(command.unit == Unit.VECTOR for command in segment.commands):
        # A design without that unit leaves its word of a record unwritten.
        for end in ends:
            end[list(COUNTERS).index("vector")] = 0
    units = [BUS_BYTES if name.endswith("_beats") else 1 for name in COUNTERS]
    return [
        Counters(
            *((b - a) % (1 << 32) * unit for a, b, unit in zip(before, after, units, strict=True))
        )
        for before, after in pairwise(ends)
    ]
