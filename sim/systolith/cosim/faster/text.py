"""The few forms that the items of a generated module take."""

import re
from collections.abc import Mapping
from graphlib import TopologicalSorter

MODULE = re.compile(r"^module (?P<name>\w+).*?^endmodule$", re.MULTILINE | re.DOTALL)
NAME = r"(?<![\w'$.])[A-Za-z_]\w*"
DECLARATION = re.compile(
    r"  (?P<kind>input|output|wire|reg) (?P<type>(?:signed )?(?:\[(?P<top>\d+):0\] )?)"
    r"(?P<name>\w+)(?: = (?P<first>.*))?;\n"
)
INSTANCE = re.compile(r"  (?P<module>\w+) (?P<name>\w+) \(\n(?:    \..*\n)*  \);\n")
CONNECTION = re.compile(r"^    \.(\w+)\((.*)\),?$", re.MULTILINE)
CLOCKED = re.compile(r"  always @\(posedge clk\)(?: begin)?\n(?P<body>(?:    .*\n)+)(?:  end\n)?")

_ITEM = re.compile(r"^.*\n?(?:   .*\n)*(?:  end\n|  \);\n)?", re.MULTILINE)
_ASSIGNMENT = re.compile(r"  assign (?P<body>(?P<target>\w+) = .*\n)")
_COMBINATIONAL = re.compile(
    r"  always @\* begin\n    if \(_time_zero\) begin end\n"
    r"    (?P<body>(?P<target>\w+) = .*\n(?:    .*\n)*)  end\n"
)
_TARGET = re.compile(r"^ *(\w+)(?:\[[\d:]+\])? = ", re.MULTILINE)


def items_of(module: str) -> list[str]:
    """Its declarations, statements, processes and instances, which together are its text."""
    return _ITEM.findall(module)


def names_in(text: str) -> set[str]:
    return set(re.findall(NAME, text))


def as_logic(item: str) -> tuple[str, str] | None:
    """The wire that an item computes, if it computes just one, and the statements that do it."""
    found = _ASSIGNMENT.fullmatch(item) or _COMBINATIONAL.fullmatch(item)
    if found and set(_TARGET.findall(found["body"])) == {found["target"]}:
        return found["target"], found["body"]
    return None


def in_order(logic: Mapping[str, str]) -> list[str]:
    """The wires, each after those that its statements read."""
    sources = {name: sorted(names_in(body) & logic.keys() - {name}) for name, body in logic.items()}
    return list(TopologicalSorter(sources).static_order())
