"""Saves the results of a run, all at once or not at all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from systolith.cosim.waves import write_layout
from systolith.errors import HardwareError
from systolith.options import Options
from systolith.report import files, folder, ownership
from systolith.report.schema import Report
from systolith.report.timeline import Timeline
from systolith_model.graph import Array


class Results(NamedTuple):
    options: Options
    staging: Path | None
    """The folder in which to write them. Without `--out`, there is none."""

    @property
    def waves(self) -> Path | None:
        wanted = self.options.waves and self.options.uses_rtl
        return self.staging / files.WAVES if self.staging and wanted else None

    def write(
        self, report: Report, archives: Mapping[str, Mapping[str, Array]], timeline: Timeline
    ) -> None:
        if self.staging:
            with_trace = self.options.trace and report["cycles_from"] is not None
            with folder.writing(self.staging.parent):
                files.write(self.staging, report, archives, timeline, with_trace)


@contextmanager
def saving(options: Options) -> Iterator[Results]:
    """If the RTL fails, the earlier results stay, and gain its waves."""
    if options.out is None:
        yield Results(options, None)
        return
    out = Path(options.out)
    with folder.replacing(out, files.names(options)) as staging:
        try:
            yield Results(options, staging)
        except HardwareError as error:
            if (waves := staging / files.WAVES).exists():
                write_layout(kept := waves.replace(out / files.FAILED_WAVES))
                raise HardwareError(f"{error}\nIts waves are in {kept}") from error
            raise
    failed = {files.FAILED_WAVES, files.FAILED_LAYOUT}
    for name in failed - ownership.users_files(out, files.REPORT, failed):
        (out / name).unlink(missing_ok=True)
