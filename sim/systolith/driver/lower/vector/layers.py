"""Which tensors the vector unit stores, and how its passes are grouped into layers."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from systolith.driver.lower.kernels import Layer
from systolith.driver.lower.rules import Rule, VectorRule, ViewRule
from systolith.driver.lower.vector.passes import Pass, Result
from systolith.driver.lower.views import View
from systolith_model import operators as ops
from systolith_model.graph import Graph, Node, Shape
from systolith_model.operators.checks import BFLOAT16

_INCIDENTAL = ("quantize", "dequantize", "cast", "affine", "reshape", "transpose", "slice")
_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "div",
    "max",
    "min",
    "clamp",
    "rescale",
    "recenter",
    "reduce_sum",
)
"""A layer is named after one of these only if it does nothing else, or only what is incidental."""
_PRODUCTS = ("conv2d", "depthwise_conv2d", "transpose_conv2d", "fully_connected", "matmul")


@dataclass(eq=False)
class VectorLayer:
    """Consecutive passes, each of which builds on those before."""

    name: str
    kind: str
    output: str
    """The last of its largest results that is a tensor of the graph, if any is."""
    passes: Sequence[Pass]
    fused: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, passes: Sequence[Pass], nodes: Sequence[Node], tensors: Container[str]
    ) -> "VectorLayer":
        """It is named after the operator that most of `nodes` belong to. The rounding of a layer's
        input and the scaling of its sums are parts of that layer, but are not its product."""
        kinds = {node: node.part_of or node.operator.kind for node in nodes}
        kinds = {node: "quantize" if kind in _PRODUCTS else kind for node, kind in kinds.items()}
        sizes = {x.name: prod(shape) for each in passes for x, shape in each.results.items()}
        output = max(reversed(sizes), key=lambda name: (name in tensors, sizes[name]))
        if not kinds:
            return cls(output, "copy", output, passes)
        largest = max(prod(each.shape) for each in passes)
        main = {node for each in passes if prod(each.shape) == largest for node in each.nodes}
        votes = Counter(kind for node, kind in kinds.items() if node in main)

        def rank(node: Node) -> tuple[bool, int, int]:
            kind = kinds[node]
            return node in main, -2 * (kind in _INCIDENTAL) - (kind in _ARITHMETIC), votes[kind]

        chief = max(kinds, key=rank)
        return cls(chief.name, kinds[chief], output, passes)

    @property
    def results(self) -> dict[Result, Shape]:
        return {result: shape for each in self.passes for result, shape in each.results.items()}

    @property
    def outputs(self) -> list[str]:
        return [result.name for result in self.results]

    @property
    def views(self) -> list[View]:
        return [view for each in self.passes for view in each.views]


def vector_layers(passes: Sequence[Pass]) -> Iterator[list[Pass]]:
    """A pass begins a layer if it neither touches the tensors of the one before, nor is made for
    a node of it."""
    layer: list[Pass] = []
    touched: set[object] = set()
    for each in passes:
        own = {*each.nodes[-1:], *(name for view in each.views for name in view.sources)}
        if layer and touched.isdisjoint(own):
            yield layer
            layer, touched = [], set()
        layer.append(each)
        touched |= {*own, *(result.name for result in each.results)}
    if layer:
        yield layer


def soonest_first(layers: Sequence[Layer | VectorLayer]) -> list[Layer | VectorLayer]:
    """Among consecutive layers of the vector unit, those whose inputs the array finishes first
    go first. They can then run beside the array's layer for which the others wait."""
    ready: dict[str, int] = {}
    keys, last = {}, -1
    for index, layer in enumerate(layers):
        sources = (name for view in layer.views for name in view.sources)
        after = max((ready.get(name, -1) for name in sources), default=-1)
        if isinstance(layer, Layer):
            after = last = index
        keys[layer] = last, isinstance(layer, VectorLayer), after
        ready |= dict.fromkeys(layer.outputs, after)
    return sorted(layers, key=keys.__getitem__)


def shared_tensors(graph: Graph, rules: Mapping[str, Rule | None]) -> set[str]:
    """Those that several passes would compute again, unless they were stored."""
    readers: dict[str, list[Node]] = defaultdict(list)
    passes: dict[str, set[str]] = defaultdict(set)
    shared: set[str] = set()
    for node in reversed(graph.nodes):
        name, rule = node.output, rules[node.output]
        # Slices mostly take different parts.
        sliced = all(isinstance(reader.operator, ops.Slice) for reader in readers[name])
        if len(passes[name]) + (name in graph.outputs) > 1 and not sliced:
            shared.add(name)
        # Its channels must stay in their lanes, so no later change of layout can move it.
        if isinstance(node.operator, ops.ChannelLookup):
            shared.add(name)
        # A graph rounds to bfloat16 only in order to store it.
        if graph.tensors[name].dtype == BFLOAT16:
            shared.add(name)
        joins = (isinstance(rule, VectorRule) and rule.by_element) or (
            isinstance(rule, ViewRule) and rule.moves_expressions
        )
        own = passes[name] if joins and len(passes[name]) == 1 and name not in shared else {name}
        for source in node.inputs:
            readers[source].append(node)
            passes[source] |= own
    return shared
