"""Sums that are scaled block by block, weights with zero points, and additions in two passes."""

from dataclasses import replace

import numpy as np
import pytest

from systolith import cosim, driver
from systolith.device import SRAM
from systolith.driver.lower import additions
from systolith.driver.lower.kernels import Addition, Clamp, Scaling
from systolith.regress.configs import DEFAULT, OBLONG, SMALL, TALL
from systolith_hw.config import Config
from systolith_hw.isa import Compute, Drain, Route
from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from tests.sim.driver.running import chain, check, weighted
from tests.sim.driver.test_chains import audited

FLAT = Config(rows=4, columns=40, activation_bytes=8192, weight_bytes=4096)
"""A column tile's zero points take two lines of the weight buffer."""


def block_scaled(rows, inputs, outputs, block=32, bits=4, factors=True, shift=9):
    rng, limit, blocks = np.random.default_rng(inputs), 1 << (bits - 1), -(-inputs // block)
    weights = rng.integers(-limit, limit, (outputs, inputs), np.int8)
    multipliers = rng.integers(-(1 << 15), 1 << 15, (outputs, blocks), np.int16)
    builder = GraphBuilder("blocks")
    tensors = [builder.input("input", (rows, inputs), np.int8)]
    tensors += [builder.input("factors", (rows, blocks), np.uint8)] if factors else []
    operator = ops.BlockFullyConnected(weights, bits, block, multipliers, shift)
    return builder.finish([builder.add("product", operator, *tensors)])


def commands(program, kind):
    return [c for segment in program.segments for c in segment.commands if isinstance(c, kind)]


@pytest.fixture(scope="module")
def device():
    with cosim.simulate(DEFAULT, memory=SRAM, size=1 << 21) as simulated:
        yield simulated


def cycles(device, graph):
    program, execution = check(device, DEFAULT, graph)
    counted = sum(turn.cycles for turn in execution.turns)
    estimated = sum(layer.cycles for layer in driver.estimate_program(program, SRAM))
    assert estimated == pytest.approx(counted, rel=0.03)
    return counted


@pytest.mark.parametrize("config", [SMALL, OBLONG, TALL, FLAT, DEFAULT], ids=lambda c: c.rows)
@pytest.mark.parametrize(
    "shape",
    [(11, 70, 21), (3, 45, 9, 1), (2, 700, 5, 300, 8), (40, 33, 17, 7, 8, False), (1, 5, 3, 64)],
    ids=str,
)
def test_any_block_runs_on_any_array(config, shape):
    program = audited(block_scaled(*shape), config, SRAM)
    assert {drain.route for drain in commands(program, Drain)} == {Route.BLOCKS}


def test_totals_go_on_where_the_weights_do_not_fit(device):
    program, _ = check(device, DEFAULT, block_scaled(2, 4864, 20, shift=0))
    assert any(drain.suspend for drain in commands(program, Drain))


@pytest.mark.parametrize(("bits", "outputs"), [(4, 576), (8, 288)])
def test_one_row_runs_at_the_rate_of_the_bus(device, bits, outputs):
    beats = outputs * 576 // 32 * (4 * bits + 2) // 16
    assert cycles(device, block_scaled(1, 576, outputs, bits=bits)) <= beats / 0.95


def test_many_rows_run_at_the_rate_of_the_array(device):
    assert cycles(device, block_scaled(32, 384, 384)) <= 1.1 * 32 * 384 * 384 / 256 + 100


@pytest.mark.parametrize("config", [SMALL, OBLONG, FLAT], ids=lambda c: c.columns)
@pytest.mark.parametrize("groups", [1, 6, 24])
def test_zero_points_take_no_second_pass(config, groups):
    layer = weighted(24, 3, 3, 24 // groups, bits=8, groups=groups)
    layers = layer, replace(layer, weight_zero_point=np.linspace(-128, 127, 24).astype(np.int8))
    plain, centered = (audited(chain((1, 6, 6, 24), x), config, SRAM) for x in layers)
    assert all(compute.zero_points for compute in commands(centered, Compute))
    before, after = (driver.estimate_program(x, SRAM)[0].computing for x in (plain, centered))
    assert after <= 1.2 * before


@pytest.mark.parametrize(("weight", "zero_point"), [(-128, 127), (127, -128), (-128, 112)])
def test_the_largest_products_do_not_overflow(device, weight, zero_point):
    layer = weighted(8, 16, bits=8, raw=True, weight_zero_point=zero_point)
    graph = chain((2, 16), replace(layer, weights=np.full((8, 16), weight, np.int8)))
    check(device, DEFAULT, graph, {"input": np.repeat(np.int8([[-128], [127]]), 16, axis=1)})


def tflite_addition(rng):
    """With scales as TFLite prepares them."""

    def scaling(real):
        fraction, exponent = np.frexp(real)
        return Scaling(round(fraction * 2**31), int(31 - exponent), True)

    left, right = rng.uniform(0.01, 0.1, 2)
    twice, output = 2 * max(left, right), max(left, right) * rng.uniform(0.5, 2)
    *offsets, zero_point = rng.integers(-128, 128, 3).tolist()
    sides = scaling(left / twice), scaling(right / twice)
    total = scaling(twice / output / 2**20)
    return Addition(tuple(offsets), *sides, rng.random() < 0.3, total, Clamp(zero_point))


def test_nearly_every_addition_has_weights():
    rng = np.random.default_rng(0)
    assert sum(additions.weighted(tflite_addition(rng)) is not None for _ in range(100)) >= 98


@pytest.mark.parametrize(("left_shift", "route"), [(31, Route.WEIGHTED), (52, Route.ADD)])
def test_an_addition_is_exact_for_every_pair(device, left_shift, route):
    """No weighted sum can follow addends that are rounded to a few bits."""
    addends = ops.Addend(5, 1 << 30, left_shift), ops.Addend(-9, 1_518_500_250, left_shift + 1)
    total = ops.Requantize(np.array([1_300_000_000]), np.array([81 - left_shift]), True, 3)
    builder = GraphBuilder("addition")
    tensors = [builder.input(name, (1, 64, 64, 16), np.int8) for name in "ab"]
    # DRAIN adds only to what the array has made.
    tensors[0] = builder.add("same", ops.MaxPool((1, 1), (1, 1)), tensors[0])
    graph = builder.finish([builder.add("sum", ops.IntAdd(*addends, 20, total), *tensors)])
    pairs = np.indices((256, 256), np.int8).reshape(2, 1, 64, 64, 16)
    program, _ = check(device, DEFAULT, graph, dict(zip("ab", pairs, strict=True)))
    assert {drain.route for drain in commands(program, Drain)} == {route}
