"""Runs the cocotb cases in buses/ under Icarus, where the monitor also looks for X."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest
from cocotb_tools.runner import get_runner

from systolith import cosim
from systolith.cosim.build import TESTBENCH
from systolith.regress.configs import SMALL
from tests.hw.jobs import SEED

pytest.importorskip("cocotbext.axi")

BUSES = Path(__file__).with_name("buses")


def cases(module):
    return re.findall(r"^@case\nasync def (\w+)", (BUSES / f"{module}.py").read_text(), re.M)


def simulate(folder, module, *, rounds=1, verilog=None, only=None):
    """For each case that ran, its failure or None. cocotb itself does not mind if none did."""
    tool, results = cosim.find_tool("icarus"), folder / "results.xml"
    design = cosim.Design.of(verilog or cosim.generate_verilog(SMALL))
    (folder / "harness.v").write_text(design.macros + (BUSES / "harness.v").read_text())
    (folder / "design.v").write_text(design.text)
    sources = [folder / "harness.v", TESTBENCH / "monitor.v", folder / "design.v"]
    subprocess.run(
        [tool.program("iverilog"), "-g2005", "-s", "harness", "-o", folder / "sim.vvp", *sources],
        check=True,
    )
    settings = {"SYSTOLITH_ROUNDS": str(rounds), "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    with mock.patch.dict(os.environ, tool.environment(), **settings):
        os.environ.pop("PYTEST_CURRENT_TEST")  # Or the runner would exit at a failure.
        get_runner("icarus").test(
            test_module=f"tests.hw.buses.{module}",
            hdl_toplevel="harness",
            hdl_toplevel_lang="verilog",
            build_dir=folder,
            results_xml=str(results),
            seed=SEED,
            test_filter=only,
        )
    return {
        case.get("name"): next(
            (
                f"{child.tag} {child.attrib} {child.text or ''}"
                for child in case
                if child.tag in ("failure", "error", "skipped")
            ),
            None,
        )
        for case in ElementTree.parse(results).iter("testcase")
    }


@pytest.fixture(scope="module")
def registers(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("registers"), "register_cases")


@pytest.fixture(scope="module", params=[1, pytest.param(16, marks=pytest.mark.slow)])
def memory(tmp_path_factory, request):
    return simulate(tmp_path_factory.mktemp("memory"), "memory_cases", rounds=request.param)


@pytest.mark.parametrize("case", cases("register_cases"))
def test_the_register_port(registers, case):
    assert registers[case] is None


@pytest.mark.parametrize("case", cases("memory_cases"))
def test_the_memory_port(memory, case):
    assert memory[case] is None


@pytest.mark.slow
@pytest.mark.parametrize(("bus_bits", "id_bits"), [(32, 4), (64, 0), (128, 1)])
def test_other_buses(tmp_path, bus_bits, id_bits):
    verilog = cosim.generate_verilog(replace(SMALL, bus_bits=bus_bits, id_bits=id_bits))
    failures = simulate(tmp_path, "memory_cases", verilog=verilog)
    assert failures == dict.fromkeys(cases("memory_cases"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("port", "broken", "complaint"),
    [
        ("m_axi_wstrb", "16'hffff", "assert"),
        ("m_axi_wlast", "1'b0", "assert"),
        ("m_axi_wdata", "m_axi_wready ? sound : 0", "changed before wready"),
        ("irq", "sound ? 1'bx : 1'b0", "irq is X"),
    ],
)
def test_a_broken_port_is_noticed(tmp_path, port, broken, complaint):
    verilog = cosim.generate_verilog(SMALL)
    ports = re.search(r"module systolith\((.*?)\);(.*?)endmodule", verilog, re.S)
    declarations = re.findall(r"^\s*(?:input|output) .*;$", ports[2], re.M)
    names = re.findall(r"\w+", ports[1])
    wires = ", ".join(f".{name}({'sound' if name == port else name})" for name in names)
    wrapper = (
        f"module systolith({ports[1]});\n{''.join(declarations)}\nwire [127:0] sound;\n"
        f"intact intact({wires});\nassign {port} = {broken};\nendmodule\n"
    )
    verilog = verilog.replace("module systolith(", "module intact(") + wrapper
    case = "every_first_and_last_byte_of_a_beat"
    assert complaint in simulate(tmp_path, "memory_cases", verilog=verilog, only=case)[case]
