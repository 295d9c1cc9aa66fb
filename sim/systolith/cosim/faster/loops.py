"""Turns many instances of one small module into a loop, which the C++ compiler vectorizes.

Each input and each register of the module becomes an array, with an element for each instance::

    always @(posedge clk) begin
      for (n = 1; n < 120; n = n + 1) inputs[n] = outputs[n - 1];   // links between neighbours
      inputs[0] = x;                                                // all other connections
      for (n = 0; n < 120; n = n + 1) <the module's logic, on element n>
      y <= outputs[119];                                            // what the parent reads
    end

The module's outputs must be registers, so that nothing depends on it within a cycle.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from systolith.cosim.faster import text

LEAST_INSTANCES = 4
_WORD_BITS = 32
_ELEMENTS = 32
"""Loops are padded to a multiple of this, so that they have no scalar remainder."""
_UPDATE = re.compile(r"^( +)(\w+)((?:\[[\d:]+\])?) <= ", re.MULTILINE)
_IGNORED = re.compile(r"|module .*\n|endmodule|  \(\* .*\n|.* _time_zero(?: = 0)?;\n")


@dataclass
class _Cell:
    """A module that is only wires and registers."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    registers: dict[str, str] = field(default_factory=dict)
    """With their first values."""
    logic: dict[str, str] = field(default_factory=dict)
    updates: str = ""


def roll_instances_into_loops(verilog: str) -> str:
    """Modules that have too few instances, or are of another form, stay as they are."""
    cells = {module["name"]: _cell(module[0]) for module in text.MODULE.finditer(verilog)}

    def roll(module: re.Match[str]) -> str:
        groups = defaultdict[str, list[re.Match[str]]](list)
        for instance in text.INSTANCE.finditer(module[0]):
            groups[instance["module"]].append(instance)
        result = module[0]
        for name, instances in groups.items():
            if (cell := cells.get(name)) and len(instances) >= LEAST_INSTANCES:
                result = _roll(result, cell, sorted(instances, key=_place))
        return result

    return text.MODULE.sub(roll, verilog)


def _place(instance: re.Match[str]) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", instance["name"])]


def _cell(module: str) -> _Cell | None:
    cell = _Cell()
    for item in text.items_of(module):
        if _IGNORED.fullmatch(item):
            continue
        if (found := text.DECLARATION.fullmatch(item)) and int(found["top"] or 0) < _WORD_BITS:
            cell.types[found["name"]] = found["type"]
            if found["kind"] in ("input", "output"):
                getattr(cell, f"{found['kind']}s").append(found["name"])
            elif found["first"]:
                cell.registers[found["name"]] = found["first"]
        elif logic := text.as_logic(item):
            cell.logic[logic[0]] = logic[1]
        elif found := text.CLOCKED.fullmatch(item):
            cell.updates += found["body"]
        else:
            return None
    used = text.names_in(cell.updates + "".join(cell.logic.values()))
    cell.inputs = [name for name in cell.inputs if name in used]
    return cell if cell.registers.keys() >= set(cell.outputs) else None


def _roll(module: str, cell: _Cell, instances: list[re.Match[str]]) -> str:
    prefix = instances[0]["name"]
    wires = [dict(text.CONNECTION.findall(instance[0])) for instance in instances]
    drivers = {ports[name]: (name, n) for n, ports in enumerate(wires) for name in cell.outputs}
    if not all(wire.isidentifier() for wire in drivers):
        return module
    count = len(instances) + -len(instances) % _ELEMENTS
    gathering = "".join(
        line for name in cell.inputs for line in _gather(prefix, name, count, wires, drivers)
    )
    rolled = {instance[0] for instance in instances}
    items = [item for item in text.items_of(module) if item not in rolled]
    mentions = Counter(re.findall(text.NAME, "".join(items) + gathering))
    results = ""
    for index, item in enumerate(items):
        found = text.DECLARATION.fullmatch(item)
        if found and found["kind"] == "wire" and (wire := found["name"]) in drivers:
            name, n = drivers[wire]
            items[index] = ""
            if mentions[wire] > 1:
                items[index] = f"  reg {found['type']}{wire} = {cell.registers[name]};\n"
                results += f"    {wire} <= {prefix}_all_{name}[{n}];\n"

    arrays = dict.fromkeys(cell.inputs, "0") | cell.registers
    head = f"  reg [31:0] {prefix}_n, {prefix}_first;\n"
    for name, first in arrays.items():
        array = f"{prefix}_all_{name}"
        head += f"  reg {cell.types[name]}{array} [0:{(2 << (count - 1).bit_length()) - 1}];\n"
        head += "  initial" + _loop(f"{prefix}_first", count, f"{array}[{prefix}_first] = {first};")
    scratch = {f"{prefix}_this_{name}": kind for name, kind in cell.types.items()}
    scratch |= {f"{prefix}_next_{name}": cell.types[name] for name in cell.registers}
    head += "".join(f"  reg {kind}{name};\n" for name, kind in scratch.items())
    zeros = "".join(f"    {name} = 0;\n" for name in (f"{prefix}_n", *scratch))
    step = _loop(f"{prefix}_n", count, _step(prefix, cell))
    process = f"  always @(posedge clk) begin\n{zeros}{gathering}{step}{results}  end\n"
    return "".join(items).removesuffix("endmodule") + head + process + "endmodule"


def _gather(
    prefix: str,
    name: str,
    count: int,
    wires: list[dict[str, str]],
    drivers: dict[str, tuple[str, int]],
) -> Iterator[str]:
    """Fills one input's array: in a loop for its commonest kind of link, and then one by one."""
    links = {
        n: (driver[0], n - driver[1])
        for n, ports in enumerate(wires)
        if (driver := drivers.get(ports[name])) and driver[1] < n
    }
    array, index, usual = f"{prefix}_all_{name}", f"{prefix}_n", ("", 0)
    if links:
        output, distance = usual = Counter(links.values()).most_common(1)[0][0]
        copy = f"{array}[{index} + {distance}] = {prefix}_all_{output}[{index}];"
        yield _loop(index, count, copy)
    for n, ports in enumerate(wires):
        if links.get(n) != usual:
            driver = drivers.get(ports[name])
            value = "{}_all_{}[{}]".format(prefix, *driver) if driver else ports[name]
            yield f"    {array}[{n}] = {value};\n"


def _step(prefix: str, cell: _Cell) -> str:
    """One cycle of instance n. It is free of conditional stores, which would not vectorize."""

    def own(statements: str) -> str:
        return re.sub(
            text.NAME,
            lambda name: f"{prefix}_this_" * (name[0] in cell.types) + name[0],
            statements,
        )

    element = f"{prefix}_all_{{0}}[{prefix}_n]"
    lines = [f"{own(name)} = {element.format(name)};" for name in (*cell.inputs, *cell.registers)]
    lines += [own(cell.logic[name]) for name in text.in_order(cell.logic)]
    lines += [f"{prefix}_next_{name} = {own(name)};" for name in cell.registers]
    lines += [own(_UPDATE.sub(rf"\1{prefix}_next_\2\3 = ", cell.updates))]
    lines += [f"{element.format(name)} = {prefix}_next_{name};" for name in cell.registers]
    return "".join(f"\n      {line.strip()}" for line in lines) + "\n   "


def _loop(index: str, stop: int, body: str) -> str:
    header = f"for ({index} = 0; {index} < {stop}; {index} = {index} + 1)"
    return f"    begin /*verilator unroll_disable*/ {header} begin {body} end end\n"
