"""What needs neither the RISC-V compiler nor a simulator."""

import importlib.util
import json
import re
import shlex
from dataclasses import asdict
from pathlib import Path

import pytest

from systolith import cosim, soc
from systolith.cosim import ports
from systolith.errors import HardwareError, InputError
from systolith.regress.configs import SMALL
from systolith.soc import bitstream, boards, simulation, sizing, summary
from systolith_hw.config import Config
from tests.sim.graph_files import chain

ENDING = "Cycles: 7 to load, 1000 to run, 750 of them on the accelerator\n"
PASS = "PASS: the outputs match the golden model's\n"


@pytest.fixture(scope="module")
def ecpix5():
    return boards.generate(boards.find_board("ecpix5"), None, 50.0)


@pytest.mark.parametrize("name", ["ulx3s", "ULX3S", "radiona_ulx3s"])
def test_a_board_is_found_with_or_without_its_vendor(name):
    assert boards.find_board(name) == "radiona_ulx3s"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("arty", "has no Lattice ECP5"), ("../x", "is not a board"), ("", "is not a board")],
)
def test_other_boards_are_refused(cli, name, cause):
    cli("soc", chain(), f"--board={name}").refused(cause, "lambdaconcept_ecpix5")
    assert not Path("systolith-out").exists()


@pytest.mark.parametrize(
    ("board", "clock", "cause"),
    [("ecp5_evn", 50.0, "no DRAM"), ("ulx3s", 1.0, "fails at 1.0 MHz")],
)
def test_a_board_that_cannot_hold_the_system_is_refused(board, clock, cause):
    with pytest.raises(InputError, match=cause):
        boards.generate(boards.find_board(board), None, clock)


def test_a_missing_compiler_is_named_with_its_package(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    finished = cli("soc", chain(), "--simulate --build")
    assert finished.status == 3
    assert "apt install gcc-riscv64-unknown-elf" in finished.err


def test_a_missing_extra_is_named(cli, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == "migen" else find(x))
    finished = cli("soc", chain(), "--waves --placement-seed 2")
    assert finished.status == 3
    assert "pip install '.[soc]'" in finished.err
    assert "--waves does nothing" in finished.err
    assert "--placement-seed does nothing" in finished.err


@pytest.mark.parametrize(
    ("arguments", "word"),
    [("no.json", "no.json"), ("chain.json --memory fast", "'fast'"), ("chain.json --array 3", "3")],
)
def test_bad_input_is_refused_before_litex_runs(cli, monkeypatch, arguments, word):
    monkeypatch.setattr(soc, "find_compiler", lambda: None)
    monkeypatch.delattr(boards, "generate")
    chain()
    cli("soc", arguments).refused(word)


@pytest.mark.parametrize("project", ["board", "simulation"])
def test_every_input_of_the_accelerator_is_driven(ecpix5, project):
    text = ecpix5.sources(project)["system.v"].decode()
    instance = re.search(r"^systolith \w+\((.*?)^\);", text, re.M | re.S)[1]
    connected = set(re.findall(r"^\s*\.(\w+)", instance, re.M))
    declared = ports.declared_ports(cosim.generate_verilog(SMALL))
    assert {name for name, (way, _) in declared.items() if way == "input"} <= connected
    assert connected <= declared.keys()


def test_the_simulated_dram_is_the_boards_but_for_its_phy(ecpix5):
    def settings(project):
        header = ecpix5.folder / project / "software/include/generated/sdram_phy.h"
        return dict(re.findall(r"#define SDRAM_PHY_(\w+) ?(.*)", header.read_text()))

    board, model = settings("board"), settings("simulation")
    assert {"ECP5DDRPHY", "READ_LEVELING_CAPABLE"} <= board.keys()
    assert model.items() - board.items() == {("SDRAMPHYMODEL", "")}
    # 16 bits of DDR3 at twice the system's clock.
    assert (ecpix5.dram_bytes, ecpix5.bytes_per_cycle, ecpix5.bus_bits) == (2**29, 8, 128)


def test_one_firmware_finds_its_registers_in_both_systems(ecpix5):
    found = json.loads((ecpix5.folder / "simulation/csr.json").read_bytes())["csr_registers"]
    shared = ecpix5.constants.keys() & found.keys()
    assert len(shared) == 4
    assert all(found[name]["addr"] == ecpix5.constants[name] for name in shared)


def test_the_firmware_is_spread_over_the_banks_row_by_row(ecpix5):
    firmware = bytearray(9 * 2048 + 32)
    firmware[-16:] = range(16)
    files = simulation.dram_contents(ecpix5, bytes(firmware))
    words = {(name, at, x) for name in files for at, x in enumerate(files[name].split())}
    assert [word for word in words if int(word[2], 16)] == [
        ("system_bank1.init", 128 + 1, b"0f0e0d0c0b0a09080706050403020100")
    ]


def test_the_choice_fits_and_the_next_array_does_not():
    device = "LFE5UM5G-85F-8BG554I"
    config, why = sizing.choose(device, 128)
    assert sizing.shortage(config, device) is None
    larger = Config(rows=config.rows, columns=2 * config.columns)
    assert f"with {larger.rows}x{larger.columns} the system would need about" in why
    assert sizing.shortage(sizing.with_buffers(larger, device), device)
    assert sizing.with_buffers(Config(rows=4, columns=4), device) == Config(rows=4, columns=4)


def test_a_small_fpga_is_refused_with_what_it_lacks():
    with pytest.raises(InputError, match=r"LFE5U-25F.* 4x4 .* LUTs, where there is room for"):
        sizing.choose("LFE5U-25F-6BG256C", 32)


def test_the_console_gives_the_cycles_and_the_verdict():
    assert simulation.read_console(ENDING + PASS, 1) == {
        "match": True,
        "cycles": 1000,
        "accelerator_cycles": 750,
        "cpu_cycles": 250,
        "cpu_share": 0.25,
        "load_cycles": 7,
    }
    named = f"Systolith runs \n{ENDING}{PASS}\n"
    assert not simulation.read_console(f"{named}{ENDING}MISMATCH: so\n", 1)["match"]
    with pytest.raises(HardwareError, match="stopped in the simulated system: a fault"):
        simulation.read_console(f"{named}FAIL: a fault\n", 1)
    with pytest.raises(HardwareError, match="not finished after 1,000 cycles"):
        simulation.read_console(named, 1000)


@pytest.mark.parametrize(("system", "other", "met"), [(61, 99, 1), (49.9, 99, 0), (61, 24, 0)])
def test_every_clock_must_be_met_and_the_commands_survive_a_shell(tmp_path, system, other, met):
    clocks = {"init": (25, other), "sys": (50, system)}
    report = {
        "fmax": {name: {"constraint": x, "achieved": y} for name, (x, y) in clocks.items()},
        "utilization": {
            site: {"used": 1} for site in ("TRELLIS_COMB", "TRELLIS_FF", "DP16KD", "MULT18X18D")
        },
    }
    (tmp_path / "nextpnr.json").write_text(json.dumps(report))
    built = bitstream.read_timing(tmp_path, 50)
    assert (built["meets_clock"], built["fmax_mhz"]) == (met, system)

    result = dict.fromkeys(("board", "device", "choice", "match")) | built
    result |= {"clock_mhz": 50, "dram": {"bytes": 1, "module": ""}, "config": asdict(SMALL)}
    result |= {"firmware": "f.bin", "firmware_bytes": 1, "firmware_address": 16, "loader": ["go"]}
    out = Path("/it's $HOME; a b")
    lines = [*summary.lines(result, out)]
    assert any("MISSES" in line for line in lines) != met
    assert "No board has been run." in lines
    load, send = (shlex.split(x) for x in lines if x.startswith(("  go", "  litex_term")))
    assert load == ["go", f"{out}/system.bit"]
    assert send[2:] == [f"--kernel={out}/f.bin", "--kernel-adr=0x10"]
