"""Finds what each instance of a module stores, and the logic that gives it its next values."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from systolith.cosim.faster.operators import Scope
from systolith.cosim.faster.syntax import Module, Name, UnsupportedError, Write
from systolith.cosim.faster.words import WORD, Bits, Netlist, Variable, Word

Cases = tuple[tuple[Bits, Bits], ...]
"""Each is a condition and a value."""


class Update(NamedTuple):
    """A variable takes the value of the first case whose condition holds, or else keeps its own."""

    target: Variable
    cases: Cases
    address: Bits | int | str | None = None


class Instance(Scope):
    """One instance, with all that is below it. Wires are evaluated when they are first read.

    `inputs` gives the value of a port. With `index`, its `variables` are elements of arrays.
    """

    def __init__(
        self,
        netlist: Netlist,
        modules: Mapping[str, Module],
        kind: str,
        path: str,
        inputs: Callable[[str], Bits],
        top: "Instance | None" = None,
    ) -> None:
        self.netlist, self.kind, self.path, self.inputs = netlist, kind, path, inputs
        self.module, self.top = modules[kind], top or self
        self.index: int | str | None = None
        self._cuts: dict[str, list[range]] = {}
        self._values: dict[tuple[str, range], Bits | None] = {}
        self._ports: dict[str, tuple[Instance, str]] = {}
        self.children = [self._child(modules, name) for name in self.module.instances]

    def _child(self, modules: Mapping[str, Module], name: str) -> "Instance":
        kind, connections = self.module.instances[name]
        if kind not in modules or connections.get("clk") != Name("clk"):
            raise UnsupportedError(f"the instance {name}")

        def inputs(port: str) -> Bits:
            return self.assigned(connections[port], modules[kind].signals[port].width)

        child = Instance(self.netlist, modules, kind, f"{self.path}.{name}", inputs, self.top)
        for port in modules[kind].outputs:
            wire = connections[port]
            if not isinstance(wire, Name) or wire != Name(wire.name):
                raise UnsupportedError(f"the port {port} of {name}")
            self._ports[wire.name] = child, port
        return child

    def everything(self) -> Iterator["Instance"]:
        yield self
        for child in self.children:
            yield from child.everything()

    @cached_property
    def variables(self) -> dict[str, dict[range, Variable]]:
        """The pieces of each register and memory. Each piece is only ever written whole."""
        variables: dict[str, dict[range, Variable]] = {}
        for name in self.module.registers:
            _, _, first, depth = self.module.signals[name]
            if first is None or name in self.module.wires:
                raise UnsupportedError(f"the register {name}")
            count = depth and 1 << (depth - 1).bit_length()
            variables[name] = {
                bits: self.netlist.variable(
                    name,
                    len(bits),
                    (first >> bits.start) % (1 << len(bits)),
                    count,
                    is_memory=bool(depth),
                )
                for bits in self._pieces(name)
            }
        return variables

    def updates(self) -> Iterator[Update]:
        for name, writes in self.module.registers.items():
            for bits, variable in self.variables[name].items():
                cases = self._cases(name, writes, bits)
                addresses = {self._address(target) for target in _targets(name, writes)}
                if len(addresses) > 1:
                    raise UnsupportedError(f"the write ports of {name}")
                yield Update(variable, cases, addresses.pop() or self.index)

    def read(self, name: Name) -> tuple[Bits, bool]:
        top, _, setting = name.name.partition(".")
        if top == self.top.kind and setting in self.top.module.settings:
            return self.netlist.load(Variable(setting, 32)), True
        if name.name not in self.module.signals:
            raise UnsupportedError(name.name)
        span, signed = self._span(name), self.module.signals[name.name].signed and not name.bits
        if address := self._address(name):
            if name.name not in self.variables:
                raise UnsupportedError(f"the memory {name.name}, which nothing writes")
            pieces = self.variables[name.name].values()
            bits = sum((self.netlist.add(Word("load", x.width, (address,), x)) for x in pieces), ())
            return bits[span.start : span.stop], signed
        # One field of a wire may feed another, so only the pieces that are read are evaluated.
        needed = [x for x in self._pieces(name.name) if x.start < span.stop and span.start < x.stop]
        bits = sum((self._piece(name.name, piece) for piece in needed), ())
        return bits[span.start - needed[0].start :][: len(span)], signed

    def wire(self, name: str) -> Bits:
        return self.read(Name(name))[0]

    def _piece(self, name: str, piece: range) -> Bits:
        if (name, piece) not in self._values:
            self._values[name, piece] = None
            self._values[name, piece] = self._evaluate(name, piece)
        if (bits := self._values[name, piece]) is None:
            raise UnsupportedError(f"a loop through {name}")
        return bits

    def _evaluate(self, name: str, piece: range) -> Bits:
        if name in self.variables:
            return self.netlist.load(self.variables[name][piece], self.index)
        if name in self._ports:
            child, port = self._ports[name]
            return child.wire(port)
        if name in self.module.inputs:
            return self.inputs(name)
        cases = self._cases(name, self.module.wires.get(name, []), piece)
        if not cases or cases[-1][0] != (1,):
            raise UnsupportedError(f"a latch in {name}")
        return chosen(self.netlist, cases, cases[-1][1])

    def _address(self, name: Name) -> Bits:
        """Empty unless `name` is a memory. A memory gets a word for every possible address."""
        address = self.alone(name.address) if name.address else ()
        depth = self.module.signals[name.name].depth
        if len(address) != (max(1, (depth - 1).bit_length()) if depth else 0):
            raise UnsupportedError(f"the address of {name.name}")
        return address

    def _span(self, name: Name) -> range:
        return name.bits or range(self.module.signals[name.name].width)

    def _pieces(self, name: str) -> list[range]:
        """Cut at the ends of every write, and in a register also into words."""
        if name not in self._cuts:
            writes = self.module.registers.get(name) or self.module.wires.get(name, [])
            spans = [self._span(target) for target in (Name(name), *_targets(name, writes))]
            ends = sorted({end for span in spans for end in (span.start, span.stop)})
            most = WORD if name in self.module.registers else ends[-1]
            self._cuts[name] = [
                range(low, min(low + most, stop))
                for start, stop in pairwise(ends)
                for low in range(start, stop, most)
            ]
        return self._cuts[name]

    def _cases(self, name: str, writes: list[Write], bits: range) -> Cases:
        cases: Cases = ()
        for conditions, targets, value in writes:
            spans = [self._span(target) for target in targets]
            *offsets, width = accumulate(map(len, spans), initial=0)
            for target, span, offset in zip(targets, spans, offsets, strict=True):
                if target.name == name and bits.start in span:
                    piece = self.assigned(value, width)[offset + bits.start - span.start :]
                    case = self.all_hold(conditions), piece[: len(bits)]
                    cases = (case, *cases) if conditions else (case,)
        return cases


def _targets(name: str, writes: list[Write]) -> list[Name]:
    return [target for write in writes for target in write.targets if target.name == name]


def chosen(netlist: Netlist, cases: Cases, otherwise: Bits) -> Bits:
    """The value of the first case whose condition holds."""
    for condition, value in reversed(cases):
        otherwise = netlist.mux(condition, value, otherwise)
    return otherwise
