"""Saves the results of a language model's run, all at once or not at all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from systolith.options import Options
from systolith.report import files, folder
from systolith.report.schema import Report
from systolith.report.timeline import Timeline
from systolith.runs.runner import staged
from systolith_model.graph import Array


class Results(NamedTuple):
    options: Options
    staging: Path | None

    @property
    def waves(self) -> Path | None:
        wanted = self.options.waves and self.options.uses_rtl
        return self.staging / files.WAVES if self.staging and wanted else None

    def write(self, report: Report, outputs: Mapping[str, Array], timeline: Timeline) -> None:
        if self.staging:
            with_trace = self.options.trace and report["cycles_from"] is not None
            with folder.writing(self.staging.parent):
                files.write(self.staging, report, {"outputs.npz": outputs}, timeline, with_trace)


@contextmanager
def saving(options: Options) -> Iterator[Results]:
    with staged(options) as staging:
        yield Results(options, staging)
