"""GGUF files and Hugging Face folders give their own values, or a message that names the cause."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file

from examples.generators.language_model import language_model, seeded_tensors
from systolith_model.errors import InputError
from systolith_model.execute import execute
from systolith_model.language import layers, read_model
from systolith_model.language.decoder import Batch, FloatDecoder
from systolith_model.language.stored import KEPT_BITS, Stored, Type

HUB_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{x}": f"self_attn.{x}_proj" for x in "qkv"},
    **{f"attn_{x}_norm": f"self_attn.{x}_norm" for x in "qk"},
    **{f"ffn_{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")},
}


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "model.gguf").write_bytes(data)
        return read_model(tmp_path / "model.gguf")

    return read


def save_folder(folder, architecture="llama", dtype=np.float32, **changes):
    """The generator's model, as `transformers` would save it, in two parts."""
    tensors = {}
    for name, values in seeded_tensors(architecture, 268, 2, 64, (4, 2, 16)).items():
        if architecture == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            values = values.reshape(-1, 8, 2, 64).swapaxes(1, 2).reshape(-1, 64)
        tensors[".".join(HUB_NAMES.get(x, x) for x in name.split("."))] = values.astype(dtype)
    for part in (0, 1):
        file = folder / f"model-0000{part + 1}-of-00002.safetensors"
        save_file(dict(list(tensors.items())[part::2]), file)
    config = {
        "model_type": architecture,
        "num_hidden_layers": 2,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_scaling": None,
        "tie_word_embeddings": True,
        "eos_token_id": [1, 2],
    }
    (folder / "config.json").write_text(json.dumps(config | changes), encoding="utf-8-sig")
    words = tokenizers.models.WordLevel({"?": 0, "a": 1}, unk_token="?")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))
    return folder


def logits(model):
    decoder = FloatDecoder(model, layers.operators(model, {}), Batch(5, 0, every_row=True)).build()
    return execute(decoder.graph, decoder.inputs([3, 200, 7, 7, 90], 0))["output"]


@pytest.mark.parametrize("kind", KEPT_BITS, ids=lambda kind: kind.name)
def test_blocks_hold_the_values_that_gguf_defines(kind):
    count, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(0)
    blocks = random.integers(0, 256, (3 * 512 // count, size), np.uint8)
    scales = random.normal(0, 0.01, (len(blocks), 1 if kind in (Type.Q4_0, Type.Q8_0) else 2))
    blocks[:, : 2 * scales.shape[1]] = scales.astype("<f2").view(np.uint8)
    stored = Stored("w", kind, blocks.reshape(3, -1))
    weights = stored.blocks(KEPT_BITS[kind])
    weights.check()
    np.testing.assert_allclose(weights.real(), gguf.dequantize(stored.data, kind), 0, 4e-6)


@pytest.mark.parametrize(("bits", "error"), [(4, 1 / 7.9), (8, 1 / 200)])
def test_a_float_matrix_of_any_depth_is_rounded(bits, error):
    values = np.random.default_rng(0).uniform(-1, 1, (5, 40)).astype(np.float32)
    assert np.abs(Stored("w", Type.F32, values).blocks(bits).real() - values).max() < error


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_a_folder_is_the_same_model_as_its_gguf_file(architecture, read, tmp_path):
    embedding = seeded_tensors(architecture, 268, 2, 64, (4, 2, 16))["token_embd.weight"]
    file, folder = read(language_model(architecture, Type.F32)), save_folder(tmp_path, architecture)
    file.tensors["token_embd.weight"] = Stored("", Type.F32, embedding)
    np.testing.assert_allclose(logits(read_model(folder)), logits(file), 0, 1e-4)
    assert read_model(folder).tokenizer.stops == {1, 2}


def test_a_folder_in_bfloat16_gets_4_bits_but_for_its_output(tmp_path):
    exact = logits(read_model(save_folder(tmp_path)))
    model = read_model(save_folder(tmp_path, dtype=ml_dtypes.bfloat16))
    np.testing.assert_allclose(logits(model), exact, 0, 0.1)
    assert layers.conversions(model, layers.choose_widths(model, None)) == [
        "1 BF16 matrix is rounded to 8 bits, with a scale for each 32 weights",
        "14 BF16 matrices are rounded to 4 bits, with a scale for each 32 weights",
    ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architecture": "gemma"}, "architecture 'gemma' is not supported"),
        ({"fields": {"llama.rope.scaling.type": "yarn"}}, "rope scaling"),
        ({"fields": {"llama.rope.scaling.factor": 4.0}}, "rope scaling"),
        ({"tensors": {"rope_freqs.weight": np.ones(8, np.float32)}}, "rope scaling"),
        ({"fields": {"llama.expert_count": 8}}, "mixture of experts"),
        ({"fields": {"llama.rope.dimension_count": 8}}, "rope.dimension_count"),
        ({"fields": {"split.count": 2}}, "one part of a model"),
        ({"fields": {"llama.block_count": None}}, "does not give its block_count"),
        ({"fields": {"llama.block_count": 2**31}}, "too few"),
        ({"fields": {"llama.attention.head_count_kv": 3}}, "cannot share"),
        ({"fields": {"llama.context_length": "long"}}, "context must be a positive number"),
        ({"fields": {"tokenizer.ggml.model": "bert"}}, "tokenizer 'bert'"),
        ({"fields": {"tokenizer.ggml.pre": "other"}}, "pre-tokenizer 'other'"),
        ({"fields": {"tokenizer.ggml.eos_token_id": 9999}}, "eos token"),
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "no tensor 'blk.1.ffn_up.weight'"),
        ({"tensors": {"output_norm.weight": np.ones(3, np.float32)}}, r"must be \(64,\)"),
        ({"tensors": {"blk.0.extra.weight": np.ones(3, np.float32)}}, "unsupported feature"),
        ({"tensors": {"output_norm.weight": np.full(64, np.nan, np.float32)}}, "NaN"),
    ],
)
def test_a_gguf_file_is_refused_with_its_cause(changes, words, read):
    with pytest.raises(InputError, match=words):
        logits(read(language_model(**changes)))


def test_rope_scaling_that_is_off_is_accepted(read):
    off = {"llama.rope.scaling.type": "none", "llama.rope.scaling.factor": 4.0}
    assert (logits(read(language_model(fields=off))) == logits(read(language_model()))).all()


def test_a_file_that_is_cut_short_or_damaged_says_so(read):
    data = language_model()
    for length in (6, 30, 700, 4000, len(data) // 2, len(data) - 40):
        with pytest.raises(InputError, match=r"model\.gguf: the file is cut short"):
            read(data[:length])
    count = data.index(b"tokenizer.ggml.token_type") + 25 + 8
    with pytest.raises(InputError, match="cut short"):
        read(data[:count] + bytes([255] * 7 + [0]) + data[count + 8 :])
    for other, words in ((b"", "empty"), (b"{}", "not a GGUF file")):
        with pytest.raises(InputError, match=words):
            read(other)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gpt2"}, "architecture 'gpt2'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, r"rope scaling \(llama3\)"),
        ({"rope_parameters": {"rope_type": "yarn"}}, r"rope scaling \(yarn\)"),
        ({"quantization_config": {}}, "quantized folder"),
        ({"hidden_act": "gelu"}, "activation 'gelu'"),
        ({"tie_word_embeddings": False}, "no lm_head.weight"),
        ({"hidden_size": None}, "does not give hidden_size"),
    ],
)
def test_a_folder_is_refused_with_its_cause(changes, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read_model(save_folder(tmp_path, **changes))


def test_a_folder_with_a_part_that_is_cut_short_names_it(tmp_path):
    part = save_folder(tmp_path) / "model-00002-of-00002.safetensors"
    part.write_bytes(part.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"00002\.safetensors: it is damaged or cut short"):
        read_model(tmp_path)
