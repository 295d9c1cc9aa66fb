"""Compiles the generated Verilog into a form for which Verilator writes far faster C++.

The result has the same ports, and does the same at them in every cycle. Inside, it is one process,
which skips each part of the design while nothing that the part reads has changed. It has none of
the original's wires, so it is not for waves. Nothing here knows the accelerator: an edit of the
hardware, or a mutant, goes through like any other text.
"""

from systolith.cosim.faster.process import Process
from systolith.cosim.faster.syntax import UnsupportedError, parse

__all__ = ["UnsupportedError", "rewrite", "use_both_edges"]


def rewrite(verilog: str, top: str = "systolith") -> str:
    """Raises `UnsupportedError` for all but plain logic on one clock, as Amaranth writes it."""
    try:
        modules = parse(verilog)
        if top not in modules:
            raise UnsupportedError(f"no module {top}")
        return Process(modules, top).verilog()
    except RecursionError:
        raise UnsupportedError("a very long chain of logic, such as a large `Array`") from None


def use_both_edges(verilog: str) -> str:
    """Nothing happens at a falling edge, yet Verilator takes time to see that.

    If the design and the testbench both act on each edge, one evaluation makes a whole cycle.
    """
    return verilog.replace("@(posedge clk", "@(edge clk")
