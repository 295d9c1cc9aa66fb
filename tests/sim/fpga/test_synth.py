import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from systolith import cosim, synth
from systolith.regress.configs import DEFAULT, SMALL
from systolith.synth import nextpnr, tools, wrapper, yosys
from tests.sim.graph_files import contents

# Each tool takes minutes over the accelerator, so the flow is tested on something less.
MULTIPLIER = """\
module systolith(clk, rst, a, b, address, result);
  input clk;
  input rst;
  input [15:0] a;
  input [15:0] b;
  input [9:0] address;
  output [17:0] result;
  reg [17:0] result, product, words [0:1023];
  reg [9:0] count;
  always @(posedge clk or posedge rst)
    if (rst) count <= 0; else count <= count + 1;
  always @(posedge clk) begin
    product <= (a * b >> 8) + a;
    words[count] <= product;
    result <= words[address];
  end
endmodule
"""


@pytest.fixture
def multiplier(monkeypatch):
    monkeypatch.setattr(cosim, "generate_verilog", lambda config: MULTIPLIER)


def result(finished):
    assert finished.status == 0, finished.err
    return json.loads(Path("out/synth.json").read_text())


def test_the_wrapper_gives_each_bit_of_each_port_a_flip_flop():
    text = wrapper.wrap(cosim.generate_verilog(SMALL))
    for side, register in (("inputs", "inputs"), ("outputs", "signature")):
        slices = re.findall(rf"\({side}\[(\d+) \+: (\d+)\]\)", text)
        bits = [int(low) + n for low, width in slices for n in range(int(width))]
        assert bits == list(range(len(bits)))
        assert f"reg [{bits[-1]}:0] {register};" in text
    for port, side, width in (("rdata", "in", 128), ("wstrb", "out", 16), ("bvalid", "in", 1)):
        assert re.search(rf"\.m_axi_{port}\({side}puts\[\d+ \+: {width}\]\)", text)


def test_cells_are_weighed():
    cells = {"LUT4": 5, "CCU2C": 3, "TRELLIS_DPR16X4": 2, "DP16KD": 1}
    assert list(yosys.resources(yosys.ECP5, cells).values()) == [23, 0, 1, 0]
    assert yosys.resources(yosys.XILINX, {"RAMB36E1": 2, "RAMB18E1": 3})["block_rams"] == 4


def test_bad_usage_and_missing_tools(cli, monkeypatch):
    cli("synth --array 3x3").refused("rows")
    cli("synth --clock nan").refused("--clock")
    cli("synth --speed-grade 9").refused("--speed-grade")
    monkeypatch.setattr(tools.shutil, "which", lambda program: None)
    monkeypatch.setattr(tools.importlib.util, "find_spec", lambda name: None)
    finished = cli("synth")
    assert finished.status == 3
    assert "systolith[synth]" in finished.err
    assert not contents(".")


@pytest.mark.parametrize(("version", "native"), [("0.23", False), ("0.69+4", True), ("1.0", True)])
def test_only_a_recent_yosys_on_path_is_used(tmp_path, monkeypatch, version, native):
    (tmp_path / "yosys").write_text(f"#!/bin/sh\necho 'Yosys {version} (git)'\n")
    (tmp_path / "yosys").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (tools.find("yosys") == [str(tmp_path / "yosys")]) == native


def test_two_first_runs_of_a_webassembly_tool_compile_it_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SYSTOLITH_CACHE", str(tmp_path))
    monkeypatch.setattr(tools.shutil, "which", lambda program: None)
    logs = [tmp_path / "one.log", tmp_path / "other.log"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda log: tools.run("ecppack", ["--version"], log), logs))
    (first,) = tmp_path.glob("webassembly/*/build.log")
    assert ["Preparing" in log.read_text() for log in (first, *logs)] == [True, False, False]


@pytest.mark.slow
def test_place_and_route(cli, multiplier):
    finished = cli("synth --clock 400 --out out")
    found = result(finished)
    assert (found["fits"], found["meets_clock"]) == (True, False)
    for counts in (found, found["ecp5"], found["xilinx"]):
        assert (counts["resources"]["dsps"], counts["resources"]["block_rams"]) == (1, 1)
    path = found["critical_path"]
    assert 1000 / (path["logic_ns"] + path["routing_ns"]) == pytest.approx(found["fmax_mhz"], 0.03)
    assert "product" in path["end"]
    assert f"{found['fmax_mhz']} MHz" in finished.out
    manual = (Path(__file__).parents[3] / "docs" / "fpga.md").read_text()
    assert all(f"`{key}`" in manual for key in found)


@pytest.mark.slow
def test_a_design_that_is_too_large_is_an_answer(cli, multiplier, monkeypatch):
    monkeypatch.setitem(nextpnr.CAPACITY, "flip_flops", 10)
    finished = cli("synth --no-xilinx --out out")
    assert (result(finished)["fits"], result(finished)["fmax_mhz"]) == (False, None)
    assert "too many flip-flops" in finished.out


@pytest.mark.slow
def test_so_is_one_that_grows_too_large_as_it_is_packed(cli, multiplier, monkeypatch):
    counted = result(cli("synth --no-xilinx --counts-only --out out"))["resources"]
    monkeypatch.setitem(nextpnr.CAPACITY, "luts", counted["luts"])
    found = result(cli("synth --no-xilinx --out out"))
    assert (found["fits"], found["why_not"]) == (False, "it needs too many LUTs once it is packed")


@pytest.mark.slow
def test_the_default_design_is_within_the_budget(tmp_path):
    used = synth.synthesize(DEFAULT, tmp_path, route=False, xilinx=False)["resources"]
    assert DEFAULT.rows * DEFAULT.columns < used["luts"] <= 83_640
    assert used["flip_flops"] <= 83_640
    assert 0 < used["dsps"] <= 156
    assert 0 < used["block_rams"] <= 208
