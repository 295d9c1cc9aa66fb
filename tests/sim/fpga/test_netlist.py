"""What synthesis makes, and what it assumes, still computes the golden model's bits."""

import re
from pathlib import Path

import numpy as np
import pytest

from systolith import cosim, driver
from systolith.api import workload_for
from systolith.device import SRAM
from systolith.options import Options
from systolith.regress.configs import SMALL
from systolith.regress.graphs import random_inputs, random_network
from systolith.synth import yosys
from systolith_model.execute import execute
from systolith_model.passes import lower
from tests.sim.graph_files import chain

pytestmark = pytest.mark.slow


def check(device, graph, rng):
    program, inputs = driver.compile_graph(graph, SMALL, SRAM), random_inputs(graph, rng)
    device.allocate(max(program.memory_bytes, 16))
    found, expected = driver.run_program(program, device, inputs).tensors, execute(graph, inputs)
    for name in graph.outputs:
        np.testing.assert_array_equal(found[name], expected[name])


def cell_models():
    def pins(match):
        return ", ".join(f"{match[1]}{n}" for n in reversed(range(int(match[2]))))

    return re.sub(r"(\w+)<(\d+)>", pins, Path(__file__).with_name("cells.v").read_text())


def test_the_ecp5_netlist(tmp_path):
    (tmp_path / "design.v").write_text(cosim.generate_verilog(SMALL))
    # The design leaves its memories' first contents open. The models, like the chip, have zeros.
    unset = " ".join(f"-unset INITVAL_{n:02X}" for n in range(64))
    blank = f"setparam {unset} t:DP16KD", "setparam -unset INITVAL t:TRELLIS_DPR16X4"
    then = *blank, "splitnets", "write_verilog -noattr netlist.v"
    counts = yosys.synthesize(yosys.ECP5, tmp_path, "design.v", "systolith", *then)
    assert all(counts["resources"].values()), "each kind of cell should be put to the test"
    graph_file = chain(tmp_path / "graph.json", names=["only"], size=3, channels=4)
    graph = workload_for(graph_file, Options(config=SMALL)).graph
    with cosim.simulate(cell_models() + (tmp_path / "netlist.v").read_text(), "icarus") as device:
        check(device, graph, np.random.default_rng(0))


def with_wrong_collisions(module):
    """A clocked read of the word that is being written gives its inverse."""
    memories = re.findall(r"reg (?:\[\d+:0\] )?(\w+) \[\d+:0\];", module)
    for memory in memories:
        ((enable, address),) = re.findall(rf"if \((.*)\)\n +{memory}\[(.*)\] <= ", module)

        def spoiled(read, enable=enable, address=address):
            return f"<= ({enable}) && ({address}) == ({read[2]}) ? ~{read[1]} : {read[1]};"

        module = re.sub(rf"<= ({memory}\[(.*)\]);", spoiled, module)
    return module


def test_no_result_depends_on_a_collision_or_on_what_a_memory_starts_with():
    design = cosim.generate_verilog(SMALL)
    spoiled = "endmodule".join(map(with_wrong_collisions, design.split("endmodule")))
    assert spoiled.count(" ? ~") - design.count(" ? ~") == design.count("<= words[") > 10
    spoiled, memories = re.subn(r"(\[\w+_index\]) = 0;", r"\1 = -1;", spoiled)
    assert memories == len(re.findall("^module systolith_(?:ram|register_file)_", design, re.M))
    rng = np.random.default_rng(0)
    with cosim.simulate(spoiled) as device:
        for number in range(100):
            device.configure(stalls=number if number % 2 else None)
            check(device, lower(random_network(rng)), rng)
