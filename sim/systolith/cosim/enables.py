"""Makes an idle unit cheap for Verilator, which computes a wire with several uses in every cycle.

Where logic feeds only registers with the same enable, it is moved under that enable::

    assign sum = a + b;                               always @(posedge clk) begin
    always @(posedge clk) if (on) x <= sum;    ->       sum = 0;
    always @(posedge clk) if (on) y <= ~sum;            if (on) begin
                                                          sum = a + b; x <= sum; y <= ~sum;
                                                        end
                                                      end

The zero costs nothing. It lets Verilator make `sum` a local variable, which compiles far faster.
The patterns know the generated Verilog, and leave all other text alone.
"""

import re
from collections import defaultdict
from graphlib import TopologicalSorter

_MODULE = re.compile(r"^module .*?^endmodule$", re.MULTILINE | re.DOTALL)
_ITEM = re.compile(r"^.*\n?(?:   .*\n)*(?:  end\n)?", re.MULTILINE)
_NAME = r"\\\S+ |(?<![\w'$])[A-Za-z_]\w*"
_DECLARATION = re.compile(rf"  (?:wire|reg)( (?:signed )?(?:\[\d+:0\] )?({_NAME});\n)")
_ASSIGNMENT = re.compile(rf"  assign (?P<body>(?P<target>{_NAME}) = .*\n)")
_COMBINATIONAL = re.compile(
    r"  always @\* begin\n    if \(_time_zero \) begin end\n"
    rf"    (?P<body>(?P<target>{_NAME}) = .*\n(?:    .*\n)*)  end\n"
)
_TARGET = re.compile(rf"^ *({_NAME})(?:\[[\d:]+\])? = ", re.MULTILINE)
_CLOCKED = re.compile(
    rf"  always @\(posedge clk\) begin\n    if \((?P<enable>(?:{_NAME})(?:\[\d+\])?)\) begin\n"
    r"(?P<body>(?:      .*\n)+)    end\n(?P<rest>(?:    .*\n)*)  end\n"
)
_ALWAYS = ""
"""In place of an enable, for a wire that is needed in every cycle."""


def move_logic_under_enables(verilog: str) -> str:
    """The registers behave as before. The wires that move are no longer fit for waves."""
    return _MODULE.sub(lambda module: _move(_ITEM.findall(module[0])), verilog)


def _names(text: str) -> set[str]:
    return set(re.findall(_NAME, text))


def _move(items: list[str]) -> str:
    declarations, logic, clocked = {}, {}, {}
    needs = defaultdict[str, set[str]](set)
    for index, item in enumerate(items):
        found = _ASSIGNMENT.fullmatch(item) or _COMBINATIONAL.fullmatch(item)
        if found and set(_TARGET.findall(found["body"])) == {found["target"]}:
            logic[found["target"]] = index, found["body"]
        elif found := _DECLARATION.fullmatch(item):
            declarations[found[2]] = index, f"  reg{found[1]}"
        elif found := _CLOCKED.fullmatch(item):
            clocked[index] = found
            for name in _names(found["body"]):
                needs[name].add(found["enable"])
            for name in _names(found["rest"]) | _names(found["enable"]):
                needs[name].add(_ALWAYS)
        else:
            for name in _names(item):
                needs[name].add(_ALWAYS)

    for name in logic.keys() - declarations.keys():
        needs[name].add(_ALWAYS)
    sources = {
        name: sorted(_names(body) & logic.keys() - {name}) for name, (_, body) in logic.items()
    }
    order = list(TopologicalSorter(sources).static_order())
    for name in reversed(order):
        for source in sources[name]:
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
        if not _names(found["body"]).isdisjoint(moved):
            items[index] = ""
            bodies[found["enable"]] += found["body"]
            rests[found["enable"]] += found["rest"]
    processes = (
        f"  always @(posedge clk) begin\n{heads[enable]}"
        f"    if ({enable}) begin\n{body}    end\n{rests[enable]}  end\n"
        for enable, body in bodies.items()
    )
    return "".join(items).removesuffix("endmodule") + "".join(processes) + "endmodule"
