"""A system on chip for an ECP5 board: a RISC-V CPU, LiteDRAM, a UART and the accelerator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from systolith import cosim, export
from systolith.cosim.build import faster_form
from systolith.device import Memory
from systolith.options import Options
from systolith.report.folder import check_staged, replacing, writing
from systolith.report.ownership import write_index
from systolith.report.text import printable
from systolith.runs.hardware import Hardware, choose_hardware
from systolith.runs.load import graph_path, load_with_inputs
from systolith.runs.own_design import load_design
from systolith.runs.workload import prepare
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
    with replacing(out, names, reads := options.reads(graph)) as folder:

        def save(files: Mapping[str, bytes]) -> None:
            with writing(out):
                for name, data in files.items():
                    (folder / name).write_bytes(data)

        # LiteX takes a while over a new board, so bad input is refused before it.
        given = choose_hardware(options).config
        timing = None if memory is None else Memory.parse(memory)
        source, values, assumptions = load_with_inputs(graph_path(graph), options)
        system = boards.generate(target, device, options.clock or CLOCK_MHZ)
        config, choice, warnings = _choose_config(system, given, options)
        paths = options.verilog_files
        own = load_design(paths, config, "verilator") if paths else None
        hardware = Hardware(config, timing or _memory_of(system))
        with blame(file=graph):
            # The firmware prints the name, and a control character could end or forge its verdict.
            source = replace(source, name=printable(source.name))
            workload = prepare(source, values, assumptions, options, hardware)
            model = export.model_files(workload)
            firmware.check_model(model, system)
            files = export.hardware_files(config) | model.files
            program = firmware.compile_firmware(compiler, system, files)
        warn(warnings := [*dict.fromkeys([*warnings, *model.warnings, *workload.assumptions])])

        def sources(project: str, accelerator: str) -> dict[str, bytes]:
            rom = bios.rom(compiler, system.folder / project)
            return system.sources(project) | {bios.ROM: rom, "systolith.v": accelerator.encode()}

        verilog = own.text if own else files["systolith.v"].decode()
        gateware = sources("board", verilog)
        save(files | gateware | program.files)
        check_staged(folder, REPORT, reads)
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
            design = verilog if own else faster_form(cosim.generate_verilog(config)) or verilog
            simulated, console = simulation.simulate(
                cosim.find_tool("verilator"),
                system,
                sources("simulation", design),
                program.files[firmware.BINARY],
                simulation.cycle_limit(workload, program.memory_bytes),
            )
            save({simulation.CONSOLE: console})
            result |= simulated
        if build and result["match"] is not False:
            built = bitstream.build(system, gateware, placement_seed)
            save({name: (built / name).read_bytes() for name in bitstream.FILES})
            result |= bitstream.read_timing(built, system.clock_mhz)
        with writing(out):
            write_index(folder, REPORT, result)
    return result


def _memory_of(system: boards.System) -> Memory:
    return Memory(system.bytes_per_cycle, system.read_latency + _CONTROLLER_LATENCY)


def _choose_config(
    system: boards.System, given: Config, options: Options
) -> tuple[Config, str, list[str]]:
    """The accelerator, why it is that one, and warnings. The DRAM's port decides its bus."""
    config, warnings = replace(given, bus_bits=system.bus_bits, id_bits=0), []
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
