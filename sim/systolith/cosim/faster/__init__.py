"""Rewrites of the generated Verilog into forms for which Verilator writes faster C++.

They keep what every register does, but not the wires between them, so they are not for waves.
Their patterns know the generated text, and leave all other text alone.
"""

import re

from systolith.cosim.faster.enables import move_logic_under_enables
from systolith.cosim.faster.gates import gate_clocks, write_rams_in_place
from systolith.cosim.faster.loops import roll_instances_into_loops

REWRITES = (roll_instances_into_loops, move_logic_under_enables, gate_clocks, write_rams_in_place)
_PLAIN_CLOCK = re.compile(
    r"always @\(posedge clk\)|\.clk\(clk\)|^  (?:input|wire) clk;|^module [^;]*;", re.MULTILINE
)


def can_rewrite(verilog: str) -> bool:
    """Whether every register takes the rising edge of the one clock, as in the generated design."""
    return not re.search(r"\b(?:clk|(?:pos|neg)?edge)\b", _PLAIN_CLOCK.sub("", verilog))


def rewrite(verilog: str) -> str:
    """The same design, for Verilator."""
    for step in REWRITES:
        verilog = step(verilog)
    return verilog


def use_both_edges(verilog: str) -> str:
    """Nothing happens at a falling edge, yet Verilator takes a tenth of a cycle's time to see that.

    If the design and the testbench both act on each edge, one evaluation makes a whole cycle.
    """
    return verilog.replace("@(posedge clk", "@(edge clk")
