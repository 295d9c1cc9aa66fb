"""Makes an idle unit cheap for Verilator, which computes a wire with several uses in every cycle.

Where logic feeds only registers with the same enable, it is moved under that enable::

    assign sum = a + b;                               always @(posedge clk) begin
    always @(posedge clk) if (on) x <= sum;    ->       sum = 0;
    always @(posedge clk) if (on) y <= ~sum;            if (on) begin
                                                          sum = a + b; x <= sum; y <= ~sum;
                                                        end
                                                      end

The zero costs nothing. It lets Verilator make `sum` a local variable, which compiles far faster.
"""

import re
from collections import defaultdict

from systolith.cosim.faster import text

_GATED = re.compile(
    r"  always @\(posedge clk\) begin\n    if \((?P<enable>\w+(?:\[\d+\])?)\) begin\n"
    r"(?P<body>(?:      .*\n)+)    end\n(?P<rest>(?:    .*\n)*)  end\n"
)
_ALWAYS = ""
"""In place of an enable, for a wire that is needed in every cycle."""


def move_logic_under_enables(verilog: str) -> str:
    """The registers behave as before. The wires that move are no longer fit for waves."""
    return text.MODULE.sub(lambda module: _move(text.items_of(module[0])), verilog)


def _move(items: list[str]) -> str:
    declarations, logic, clocked = {}, {}, {}
    needs = defaultdict[str, set[str]](set)
    for index, item in enumerate(items):
        if wire := text.as_logic(item):
            logic[wire[0]] = index, wire[1]
        elif (
            (found := text.DECLARATION.fullmatch(item))
            and found["kind"] in ("wire", "reg")
            and not found["first"]
        ):
            declarations[found["name"]] = index, f"  reg {found['type']}{found['name']};\n"
        elif found := _GATED.fullmatch(item):
            clocked[index] = found
            for name in text.names_in(found["body"]):
                needs[name].add(found["enable"])
            for name in text.names_in(found["rest"]) | text.names_in(found["enable"]):
                needs[name].add(_ALWAYS)
        else:
            for name in text.names_in(item):
                needs[name].add(_ALWAYS)

    for name in logic.keys() - declarations.keys():
        needs[name].add(_ALWAYS)
    order = text.in_order({name: body for name, (_, body) in logic.items()})
    for name in reversed(order):
        for source in text.names_in(logic[name][1]) - {name}:
            needs[source] |= needs[name]
    alone = (name for name in order if len(needs[name]) == 1 and _ALWAYS not in needs[name])
    moved = {name: min(needs[name]) for name in alone}

    heads, bodies, rests = (defaultdict[str, str](str) for _ in range(3))
    for name, enable in moved.items():
        (index, body), (place, declaration) = logic[name], declarations[name]
        items[index], items[place] = "", declaration
        heads[enable] += f"    {name} = 0;\n"
        bodies[enable] += f"      {body}"
    for index, found in clocked.items():
        if not text.names_in(found["body"]).isdisjoint(moved):
            items[index] = ""
            bodies[found["enable"]] += found["body"]
            rests[found["enable"]] += found["rest"]
    processes = (
        f"  always @(posedge clk) begin\n{heads[enable]}"
        f"    if ({enable}) begin\n{body}    end\n{rests[enable]}  end\n"
        for enable, body in bodies.items()
    )
    return "".join(items).removesuffix("endmodule") + "".join(processes) + "endmodule"
