"""A tiny language model with seeded weights, as a GGUF file."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

from systolith_model.graph import Array

Type = gguf.GGMLQuantizationType

MERGES = ("Ġ t", "h e", "Ġt he", "i n", "Ġ a", "e r", "o n", "r e", "a r", "ar r", "a y")
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}assistant:"
)


def seeded_tensors(
    architecture: str, vocabulary: int, layers: int, width: int, heads: tuple[int, int, int]
) -> dict[str, Array]:
    """`heads` are the counts for queries and for keys, and the width of one."""
    random, (queries, keys) = np.random.default_rng(0), (count * heads[2] for count in heads[:2])
    matrices = {
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
        "ffn_gate": (width + 32, width),
        "ffn_up": (width + 32, width),
        "ffn_down": (width, width + 32),
    }
    gains = {"attn_norm": width, "ffn_norm": width}
    if architecture == "qwen3":
        gains |= {"attn_q_norm": heads[2], "attn_k_norm": heads[2]}
    # Letters have the largest embeddings, and so the largest logits: the model writes legibly.
    spreads = [0.3 if "a" <= chr(ord("!") + token) <= "z" else 0.06 for token in range(vocabulary)]
    tensors = {
        "token_embd.weight": random.normal(0, spreads, (width, vocabulary)).T.copy(),
        "output_norm.weight": random.uniform(-1.5, 1.5, width),
    }
    for layer in range(layers):
        for name, shape in matrices.items():
            tensors[f"blk.{layer}.{name}.weight"] = random.normal(0, shape[1] ** -0.5, shape)
            if architecture == "qwen2" and name in ("attn_q", "attn_k", "attn_v"):
                tensors[f"blk.{layer}.{name}.bias"] = random.normal(0, 0.3, shape[0])
        for name, size in gains.items():
            tensors[f"blk.{layer}.{name}.weight"] = random.uniform(0.5, 1.5, size)
    return {name: values.astype(np.float32) for name, values in tensors.items()}


def language_model(
    architecture: str = "llama",
    kind: Type = Type.Q4_0,
    *,
    layers: int = 2,
    width: int = 64,
    heads: tuple[int, int, int] = (4, 2, 16),
    fields: Mapping[str, object] = {},
    tensors: Mapping[str, Array | None] = {},
) -> bytes:
    """`fields` and `tensors` replace the model's own, and None removes one."""
    texts = [*bytes_to_unicode().values(), *(x.replace(" ", "") for x in MERGES), "<|end|>"]
    own = {
        "block_count": layers,
        "context_length": 512,
        "embedding_length": width,
        "feed_forward_length": width + 32,
        "attention.head_count": heads[0],
        "attention.head_count_kv": heads[1],
        "attention.key_length": heads[2],
        "attention.value_length": heads[2],
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    settings = {
        **{f"{architecture}.{key}": value for key, value in own.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": texts,
        "tokenizer.ggml.token_type": [1] * (len(texts) - 1) + [3],
        "tokenizer.ggml.merges": list(MERGES),
        "tokenizer.ggml.bos_token_id": len(texts) - 1,
        "tokenizer.ggml.eos_token_id": len(texts) - 1,
        "tokenizer.chat_template": TEMPLATE,
        **fields,
    }
    listed = settings["tokenizer.ggml.tokens"]
    vocabulary = len(listed) if isinstance(listed, list) else len(texts)
    seeded = seeded_tensors(architecture, vocabulary, layers, width, heads)
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "model.gguf"), architecture)
        for key, value in settings.items():
            if type(value) is int:
                writer.add_uint32(key, value)
            elif value is not None:
                writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for name, values in {**seeded, **tensors}.items():
            if values is not None:
                stored = Type.F32 if values.ndim == 1 else kind if "blk" in name else Type.Q8_0
                writer.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()
