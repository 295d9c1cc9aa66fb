"""The AXI4-Lite registers, defined once for the RTL, the driver, the docs and the C header."""

import struct
from enum import IntEnum, IntFlag
from typing import Literal, NamedTuple
from zlib import crc32

from systolith_hw.config import Config
from systolith_hw.isa import Unit

IDENTITY = 0x53594C01
"""The letters SYL, then the version of the commands and registers."""
PROFILE_RECORD_BYTES = 64


class Control(IntFlag):
    START = 1
    ABORT = 2
    ACKNOWLEDGE = 4


class Status(IntFlag):
    BUSY = 1
    DONE = 2
    FAILED = 4


class Fault(IntEnum):
    NONE = 0
    READ_ERROR = 1
    WRITE_ERROR = 2
    ILLEGAL_COMMAND = 3
    OUT_OF_BOUNDS = 4
    DEADLOCK = 5
    ABORTED = 6


class Wait(IntFlag):
    """What a unit is waiting for. A unit that is at work has no bit set."""

    LOAD = 1
    COMPUTE = 2
    DRAIN = 4
    STORE = 8
    WEIGHTS = 16
    COMMAND = 32
    VECTOR = 64


COUNTERS = {
    "cycles": "cycles since the start",
    "computing": "cycles in which a vector entered the array",
    "waiting_weights": "cycles in which the array waited for a weight tile",
    "waiting_inputs": "cycles in which it waited for a load or for the layer before",
    "waiting_output": "cycles in which it waited for the drain or a store",
    "waiting_commands": "cycles in which it waited for a command",
    "command_beats": "16-byte beats of commands read",
    "weight_beats": "beats of weights read",
    "input_beats": "beats of activations read",
    "output_beats": "beats of activations written",
    "vector": "cycles in which the vector unit was at work on a beat",
}
"""In the order of their registers, and of their 32-bit words in a profile record."""


class Register(NamedTuple):
    name: str
    offset: int
    access: Literal["read", "write", "read-write"]
    meaning: str
    mask: int = 0xFFFFFFFF
    """The bits that a read-write register keeps."""


_ALIGNED = 0xFFFFFFF0

REGISTERS = {
    register.name: register
    for register in (
        Register("identity", 0x00, "read", f"{IDENTITY:#x}: SYL, and the interface's version"),
        Register("configuration", 0x04, "read", "a checksum of the hardware configuration"),
        Register("control", 0x08, "write", "bit 0 starts, 1 aborts, 2 clears the interrupt"),
        Register("status", 0x0C, "read", "bit 0 busy, 1 done, 2 failed; the interrupt is bit 1"),
        Register("fault", 0x10, "read", "why the job failed"),
        Register("base", 0x14, "read-write", "bus address of the memory image", 0xFFFFF000),
        Register("size", 0x18, "read-write", "bytes in the image; no access leaves it", _ALIGNED),
        Register("commands", 0x1C, "read-write", "the first command, from the base", _ALIGNED),
        Register("command_bytes", 0x20, "read-write", "bytes of commands", _ALIGNED),
        Register("profile", 0x24, "read-write", "where marks write the counters", 0xFFFFFFC0),
        *(
            Register(name, 0x40 + 4 * index, "read", meaning)
            for index, (name, meaning) in enumerate(COUNTERS.items())
        ),
        *(
            Register(
                f"{unit.name.lower()}_state",
                0x80 + 4 * index,
                "read",
                f"bits 0-6: what {unit.name} waits for; from bit 16: its commands done",
            )
            for index, unit in enumerate(Unit)
        ),
    )
}


def checksum(config: Config) -> int:
    """What the `configuration` register reads. It leaves out the bus: a program runs on any."""
    buffers = (config.activation_bytes, config.weight_bytes, config.accumulator_bytes)
    return crc32(struct.pack("<5I", config.rows, config.columns, *buffers))
