"""Runs examples side by side, on this machine's cores or on a Dask cluster."""

import io
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import systolith
from systolith.examples import Example
from systolith.options import FOR_GRAPHS_ONLY, Options
from systolith.report import folder
from systolith.report.schema import Report
from systolith.runs import destinations
from systolith.runs.hardware import choose_hardware
from systolith.runs.results import saving
from systolith.sources import fingerprint, require_sources
from systolith.workers import Workers, run_in_order
from systolith_model.errors import require

TOKENS = 4


class Task(NamedTuple):
    example: Example
    options: dict[str, Any]


class Finished(NamedTuple):
    report: Report
    text: str
    """What a language model prints."""


def run_examples(tasks: Sequence[Task], workers: Workers) -> Generator[Finished, None, None]:
    """The tasks differ only in their example, its shape and its folder."""
    if not workers.are_used_for(len(tasks)):
        return (run_example(Task(x, options | {"progress": True})) for x, options in tasks)
    for task in tasks:
        options = Options(**task.options)
        destinations.check(options, options.reads(task.example.path))
    if workers.scheduler is not None:
        return _on_cluster(tasks, options, workers)
    if options.uses_rtl:
        from systolith.runs import rtl

        rtl.build_simulator(options, rtl.choose_design(options, choose_hardware(options).config))
    return run_in_order(run_example, tasks, workers)


def run_example(task: Task) -> Finished:
    example, options = task
    if example.prompt is None:
        return Finished(systolith.run(example.path, **options).report, "")
    unsuited = [*FOR_GRAPHS_ONLY, *["weight_bits"] * (options["weight_bits"] == "auto")]
    suited = {name: value for name, value in options.items() if name not in unsuited}
    text = io.StringIO()
    result = systolith.generate(example.path, example.prompt, TOKENS, stream=text, **suited)
    return Finished(result.report, text.getvalue())


def _on_cluster(
    tasks: Sequence[Task], options: Options, workers: Workers
) -> Generator[Finished, None, None]:
    require(
        not (options.verilog or options.energy or options.waves),
        "a cluster sees none of this machine's files, so --scheduler does not go with --verilog, "
        "--energy or waves",
    )
    config = choose_hardware(options).config
    portable = [Task(example, own | {"config": config}) for example, own in tasks]

    def received() -> Generator[Finished, None, None]:
        with closing(run_in_order(partial(_run_afar, fingerprint()), portable, workers)) as sent:
            for task, (finished, files) in zip(tasks, sent, strict=True):
                with saving(Options(**task.options)) as (_, staging):
                    assert staging is not None
                    with folder.writing(staging.parent):
                        for name, data in files.items():
                            (staging / Path(name).name).write_bytes(data)
                yield finished

    return received()


def _run_afar(sources: str, task: Task) -> tuple[Finished, dict[str, bytes]]:
    """Also gives the files of the results."""
    require_sources(sources)
    with tempfile.TemporaryDirectory(prefix="systolith-") as out:
        finished = run_example(Task(task.example, task.options | {"out": out}))
        return finished, {file.name: file.read_bytes() for file in Path(out).iterdir()}
