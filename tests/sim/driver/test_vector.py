"""The compiler's programs for the vector unit, judged by the command interpreter."""

import numpy as np
import pytest

from systolith import driver
from systolith.check import Golden
from systolith.check.audit import audit
from systolith.device import SRAM
from systolith.driver.lower.vector.elementwise import ACTIVATIONS, BINARY
from systolith.regress.configs import DEFAULT, OBLONG, SMALL
from systolith.regress.graphs import random_inputs, random_vector_network
from systolith_hw.isa import Compute, Vector
from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.builder import GraphBuilder
from systolith_model.passes import lower
from systolith_model.quantize.primitives import spell_out
from tests.sim.driver.running import chain, weighted

_MAGNITUDES = [0, 1e-45, 1e-39, 0.49999997, 0.5, 1, 1.5, 2.5, 3, 127.5, 255.5, 2**23 - 0.5, 2**23]
_MAGNITUDES += [2**31 - 128, 2**31, 3e38, np.inf]
AWKWARD = np.array([*_MAGNITUDES, *np.negative(_MAGNITUDES), np.nan], np.float32)


def whole(graph, config=SMALL, inputs=None):
    """The one segment that runs all of the graph, once every write of it has been checked."""
    program = driver.compile_graph(lowered := lower(graph), config, SRAM)
    assert program.steps == program.segments
    inputs = inputs or random_inputs(graph, np.random.default_rng(0))
    (segment,), golden = program.segments, Golden(graph, lowered, program, inputs)
    assert audit(program, segment, golden) == ""
    assert {layer.output for layer in segment.layers} & golden.spans.keys()
    return program, segment


def cycles(program):
    return sum(layer.cycles for layer in driver.estimate_program(program, SRAM))


def of_awkward_floats(operator, operands=1):
    """The host keeps conversions at a graph's ends, so a maximum stands on each side of it.
    A float result is compared as its bits, in which the two zeros differ."""
    builder, names = GraphBuilder("awkward"), "ab"[:operands]
    inputs = dict(zip(names, np.meshgrid(*[AWKWARD] * operands), strict=True))
    tensors = [builder.input(name, value.shape, np.float32) for name, value in inputs.items()]
    same = [builder.add(f"same {x}", ops.Elementwise("max"), x, x) for x in tensors]
    result = builder.add("result", operator, *same)
    dtype = builder.tensor(result).dtype
    last = builder.add(
        "last", ops.Elementwise("or" if dtype.kind == "b" else "max"), result, result
    )
    if dtype == np.float32:
        last = builder.add("bits", ops.BitCast(), last)
    whole(builder.finish([last]), inputs=inputs)


@pytest.mark.parametrize("function", ACTIVATIONS)
def test_an_activation_is_exact_on_ties_zeros_subnormals_infinities_and_nan(function):
    of_awkward_floats(ops.Activation(function, 0.3, 0.5))


@pytest.mark.parametrize("function", sorted({*BINARY, "div"} - {"and", "or", "xor"}))
def test_so_is_a_function_of_two_floats(function):
    of_awkward_floats(ops.Elementwise(function), 2)


@pytest.mark.parametrize(
    "operator",
    [
        ops.Clamp(0, 1),
        ops.Clamp(-1, -0.0),
        ops.Affine(-np.ones_like(AWKWARD), np.zeros_like(AWKWARD)),
        ops.Affine(-np.ones_like(AWKWARD), np.float32(AWKWARD > 1)),
    ],
)
def test_so_is_a_clamp_or_a_product_with_constants(operator):
    of_awkward_floats(operator)


@pytest.mark.parametrize("function", ["max", "min"])
def test_a_reduction_takes_the_negative_zero_to_be_less(function):
    builder, zeros = GraphBuilder("zeros"), np.float32([[0, -0.0], [-0.0, 0], [0, 0], [-0.0, -0.0]])
    x = builder.input("x", zeros.shape, np.float32)
    extreme = builder.add("extreme", ops.Reduce(function, (1,)), x)
    whole(builder.finish([builder.add("bits", ops.BitCast(), extreme)]), inputs={"x": zeros})


@pytest.mark.parametrize("then", ["log", "sqrt", "rsqrt", "sin", "round_to_float16", "reciprocal"])
@pytest.mark.parametrize("first", ["relu6", "sign", "sqrt", "sqrt negative"])
def test_a_function_that_reads_the_bits_of_a_zero_or_a_nan_matches(first, then):
    builder = GraphBuilder("spelled")
    x = builder.input("x", (4,), np.float32)
    for number, function in enumerate([*first.split(), then]):
        x = builder.add(f"step {number}", ops.Activation(function), x)
    whole(spell_out(builder.finish([x])), inputs={"x": np.float32([0, -0.0, -1, 2])})


@pytest.mark.parametrize("function", ops.logic.COMPARISONS)
def test_so_is_a_comparison(function):
    of_awkward_floats(ops.Compare(function), 2)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_so_is_a_conversion(dtype):
    of_awkward_floats(ops.Cast(np.dtype(dtype)))
    for ties_to_even in (False, True):
        for scale in (1, 0.1):
            of_awkward_floats(ops.Quantize(scale, 3, np.dtype(dtype), ties_to_even))


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    rng, config = np.random.default_rng(seed), (SMALL, OBLONG, DEFAULT)[seed % 3]
    graph = random_vector_network(rng)
    program = driver.compile_graph(graph, config, SRAM)
    golden = Golden(graph, graph, program, random_inputs(graph, rng))
    assert not any(audit(program, segment, golden) for segment in program.segments)


@pytest.mark.parametrize("shape", [(3, 1500), (1, 140_001), (2, 513)])
def test_a_row_longer_than_the_buffer_is_reduced_in_parts(shape):
    whole(chain(shape, ops.Clamp(-100, 126), ops.Reduce("min", (1,))))


def test_a_softmax_whose_row_does_not_fit():
    whole(chain((2, 3000), ops.IntSoftmax(1_500_000_000, 23)))


def test_an_expression_too_long_for_one_program_is_cut():
    builder = GraphBuilder("polynomial")
    x = y = builder.input("x", (5, 9), np.float32)
    for power in range(90):
        y = builder.add(f"term {power}", ops.Elementwise(("mul", "add", "min")[power % 3]), y, x)
    _, segment = whole(builder.finish([y]))
    (layer,) = segment.layers
    assert len({layer.name, *layer.fused}) == 90


def test_a_chain_of_operators_is_one_pass():
    builder, product = GraphBuilder("gate"), ops.IntMul(3, -5, scales.requantize(0.01, 2))
    x, gate = builder.input("x", (8, 16), np.int8), builder.input("gate", (16,), np.int8)
    clamped = builder.add("clamp", ops.Clamp(-9, 90), builder.add("mul", product, x, gate))
    _, segment = whole(builder.finish([builder.add("max", ops.Elementwise("max"), clamped, x)]))
    assert sum(isinstance(command, Vector) for command in segment.commands) == 1


def test_a_transpose_takes_a_cycle_for_each_vector():
    graph = chain((200, 16), weighted(320, 16), ops.Transpose((1, 0)), weighted(8, 200))
    program, _ = whole(graph, DEFAULT)
    (transpose,) = (x for x in program.segments[0].layers if x.op == "transpose")
    beats = sum(layer.vector for layer in driver.estimate_program(program, SRAM))
    assert transpose.output_shape == (320, 200) and beats < 1.1 * 200 * 320 / DEFAULT.vector_lanes


@pytest.mark.parametrize("config", [SMALL, OBLONG, DEFAULT], ids=["4x4", "9x6", "16x16"])
@pytest.mark.parametrize("zero_points", [(0, 0), (-128, 7)])
def test_both_factors_of_a_product_can_come_from_the_run(config, zero_points):
    builder = GraphBuilder("product")
    a, b = builder.input("a", (2, 7, 37), np.int8), builder.input("b", (2, 37, 11), np.int8)
    _, segment = whole(
        builder.finish([builder.add("y", ops.IntMatMul(*zero_points), a, b)]), config
    )
    assert sum(layer.macs for layer in segment.layers) == 2 * 7 * 37 * 11


def test_the_vector_unit_works_beside_the_array():
    layer, softmax = weighted(256, 256, bits=8), ops.IntSoftmax(1_500_000_000, 23)
    alone = [cycles(whole(chain((96, 256), x), DEFAULT)[0]) for x in (layer, softmax)]
    program, segment = whole(chain((96, 256), layer, softmax, layer), DEFAULT)
    assert cycles(program) < 2 * alone[0] + alone[1] / 4
    assert any(isinstance(command, Compute) and command.idle for command in segment.commands)
    assert all(layer.cycles > 0 for layer in driver.estimate_program(program, SRAM))


def test_work_after_a_host_step_takes_no_second_start():
    steps = (weighted(8, 8), ops.Slice((3, 7), (-1, -1), (-1, -1)), ops.Reduce("max", (1,)))
    program = driver.compile_graph(chain((4, 8), *steps), SMALL, SRAM)
    assert len(program.segments) == 1 and len(program.steps) == 3
