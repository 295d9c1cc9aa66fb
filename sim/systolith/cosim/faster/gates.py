"""Gives an enable that guards much logic a clock of its own: `always @(posedge clk iff (on))`.

Verilator then skips not only those registers while it is low, but also their temporary copies,
and all the wires that depend on nothing else. Each such clock costs a test in every cycle.
"""

import re
from collections import Counter

from systolith.cosim.faster import text

_LEAST_BITS = 200
"""The registers that an enable must guard."""
_ALWAYS_GATED = ("clock_enable",)
_PROCESS = re.compile(
    r"  always @\(posedge clk\) begin\n(?:    \w+ = 0;\n)*"
    r"    if \((?P<enable>\w+(?:\[\d+\])?)\) begin\n(?P<body>(?:      .*\n)+)    end\n"
    r"(?P<reset>(?:    if \(rst\) begin\n(?:      .*\n)+    end\n)*)  end\n"
)
_UPDATED = re.compile(r"(\w+)(?:\[[\d:]+\])? <= ")
_RAM = re.compile(
    r"  always @\(posedge clk\) begin\n(?P<write>(?:    if .*\n      words\[.* <= .*\n)+)  end\n"
    r"(?P<registers>(?:  reg .*\n)+)  always @\(posedge clk\) begin\n(?P<read>(?:    .*\n)+)  end\n"
)


def gate_clocks(verilog: str) -> str:
    """The enables stay as they are, so a process only misses edges at which it did nothing."""
    return text.MODULE.sub(lambda module: _gate(module[0]), verilog)


def write_rams_in_place(verilog: str) -> str:
    """A RAM that is only read at the clock's edge needs no delayed write, if the reads go first."""

    def join(ram: re.Match[str]) -> str:
        write = ram["write"].replace(" <= ", " = ")
        return f"{ram['registers']}  always @(posedge clk) begin\n{ram['read']}{write}  end\n"

    return _RAM.sub(join, verilog)


def _gate(module: str) -> str:
    widths = {
        found["name"]: int(found["top"] or 0) + 1 for found in text.DECLARATION.finditer(module)
    }
    bits, resets = Counter[str](), set(_ALWAYS_GATED)
    for process in _PROCESS.finditer(module):
        bits[process["enable"]] += sum(
            widths[name] for name in set(_UPDATED.findall(process["body"]))
        )
        if process["reset"]:
            resets.add(process["enable"])

    def gate(process: re.Match[str]) -> str:
        enable = process["enable"]
        if enable not in _ALWAYS_GATED and bits[enable] < _LEAST_BITS:
            return process[0]
        condition = f"{enable} || rst" if enable in resets else enable
        return process[0].replace("posedge clk", f"posedge clk iff ({condition})")

    return _PROCESS.sub(gate, module)
