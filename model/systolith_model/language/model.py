"""A language model as its readers give it, with the tensors under GGUF's names."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from systolith_model.errors import require
from systolith_model.graph import Shape
from systolith_model.language.chat import ChatTemplate
from systolith_model.language.stored import Stored
from systolith_model.language.tokenizer import Tokenizer

ARCHITECTURES = ("llama", "qwen2", "qwen3")
EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"


def check_architecture(name: object) -> None:
    require(
        name in ARCHITECTURES,
        f"the architecture {name!r} is not supported; those that are: {', '.join(ARCHITECTURES)}",
    )


@dataclass(frozen=True)
class Dimensions:
    layers: int
    width: int
    feed_forward_width: int
    heads: int
    key_value_heads: int
    head_width: int
    context: int
    epsilon: float
    rope_base: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            kinds = (int, float) if name in ("epsilon", "rope_base") else (int,)
            require(
                type(value) in kinds and 0 < value < math.inf,
                f"its {name.replace('_', ' ')} must be a positive number, not {value!r:.40}",
            )
        require(
            self.heads % self.key_value_heads == 0,
            f"its {self.heads} heads cannot share {self.key_value_heads} key-value heads",
        )
        require(self.head_width % 2 == 0, f"a head of {self.head_width} cannot rotate in pairs")


@dataclass(frozen=True)
class LanguageModel:
    """The rotary embedding pairs element i of a head with element i + half."""

    name: str
    architecture: str
    dimensions: Dimensions
    tensors: Mapping[str, Stored]
    """Without an `OUTPUT`, the embedding is the output layer too."""
    tokenizer: Tokenizer
    chat_template: ChatTemplate | None
    default_bits: int = 8
    """For the matrices that the array cannot use as they are."""
    samples: Mapping[int, int] = field(default_factory=dict)
    """If only some of its blocks are left: for each of those, how many it stands for."""

    def __post_init__(self) -> None:
        require(EMBEDDING in self.tensors, f"it has no tensor {EMBEDDING!r}")
        require(
            self.samples or self.dimensions.layers <= len(self.tensors),
            f"its {len(self.tensors)} tensors are too few for {self.dimensions.layers:,} layers",
        )
        shapes = self._shapes()
        for name, tensor in self.tensors.items():
            require(name in shapes, f"its tensor {name!r} belongs to an unsupported feature")
            require(
                tensor.shape == shapes[name],
                f"its tensor {name!r} has shape {tensor.shape}; it must be {shapes[name]}",
            )
        for name in shapes:
            optional = name == OUTPUT or name.endswith(".bias")
            require(optional or name in self.tensors, f"it has no tensor {name!r}")

    @property
    def vocabulary(self) -> int:
        return self.tensors[EMBEDDING].shape[0]

    @property
    def blocks(self) -> Sequence[int]:
        return sorted(self.samples) or range(self.dimensions.layers)

    def copies(self, name: str) -> int:
        """How many like it a tensor or a layer stands for."""
        return self.samples.get(_block_of(name), 1)

    def sampled(self) -> "LanguageModel":
        """With its first and last block, and of the others one for each mix of types."""
        mixes: dict[int, list[object]] = {number: [] for number in (-1, *self.blocks)}
        for name, tensor in sorted(self.tensors.items()):
            mixes[_block_of(name)].append((name.split(".")[2:], tensor.type))
        inner = self.blocks[1:-1]
        samples = Counter({self.blocks[0]: 1, self.blocks[-1]: 1})
        samples.update(next(first for first in inner if mixes[first] == mixes[n]) for n in inner)
        kept = {name: x for name, x in self.tensors.items() if _block_of(name) in (-1, *samples)}
        return replace(self, tensors=kept, samples=dict(samples))

    def _shapes(self) -> dict[str, Shape]:
        size = self.dimensions
        queries, keys = size.heads * size.head_width, size.key_value_heads * size.head_width
        block: dict[str, Shape] = {
            "attn_q": (queries, size.width),
            "attn_k": (keys, size.width),
            "attn_v": (keys, size.width),
            "attn_output": (size.width, queries),
            "ffn_gate": (size.feed_forward_width, size.width),
            "ffn_up": (size.feed_forward_width, size.width),
            "ffn_down": (size.width, size.feed_forward_width),
            "attn_norm": (size.width,),
            "ffn_norm": (size.width,),
        }
        if self.architecture == "qwen3":
            block |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (size.head_width,))
        layers = {f"blk.{n}.{name}": block[name] for n in self.blocks for name in block}
        layers |= {"output_norm": (size.width,), "output": (self.vocabulary, size.width)}
        return {
            EMBEDDING: layers["output"],
            **{f"{name}.weight": shape for name, shape in layers.items()},
            **{f"{name}.bias": shape[:1] for name, shape in layers.items() if len(shape) == 2},
        }


def _block_of(name: str) -> int:
    """-1 for what belongs to no block."""
    found = re.match(r"blk\.([0-9]+)\.", name)
    return int(found[1]) if found else -1
