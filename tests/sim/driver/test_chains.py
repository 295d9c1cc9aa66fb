"""Schedules across layers, judged by the command interpreter and its audit of every wait."""

import random
from dataclasses import replace

import numpy as np
import pytest

from systolith import driver
from systolith.check import Golden
from systolith.check.audit import audit
from systolith.device import DRAM, SRAM
from systolith.driver.lower import lower
from systolith.driver.mapping import column_choices
from systolith.driver.schedule import chain_pricing, search, whole_layer
from systolith.regress.configs import DEFAULT, OBLONG, SMALL
from systolith.regress.graphs import random_chain, random_inputs, random_vector_network
from systolith_hw.config import Config
from systolith_hw.isa import Load, Store
from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from tests.sim.driver.running import chain, weighted
from tests.sim.driver.test_compiler import SAME, moved


def audited(graph, config, memory):
    program = driver.compile_graph(graph, config, memory)
    golden = Golden(graph, graph, program, random_inputs(graph, np.random.default_rng(0)))
    for segment in program.segments:
        assert audit(program, segment, golden) == ""
    return program


def inverted_residual(size, blocks=1):
    block = (
        weighted(96, 1, 1, 16, bits=8),
        weighted(96, 3, 3, 1, bits=8, groups=96, **SAME),
        weighted(16, 1, 1, 96, bits=8),
    )
    return chain((1, size, size, 16), *block * blocks)


def test_a_block_that_does_not_fit_keeps_its_wide_tensors_on_chip():
    program = audited(inverted_residual(40), DEFAULT, DRAM)
    (segment,) = program.segments
    assert moved(segment, Store) == 40 * 40 * 16
    assert moved(segment, Load) < 1.5 * 40 * 40 * 16
    assert len(segment.turns) > 3 and "of a chain of 3" in segment.layers[1].tiling
    layers, turns = driver.estimate_program(program, DRAM), driver.estimate_turns(program, DRAM)
    assert len(layers) == 3 and sum(x.cycles for x in layers) == sum(x.cycles for x in turns)


def test_a_pooling_joins_its_convolution_where_the_bus_is_slow():
    pool = ops.MaxPool(kernel=(2, 2), stride=(2, 2))
    graph = chain((1, 64, 64, 3), weighted(32, 3, 3, 3, **SAME), pool)
    (segment,) = audited(graph, DEFAULT, DRAM).segments
    assert moved(segment, Store) == 32 * 32 * 32


def test_the_search_grows_in_step_with_the_layers(monkeypatch):
    calls, plan_chain = [], search.plan_chain
    monkeypatch.setattr(search, "plan_chain", lambda *given: calls.append(1) or plan_chain(*given))
    counts = []
    for blocks in (3, 6, 9):
        driver.compile_graph(inverted_residual(28, blocks), DEFAULT, DRAM)
        counts.append(len(calls) - sum(counts))
    assert 0 < counts[2] - counts[1] <= 1.2 * (counts[1] - counts[0])


@pytest.mark.parametrize("seed", range(12))
def test_every_way_to_cut_a_chain_is_right(monkeypatch, seed):
    """Prices are drawn at random, so that the plans which seldom win are tried too."""
    rng, plan_layer = random.Random(seed), whole_layer.plan_layer

    def dear(*given):
        group = plan_layer(*given)
        return group and replace(group, cycles=1e9)

    monkeypatch.setattr(search, "plan_layer", dear)
    monkeypatch.setattr(chain_pricing.ChainPricing, "cycles", lambda *_: rng.uniform(1e7, 1e8))
    audited(random_chain(np.random.default_rng(seed)), (SMALL, OBLONG)[seed % 4 > 0], SRAM)


def test_a_maximum_is_never_spread_over_tiles_of_other_channels():
    config = Config(rows=5, columns=10, activation_bytes=2048, weight_bytes=1024)
    graph = chain((1, 1, 1, 20), ops.MaxPool(kernel=(1, 1), stride=(1, 1)))
    kernel = lower(graph).steps[0].layers[0].kernels[0]
    assert [columns.window for columns in column_choices(kernel.geometry, config)] == [5]
    audited(graph, config, SRAM)


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs_of_the_vector_unit(seed):
    graph = random_vector_network(np.random.default_rng(seed))
    audited(graph, (SMALL, OBLONG, DEFAULT)[seed % 3], SRAM)


def test_no_load_that_waits_for_a_compute_holds_up_its_drain():
    """The second convolution's first DRAIN overwrites what the vector unit loads last."""
    builder = GraphBuilder("sandwich")
    image, term = (
        builder.input(x, shape, np.int8) for x, shape in (("x", (1, 10, 18, 1)), ("y", (1,)))
    )
    wide = builder.add("first", weighted(13, 1, 1, 1, bits=8), image)
    total = builder.add("add", ops.Elementwise("add"), wide, term)
    graph = builder.finish([builder.add("second", weighted(7, 1, 1, 13, bits=8), total)])
    assert all(layer.cycles for layer in driver.estimate_program(audited(graph, SMALL, SRAM), SRAM))
