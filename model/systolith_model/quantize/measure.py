"""Measures what quantization costs: each tensor's error, and a classifier's accuracy."""

import math

import numpy as np

from systolith_model.errors import require
from systolith_model.execute import execute, trace
from systolith_model.graph import Array, Graph, Tensor
from systolith_model.operators import ArgMax, Cast, Dequantize, Interleave, IntLayer, Reshape
from systolith_model.quantize.samples import Samples, chunks, conform

EXACT = 200.0
"""The signal-to-noise ratio, in dB, given to equal tensors, since JSON has no infinity."""


def real_values(tensor: Tensor, values: Array) -> Array:
    if tensor.quantization is None or values.dtype.kind == "f":
        return values
    centered = values.astype(np.float32) - tensor.quantization.zero_point
    return np.asarray(centered * np.float32(tensor.quantization.scale))


def signal_to_noise(expected: Array, actual: Array) -> float:
    """In dB, within `-EXACT..EXACT`."""
    with np.errstate(all="ignore"):
        noise = np.square(np.subtract(expected, actual, dtype=float)).sum()
        ratio = 10 * np.log10(np.square(expected, dtype=float).sum() / noise) if noise else EXACT
    return float(np.clip(np.nan_to_num(ratio, nan=-EXACT), -EXACT, EXACT))


def layer_errors(reference_graph: Graph, integer_graph: Graph, inputs: Samples) -> dict[str, float]:
    """The signal-to-noise ratio in dB of each computed tensor that has a match in the reference.

    Integers without a scale count only as the results of a layer, so an argmax is left out.
    """
    expected = execute(reference_graph, inputs, keep=integer_graph.tensors)
    zero_points = {
        node.output: node.operator.requantize.zero_point if node.operator.requantize else 0
        for node in (*reference_graph.nodes, *integer_graph.nodes)
        if isinstance(node.operator, IntLayer)
    }
    matches: dict[str, tuple[Tensor, Array]] = {}
    for node in reversed(integer_graph.nodes):
        name, operator = node.output, node.operator
        if name in expected:
            matches[name] = reference_graph.tensors[name], expected[name]
        if name not in matches:
            continue
        tensor, values = matches[name]
        if isinstance(operator, Dequantize):
            matches.setdefault(node.inputs[0], (tensor, values))
        elif isinstance(operator, Interleave):
            down, across = operator.factor
            for index, phase in enumerate(node.inputs):
                matches[phase] = (
                    tensor,
                    values[:, index // across :: down, index % across :: across],
                )
    errors = {}
    for name, actual in trace(integer_graph, inputs):
        if name not in matches or matches[name][1].shape != actual.shape:
            continue
        tensor, values = matches[name]
        pair = real_values(tensor, values), real_values(integer_graph.tensors[name], actual)
        if pair[0].dtype.kind == pair[1].dtype.kind == "f":
            errors[name] = signal_to_noise(*pair)
        elif name in zero_points and values.dtype == actual.dtype:
            zero = float(zero_points[name])
            errors[name] = signal_to_noise(values - zero, actual - zero)
    return _errors_of_sums(integer_graph, errors) | errors


def _errors_of_sums(graph: Graph, errors: dict[str, float]) -> dict[str, float]:
    """The sums of a product with run-time scales have the error of the floats that they become."""
    sums = {node.name: node.output for node in graph.nodes if graph.macs(node)}
    ends = (node for node in graph.nodes if node.part_of and node.output in errors)
    owners = {node.name.rpartition("/")[0]: node.output for node in ends}
    return {sums[name]: errors[output] for name, output in owners.items() if name in sums}


def predict(graph: Graph, inputs: Samples) -> Array:
    """The class of each sample along the inputs' first axis, whatever batch the graph takes.

    That is the first output's largest score, or its value if the graph ends in an argmax.
    """
    samples, count = conform(graph, inputs, "data")
    require(graph.inputs, "the graph has no input")
    name, rows = graph.outputs[0], graph.tensors[graph.inputs[0]].shape[0]
    shape = graph.tensors[name].shape
    classes = math.prod(shape) // rows
    require(
        classes * rows == math.prod(shape) and (classes == 1 or classes in shape),
        f"the first output has shape {shape}, which is not one row of scores for each sample",
    )
    chosen = _ends_in_argmax(graph)
    require(
        chosen == (classes == 1),
        f"the first output has shape {shape}; a classifier gives each sample two or more scores, "
        "or one class from an argmax",
    )
    scores = (execute(graph, chunk)[name].reshape(-1, classes) for chunk in chunks(graph, samples))
    labels = [part[:, 0] if chosen else part.argmax(axis=1) for part in scores]
    return np.concatenate(labels)[:count].astype(np.int64)


def top1(graph: Graph, inputs: Samples, labels: Array) -> float:
    """The share of the samples whose predicted class is their label."""
    _, count = conform(graph, inputs, "data")
    require(
        labels.dtype.kind in "iu" and labels.shape in ((count,), (count, 1)),
        f"the labels are {labels.dtype} {labels.shape}; {count} samples need as many integers",
    )
    require(labels.min() >= 0, f"the label {labels.min()} is negative")
    if graph.inputs and not _ends_in_argmax(graph):
        scores = math.prod(graph.tensors[graph.outputs[0]].shape)
        classes = scores // graph.tensors[graph.inputs[0]].shape[0]
        require(
            labels.max() < classes,
            f"the label {labels.max()} is out of range for the graph's {classes} score(s)",
        )
    return float(np.mean(predict(graph, inputs) == labels.ravel()))


def _ends_in_argmax(graph: Graph) -> bool:
    producers = {node.output: node for node in graph.nodes}
    node = producers.get(graph.outputs[0])
    while node and isinstance(node.operator, Reshape | Cast):
        node = producers.get(node.inputs[0])
    return node is not None and isinstance(node.operator, ArgMax)
