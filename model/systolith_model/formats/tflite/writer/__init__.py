"""Writes an integer graph as a model that tflite-micro runs with the same results."""

from systolith_model import operators as ops
from systolith_model.errors import InputError, require
from systolith_model.files.flatbuffer_writer import to_binary
from systolith_model.formats.tflite import schema
from systolith_model.formats.tflite.document import Document
from systolith_model.formats.tflite.writer import float_operators, integer_operators, layout
from systolith_model.formats.tflite.writer.node import NO_OPERATOR, NodeWriter
from systolith_model.graph import Graph

_WRITERS = layout.WRITERS | float_operators.WRITERS | integer_operators.WRITERS
_SAME_QUANTIZATION = (ops.Concat, ops.Pad, ops.MaxPool, ops.AveragePool, ops.Clamp)
"""TFLite wants these operators' inputs to be quantized as their outputs are."""
_MOST_AXES = {
    **dict.fromkeys(
        (ops.Slice, ops.IntPRelu, ops.Elementwise, ops.Affine, ops.BatchNorm, ops.Reduce), 4
    ),
    ops.Transpose: 5,
    ops.Pad: 5,
    ops.Concat: 6,
}


def encode(graph: Graph) -> bytes:
    """Raises one `InputError` that lists every node that TFLite cannot express."""
    graph = graph.with_explicit_state()
    document, indices = Document(), dict[str, int]()
    failures: dict[tuple[str, str], list[str]] = {}

    def index_of(name: str) -> int:
        tensor = graph.tensors[name]
        if name not in indices and tensor.data is not None:
            indices[name] = document.constant(tensor.data, tensor.quantization)
        elif name not in indices:
            indices[name] = document.tensor(tensor.shape, tensor.dtype, tensor.quantization, name)
        return indices[name]

    inputs = [index_of(name) for name in graph.inputs]
    for node in graph.nodes:
        try:
            require(type(node.operator) in _WRITERS, NO_OPERATOR)
            operands = [graph.tensors[name] for name in node.inputs]
            rank = max(len(tensor.shape) for tensor in operands)
            limit = _MOST_AXES.get(type(node.operator), rank)
            require(rank <= limit, f"it has {rank} axes, and tflite-micro takes {limit}")
            sources, target = [index_of(name) for name in node.inputs], index_of(node.output)
            writing = NodeWriter(document, sources, target, operands, graph.tensors[node.output])
            if isinstance(node.operator, _SAME_QUANTIZATION):
                writing = writing.relabelled()
            _WRITERS[type(node.operator)](node.operator, writing)
        except InputError as error:
            failures.setdefault((node.operator.kind, error.cause), []).append(node.name)
    causes = (
        f"node {first!r} ({kind}){f' and {len(more)} more' if more else ''}: {cause}"
        for (kind, cause), (first, *more) in failures.items()
    )
    require(not failures, "the graph cannot be written as TFLite: " + "; ".join(causes))
    model = document.finish(inputs, [index_of(name) for name in graph.outputs])
    return to_binary(schema.MODEL, model, schema.IDENTIFIER)
