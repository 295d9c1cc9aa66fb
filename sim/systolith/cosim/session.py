"""A running simulation of the accelerator, which the driver uses as it would a board."""

import enum
import random
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from systolith.cosim import build
from systolith.cosim.design import Design
from systolith.cosim.image import Image
from systolith.cosim.link import Link, connect
from systolith.cosim.toolchain import find_tool
from systolith.cosim.waves import WaveSpan
from systolith.cosim.writes import WriteLog, Writes
from systolith.device import BEAT_BYTES, SRAM, Memory
from systolith.errors import HardwareError, InputError, ToolError
from systolith_hw.isa import Unit

if TYPE_CHECKING:
    from systolith_hw.config import Config

_RESET_CYCLES = 8
_REGISTER_TIMEOUT = 2000


class Operation(enum.IntEnum):
    """The values of `host_operation` in testbench.v."""

    RESET = 0
    CONFIGURE = 1
    WRITE = 2
    READ = 3
    WAIT = 4


class Simulation:
    """A `Device` in a simulator. Its clock runs only during a call.

    `cycles` counts the clock's cycles so far, and `seconds` the wall time that they took.
    `job_cycles` counts only those in which a job ran, as reports and messages do.
    When the RTL breaks a bus rule, every call that runs the clock raises `HardwareError`
    until `reset`. If they were asked for, `events` holds a cycle and its bits for each strobe of
    the accelerator's event ports up to the last interrupt. `strobes` names the bits.
    """

    def __init__(
        self,
        link: Link,
        image: Image,
        memory: Memory = SRAM,
        stalls: int | None = None,
        log: WriteLog | None = None,
        retires: bool = True,
        event_log: Path | None = None,
    ) -> None:
        self._link = link
        self._log = log
        self.writers = (Unit.DRAIN, Unit.LOAD, Unit.VECTOR) * retires + (Unit.STORE,)
        """The units whose writes can be seen. Without the retirement port, only the bus can."""
        self._image = image
        self._settings = _settings(memory, stalls)
        self._interrupt = False
        self._event_log, self._event_bytes = event_log, 0
        self._events: list[tuple[int, int]] = []
        self.cycles = self.job_cycles = 0
        self.seconds = 0.0
        self.reset()
        self.seconds = 0.0  # That first call also waited for the simulator to start.

    @property
    def pid(self) -> int:
        """The simulator's process, for a profiler or a fault test."""
        return self._link.process.pid

    @property
    def events(self) -> list[tuple[int, int]]:
        self._read_events()
        return self._events

    def _read_events(self) -> None:
        """The log goes with the simulator's folder, so this also runs as the simulation ends."""
        if self._event_log and self._event_log.exists():
            with self._event_log.open("rb") as log:
                log.seek(self._event_bytes)
                lines, ending, _ = log.read().rpartition(b"\n")
            self._event_bytes += len(lines + ending)
            numbers = [*map(int, lines.split())]
            self._events += zip(numbers[::2], numbers[1::2], strict=True)

    def write_memory(self, address: int, data: bytes) -> None:
        self._image.write(address, data)

    def read_memory(self, address: int, length: int) -> bytes:
        return self._image.read(address, length)

    def write_register(self, offset: int, value: int) -> None:
        if not 0 <= value < 2**32:
            raise ValueError(f"{value:#x} does not fit a 32-bit register")
        self._access(Operation.WRITE, offset, value)

    def read_register(self, offset: int) -> int:
        return self._access(Operation.READ, offset, 0)

    def wait(self, cycles: int) -> bool:
        if cycles > 0:
            self._operate(Operation.WAIT, cycles=min(int(cycles), 2**63))
        return self._interrupt

    def take_writes(self) -> dict[Unit, Writes]:
        """What each of the `writers` wrote from the last call until the last read of a register."""
        assert self._log, "`simulate` was not asked for writes"
        return {unit: made for unit, made in self._log.take().items() if unit in self.writers}

    def forget_writes(self) -> None:
        """Empties that log, while no job runs."""
        if self._log:
            self.read_register(0)
            self._log.clear()

    def reset(self) -> None:
        """Reset the accelerator and the bus, and restart the stalls. Memory keeps its contents."""
        self._operate(Operation.RESET, cycles=_RESET_CYCLES)

    def allocate(self, size: int) -> None:
        """Replace the memory with `size` poisoned bytes, rounded up to whole beats."""
        self._image.allocate(size)

    def configure(self, *, memory: Memory = SRAM, stalls: int | None = None) -> None:
        """Set both the memory's timing and the seed of random stalls (None for no stalls)."""
        self._settings = _settings(memory, stalls)
        self._operate(Operation.CONFIGURE)

    def _access(self, operation: Operation, offset: int, value: int) -> int:
        if offset not in range(0, 256, 4):
            raise ValueError(f"{offset:#x} is not the offset of a register")
        reply = self._operate(
            operation, cycles=_REGISTER_TIMEOUT, offset=int(offset), value=int(value)
        )
        if reply["response"]:
            answer = {1: "EXOKAY", 2: "SLVERR", 3: "DECERR"}[reply["response"]]
            raise HardwareError(f"a {operation.name.lower()} of register {offset:#x} got {answer}")
        return reply["value"]

    def _operate(self, operation: Operation, **ports: int) -> dict[str, int]:
        start = time.perf_counter()
        reply = self._link.exchange(
            {"operation": operation, "size": self._image.size, **self._settings, **ports}
        )
        self.seconds += time.perf_counter() - start
        self.cycles, self.job_cycles = reply["cycles"], reply["job_cycles"]
        self._interrupt = bool(reply["irq"])
        if fault := reply["fault"]:
            text = fault.to_bytes((fault.bit_length() + 7) // 8).decode()
            raise HardwareError(f"the RTL broke a bus rule by cycle {self.job_cycles:,}: {text}")
        return reply


def _settings(memory: Memory, stalls: int | None) -> dict[str, int]:
    return {
        "bytes_per_cycle": min(memory.bytes_per_cycle, 2 * BEAT_BYTES),
        "latency": memory.latency,
        "seed": 0 if stalls is None else random.Random(int(stalls)).getrandbits(64) | 1,
    }


@contextmanager
def simulate(
    config: "Config | Design | str",
    simulator: str = "verilator",
    *,
    size: int = 2**20,
    memory: Memory = SRAM,
    stalls: int | None = None,
    waves: Path | None = None,
    window: WaveSpan | None = None,
    coverage: Path | None = None,
    events: bool = False,
    writes: int = 0,
    plusargs: Sequence[str] = (),
) -> Iterator[Simulation]:
    """Simulate the accelerator, just out of reset, with `size` bytes of poisoned memory.

    In place of a configuration, `config` may be the text of any Verilog module `systolith` with
    the accelerator's ports, which may read `plusargs` such as "+mutant=3". `stalls` seeds random
    stalls on every bus channel. `waves` (FST) and `coverage` (Verilator's line and toggle counts)
    are files that appear when the block ends, also by an exception. The waves cover `window`, and
    there is no file if the simulation never gets that far. `writes`, the design's `bank_width`,
    turns on the log that `take_writes` reads.
    """
    if coverage and simulator != "verilator":
        raise InputError("only Verilator measures coverage")
    with closing(Image()) as image:
        image.allocate(size)
        tool = find_tool(simulator)
        verilog = Design.of(
            config if isinstance(config, Design | str) else build.generate_verilog(config)
        )
        command: list[str | Path]
        if simulator == "verilator":
            options = {"waves": waves is not None, "coverage": coverage is not None}
            command = [build.build_verilator(tool, verilog, **options)]
        else:
            library = build.cocotb_libraries() / "libcocotbvpi_icarus.so"
            compiled = build.build_icarus(tool, verilog, waves=waves is not None)
            command = [tool.program("vvp"), "-n", "-m", library, compiled]
            command.append("-fst" if waves else "-none")
        command += window.plusargs() if window else []
        command += ["+events"] * events + [f"+writes={writes}"] * bool(writes)

        with (
            tempfile.TemporaryDirectory(prefix="systolith-") as folder,
            connect([*command, *plusargs], Path(folder), image.descriptor) as link,
        ):

            def finish() -> None:
                link.finish()
                if (recorded := Path(folder, "waves.fst")).exists():
                    _deliver(recorded, waves)
                _deliver(Path(folder, "coverage.dat"), coverage)

            try:
                file = Path(folder, "writes.bin")
                log = WriteLog(file, writes, verilog.bus_bits) if writes else None
                yield (
                    simulation := Simulation(
                        link,
                        image,
                        memory,
                        stalls,
                        log,
                        verilog.retires,
                        Path(folder, "events.txt"),
                    )
                )
            except Exception:
                if link.idle:  # The waves of a failed run are the ones most wanted.
                    with suppress(ToolError):
                        finish()
                raise
            if link.idle:  # Otherwise the caller has had the error already.
                finish()
                simulation._read_events()


def _deliver(source: Path, destination: Path | None) -> None:
    """Move a file so that it arrives whole or not at all, even from another file system."""
    if destination is None:
        return
    partial = destination.with_name(f".{destination.name}.partial")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.move(source, partial)
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ToolError(f"cannot write {destination}: {error}") from error
