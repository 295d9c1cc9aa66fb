"""soc.json, in sentences."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from systolith.report.text import byte_size
from systolith.soc import REPORT, sizing
from systolith.soc.simulation import CONSOLE
from systolith.synth.yosys import TITLES
from systolith_hw.config import Config


def lines(result: Mapping[str, Any], out: Path) -> Iterator[str]:
    dram = result["dram"]
    yield (
        f"System: {result['board']}, with an {result['device']} at {result['clock_mhz']:g} MHz "
        f"and {byte_size(dram['bytes'])} of DRAM ({dram['module']})."
    )
    yield f"Accelerator: {sizing.describe(Config(**result['config']))}."
    yield f"Why: {result['choice']}."
    yield f"Firmware: {byte_size(result['firmware_bytes'])} of the DRAM, with the model's memory."
    if result["match"] is not None:
        yield from _simulation(result)
    if result["bitstream"]:
        yield from _build(result, out.absolute())
    elif result["match"] is False:
        yield f"The console is in {out / CONSOLE}. No bitstream is built after a mismatch."
    yield "No board has been run."
    yield f"Results: {out / REPORT}, and the files beside it"


def _simulation(result: Mapping[str, Any]) -> Iterator[str]:
    how = "bit for bit" if result["exact"] else "within the self-test's tolerance"
    verdict = (
        f"match the golden model's {how}" if result["match"] else "DIFFER from the golden ones"
    )
    cycles, share = result["cycles"], result["cpu_share"]
    yield f"Simulation: the outputs {verdict}."
    yield (
        f"  {cycles:,} cycles from input to output ({cycles / result['clock_mhz'] / 1000:.3f} ms): "
        f"{result['accelerator_cycles']:,} on the accelerator, and {result['cpu_cycles']:,} "
        f"({share:.1%}) on the CPU."
    )
    yield f"  That leaves out booting, and {result['load_cycles']:,} cycles to load the model once."


def _build(result: Mapping[str, Any], out: Path) -> Iterator[str]:
    used = ", ".join(f"{result['resources'][name]:,} {title}" for name, title in TITLES.items())
    yield f"Bitstream: {used}."
    yield (
        f"  By nextpnr's timing analysis it {'meets' if result['meets_clock'] else 'MISSES'} its "
        f"clock: it can run at {result['fmax_mhz']} MHz, and needs {result['clock_mhz']:g}."
    )
    if not result["meets_clock"]:
        for name, clock in result["clocks"].items():
            yield f"  {name} reaches {clock['fmax_mhz']} of {clock['needed_mhz']} MHz."
        yield "  Try a lower --clock, or another --placement-seed."
    file, kernel = out / result["bitstream"], out / result["firmware"]
    yield "To load it, with your own serial port:"
    if not result["loader"]:
        yield "  # LiteX names no such command for this board: add the options for your cable."
    yield "  " + shlex.join([*(result["loader"] or ["openFPGALoader"]), str(file)])
    address = f"--kernel-adr={result['firmware_address']:#x}"
    yield "  " + shlex.join(["litex_term", "/dev/ttyUSB0", f"--kernel={kernel}", address])
    yield "Then press Enter, and type serialboot at the litex> prompt."
