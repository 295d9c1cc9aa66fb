"""The formula for area, against the design and against Yosys."""

import json
from collections import Counter

import pytest
from amaranth import Fragment, Shape
from amaranth.lib.memory import Memory

from systolith import Config
from systolith.sweep.area import estimate_area, memories
from systolith.synth import tools
from systolith_hw import verilog
from systolith_hw.top import Accelerator

SMALLEST = Config(
    rows=4, columns=4, activation_bytes=2048, weight_bytes=1024, accumulator_bytes=512
)
WIDE = Config(rows=4, columns=18, activation_bytes=8192, weight_bytes=2048, accumulator_bytes=4096)


def test_the_list_has_every_memory_that_could_be_a_block_ram(monkeypatch):
    found = Counter()

    def counted(self, platform, elaborate=Memory.elaborate):
        found[Shape.cast(self.shape).width, self.depth] += 1
        return elaborate(self, platform)

    monkeypatch.setattr(Memory, "elaborate", counted)
    Fragment.get(Accelerator(WIDE), None)
    listed = Counter()
    for copies, bits, depth, _ in memories(WIDE):
        listed[bits, depth] += copies
    assert listed <= found
    assert [(bits, depth) for bits, depth in found - listed if bits > 1 and depth > 32] == []


def test_block_rams_are_those_that_yosys_counted():
    assert estimate_area(Config()).block_rams == 200


@pytest.mark.slow
@pytest.mark.parametrize("config", [SMALLEST, WIDE])
def test_block_rams_are_those_that_yosys_maps(tmp_path, config):
    (tmp_path / "design.v").write_text(verilog.generate(config))
    script = "read_verilog design.v; synth_ecp5 -no-rw-check -top systolith -run :map_ffram; "
    tools.run("yosys", ["-q", "-p", script + "tee -o cells.json stat -json"], tmp_path / "log")
    cells = json.loads((tmp_path / "cells.json").read_text())["design"]["num_cells_by_type"]
    assert estimate_area(config).block_rams == cells["DP16KD"]
