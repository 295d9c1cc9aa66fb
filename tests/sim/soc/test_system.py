"""`systolith soc` from end to end. It needs the RISC-V compiler."""

import json
import re
from dataclasses import replace
from importlib import resources
from pathlib import Path

import pytest

from systolith import cosim, export
from systolith.cosim import ports
from systolith.errors import ToolError
from systolith.regress.configs import SMALL
from systolith.soc import boards, simulation
from systolith.soc.compiler import find_compiler
from tests.sim.graph_files import chain, classifier, contents

pytestmark = pytest.mark.slow

SIMULATE = "--config small --simulate --out out"


@pytest.fixture(autouse=True)
def compiler():
    try:
        find_compiler()
    except ToolError as error:
        pytest.skip(str(error))


def result(finished, status=0):
    assert finished.status == status, finished.err
    return json.loads(Path("out/soc.json").read_text())


def plant(monkeypatch, name, change):
    """Changes one file on its way to the compiler."""
    model_files = export.model_files

    def changed(workload):
        model = model_files(workload)
        text = model.files.get(name) or (resources.files("systolith.soc") / "c" / name).read_bytes()
        assert change(text) != text
        return model._replace(files=model.files | {name: change(text)})

    monkeypatch.setattr(export, "model_files", changed)


def test_the_project_is_written_and_claims_nothing(cli):
    found = result(cli("soc", chain(), "--out out"))
    assert (found["match"], found["meets_clock"], found["bitstream"]) == (None, None, None)
    assert {"system.v", "system.lpf", "systolith.v", "firmware.bin"} <= found["checksums"].keys()
    assert len(Path("out/system_rom.init").read_text().split()) > 1000
    manual = (Path(__file__).parents[3] / "docs/soc.md").read_text()
    assert [key for key in found if f"`{key}`" not in manual] == []


def test_a_name_brings_no_control_character_to_the_console(cli):
    result(cli("soc", chain("a\nFAIL\x04.json"), "--config small --out out"))
    assert b"a\\nFAIL\\x04\0" in Path("out/firmware.bin").read_bytes()


def test_an_export_may_replace_its_files_but_the_users_stop_it_early(cli, monkeypatch):
    result(cli("soc", chain(), "--config small --out out"))
    assert cli("export", classifier(), "--config small --out out").status == 0
    Path("out/start.S").write_text("mine")
    monkeypatch.delattr(simulation, "simulate")
    cli("soc", chain(), SIMULATE).refused("start.S", "has changed since")


@pytest.mark.parametrize(("board", "bus_bits"), [("ecpix5", 128), ("ulx3s", 32)])
def test_a_graph_matches_through_the_dram_controller(cli, board, bus_bits):
    found = result(finished := cli("soc", chain(), "--board", board, SIMULATE))
    assert "simulated as it is" not in finished.err
    assert (found["match"], found["exact"], found["config"]["bus_bits"]) == (True, True, bus_bits)
    ideal = cli("run", chain(), "--config small --backend estimate --out run").report("run")
    assert ideal["total"]["macs"] / 16 < found["accelerator_cycles"] < found["cycles"]
    assert "PASS" in Path("out/console.log").read_text()


def test_host_steps_are_in_the_cycles(cli):
    found = result(cli("soc", classifier(), SIMULATE))
    assert found["match"]
    assert found["cpu_cycles"] > 10 * found["accelerator_cycles"]


def test_a_wrong_golden_value_is_caught_and_nothing_is_built(cli, monkeypatch):
    def change(text):
        return re.sub(rb"(expected_0\[.*?\{\s*)(-?\d+)", rb"\1\2 ^ 1", text, count=1, flags=re.S)

    plant(monkeypatch, "systolith_self_test.c", change)
    found = result(finished := cli("soc", chain(), SIMULATE, "--build"), status=1)
    assert (found["match"], found["bitstream"]) == (False, None)
    assert "DIFFER" in finished.out


def test_a_trap_is_reported(cli, monkeypatch):
    plant(monkeypatch, "main.c", lambda text: text.replace(b".word 0x500F", b".word 0"))
    finished = cli("soc", chain(), SIMULATE)
    assert finished.status == 1
    assert "the CPU trapped with cause 2" in finished.err


def test_a_run_that_does_not_end_is_stopped_and_spares_earlier_results(cli, monkeypatch):
    result(cli("soc", chain(), "--config small --out out"))
    before = contents(Path("out"))
    monkeypatch.setattr(simulation, "cycle_limit", lambda *_: 1000)
    finished = cli("soc", chain(), SIMULATE)
    assert finished.status == 1
    assert "had not finished after 1,000 cycles" in finished.err
    assert contents(Path("out")) == before


@pytest.mark.parametrize("size", [1024, 32 * 1024], ids=["program", "with its code"])
def test_a_model_that_is_larger_than_the_dram_is_refused(cli, monkeypatch, size):
    generate = boards.generate
    monkeypatch.setattr(boards, "generate", lambda *x: replace(generate(*x), dram_bytes=size))
    cli("soc", chain(), "--config small").refused("chain.json", "needs at least", "of DRAM")


def test_a_bitstream_is_built(cli):
    """The tools take a quarter of an hour over the accelerator, so a shift register stands in."""
    declared = ports.declared_ports(cosim.generate_verilog(SMALL))
    lines = [f"{way} [{width - 1}:0] {name}" for name, (way, width) in declared.items()]
    given, made = (
        ", ".join(name for name, (way, _) in declared.items() if way == side and "axi" in name)
        for side in ("input", "output")
    )
    Path("own.v").write_text(
        f"module systolith({', '.join(lines)});\nreg [511:0] bits;\n"
        f"always @(posedge clk) bits <= bits << 1 ^ {{{given}}};\n"
        f"assign {{{made}}} = bits;\nendmodule\n"
    )
    finished = cli("soc", chain(), "--config small --verilog own.v --build --out out")
    found = result(finished)
    assert found["meets_clock"]
    assert found["fmax_mhz"] > 50
    assert sorted(clock["needed_mhz"] for clock in found["clocks"].values()) == [25, 50, 100]
    assert "analytical placer" not in Path("out/nextpnr.log").read_text(), "ours takes its place"
    assert b"LFE5UM5G-85F" in Path("out", found["bitstream"]).read_bytes()[:100]
    assert "openFPGALoader --board ecpix5" in finished.out
