"""The graph that takes a batch of tokens from their embeddings to the logits.

It attends to a window of the positions just before the batch, and to the batch itself. The window
has a fixed length, so one graph serves every position: the mask hides what lies before the text.

    position:    -2  -1 | 0   1   2 | 3   4
                 masked |   cache   | batch
                 `------ window ----'
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.errors import require
from systolith_model.graph import Array, Graph, Node, Operator, Shape
from systolith_model.language.model import EMBEDDING, LanguageModel
from systolith_model.operators.checks import FLOAT32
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
    cached: Mapping[str, int]
    """For each of those, its axis of positions: 0 or -1."""

    def position_bytes(self, name: str) -> int:
        """What one position takes of a cached tensor."""
        tensor = self.graph.tensors[name]
        return math.prod(tensor.shape) // self.batch.rows * tensor.dtype.itemsize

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
        return {name: x.astype(self.graph.tensors[name].dtype) for name, x in values.items()}


class FloatDecoder:
    """Builds the graph as the model's file defines it. `layers` has its matrices, by name."""

    _INPUT_TYPE = FLOAT32

    def __init__(self, model: LanguageModel, layers: Mapping[str, Operator], batch: Batch) -> None:
        self._model, self._layers, self._batch = model, layers, batch
        self._size = size = model.dimensions
        self._emitter = Emitter(GraphBuilder(model.name))
        self._cached: dict[str, int] = {}
        turns = batch.rows, 1, 2, size.head_width // 2
        shapes = {
            "embeddings": (batch.rows, size.width),
            "rotation.first": turns,
            "rotation.second": turns,
            "mask": (batch.rows, batch.window + batch.rows),
        }
        self._embeddings, *self._rotations, self._mask = (
            self._input(name, shape, self._INPUT_TYPE).cast(FLOAT32)
            for name, shape in shapes.items()
        )

    def build(self) -> Decoder:
        x, layers = self._embeddings, self._size.layers
        for layer in self._model.blocks:
            name = f"blk.{layer}"
            seen = asking = self._normalized(f"{name}.attn_norm", x)
            if layer == layers - 1 and self._batch.rows > 1 and not self._batch.every_row:
                # The other tokens only have to complete the cache.
                x = _last(x, 1)
                asking = self._normalized(f"{name}.attn_norm", x, ".last")
            attended = self._attention(name, asking, seen)
            x = self._named(f"{name}.attn_sum", "add", self._kept(x + attended))
            fed = self._feed_forward(name, self._normalized(f"{name}.ffn_norm", x))
            x = self._named(f"{name}.ffn_sum", "add", self._kept(x + fed))
        self._linear("output", self._normalized("output_norm", x))
        graph = drop_dead_nodes(self._emitter.builder.finish(["output", *self._cached]))
        return Decoder(self._model, self._batch, replace(graph, native=True), self._cached)

    def _attention(self, name: str, asking: Value, seen: Value) -> Value:
        rows, size = asking.shape[0], self._size

        def heads(kind: str) -> Value:
            x, count = (asking, size.heads) if kind == "q" else (seen, size.key_value_heads)
            x = self._linear(f"{name}.attn_{kind}", x).reshape(x.shape[0], count, size.head_width)
            if kind != "v" and self._model.architecture == "qwen3":
                x = self._normalized(f"{name}.attn_{kind}_norm", x)
            return x if kind == "v" else self._rotated(f"{name}.attn_{kind}_rope", x)

        mixed = self._attend(name, heads, _last(self._mask, rows))
        mixed = mixed.reshape(size.heads, rows, size.head_width).transpose(1, 0, 2)
        mixed = self._kept(mixed) if rows > 1 else mixed
        return self._linear(
            f"{name}.attn_output", mixed.reshape(rows, size.heads * size.head_width)
        )

    def _rotated(self, name: str, x: Value) -> Value:
        """Each half of a head adds to both halves of the result."""
        halves = x.reshape(*x.shape[:2], 2, x.shape[2] // 2)
        first, second = (_last(rotation, x.shape[0]) for rotation in self._rotations)
        turned = self._kept(halves.slice(2, 0, 1) * first + halves.slice(2, 1, 2) * second)
        return self._named(name, "rope", turned).reshape(*x.shape)

    def _feed_forward(self, name: str, x: Value) -> Value:
        gate = self._silu(f"{name}.ffn_silu", self._linear(f"{name}.ffn_gate", x))
        up = self._linear(f"{name}.ffn_up", x)
        gated = self._named(f"{name}.ffn_gated", "silu", self._gated(gate, up))
        return self._linear(f"{name}.ffn_down", gated)

    def _normalized(self, name: str, x: Value, suffix: str = "") -> Value:
        operator = ops.Normalize((x.rank - 1,), self._size.epsilon, centered=False)
        gains = self._model.tensors[f"{name}.weight"].real()
        return self._normalize(name + suffix, x, operator, gains)

    def _linear(self, name: str, x: Value) -> Value:
        return self._named(name, self._layers[name].kind, self._product(x, self._layers[name]))

    def _grouped(self, x: Value) -> Value:
        """[tokens, heads, n] as [key-value heads, the query heads of each, tokens, n]."""
        (rows, heads, width), groups = x.shape, self._size.key_value_heads
        return x.transpose(1, 0, 2).reshape(groups, heads // groups, rows, width)

    def _with_past(self, name: str, x: Value, axis: int = 0) -> Value:
        """Has the cache keep `x`, and puts the window before it."""
        x = self._named(name, "cache", x)
        self._cached[name] = axis
        if not self._batch.window:
            return x
        shape = list(x.shape)
        shape[axis] = self._batch.window
        return apply(ops.Concat(axis % x.rank), self._input(past(name), tuple(shape), x.dtype), x)

    def _input(self, name: str, shape: Shape, dtype: DTypeLike) -> Value:
        return self._emitter.read(self._emitter.builder.input(name, shape, dtype))

    def _named(self, name: str, kind: str, x: Value) -> Value:
        """Adds the nodes that `x` still needs. Reports list them under `kind`."""
        return self._emitter.spell(Node(name, ops.Reshape(x.shape), (), name, part_of=kind), x)

    # The arithmetic, all of which the hardware's graph replaces.

    def _attend(self, name: str, heads: Callable[[str], Value], mask: Value) -> Value:
        """`heads` adds q, k or v as [tokens, heads, width]. The result is `_grouped`."""
        queries, keys, values = map(heads, "qkv")
        keys = self._grouped(self._with_past(f"{name}.keys", keys)).transpose(0, 1, 3, 2)
        values = self._grouped(self._with_past(f"{name}.values", values))
        scores = apply(ops.MatMul(), self._grouped(queries), keys) + mask
        shares = apply(ops.Softmax(beta=self._size.head_width**-0.5), scores)
        return self._named(f"{name}.attention", "attention", apply(ops.MatMul(), shares, values))

    def _product(self, x: Value, layer: Operator) -> Value:
        return apply(layer, x)

    def _normalize(self, name: str, x: Value, operator: ops.Normalize, gains: Array) -> Value:
        return self._named(name, operator.kind, apply(operator, x) * gains)

    def _silu(self, name: str, x: Value) -> Value:
        return self._named(name, "silu", apply(ops.Activation("silu"), x))

    def _gated(self, gate: Value, up: Value) -> Value:
        return gate * up

    def _kept(self, x: Value) -> Value:
        """As it is stored between layers."""
        return x


def _last(x: Value, rows: int) -> Value:
    return x if x.shape[0] == rows else x.slice(0, x.shape[0] - rows, x.shape[0])
