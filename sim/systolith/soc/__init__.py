"""A system on chip for an ECP5 board: a RISC-V CPU, LiteDRAM, a UART and the accelerator."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from systolith import cosim, export
from systolith.api import workload_for
from systolith.cosim import faster
from systolith.device import Memory
from systolith.options import Options
from systolith.report.folder import replacing, writing
from systolith.report.ownership import write_index
from systolith.runs.hardware import choose_hardware
from systolith.runs.own_design import load_design
from systolith.soc import bios, bitstream, boards, firmware, simulation, sizing
from systolith.soc.compiler import find_compiler
from systolith_hw.config import Config
from systolith_model.errors import blame

SCHEMA = 1
REPORT = "soc.json"
CLOCK_MHZ = 50.0

_CONTROLLER_LATENCY = 10
"""The cycles that LiteDRAM and its AXI port add to those of the PHY, for a row that is open."""


def make_system(
    graph: str,
    options: Options,
    out: Path,
    warn: Callable[[Sequence[str]], None],
    *,
    board: str,
    device: str | None = None,
    memory: str | None = None,
    simulate: bool = False,
    build: bool = False,
    placement_seed: int = 1,
) -> dict[str, Any]:
    """Writes the project and the firmware to `out`, and gives the contents of soc.json.

    docs/soc.md says what each key means. Unless `memory` is given, the schedule is for the board's.
    `warn` is called before the long steps.
    """
    target, compiler = boards.find_board(board), find_compiler()
    if build:
        bitstream.check_tools()
    names = [REPORT, "system.v", "systolith.v", "main.c", "board.h", firmware.BINARY]
    names += [simulation.CONSOLE] * simulate + [*bitstream.FILES] * build
    with replacing(out, names, options.reads(graph)) as folder:
        system = boards.generate(target, device, options.clock or CLOCK_MHZ)
        config, choice, warnings = _choose_config(system, options)
        timing = memory or Memory(system.bytes_per_cycle, system.read_latency + _CONTROLLER_LATENCY)
        options = replace(options, config=config, memory=timing, bus_bits=None, id_bits=None)
        workload = workload_for(graph, options)
        with blame(file=graph):
            model = export.model_files(workload)
            firmware.check_model(model, system)
            files = export.hardware_files(config) | model.files
            program = firmware.compile_firmware(compiler, system, files)
        warn(warnings := [*dict.fromkeys([*warnings, *model.warnings, *workload.assumptions])])
        if own := options.verilog_files:
            files["systolith.v"] = load_design(own, config, "verilator").text.encode()

        def sources(project: str, accelerator: bytes) -> dict[str, bytes]:
            rom = bios.rom(compiler, system.folder / project)
            return system.sources(project) | {bios.ROM: rom, "systolith.v": accelerator}

        gateware = sources("board", files["systolith.v"])
        files |= gateware | program.files
        result: dict[str, Any] = {
            "schema": SCHEMA,
            "graph": workload.graph.name,
            "board": target,
            "device": system.device,
            "clock_mhz": system.clock_mhz,
            "dram": {"module": system.dram, "bytes": system.dram_bytes},
            "config": asdict(config),
            "choice": choice,
            "estimated_resources": sizing.estimate(config)._asdict(),
            "firmware": firmware.BINARY,
            "firmware_address": system.dram_address,
            "firmware_bytes": program.memory_bytes,
            "loader": system.loader,
            "exact": firmware.is_exact(model),
            "warnings": warnings,
            **dict.fromkeys(simulation.Simulated.__annotations__),
            **dict.fromkeys(bitstream.Built.__annotations__),
        }
        if simulate:
            text = files["systolith.v"].decode()
            design = faster.rewrite(text) if not own and faster.can_rewrite(text) else text
            simulated, files[simulation.CONSOLE] = simulation.simulate(
                cosim.find_tool("verilator"),
                system,
                sources("simulation", design.encode()),
                files[firmware.BINARY],
                simulation.cycle_limit(workload, program.memory_bytes),
            )
            result |= simulated
        if build and result["match"] is not False:
            built = bitstream.build(system, gateware, placement_seed)
            files |= {name: (built / name).read_bytes() for name in bitstream.FILES}
            result |= bitstream.read_timing(built, system.clock_mhz)
        with writing(out):
            for name, data in files.items():
                (folder / name).write_bytes(data)
            write_index(folder, REPORT, result)
    return result


def _choose_config(system: boards.System, options: Options) -> tuple[Config, str, list[str]]:
    """The accelerator, why it is that one, and warnings. The DRAM's port decides its bus."""
    given, warnings = choose_hardware(options).config, []
    config = replace(given, bus_bits=system.bus_bits, id_bits=0)
    if given.id_bits or (options.bus_bits or system.bus_bits) != system.bus_bits:
        warnings.append(f"the bus has {system.bus_bits} bits and no IDs, to suit the DRAM's port")
    if options.config is not None:
        choice = "--config gives it"
    elif options.array is not None:
        config = sizing.with_buffers(config, system.device)
        choice = "--array gives the array, and the buffers are chosen for the FPGA"
    else:
        config, why = sizing.choose(system.device, system.bus_bits)
        choice = f"it is the largest that fits; {why}"
    if lack := sizing.shortage(config, system.device):
        warnings.append(f"the system may not fit the {system.device}: it needs {lack}")
    return config, choice, warnings
