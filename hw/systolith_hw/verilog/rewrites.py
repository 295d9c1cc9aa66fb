"""Rewrites of Amaranth's Verilog that keep its meaning, but make it plainer, faster and free of X.

The patterns know the text of one version of Yosys, which pyproject.toml pins.
"""

import re
from collections import Counter

_MODULE = re.compile(r"^module .*?^endmodule$", re.MULTILINE | re.DOTALL)
_TEMPORARY = r"\\\$\d+ "
_REGISTER = re.compile(
    rf"  always @\(posedge clk\)\n    (?P<name>\w+|\\\S+ ) <= (?P<next>{_TEMPORARY});\n"
)
_PROCESS = re.compile(
    r"  always @\* begin\n    if \(\S+ \) begin end\n(?P<body>(?:    .*\n)+)  end\n"
)
_ASSIGNED = re.compile(r"^ +(\w+|\\\S+ )(?:\[[\d:]+\])? = ", re.MULTILINE)
_READ_REGISTER = re.compile(
    r"^(  reg (?:\[\d+:0\] )?_\d+_);(?=\n(?:  reg .*\n)*  always @\(posedge clk\))", re.MULTILINE
)
_ZEROED_MEMORY = re.compile(
    r"  initial begin\n(?P<words>(?:    (?P<name>\w+)\[\d+\] = \d+'[hd]0+;\n)+)  end\n"
)
_TRIGGER = re.compile(r"  reg (?P<name>\\\$auto\$verilog_backend\S+ ) = 0;\n")
_ESCAPED = re.compile(r"\\(\S+) ")
_INSTANCE = re.compile(r"^  \w+ (\w+) \($", re.MULTILINE)
_WIRE = re.compile(
    r"^  (?:wire (?:signed )?(?:\[\d+:0\] )?(\w+)|assign (\w+) = .*);\n", re.MULTILINE
)
_ATTRIBUTES = r"(?:^  \(\* .* \*\)\n)*"


class RewriteError(Exception):
    """The Verilog is not in the form that a rewrite expects."""


def rewrite(verilog: str) -> str:
    """Applies every rewrite. One that finds nothing, or misses a place, is an error."""
    for step, missed in REWRITES.items():
        before, verilog = verilog, step(verilog)
        if verilog == before:
            raise RewriteError(f"{step.__name__} found nothing to rewrite")
        if place := missed and re.search(missed, verilog):
            raise RewriteError(f"{step.__name__} did not recognize {place[0][:80].strip()!r}")
    return verilog


def zero_memories_in_loops(verilog: str) -> str:
    """One loop in place of a line for each word, which would dominate every tool's time.

    The zeros only keep X out of a simulation, so synthesis is spared the minutes to unroll them.
    """

    def loop(memory: re.Match[str]) -> str:
        name, words = memory["name"], memory["words"].count("\n")
        index = f"{name}_index"
        return (
            f"`ifndef SYNTHESIS\n  integer {index};\n"
            f"  initial for ({index} = 0; {index} < {words}; {index} = {index} + 1)\n"
            f"    {name}[{index}] = 0;\n`endif\n"
        )

    return _ZEROED_MEMORY.sub(loop, verilog)


def zero_read_registers(verilog: str) -> str:
    """A RAM's output would be X until its first read, and X times a zero weight is still X."""
    return _READ_REGISTER.sub(r"\1 = 0;", verilog)


def join_registers_with_their_logic(verilog: str) -> str:
    """Makes one clocked process of a register and the process that gives its next value.

    Amaranth computes `next = q; if (c) next = x;` and then `q <= next`, so a simulator copies
    every register twice in every cycle. As `if (c) q <= x`, an idle register costs one test.
    """
    return _MODULE.sub(lambda module: _join_registers(module[0]), verilog)


def trigger_processes_at_time_zero(verilog: str) -> str:
    """Makes each `always @*` run once at the start, also where the file is read as SystemVerilog.

    Yosys makes them all sensitive to a register with an initializer. In SystemVerilog an
    initializer causes no event, so their outputs would be X until an input changed. An `initial`
    statement does cause one. It comes last, so that the processes are already waiting.
    """

    def move(module: re.Match[str]) -> str:
        text = module[0]
        if not (trigger := _TRIGGER.search(text)):
            return text
        name = trigger["name"]
        if text.count(name) == 1:
            return text.replace(trigger[0], "")
        text = text.replace(trigger[0], f"  reg {name};\n").removesuffix("endmodule")
        return f"{text}  initial {name} = 0;\nendmodule".replace(name, "_time_zero")

    return _MODULE.sub(move, verilog)


def unescape_names(verilog: str) -> str:
    """`\\wave.valid` becomes `wave_valid`, and `\\$12` becomes `tmp_12`.

    A keyword, or a name that is taken, gets underscores at its end.
    """
    escaped = sorted(set(_ESCAPED.findall(verilog)))
    taken = {*re.findall(r"\w+", _ESCAPED.sub(" ", verilog)), *escaped}
    plain = {}
    for name in escaped:
        candidate = re.sub(r"\W+", "_", re.sub(r"^\$", "tmp_", name).rstrip("]"))
        while candidate in taken:
            candidate += "_"
        taken.add(candidate)
        plain[name] = candidate
    return _ESCAPED.sub(lambda found: plain[found[1]], verilog)


def drop_copies_of_ports(verilog: str) -> str:
    """Removes the wires that only repeat a port of an instance, or one of its fields."""

    def drop(module: re.Match[str]) -> str:
        text = module[0]
        prefixes = tuple(f"{name}__" for name in _INSTANCE.findall(text))
        mentions = Counter(re.findall(r"\w+", text))
        copies = {
            name
            for _, name in _WIRE.findall(text)
            if name.startswith(prefixes) and mentions[name] == 2
        }
        lines = re.compile(_ATTRIBUTES + _WIRE.pattern, re.MULTILINE)
        return lines.sub(lambda line: "" if (line[1] or line[2]) in copies else line[0], text)

    return _MODULE.sub(drop, verilog)


REWRITES = {
    zero_memories_in_loops: r"initial begin\s+(?:\S+ ?\[\d+\] = \d+'[a-z]0+;\s+)+end",
    zero_read_registers: r"\breg (?:\S+ )?_\d+_;",
    join_registers_with_their_logic: None,  # It leaves a register whose next value has other uses.
    trigger_processes_at_time_zero: r"\$auto\$\S+",
    unescape_names: r"\\\S+ ",
    drop_copies_of_ports: None,
}
"""In order, each with a looser pattern for what must not be left after it."""


def _join_registers(module: str) -> str:
    registers = {match["next"]: match["name"] for match in _REGISTER.finditer(module)}
    mentions = Counter(re.findall(_TEMPORARY, module))
    joined = set()

    def join(process: re.Match[str]) -> str:
        body = process["body"]
        targets = _ASSIGNED.findall(body)
        value = targets[0] if len(set(targets)) == 1 else None
        # Besides its assignments, only its declaration and its register may mention it.
        if value not in registers or mentions[value] != len(targets) + 2:
            return process[0]
        joined.add(value)
        name = registers[value]
        body = body.removeprefix(f"    {value} = {name};\n")
        body = _ASSIGNED.sub(lambda found: found[0].replace(value, name)[:-2] + "<= ", body)
        return f"  always @(posedge clk) begin\n{body}  end\n"

    module = _PROCESS.sub(join, module)
    module = _REGISTER.sub(lambda match: "" if match["next"] in joined else match[0], module)
    declaration = re.compile(rf"  reg (?:signed )?(?:\[\d+:0\] )?({_TEMPORARY});\n")
    return declaration.sub(lambda match: "" if match[1] in joined else match[0], module)
