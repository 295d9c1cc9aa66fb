"""Verilog as a user might give it: the exported design, inside a wrapper that changes it."""

from pathlib import Path

from systolith.cosim.ports import declared_ports
from systolith.export import design
from systolith.regress.configs import SMALL

INVERTED_BIT = {"m_axi_wdata": "inner_m_axi_wdata ^ 1"}

IMPATIENT = {
    "body": """
    reg answered = 0;
    integer unanswered = 0;
    wire ends = m_axi_wvalid && m_axi_wready && m_axi_wlast;
    always @(posedge clk) begin
        answered <= ends && !rst;
        unanswered <= rst ? 0 : unanswered + ends - m_axi_bvalid;
    end
    """,
    "m_axi_bvalid": "answered",
    "m_axi_bresp": "2'd0",
    "irq": "inner_irq && unanswered == 0",
}
"""A STORE counts as done at `wlast`. The interrupt still waits for memory's responses."""


def wrapped(path="own.v", *, config=SMALL, without=(), body="", **changes):
    """The path of the file. Each change is the new value of an output, or what an input reads."""
    text = design.verilog(config)
    ports = {n: port for n, port in declared_ports(text).items() if not n.startswith(without)}
    header, wires, pins = [], [], []
    for name, (direction, width) in ports.items():
        header.append(f"{direction} [{width - 1}:0] {name}")
        if direction == "output" and name in changes:
            wires.append(f"wire [{width - 1}:0] inner_{name};")
            body += f"assign {name} = {changes[name]};\n"
            pins.append(f".{name}(inner_{name})")
        else:
            pins.append(f".{name}({changes.get(name, name)})")
    Path(path).write_text(
        f"module systolith({', '.join(header)});\n{''.join(wires)}\n{body}\n"
        f"inner inner({', '.join(pins)});\nendmodule\n"
        + text.replace("module systolith(", "module inner(")
    )
    return Path(path)
