"""Cuts a layer's passes into bundles, as few as the area on chip allows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod

from systolith.device import Memory
from systolith.driver.lower.vector.expressions import Read
from systolith.driver.lower.vector.passes import Pass, Result
from systolith.driver.lower.views import View
from systolith.driver.mapping import ceil_div
from systolith.driver.schedule.bundles import Bundle, Plan, shared_rank
from systolith.driver.timing import cost
from systolith_hw import timing
from systolith_hw.config import BUS_BYTES, Config
from systolith_hw.instructions import Element

_WORTHWHILE = 512
"""Passes share a bundle only if a block then has this many elements, or all of them."""
_LONGEST_PART = 512
_FEW, _MANY_BLOCKS = 8, 8192
"""A pass is small if another has so many times its elements, and enough for many blocks."""


def plan_bundles(
    layer: int,
    passes: Sequence[Pass],
    wanted: Collection[str],
    resident: Mapping[str, int],
    addresses: range,
    config: Config,
) -> Iterator[Bundle]:
    """`wanted` are the results that are needed after the layer. The area is in bank 1."""
    waiting, apart = _in_phases(passes)

    def bundle_of(count: int) -> Bundle | None:
        own, later = waiting[:count], waiting[count:]
        if not _go_together(own, apart) or (rank := shared_rank(own)) is None:
            return None
        read_later = {name for each in later for view in each.views for name in view.sources}
        plan = Plan(own, rank, read_later.union(wanted), resident)
        if (block := plan.block(len(addresses), config)) is None:
            return None
        small = plan.elements(block) < min(_WORTHWHILE, plan.elements(plan.outer))
        return None if small and count > 1 else Bundle(layer, plan, block, 1, addresses)

    while waiting:
        if (bundle := bundle_of(1)) is None:
            waiting[:1] = _in_two_steps(waiting[0])
            continue
        while len(bundle.plan.passes) < len(waiting) and not bundle.plan.only_copies:
            if (longer := bundle_of(len(bundle.plan.passes) + 1)) is None:
                break
            bundle = longer
        del waiting[: len(bundle.plan.passes)]
        yield bundle


def _go_together(passes: Sequence[Pass], apart: Collection[Pass]) -> bool:
    """A bundle loads the table only once."""
    tables = {each.assembled.table for each in passes} - {None}
    by_channel = any(each.channel_tables is not None for each in passes)
    alike = len({each in apart for each in passes}) == 1
    return len(passes) == 1 or (len(tables) <= 1 and alike and not by_channel)


def _in_phases(passes: Sequence[Pass]) -> tuple[list[Pass], set[Pass]]:
    """A pass over few values for each row costs a whole latency in every block. So those that
    need no large pass come before all, and those that no large pass needs come after. Gives the
    new order, and the passes that were taken apart."""
    most = max(prod(each.shape) for each in passes)
    large = {each for each in passes if prod(each.shape) * _FEW > most or most < _MANY_BLOCKS}
    makers = {name: each for each in passes for name in each.sizes}
    needs = {
        each: {makers[x] for view in each.views for x in view.sources if x in makers}
        for each in passes
    }
    later, earlier = set(large), set(large)
    for each in passes:
        later |= {each} if needs[each] & later else set()
    for each in reversed(passes):
        earlier |= needs[each] if each in earlier else set()
    order = sorted(passes, key=lambda each: (each in later, each in later - earlier))
    return order, {*passes} - (earlier & later)


def _in_two_steps(whole: Pass) -> list[Pass]:
    """A row that is too long for the area is reduced in parts, and then the parts' results are."""
    (*outer, length), reduce, expression = whole.shape, whole.reduce, whole.expression
    assert whole.reduction and length > 2, "the area does not hold even one element"
    name, word = f"{whole.reduction.name} of {length}", Element.WORD
    passes, source = [], expression
    if whole.output or not isinstance(source, Read) or source.view.pieces[1:]:
        stored = whole.output or Result(f"{name}: terms", word)
        passes.append(Pass(expression, [], stored))
        source = Read(View.of(stored.name, whole.shape, stored.element.size), stored.element)
    part = min(_LONGEST_PART, ceil_div(length, 2))
    (full, rest), views = divmod(length, part), list[View]()
    for start, count, size in ((0, full, part), (full * part, bool(rest), rest)):
        if count:
            view = source.view.taken(len(outer), start, 1, count * size)
            rows = view.reshaped((*outer, count, size))
            assert rows is not None
            result = Result(f"{name}: parts from {start}", word)
            passes.append(Pass(Read(rows, source.element), [], reduce=reduce, reduction=result))
            views.append(
                View.of(result.name, (*outer, count), word.size).moved(len(outer), start // part)
            )
    joined = Read(View.joined((*outer, full + bool(rest)), views), word)
    return [*passes, Pass(joined, [], reduce=reduce, reduction=whole.reduction)]


def pass_cycles(each: Pass, config: Config) -> float:
    """Roughly, and without its transfers."""
    vectors = prod(each.shape[:-1]) * ceil_div(each.shape[-1], config.vector_lanes)
    sizes = (line.vector.element.size if line.vector else 1 for line in each.assembled.lines)
    beats = (ceil_div(size * config.vector_lanes, config.bank_width) for size in sizes)
    return sum(max(vectors * count, timing.VECTOR_STRIP) for count in beats)


def bundle_cycles(bundle: Bundle, config: Config, memory: Memory) -> float:
    """Roughly, if nothing hides it."""
    plan, blocks = bundle.plan, prod(map(ceil_div, bundle.plan.outer, bundle.block))
    moved = [*plan.inputs.values(), *(x for name, x in plan.results.items() if name in plan.wanted)]
    beats = sum(prod(x.view.shape) * x.size for x in moved) / BUS_BYTES
    work = sum(pass_cycles(each, config) for each in plan.passes)
    return max(work, beats * cost.beat_cycles(memory)) + (blocks + 2) * (memory.latency + 50)


def describe(bundles: Sequence[Bundle]) -> str:
    def sentence(bundle: Bundle) -> str:
        plan = bundle.plan
        counts = "+".join(str(len(each.assembled.lines)) for each in plan.passes)
        work = "a copy" if plan.only_copies else f"programs of {counts} instructions"
        return f"{work} in blocks of {plan.elements(bundle.block):,} elements"

    return "; ".join(map(sentence, bundles))
