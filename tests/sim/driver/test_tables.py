"""A lookup table for each channel, applied by the layer before."""

import numpy as np
import pytest

from systolith import cosim
from systolith.device import DRAM, SRAM
from systolith.driver.lower import lower
from systolith.regress.configs import DEFAULT, OBLONG, SMALL, TALL
from systolith_hw.isa import Drain, Table
from systolith_model import operators as ops
from systolith_model import passes
from systolith_model.builder import GraphBuilder
from tests.sim.driver.running import check, weighted
from tests.sim.driver.test_blocks import commands
from tests.sim.driver.test_chains import audited
from tests.sim.driver.test_compiler import SAME


def scaling(shift):
    return ops.Requantize(np.array([1_500_000_000]), np.array([shift]), True, -5)


def spelled_prelu(*layers, size=16, slopes=None, also=()):
    """`max(x, slope * x)` after each layer, as TFLite's converter writes it."""
    builder = GraphBuilder("prelu")
    tensor, named = builder.input("input", (1, size, size, 10), np.int8), {}
    for number, layer in enumerate(layers):
        shape = slopes or (1, 1, len(layer.weights))
        values = np.random.default_rng(number).integers(-128, 128, shape, np.int8)
        named["x"] = x = builder.add(f"layer_{number}", layer, tensor)
        constant = builder.constant(f"slopes_{number}", values)
        product = builder.add(f"mul_{number}", ops.IntMul(3, 7, scaling(38)), x, constant)
        plain = builder.add(f"halved_{number}", ops.Lookup(ops.EVERY_INT8 // 2), x)
        tensor = builder.add(f"max_{number}", ops.Elementwise("max"), plain, product)
    return passes.lower(builder.finish([tensor, *map(named.get, also)]))


def tables(program):
    return {drain.table for drain in commands(program, Drain)}


POINTWISE, DEPTHWISE = weighted(21, 1, 1, 10), weighted(21, 3, 3, 1, bits=8, groups=21, **SAME)


@pytest.mark.parametrize("config", [SMALL, OBLONG, TALL], ids=lambda config: config.rows)
def test_they_fit_any_design(config):
    assert tables(audited(spelled_prelu(POINTWISE, DEPTHWISE), config, SRAM)) == {Table.OWN}


def test_a_chain_of_layers_with_their_own_tables_runs_on_the_rtl():
    graph = spelled_prelu(POINTWISE, DEPTHWISE, size=60)
    with cosim.simulate(DEFAULT) as device:
        program, _ = check(device, DEFAULT, graph, memory=DRAM)
    assert tables(program) == {Table.OWN}
    assert "of a chain of 2" in program.segments[0].layers[0].tiling


@pytest.mark.parametrize("options", [{"size": 4}, {"slopes": (16, 1)}, {"also": ["x"]}], ids=str)
def test_the_vector_unit_takes_what_a_table_cannot_do_or_does_slowly(options):
    graph = spelled_prelu(POINTWISE, **options)
    assert len(lower(graph).steps[0].layers) > 1
    assert tables(audited(graph, DEFAULT, SRAM)) == {Table.NONE}
