"""Each operator's C form against the golden model."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from systolith import driver
from systolith.device import SRAM
from systolith.export.graph import graph_model
from systolith.export.steps import FORMS
from systolith.regress.configs import SMALL
from systolith.regress.graphs import random_inputs, random_network, random_vector_network
from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.execute import execute
from systolith_model.graph import Operator
from systolith_model.operators.checks import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
)
from systolith_model.operators.elementwise import ACTIVATIONS, FLOAT_FUNCTIONS, INTEGER_FUNCTIONS
from systolith_model.operators.logic import COMPARISONS
from tests.sim.fpga.building import STRICT, Host, compiler, files_of, for_risc_v

RANDOM = np.random.default_rng(0)
FLOAT16, FLOAT64 = np.dtype(np.float16), np.dtype(np.float64)
ODD = [0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 3e-6, 0.49999997, 8388609, 65520, 3e9, -3e9, 1e30]


def values(dtype, *shape):
    """Integers have both of their ends, and small numbers, among them."""
    if dtype.kind not in "iu":
        return (
            RANDOM.random(shape) < 0.5
            if dtype == BOOL
            else RANDOM.normal(0, 2, shape).astype(dtype)
        )
    bounds = np.iinfo(dtype)
    wide = RANDOM.integers(bounds.min, bounds.max, shape, dtype, endpoint=True)
    few = np.array([bounds.min, bounds.max, 0, 1, 5, max(bounds.min, -1)], dtype)
    return np.where(RANDOM.random(shape) < 0.8, wide, RANDOM.choice(few, shape))


def between(low, high, *shape, dtype=INT32):
    return RANDOM.integers(low, high, shape, endpoint=True).astype(dtype)


def floats(*shape):
    return values(FLOAT32, *shape)


def hard_floats():
    return np.float32([*ODD, *np.arange(-8, 8, 0.25), *floats(200), *floats(50) * 1000])


def scaling(channels=1, shift=38, double=True, bounds=(-120, 125)):
    multipliers = between(2**30, 2**31 - 1, channels)
    return ops.Requantize(multipliers, between(shift - 1, shift, channels), double, -3, *bounds)


def movement():
    for dtype in (INT8, FLOAT32, BFLOAT16):
        x = values(dtype, 2, 3, 4, 5)
        yield ops.Reshape((6, 20)), x
        yield ops.Transpose((2, 0, 3, 1)), x
        yield ops.Slice((1, 2, 0, 4), (2, -1, 4, 0), (1, -1, 3, -2)), x
        yield ops.Concat(-2), x, values(dtype, 2, 3, 1, 5), x
        yield ops.Pad(((0, 0), (1, 2), (0, 1), (3, 0)), -3), x
        yield ops.ResizeNearest((2, 0, 0, 1), (3,)), x
        yield ops.Interleave((1, 2)), x, values(dtype, 2, 3, 3, 5)
        yield ops.Gather(2, from_end=True), x, between(-4, 3, 2, 3)
        yield ops.Gather(-1, 1), x, between(0, 4, 2, 7, dtype=INT64)
        yield ops.Gather(0), x, between(0, 1, dtype=UINT8)
        yield ops.GatherND(1, True), x, between(-3, 2, 2, 4, 2)
    yield ops.Gather(0), floats(1, 3), between(0, 0, 2)
    yield ops.Transpose(()), floats()
    yield ops.BitCast(), floats(5)
    for dtype, how in product((INT16, FLOAT32), (None, "sum", "prod", "max", "min")):
        updates = values(dtype, 9, 5)
        yield ops.ScatterND(how, True), values(dtype, 3, 4, 5), between(-3, 2, 9, 2), updates
    yield ops.ArgSort(1), between(0, 9, 2, 50, 3)
    yield ops.ArgSort(-1), np.tile(hard_floats(), 2)


def conversions():
    for dtype, even in product((INT8, UINT8, np.dtype("u2"), INT32), (False, True)):
        yield ops.Quantize(0.5, 3, dtype, even), hard_floats()
        yield ops.Quantize(0.0123, 100, dtype, even), hard_floats()
        yield ops.Dequantize(0.0123, 100), values(dtype, 300)
    for dtype in (INT8, UINT8):
        yield ops.Recenter(), values(dtype, 50)
    every = (BOOL, INT8, UINT8, INT16, INT32, INT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
    for source, dtype in product(every, repeat=2):
        wide = source == FLOAT32 and dtype != INT64
        yield ops.Cast(dtype), hard_floats() if wide else values(source, 40)
    yield ops.Cast(FLOAT32), np.arange(2**16, dtype="u2").view(FLOAT16)


def functions():
    for name in ACTIVATIONS:
        yield ops.Activation(name, 0.3, 0.7), hard_floats()
    for name in FLOAT_FUNCTIONS:
        yield ops.Elementwise(name), hard_floats()[::3, None], np.float32([*ODD, 2, -1.5, 0.3])
    for name, dtype in product(INTEGER_FUNCTIONS, (UINT8, INT32, INT64)):
        right = values(dtype, 4, 1, 9)
        if "shift" in name or name in ("pow", "round_right"):
            right = between(0, 70, 4, 1, 9, dtype=dtype)
        elif "div" in name or "mod" in name:
            right[right == 0] = 3
        yield ops.Elementwise(name), values(dtype, 12, 9), right
    yield ops.Elementwise("mul", 7, INT32), values(INT16, 40), values(INT16)
    yield ops.Elementwise("xor"), values(BOOL, 40), values(BOOL, 40)
    for name in COMPARISONS:
        yield ops.Compare(name), hard_floats()[:40, None], hard_floats()[:40]
        yield ops.Compare(name), values(UINT8, 30, 1), values(UINT8, 30)
    yield ops.Where(), values(BOOL, 4, 1), values(INT64, 5), values(INT64)
    yield ops.Affine(floats(5), floats(5)), floats(40, 5)
    yield ops.BatchNorm(floats(1), floats(1)), floats(40, 1)
    yield ops.Clamp(-0.1, np.inf), hard_floats()
    zeros = np.float32([[0, -0.0], [-0.0, 0], [0, 0], [-0.0, -0.0]])
    yield ops.Clamp(0, 1), zeros
    yield ops.Affine(np.float32([-1, 1]), np.float32([0, 0])), zeros
    for name in ("max", "min"):
        yield ops.Reduce(name, (1,)), zeros
        yield ops.ScatterND(name), zeros[:, 0], np.arange(4)[:, None], zeros[:, 1]
    yield ops.MaxPool((1, 2), (1, 1)), zeros.reshape(1, 4, 2, 1)
    yield ops.Clamp(0, 200), values(UINT8, 50)
    yield ops.CountLeadingZeros(), values(INT32, 50) >> between(0, 31, 50)
    yield ops.Spline(1.7, 4.2, floats(3, 12), own=range(2, 9)), hard_floats()
    yield ops.Spline(1.7, 4.2, floats(2, 1)), floats(9)


def quantized():
    pair = ops.EVERY_INT8[:, None], ops.EVERY_INT8
    addends = ops.Addend(-7, 2**30, 31), ops.Addend(20, 1518500250, 33)
    for double in (False, True):
        yield ops.Rescale(-5, scaling(7, 54, double)), values(INT32, 200, 7)
        yield (
            ops.Rescale(5, scaling(1, 20, double, (-(2**31), 2**31 - 1)), INT32),
            values(INT32, 99),
        )
        yield ops.IntAdd(*addends, 20, scaling(256, 51, double), subtract=double), *pair
    yield (
        ops.Rescale(0, replace(scaling(), multiplier=np.int32([2**30]), shift=np.int32([32]))),
        pair[1],
    )
    yield ops.IntSquaredDifference(*addends, 7, scaling(1, 51)), *pair
    yield ops.IntMul(3, -9, scaling()), *pair
    yield ops.IntPRelu(scaling(1, 31), ops.IntMul(3, -9, scaling())), *pair
    for shift in (26, 40):
        yield ops.IntDiv(3, -9, scaling(1, shift)), *pair
    yield ops.Lookup(values(INT8, 256)), pair[1]
    yield ops.ChannelLookup(values(INT8, 256, 20)), values(INT8, 30, 20)
    every_int16 = np.arange(-(2**15), 2**15).astype(INT16)
    yield ops.InterpolatedLookup(values(INT16, 513)), every_int16
    for tanh, numbers in product((False, True), ((3, 0), (30000, 12))):
        yield ops.IntSigmoid(tanh, *numbers), every_int16
    for length, exponent in product((1, 10, 5000), (20, 25)):
        x = values(INT8, 20000 // length, length)
        yield ops.IntSoftmax(1518500250, exponent, INT16 if exponent == 20 else INT8), x
        yield ops.IntLogSoftmax(1518500250, exponent), x
        yield ops.IntL2Normalize(-3, exponent - 20), x >> exponent - 20


def ranges():
    one, other = np.float32([3.3]), np.float32([0.7])
    yield ops.FindAmax(), floats(30), floats(2, 9)
    yield ops.FindAmax(), values(INT32, 30), one
    yield ops.ProductAmax(255.0, 0.37), one
    for source, dtype in product((FLOAT32, UINT8, INT32), (FLOAT32, INT8, UINT8)):
        amaxes = [one] * (source != FLOAT32) + [other] * (dtype != FLOAT32)
        if amaxes:
            yield ops.DynamicConvert(source, dtype), values(source, 300), *amaxes
    yield ops.DynamicConvert(FLOAT32, INT8), floats(9), np.float32([0])
    for dtype, residual in product((FLOAT32, INT32, UINT8), (False, True)):
        steps, bounds = abs(floats(1 if dtype == INT32 else 5)) * 99, (0, 6 if residual else np.inf)
        finish = ops.FinishSums(INT8, steps, floats(5), residual, bounds, dtype, 7.5)
        yield finish, between(-9000, 9000, 60, 5), one, *[values(INT8, 60, 5), other] * residual


def reductions():
    for dtype in (BOOL, INT8, INT32, FLOAT32):
        x = values(dtype, 3, 1, 4, 5)
        for name in ("sum", "prod", "max", "min", "mean"):
            yield ops.Reduce(name, (0, -1), keep_dims=name == "sum"), x
        yield ops.ArgMax(2, INT64), x
        for flags in product((False, True), repeat=2) if dtype in (INT8, FLOAT32) else ():
            yield ops.CumulativeSum(2, *flags), x
    yield ops.Reduce("max", (0,)), hard_floats()
    yield ops.Reduce("sum", ()), floats(3)
    yield ops.ArgMax(0), hard_floats()
    x = floats(2, 3, 4, 6)
    yield ops.Softmax(1, 0.7), x
    yield ops.Softmax(log=True), x
    yield ops.Normalize((1, 2, -1), 1e-3, groups=2), x
    yield ops.Normalize((3,), 1e-3, centered=False), x
    yield ops.LocalResponseNorm(4, 0.3, 0.75, 2.0), x


def layers():
    x, real, bias = values(UINT8, 2, 7, 6, 4), floats(2, 7, 6, 4), values(INT16, 6).astype(INT32)
    window, zero_points = ((2, 1), (1, 2), (1, 0, 2, 1), 2), (9, values(INT8, 6))
    yield ops.Conv2d(floats(6, 3, 2, 2), floats(6), *window), real
    yield ops.IntConv2d(values(INT8, 6, 3, 2, 2), 8, bias, *window, *zero_points, scaling(6, 41)), x
    yield ops.TransposeConv2d(floats(6, 3, 2, 2), floats(6), (2, 3), (1, -1, 0, 1), 2), real
    yield ops.IntTransposeConv2d(values(INT8, 6, 3, 2, 4), 8, bias, (2, 3), (1, -1, 0, 1), 9), x
    yield ops.FullyConnected(floats(300, 4), floats(300)), real
    yield ops.IntFullyConnected(values(INT8, 6, 4), 8, bias, *zero_points), x
    blocks = ops.BlockWeights(values(INT8, 6, 4), 8, 2, floats(6, 2) / 99)
    yield ops.WeightOnlyFullyConnected(blocks), real
    yield ops.MatMul(), real, floats(7, 4, 1)
    yield ops.IntMatMul(200, -3), x[0], values(INT8, 7, 4, 3)
    signed, pool = x.view(INT8), ((3, 2), (2, 1), (1, 2, 0, 1))
    yield ops.IntMean(4, scaling(4, 35)), signed
    yield ops.MaxPool(*pool), x
    yield ops.MaxPool(*pool), real
    yield ops.AveragePool(*pool, True, (1, 0)), real
    yield ops.AveragePool(*pool, True, rounding=ops.Rounding.EVEN), x
    for rounding in (ops.Rounding.AWAY, ops.Rounding.RECIPROCAL):
        yield ops.AveragePool(*pool, False, (0, 0), rounding, 5, -7, -100, 90), signed
    yield ops.ResizeBilinear((-0.3, 0.1, 5.7, 8), (2.25,)), real
    for normalize in (False, True):
        yield ops.ResizeBilinear((-3, 1, 22, 99), (0, 7, 14), (4, 3), normalize), signed


def detection():
    yield ops.YoloDecode(floats(3, 4, 2), floats(2, 2), 8.0), floats(2, 3, 4, 14)
    yield ops.DecodeBoxes((10.0, 10.0, 5.0, 5.0)), floats(20, 4), floats(20, 4)
    corners, scores = floats(60, 2), between(0, 30, 60, 4, dtype=FLOAT32) / 30
    boxes = np.concatenate([corners, corners + abs(floats(60, 2)) + 2], 1)
    for detections, per_class, ranks in ((5, None, 1), (70, None, 6), (7, 3, 1), (90, 20, 2)):
        yield ops.NonMaxSuppression(detections, 0.4, 0.3, per_class, ranks), boxes, scores


FAMILIES = (movement, conversions, functions, quantized, ranges, reductions, layers, detection)
CASES = {family.__name__: list(family()) for family in FAMILIES}


def on_host(graph):
    return replace(graph, nodes=tuple(replace(node, on_host=True) for node in graph.nodes))


def graph_of(cases):
    """And its inputs."""
    builder, inputs, outputs = GraphBuilder("steps"), {}, []
    for number, (operator, *operands) in enumerate(cases):
        own = {f"{number}.{index}": np.asarray(x) for index, x in enumerate(operands)}
        names = [builder.input(name, x.shape, x.dtype) for name, x in own.items()]
        outputs.append(builder.add(f"{number}: {type(operator).__name__}", operator, *names))
        inputs |= own
    return on_host(builder.finish(outputs)), inputs


def check(folder, graph, inputs):
    """Gives the outputs that are not claimed to be exact."""
    golden = execute(graph, inputs)
    expected = [golden[name] for name in graph.outputs]
    ports = graph_model(graph, driver.compile_graph(graph, SMALL, SRAM)).outputs
    found = Host(folder, files_of(graph)).run(inputs.values(), expected)
    for (name, _, exact), ours, theirs in zip(ports, found, expected, strict=True):
        if ours.dtype in (FLOAT16, BFLOAT16):
            ours, theirs = ours.astype(FLOAT32), theirs.astype(FLOAT32)
        about = f"{name} {next(x.operator.kind for x in graph.nodes if x.output == name)}"
        if exact:
            np.testing.assert_array_equal(ours, theirs, about)
            zeros = ours == 0
            np.testing.assert_array_equal(np.signbit(ours[zeros]), np.signbit(theirs[zeros]), about)
        else:
            np.testing.assert_allclose(ours, theirs, 2e-5, 2e-5, err_msg=about)
    return [port.name for port in ports if not port.exact]


@pytest.mark.parametrize("family", CASES)
def test_c_computes_what_the_golden_model_does(tmp_path, family):
    graph, inputs = graph_of(CASES[family])
    inexact = check(tmp_path, graph, inputs)
    assert all(graph.tensors[name].dtype == FLOAT32 for name in inexact)
    assert bool(inexact) == (family in ("functions", "reductions", "layers", "detection"))


def test_every_operator_has_a_form_and_a_case():
    kinds = {x for x in vars(ops).values() if isinstance(x, type) and issubclass(x, Operator)}
    always_on_the_array = {ops.BlockFullyConnected}
    assert kinds - {ops.IntLayer} - always_on_the_array == set(FORMS)
    assert {type(case[0]) for cases in CASES.values() for case in cases} == set(FORMS)


@pytest.mark.parametrize("dtype", [INT8, UINT8])
def test_a_curve_of_dequantized_bytes_is_exact(tmp_path, dtype):
    builder, x = GraphBuilder("head"), values(dtype, 1, 14, 9, 8)
    real = builder.add("real", ops.Dequantize(0.0371, 17), builder.input("x", x.shape, dtype))
    real = builder.add("moved", ops.Transpose((0, 2, 3, 1)), real)
    curves = ops.YoloDecode(floats(9, 8, 2), floats(2, 2), 8.0), ops.Activation("gelu")
    graph = builder.finish([builder.add(curve.kind, curve, real) for curve in curves])
    assert check(tmp_path, on_host(graph), {"x": x}) == []


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in range(1, 40))]
)
@pytest.mark.parametrize("make", [random_network, random_vector_network])
def test_random_graphs_share_their_scratch_memory(tmp_path, make, seed):
    graph = on_host(make(random := np.random.default_rng(seed)))
    if all(type(node.operator) in FORMS for node in graph.nodes):
        check(tmp_path, graph, random_inputs(graph, random))
    else:
        assert b"CALLBACKS 0" not in files_of(graph)["systolith_model.h"]


def test_bad_indices_and_divisors_are_refused(tmp_path):
    x, index = values(INT32, 3, 2), np.int32([1])
    cases = [
        (ops.Gather(0), x, index),
        (ops.GatherND(from_end=True), x, index),
        (ops.ScatterND(), x, index, x[0]),
        (ops.Elementwise("mod"), x, index),
        (ops.Elementwise("pow"), x, index),
    ]
    graph, inputs = graph_of(cases)
    host, outputs = Host(tmp_path, files_of(graph)), [x.copy() for _ in cases]
    assert host.attempt(inputs.values(), outputs) == "done"
    for case, bad in ((0, 3), (0, -1), (1, -4), (2, 2**31 - 1), (3, 0), (4, -1)):
        given = inputs | {f"{case}.1": np.int32([bad])}
        assert "out of range" in host.attempt(given.values(), outputs)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rv32imc", "c++"])
def test_every_form_compiles_elsewhere_without_warnings(tmp_path, target):
    graph, _ = graph_of([case for cases in CASES.values() for case in cases])
    Host(tmp_path, files_of(graph))
    sources = "-c", *tmp_path.glob("*.c")
    if target == "c++":
        compiler("-x", "c++", "-std=c++11", *STRICT, *sources, cwd=tmp_path)
    else:
        for_risc_v(*sources, cwd=tmp_path)
