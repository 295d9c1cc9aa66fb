"""The tensors that `--dump` saves."""

from collections.abc import Mapping
from typing import Any

from systolith.report.build import describe_tensor
from systolith.runs.workload import Workload
from systolith_model import operators
from systolith_model.graph import Array
from systolith_model.operators.checks import BFLOAT16, FLOAT32

_MOVES = (
    operators.Concat,
    operators.Interleave,
    operators.Pad,
    operators.Recenter,
    operators.Reshape,
    operators.ResizeNearest,
    operators.Slice,
    operators.Transpose,
)


def dumped_tensors(workload: Workload, found: Mapping[str, Array]) -> dict[str, Array]:
    """What the backend gave, in the order of the graph, with the names and layout of its file.

    A node that only moves values may have become addressing or padding, so that its output is
    never stored. It is made here from the backend's own values of its inputs.
    """
    values = dict(found)
    for graph in (workload.graph, workload.quantized):
        values |= {name: t.data for name, t in graph.tensors.items() if t.data is not None}
        for node in graph.nodes:
            missing = node.output not in values and isinstance(node.operator, _MOVES)
            if missing and all(name in values for name in node.inputs):
                values[node.output] = node.operator.execute(*(values[x] for x in node.inputs))
    computed = (node.output for node in (*workload.quantized.nodes, *workload.graph.nodes))
    names = [name for name in (*workload.graph.inputs, *computed) if name in values]
    # An .npz file has no bfloat16, and a float32 holds each such value exactly.
    values |= {name: x.astype(FLOAT32) for name, x in values.items() if x.dtype == BFLOAT16}
    labels = workload.source.labels.items()
    return {name: values[name] for name in names} | {
        name: label.view(values[label.tensor]) for name, label in labels if label.tensor in values
    }


def describe_dump(
    workload: Workload, tensors: Mapping[str, Array], keys: Mapping[str, str]
) -> list[dict[str, Any]]:
    """For the report. `keys` are those of the archive."""
    entries = []
    for name, value in tensors.items():
        label = workload.source.labels.get(name)
        stored = label.tensor if label else name
        graph = workload.graph if stored in workload.graph.tensors else workload.quantized
        own = {"name": name, "key": keys[name], "shape": list(value.shape)}
        entries.append(describe_tensor(graph, stored) | own)
    return entries
