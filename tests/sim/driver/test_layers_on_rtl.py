import numpy as np
import pytest

from systolith import cosim
from systolith.regress.configs import DEFAULT, OBLONG, SMALL
from systolith.regress.graphs import random_inputs, random_layer, random_network
from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.builder import GraphBuilder
from tests.model.test_shared_integer_cases import cmsis_layer
from tests.sim.driver.running import chain, check, weighted

CONFIGS = pytest.mark.parametrize("config", [SMALL, OBLONG, DEFAULT], ids=["4x4", "9x6", "16x16"])


@CONFIGS
def test_random_layers_and_networks_match_with_and_without_stalls(config):
    with cosim.simulate(config) as device:
        for seed in range(60):
            rng = np.random.default_rng([seed, config.rows])
            graph = random_network(rng) if seed % 3 == 0 else random_layer(rng)
            device.configure(stalls=seed if seed % 2 else None)
            _, execution = check(device, config, graph, random_inputs(graph, rng))
            for layer in execution.counters:
                waits = (value for name, value in vars(layer).items() if name.startswith("waiting"))
                assert layer.cycles == layer.computing + sum(waits)


def test_cmsis_vectors_are_exact(shared):
    paths = sorted((shared / "cmsis_int4").glob("*.npz"))
    assert len(paths) == 42
    with cosim.simulate(DEFAULT) as device:
        for path in paths:
            vector = np.load(path)
            graph = chain(vector["input_0"].shape, cmsis_layer(vector))
            program, execution = check(device, DEFAULT, graph, {"input": vector["input_0"]})
            assert program.steps == program.segments
            found = execution.tensors[graph.outputs[0]]
            np.testing.assert_array_equal(found, vector["output_0"], path.name)


FAR_LARGER_THAN_THE_BUFFERS = {
    "input": ((1, 2, 3, 3000), weighted(3, 1, 2, 3000)),
    "output": ((1, 2, 3, 2), weighted(1500, 1, 1, 2, raw=True)),
    "line": ((1, 1, 5000, 1), weighted(2, 1, 3, 1)),
    "weights": ((2, 2000), weighted(9, 2000, bits=8)),
    "kernel": ((1, 41, 42, 1), weighted(2, 40, 40, 1)),
    "kernel row": ((1, 1, 1101, 1), weighted(1, 1, 1100, 1)),
    "dilation": ((1, 80, 80, 3), weighted(2, 2, 2, 3, dilation=(77, 78))),
    "padding": ((1, 2, 2, 3), weighted(2, 3, 3, 3, stride=(500, 500), padding=(999,) * 4)),
    "depthwise": ((1, 18, 40, 3), weighted(3, 17, 19, 1, groups=3, stride=(1, 20))),
    "pool": ((1, 50, 60, 3), ops.AveragePool((50, 60), (50, 60), rounding=ops.Rounding.AWAY)),
    "maximum": ((1, 30, 31, 3), ops.MaxPool((30, 30), (1, 1), (0, 0, 1, 0))),
}


@pytest.mark.parametrize("config", [SMALL, OBLONG], ids=["4x4", "9x6"])
def test_layers_far_larger_than_the_buffers(config, subtests):
    with cosim.simulate(config) as device:
        for name, (shape, operator) in FAR_LARGER_THAN_THE_BUFFERS.items():
            with subtests.test(name):
                check(device, config, chain(shape, operator))


@pytest.mark.parametrize("dilation", [(2, 2), (1, 3), (3, 2)])
def test_a_dilated_depthwise_layer_uses_the_depthwise_mode(dilation):
    layer = weighted(6, 3, 3, 1, bits=8, groups=6, dilation=dilation, padding=(3, 2, 1, 4))
    with cosim.simulate(OBLONG) as device:
        for graph in (
            chain((2, 17, 16, 6), layer),
            chain((1, 13, 14, 3), weighted(6, 1, 1, 3), layer, weighted(2, 1, 1, 6)),
        ):
            (segment,) = check(device, OBLONG, graph)[0].segments
            assert any("depthwise mode" in layer.tiling for layer in segment.layers)


def test_padding_round_a_repeated_pixel_that_is_on_chip():
    resize = ops.ResizeNearest((0, 0, 0), (0, 0, 0))
    last = weighted(2, 3, 3, 4, padding=(1, 1, 1, 1))
    with cosim.simulate(SMALL) as device:
        check(device, SMALL, chain((1, 1, 1, 3), weighted(4, 1, 1, 3), resize, last))


@pytest.mark.parametrize("zero_point", [-128, -1, 127])
def test_weights_of_nine_bits(zero_point):
    layer = weighted(3, 9, bits=8, raw=True, weight_zero_point=zero_point)
    layer.weights[0, :2] = (-128, 127)
    with cosim.simulate(SMALL) as device:
        check(device, SMALL, chain((5, 9), layer))


@pytest.mark.parametrize(
    ("shape", "factors"),
    [((2, 3, 4, 5), (5,)), ((2, 1, 2, 3, 5), (5,)), ((1, 5, 5, 5), (5, 1)), ((1, 3, 4, 1), (5,))],
)
def test_a_product_broadcasts_on_the_accelerator(shape, factors):
    builder, values = GraphBuilder("product"), np.array([-128, 127, 0, 9, -1], np.int8)
    operands = builder.constant("c", values.reshape(factors)), builder.input("x", shape, np.int8)
    product = ops.IntMul(100, -3, scales.requantize(0.004, 5))
    graph = builder.finish([builder.add("y", product, *operands)])
    with cosim.simulate(SMALL) as device:
        program, _ = check(device, SMALL, graph)
    assert program.steps == program.segments


def test_an_average_rounds_every_tie_away_from_zero():
    values = np.arange(-128, 128, dtype=np.int8)
    with cosim.simulate(SMALL) as device:
        for count in (2, 4, 6, 10):
            image = np.zeros((1, 1, count, 256), np.int8)
            image[0, 0, : count // 2] = values
            graph = chain(
                image.shape, ops.AveragePool((1, count), (1, 1), rounding=ops.Rounding.AWAY)
            )
            _, execution = check(device, SMALL, graph, {"input": image})
            halves = np.sign(values) * ((np.abs(values.astype(int)) + 1) // 2)
            assert execution.tensors[graph.outputs[0]].ravel().tolist() == halves.tolist()
