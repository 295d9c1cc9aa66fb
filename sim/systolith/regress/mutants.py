"""Makes small faults in the Verilog, all in one design, where `+mutant=N` switches one on."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from systolith.cosim.cache import key
from systolith.regress.netlist import Line, Source, declarations

_OPERATORS = {
    "&": "|",
    "|": "&",
    "+": "-",
    "-": "+",
    "*": "+",
    "<<": ">>",
    ">>": "<<",
    "==": "!=",
    "!=": "==",
    "<": "<=",
    "<=": "<",
    ">": ">=",
    ">=": ">",
}
_ASSIGNMENT = re.compile(r"(?P<target>  assign .*? = )(?P<value>.*);")
_BRANCH = re.compile(r"(?P<before> +(?:end else )?if \()(?P<condition>.*)\) begin")
_UPDATE = re.compile(r" +(\w+)(?:\[[\d:]+\])? <?= (.*);")
_TEMPORARY = re.compile(r"\btmp_\d+\b")
_ADDS_ZERO = re.compile(r".* [-+] (\$signed\()?\d+'h0+\)?;")
_DEPTH = 3
"""The levels of temporaries that an expression spells out."""
_SELECTOR = '  integer mutant; initial if (!$value$plusargs("mutant=%d", mutant)) mutant = 0;'


class Mutant(NamedTuple):
    source: Source
    module: str
    change: str
    place: int
    """The index of its line in the netlist."""
    text: str
    """That line, with `{active}` for the condition that this mutant is on."""
    copies: tuple[tuple[int, str], ...] = ()
    """The same two for each other line that computes the same expression. Amaranth writes one out
    wherever it is used, and no edit of the source could change one copy alone."""
    expression: str = ""
    """The value or the condition that is changed, in the names of the design's signals."""

    def __str__(self) -> str:
        return f"{self.source} in {self.module or 'the top'}: {self.change}"


def choose(lines: Sequence[Line], count: int, seed: int) -> list[Mutant]:
    """The hardware's files take turns, and no line of them gets the same change twice.

    The order comes from a hash of the line's text, so most mutants outlast an edit elsewhere.
    """
    places = defaultdict[tuple[str, str, str], list[Mutant]](list)
    for mutant in possible(lines):
        if not changes_nothing(lines, mutant):
            places[mutant.source.file, mutant.source.text, mutant.change].append(mutant)
    files = defaultdict[str, list[Mutant]](list)
    for place in sorted(places, key=lambda place: key(seed, place)):
        files[place[0]].append(places[place][int(key(place, seed), 16) % len(places[place])])
    turns = itertools.zip_longest(*(files[name] for name in sorted(files)))
    chosen, taken = [], set[int]()
    for mutant in filter(None, itertools.chain.from_iterable(turns)):
        if taken.isdisjoint(own := {mutant.place, *dict(mutant.copies)}):
            chosen.append(mutant)
            taken |= own
    return chosen[:count]


def possible(lines: Sequence[Line]) -> list[Mutant]:
    return list(_joined(lines, _candidates(lines)))


def changes_nothing(lines: Sequence[Line], mutant: Mutant) -> bool:
    """Adding a constant 0 is the same as subtracting it."""
    signs = mutant.change in ("+ becomes -", "- becomes +")
    return signs and bool(_ADDS_ZERO.fullmatch(lines[mutant.place].text))


def mutated(lines: Sequence[Line], mutants: Sequence[Mutant]) -> str:
    """The Verilog. The mutants are numbered from 1."""
    texts = [line.text for line in lines]
    for number, mutant in enumerate(mutants, 1):
        for place, text in ((mutant.place, mutant.text), *mutant.copies):
            texts[place] = text.replace("{active}", f"systolith.mutant == {number}")
    verilog = "\n".join(texts) + "\n"
    return re.sub(r"module systolith\([^;]*;", lambda header: f"{header[0]}\n{_SELECTOR}", verilog)


def _joined(lines: Sequence[Line], mutants: Iterable[Mutant]) -> Iterator[Mutant]:
    """One mutant for all the copies of an expression in a module."""
    values = {
        (module, found["target"].split()[1]): found["value"]
        for text, module, _ in lines
        if (found := _ASSIGNMENT.fullmatch(text))
    }

    @cache
    def spelled(module: str, value: str) -> str:
        """A digest of an expression that does not depend on the names of its temporaries."""

        def inner(name: re.Match[str]) -> str:
            known = values.get((module, name[0]))
            return spelled(module, known) if known else name[0]

        return key(_TEMPORARY.sub(inner, value))

    def readable(module: str, value: str, depth: int = _DEPTH) -> str:
        def inner(name: re.Match[str]) -> str:
            known = values.get((module, name[0])) if depth else None
            return f"({readable(module, known, depth - 1)})" if known else "..."

        return " ".join(_TEMPORARY.sub(inner, value).split())

    groups = defaultdict[Hashable, list[Mutant]](list)
    for mutant in mutants:
        found = _ASSIGNMENT.fullmatch(lines[mutant.place].text)
        identity = spelled(mutant.module, found["value"]) if found else mutant.place
        groups[mutant.source, mutant.module, mutant.change, identity].append(mutant)
    for first, *others in groups.values():
        yield first._replace(
            copies=tuple((other.place, other.text) for other in others),
            expression=readable(first.module, first.expression),
        )


def _candidates(lines: Sequence[Line]) -> Iterator[Mutant]:
    """Resets are left alone: Amaranth makes them, for every register alike."""
    declared = declarations(lines)
    owners = {module: source for text, module, source in lines if text.startswith("module ")}
    for index, (text, module, source) in enumerate(lines):
        if source and (found := _ASSIGNMENT.fullmatch(text)):
            for change, value in _changes(found["value"]):
                both = f"{found['target']}{{active}} ? ({value}) : ({found['value']});"
                yield Mutant(source, module, change, index, both, expression=found["value"])
        elif (found := _BRANCH.fullmatch(text)) and found["condition"] != "rst":
            if update := _UPDATE.fullmatch(lines[index + 1].text):
                # Amaranth names no line for a port, so that of its component stands in.
                signal = declared.get((module, update[1]))
                if origin := (signal and signal.source) or owners[module]:
                    never = f"{found['before']}({found['condition']}) && !({{active}})) begin"
                    change = _lost(lines, index, update[1])
                    yield Mutant(
                        origin, module, change, index, never, expression=found["condition"]
                    )


def _lost(lines: Sequence[Line], index: int, register: str) -> str:
    before = itertools.takewhile(lambda line: "always @" not in line.text, lines[index::-1])
    number = sum(bool(_BRANCH.fullmatch(line.text)) for line in before)
    name = f" of {register}" if not _TEMPORARY.fullmatch(register) else ""
    return f"update {number}{name} is lost"


def _changes(value: str) -> Iterator[tuple[str, str]]:
    """Yosys writes one operator to a statement."""
    if found := re.fullmatch(r"(.*?) \? (.*) : (.*)", value):
        yield "Mux takes its first", f"1 ? {found[2]} : {found[3]}"
        yield "Mux takes its second", f"0 ? {found[2]} : {found[3]}"
    elif found := re.fullmatch(r"([~!|&]) (.*)", value):
        operator, operand = found.groups()
        other = {"~": "", "!": "|", "|": "&", "&": "|"}[operator]
        yield (
            ("~ is lost" if operator == "~" else f"unary {operator} becomes {other}"),
            f"{other} {operand}",
        )
    else:
        for operator, other in _OPERATORS.items():
            left, found_operator, right = value.partition(f" {operator} ")
            if found_operator:
                yield f"{operator} becomes {other}", f"{left} {other} {right}"
                if operator in "&|":
                    yield f"{operator} loses its left", f"{right} {operator} {right}"
                    yield f"{operator} loses its right", f"{left} {operator} {left}"
