"""What a lowered graph may hold, and so what the driver may rely on."""

from collections.abc import Iterator

from systolith_model import operators as ops
from systolith_model.graph import Graph
from systolith_model.operators.checks import UINT8


def verify_lowered(graph: Graph) -> None:
    """Raises `AssertionError`, since a fault here is one of the passes and not of the user's file.

    `GraphBuilder` has checked the order of the nodes and the type of each tensor. Besides that:

    - Every node and every constant is needed for an output.
    - A node with only constant inputs is a layer or a matrix product. Any other has been computed.
    - There is no integer transposed convolution.
    - No integer layer, integer matrix product or rescale reads uint8.
    - No integer matrix product has a zero point. Nodes after it add a term for each row and one
      for each column instead, from the sums of its operands.
    - No transpose follows a transpose, and no change between uint8 and int8 follows another.
    """
    if faults := list(_faults(graph.with_explicit_state())):
        raise AssertionError(f"the graph is not lowered: {'; '.join(faults)}")


def _faults(graph: Graph) -> Iterator[str]:
    used = {*graph.inputs, *graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
    yield from (f"nothing reads tensor {name!r}" for name in graph.tensors if name not in used)
    kinds = {node.output: type(node.operator) for node in graph.nodes}
    for node in graph.nodes:
        operator, inputs = node.operator, [graph.tensors[name] for name in node.inputs]
        where = f"node {node.name!r}"
        if all(tensor.data is not None for tensor in inputs) and not graph.macs(node):
            yield f"{where} computes a constant"
        if isinstance(operator, ops.IntTransposeConv2d):
            yield f"{where} is a transposed convolution"
        if isinstance(operator, ops.IntLayer | ops.IntMatMul | ops.Rescale):
            yield from (f"{where} reads uint8" for tensor in inputs if tensor.dtype == UINT8)
        if isinstance(operator, ops.IntMatMul) and operator != ops.IntMatMul():
            yield f"{where} has a zero point"
        if isinstance(operator, ops.Transpose | ops.Recenter):
            if kinds.get(node.inputs[0]) is type(operator):
                yield f"{where} follows another {operator.kind}"
