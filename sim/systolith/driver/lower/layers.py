"""Groups a stage's nodes into layers, which read through views and absorb what follows them."""

from collections import defaultdict
from functools import partial
from itertools import count
from math import prod

import numpy as np

from systolith.driver.lower import epilogues
from systolith.driver.lower.convolutions import Operands
from systolith.driver.lower.kernels import Layer, Matrices
from systolith.driver.lower.partition import Partition
from systolith.driver.lower.rules import KernelRule, VectorRule, ViewRule
from systolith.driver.lower.vector.expressions import Operation, Read, walk
from systolith.driver.lower.vector.layers import (
    VectorLayer,
    shared_tensors,
    soonest_first,
    vector_layers,
)
from systolith.driver.lower.vector.passes import ELEMENTS, FLOATS, Builder, Label, Result
from systolith.driver.lower.vector.values import Value
from systolith.driver.lower.views import View
from systolith_hw.instructions import Element
from systolith_model import operators as ops
from systolith_model.graph import Graph, Node, Shape

_LONGEST_EXPRESSION = 64
"""One with more parts is stored. It would take several programs anyway."""
_MOST_ROWS = 64
"""Of any array, and so the most zeros that a row of run-time weights is padded with."""


def as_image(shape: Shape) -> Shape:
    """The four axes as which the array sees a tensor."""
    padded = (1, 1, 1, 1, *shape)
    return (prod(padded[:-3]), *padded[-3:])


class Layering:
    """Keeps each tensor as an expression over those that are stored, for as long as it can.

    A change of layout only alters the expression's views, and an element-wise node adds to it. So
    the vector unit makes a pass only where the array, the host or several passes need a tensor.
    """

    def __init__(self, graph: Graph, partition: Partition, *, fuse: bool) -> None:
        self._graph, self._partition, self._fusing = graph, partition, fuse
        self._shared = shared_tensors(graph, partition.rules)
        self._values: dict[str, Value] = {}
        self._unreported: dict[str, list[Node]] = defaultdict(list)
        self._reported: set[str] = set()
        self._layers: dict[str, Layer | VectorLayer] = {}
        self._numbers = count()
        self.constants = {n: t.data for n, t in graph.tensors.items() if t.data is not None}
        self._unit = Builder(self._fresh, self.constants)
        self.aliases: dict[str, str] = {}
        """The tensors for the host that are another's bytes in a new shape."""

    def layers(self, nodes: list[Node]) -> list[Layer | VectorLayer]:
        self._layers, tensors = {}, self._graph.tensors
        for node in nodes:
            earlier = (other for name in node.inputs for other in self._unreported[name])
            self._unit.nodes = [*dict.fromkeys(earlier), node]
            self._unit.types = [tensors[name].dtype for name in (*node.inputs, node.output)]
            if self._fusing and self._fuse(node):
                continue
            match rule := self._partition.rules[node.output]:
                case KernelRule():
                    self._append(self._layer(node, rule), node)
                case ViewRule():
                    self._define(node, self._addressed(node, rule))
                case VectorRule():
                    value = rule.value(node.operator, self._unit, *map(self._value, node.inputs))
                    self._define(node, self._unit.reshaped(value, tensors[node.output].shape))
        self._hand_on(nodes)
        self._close()
        return soonest_first(list(self._layers.values()))

    def _fresh(self, kind: str) -> str:
        names = (f"{kind} {number}" for number in self._numbers)
        return next(name for name in names if name not in self._graph.tensors)

    def _value(self, name: str) -> Value:
        if name in self._values:
            return self._values[name]
        if (data := self._graph.tensors[name].data) is not None:
            return self._unit.constant(data, name)
        return Value(self._read(name), self._graph.tensors[name].dtype in FLOATS)

    def _read(self, name: str, *, rows: bool = False) -> Read:
        """The tensor in its own type. With `rows`, its last axis is contiguous."""
        tensor = self._graph.tensors[name]
        element = ELEMENTS[tensor.dtype]
        if name not in self._values:
            return Read(View.of(name, tensor.shape, element.size), element)
        read = self._unit.stored(self._values[name].expression)
        if read.element.size != element.size or (rows and not read.view.has_rows(element.size)):
            return self._copy(name)
        return read

    def _copy(self, name: str) -> Read:
        """Makes it a dense tensor of its own."""
        result = Result(name, ELEMENTS[self._graph.tensors[name].dtype])
        label = Label(result, self._unreported.pop(name, []))
        return self._unit.write(self._values.pop(name).expression, label)

    def _image(self, name: str) -> View:
        shape = as_image(self._graph.tensors[name].shape)
        view = self._read(name, rows=True).view.reshaped(shape)
        view = view or self._copy(name).view.reshaped(shape)
        assert view is not None
        return view

    def _define(self, node: Node, value: Value) -> None:
        name, expression, unit = node.output, value.expression, self._unit
        tensor = self._graph.tensors[name]
        self._values[name] = Value(expression, tensor.dtype in FLOATS)
        self._unreported[name] = [x for x in unit.nodes if x.name not in self._reported]
        unfused = not self._fusing and isinstance(self._partition.rules[name], VectorRule)
        if isinstance(expression, Operation):
            label = Label(Result(name, ELEMENTS[tensor.dtype]), self._unreported[name])
            unit.labels.setdefault(expression, label)
            if name in self._shared or len(walk(expression)) > _LONGEST_EXPRESSION:
                self._values[name] = unit.keep(self._values[name])
                self._unreported[name] = [] if unit.labels[expression] is label else [node]
        if node.eager:
            self._copy(name)
        elif unfused or name in self._partition.host_reads:
            self._deliver(name)
        if unfused:
            self._close()

    def _deliver(self, name: str) -> None:
        """The host reads dense tensors that the stage has made."""
        read, nodes = self._read(name), self._unreported[name]
        source, size = read.view.dense_source(read.element.size), prod(read.shape)
        for maker in self._unit.passes:
            if maker.output and maker.output.name == source and prod(maker.shape) == size:
                maker.nodes = [*maker.nodes, *nodes]
                break
        else:
            layer = self._layers.get(source or "")
            if not isinstance(layer, Layer) or prod(layer.shape) != size * read.element.size:
                self._copy(name)
                return
            layer.fused += self._report(nodes)
        if source and source != name:
            self.aliases[name] = source

    def _hand_on(self, nodes: list[Node]) -> None:
        """A later stage reads only the graph's own tensors, so that it can be checked by itself."""
        own, known = set(nodes), self._graph.tensors.keys() | self.constants.keys()
        for name in (node.output for node in nodes if node.output in self._values):
            later = (x for x in self._partition.readers[name] if x not in own)
            if any(self._partition.rules[reader.output] for reader in later):
                read = self._values[name].expression
                if not (isinstance(read, Read) and known.issuperset(read.view.sources)):
                    self._deliver(name)
                    self._values.pop(name, None)

    def _addressed(self, node: Node, rule: ViewRule) -> Value:
        tensor = self._graph.tensors[node.output]

        def constant(value: float) -> View:
            filling = tensor.dtype.type(value).repeat(tensor.shape[-1])
            return View.of(self._unit.add_constant(filling), filling.shape, filling.itemsize)

        view = partial(rule.view, node.operator, shape=tensor.shape, constant=constant)
        if rule.moves_expressions:
            return self._unit.moved(self._value(*node.inputs), tensor.shape, lambda x: view([x]))
        joined = view([self._read(name).view for name in node.inputs])
        assert joined is not None
        return Value(Read(joined, ELEMENTS[tensor.dtype]))

    def _layer(self, node: Node, rule: KernelRule) -> Layer:
        tensors = self._graph.tensors

        operands = Operands(
            node,
            [tensors[name] for name in node.inputs],
            lambda position: self._image(node.inputs[position]),
            lambda position: self._matrices(node.inputs[position]),
            as_image(tensors[node.output].shape),
        )
        kernels = list(rule.kernels(node.operator, operands))
        *pixels, channels = operands.shape
        shape = (*pixels, channels * tensors[node.output].dtype.itemsize)
        return Layer(node, kernels, node.output, shape)

    def _matrices(self, name: str) -> Matrices:
        unit = self._unit
        read = unit.transposed(self._value(name), (0, 2, 1)).expression
        if not (isinstance(read, Read) and read.view.has_rows(1) and len(read.view.pieces) == 1):
            read = unit.write(read, unit.temporary(Element.INT8, self._unreported[name]))
        zeros = unit.add_constant(np.zeros(_MOST_ROWS, np.int8))
        return Matrices(read.view, self._fresh("tiles"), zeros)

    def _report(self, nodes: list[Node]) -> list[str]:
        """The names of those that no layer has listed yet."""
        names = [name for node in nodes for name in (node.name, *node.fused)]
        names = [name for name in dict.fromkeys(names) if name not in self._reported]
        self._reported.update(names)
        return names

    def _close(self, reader: Node | None = None) -> None:
        """The passes so far become layers. `reader` is the node that needs them."""
        for passes in vector_layers(self._unit.passes):
            passes.sort(key=lambda each: each.arrival)
            nodes = [node for each in passes for node in each.nodes if node is not reader]
            unreported = [node for node in nodes if node.name not in self._reported]
            layer = VectorLayer.of(passes, unreported, self._graph.tensors)
            layer.fused += self._report(nodes)
            self._layers[layer.output] = layer
        self._unit.passes = []

    def _append(self, layer: Layer, node: Node) -> None:
        self._close(node)
        layer.fused += self._report(self._unit.nodes)
        layer.output = self._unit.latest = node.output
        self._layers[node.output] = layer

    def _fuse(self, node: Node) -> bool:
        """Moves an array's layer that only `node` reads to here, and gives it `node`'s work too."""
        operator, tensors = node.operator, self._graph.tensors
        candidates = [
            (side, layer)
            for side, name in enumerate(node.inputs)
            if isinstance(layer := self._layers.get(name), Layer)
            and len(self._partition.readers[name]) == 1
            and name not in self._partition.host_reads
            and tensors[name].shape == tensors[node.output].shape
            and epilogues.can_take(layer.kernels[0], operator, side)
        ]
        if not candidates:
            return False
        # The longer a layer's sums, the better they hide an addition.
        side, layer = max(candidates, key=lambda pair: pair[1].kernels[0].weights[0].size)
        if isinstance(operator, ops.IntAdd):
            other, shape = node.inputs[1 - side], as_image(tensors[node.output].shape)
            if as_image(tensors[other].shape)[3] != shape[3] or (
                len(tensors[node.output].shape) > 4
                and tensors[other].shape != tensors[node.output].shape
            ):
                return False
            operand = self._image(other).broadcast(shape)
            layer.kernels = [
                epilogues.with_addition(kernel, operator, operand, swapped=bool(side))
                for kernel in layer.kernels
            ]
        elif isinstance(operator, ops.Rescale):
            layer.kernels = [epilogues.with_rescale(kernel, operator) for kernel in layer.kernels]
            layer.shape = as_image(tensors[node.output].shape)
        else:
            assert isinstance(operator, ops.Lookup | ops.ChannelLookup | ops.Clamp)
            layer.kernels = [epilogues.with_table(kernel, operator) for kernel in layer.kernels]
        del self._layers[layer.output]
        self._append(layer, node)
        return True
