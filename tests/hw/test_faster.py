"""The forms of the Verilog that are written for Verilator do what the design does."""

import re

import pytest

from systolith import cosim
from systolith.cosim.faster import can_rewrite, gate_clocks, roll_instances_into_loops
from systolith.regress.configs import SMALL
from systolith_hw.compute.array import Array
from systolith_hw.config import Config
from systolith_hw.verilog import write_verilog
from systolith_hw.verilog.hierarchy import Hierarchy, ports_of
from systolith_hw.verilog.rewrites import (
    drop_copies_of_ports,
    join_registers_with_their_logic,
    trigger_processes_at_time_zero,
    unescape_names,
)
from tests.hw.icarus import icarus

CONFIG = Config(rows=7, columns=8)


@pytest.fixture(scope="module")
def array():
    """Its Verilog, with a bench that gives random values to every input."""
    top = Array(CONFIG)
    ports = ports_of(top)
    verilog = join_registers_with_their_logic(write_verilog(Hierarchy("top").convert(top, ports)))
    verilog = drop_copies_of_ports(unescape_names(trigger_processes_at_time_zero(verilog)))
    inputs = [name for name, _, is_input in ports if is_input]
    outputs = [name for name, _, is_input in ports if not is_input]
    declarations = "".join(
        f"reg [{len(signal) - 1}:0] {name} = 0;"
        if is_input
        else f"wire [{len(signal) - 1}:0] {name};"
        for name, signal, is_input in ports
    )
    wires = ", ".join(f".{name}({name})" for name in ("clk", "rst", *inputs, *outputs))
    return f"""{verilog}
        module bench;
            reg clk = 0, rst = 0; {declarations}
            top top ({wires});
            initial repeat (200) begin
                {"".join(f"{name} = {{$random, $random, $random}};" for name in inputs)}
                rst = $random % 40 == 0;
                #1 $display("%h", {{{", ".join(outputs)}}});
                clk = 1;
                #1 clk = 0;
            end
        endmodule
    """


def test_the_loops_give_the_same_in_every_cycle(array, tmp_path):
    rolled = roll_instances_into_loops(array)
    assert " pair_1_0 (" in array and not re.search(r" pair_\d+_\d+ \(", rolled)
    expected = icarus(tmp_path, array)
    assert len(set(expected.split())) > 150 and "x" not in expected
    assert icarus(tmp_path, rolled) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("$signed(low) + ", "$signed(low) - "),
        ("shadow <= weights;", "shadow[3:0] <= weights[3:0];"),
        (".low(pair_4_2__low)", ".low(pair_3_1__low)"),
        ("low_out = 15'h0000;", "low_out = 15'h0005;"),
    ],
)
def test_an_edit_shows_in_the_loops(array, tmp_path, old, new):
    edited = array.replace(old, new)
    rolled = roll_instances_into_loops(edited)
    assert " pair_1_0 (" not in rolled
    assert icarus(tmp_path, rolled) == icarus(tmp_path, edited) != icarus(tmp_path, array)


def test_a_module_with_an_output_that_is_no_register_keeps_its_instances(array):
    edited = array.replace("reg [2:0] controls_out = 3'h0;", "wire [2:0] controls_out;")
    assert edited != array and roll_instances_into_loops(edited) == edited


def test_the_accelerator_has_the_forms_that_the_rewrites_look_for():
    verilog = cosim.generate_verilog(SMALL)
    assert can_rewrite(verilog)
    assert " pair_3_1 (" not in roll_instances_into_loops(verilog)
    gated = gate_clocks(verilog)
    assert "@(posedge clk) begin\n    if (clock_enable)" not in gated
    assert gated.count("iff (clock_enable || rst)") == verilog.count("if (clock_enable)") > 100


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("@(posedge clk)", "@(negedge clk)"),
        ("@(posedge clk)", "@ (posedge clk)"),
        ("@(posedge clk)", "@(posedge clk or posedge rst)"),
        (".clk(clk)", ".clk(clk & irq)"),
    ],
)
def test_a_design_with_other_clocks_is_left_as_it_is(old, new):
    assert not can_rewrite(cosim.generate_verilog(SMALL).replace(old, new, 1))
