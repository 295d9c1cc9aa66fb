"""Reads a GGUF file, as llama.cpp writes it."""

import stat
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import DTypeLike

from systolith_model.errors import InputError, require
from systolith_model.files import refuse_pointer
from systolith_model.graph import Array
from systolith_model.language import GGUF_MAGIC
from systolith_model.language.chat import ChatTemplate
from systolith_model.language.model import Dimensions, LanguageModel, check_architecture
from systolith_model.language.stored import Stored
from systolith_model.language.vocabulary import Vocabulary

_MOST_HEADER_VALUES = 4_000_000
"""The largest vocabularies, with their merges, take under half of this."""
_UNSUPPORTED = {
    "rope.scaling.type": ("rope scaling", "none"),
    "rope.scaling.factor": ("rope scaling", 1),
    "rope.scaling.attn_factor": ("rope scaling", 1),
    "rope.scale_linear": ("rope scaling", 1),
    "expert_count": ("a mixture of experts", 0),
    "attention.sliding_window": ("sliding-window attention", 0),
    "attention.causal": ("attention that is not causal", True),
    "attention.scale": ("a scale for the attention", 0),
    "attention.max_alibi_bias": ("ALiBi", 0),
}
"""By key: the feature, and the value that leaves it off."""


class _Reader(gguf.GGUFReader):
    """The package reads on past the end of a file, for as long as a damaged count says."""

    _values = 0

    def _get(
        self, offset: int, dtype: DTypeLike, count: int = 1, override_order: Any = None
    ) -> Array:
        self._values += 1
        require(self._values < _MOST_HEADER_VALUES, "it is damaged: its header does not end")
        require(self.byte_order == "I", "it is big-endian, which is not supported")
        end = offset + int(count) * np.dtype(dtype).itemsize
        if end > len(self.data):
            raise InputError(
                f"the file is cut short: it has {len(self.data):,} bytes of at least {end:,}"
            )
        return np.frombuffer(self.data, dtype, int(count), offset)


def read(path: Path) -> LanguageModel:
    fields, tensors = _contents(path)
    require(
        fields.get("split.count", 0) in (0, 1),
        "it is one part of a model; join the parts with `llama-gguf-split --merge`",
    )
    check_architecture(architecture := fields.get("general.architecture"))
    own = {key.removeprefix(f"{architecture}."): value for key, value in fields.items()}
    for key, (feature, off) in _UNSUPPORTED.items():
        value = own.get(key, off)
        unscaled = feature == "rope scaling" and (
            value == 0 or own.get("rope.scaling.type") == "none"
        )
        require(
            value == off or unscaled,
            f"{feature} is not supported ({architecture}.{key} is {value!r:.40})",
        )
    require(
        not any(name.startswith("rope_") for name in tensors),
        "rope scaling is not supported (the file has a tensor of frequency factors)",
    )
    dimensions = _dimensions(own)
    vocabulary = Vocabulary(fields)
    template = fields.get("tokenizer.chat_template")
    model = LanguageModel(
        path.stem,
        str(architecture),
        dimensions,
        tensors,
        vocabulary,
        ChatTemplate(template, *vocabulary.ends) if isinstance(template, str) else None,
    )
    return _with_halves_paired(model) if architecture == "llama" else model


def _contents(path: Path) -> tuple[dict[str, Any], dict[str, Stored]]:
    try:
        require(stat.S_ISREG(path.stat().st_mode), "it is not a regular file")
        with path.open("rb") as file:
            start = file.read(200)
        require(start, "the file is empty")
        refuse_pointer(start)
        require(
            start.startswith(GGUF_MAGIC),
            "it is not a GGUF file; give one, a Hugging Face folder, or an hf:// name",
        )
        reader = _Reader(path)
        fields = {key: field.contents() for key, field in reader.fields.items()}
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    except (ValueError, KeyError, IndexError, OverflowError, RecursionError) as error:
        raise InputError(f"it is damaged, or newer than the gguf package ({error})") from None
    return fields, {x.name: Stored(x.name, x.tensor_type, x.data) for x in reader.tensors}


def _dimensions(fields: dict[str, Any]) -> Dimensions:
    def needed(key: str) -> Any:
        require(key in fields, f"it does not give its {key}")
        return fields[key]

    width, heads = needed("embedding_length"), needed("attention.head_count")
    require(
        type(width) is type(heads) is int and heads > 0,
        "its width and its count of heads must be positive numbers",
    )
    head_width = fields.get("attention.key_length", width // heads)
    for key in ("attention.value_length", "rope.dimension_count"):
        require(
            fields.get(key, head_width) == head_width,
            f"its {key} differs from the width of its keys, {head_width}, which is not supported",
        )
    return Dimensions(
        layers=needed("block_count"),
        width=width,
        feed_forward_width=needed("feed_forward_length"),
        heads=heads,
        key_value_heads=fields.get("attention.head_count_kv", heads),
        head_width=head_width,
        context=needed("context_length"),
        epsilon=needed("attention.layer_norm_rms_epsilon"),
        rope_base=fields.get("rope.freq_base", 10_000.0),
    )


def _with_halves_paired(model: LanguageModel) -> LanguageModel:
    """GGUF's llama rotates neighbours. Reordering queries and keys alike keeps their products."""
    tensors = dict(model.tensors)
    for name, tensor in tensors.items():
        if name.split(".")[-2] in ("attn_q", "attn_k"):
            pairs = np.arange(tensor.shape[0]).reshape(-1, model.dimensions.head_width // 2, 2)
            tensors[name] = tensor.rows(pairs.swapaxes(1, 2).ravel())
    return replace(model, tensors=tensors)
