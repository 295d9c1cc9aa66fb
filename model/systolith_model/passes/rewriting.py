"""Applies a local rule to every node of a graph."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from systolith_model.builder import GraphBuilder
from systolith_model.graph import Array, Graph, Node, Operator, Quantization, Tensor

OperatorType = TypeVar("OperatorType", bound=Operator)


class Context:
    """The graph as it was before the rule began, and a place for the tensors that it makes."""

    def __init__(self, graph: Graph, taken: Iterable[str] = ()) -> None:
        self.graph = graph
        self.builder = GraphBuilder(graph.name)
        self.builder.reserve([*taken, *graph.tensors, *(node.name for node in graph.nodes)])
        self.quantizations = {name: tensor.quantization for name, tensor in graph.tensors.items()}
        self.constants: dict[str, Array] = {}
        self._producers = {node.output: node for node in graph.nodes}
        self._uses = Counter(
            [*graph.outputs, *(name for node in graph.nodes for name in node.inputs)]
        )

    def tensor(self, name: str) -> Tensor:
        return self.graph.tensors[name]

    def producer(self, name: str, *, sole: bool = False) -> Node | None:
        """The node that computes a tensor. With `sole`, only if the tensor is read just once."""
        return self._producers.get(name) if not sole or self._uses[name] == 1 else None

    def source(
        self, name: str, kind: type[OperatorType], *, sole: bool = False
    ) -> tuple[Node, OperatorType] | None:
        """The `producer` and its operator, if that is of this kind."""
        node = self.producer(name, sole=sole)
        return (node, node.operator) if node and isinstance(node.operator, kind) else None

    def step(
        self, stem: str, operator: Operator, *inputs: str, quantization: Quantization | None = None
    ) -> Node:
        """A node with a new name, which its output shares."""
        name = self.builder.fresh(stem)
        self.quantizations[name] = quantization
        return Node(name, operator, inputs, name)

    def constant(self, stem: str, data: Array) -> str:
        name = self.builder.fresh(stem)
        self.constants[name] = data
        return name

    def moved(self, name: str, operators: Iterable[Operator]) -> list[Node]:
        """New nodes that move a tensor's values, each reading the one before."""
        nodes, source = list[Node](), name
        for operator in operators:
            stem, quantization = f"{name}:{operator.kind}", self.quantizations[name]
            nodes.append(self.step(stem, operator, source, quantization=quantization))
            source = nodes[-1].output
        return nodes


Rule = Callable[[Context, Node], Sequence[Node] | None]
"""Gives nodes that compute the same output, or None. It may read any tensor that came before.

A node may take the name of an existing tensor only if it computes the values of that tensor.
"""


def absorb(node: Node, *others: Node) -> Node:
    """`node`, noting that it does the work of others too."""
    names = [name for other in others for name in (other.name, *other.fused)]
    return replace(node, fused=tuple(dict.fromkeys([*node.fused, *names])))


def apply_rule(graph: Graph, rule: Rule, taken: Iterable[str] = ()) -> Graph:
    """The graph after one use of the rule at each node; the same object if it never applies.

    No new tensor gets a name in `taken`.
    """
    context = Context(graph, taken)
    results = [rule(context, node) for node in graph.nodes]
    if all(result is None for result in results):
        return graph
    nodes = [
        replace(new, part_of=node.part_of) if node.part_of and not new.part_of else new
        for node, result in zip(graph.nodes, results, strict=True)
        for new in ([node] if result is None else result)
    ]
    return rebuild(context, nodes)


def apply_rules(graph: Graph, rules: Sequence[Rule], taken: Collection[str] = ()) -> Graph:
    """Rewrites with each rule in turn, until none applies."""
    while True:
        before = graph
        for rule in rules:
            graph = apply_rule(graph, rule, taken)
        if graph is before:
            return graph


def drop_dead_nodes(graph: Graph) -> Graph:
    """Also drops the constants that nothing reads."""
    return rebuild(Context(graph), graph.nodes)


def rebuild(context: Context, nodes: Sequence[Node]) -> Graph:
    """The graph that has these nodes, less those that no output needs."""
    graph, builder = context.graph, context.builder
    live = dict.fromkeys(graph.outputs)
    for node in reversed(nodes):
        if node.output in live:
            live |= dict.fromkeys(node.inputs)
    for name in graph.inputs:
        tensor = graph.tensors[name]
        builder.input(name, tensor.shape, tensor.dtype, tensor.quantization)
    for name in live:
        data = context.constants.get(
            name, graph.tensors[name].data if name in graph.tensors else None
        )
        if data is not None:
            builder.constant(name, data, context.quantizations.get(name))
    for node in nodes:
        if node.output in live:
            builder.append(node, context.quantizations.get(node.output))
    return replace(
        builder.finish(graph.outputs), assumptions=graph.assumptions, warnings=graph.warnings
    )
