"""Chooses the order of each tensor's axes, so that as few bytes as possible change their last axis.

A *region* is a connected set of nodes that would work in any order of their axes, such as a
transformer's residual stream. A *link* leads from a tensor, through any reshapes and transposes,
to a node that reads it. A region takes another order if that makes its links cheaper. Each of its
nodes is then wrapped in transposes, which cancel with each other and with those of the links.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

from systolith_model import operators as ops
from systolith_model.graph import Graph, Node, Operator
from systolith_model.operators.layers import Layer
from systolith_model.passes import axes
from systolith_model.passes.axes import Order
from systolith_model.passes.movement import movements
from systolith_model.passes.rewriting import Context, apply_rule

# Costs for each element, where moving one byte to another row costs 1.
_WHOLE_ROWS = 1 / 8
"""Rows that move as they are need only addressing."""
_AT_THE_EDGE = 1 / 16
"""The host transposes a graph's input or output while it converts it."""
_ACROSS_ROWS = 1 / 2
"""For a reduction that leaves out the last axis. It alone is not worth a transpose."""

Orders = Mapping[Node, Order]


class _Link(NamedTuple):
    moves: tuple[Operator, ...]
    reader: Node | None
    """None for an output of the graph."""


def choose_layouts(
    graph: Graph, simplify: Callable[[Graph], Graph], taken: Collection[str], *, exact: bool
) -> Graph:
    """`simplify` must cancel transposes. Unless `exact`, float sums may round differently."""
    layout = _Layout(graph, exact)
    while orders := layout.better_orders():
        changed = _Layout(simplify(apply_rule(layout.graph, partial(_wrap, orders), taken)), exact)
        if changed.total_cost() >= layout.total_cost():
            break
        layout = changed
    return layout.graph


class _Layout:
    def __init__(self, graph: Graph, exact: bool) -> None:
        self.graph = graph
        self._producers = {node.output: node for node in graph.nodes}
        self._paths: dict[str, tuple[str, tuple[Operator, ...]]] = {}
        self._links: dict[str, list[_Link]] = defaultdict(list)
        self._free: list[Node] = []
        epilogues: set[str] = set()
        for node in graph.nodes:
            operator, variables = node.operator, self._variables(node.inputs)
            if isinstance(operator, ops.Reshape | ops.Transpose):
                source, moves = self._path(node.inputs[0])
                self._paths[node.output] = source, (*moves, operator)
                continue
            self._link(variables, node)
            # What can fuse with a layer stays next to it.
            follows = len(variables) == 1 and variables[0] in epilogues
            if isinstance(operator, Layer) or (follows and isinstance(operator, axes.POINTWISE)):
                epilogues.add(node.output)
            elif self._rank(node) > 1 and axes.takes_any_order(graph, node, exact=exact):
                self._free.append(node)
        self._link(self._variables(graph.outputs), None)

    def total_cost(self) -> float:
        return self._cost(self._links, self.graph.nodes, {})

    def better_orders(self) -> Orders:
        """For regions that share no link, so that each gains what it expects to."""
        chosen: dict[Node, Order] = {}
        claimed: set[str] = set()
        for region in self._regions():
            names = (name for node in region for name in (*node.inputs, node.output))
            sources = list(dict.fromkeys(self._path(name)[0] for name in self._variables(names)))
            cost = partial(self._cost, sources, region)
            if not claimed.isdisjoint(sources) or not cost({}):
                continue
            candidates = self._candidates(sources, region)
            if best := min([{}, *(dict.fromkeys(region, x) for x in candidates)], key=cost):
                chosen |= best
                claimed.update(sources)
        return chosen

    def _regions(self) -> Iterator[list[Node]]:
        def members(node: Node) -> list[str]:
            shapes = {x: self.graph.tensors[x].shape for x in (*node.inputs, node.output)}
            full = (x for x, shape in shapes.items() if len(shape) == self._rank(node))
            return [name for name in self._variables(full) if prod(shapes[name]) > 1]

        touching = defaultdict(list)
        for node in self._free:
            for name in members(node):
                touching[name].append(node)
        seen: set[Node] = set()
        for first in self._free:
            if first not in seen:
                region = [first]
                seen.add(first)
                for node in region:
                    for other in (x for name in members(node) for x in touching.pop(name, ())):
                        if other not in seen:
                            region.append(other)
                            seen.add(other)
                yield region

    def _candidates(self, sources: Iterable[str], region: list[Node]) -> list[Order]:
        """The links' own transposes and their inverses, and each move of one axis to the end.

        None of them makes rows of one element.
        """
        rank = self._rank(region[0])
        shapes = [self.graph.tensors[name].shape for node in region for name in node.inputs]
        largest = max((shape for shape in shapes if len(shape) == rank), key=prod)
        moves = (move for name in sources for link in self._links[name] for move in link.moves)
        orders = [move.permutation for move in moves if isinstance(move, ops.Transpose)]
        orders += [(*range(axis), *range(axis + 1, rank), axis) for axis in range(rank - 1)]
        both = (x for order in orders if len(order) == rank for x in (order, axes.inverse(order)))
        return [order for order in dict.fromkeys(both) if largest[order[-1]] > 1]

    def _cost(self, sources: Iterable[str], nodes: Iterable[Node], orders: Orders) -> float:
        total = sum(self._moving_cost(name, orders) for name in sources)
        for node in nodes:
            shape = self.graph.tensors[node.inputs[0]].shape
            if reduced := axes.reduced_axes(node.operator, len(shape)):
                real = [axis for axis in orders.get(node, range(len(shape))) if shape[axis] > 1]
                total += _ACROSS_ROWS * prod(shape) if real and real[-1] not in reduced else 0
        return total

    def _moving_cost(self, name: str, orders: Orders) -> float:
        """Of all the links from a tensor. Those that move it alike share the work."""
        tensor, producer = self.graph.tensors[name], self._producers.get(name)
        shape, own, undo = tensor.shape, None, list[Operator]()
        if producer and producer in orders:
            own = axes.result_order(producer.operator, orders[producer], len(shape))
            shape, undo = axes.permuted(shape, own), [ops.Transpose(axes.inverse(own))]
        costs: dict[object, float] = {}
        for moves, reader in self._links[name]:
            order = orders.get(reader) if reader else None
            if not moves and order == own:
                continue
            steps, final = [*undo, *moves], tensor.type
            for move in moves:
                final = move.infer(final)
            wanted = final.shape
            if order:
                wanted = (1,) * (len(order) - len(wanted)) + wanted
                steps += [ops.Reshape(wanted), ops.Transpose(order)]
                wanted = axes.permuted(wanted, order)
            each = tensor.dtype.itemsize if producer and reader else _AT_THE_EDGE
            for movement in movements(shape, steps):
                if not movement.in_place:
                    cost = prod(shape) * each * (_WHOLE_ROWS if movement.keeps_rows else 1)
                    costs[movement] = max(cost, costs.get(movement, 0))
                elif wanted[-1:] != shape[-1:] and sorted(wanted) == sorted(shape):
                    # Only axes of size 1 move. That is free, but a graph is plainer without it.
                    costs[wanted] = _AT_THE_EDGE * _WHOLE_ROWS
        return sum(costs.values())

    def _link(self, names: Iterable[str], reader: Node | None) -> None:
        for source, moves in map(self._path, names):
            self._links[source].append(_Link(moves, reader))

    def _path(self, name: str) -> tuple[str, tuple[Operator, ...]]:
        return self._paths.get(name, (name, ()))

    def _variables(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.graph.tensors[name].data is None]

    def _rank(self, node: Node) -> int:
        return max(len(self.graph.tensors[name].shape) for name in node.inputs)


def _wrap(orders: Orders, context: Context, node: Node) -> list[Node] | None:
    if not (order := orders.get(node)):
        return None
    nodes, inputs = [], []
    for name in node.inputs:
        shape = context.tensor(name).shape
        padded = [ops.Reshape((1,) * (len(order) - len(shape)) + shape)] * (len(shape) < len(order))
        nodes += context.moved(name, [*padded, ops.Transpose(order)])
        inputs.append(nodes[-1].output)
    output = context.tensor(node.output)
    for operator, constants in axes.reordered(node.operator, order, output.shape):
        inputs += [context.constant(f"{node.name}:constant", values) for values in constants]
        stem = f"{node.output}:transposed"
        nodes.append(context.step(stem, operator, *inputs, quantization=output.quantization))
        inputs = [nodes[-1].output]
    last = nodes.pop()
    back = ops.Transpose(axes.inverse(axes.result_order(node.operator, order, len(output.shape))))
    return [
        *nodes,
        replace(node, operator=last.operator, inputs=last.inputs, output=last.output),
        replace(context.step(f"{node.name}:transpose", back, last.output), output=node.output),
    ]
