"""The errors for bad input and for a missing tool."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A file, node or option that cannot be used. Its text is the whole message to the user."""

    def __init__(self, cause: str, *, file: str | None = None, node: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.file = file
        self.node = node

    def __str__(self) -> str:
        node = None if self.node is None else f"node {self.node!r}"
        return ": ".join(part for part in (self.file, node, self.cause) if part)


class ToolError(Exception):
    """A simulator, compiler or other tool is missing or failed."""


@contextmanager
def blame(*, file: str | None = None, node: str | None = None) -> Iterator[None]:
    """Adds the file and the node to an `InputError` that does not name its own."""
    try:
        yield
    except InputError as error:
        error.file = error.file or file
        error.node = error.node or node
        raise


def require(condition: object, cause: str) -> None:
    if not condition:
        raise InputError(cause)
