"""The exported core file, with FuseSoC itself."""

import subprocess
import sys
from pathlib import Path

import pytest

from systolith import cosim

pytest.importorskip("fusesoc")

pytestmark = pytest.mark.slow

SYSTEM = """\
CAPI=2:
name: ::system:1
filesets:
  rtl: {files: [system.v], file_type: verilogSource, depend: ["::systolith"]}
targets:
  lint:
    filesets: [rtl]
    toplevel: system
    flow: lint
    flow_options: {tool: verilator, verilator_options: [-Wno-PINMISSING]}
"""


def lint(core):
    command = [sys.executable, "-m", "fusesoc.main", "--config", "fusesoc.conf"]
    command += ["--cores-root", "cores", "run", "--target", "lint", core]
    Path("fusesoc.conf").write_text("[main]\ncache_root = cache\n")
    environment = cosim.find_tool("verilator").environment()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_core_lints_alone_and_within_a_system(cli):
    assert cli("export --config narrow --out cores/systolith").status == 0
    Path("cores/system.core").write_text(SYSTEM)
    Path("cores/system.v").write_text("module system;\n  systolith accelerator ();\nendmodule\n")
    for core in ("systolith", "system"):
        status, log = lint(core)
        assert status == 0, log

    verilog = Path("cores/systolith/systolith.v")
    verilog.write_text(verilog.read_text().replace("lint_off", "lint_on"))
    status, log = lint("systolith")
    assert status != 0 and "%Warning-UNUSEDSIGNAL" in log, log
