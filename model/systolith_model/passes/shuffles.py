"""Absorbs channel shuffles in the weights of the layers around them.

A tensor is *free* if all that read it can take its channels in any order. A free tensor that comes
from a shuffle is never computed. Each reader takes the channels from where they were written, in
the order that needs the fewest slices, and its weights are reordered to match. Where that leaves
too many slices, the layers that write the channels put together those that are read together. If
that does not help either, the reader is *fixed*, and the shuffle before it stays.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Graph, Node, Operator
from systolith_model.operators.checks import INT8
from systolith_model.passes import channels
from systolith_model.passes.channels import Selection
from systolith_model.passes.rewriting import Context, apply_rule, rebuild

_CHANNELS_PER_SLICE = 4
"""Slices that are shorter on average take longer to load than the transpose that they replace."""
_SPACING = 2**32
"""A channel's *place* is its tensor's number times this, plus its index in that tensor."""


def absorb_shuffles(graph: Graph, taken: Collection[str]) -> Graph:
    """The result needs simplifying, unless it is the same object."""
    exposed = apply_rule(graph, channels.expose_shuffle, taken)
    context = Context(exposed)
    selections = {x: found for x in exposed.nodes if (found := channels.as_selection(context, x))}
    if not any(selection.scatters for selection in selections.values()):
        return graph
    writers: set[Node] = set()
    fixed: set[Node] = set()
    while True:
        attempt = _Attempt(Context(exposed, taken), selections, writers, fixed)
        if not attempt.failures:
            return rebuild(attempt.context, attempt.nodes) if attempt.changed else graph
        for reader, sources in attempt.failures.items():
            if sources <= writers:
                fixed.add(reader)
        writers.update(*attempt.failures.values())


class _Attempt:
    """The graph's new nodes, if `writers` reorder their outputs and the `fixed` nodes stay."""

    def __init__(
        self,
        context: Context,
        selections: Mapping[Node, Selection],
        writers: Collection[Node],
        fixed: Collection[Node],
    ) -> None:
        self.context, self._writers = context, writers
        self._selections = {node: x for node, x in selections.items() if node not in fixed}
        self.nodes: list[Node] = []
        self.changed = False
        self.failures: dict[Node, set[Node]] = {}
        """Each node that reads too many slices, with the layers that write them."""
        self._ranks: dict[str, Array] = {}
        """For each free tensor, numbers by which its readers would like its channels sorted."""
        self._stored: list[str] = []
        self._places: dict[str, Array] = {}
        self._skipped: set[str] = set()
        self._written_by: dict[str, set[Node]] = defaultdict(set)
        bound = self._rank_channels(fixed)
        for node in context.graph.nodes:
            if node.output in bound or node.output in self._ranks:
                self._rewrite(node)
            else:
                self.nodes.append(node)

    def _rank_channels(self, fixed: Collection[Node]) -> set[str]:
        """Also gives the tensors that some node needs in their own order."""
        context = self.context
        bound = set(context.graph.outputs)
        wishes: dict[str, list[Array]] = defaultdict(list)
        for node in reversed(context.graph.nodes):
            if node.output not in bound:
                if node.output not in wishes:
                    continue  # It is within a chain that is read as one selection.
                wished = np.stack(wishes[node.output], axis=1)
                self._ranks[node.output] = np.unique(wished, axis=0, return_inverse=True)[1].ravel()
            ranks = self._ranks.get(node.output)
            if selection := self._selections.get(node):
                sizes = [self._width(name) for name in selection.sources]
                wish = np.full(sum(sizes), -1)
                wish[selection.indices] = range(len(selection.indices)) if ranks is None else ranks
                for name, part in zip(
                    selection.sources, np.split(wish, np.cumsum(sizes)[:-1]), strict=True
                ):
                    wishes[name].append(part)
            elif node in fixed:
                bound.update(node.inputs)
            elif operand := channels.sole_operand(context, node):
                if ranks is None:
                    bound.add(operand)
                else:
                    wishes[operand].append(ranks)
            elif channels.groups_of(node.operator):
                wishes[node.inputs[0]].append(self._groups(node, node.inputs[0]))
            else:
                bound.update(node.inputs)
        return bound

    def _rewrite(self, node: Node) -> None:
        if selection := self._selections.get(node):
            self._select(node, selection)
        elif name := channels.sole_operand(self.context, node):
            self._pass_through(node, name)
        elif channels.groups_of(node.operator):
            self._absorb(node)
        else:
            self.nodes.append(node)

    def _select(self, node: Node, selection: Selection) -> None:
        sources, name = selection.sources, node.output
        places = np.concatenate([self._locate(source) for source in sources])[selection.indices]
        self._written_by[name].update(*(self._written_by[source] for source in sources))
        if not selection.scatters and self._skipped.isdisjoint(sources):
            self._places[name] = places
            self.nodes.append(node)
        elif name in self._ranks:
            self._places[name] = places
            self._skipped.add(name)
        else:
            same = ops.Reshape(self.context.tensor(name).shape)
            gathered = self._gather(node, name, places)
            self.nodes.append(replace(node, operator=same, inputs=(gathered,)))
            del self._written_by[name]

    def _pass_through(self, node: Node, name: str) -> None:
        if node.output in self._ranks:
            self._written_by[node.output] = self._written_by[name]
        if name not in self._skipped:
            self.nodes.append(node)
            return
        order, inputs = self._places[name].argsort(kind="stable"), []
        for operand in node.inputs:
            if (data := self.context.tensor(operand).data) is None:
                operand = self._gather(node, name, self._places[name][order])
            elif data.shape[-1:] == order.shape:
                quantization = self.context.quantizations[operand]
                operand = self.context.constant(f"{operand}:shuffled", data[..., order])
                self.context.quantizations[operand] = quantization
            inputs.append(operand)
        self._write(replace(node, inputs=tuple(inputs)), order)

    def _absorb(self, node: Node) -> None:
        (name,), layer = node.inputs, node
        if name in self._skipped:
            order = np.lexsort((self._places[name], self._groups(node, name)))
            gathered = self._gather(node, name, self._places[name][order])
            operator = channels.with_inputs(node.operator, order)
            layer = replace(node, operator=operator, inputs=(gathered,))
        if node.output in self._ranks and self.context.tensor(node.output).dtype == INT8:
            self._written_by[node.output] = {node}
            if node in self._writers:
                groups = self._groups(node, node.output)
                self._write(layer, np.lexsort((self._ranks[node.output], groups)))
                return
        self.nodes.append(layer)

    def _write(self, node: Node, order: Array) -> None:
        """Adds the node with its output's channels in `order`, under another name if they move."""
        name = node.output
        if (order != np.arange(len(order))).any():
            stored = self._like(
                name, f"{name}:shuffled", channels.with_outputs(node.operator, order)
            )
            node = replace(node, operator=stored.operator, output=stored.output)
            self._places[name] = self._number(stored.output) + order.argsort()
            self._skipped.add(name)
        self.nodes.append(node)

    def _gather(self, reader: Node, name: str, places: Array) -> str:
        """A tensor like `name`, of the channels at `places`."""
        self.changed = True
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        if len(runs) > 1 + len(places) // _CHANNELS_PER_SLICE:
            self.failures[reader] = self._written_by[name]
            return name
        shape, parts = self.context.tensor(name).shape, []
        for run in runs:
            number, first = divmod(int(run[0]), _SPACING)
            cut = ops.Slice.along(shape, -1, first, first + len(run))
            parts.append(self._like(name, f"{name}:part", cut, self._stored[number]))
        joined = self._like(
            name, f"{name}:parts", ops.Concat(len(shape) - 1), *(x.output for x in parts)
        )
        self.nodes += [*parts, joined]
        return joined.output

    def _like(self, name: str, stem: str, operator: Operator, *inputs: str) -> Node:
        quantization = self.context.quantizations[name]
        return self.context.step(stem, operator, *inputs, quantization=quantization)

    def _locate(self, name: str) -> Array:
        if name not in self._places:
            self._places[name] = self._number(name) + np.arange(self._width(name))
        return self._places[name]

    def _number(self, name: str) -> int:
        self._stored.append(name)
        return (len(self._stored) - 1) * _SPACING

    def _groups(self, layer: Node, name: str) -> Array:
        """The layer's group for each channel of its input or its output."""
        return (
            np.arange(self._width(name)) * channels.groups_of(layer.operator) // self._width(name)
        )

    def _width(self, name: str) -> int:
        return self.context.tensor(name).shape[-1]
