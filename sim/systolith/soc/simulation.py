"""Boots the firmware on LiteX's simulated system, under Verilator."""

import re
import shutil
from collections.abc import Mapping
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypedDict

import numpy as np

from systolith import driver
from systolith.cosim import cache, process
from systolith.cosim.build import COMMON_FLAGS
from systolith.cosim.toolchain import Tool
from systolith.errors import HardwareError
from systolith.runs.workload import Workload
from systolith.soc.boards import System
from systolith.workers import cores
from systolith_model.graph import Node

CONSOLE = "console.log"

_DRIVER = Path(__file__).parent / "c" / "simulator.cpp"
_FLAGS = (
    *(*COMMON_FLAGS, "--build", "--top-module", "system", "--Mdir", "."),
    *("-Wno-BLKANDNBLK", "--timescale", "1ns/1ps", "-MAKEFLAGS", "OPT_FAST=-O2"),
)
_ENDING = re.compile(
    r"^Cycles: (\d+) to load, (\d+) to run, (\d+) of them on the accelerator\n"
    r"(PASS|MISMATCH): .*\n\Z",
    re.MULTILINE,
)
_FAILURE = re.compile(r"^FAIL: (.*)\n\Z", re.MULTILINE)


class Simulated(TypedDict):
    match: bool
    cycles: int
    accelerator_cycles: int
    cpu_cycles: int
    cpu_share: float
    load_cycles: int


def cycle_limit(workload: Workload, firmware_bytes: int) -> int:
    """Several times what a working system needs to boot, load and run. The CPU has no floating
    point, so a value of a host step may take it thousands of cycles."""
    program, graph = workload.compile(), workload.graph
    array = sum(x.cycles for x in driver.estimate_program(program, workload.hardware.memory))
    steps = [step for step in program.steps if isinstance(step, Node)]
    tensors = (graph.tensors.get(name) for step in steps for name in (*step.inputs, step.output))
    values = sum(prod(tensor.shape) for tensor in tensors if tensor)
    macs = sum(graph.macs(step) for step in steps if step in graph.nodes)
    return 1_000_000 + 100 * firmware_bytes + 50 * array + 20_000 * values + 2_000 * macs


def simulate(
    tool: Tool, system: System, sources: Mapping[str, bytes], firmware: bytes, limit: int
) -> tuple[Simulated, bytes]:
    """The result, and all that the UART sent in at most `limit` cycles."""
    simulator = _build(tool, {name: x for name, x in sources.items() if name.endswith(".v")})
    cache.announce("Booting the firmware in the simulated system")
    memories = {name: data for name, data in sources.items() if name.endswith(".init")}
    with TemporaryDirectory() as temporary:
        folder, log = Path(temporary), Path(temporary, CONSOLE)
        for name, data in (memories | dram_contents(system, firmware)).items():
            (folder / name).write_bytes(data)
        command = [str(simulator), str(limit)]
        process.run("The simulator", command, folder=folder, log=log, environment={})
        console = log.read_bytes()
    return read_console(console.decode(errors="replace"), limit), console


def dram_contents(system: System, firmware: bytes) -> dict[str, bytes]:
    """For each bank of LiteDRAM's model, a file with one word in each line."""
    padded = firmware + bytes(-len(firmware) % (system.banks * system.row_bytes))
    rows = np.frombuffer(padded, np.uint8).reshape(-1, system.banks, system.row_bytes)
    banks = rows.swapaxes(0, 1).reshape(system.banks, -1, system.word_bytes)[..., ::-1]
    return {
        f"system_bank{index}.init": f"{words.tobytes().hex(chr(10), system.word_bytes)}\n".encode()
        for index, words in enumerate(banks)
    }


def read_console(console: str, limit: int) -> Simulated:
    """Only the last lines count, so a model's name cannot pass for a verdict."""
    if ending := _ENDING.search(console):
        loading, cycles, accelerator = map(int, ending.groups()[:3])
        return {
            "match": ending[4] == "PASS",
            "cycles": cycles,
            "accelerator_cycles": accelerator,
            "cpu_cycles": cycles - accelerator,
            "cpu_share": (cycles - accelerator) / cycles,
            "load_cycles": loading,
        }
    if failure := _FAILURE.search(console):
        raise HardwareError(f"the firmware stopped in the simulated system: {failure[1]}")
    stopped = f"the simulated system had not finished after {limit:,} cycles. Its console ends:"
    raise HardwareError("\n  ".join([stopped, *console.splitlines()[-5:]]))


def _build(tool: Tool, verilog: Mapping[str, bytes]) -> Path:
    """Memories get their contents as the simulator starts, so it serves every graph."""
    sources = {**verilog, _DRIVER.name: _DRIVER.read_bytes()}

    def make(folder: Path) -> None:
        cache.announce(f"Building the system's simulator with {tool}; later runs will reuse it")
        jobs = ["-j", str(cores()), "--output-groups", str(2 * cores())]
        with TemporaryDirectory() as work:
            for name, data in sources.items():
                Path(work, name).write_bytes(data)
            process.run(
                str(tool),
                [tool.program("verilator"), *_FLAGS, *jobs, "--no-MMD", *sources],
                folder=Path(work),
                log=folder / "build.log",
                environment=tool.environment(),
            )
            shutil.move(Path(work, "simulator"), folder)

    return cache.entry("soc", cache.key(tool, _FLAGS, sources), make) / "simulator"
