"""The graph that takes a batch of tokens from their embeddings to the logits.

It attends to a window of the positions just before the batch, and to the batch itself. The window
has a fixed length, so one graph serves every position: the mask hides what lies before the text.

    position:    -2  -1 | 0   1   2 | 3   4
                 masked |   cache   | batch
                 `------ window ----'
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from systolith_model import operators as op
from systolith_model.builder import GraphBuilder
from systolith_model.errors import require
from systolith_model.graph import Array, Graph, Operator, Shape
from systolith_model.language.model import EMBEDDING, LanguageModel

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
        self._size = model.dimensions
        self._builder = GraphBuilder(model.name)
        self._cached: list[str] = []

    def build(self) -> Decoder:
        size, (rows, window, every_row) = self._size, self._batch
        x = self._builder.input("embeddings", (rows, size.width), np.float32)
        for half in ("first", "second"):
            self._builder.input(f"rotation.{half}", (rows, 1, 2, size.head_width // 2), np.float32)
        self._builder.input("mask", (rows, window + rows), np.float32)
        for layer in range(size.layers):
            name = f"blk.{layer}"
            attended = self._attention(name, self._normalized(f"{name}.attn_norm", x))
            x = self._binary(f"{name}.attn_sum", "add", x, attended)
            fed = self._feed_forward(name, self._normalized(f"{name}.ffn_norm", x))
            x = self._binary(f"{name}.ffn_sum", "add", x, fed)
        if rows > 1 and not every_row:
            x = self._slice("last_token", x, 0, rows - 1)
        logits = self._linear("output", self._normalized("output_norm", x))
        return Decoder(self._model, self._batch, self._builder.finish([logits, *self._cached]))

    def _attention(self, name: str, x: str) -> str:
        rows, size = self._batch.rows, self._size
        queries, keys, values = (self._heads(f"{name}.attn_{kind}", x) for kind in "qkv")
        if self._model.architecture == "qwen3":
            queries = self._normalized(f"{name}.attn_q_norm", queries)
            keys = self._normalized(f"{name}.attn_k_norm", keys)
        queries = self._rotated(f"{name}.queries", queries)
        keys = self._rotated(f"{name}.keys", keys)
        mixed = self._attend(name, queries, keys, values)
        mixed = self._transposed(self._reshaped(mixed, (size.heads, rows, -1)), (1, 0, 2))
        return self._linear(f"{name}.attn_output", self._reshaped(mixed, (rows, -1)))

    def _attend(self, name: str, queries: str, keys: str, values: str) -> str:
        """From three tensors [tokens, heads, width] to one that is `_grouped`."""
        keys = self._transposed(self._with_past(keys), (1, 2, 0))
        values = self._transposed(self._with_past(values), (1, 0, 2))
        scores = self._builder.add(f"{name}.scores", op.MatMul(), self._grouped(queries), keys)
        shares = self._shares(name, scores, self._size.head_width**-0.5)
        return self._builder.add(f"{name}.mix", op.MatMul(), shares, values)

    def _grouped(self, queries: str) -> str:
        """[tokens, heads, n] as one matrix for each key-value head, with a row for each of its
        query heads and each token."""
        shape = self._size.key_value_heads, -1, self._shape(queries)[-1]
        return self._reshaped(self._transposed(queries, (1, 0, 2)), shape)

    def _shares(self, name: str, scores: str, beta: float) -> str:
        by_head = self._reshaped(scores, (self._size.heads, self._batch.rows, -1))
        masked = self._binary(f"{name}.masked", "add", by_head, "mask")
        shares = self._builder.add(f"{name}.softmax", op.Softmax(beta=beta), masked)
        return self._reshaped(shares, self._shape(scores))

    def _with_past(self, x: str) -> str:
        self._cached.append(x)
        if not self._batch.window:
            return x
        new = self._builder.tensor(x)
        window = self._builder.input(past(x), (self._batch.window, *new.shape[1:]), new.dtype)
        return self._builder.add(f"{x}.all", op.Concat(0), window, x)

    def _rotated(self, name: str, x: str) -> str:
        """Each half of a head adds to both halves of the result."""
        halves = self._reshaped(x, (*self._shape(x)[:2], 2, -1))
        terms = []
        for index, half in enumerate(("first", "second")):
            part = self._slice(f"{name}.{half}", halves, 2, index)
            terms.append(self._binary(f"{part}.turned", "mul", part, f"rotation.{half}"))
        return self._reshaped(self._binary(name, "add", *terms), self._shape(x))

    def _feed_forward(self, name: str, x: str) -> str:
        gate = self._linear(f"{name}.ffn_gate", x)
        gate = self._builder.add(f"{name}.ffn_silu", op.Activation("silu"), gate)
        gated = self._binary(f"{name}.ffn_gated", "mul", gate, self._linear(f"{name}.ffn_up", x))
        return self._linear(f"{name}.ffn_down", gated)

    def _normalized(self, name: str, x: str) -> str:
        axes = (len(self._shape(x)) - 1,)
        x = self._builder.add(name, op.Normalize(axes, self._size.epsilon, centered=False), x)
        gains = self._model.tensors[f"{name}.weight"].real()
        return self._builder.add(f"{name}.gain", op.Affine(gains, np.zeros_like(gains)), x)

    def _heads(self, name: str, x: str) -> str:
        return self._reshaped(self._linear(name, x), (self._batch.rows, -1, self._size.head_width))

    def _linear(self, name: str, x: str) -> str:
        return self._builder.add(name, self._layers[name], x)

    def _binary(self, name: str, function: str, *operands: str) -> str:
        return self._builder.add(name, op.Elementwise(function), *operands)

    def _slice(self, name: str, x: str, axis: int, index: int) -> str:
        return self._builder.add(name, op.Slice.along(self._shape(x), axis, index, index + 1), x)

    def _reshaped(self, x: str, shape: Shape) -> str:
        shape = np.broadcast_to(0, self._shape(x)).reshape(shape).shape
        return self._builder.add(self._builder.fresh(f"{x}.reshape"), op.Reshape(shape), x)

    def _transposed(self, x: str, axes: Shape) -> str:
        return self._builder.add(self._builder.fresh(f"{x}.transpose"), op.Transpose(axes), x)

    def _shape(self, x: str) -> Shape:
        return self._builder.tensor(x).shape
