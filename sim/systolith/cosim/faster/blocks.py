"""Divides the updates into blocks, each of which is run or skipped as a whole."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from systolith.cosim.faster.flatten import Instance, Update, chosen
from systolith.cosim.faster.order import access
from systolith.cosim.faster.syntax import Module
from systolith.cosim.faster.words import SPACING, Bits, Netlist, Variable, Word

INDEX = "n"
LEAST_INSTANCES = 4
"""Of a module that becomes a loop."""
_LANE_BITS, _LANES = 32, 8
"""Of the host's vectors. A loop is padded to whole vectors, so it needs no scalar remainder."""


@dataclass(eq=False)
class Block:
    """With `count`, it is a loop, and the updates are those of element `INDEX`."""

    name: str
    updates: list[Update]
    count: int | None = None
    before: "list[Block]" = field(default_factory=list)
    """Blocks that fill the arrays of a loop's inputs. Each runs only if its own sources changed."""


def divide(top: Instance, modules: Mapping[str, Module]) -> list[Block]:
    """A few blocks for each instance with its RAMs, but one loop for a module that has many."""
    instances = list(top.everything())
    kinds = defaultdict[str, list[Instance]](list)
    for instance in sorted(instances, key=_place):
        if not instance.children and not _is_ram(instance):
            kinds[instance.kind].append(instance)
    groups = [group for group in kinds.values() if len(group) >= LEAST_INSTANCES]
    for group in groups:
        _share_variables(group)

    blocks = [_loop(group, modules) for group in groups]
    updates: dict[Instance, list[Update]] = {}
    for instance in instances:
        if instance.index is None and (instance is top or not _is_ram(instance)):
            parts = [instance, *filter(_is_ram, instance.children)]
            updates[instance] = [update for part in parts for update in part.updates()]
    owners = {x.target: block.name for block in blocks for x in block.updates}
    owners |= {x.target: instance.path for instance in updates for x in updates[instance]}
    for instance, own in updates.items():
        blocks += [Block(instance.path, part) for part in _parts(instance, own, owners)]
    return [block for block in blocks if block.updates]


def _parts(
    instance: Instance, updates: list[Update], owners: Mapping[Variable, str]
) -> Iterable[list[Update]]:
    """Groups the registers that tend to rest together: those that depend on the same other
    instances. The ones that read such an instance directly are kept apart from the later stages."""
    netlist = instance.netlist
    resets = netlist.sources(instance.wire("rst")) if "rst" in instance.module.inputs else set()
    reads = {update.target: access(netlist, [update])[0] - resets for update in updates}
    direct = {x: {owners.get(source) for source in reads[x] - reads.keys()} for x in reads}
    reaching = {x: set(others) for x, others in direct.items()}
    while growing := [
        (x, source)
        for x in reads
        for source in reads[x] & reads.keys()
        if reaching[source] - reaching[x]
    ]:
        for x, source in growing:
            reaching[x] |= reaching[source]
    parts = defaultdict[object, list[Update]](list)
    for update in updates:
        parts[bool(direct[update.target]), frozenset(reaching[update.target])].append(update)
    return parts.values()


def _place(instance: Instance) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", instance.path)]


def _is_ram(instance: Instance) -> bool:
    return not instance.children and any(x.depth for x in instance.module.signals.values())


def _padded(group: Sequence[Instance]) -> int:
    return len(group) + -len(group) % min(_LANES, len(group))


def _share_variables(group: Sequence[Instance]) -> None:
    """Each register becomes an array, with an element for each instance."""
    for pieces in group[0].variables.values():
        for variable in pieces.values():
            variable.count = _padded(group)
    for index, instance in enumerate(group):
        instance.variables, instance.index = group[0].variables, index


def _loop(group: Sequence[Instance], modules: Mapping[str, Module]) -> Block:
    """Its body has no branches, so that the C++ compiler can vectorize it."""
    first, netlist = group[0], group[0].netlist
    block = Block(first.path, [], _padded(group))
    own = {variable for pieces in first.variables.values() for variable in pieces.values()}

    def inputs(port: str) -> Bits:
        values, bits = [instance.inputs(port) for instance in group], tuple[int, ...]()
        for low in range(0, len(values[0]), _LANE_BITS):
            pieces = [value[low : low + _LANE_BITS] for value in values]
            if len(set(pieces)) == 1 and own.isdisjoint(netlist.sources(pieces[0])):
                bits += pieces[0]
            else:
                array = netlist.variable(port, len(pieces[0]), 0, _padded(group))
                copies = [*_gather(netlist, array, pieces)]
                block.before.append(Block(f"{first.path}.{port}", copies))
                bits += netlist.load(array, INDEX)
        return bits

    element = Instance(netlist, modules, first.kind, first.path, inputs, first.top)
    element.variables, element.index = first.variables, INDEX
    for target, cases, _ in element.updates():
        value = chosen(netlist, cases, netlist.load(target, INDEX))
        block.updates.append(Update(target, (((1,), value),), INDEX))
    return block


def _gather(netlist: Netlist, array: Variable, values: Sequence[Bits]) -> Iterator[Update]:
    """Fills an input's array. The commonest link is one copy, which the rest then correct."""
    links = [_link(netlist, array, index, bits) for index, bits in enumerate(values)]
    usual = max(filter(None, links), key=links.count, default=None)
    if usual:
        source, distance = usual
        yield Update(array, (((1,), netlist.load(source, INDEX)),), f"{INDEX} + {distance}")
    for index, (bits, link) in enumerate(zip(values, links, strict=True)):
        if not usual or link != usual:
            yield Update(array, (((1,), bits),), index)


def _link(netlist: Netlist, array: Variable, index: int, bits: Bits) -> tuple[Variable, int] | None:
    """If the bits are an element of an array of the same length, that and how far back it is."""
    match netlist.words[bits[0] // SPACING]:
        case Word(variable=Variable(count=array.count) as source, slot=int(place)) if (
            place <= index and bits == netlist.load(source, place)
        ):
            return source, index - place
    return None
