"""Which cycles and signals go into the waves, and a layout in which GTKWave shows them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vcd.gtkw import GTKWSave

from systolith_hw.isa import Unit

_BANNER = "Written by Systolith"

_ANONYMOUS = re.compile(
    rb'^(?P<start>(?P<label>v\w+) \.(?:net|var)\S* )(?="(?:tmp_|_\d+_"))', re.MULTILINE
)
_SYSTEM_TASK = re.compile(rb"^ +%vpi.*", re.MULTILINE)

_COUNTS = ("started", "finished")
_DECIMAL = ("job_cycles", "arlen", "awlen", *_COUNTS)
_GROUPS = {
    "Job": "job_cycles[63:0] clk rst busy irq",
    "Commands": " ".join(
        f"waves.{unit.name.lower()}.{count}[63:0]" for unit in Unit for count in _COUNTS
    ),
    "DRAIN writes": "drain_valid drain_bank drain_address[31:0] drain_mask[63:0] drain_data[511:0]",
    "LOAD writes": "load_valid load_bank load_address[31:0] load_mask[63:0] load_data[511:0]",
    "VECTOR writes": "vector_valid reduction vector_bank vector_address[31:0] vector_mask[63:0] "
    "vector_data[511:0]",
    "AXI reads": "arvalid arready araddr[31:0] arlen[7:0] rvalid rready rlast rdata[127:0]",
    "AXI writes": "awvalid awready awaddr[31:0] awlen[7:0] wvalid wready wlast wstrb[15:0] "
    "wdata[127:0] bvalid bready",
}
"""Only the testbench's own signals, which are there whatever the design is."""


@dataclass(frozen=True)
class WaveSpan:
    """The part of a simulation that waves cover. By default that is all of it."""

    cycles: range | None = None
    """Counted as reports count them: only while a job runs."""
    commands: Mapping[Unit, range] = field(default_factory=dict)
    """From the start of the first of these commands to the end of the last. Each unit numbers its
    own from 0."""

    def plusargs(self) -> list[str]:
        """The settings of waves.v."""
        values = {}
        if self.cycles is not None:
            values = {"first_cycle": self.cycles.start, "last_cycle": self.cycles.stop - 1}
        for unit, numbers in self.commands.items():
            name = unit.name.lower()
            values |= {
                "by_command": 1,
                f"{name}_start": numbers.start,
                f"{name}_stop": numbers.stop,
            }
        return [f"+{name}={value}" for name, value in values.items()]


def hide_anonymous_signals(compiled: bytes) -> bytes:
    """Icarus's compiled design, with signals such as `tmp_12` and `_3_` left out of its waves.

    `$dumpvars` has no filter, but it skips what is marked with a star, as the compiler's own
    temporaries are. A system task cannot name such a signal, so those that one names are kept.
    """
    named = {word for task in _SYSTEM_TASK.findall(compiled) for word in re.findall(rb"v\w+", task)}
    return _ANONYMOUS.sub(
        lambda line: line["start"] + b"*" * (line["label"] not in named), compiled
    )


def write_layout(waves: Path) -> Path:
    """Writes GTKWave's save file beside `waves`, and gives its path. One that the user has saved
    there is kept."""
    path = waves.with_suffix(".gtkw")
    if path.exists() and not path.read_bytes().startswith(f"[*] {_BANNER}".encode()):
        return path
    with path.open("w", encoding="utf-8", errors="surrogateescape") as file:
        layout = GTKWSave(file)
        layout.comment(_BANNER)
        layout.dumpfile(waves.name, abspath=False)
        layout.savefile(path.name, abspath=False)
        layout.zoom_markers(zoom=-5)
        layout.treeopen("testbench")
        for title, signals in _GROUPS.items():
            with layout.group(title):
                for signal in signals.split():
                    decimal = signal.partition("[")[0].endswith(_DECIMAL)
                    layout.trace(f"testbench.{signal}", datafmt="dec" if decimal else "hex")
    return path
