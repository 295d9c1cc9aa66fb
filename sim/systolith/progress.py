"""Shows on standard error how far a long step is, and the time left."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]
"""Takes the amount done so far."""

LOG_SECONDS = 20


@contextmanager
def show_progress(
    title: str, total: int, unit: str, *, enabled: bool, above: Callable[[], str] = str
) -> Iterator[Advance]:
    """A bar on a terminal, under the text `above`. A log gets a line now and then instead."""
    if not enabled:
        yield lambda done: None
    elif sys.stderr.isatty():
        with _bar(title, total, unit, above) as advance:
            yield advance
    else:
        yield _logger(title, total, unit)


@contextmanager
def _bar(title: str, total: int, unit: str, above: Callable[[], str]) -> Iterator[Advance]:
    from rich.console import Console, RenderableType
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
    from rich.text import Text

    class Bar(Progress):
        def get_renderables(self) -> Iterator[RenderableType]:
            if text := above():
                yield Text(text)
            yield from super().get_renderables()

    columns = (title, BarColumn(None), TaskProgressColumn(), f"{{task.completed:,}} {unit}")
    console = Console(stderr=True)
    with Bar(*columns, TimeRemainingColumn(), "left", console=console, transient=True) as bar:
        task = bar.add_task(title, total=total)
        # The total is an estimate, which the run may pass.
        yield lambda done: bar.update(task, completed=done, total=max(total, done + 1))


def _logger(title: str, total: int, unit: str) -> Advance:
    """The pace counts from the first report, since a build may come before that."""
    first: tuple[float, int] | None = None
    last = 0.0

    def advance(done: int) -> None:
        nonlocal first, last
        now = time.monotonic()
        if first is None:
            first, last = (now, done), now
        start, before = first
        if done > before and now - last >= LOG_SECONDS:
            last, left = now, (now - start) * (total - done) / (done - before)
            outlook = f"{left:,.0f} s left" if done <= total else "more than expected"
            line = f"{title}: {done:,} of about {total:,} {unit}, {outlook}"
            print(line, file=sys.stderr, flush=True)

    return advance
