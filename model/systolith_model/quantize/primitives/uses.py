"""What a graph goes on to do with each result, which decides how that is computed."""

from collections import defaultdict
from collections.abc import Collection

from systolith_model import operators as ops
from systolith_model.graph import Graph, Node

_DECODERS = (
    ops.ArgMax,
    ops.ArgSort,
    ops.CumulativeSum,
    ops.DecodeBoxes,
    ops.Gather,
    ops.GatherND,
    ops.NonMaxSuppression,
    ops.ScatterND,
    ops.YoloDecode,
)
_MAGNIFYING = ("div", "exp", "log", "pow", "reciprocal", "rsqrt", "sqrt", "sin", "cos")
"""These can turn a small absolute error in their input into a large one."""


class Uses:
    def __init__(self, graph: Graph, in_float: Collection[str] = ()) -> None:
        """`in_float` names products that do not round their inputs."""
        self._graph, self._in_float = graph, in_float
        self._producers = {node.output: node for node in graph.nodes}
        self._readers: dict[str, list[Node]] = defaultdict(list)
        self._before_layer: set[str] = set()
        self._magnified: set[str] = set()
        self._finished = set(graph.outputs)
        for node in reversed(graph.nodes):
            for name in node.inputs:
                self._readers[name].append(node)
            is_layer = graph.macs(node) and not node.on_host
            if is_layer or node.output in self._before_layer:
                self._before_layer.update(node.inputs)
            if node.output in self._finished and not _decodes(node):
                self._finished.update(node.inputs)
            passes_on = not is_layer and not isinstance(node.operator, ops.Normalize | ops.Softmax)
            if node.operator.kind in _MAGNIFYING:
                self._magnified.update(node.inputs[node.operator.kind == "div" :])
            if passes_on and node.output in self._magnified:
                self._magnified.update(node.inputs)
        self._decoded: set[str] = set()
        for node in graph.nodes:
            if node.output not in self._before_layer and not graph.macs(node):
                if _decodes(node) or not self._decoded.isdisjoint(node.inputs):
                    self._decoded.add(node.output)

    def is_decoding(self, node: Node) -> bool:
        """Whether it comes after the last layer, where the host has to finish the work anyway."""
        if self._graph.macs(node) or node.output in self._before_layer:
            return False
        return node.output in self._decoded or node.output not in self._finished

    def needs_precision(self, node: Node) -> bool:
        return node.output not in self._before_layer or node.output in self._magnified

    def is_residual(self, node: Node) -> bool:
        """Whether it is a sum that a normalization reads."""
        if node.operator != ops.Elementwise("add"):
            return False
        return any(isinstance(x.operator, ops.Normalize) for x in self._readers[node.output])

    def is_weighted_layer_norm(self, node: Node) -> bool:
        """Whether it is a layer normalization that a layer with float weights reads."""
        readers = (x.operator for x in self._readers[node.output] if not x.on_host)
        weighted = any(isinstance(reader, ops.FullyConnected) for reader in readers)
        return weighted and is_layer_norm(self._graph, node)

    def is_recurrent_step(self, node: Node) -> bool:
        """Whether it is a layer that reads a tanh, or that times a sigmoid, and feeds another."""
        source = self._producers.get(node.inputs[0])
        while source and isinstance(source.operator, ops.Reshape):
            source = self._producers.get(source.inputs[0])
        gated = source and source.operator == ops.Elementwise("mul")
        parts = map(self._producers.get, source.inputs) if source and gated else [source]
        kinds = {part and part.operator.kind for part in parts}
        return kinds in ({"tanh"}, {"tanh", "sigmoid"}) and node.output in self._before_layer

    def is_step_input(self, node: Node) -> bool:
        """Whether it is a slice that is only added to the results of a recurrent step's layer."""
        readers = self._readers[node.output]
        if not isinstance(node.operator, ops.Slice) or len(readers) != 1:
            return False
        sources = (self._producers.get(name) for name in readers[0].inputs)
        steps = (x for x in sources if x and self._graph.macs(x) and self.is_recurrent_step(x))
        return readers[0].operator == ops.Elementwise("add") and any(steps)

    def in_order(self) -> list[Node]:
        """The nodes, with each step's input just after the layer of the step before."""
        places: dict[str, float] = {}
        last_layer = -1
        for place, node in enumerate(self._graph.nodes):
            early = max(last_layer, places.get(node.inputs[0], -1)) + 0.5
            places[node.output] = early if self.is_step_input(node) else place
            last_layer = place if self._graph.macs(node) else last_layer
        return sorted(self._graph.nodes, key=lambda node: places[node.output])

    def is_attention(self, node: Node) -> bool:
        """Whether it is a softmax whose rows are only the left factors of matrix products."""
        assert isinstance(node.operator, ops.Softmax)
        shape = self._graph.tensors[node.output].shape
        along_rows = node.operator.axis % len(shape) == len(shape) - 1
        weights = (self.guard(node) or node).output
        return along_rows and not node.operator.log and self._is_left_factor(weights, shape[-1])

    def guard(self, node: Node) -> Node | None:
        """The only reader of a softmax, if it makes 0 of each NaN as PyTorch's exports do."""
        readers, name = self._readers[node.output], node.output
        if len(readers) != 3 or name in self._graph.outputs:
            return None
        choice, test, _ = readers
        is_test = test.operator == ops.Compare("not_equal") and test.inputs == (name, name)
        if not (is_test and choice.operator == ops.Where() and not choice.on_host):
            return None
        zero = self._graph.tensors[choice.inputs[1]].data
        is_zero = zero is not None and zero.size == 1 and not zero.any()
        return choice if is_zero and choice.inputs[::2] == (test.output, name) else None

    def is_needless_guard(self, node: Node) -> bool:
        """The softmax of attention gives those zeros by itself."""
        source = self._producers.get(node.inputs[-1])
        if not source or source.on_host or not isinstance(source.operator, ops.Softmax):
            return False
        return self.guard(source) is node and self.is_attention(source)

    def _is_left_factor(self, name: str, length: int) -> bool:
        graph = self._graph
        if name in graph.outputs or graph.tensors[name].shape[-1] != length:
            return False
        return all(
            self._is_left_factor(reader.output, length)
            if isinstance(reader.operator, ops.Reshape)
            else isinstance(reader.operator, ops.MatMul) and reader.inputs[1] != name
            for reader in self._readers[name]
        ) and not any(x.on_host or x.name in self._in_float for x in self._readers[name])


def is_layer_norm(graph: Graph, node: Node) -> bool:
    """Of the last axis alone, and long enough for its statistics to come from int8 values."""
    norm, shape = node.operator, graph.tensors[node.output].shape
    if not isinstance(norm, ops.Normalize) or not norm.centered or norm.groups > 1:
        return False
    return norm.axes in ((-1,), (len(shape) - 1,)) and 32 <= shape[-1] <= 4096


def _decodes(node: Node) -> bool:
    return node.on_host or isinstance(node.operator, _DECODERS)
