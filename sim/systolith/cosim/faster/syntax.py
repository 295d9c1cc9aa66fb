"""Reads the small part of Verilog that the generated design is written in, and refuses the rest."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class UnsupportedError(Exception):
    """The Verilog is outside that part."""


class Number(NamedTuple):
    value: int
    width: int
    signed: bool


class Name(NamedTuple):
    name: str
    bits: range | None = None
    address: "Expression | None" = None
    """Where it names a memory."""


class Operation(NamedTuple):
    operator: str
    """As in Verilog. `?` has three operands, and `{` any number."""
    operands: "tuple[Expression, ...]"


Expression: TypeAlias = Number | Name | Operation


class Write(NamedTuple):
    """An assignment that happens if all its conditions hold. Of several, the last counts."""

    conditions: tuple[Expression, ...]
    targets: tuple[Name, ...]
    """Concatenated, from the lowest."""
    value: Expression


class Declaration(NamedTuple):
    width: int
    signed: bool
    first: int | None
    depth: int | None


@dataclass
class Module:
    """What it declares, and the writes to each of its wires and of its registers."""

    signals: dict[str, Declaration] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    wires: dict[str, list[Write]] = field(default_factory=lambda: defaultdict(list))
    registers: dict[str, list[Write]] = field(default_factory=lambda: defaultdict(list))
    instances: dict[str, tuple[str, dict[str, Expression]]] = field(default_factory=dict)
    """The module of each, and what its ports are connected to."""
    settings: dict[str, str] = field(default_factory=dict)
    """The integers that plusargs give, with the line that declares and reads each."""


MODULE = re.compile(r"^module (?P<name>\w+)\([^;]*;\n(?P<body>.*?)^endmodule$", re.M | re.S)
INSTANCE = re.compile(r"  (?P<module>\w+) (?P<name>\w+) \(\n(?P<ports>(?:    \..*\n)*)  \);\n")

_NOISE = re.compile(
    r"/\*.*?\*/|^ *\(\* .* \*\)\n|^  (?:reg _time_zero|initial _time_zero = 0);\n"
    r"|^    if \(_time_zero\) begin end\n",
    re.M,
)
_MEMORY = re.compile(
    r"  reg \[(?P<top>\d+):0\] (?P<name>\w+) \[(?P<last>\d+):0\];\n"
    r"`ifndef SYNTHESIS\n.*\n  initial for \(\w+ = 0; .*\)\n    (?P=name)\[\w+\] = 0;\n`endif\n"
)
_DECLARATION = re.compile(
    r"  (?P<kind>input|output|wire|reg) (?P<signed>signed )?(?:\[(?P<top>\d+):0\] )?"
    r"(?P<name>\w+)(?: = (?P<first>[\w']+))?;\n"
)
_SETTING = re.compile(r"  integer (?P<name>\w+); initial if \(!\$value\$plusargs.*;\n")
_ASSIGNMENT = re.compile(r"  assign (?P<body>.*\n)")
_PROCESS = re.compile(
    r"  always @(?:\*|(?P<clocked>\(posedge clk\)))(?P<body>.*\n(?:(?:   .*|  end)\n)+)"
)
_TOKEN = re.compile(r"\d+'s?[bdh][\w?]+|\$?\w+(?:\.\w+)?|<<<?|>>>?|[<>=!]=|&&|\|\||~[&|^]|\S")
_NUMBER = re.compile(r"(?:(\d+)'(s?)([bdh]))?([0-9a-f]+)")
_RANKS = ("&&", "|", "^", "&", "== !=", "< <= > >=", "<< >> >>>", "+ -", "*")
_PRECEDENCE = {operator: rank for rank, line in enumerate(_RANKS) for operator in line.split()}


def parse(verilog: str) -> dict[str, Module]:
    """The modules, by name."""
    verilog = _NOISE.sub("", verilog)
    if rest := MODULE.sub("", verilog).strip():
        raise UnsupportedError(rest[:80])
    modules = {}
    for name, body in MODULE.findall(verilog):
        try:
            modules[name] = _module(body)
        except UnsupportedError as error:
            raise UnsupportedError(f"`{str(error).strip()}`, in the module {name}") from None
    return modules


def _module(text: str) -> Module:
    module, place = Module(), 0
    while place < len(text):
        if found := _DECLARATION.match(text, place):
            first = _number(found["first"]).value if found["first"] else None
            width, name = int(found["top"] or 0) + 1, found["name"]
            module.signals[name] = Declaration(width, bool(found["signed"]), first, None)
            if found["kind"] in ("input", "output"):
                getattr(module, f"{found['kind']}s").append(name)
        elif found := _ASSIGNMENT.match(text, place):
            _add(module.wires, _Parser(found["body"], "="))
        elif found := _PROCESS.match(text, place):
            writes, sign = (module.registers, "<=") if found["clocked"] else (module.wires, "=")
            _add(writes, _Parser(found["body"], sign))
        elif found := INSTANCE.match(text, place):
            ports = re.findall(r"\.(\w+)(\(.*\))", found["ports"])
            connections = {port: _Parser(value).expression() for port, value in ports}
            module.instances[found["name"]] = found["module"], connections
        elif found := _MEMORY.match(text, place):
            width, depth = int(found["top"]) + 1, int(found["last"]) + 1
            module.signals[found["name"]] = Declaration(width, False, 0, depth)
        elif found := _SETTING.match(text, place):
            module.signals[found["name"]] = Declaration(32, True, None, None)
            module.settings[found["name"]] = found[0]
        else:
            raise UnsupportedError(text[place : text.index("\n", place)])
        place = found.end()
    return module


def _add(writes: dict[str, list[Write]], parser: "_Parser") -> None:
    for write in parser.statement(()):
        for name in {target.name for target in write.targets}:
            writes[name].append(write)
    parser.expect("")


def _number(token: str) -> Number:
    if not (found := _NUMBER.fullmatch(token)):
        raise UnsupportedError(token)
    width, signed, base, digits = found.groups()
    value = int(digits, {"b": 2, "h": 16}.get(base, 10))
    return Number(value, int(width or 32), bool(signed) or not width)


class _Label(NamedTuple):
    """Of a case. Only the bits that are set in `known` must match."""

    number: Number
    known: int

    @staticmethod
    def of(token: str) -> "_Label":
        number = _number(token.replace("?", "0"))
        ones = _number(token.replace("?", "1" if "'b" in token else "f"))
        return _Label(number, (1 << number.width) - 1 & ~(ones.value ^ number.value))

    def overlaps(self, other: "_Label") -> bool:
        return not (self.number.value ^ other.number.value) & self.known & other.known

    def test(self, selector: Expression) -> Expression:
        if self.known.bit_count() < self.number.width:
            selector = Operation("&", (selector, self.number._replace(value=self.known)))
        return Operation("==", (selector, self.number))


def _none_of(labels: list[_Label], selector: Expression) -> Expression:
    return Operation("!", (Operation("{", tuple(label.test(selector) for label in labels)),))


class _Parser:
    """Of one statement or expression. `sign` is the one kind of assignment that it may have."""

    def __init__(self, text: str, sign: str = "") -> None:
        self._tokens, self._sign = deque([*_TOKEN.findall(text), ""]), sign

    def accept(self, token: str) -> bool:
        if found := self._tokens[0] == token:
            self._tokens.popleft()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise UnsupportedError(" ".join(self._tokens)[:80])

    def statement(self, conditions: tuple[Expression, ...]) -> Iterator[Write]:
        if self.accept("begin"):
            while not self.accept("end"):
                yield from self.statement(conditions)
        elif self.accept("if"):
            condition = self._operand()
            yield from self.statement((*conditions, condition))
            if self.accept("else"):
                yield from self.statement((*conditions, Operation("!", (condition,))))
        elif self.accept("casez"):
            yield from self._cases(conditions)
        elif not self.accept(";"):
            targets = self._parts(self._name) if self.accept("{") else (self._name(),)
            self.expect(self._sign)
            yield Write(conditions, targets[::-1], self.expression())
            self.expect(";")

    def _cases(self, conditions: tuple[Expression, ...]) -> list[Write]:
        selector, seen, complete = self._operand(), list[_Label](), False
        branches: list[list[Write]] = []
        while not self.accept("endcase"):
            if self.accept("default"):
                self.expect(":")
                test, complete = _none_of(seen, selector), True
            else:
                labels = self._parts(lambda: _Label.of(self._tokens.popleft()), ":")
                test = Operation("{", tuple(label.test(selector) for label in labels))
                if earlier := [x for x in seen if any(map(x.overlaps, labels))]:
                    test = Operation("&&", (test, _none_of(earlier, selector)))
                seen += labels
                complete = len({x.number.value for x in seen}) == 1 << labels[0].number.width
            branches.append([*self.statement((*conditions, test))])
        writes = [write for branch in branches for write in branch]
        forms = {tuple((len(x.conditions), x.targets) for x in branch) for branch in branches}
        if complete and writes and forms == {((len(conditions) + 1, writes[0].targets),)}:
            # Every case makes one write to the same target, so the last needs no test.
            return [writes[-1]._replace(conditions=conditions), *writes[:-1]]
        return writes

    def expression(self) -> Expression:
        condition = self._binary(0)
        if not self.accept("?"):
            return condition
        first = self.expression()
        self.expect(":")
        return Operation("?", (condition, first, self.expression()))

    def _binary(self, least: int) -> Expression:
        left = self._operand()
        while (rank := _PRECEDENCE.get(self._tokens[0], -1)) >= least:
            left = Operation(self._tokens.popleft(), (left, self._binary(rank + 1)))
        return left

    def _operand(self) -> Expression:
        if self._tokens[0] in ("~", "!", "|", "&", "^", "-", "$signed"):
            return Operation(self._tokens.popleft(), (self._operand(),))
        if self._tokens[0][:1].isdigit():
            return _number(self._tokens.popleft())
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if self.accept("{"):
            return Operation("{", self._parts(self.expression))
        return self._name()

    def _parts(self, part: Callable[[], T], end: str = "}") -> tuple[T, ...]:
        """Of a list with commas."""
        parts = [part()]
        while self.accept(","):
            parts.append(part())
        self.expect(end)
        return tuple(parts)

    def _name(self) -> Name:
        if not re.match(r"[A-Za-z_]", self._tokens[0]):
            raise UnsupportedError(" ".join(self._tokens)[:80])
        name = Name(self._tokens.popleft())
        while name.bits is None and self.accept("["):
            if self._tokens[0].isdecimal():
                top = int(self._tokens.popleft())
                low = _number(self._tokens.popleft()).value if self.accept(":") else top
                name = name._replace(bits=range(low, top + 1))
            else:
                name = name._replace(address=self.expression())
            self.expect("]")
        return name
