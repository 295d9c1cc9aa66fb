"""The peers' figures: recorded cycles, and SCALE-Sim's speed from a run."""

import csv
import subprocess
import tempfile
from pathlib import Path

_SCALE_SIM_CONFIGURATION = """\
[general]
run_name = peer
[architecture_presets]
ArrayHeight = 16
ArrayWidth = 16
IfmapSramSzkB = 64
FilterSramSzkB = 64
OfmapSramSzkB = 64
IfmapOffset = 0
FilterOffset = 10000000
OfmapOffset = 20000000
Dataflow = ws
ReadRequestBuffer = 32
WriteRequestBuffer = 32
[layout]
IfmapCustomLayout = False
FilterCustomLayout = False
IfmapSRAMBankBandwidth = 16
IfmapSRAMBankNum = 16
IfmapSRAMBankPort = 2
FilterSRAMBankBandwidth = 16
FilterSRAMBankNum = 16
FilterSRAMBankPort = 2
[sparsity]
SparsitySupport = false
[run_presets]
InterfaceBandwidth = CALC
UseRamulatorTrace = False
"""
_SCALE_SIM_RUN = """\
import time
from scalesim.scale_sim import scalesim
simulator = scalesim(True, False, "peer.cfg", "layers.csv", "layout.csv")
start = time.perf_counter()
simulator.run_scale(".")
print(time.perf_counter() - start)
"""


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return [{str(k).strip(): v for k, v in row.items()} for row in csv.DictReader(file)]


def ethos_cycles(shared: Path, network: str, memory: str) -> dict[str, int | None]:
    """Vela's estimates for each peer with that memory, as recorded."""
    newest = {row["net"]: row for row in _rows(shared / "baselines" / "vela_u85.csv")}
    recorded = newest.get(network, {}).get(f"{memory}_cycles")
    cycles: dict[str, int | None] = {"Ethos-U85-256": int(recorded) if recorded else None}
    if memory == "sram":
        wanted = ("ethos-u65-256", "Sram_Only", network)
        rows = _rows(shared / "baselines" / "vela_totals.csv")
        found = (row for row in rows if (row["acc"], row["memory_mode"], row["net"]) == wanted)
        cycles["Ethos-U65-256"] = next((int(row["cycles"]) for row in found), None)
    return cycles


def scale_sim_cycles(shared: Path, network: str) -> int:
    """As recorded: weight-stationary, without memory stalls. A run would take hours."""
    rows = _rows(shared / "baselines" / "scalesim_layers.csv")
    return sum(int(row["ws_cycles"]) for row in rows if row["net"] == network)


def scale_sim_speed(python: str, size: int, channels: int) -> float:
    """The cycles a second that SCALE-Sim covers on a padded 3x3 convolution."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "peer.cfg").write_text(_SCALE_SIM_CONFIGURATION)
        layer = f"conv,{size + 2},{size + 2},3,3,{channels},{channels},1,"
        (folder / "layers.csv").write_text(f"name,h,w,kh,kw,channels,filters,stride,\n{layer}\n")
        (folder / "layout.csv").write_text("name,\n")
        run = subprocess.run(
            [python, "-c", _SCALE_SIM_RUN], cwd=folder, check=True, capture_output=True, text=True
        )
        seconds = float(run.stdout.split()[-1])
        (row,) = _rows(folder / "peer" / "COMPUTE_REPORT.csv")
        return int(row["Total Cycles"]) / seconds
