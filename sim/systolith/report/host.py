"""The host's work, which no count of cycles includes."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from systolith.report.schema import Host, Layer
from systolith.report.text import compact, count
from systolith_model.graph import Graph


def host_work(graph: Graph, layers: Sequence[Layer]) -> Host:
    producers = {node.output: node for node in graph.nodes}

    def moved(layer: Layer) -> int:
        node = producers.get(layer["output"])
        if node is None:  # It is no node of the graph, but packs an int8 operand for the array.
            return prod(layer["input_shape"]) + prod(layer["output_shape"])
        tensors = [graph.tensors[name] for name in {*node.inputs, node.output}]
        weights = getattr(getattr(node.operator, "weights", None), "nbytes", 0)
        return int(weights + sum(prod(x.shape) * x.dtype.itemsize for x in tensors))

    steps = [layer for layer in layers if layer["placement"] == "host"]
    return Host(
        steps=len(steps),
        macs=sum(layer["macs"] for layer in steps),
        bytes=sum(map(moved, steps)),
    )


def is_language_model(report: Mapping[str, Any]) -> bool:
    return "generation" in report or "perplexity" in report.get("accuracy", {})


def left_out(
    starts: int, steps: int, macs: int, bytes: int | None, all_macs: int, language: bool = False
) -> str:
    """What a time or a rate does not count, to follow "leaves out". A stored report may have no
    count of the bytes."""
    starting = f"the host's time for {count(starts, 'start')} of the accelerator"
    if language:
        return f"{starting}, for looking up the embeddings, and for its work on the logits"
    if not steps:
        return f"{starting} (there are no host steps)"
    share = f" ({macs / all_macs:.1%} of all)" if 0 < macs <= all_macs else ""
    moved = "" if bytes is None else f" and {compact(bytes)} bytes"
    return f"{starting}, and {count(steps, 'host step')} with {compact(macs)} MACs{share}{moved}"
