"""The core file with which FuseSoC finds, lints and builds the design, in its format CAPI2."""

from collections.abc import Iterable
from importlib.metadata import version

from systolith_hw.config import Config


def core(config: Config, files: Iterable[str]) -> str:
    """It lists the Verilog among `files`. A core that depends on it gets the default target."""
    sources = ", ".join(name for name in files if name.endswith(".v"))
    return f"""\
CAPI=2:
# Written by `systolith export`.
name: ::systolith:{version("systolith")}
description: A {config.rows}x{config.columns} systolic array with a {config.bus_bits}-bit AXI4 bus

filesets:
  rtl:
    files: [{sources}]
    file_type: verilogSource-2005

targets:
  default: &default
    filesets: [rtl]
    toplevel: systolith
  lint:
    <<: *default
    flow: lint
    flow_options:
      tool: verilator
      verilator_options: [-Wall]
"""
