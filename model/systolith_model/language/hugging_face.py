"""Reads a folder as `transformers` saves it: config.json, tokenizer.json and safetensors."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import safetensors
import tokenizers

from systolith_model.errors import InputError, blame, require
from systolith_model.files import read_bytes, refuse_pointer
from systolith_model.files.hub import only
from systolith_model.files.text import decode, parse
from systolith_model.language.chat import ChatTemplate
from systolith_model.language.model import OUTPUT, Dimensions, LanguageModel, check_architecture
from systolith_model.language.stored import Stored, Type

_NEEDED = re.compile(
    r"(|generation_|tokenizer_)config\.json|tokenizer\.json|chat_template\.jinja"
    r"|model(-\d+-of-\d+)?\.safetensors"
)
_TYPES = {"F32": Type.F32, "F16": Type.F16, "BF16": Type.BF16}


def needed_files(files: Sequence[str]) -> Sequence[str]:
    """Of a repository, which holds such a folder or else one GGUF file."""
    needed = [name for name in files if _NEEDED.fullmatch(name)]
    if "config.json" in needed and any(name.endswith(".safetensors") for name in needed):
        return needed
    return only(files, ".gguf")


def read(folder: Path, name: str) -> LanguageModel:
    require((folder / "config.json").exists(), "it is a folder without a config.json")
    config = _settings(folder / "config.json")
    check_architecture(architecture := config.get("model_type"))
    dimensions = _dimensions(config)
    tensors = dict(_tensors(folder))
    if config.get("tie_word_embeddings"):
        tensors.pop(OUTPUT, None)
    else:
        require(OUTPUT in tensors, "it has no lm_head.weight, and does not tie the embeddings")
    settings = _settings(folder / "tokenizer_config.json")
    first, last = (_text(settings.get(f"{role}_token")) for role in ("bos", "eos"))
    stops = [x.get("eos_token_id") for x in (config, _settings(folder / "generation_config.json"))]
    tokenizer = _Tokenizer(folder / "tokenizer.json", last, stops)
    source = _template(folder, settings.get("chat_template"))
    template = None if source is None else ChatTemplate(source, first, last)
    return LanguageModel(name, str(architecture), dimensions, tensors, tokenizer, template, 4)


class _Tokenizer:
    def __init__(self, path: Path, last: str, stops: Sequence[Any]) -> None:
        text = decode(read_bytes(path))
        try:
            self._model = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"it is not a tokenizer ({error})", file=str(path)) from None
        self._model.no_truncation()
        self._model.no_padding()
        listed = [token for x in stops for token in (x if isinstance(x, list) else [x])]
        self.stops = {
            token for token in (*listed, self._model.token_to_id(last)) if type(token) is int
        }

    def encode(self, text: str) -> list[int]:
        encoding = self._model.encode(text)
        tokens: list[int] = encoding.ids
        doubled = len(tokens) > 1 and encoding.special_tokens_mask[0] and tokens[0] == tokens[1]
        return tokens[1:] if doubled else tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._model.decode(list(tokens)))


def _settings(path: Path) -> dict[str, Any]:
    """Without the keys that are null, and empty without the file."""
    if not path.exists():
        return {}
    with blame(file=str(path)):
        document = parse(decode(read_bytes(path)))
        require(isinstance(document, dict), "it is not a JSON object")
    return {key: value for key, value in document.items() if value is not None}


def _text(token: object) -> str:
    return str((token.get("content") if isinstance(token, dict) else token) or "")


def _template(folder: Path, setting: object) -> str | None:
    if (file := folder / "chat_template.jinja").exists():
        return decode(read_bytes(file))
    if isinstance(setting, list):
        named = (x for x in setting if isinstance(x, dict) and x.get("name") == "default")
        setting = next(named, {}).get("template")
    return setting if isinstance(setting, str) else None


def _dimensions(config: dict[str, Any]) -> Dimensions:
    def needed(key: str) -> Any:
        require(key in config, f"its config.json does not give {key}")
        return config[key]

    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    require(isinstance(rope, dict), "its rope settings are not a JSON object")
    scaling = rope.get("rope_type", rope.get("type", "default"))
    activation = config.get("hidden_act", "silu")
    unsupported = {
        f"rope scaling ({scaling})": scaling != "default",
        "a partial rotary embedding": (config | rope).get("partial_rotary_factor", 1) != 1,
        "sliding-window attention": config.get("use_sliding_window"),
        "a quantized folder": "quantization_config" in config,
        f"the activation {activation!r}": activation not in ("silu", "swish"),
    }
    for feature, used in unsupported.items():
        require(not used, f"{feature} is not supported")
    width, heads = needed("hidden_size"), needed("num_attention_heads")
    require(
        type(width) is type(heads) is int and heads > 0,
        "its hidden_size and num_attention_heads must be positive numbers",
    )
    return Dimensions(
        layers=needed("num_hidden_layers"),
        width=width,
        feed_forward_width=needed("intermediate_size"),
        heads=heads,
        key_value_heads=config.get("num_key_value_heads", heads),
        head_width=config.get("head_dim", width // heads),
        context=needed("max_position_embeddings"),
        epsilon=config.get("rms_norm_eps", 1e-6),
        rope_base=(config | rope).get("rope_theta", 10_000.0),
    )


def _tensors(folder: Path) -> Iterator[tuple[str, Stored]]:
    paths = sorted(path for path in folder.glob("*.safetensors") if _NEEDED.fullmatch(path.name))
    require(paths, "it has no model.safetensors; a pickled pytorch_model.bin is never loaded")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 1)
    for path in paths:
        with blame(file=str(path)):
            for name, tensor in _safetensors(path):
                layer = re.search(r"(?<=\.)\d+(?=\.)", name)
                first = name.replace(f".{layer[0]}.", ".0.", 1) if layer else name
                if known := names.get_name(first, try_suffixes=(".weight", ".bias")):
                    name = known.replace(".0.", f".{layer[0]}.", 1) if layer else known
                yield name, tensor


def _safetensors(path: Path) -> Iterator[tuple[str, Stored]]:
    try:
        require(path.is_file(), "it is not a regular file")
        with path.open("rb") as start:
            refuse_pointer(start.read(200))
        with safetensors.safe_open(path, "np") as file:
            for name in file.keys():
                if name.endswith("rotary_emb.inv_freq"):
                    continue  # Old checkpoints keep it, but it follows from the configuration.
                kind = file.get_slice(name).get_dtype()
                require(kind in _TYPES, f"its tensor {name!r} has the unsupported type {kind}")
                values = file.get_tensor(name)
                if values.dtype == ml_dtypes.bfloat16:  # GGUF keeps that as bytes.
                    values = values.reshape(values.shape or 1).view("u1")
                yield name, Stored(name, _TYPES[kind], values)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise InputError(f"it is damaged or cut short ({str(error)[:100]})") from None
