"""What the inputs of each fully connected layer are like, which tells how to round its weights."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import InputError
from systolith_model.execute import trace
from systolith_model.graph import Array, Graph
from systolith_model.quantize.samples import Samples, graph_macs

_ROWS = 512
_MOST_MACS = 1e10
_MOST_RUNS = 64
_DEEPEST = 4096


class Moments:
    """The mean product of each pair of a layer's inputs."""

    def __init__(self, depth: int) -> None:
        self.rows, self._products = 0, np.zeros((depth, depth), np.float32)

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, values.shape[-1])
        if np.abs(rows).max() < 1e15:
            self.rows += len(rows)
            self._products += rows.T @ rows

    def damped(self, damping: float) -> Array:
        """With a mean power of 1, and then `damping` in every direction, or more for few rows."""
        depth = len(self._products)
        result = self._products / np.float32(np.trace(self._products, dtype=float) / depth or 1)
        result[np.diag_indices(depth)] += damping * (1 + depth / self.rows)
        return result


def fingerprint(weights: Array) -> Hashable:
    """The same for the steps of a recurrence, which share their weights."""
    matrix = np.ascontiguousarray(weights.reshape(len(weights), -1))
    return hashlib.sha1(matrix.data, usedforsecurity=False).digest(), matrix.shape


def measure_moments(graph: Graph, runs: Iterable[Samples]) -> dict[Hashable, Moments]:
    """By the fingerprint of the weights."""
    found: dict[Hashable, Moments] = {}
    readers = defaultdict(list)
    for node in graph.nodes:
        if isinstance(layer := node.operator, ops.FullyConnected):
            if (depth := layer.weights.shape[1]) <= _DEEPEST:
                key = fingerprint(layer.weights)
                readers[node.inputs[0]].append(found.setdefault(key, Moments(depth)))
    for inputs in runs if readers else ():
        # Made-up integers can be out of range as indices, and then tell nothing more.
        with suppress(InputError):
            for name, value in trace(graph, inputs):
                for moments in readers.get(name, ()):
                    moments.add(value)
    return {key: moments for key, moments in found.items() if moments.rows}


def random_runs(graph: Graph, seed: int) -> Iterator[Samples]:
    """Normal floats, any row of a table for the indices into it, and ones for other integers.

    Most of a layer's covariance comes from the weights before it, and so shows on these too.
    """
    generator = np.random.default_rng(abs(seed))
    tables = _table_sizes(graph)
    layers = (x for x in graph.nodes if isinstance(x.operator, ops.FullyConnected))
    rows = max((math.prod(graph.tensors[x.output].shape[:-1]) for x in layers), default=1)
    for _ in range(math.ceil(min(_ROWS / rows, _MOST_MACS / (graph_macs(graph) + 1), _MOST_RUNS))):
        inputs = {}
        values: Array
        for name in graph.inputs:
            tensor = graph.tensors[name]
            if tensor.dtype.kind == "f":
                values = generator.standard_normal(tensor.shape)
            elif name in tables:
                values = generator.integers(tables[name], size=tensor.shape)
            else:
                values = np.ones(tensor.shape)
            inputs[name] = np.asarray(values).astype(tensor.dtype)
        yield inputs


def _table_sizes(graph: Graph) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for node in reversed(graph.nodes):
        if isinstance(node.operator, ops.Gather):
            sizes[node.inputs[1]] = graph.tensors[node.inputs[0]].shape[node.operator.axis]
        elif isinstance(node.operator, ops.Reshape | ops.Cast) and node.output in sizes:
            sizes[node.inputs[0]] = sizes[node.output]
    return sizes
