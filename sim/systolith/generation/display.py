"""Shows text as it is made, together with the progress."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from systolith.progress import Advance, show_progress
from systolith.report.text import printable

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@contextmanager
def show_text(
    stream: TextIO | None, total: int, unit: str, *, progress: bool
) -> Iterator[tuple[Callable[[str], None], Advance]]:
    """Yields a function that takes more text. However the block ends, `stream` has all of it.

    On a terminal that also has the progress bar, the unfinished line is drawn with the bar.
    """
    shares_terminal = progress and stream is not None and stream.isatty() and sys.stderr.isatty()
    line, anything = "", False

    def write(text: str) -> None:
        nonlocal line, anything
        text = _CONTROLS.sub(lambda found: printable(found[0]), text)
        anything |= bool(text)
        if shares_terminal:
            finished, end, line = (line + text).rpartition("\n")
            if end:  # While the bar is up, what goes to standard error appears above it.
                print(finished, file=sys.stderr)
        elif stream is not None:
            print(text, end="", file=stream, flush=True)

    try:
        with show_progress("Generating", total, unit, enabled=progress, above=lambda: line) as bar:
            yield write, bar
    finally:
        if stream is not None and anything:
            print(line, file=stream, flush=True)
