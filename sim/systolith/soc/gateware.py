"""Describes the system to LiteX twice: on the board, and on LiteX's models of its DRAM and UART.

It is a program, since LiteX changes the working folder, the logging and `sys.stderr`.
`boards.generate` runs it in an empty folder, which gets `board/`, `simulation/` and system.json.
"""

import importlib
import inspect
import json
import logging
import re
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from litedram.common import PhySettings
from litedram.frontend.axi import LiteDRAMAXI2Native
from litedram.phy.model import BankModel, SDRAMPHYModel
from litex.build.generic_platform import ConstraintError, Pins, Subsignal
from litex.build.io import CRG
from litex.build.sim import SimPlatform
from litex.soc.integration.builder import Builder
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
from migen import ClockSignal, Instance, Memory, ResetSignal

_CORE = {
    "cpu_type": "vexriscv",
    "cpu_variant": "standard",
    "integrated_rom_size": 32 * 1024,
    "integrated_sram_size": 8 * 1024,
    "timer_uptime": True,
}
_PERIPHERALS = {"ctrl": 0, "uart": 1, "timer0": 2}
"""They have these places in both systems, so that one firmware runs on both."""
_REGISTERS = 0x8000_0000
_L2_BYTES = 256
"""Enough to gather the CPU's words into the DRAM's bursts. The only way to flush this cache is to
replace every line, which at LiteX's usual 8 KiB takes as long as a small network does."""
_BUS_BITS = (32, 64, 128)
_SIZE = re.compile(r"\d\dF")
"""Definitions spell an FPGA as `45F` or as `LFE5U-45F`."""

_ADDRESS = ("addr", "len", "size", "burst")
_MASTER = {"ar": _ADDRESS, "r": ("data", "resp", "last")}
_MASTER |= {"aw": _ADDRESS, "w": ("data", "strb", "last"), "b": ("resp",)}
_SLAVE = {"ar": ("addr",), "r": ("data", "resp")}
_SLAVE |= {"aw": ("addr",), "w": ("data", "strb"), "b": ("resp",)}


class UnsuitableError(Exception):
    """The board cannot hold this system."""


def on_board(target: str, device: str | None, hertz: float) -> Any:
    """The board's own system, as litex-boards defines it."""
    base = importlib.import_module(f"litex_boards.targets.{target}").BaseSoC

    class System(base):  # type: ignore[misc, valid-type]
        csr_map = _PERIPHERALS

        def add_sdram(self, name: str, phy: Any, module: Any, **settings: Any) -> None:
            self.dram_module = module
            super().add_sdram(name, phy, module, **settings | {"l2_cache_size": _L2_BYTES})

    choices = _choices(inspect.signature(base).parameters, device)
    soc = System(sys_clk_freq=hertz, toolchain="trellis", uart_name="serial", **choices, **_CORE)
    if not soc.platform.device.startswith("LFE5U"):
        raise UnsuitableError(f"its FPGA, {soc.platform.device}, is not a Lattice ECP5")
    if not hasattr(soc, "sdram"):
        raise UnsuitableError("it has no DRAM that LiteDRAM drives")
    if not hasattr(soc, "uart_phy"):
        raise UnsuitableError("it has no serial port, over which the firmware is loaded")
    pins = (soc.platform.lookup_request(name, loose=True) for name in ("ddram", "sdram"))
    if not any(hasattr(group, "dm") for group in pins):
        raise UnsuitableError("its DRAM has no data mask pins, which byte strobes need")
    return soc


def _choices(parameters: Mapping[str, inspect.Parameter], device: str | None) -> dict[str, Any]:
    # Peripherals take room, and a video terminal would download its font.
    extras = (name for name in parameters if name.startswith("with_"))
    choices: dict[str, Any] = {name: False for name in extras if name != "with_led_chaser"}
    usual = str(parameters["device"].default) if "device" in parameters else ""
    if _SIZE.search(usual):
        choices["device"] = _SIZE.sub(device or "85F", usual)
    elif device:
        raise UnsuitableError("it comes with one FPGA only, so --device does not apply")
    return choices


def simulated(board: Any) -> Any:
    """The same CPU, bus and DRAM controller, on a DRAM model with the latencies of the board."""

    class System(SoCCore):  # type: ignore[misc]
        csr_map = _PERIPHERALS

    wires = {"valid": 1, "ready": 1, "data": 8}
    serial = [Subsignal(f"{end}_{x}", Pins(wires[x])) for end in ("source", "sink") for x in wires]
    platform = SimPlatform("SIM", [("sys_clk", 0, Pins(1)), ("serial", 0, *serial)])
    soc = System(platform, board.sys_clk_freq, uart_name="sim", **_CORE)
    soc.crg = CRG(platform.request("sys_clk"))
    soc.dram_model = _dram_model(board)
    size = board.bus.regions["main_ram"].size
    soc.add_sdram("sdram", soc.dram_model, board.dram_module, size=size, l2_cache_size=_L2_BYTES)
    # The firmware is in the DRAM from the start, so the BIOS must neither test it nor wait.
    soc.add_constant("SDRAM_TEST_DISABLE")
    soc.add_constant("ROM_BOOT_ADDRESS", soc.bus.regions["main_ram"].origin)
    soc.add_config("BIOS_NO_DELAYS")
    soc.add_config("BIOS_NO_PROMPT")
    return soc


def _dram_model(board: Any) -> Any:
    real = board.sdram.controller.settings.phy
    names = ("memtype", "databits", "dfi_databits", "nphases", "rdphase", "wrphase", "cl", "cwl")
    settings = {name: getattr(real, name) for name in (*names, "read_latency", "write_latency")}
    # The model takes the columns in a phase from the memory's type. The ECP5's DDR3 PHY has four,
    # like RPC DRAM; taken for DDR3, the model would leave every other word of its arrays unused.
    layout = {1: "SDR", 2: "DDR", 4: "RPC"}[real.dfi_databits // real.databits]
    model = SDRAMPHYModel(board.dram_module, PhySettings("", **settings | {"memtype": layout}))
    model.settings = PhySettings("SDRAMPHYModel", **settings)
    banks = (module for _, module in model._submodules if isinstance(module, BankModel))
    for index, bank in enumerate(banks):
        (memory,) = (x for x in bank._fragment.specials if isinstance(x, Memory))
        memory.name_override, memory.init = f"bank{index}", [0]
    return model


def add_accelerator(soc: Any) -> int:
    """Gives it a port of the DRAM controller to itself, and says how wide that is."""
    native = soc.sdram.crossbar.controller.data_width
    bits = max(native, _BUS_BITS[0])
    if bits not in _BUS_BITS:
        raise UnsuitableError(f"its DRAM port has {native} bits, and the bus at most 128")
    memory, registers = AXIInterface(data_width=bits), AXILiteInterface()
    port, dram = soc.sdram.crossbar.get_port(data_width=bits), soc.bus.regions["main_ram"]
    soc.submodules += LiteDRAMAXI2Native(memory, port, base_address=dram.origin)
    soc.bus.add_slave("systolith", registers, SoCRegion(_REGISTERS, 0x1000, cached=False))
    ports = _ports("m_axi", memory, _MASTER, sends=("ar", "aw", "w"))
    ports |= _ports("s_axil", registers, _SLAVE, sends=("r", "b"))
    ports |= {name: ports[name][:8] for name in ("i_s_axil_araddr", "i_s_axil_awaddr")}
    soc.specials += Instance("systolith", i_clk=ClockSignal(), i_rst=ResetSignal(), **ports)
    return int(bits)


def _ports(
    prefix: str, bus: Any, channels: dict[str, tuple[str, ...]], sends: tuple[str, ...]
) -> dict[str, Any]:
    ports = {}
    for channel, payload in channels.items():
        for name in (*payload, "valid", "ready"):
            direction = "o" if (channel in sends) != (name == "ready") else "i"
            ports[f"{direction}_{prefix}_{channel}{name}"] = getattr(getattr(bus, channel), name)
    return ports


def write(soc: Any, folder: str) -> None:
    """The ROM's contents are read from a file, which gets the BIOS once that is compiled."""
    soc.rom.mem.init = [0]
    soc.add_config("BIOS_NO_CRC")
    builder = Builder(soc, folder, gateware_dir=folder, compile_software=False)
    builder.build(build_name="system", run=False)


def describe(soc: Any, bus_bits: int) -> dict[str, Any]:
    """The fields of `boards.System`."""
    toolchain, dram = soc.platform.toolchain, soc.bus.regions["main_ram"]
    family, size, speed_grade, package = toolchain.nextpnr_ecp5_parse_device(soc.platform.device)
    architecture = toolchain.nextpnr_ecp5_architectures[f"{family}-{size}"]
    controller = soc.sdram.controller
    phy, word_bytes = controller.settings.phy, controller.interface.data_width // 8
    registers = json.loads(Path("board/csr.json").read_bytes())["csr_registers"]
    used = ("uart_rxtx", "uart_txfull", "timer0_uptime_latch", "timer0_uptime_cycles")
    return {
        "device": soc.platform.device,
        "nextpnr": [f"--{architecture}", "--package", package, "--speed", speed_grade],
        "loader": _loader(soc.platform),
        "dram": type(soc.dram_module).__name__,
        "dram_address": dram.origin,
        "dram_bytes": dram.size,
        "banks": controller.interface.nbanks,
        "row_bytes": phy.databits // 8 << soc.dram_module.geom_settings.colbits,
        "word_bytes": word_bytes,
        "bytes_per_cycle": word_bytes // soc.dram_module.timing_settings.tCCD,
        "read_latency": phy.read_latency,
        "bus_bits": bus_bits,
        "constants": {
            **{name: registers[name]["addr"] for name in used},
            "accelerator": _REGISTERS,
            "l2_bytes": soc.constants["CONFIG_L2_SIZE"],
            "stack_top": soc.bus.regions["sram"].origin + soc.bus.regions["sram"].size,
        },
    }


def _loader(platform: Any) -> list[str] | None:
    """The command, but for its file, by which the definition would load a bitstream."""
    commands = []
    # A definition may have no programmer, or need to be told the cable.
    with suppress(AttributeError, NotImplementedError, TypeError):
        programmer = platform.create_programmer()
        programmer.call = lambda command, **_: commands.append(command)
        if type(programmer).__name__ in ("OpenFPGALoader", "UJProg", "EcpprogProgrammer"):
            programmer.load_bitstream("")
    return commands[0][:-1] if commands else None


def main(target: str, device: str, megahertz: str) -> None:
    logging.disable(logging.INFO)
    try:
        board = on_board(target, device or None, round(float(megahertz) * 1e6))
        bus_bits = add_accelerator(board)
        write(board, "board")
    except UnsuitableError as error:
        answer: dict[str, Any] = {"refusal": str(error)}
    except ModuleNotFoundError as error:
        sys.exit(f"{target} also needs LiteX's library {error.name}, which is not installed")
    except (AssertionError, ConstraintError, TypeError, ValueError) as error:
        # This is how the definitions, and the PLL's solver, refuse what they are given.
        cause = str(error) or traceback.extract_tb(error.__traceback__)[-1].line
        answer = {"refusal": f"LiteX's definition fails at {megahertz} MHz ({cause})"}
    else:
        answer = describe(board, bus_bits)
        # Only now: LiteDRAM's controllers share one object of settings, which the last one fills.
        model = simulated(board)
        add_accelerator(model)
        write(model, "simulation")
    Path("system.json").write_text(json.dumps(answer), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
