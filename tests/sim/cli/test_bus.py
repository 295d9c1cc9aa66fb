"""`--bus-bits` and `--id-bits`, from the options to the RTL."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import systolith
from systolith import cosim
from systolith.examples import EXAMPLES
from systolith.regress.configs import NARROW, SMALL, name_of
from tests.sim.designs import wrapped
from tests.sim.graph_files import chain

ICARUS = "--backend icarus --out out"


def tiny():
    return chain("chain.json", names=("first", "second"), size=2, channels=4)


def test_the_options_override_the_configuration(cli):
    Path("hw.toml").write_text("bus_bits = 32\nid_bits = 6\n")
    for options, bus in (("", (32, 6)), ("--bus-bits 64", (64, 6)), ("--id-bits 0", (32, 0))):
        done = cli("run", tiny(), "--backend estimate --out out --config hw.toml", options)
        hardware = done.report()["hardware"]
        assert (hardware["bus_bits"], hardware["id_bits"]) == bus
        assert f"16x16 array, {bus[0]}-bit bus, sram memory" in done.out
        assert "faster than the bus" not in done.err
    done = cli("run", tiny(), "--backend estimate --out out --bus-bits 32 --memory 8,10")
    assert "carries 4 bytes a cycle" in done.err


@pytest.mark.parametrize(
    "command", ["run chain.json", "export", "synth", "setup", "regress --config small"]
)
def test_another_width_is_refused(cli, command):
    tiny()
    cli(command, "--bus-bits 256").refused("--bus-bits", "32, 64 or 128, not 256")
    cli(command, "--id-bits -1").refused("--id-bits", "from 0 to 32, not -1")


def test_a_regression_needs_hardware_for_its_bus(cli):
    cli("regress --bus-bits 64").refused("give --config or --array")
    buses = [(128, 0), (128, 1), (64, 0), (64, 1), (32, 4)]
    assert len({name_of(replace(SMALL, bus_bits=x, id_bits=y)) for x, y in buses}) == len(buses)


def test_a_released_run_had_the_default_bus(cli, shared):
    for bits, differs in ((128, False), (64, True)):
        cli("run", tiny(), f"--backend estimate --out out --bus-bits {bits}").report()
        done = cli("compare", shared / "released/run", "out")
        assert ("bus_bits: 128 in A, 64 in B" in done.out + done.err) == differs
        assert differs or "_bits" not in done.out + done.err


def test_a_sweep_takes_a_list_of_widths(cli):
    done = cli("sweep", chain(), "--config small --bus-bits 128,32 --id-bits 2 --jobs 1 --out out")
    wide, narrow = json.loads(Path("out/sweep.json").read_text())["points"]
    assert wide["cycles"] < narrow["cycles"] and wide["luts"] < narrow["luts"]
    assert " Bus " in done.out
    rows = csv.DictReader(Path("out/sweep.csv").read_text().splitlines())
    assert [(row["bus_bits"], row["id_bits"]) for row in rows] == [("128", "2"), ("32", "2")]
    cli("sweep", chain(), "--bus-bits 32,16").refused("--bus-bits takes 32, 64, 128, not '16'")


@pytest.mark.parametrize(
    "hardware",
    ["--config narrow", pytest.param("--config small --bus-bits 64", marks=pytest.mark.slow)],
)
def test_a_narrow_design_matches_and_is_estimated(cli, hardware):
    counted = cli("run", tiny(), ICARUS, hardware).report()
    assert counted["match"]
    estimated = cli("run", tiny(), "--backend estimate --out out", hardware).report()
    assert estimated["total"]["bytes"] == counted["total"]["bytes"]
    assert estimated["total"]["cycles"] == pytest.approx(counted["total"]["cycles"], rel=0.03)


def test_a_program_for_the_wide_bus_runs_on_a_narrow_one(cli):
    graph = systolith.compile_graph(tiny(), config=SMALL)
    with cosim.simulate(NARROW, "icarus", size=graph.memory_bytes, stalls=1) as device:
        np.testing.assert_array_equal(graph.run(device), graph.golden_outputs)


def test_ones_own_design_must_have_the_bus_of_the_run(cli):
    done = cli("run", tiny(), ICARUS, "--config small --verilog", wrapped(config=NARROW))
    done.refused("own.v", "give --bus-bits 32 --id-bits 4")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"m_axi_arid": "m_axi_araddr[7:4]"}, "another ID than earlier reads"),
        ({"m_axi_awid": "m_axi_awaddr[7:4]"}, "another ID than earlier writes"),
        ({"m_axi_awid": "4'bx"}, "X in its ID"),
        ({"m_axi_arsize": "4"}, "not INCR with 4-byte beats"),
        ({"m_axi_awaddr": "32'hFFC"}, "crosses a 4 KiB boundary"),
        ({"m_axi_wdata": "inner_m_axi_wdata ^ 1"}, "STORE wrote it"),
    ],
)
def test_the_testbench_checks_a_narrow_bus(cli, changes, complaint):
    file = wrapped(config=NARROW, **changes)
    done = cli("run", tiny(), ICARUS, "--config narrow --verilog", file)
    assert done.status == 1 and complaint in done.out + done.err


@pytest.mark.slow
def test_the_memory_echoes_any_one_id(cli):
    errors = {"m_axi_rresp": "{m_axi_rid != 5, 1'b0}", "m_axi_bresp": "{m_axi_bid != 9, 1'b0}"}
    file = wrapped(config=NARROW, m_axi_arid="5", m_axi_awid="9", **errors)
    assert cli("run", tiny(), ICARUS, "--config narrow --verilog", file).report()["match"]


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["sram", "dram"])
def test_the_examples_are_estimated_on_a_narrow_bus(memory):
    options = {"config": NARROW, "memory": memory}
    for example in (x for x in EXAMPLES if not x.full_shape):
        counted = systolith.run(example.path, **options)
        estimated = systolith.run(example.path, backend="estimate", **options).report["total"]
        assert counted.match
        assert estimated["cycles"] == pytest.approx(counted.report["total"]["cycles"], rel=0.03)
