"""A simulated accelerator with guard bytes round its memory, and a limit on its time."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from systolith.cosim import POISON, Simulation
from systolith.device import Memory
from systolith.errors import HardwareError
from systolith.regress.dice import Dice
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.instructions import TABLE_ENTRIES, Multiply
from systolith_hw.isa import Command, Compute, Drain, Transfer, Vector, Weights
from systolith_hw.registers import REGISTERS
from systolith_model.graph import Array

GUARD_BYTES = 4096


class TooLong(Exception):
    """The case would take this simulator too long, so another should be drawn."""


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise HardwareError(f"{what} is {found!r}, not {expected!r}")


class Bench:
    """A `Device` whose image lies at a random bus address, in memory of a random speed.

    `summary` and `commands` describe the present case. `bins` and `jobs` gather what the RTL did.
    """

    def __init__(self, simulation: Simulation, config: Config, most_work: int) -> None:
        self.simulation, self.config = simulation, config
        self._most_work = most_work
        self.summary = ""
        self.commands: Sequence[Command] = ()
        self.bins = Counter[str]()
        self.jobs: list[tuple[range, Sequence[Command]]] = []
        """The cycles and the commands of each stream that gave the right result."""
        self.base = self._low = self._deadline = 0
        self._written = np.zeros(0, np.uint8)

    def prepare(
        self, dice: Dice, image: range, commands: Sequence[Command], memory: Memory | None = None
    ) -> None:
        """Poisons the addresses of `image`. The bus answers with errors from a guard's end on."""
        self.commands, work = commands, sum(map(self._work, commands))
        stalls, drawn = None, memory is None
        if memory is None:
            latency = dice.small(600 if dice.chance(0.15) else 40) - 1
            memory = Memory(dice.pick({16: 8, 32: 4, 5: 2, 1: 1}), latency)
            stalls = dice.between(0, 2**16) if dice.chance(0.5) else None
        slowness = self.config.beat_parts + BUS_BYTES // memory.bytes_per_cycle
        slowness += memory.latency // 32
        if work * (slowness if drawn else 1) > self._most_work:
            raise TooLong
        self.base = GUARD_BYTES * (dice.between(1, 2**18) if dice.chance(0.2) else 1)
        self._low = image.start - GUARD_BYTES
        self._written = np.full(len(image) + 2 * GUARD_BYTES, POISON, np.uint8)
        self.simulation.forget_writes()
        self.simulation.allocate(self.base + image.stop + GUARD_BYTES)
        self.simulation.configure(memory=memory, stalls=stalls)
        patience = 5000 + 20 * work * slowness + 4 * memory.latency * (len(commands) + 2)
        self._deadline = self.simulation.cycles + patience
        self.summary += f"; memory {memory}" + (f", stalls {stalls}" if stalls is not None else "")

    def write_memory(self, address: int, data: bytes) -> None:
        self.simulation.write_memory(self.base + address, data)
        self._written[address - self._low :][: len(data)] = np.frombuffer(data, np.uint8)

    def read_memory(self, address: int, length: int) -> bytes:
        return self.simulation.read_memory(self.base + address, length)

    def write_register(self, offset: int, value: int) -> None:
        moved = self.base if offset == REGISTERS["base"].offset else 0
        self.simulation.write_register(offset, value + moved)

    def read_register(self, offset: int) -> int:
        return self.simulation.read_register(offset)

    def wait(self, cycles: int) -> bool:
        left = self._deadline - self.simulation.cycles
        if left <= 0:
            raise HardwareError("the job hangs, or runs far longer than its commands can take")
        return self.simulation.wait(min(cycles, left))

    def read(self, name: str) -> int:
        return self.read_register(REGISTERS[name].offset)

    def write(self, name: str, value: int) -> None:
        self.write_register(REGISTERS[name].offset, int(value))

    def check_no_stray_write(self, *allowed: Array) -> None:
        """But for these addresses, the image and its guards must be as the host left them."""
        changed = np.frombuffer(self.read_memory(self._low, len(self._written)), np.uint8)
        changed = changed != self._written
        for addresses in allowed:
            changed[addresses - self._low] = False
        if changed.any():
            first = self._low + int(changed.argmax())
            raise HardwareError(f"{changed.sum():,} stray bytes were written, from {first:#x}")

    def _work(self, command: Command) -> int:
        """Roughly the most cycles that it takes alone, with a fast memory."""
        config = self.config
        match command:
            case Transfer(planes=planes, runs=runs, length=length):
                return 4 + planes * runs * (length // BUS_BYTES + 2)
            case Weights(length=length):
                return 4 + length // BUS_BYTES
            case Compute(width=width, height=height) as c:
                tiles = c.column_tiles * c.kernel_height * c.kernel_width * -(-c.run // config.rows)
                return 30 + tiles * (width * height + config.columns)
            case Drain(width=width, height=height) as c:
                return 50 + -(-c.channels // c.tile_channels) * (8 * width * height + 20)
            case Vector(planes=planes, rows=rows, length=length) as c:
                vectors = 20 + planes * rows * -(-length // config.vector_lanes)
                beats = sum(32 if x.multiply == Multiply.DIVIDE else 2 for x in c.program)
                return 50 + TABLE_ENTRIES * c.load_table + vectors * beats
        raise TypeError(command)
