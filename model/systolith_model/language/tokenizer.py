"""Text to tokens and back."""

from collections.abc import Sequence
from typing import Protocol

REPLACEMENT = "\ufffd"


class Tokenizer(Protocol):
    stops: set[int]
    """The tokens that end a text."""

    def encode(self, text: str) -> list[int]:
        """The text of a special token becomes that token. If the model wants a token to begin
        with, the result has it once."""

    def decode(self, tokens: Sequence[int]) -> str:
        """Special tokens give no text, and bytes that are not UTF-8 give `REPLACEMENT`."""


class Continuation:
    """The text after a prompt, token by token. A character may take several tokens."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer, self._tokens = tokenizer, list(prompt)
        self._start = len(tokenizer.decode(prompt))
        self.text = ""

    def add(self, token: int, *, last: bool) -> str:
        """What is new, and will not change."""
        self._tokens.append(token)
        whole = self._tokenizer.decode(self._tokens)[self._start :]
        new = (whole if last else whole.rstrip(REPLACEMENT))[len(self.text) :]
        self.text += new
        return new
