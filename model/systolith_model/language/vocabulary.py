"""The tokenizer in a GGUF file: byte-level BPE or SentencePiece, as llama.cpp applies them."""

import heapq
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tokenizers
from gguf import TokenType
from gguf.vocab import bytes_to_unicode
from tokenizers.pre_tokenizers import ByteLevel, Split

from systolith_model.errors import InputError, require

_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_LINES = (
    r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA_3 = ("llama3", "llama-v3", "llama-bpe", "falcon3")
_SPLITS = {
    "default": (r"[\p{P}$+<=>^~|]+", _WORDS, r"\p{N}+", "[0-9]{3}"),
    **dict.fromkeys(("gpt-2", "mpt", "olmo"), (_WORDS,)),
    **dict.fromkeys(("smollm", "starcoder", "refact", "command-r"), (r"\p{N}", _WORDS)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "stablelm2"), (_LINES % "",)),
    **dict.fromkeys((*_LLAMA_3, "dbrx", "smaug-bpe"), (_LINES % "{1,3}",)),
}
"""By `tokenizer.ggml.pre`: the patterns that cut a text into words, one after the other."""
_STOPS = ("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|end|>", "</s>")
"""They end a text, whether or not the file says so."""
_SPACE = "\u2581"
_BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


class Vocabulary:
    """A `Tokenizer`."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = {key.removeprefix("tokenizer.ggml."): x for key, x in fields.items()}
        kind, split = self._fields.get("model"), str(self._fields.get("pre") or "default")
        require(kind in ("gpt2", "llama"), f"the tokenizer {kind!r} is not supported")
        self._texts: list[str] = self._list("tokens", str)
        self._ids = {text: token for token, text in enumerate(self._texts)}
        self._types: list[int] = self._for_each_token("token_type", int, int(TokenType.NORMAL))
        self._byte_level = kind == "gpt2"
        self._plain = self._byte_pairs(split) if self._byte_level else self._sentence_pieces()

        first, last = (11, 11) if self._byte_level else (1, 2)
        first, last = self._token("bos", first), self._token("eos", last)
        self.ends = self._texts[first], self._texts[last]
        self._before = [first] * bool(
            self._fields.get("add_bos_token", not self._byte_level or split in _LLAMA_3)
        )
        self._after = [last] * bool(self._fields.get("add_eos_token"))
        named = {self._ids[text] for text in _STOPS if text in self._ids}
        for token in named:
            self._types[token] = TokenType.CONTROL
        self.stops = {last, self._token("eot", last), self._token("eom", last), *named}

        special = (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
        texts = [x for x, kind in zip(self._texts, self._types, strict=True) if kind in special]
        choices = "|".join(map(re.escape, sorted(filter(None, texts), key=len, reverse=True)))
        self._special = re.compile(f"({choices or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        tokens = []
        for index, part in enumerate(self._special.split(text)):
            if part:
                tokens += [self._ids[part]] if index % 2 else self._plain(part)
        return self._before * (tokens[:1] != self._before) + tokens + self._after

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self._bytes, tokens)).decode(errors="replace")

    def _bytes(self, token: int) -> bytes:
        kind = self._types[token] if token < len(self._types) else TokenType.UNUSED
        if kind not in (TokenType.NORMAL, TokenType.USER_DEFINED, TokenType.BYTE):
            return b""
        text = self._texts[token]
        if kind == TokenType.BYTE and re.fullmatch("<0x[0-9A-Fa-f]{2}>", text):
            return bytes.fromhex(text[3:5])
        if kind == TokenType.NORMAL and self._byte_level and _BYTE_OF.keys() >= {*text}:
            return bytes(map(_BYTE_OF.__getitem__, text))
        return text.replace(_SPACE, " ").encode()

    def _byte_pairs(self, split: str) -> Callable[[str], list[int]]:
        require(
            split in _SPLITS,
            f"the pre-tokenizer {split!r} is not supported; those that are: {', '.join(_SPLITS)}",
        )
        pairs = (merge.partition(" ")[::2] for merge in self._list("merges", str))
        merges = [(a, b) for a, b in pairs if self._ids.keys() >= {a, b, a + b}]
        # A byte without a token is left out, but nothing merges across it.
        unknown, unknown_id = "\0unknown", len(self._texts)
        ids = {**self._ids, unknown: unknown_id}
        model = tokenizers.Tokenizer(
            tokenizers.models.BPE(ids, merges, unk_token=unknown, ignore_merges=split in _LLAMA_3)
        )
        splits = [Split(tokenizers.Regex(pattern), "isolated") for pattern in _SPLITS[split]]
        model.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(
            [*splits, ByteLevel(add_prefix_space=False, use_regex=False)]
        )
        return lambda text: [token for token in model.encode(text).ids if token != unknown_id]

    def _sentence_pieces(self) -> Callable[[str], list[int]]:
        scores = dict(zip(self._texts, self._for_each_token("scores", float, 0.0), strict=True))
        prefix = " " * bool(self._fields.get("add_space_prefix", True))

        def tokens_of(piece: str) -> list[int]:
            names = [piece] if piece in scores else [f"<0x{x:02X}>" for x in piece.encode()]
            require(self._ids.keys() >= {*names}, f"its tokenizer has no token for {piece!r}")
            return [self._ids[name] for name in names]

        def encode(text: str) -> list[int]:
            pieces = _merged((prefix + text).replace(" ", _SPACE), scores)
            return [token for piece in pieces for token in tokens_of(piece)]

        return encode

    def _list(self, key: str, kind: type) -> list[Any]:
        values = self._fields.get(key)
        if not isinstance(values, list) or not all(type(x) is kind for x in values):
            raise InputError(f"its tokenizer has no list of {key}")
        return list(values)

    def _for_each_token(self, key: str, kind: type, default: Any) -> list[Any]:
        values = self._list(key, kind) if key in self._fields else [default] * len(self._texts)
        require(len(values) == len(self._texts), f"its tokenizer has not one {key} for each token")
        return values

    def _token(self, role: str, default: int) -> int:
        token = self._fields.get(f"{role}_token_id", default)
        if type(token) is not int or not 0 <= token < len(self._texts):
            raise InputError(f"its tokenizer's {role} token, {token!r:.40}, does not exist")
        return token


def _merged(text: str, scores: Mapping[str, float]) -> Iterator[str]:
    """Joins the neighbours that make the best piece, the leftmost first, until none make one."""
    end_of = {start: start + 1 for start in range(len(text))}
    start_of = {end: start for start, end in end_of.items()}
    queue: list[tuple[float, int, int, int]] = []

    def offer(middle: int) -> None:
        if 0 < middle < len(text):
            start, end = start_of[middle], end_of[middle]
            if (score := scores.get(text[start:end])) is not None:
                heapq.heappush(queue, (-score, start, middle, end))

    for middle in range(len(text)):
        offer(middle)
    while queue:
        _, start, middle, end = heapq.heappop(queue)
        if end_of.get(start) == middle and end_of.get(middle) == end:
            end_of[start], start_of[end] = end_of.pop(middle), start_of.pop(middle)
            offer(start)
            offer(end)
    return (text[start:end] for start, end in end_of.items())
