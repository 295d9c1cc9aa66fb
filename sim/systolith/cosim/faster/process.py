"""Writes the module whose one process is a whole cycle of the design."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby

from systolith.cosim.faster.blocks import INDEX, Block, divide
from systolith.cosim.faster.expressions import size_of
from systolith.cosim.faster.flatten import Instance, Update
from systolith.cosim.faster.order import access, branched, readers_first
from systolith.cosim.faster.statements import Line, Statements, any_set, counted
from systolith.cosim.faster.syntax import Module, UnsupportedError
from systolith.cosim.faster.words import WORD, Bits, Netlist, Variable

_GROUP = 16


class Process:
    """At each edge of the clock, it:

    1. compares the inputs with their copies, and wakes the blocks that read a change;
    2. runs each block that is awake, and wakes for the next cycle those that read a change;
    3. makes the writes that were held back;
    4. updates the outputs that depend on a change.
    """

    def __init__(self, modules: Mapping[str, Module], top: str) -> None:
        self._netlist = netlist = Netlist()
        self._inputs: list[Update] = []
        self._top = Instance(netlist, modules, top, "top", self._copy_of_input)
        self._blocks = readers_first(
            [(block, access(netlist, _everything(block))) for block in divide(self._top, modules)]
        )
        self._outputs = self._output_blocks()
        self._numbers: dict[Block, int] = {}
        for block in (*self._blocks, *self._outputs):
            for part in (block, *block.before):
                self._numbers[part] = len(self._numbers)
                for variable in access(netlist, _everything(part))[0]:
                    variable.readers.add(self._numbers[part])
        self._statements = Statements(netlist)

    def _copy_of_input(self, port: str) -> Bits:
        if port == "clk":
            raise UnsupportedError("the clock is used as data")
        bits: Bits = ()
        for _, width, text in self._pieces(port):
            copy, pins = self._netlist.variable(port, width), f"{size_of(width)}'({text})"
            self._inputs.append(Update(copy, (((1,), self._netlist.load(Variable(pins, width))),)))
            bits += self._netlist.load(copy)
        return bits

    def _pieces(self, port: str) -> Iterator[tuple[int, int, str]]:
        """The lowest bit, the width and the Verilog of each word of a port."""
        total = self._top.module.signals[port].width
        for low in range(0, total, WORD):
            width = min(WORD, total - low)
            yield low, width, f"{port}[{low + width - 1}:{low}]"

    def _output_blocks(self) -> list[Block]:
        """Outputs that come from the same blocks share one."""
        owners = {update.target: block for block in self._blocks for update in block.updates}
        groups = defaultdict[frozenset[Block], list[Update]](list)
        for port in self._top.module.outputs:
            for low, width, text in self._pieces(port):
                bits = self._top.wire(port)[low : low + width]
                sources = self._netlist.sources(bits)
                if any(update.target in sources for update in self._inputs):
                    raise UnsupportedError(f"{port} depends on an input within a cycle")
                key = frozenset(owners[variable] for variable in sources if variable in owners)
                groups[key].append(Update(Variable(text, width), (((1,), bits),)))
        return [Block("outputs", updates) for updates in groups.values()]

    def verilog(self) -> str:
        statements, module = self._statements, self._top.module
        flags = range(len(self._numbers) // WORD + 1)
        cycle = statements.scoped(statements.updates(self._inputs))
        statements.end_cycle()
        cycle += [f"awake_{word} = woken_{word}; woken_{word} = 0;" for word in flags]
        cycle += self._grouped("awake", {block: self._run(block) for block in self._blocks})
        cycle += self._grouped("awake", {block: self._commit(block) for block in self._blocks})
        statements.end_cycle()
        outputs = {block: statements.copies(block.updates, "<=") for block in self._outputs}
        cycle += self._grouped("woken", outputs)
        start = [line for variable in self._variables() for line in self._first_values(variable)]
        start += [line for block in self._outputs for line in statements.copies(block.updates)]

        lines: list[Line] = [
            f"module {self._top.kind}({', '.join([*module.inputs, *module.outputs])});",
            *(f"input [{module.signals[x].width - 1}:0] {x};" for x in module.inputs),
            *(f"output reg [{module.signals[x].width - 1}:0] {x};" for x in module.outputs),
            # In a C++ function that has the testbench's calls, no temporary would be local.
            "/*verilator no_inline_module*/",
            *module.settings.values(),
            *(f"reg [63:0] awake_{word}, woken_{word} = ~64'h0;" for word in flags),
            *(line for variable in self._variables() for line in self._declarations(variable)),
            *("initial begin", *statements.scoped(start), "end"),
            *("always @(posedge clk) begin", *cycle, "end"),
            "endmodule\n",
        ]
        return "\n".join(map(statements.text, lines))

    def _grouped(self, flags: str, blocks: Mapping[Block, list[Line]]) -> list[Line]:
        """Most blocks are asleep, so neighbours share a first test."""
        result: list[Line] = []
        needed = (block for block in blocks if blocks[block])
        for _, (*group,) in groupby(needed, key=lambda block: self._numbers[block] // _GROUP):
            lines = [line for x in group for line in self._guarded(flags, x, blocks[x])]
            if len(group) > 1:
                test = any_set(flags, [self._numbers[block] for block in group])
                lines = [f"if ({test}) begin", *lines, "end"]
            result += self._statements.scoped(lines)
        return result

    def _commit(self, block: Block) -> list[Line]:
        return [*self._statements.commits(update.target for update in block.updates)]

    def _guarded(self, flags: str, block: Block, lines: list[Line]) -> list[Line]:
        head = f"if ({any_set(flags, [self._numbers[block]])}) begin // {block.name}"
        return [head, *lines, "end"] if lines else []

    def _run(self, block: Block) -> list[Line]:
        lines: list[Line] = []
        for part in block.before:
            lines += self._guarded("awake", part, self._statements.copies(part.updates))
        steps = block.updates if block.count else branched(self._netlist, block.updates)
        return lines + self._statements.updates(steps, block.count)

    def _variables(self) -> list[Variable]:
        updates = (*self._inputs, *(x for block in self._blocks for x in _everything(block)))
        return [*dict.fromkeys(update.target for update in updates)]

    def _names(self, variable: Variable) -> list[str]:
        doubled = variable in self._statements.held_back and not variable.is_memory
        return [variable.name, *[f"{variable.name}_next"] * doubled]

    def _declarations(self, variable: Variable) -> Iterator[str]:
        name, size = variable.name, size_of(variable.width)
        if variable.is_memory:
            yield f"reg [{variable.width - 1}:0] {name} [0:{(variable.count or 0) - 1}];"
            if variable in self._statements.held_back:
                yield f"reg {name}_due = 0; reg [31:0] {name}_address; reg [63:0] {name}_next;"
        elif variable.count:
            # A link's copy runs past the end, so the array is twice as long. It is then padded to
            # an odd multiple of 16, or all arrays would compete for the same few cache lines.
            last = (2 * variable.count | 31) + 16
            yield from (f"reg [{size - 1}:0] {x} [0:{last}];" for x in self._names(variable))
        else:
            first = f"{size}'h{variable.first:x}"
            yield from (f"reg [{size - 1}:0] {x} = {first};" for x in self._names(variable))

    def _first_values(self, variable: Variable) -> list[Line]:
        lines = (f"{name}[{INDEX}] = 64'h{variable.first:x};" for name in self._names(variable))
        return counted(variable.count, *lines) if variable.count else []


def _everything(block: Block) -> list[Update]:
    return [update for part in (*block.before, block) for update in part.updates]
