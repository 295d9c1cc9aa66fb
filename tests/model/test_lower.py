"""The form that `lower` leaves for the driver. The oracle tests check that it keeps the bits."""

from dataclasses import replace

import numpy as np
import pytest

from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.builder import GraphBuilder
from systolith_model.execute import execute
from systolith_model.graph import Quantization
from systolith_model.passes import lower, verify_lowered
from tests.model import tosa_graphs
from tests.model.verifying import verify

MEANING = Quantization(0.05, 3)
WEIGHTS = np.random.default_rng(0).integers(-8, 8, (2, 3, 3, 2), np.int8)
CONV = ops.IntConv2d(WEIGHTS, 4, np.zeros(2, np.int32), input_zero_point=3)
RESCALE = ops.Rescale(0, scales.requantize(0.05, 1))
MARGINS = ((0, 0), (1, 2), (0, 1), (0, 0))


def chain(*operators, dtype=np.int8):
    builder = GraphBuilder("chain")
    x = builder.input("x", (1, 6, 6, 2), dtype)
    for index, operator in enumerate(operators):
        x = builder.add(f"n{index}", operator, x)
    return builder


def lowered(builder, *outputs):
    graph = builder.finish(outputs)
    result = lower(graph)
    verify(result)
    sample = (
        np.random.default_rng(1).integers(0, 256, (1, 6, 6, 2)).astype(graph.tensors["x"].dtype)
    )
    shared = graph.tensors.keys() & result.tensors.keys()
    np.testing.assert_equal(*(execute(each, {"x": sample}, shared) for each in (result, graph)))
    return result


def kinds(graph):
    return [node.operator.kind for node in graph.nodes]


def test_pad_convolution_rescale_and_clamp_become_one_layer():
    builder = chain(ops.Pad(MARGINS, 3), CONV, RESCALE, ops.Clamp(-5, 50), ops.Clamp(0, 0))
    (node,) = lowered(builder, "n3").nodes
    assert (node.name, node.output, set(node.fused)) == ("n1", "n3", {"n0", "n2", "n3"})
    assert node.operator.padding == (1, 2, 0, 1)


def test_what_would_change_a_result_is_not_fused():
    assert kinds(lowered(chain(ops.Pad(MARGINS, 0), CONV), "n1")) == ["pad", "conv2d"]
    assert kinds(lowered(chain(CONV, RESCALE), "n0", "n1")) == ["conv2d", "rescale"]
    by_column = ops.Rescale(0, scales.requantize([0.01, 0.02, 0.03, 0.04], 0))
    builder = chain(CONV, ops.Reshape((1, 8, 4)), by_column)
    assert kinds(lowered(builder, "n2")) == ["conv2d", "reshape", "rescale"]


def test_transposes_cancel():
    builder = chain(ops.Transpose((0, 3, 1, 2)), ops.Transpose((0, 2, 3, 1)), CONV)
    assert kinds(lowered(builder, "n2")) == ["conv2d"]


@pytest.mark.parametrize(("place", "kind"), [(2, "resize_nearest"), (1, "concat")])
def test_tiling_is_a_resize_only_if_it_repeats_each_pixel(place, kind):
    builder = chain(ops.Reshape((1, 6, 1, 6, 2) if place == 2 else (1, 1, 6, 6, 2)))
    twice = builder.constant("twice", np.zeros(2, np.int32))
    builder.add("rows", ops.Gather(place), "n0", twice)
    builder.add("tall", ops.Reshape((12, 6, 1, 2)), "rows")
    builder.add("columns", ops.Gather(2), "tall", twice)
    builder.add("image", ops.Reshape((1, 12, 12, 2)), "columns")
    found = kinds(lowered(builder, "image"))
    assert found == [kind] if place == 2 else kind in found


def test_uint8_is_converted_once():
    steps = ops.Quantize(0.5, 3, np.dtype(np.uint8)), CONV
    graph = lowered(chain(*steps, dtype=np.float32), "n1")
    assert kinds(graph) == ["quantize", "conv2d"]
    assert graph.nodes[1].operator.input_zero_point == -125
    builder = chain(ops.Recenter(), ops.Pad(MARGINS, 3), ops.MaxPool((2, 2), (1, 1)), CONV)
    assert kinds(lowered(builder, "n3")) == ["pad", "max_pool2d", "conv2d"]


def test_functions_of_one_tensor_become_one_table():
    builder = chain(scales.logistic(MEANING))
    builder.add("silu", scales.mul(MEANING, scales.PROBABILITY, MEANING), "x", "n0")
    scalar = builder.add("folded", ops.Reshape((1,)), builder.constant("c", np.array(9, np.int8)))
    builder.add("shifted", scales.add(MEANING, MEANING, MEANING), "silu", scalar)
    (node,) = lowered(builder, "shifted").nodes
    assert isinstance(node.operator, ops.Lookup)


def test_a_transposed_convolution_keeps_its_macs_and_wastes_none_on_zeros():
    layer = ops.IntTransposeConv2d(WEIGHTS, 4, CONV.bias, (2, 2), (0, 1, 0, 1), 3)
    graph = lowered(chain(layer, RESCALE), "n1")
    assert kinds(graph) == ["conv2d"] * 4 + ["interleave"]
    phases = graph.nodes[:4]
    assert sum(node.operator.weights.size for node in phases) == WEIGHTS.size
    assert sum(node.file_macs for node in phases) == 36 * WEIGHTS.size


@pytest.mark.parametrize("seed", range(6))
def test_tosa_idioms_become_layers(seed):
    def after(step):
        return lower(tosa_graphs.read(tosa_graphs.random_graphs(seed, [step], 1).document()))

    assert kinds(after(tosa_graphs.conv)) == ["conv2d"]
    *reversal, last = kinds(after(tosa_graphs.add))
    assert last in ("add", "sub")
    assert set(reversal) <= {"slice", "concat"}
    product = kinds(after(tosa_graphs.matmul))
    assert product == ["reshape", "fully_connected", "reshape"] or "slice" in product


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("zero_points", [(0, 0), (5, 0), (0, 127), (127, 3)])
def test_a_product_loses_its_zero_points(zero_points, dtype):
    builder = chain(ops.Reshape((2, 9, 4)), ops.Transpose((0, 2, 1)), dtype=dtype)
    builder.add("product", ops.IntMatMul(*zero_points), "n0", "n1")
    graph = lowered(builder, "product")
    (product,) = (node for node in graph.nodes if graph.macs(node))
    assert (product.name, product.operator) == ("product", ops.IntMatMul())
    large = [
        node.operator.kind for node in graph.nodes if graph.tensors[node.output].shape[1:] == (9, 9)
    ]
    assert large == [
        "matmul",
        *["add"] * (2 if dtype == np.uint8 else np.count_nonzero(zero_points)),
    ]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("count_padding", [False, True])
def test_an_average_in_float_is_a_convolution_and_a_division(dtype, count_padding):
    pool = ops.AveragePool((2, 3), (1, 2), (1, 0, 1, 2), count_padding, (0, 1), ops.Rounding.EVEN)
    graph = lowered(chain(pool, dtype=dtype), "n0")
    assert kinds(graph)[-4:] == ["depthwise_conv2d", "cast", "div", "quantize"]
    assert (graph.nodes[-4].name, graph.nodes[-4].file_macs) == ("n0", 0)


def test_a_maximum_of_uint8_is_taken_as_int8():
    graph = lowered(chain(ops.MaxPool((2, 2), (1, 1), (1, 0, 0, 1)), CONV, dtype=np.uint8), "n1")
    assert kinds(graph) == ["recenter", "max_pool2d", "conv2d"]


@pytest.mark.parametrize(("bounds", "step"), [((1, 2), 1), ((2, -1, -2), 4)])
def test_a_slice_of_a_reversed_tensor_is_one_slice(bounds, step):
    steps = ops.Slice.along((1, 6, 6, 2), 1, 5, -1, -2), ops.Slice.along((1, 3, 6, 2), 1, *bounds)
    (node,) = lowered(chain(*steps), "n1").nodes
    assert node.operator.step[1] == step


@pytest.mark.parametrize(
    ("operator", "indices", "pieces"),
    [
        (ops.Gather(1), [[0, 2, 4], [1, 2, 3]], 2),
        (ops.Gather(-2, from_end=True), [-1, 0, 0, 1], 3),
        (ops.Gather(0), [0] * 5, 5),
        (ops.Slice((0, 5, 1, 0), (1, -1, 5, 2), (1, -2, 1, 1)), None, 3),
        (ops.ResizeNearest((5, 0, 1, 2, 3, 4, 5, 0), (0, 1, 2)), None, 3),
    ],
)
def test_constant_indices_become_slices(operator, indices, pieces):
    builder = chain()
    more = [builder.constant("indices", np.array(indices))] if indices else []
    graph = lowered(builder, builder.add("chosen", operator, "x", *more))
    assert set(kinds(graph)) <= {"slice", "concat", "reshape"}
    assert max(len(node.inputs) for node in graph.nodes) == pieces


def test_a_new_tensor_never_takes_the_name_of_one_that_was_dropped():
    builder = chain(CONV, dtype=np.uint8)
    builder.add("x:int8", ops.Cast(np.dtype(np.int8)), "x")
    assert lowered(builder, "n0").nodes[0].output == "x:int8_2"


@pytest.mark.parametrize(
    ("builder", "fault"),
    [
        (chain(CONV, RESCALE), "nothing reads tensor 'n1'"),
        (chain(CONV, dtype=np.uint8), "'n0' reads uint8"),
        (chain(ops.IntTransposeConv2d(WEIGHTS, 4, CONV.bias)), "'n0' is a transposed convolution"),
        (chain(ops.Recenter(), ops.Recenter()), "'n1' follows another recenter"),
    ],
)
def test_the_verifier_names_what_lowering_should_have_removed(builder, fault):
    with pytest.raises(AssertionError, match=fault):
        verify_lowered(builder.finish(["n0"]))
    lowered(builder, "n0")


@pytest.mark.parametrize("shape", [(1,), (4,)])
@pytest.mark.parametrize("function", ["div", "mod", "pow"])
def test_a_function_that_refuses_some_int8_is_no_table(function, shape):
    builder = GraphBuilder("quotient")
    operands = builder.constant("c", np.full(shape, 3, np.int8)), builder.input("x", (200, 4), "i1")
    graph = lower(builder.finish([builder.add("y", ops.Elementwise(function), *operands)]))
    result = execute(graph, {"x": np.full((200, 4), 2, np.int8)})["y"]
    assert (result == {"div": 1, "mod": 1, "pow": 9}[function]).all()


def test_a_sum_that_is_rescaled_by_channel_becomes_a_table_for_each():
    builder = GraphBuilder("sum")
    halved = builder.add(
        "halved", ops.Lookup(ops.EVERY_INT8 // 2), builder.input("x", (256, 2), "i1")
    )
    add = scales.add(MEANING, MEANING, MEANING)
    add = replace(add, requantize=scales.requantize([2**-20, 2**-21], 0))
    graph = builder.finish([builder.add("y", add, "x", halved)])
    (node,) = (result := lower(graph)).nodes
    assert isinstance(node.operator, ops.ChannelLookup)
    inputs = {"x": np.stack([ops.EVERY_INT8] * 2, 1)}
    np.testing.assert_equal(execute(result, inputs), execute(graph, inputs))
