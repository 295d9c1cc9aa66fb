"""Decides where each node runs, and in which order."""

from collections import defaultdict
from collections.abc import Iterator

from systolith.driver.lower.rules import KernelRule, VectorRule, ViewRule, rule_of
from systolith_model import operators as ops
from systolith_model.graph import Graph, Node

_CONVERSIONS = (ops.Quantize, ops.Dequantize, ops.Recenter)


class Partition:
    """Stages that alternate between the host (the even ones) and the accelerator.

    Each node takes the earliest stage that it can, so that the accelerator starts seldom.
    """

    def __init__(self, graph: Graph) -> None:
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for name in node.inputs:
                self.readers[name].append(node)
        self.rules = {node.output: rule_of(graph, node) for node in graph.nodes}
        """By each node's output. The host's nodes have None."""
        self._settle_edges(graph)
        self._stages = self._staged(graph)
        # A further start is not worth making for the vector unit alone.
        stages = [nodes for stage, nodes in self._stages.items() if stage % 2]
        minor = [nodes for nodes in stages if not any(self._is(KernelRule, x) for x in nodes)]
        if minor and len(minor) < len(stages):
            self.rules |= {node.output: None for nodes in minor for node in nodes}
            self._settle_edges(graph)
            self._stages = self._staged(graph)

    def stages(self) -> Iterator[tuple[bool, list[Node]]]:
        """Whether each is the accelerator's, and its nodes."""
        return ((bool(stage % 2), self._stages[stage]) for stage in sorted(self._stages))

    def _is(self, kind: type, node: Node) -> bool:
        return isinstance(self.rules[node.output], kind)

    def _staged(self, graph: Graph) -> dict[int, list[Node]]:
        stages: dict[int, list[Node]] = defaultdict(list)
        stage_of: dict[str, int] = {}
        for node in graph.nodes:
            stage = max((stage_of.get(name, 0) for name in node.inputs), default=0)
            stage += stage % 2 != bool(self.rules[node.output])
            stage_of[node.output] = stage
            stages[stage].append(node)
        return stages

    def _settle_edges(self, graph: Graph) -> None:
        """Leaves the host the conversions of what it gives and takes, the changes of their layout
        that move channels, and what only goes from it to it."""

        def converts(node: Node) -> bool:
            return self._is(VectorRule, node) and isinstance(node.operator, _CONVERSIONS)

        from_host = set(graph.tensors) - set(self.rules)
        for node in graph.nodes:
            passes_on = (self._is(ViewRule, node) or converts(node)) and from_host >= {*node.inputs}
            if passes_on or not self.rules[node.output]:
                from_host.add(node.output)

        self.host_reads = set(graph.outputs)
        """The tensors that the host needs."""
        for node in reversed(graph.nodes):
            name = node.output
            only_for_host = not any(self.rules[reader.output] for reader in self.readers[name])
            at_edges = (name in from_host, name in self.host_reads)
            if converts(node):
                stays = at_edges[0] or only_for_host
            else:
                stays = all(at_edges) or (any(at_edges) and _moves_channels(node))
            if stays and not (graph.native or self._is(KernelRule, node)):
                self.rules[name] = None
            if not self.rules[name]:
                self.host_reads.update(node.inputs)


def _moves_channels(node: Node) -> bool:
    operator = node.operator
    return (
        isinstance(operator, ops.Transpose)
        and operator.permutation[-1] != len(operator.permutation) - 1
    )
