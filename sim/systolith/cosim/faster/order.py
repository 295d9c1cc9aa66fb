"""Orders the updates so that a variable is read before it is written, and can change in place."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from systolith.cosim.faster.flatten import Update
from systolith.cosim.faster.words import Bits, Netlist, Variable

T = TypeVar("T")
Access = tuple[frozenset[Variable], frozenset[Variable]]
"""What something reads, and what it writes."""
_MEMORY_COST = 4


class Branch(NamedTuple):
    condition: Bits
    then: "list[Branch | Update]"
    otherwise: "list[Branch | Update]"


def access(netlist: Netlist, updates: Iterable[Update]) -> Access:
    reads, writes = set[Variable](), set[Variable]()
    for target, cases, address in updates:
        writes.add(target)
        for bits in (*sum(cases, ()), address if isinstance(address, tuple) else ()):
            reads |= netlist.sources(bits)
    return frozenset(reads), frozenset(writes)


def branched(netlist: Netlist, updates: Sequence[Update]) -> list[Branch | Update]:
    """Updates whose first conditions are the same share a branch. Those left have no condition."""
    steps: list[tuple[Branch | Update, Access]] = []
    groups = defaultdict[Bits, list[Update]](list)
    for update in updates:
        if update.cases and update.cases[0][0] == (1,):
            steps.append((update, access(netlist, [update])))
        elif update.cases:
            groups[update.cases[0][0]].append(update)
    for condition, group in groups.items():
        then = [update._replace(cases=(((1,), update.cases[0][1]),)) for update in group]
        otherwise = [update._replace(cases=update.cases[1:]) for update in group]
        branch = Branch(condition, branched(netlist, then), branched(netlist, otherwise))
        steps.append((branch, access(netlist, group)))
    return readers_first(steps)


def readers_first(items: Sequence[tuple[T, Access]]) -> list[T]:
    """Where they read each other in a circle, the one whose early writes cost least goes first."""
    writers = {variable: n for n, (_, (_, writes)) in enumerate(items) for variable in writes}
    needs = [[x for x in reads - writes if x in writers] for _, (reads, writes) in items]
    readers = Counter(variable for variables in needs for variable in variables)
    costs = dict.fromkeys(range(len(items)), 0)
    for variable in readers:
        costs[writers[variable]] += _cost(variable)
    order = []
    while costs:
        chosen = min(costs, key=costs.__getitem__)
        order.append(items[chosen][0])
        del costs[chosen]
        for variable in needs[chosen]:
            readers[variable] -= 1
            if not readers[variable] and writers[variable] in costs:
                costs[writers[variable]] -= _cost(variable)
    return order


def _cost(variable: Variable) -> int:
    """Of holding its write back until the cycle's end."""
    return _MEMORY_COST if variable.is_memory else variable.count or 1
