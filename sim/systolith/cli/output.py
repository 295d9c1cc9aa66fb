"""What the commands print: results to standard output, and warnings to standard error."""

import os
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

import click

from systolith.report import table
from systolith.report.schema import Report
from systolith.report.text import printable
from systolith_model.files.hub import GRAPH_SUFFIXES, is_remote

RESULTS_FOLDER = Path("systolith-out")

_PIPE_WIDTH = 160


def width() -> int:
    """The terminal's columns, or `$COLUMNS`. A pipe gets room for every column of a table."""
    return max(shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns, 40)


def say(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)


def default_folder(graph: str) -> Path:
    """Where results go without `--out`. A folder or a repository, as Qwen3-0.6B, has no suffix."""
    repository = is_remote(graph) and not graph.endswith((*GRAPH_SUFFIXES, ".gguf"))
    name = Path(graph).name if repository or os.path.isdir(graph) else Path(graph).stem
    name = printable(name).replace("\\", "_")
    return RESULTS_FOLDER / (name if name.strip(".") else "graph")


def show(report: Report, folder: Path) -> int:
    """Prints a run's results, and gives its exit status."""
    warn(report["warnings"])
    if (mismatch := report["mismatch"]) and "waves" in mismatch:
        mismatch["waves"] = _this_command_with(mismatch["waves"].split())
    click.echo(table.render(report, width()))
    say(f"Results: {folder / 'report.html'}, and the files beside it")
    return int(report["match"] is False)


def _this_command_with(waves: list[str]) -> str:
    """The command that is running, for a shell, with another choice of waves."""
    kept: list[str] = []
    words = iter(click.get_current_context().obj)
    for word in words:
        name, equals, _ = word.partition("=")
        if word == "--":
            return shlex.join(["systolith", *kept, *waves, word, *words])
        if name not in ("--waves-cycles", "--waves-layer"):
            kept.append(word)
        elif not equals:
            next(words, None)
    return shlex.join(["systolith", *kept, *waves])
