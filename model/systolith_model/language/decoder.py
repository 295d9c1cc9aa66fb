"""The graph that takes a batch of tokens from their embeddings to the logits.

It attends to a window of the positions just before the batch, and to the batch itself. The window
has a fixed length, so one graph serves every position: the mask hides what lies before the text.

    position:    -2  -1 | 0   1   2 | 3   4
                 masked |   cache   | batch
                 `------ window ----'
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.errors import require
from systolith_model.graph import Array, Graph, Node, Operator, Shape
from systolith_model.language.model import EMBEDDING, LanguageModel
from systolith_model.passes.rewriting import drop_dead_nodes
from systolith_model.quantize.primitives.emitter import Emitter
from systolith_model.quantize.primitives.expression import Value, apply

HIDDEN = -(2.0**30)
"""Added to a score, it leaves no probability."""


class Batch(NamedTuple):
    rows: int
    """The tokens of one run."""
    window: int
    every_row: bool = False
    """Whether each token has logits, or only the last."""


def past(name: str) -> str:
    """The input that has the window of what `name` has for the batch."""
    return f"{name}.past"


@dataclass(frozen=True)
class Decoder:
    """The graph's first output is the logits. The others are what the cache keeps."""

    model: LanguageModel
    batch: Batch
    graph: Graph

    @property
    def cached(self) -> tuple[str, ...]:
        return self.graph.outputs[1:]

    @property
    def cache_row_bytes(self) -> int:
        return sum(map(self.row_bytes, self.cached))

    def row_bytes(self, name: str) -> int:
        """What one position takes of a cached tensor."""
        tensor = self.graph.tensors[name]
        return math.prod(tensor.shape[1:]) * tensor.dtype.itemsize

    def inputs(self, tokens: Sequence[int], position: int) -> dict[str, Array]:
        """All but the cache's, for tokens of which the first is at `position`."""
        size, (rows, window, _) = self.model.dimensions, self.batch
        assert len(tokens) == rows and position <= window
        require(
            max(tokens) < self.model.vocabulary,
            f"its tokenizer gives token {max(tokens):,}, which has no embedding",
        )
        own = position + np.arange(rows)[:, None]
        seen = np.arange(position - window, position + rows)
        angles = own * size.rope_base ** -(np.arange(0, size.head_width, 2) / size.head_width)
        cosines, sines = np.cos(angles), np.sin(angles)
        values = {
            "embeddings": self.model.tensors[EMBEDDING].rows(np.array(tokens)).real(),
            "rotation.first": np.stack([cosines, sines], 1)[:, None],
            "rotation.second": np.stack([-sines, cosines], 1)[:, None],
            "mask": np.where((seen >= 0) & (seen <= own), 0, HIDDEN),
        }
        return {name: value.astype(np.float32) for name, value in values.items()}


class FloatDecoder:
    """Builds the graph as the model's file defines it. `layers` has its matrices, by name."""

    def __init__(self, model: LanguageModel, layers: Mapping[str, Operator], batch: Batch) -> None:
        self._model, self._layers, self._batch = model, layers, batch
        self._size = size = model.dimensions
        self._emitter = Emitter(GraphBuilder(model.name))
        self._cached: list[str] = []
        self._embeddings = self._input("embeddings", (batch.rows, size.width))
        self._rotations = [
            self._input(f"rotation.{half}", (batch.rows, 1, 2, size.head_width // 2))
            for half in ("first", "second")
        ]
        self._mask = self._input("mask", (batch.rows, batch.window + batch.rows))

    def build(self) -> Decoder:
        x, (rows, _, every_row) = self._embeddings, self._batch
        for name in (f"blk.{layer}" for layer in range(self._size.layers)):
            attended = self._attention(name, self._normalized(f"{name}.attn_norm", x))
            x = self._named(f"{name}.attn_sum", "add", self._kept(x + attended))
            fed = self._feed_forward(name, self._normalized(f"{name}.ffn_norm", x))
            x = self._named(f"{name}.ffn_sum", "add", self._kept(x + fed))
        x = x if every_row or rows == 1 else x.slice(0, rows - 1, rows)
        self._linear("output", self._normalized("output_norm", x))
        graph = drop_dead_nodes(self._emitter.builder.finish(["output", *self._cached]))
        return Decoder(self._model, self._batch, graph)

    def _attention(self, name: str, x: Value) -> Value:
        rows, size = self._batch.rows, self._size

        def heads(kind: str, count: int) -> Value:
            found = self._linear(f"{name}.attn_{kind}", x).reshape(rows, count, size.head_width)
            if kind == "v":
                return found
            if self._model.architecture == "qwen3":
                found = self._normalized(f"{name}.attn_{kind}_norm", found)
            return self._named(f"{name}.attn_{kind}_rope", "rope", self._rotated(found))

        queries = heads("q", size.heads)
        keys, values = (heads(kind, size.key_value_heads) for kind in "kv")
        mixed = self._attend(name, queries, keys, values).reshape(size.heads, rows, size.head_width)
        joined = mixed.transpose(1, 0, 2).reshape(rows, size.heads * size.head_width)
        return self._linear(f"{name}.attn_output", joined)

    def _rotated(self, x: Value) -> Value:
        """Each half of a head adds to both halves of the result."""
        halves, (first, second) = x.reshape(*x.shape[:2], 2, x.shape[2] // 2), self._rotations
        return (halves.slice(2, 0, 1) * first + halves.slice(2, 1, 2) * second).reshape(*x.shape)

    def _feed_forward(self, name: str, x: Value) -> Value:
        gate, up = (self._linear(f"{name}.ffn_{kind}", x) for kind in ("gate", "up"))
        gated = self._named(f"{name}.ffn_silu", "silu", self._silu(gate) * up)
        return self._linear(f"{name}.ffn_down", gated)

    def _normalized(self, name: str, x: Value) -> Value:
        operator = ops.Normalize((x.rank - 1,), self._size.epsilon, centered=False)
        gains = self._model.tensors[f"{name}.weight"].real()
        return self._named(name, operator.kind, self._normalize(x, operator, gains))

    def _linear(self, name: str, x: Value) -> Value:
        return self._named(name, self._layers[name].kind, self._product(x, self._layers[name]))

    def _grouped(self, x: Value) -> Value:
        """[tokens, heads, n] as a matrix for each key-value head, which has the rows of each of
        its query heads in turn."""
        (rows, heads, width), groups = x.shape, self._size.key_value_heads
        return x.transpose(1, 0, 2).reshape(groups, heads // groups * rows, width)

    def _masked(self, scores: Value) -> Value:
        return (scores.reshape(self._size.heads, *self._mask.shape) + self._mask).reshape(
            *scores.shape
        )

    def _with_past(self, name: str, x: Value) -> Value:
        """Has the cache keep `x`, and puts the window before it."""
        x = self._named(name, "cache", x)
        self._cached.append(name)
        if not self._batch.window:
            return x
        window = self._input(past(name), (self._batch.window, *x.shape[1:]), x.dtype)
        return apply(ops.Concat(0), window, x)

    def _input(self, name: str, shape: Shape, dtype: DTypeLike = np.float32) -> Value:
        return self._emitter.read(self._emitter.builder.input(name, shape, dtype))

    def _named(self, name: str, kind: str, x: Value) -> Value:
        """Adds the nodes that `x` still needs. Reports list them under `kind`."""
        return self._emitter.spell(Node(name, ops.Reshape(x.shape), (), name, part_of=kind), x)

    # The arithmetic, all of which the hardware's graph replaces.

    def _attend(self, name: str, queries: Value, keys: Value, values: Value) -> Value:
        """From three tensors [tokens, heads, width] to one that is `_grouped`."""
        keys = self._with_past(f"{name}.keys", keys).transpose(1, 2, 0)
        values = self._with_past(f"{name}.values", values).transpose(1, 0, 2)
        scores = apply(ops.MatMul(), self._grouped(queries), keys)
        shares = apply(ops.Softmax(beta=self._size.head_width**-0.5), self._masked(scores))
        return self._named(f"{name}.attention", "attention", apply(ops.MatMul(), shares, values))

    def _product(self, x: Value, layer: Operator) -> Value:
        return apply(layer, x)

    def _normalize(self, x: Value, operator: ops.Normalize, gains: Array) -> Value:
        return apply(operator, x) * gains

    def _silu(self, x: Value) -> Value:
        return apply(ops.Activation("silu"), x)

    def _kept(self, x: Value) -> Value:
        """The residual stream, as it is stored."""
        return x
