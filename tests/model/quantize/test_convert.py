import json

import numpy as np
import pytest

from systolith_model import operators as ops
from systolith_model.errors import InputError
from systolith_model.execute import execute
from systolith_model.formats import ReadOptions, read_graph
from systolith_model.quantize import layer_errors, quantize
from systolith_model.quantize.calibrate import Histogram
from tests.model.quantize.networks import Network, agreement, classifier, kinds, samples, widths
from tests.model.verifying import verify


def convert(net, *outputs, least=28):
    graph = net.finish(outputs)
    inputs = samples(graph)
    integer = quantize(graph, weight_bits=8, inputs=inputs)
    verify(integer)
    assert integer.outputs == graph.outputs
    assert agreement(graph, integer, inputs) > least
    return integer


def test_a_classifier_is_integer_from_its_first_layer_to_its_softmax():
    graph = classifier()
    data = samples(graph, 40)
    integer = quantize(graph, weight_bits=8, calibration=data, inputs=samples(graph), savable=True)
    assert " ".join(kinds(integer)) == (
        "transpose quantize conv2d depthwise_conv2d conv2d add conv2d mean reshape "
        "fully_connected dequantize softmax"
    )
    for name in (*graph.inputs, *graph.outputs):
        assert integer.tensors[name].type == graph.tensors[name].type
    errors = layer_errors(graph, integer, samples(graph, seed=2))
    assert min(errors[node.output] for node in integer.nodes[2:-2] if node.output in errors) > 25
    assert {"relu", "relu6", "fully_connected", "softmax"} <= set(errors)
    assert not integer.warnings


def test_a_float_graph_gets_int4_and_a_warning_without_calibration_data():
    graph = classifier()
    integer = quantize(graph, inputs=samples(graph))
    assert set(widths(integer)) == {4}
    assert "without calibration data" in integer.warnings[-1]
    assert "input alone" in integer.assumptions[-1]


@pytest.mark.parametrize("function", ["leaky_relu", "sigmoid", "tanh", "hard_swish", "gelu", "elu"])
def test_an_activation_is_a_lookup(function):
    net = Network()
    integer = convert(net, net.conv(net.act(function, net.conv(net.x))))
    assert kinds(integer) == ["quantize", "conv2d", function, "conv2d", "dequantize"]
    assert isinstance(integer.nodes[2].operator, ops.Lookup)


def test_a_function_written_as_several_nodes_is_one_lookup():
    net = Network()
    x = net.conv(net.x)
    gate = net.then(ops.Clamp(0, 6), net.then(ops.Elementwise("add"), x, net.value(3)))
    product = net.then(ops.Elementwise("mul"), x, gate)
    integer = convert(net, net.conv(net.then(ops.Elementwise("div"), product, net.value(6))))
    assert len(integer.nodes) == 5
    assert set(integer.nodes[2].fused) == {"add", "clamp", "mul"}


def test_a_lookup_spends_no_steps_where_its_function_is_flat():
    net = Network()
    integer = convert(net, net.conv(net.act("tanh", net.conv(net.x, gain=30))), least=20)
    assert integer.tensors["conv2d"].quantization.scale * 255 < 10


def test_a_clamp_that_excludes_zero_holds():
    net = Network()
    integer = convert(net, net.then(ops.Clamp(0.5, 1), net.conv(net.x)))
    (result,) = execute(integer, samples(integer)).values()
    assert (result.min(), result.max()) == pytest.approx((0.5, 1), abs=0.005)


def test_tensors_joined_by_addressing_share_their_quantization():
    net = Network()
    parts = net.conv(net.x), net.act("relu", net.conv(net.x, gain=2))
    x = net.then(ops.Concat(3), *parts)
    x = net.then(ops.Slice.along((1, 8, 8, 16), 3, 4, 14), x)
    x = net.then(ops.Pad(((0, 0), (1, 1), (1, 1), (0, 0)), -9), x)
    x = net.then(ops.AveragePool((2, 2)), net.then(ops.MaxPool((2, 2), (1, 1)), x))
    integer = convert(net, net.conv(net.then(ops.Pad(((0, 0),) * 3 + ((0, 1),), -9), x)))
    assert len({integer.tensors[node.output].quantization for node in integer.nodes[1:-2]}) == 1


def test_a_small_tensor_is_requantized_for_a_concatenation_with_a_large_one():
    net = Network()
    small = net.conv(net.x)
    joined = net.then(ops.Concat(3), small, net.conv(net.x, gain=100))
    assert kinds(convert(net, net.conv(joined), net.conv(small))).count("requantize") == 1


def test_boxes_and_scores_are_joined_in_float():
    net = Network()
    joined = net.then(ops.Concat(3), net.conv(net.x, gain=500), net.conv(net.x))
    assert convert(net, joined).tensors["conv2d_2"].quantization.scale < 0.1


def test_other_operators_run_in_float_between_conversions():
    net = Network()
    x = net.conv(net.x)
    divisor = net.act("exp", net.conv(net.then(ops.AveragePool((8, 8)), x), kernel=1))
    integer = convert(net, net.conv(net.then(ops.Elementwise("div"), x, divisor)))
    assert kinds(integer).count("quantize") == 2
    assert integer.tensors["div"].dtype == np.float32


def integer_between_layers(net, x):
    integer = convert(net, net.dense(x), least=26)
    assert {integer.tensors[node.output].dtype.name for node in integer.nodes[:-1]} == {"int8"}
    return kinds(integer)


@pytest.mark.parametrize(
    "function", ["add", "sub", "mul", "max", "min", "prelu", "squared_difference"]
)
@pytest.mark.parametrize("other", ["gate", "constant"])
@pytest.mark.parametrize("step", [1, -1])
def test_arithmetic_between_layers_is_integer(function, other, step):
    net = Network()
    x = net.conv(net.x)
    gate = net.act("sigmoid", net.conv(net.then(ops.AveragePool((8, 8)), x), kernel=1))
    operands = x, gate if other == "gate" else net.value(net.random(8, 1, 8))
    result = net.then(ops.Elementwise(function), *operands[::step])
    assert function in integer_between_layers(net, net.act("relu", result))


@pytest.mark.parametrize(
    "operator",
    [
        ops.Reduce("mean", (2,)),
        ops.Reduce("mean", (-1,), keep_dims=True),
        ops.Reduce("sum", (0, 1)),
        ops.Reduce("max", (1, 3)),
        ops.ResizeBilinear(tuple(np.arange(16) / 2 - 0.25), tuple(np.linspace(0, 7, 10))),
    ],
)
def test_reductions_and_resizes_between_layers_are_integer(operator):
    net = Network()
    x = net.then(operator, net.act("relu", net.conv(net.x)))
    integer_between_layers(net, net.act("relu", net.norm(x)))


def test_constants_are_joined_and_channels_are_chosen_as_integers():
    net = Network()
    x = net.then(ops.Concat(1), net.value(net.random(1, 1, 8, 8) * 3), net.conv(net.x))
    indices = net.constant("indices", np.array([5, 0, 0, 3]))
    integer_between_layers(net, net.then(ops.Gather(3), x, indices))


def test_a_variance_and_a_constant_mask_stay_in_float():
    net = Network()
    x = net.conv(net.x)
    squares = net.then(ops.Elementwise("squared_difference"), x, net.conv(net.x))
    masked = net.then(ops.Elementwise("add"), x, net.value(np.tri(8) * -1e9))
    results = net.then(ops.Reduce("max", (3,)), squares), net.act("relu", masked)
    integer = convert(net, *map(net.dense, results))
    assert integer.tensors[squares].dtype == integer.tensors[masked].dtype == np.float32


def test_a_norm_after_an_activation_is_a_depthwise_layer_that_the_file_did_not_ask_for():
    net = Network()
    integer = convert(net, net.conv(net.act("relu", net.norm(net.act("relu", net.conv(net.x))))))
    assert (integer.nodes[2].operator.kind, integer.nodes[2].file_macs) == ("depthwise_conv2d", 0)


def test_an_output_may_also_feed_a_layer():
    net = Network()
    first = net.conv(net.x)
    integer = convert(net, net.then(ops.Elementwise("sub"), first, net.conv(first)), first, net.x)
    assert kinds(integer).count("quantize") == 1


@pytest.mark.parametrize(("bits", "least"), [(8, 30), (4, 15)])
def test_transposed_convolution(bits, least):
    net = Network()
    layer = ops.TransposeConv2d(net.random(6, 3, 3, 4), net.random(6), (2, 2), (1, 0, 1, 0))
    graph = net.finish([net.act("relu", net.then(layer, net.x))])
    integer = quantize(graph, weight_bits=bits, inputs=samples(graph))
    assert set(widths(integer)) == {bits}
    assert agreement(graph, integer, samples(graph)) > least


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("gain", [0, 1e-20])
@pytest.mark.parametrize("level", [0, 1])
def test_dead_weights_and_dead_inputs_leave_the_bias(bits, gain, level):
    net = Network()
    layer = ops.Conv2d(net.random(2, 1, 1, 4) * gain, np.float32([50, -20]))
    graph = net.finish([net.then(layer, net.x)])
    inputs = {"x": samples(graph)["x"] * level}
    integer = quantize(graph, weight_bits=bits, calibration=inputs, inputs=inputs)
    assert agreement(graph, integer, inputs) > 40


def test_a_rare_outlier_does_not_set_the_range():
    histogram = Histogram()
    values = np.random.default_rng(0).standard_normal(4_000_000, np.float32)
    histogram.add(np.append(values, np.float32(40)))
    assert 4 < histogram.best_range().high < 30


def test_an_infinite_activation_names_its_node():
    net = Network()
    graph = net.finish([net.conv(net.act("exp", net.conv(net.x, gain=1000)))])
    with pytest.raises(InputError, match=r"node 'exp'.*NaN or infinity"):
        quantize(graph, inputs=samples(graph))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({}, "no samples for the graph's input 'x'"),
        ({"x": np.zeros((5, 8, 8, 3))}, r"samples of shape \(3, 8, 8\)"),
        ({"x": np.zeros((0, 3, 8, 8))}, "has shape"),
        ({"x": np.full((2, 3, 8, 8), np.nan)}, "NaN"),
        ({"x": np.full((2, 3, 8, 8), "a")}, "must be float32"),
    ],
)
def test_bad_calibration_data(data, cause):
    graph = classifier()
    with pytest.raises(InputError, match=cause):
        quantize(graph, calibration=data, inputs=samples(graph))


@pytest.mark.parametrize("family", ["tvm", "vega"])
def test_shared_float_cases_keep_20_db_with_8_bits(shared, family):
    (folder,) = (shared / "cases" / family).iterdir()
    case, value = json.loads((folder / "case.json").read_text()), np.load(folder / "input-0.npy")
    options = ReadOptions(weights=folder / case["weights"], input_shapes={"": value.shape})
    graph = read_graph(folder / case["graph"], options)
    inputs = {graph.inputs[0]: value}
    errors = layer_errors(graph, quantize(graph, weight_bits=8, inputs=inputs), inputs)
    assert errors[graph.outputs[0]] >= 20


def test_without_calibration_data_the_weights_are_fitted_to_the_input():
    graph = classifier()
    inputs = samples(graph)
    blind = quantize(quantize(graph, weight_bits=8, inputs=inputs), weight_bits=4, inputs=inputs)
    fitted = quantize(graph, inputs=inputs)
    assert agreement(graph, fitted, inputs) > agreement(graph, blind, inputs) + 6


@pytest.mark.parametrize(
    ("left", "right"),
    [((8, 48), (48, 8)), ((2, 4, 6, 8), (2, 4, 8, 6)), ((2, 1, 24, 8), (4, 8, 12))],
)
def test_a_product_of_two_activations_is_integer(left, right):
    net = Network((1, 384))
    a, b = net.then(ops.Reshape(left), net.x), net.then(ops.Reshape(right), net.x)
    integer = convert(net, net.then(ops.MatMul(), a, b))
    assert [type(n.operator) for n in integer.nodes if integer.macs(n)] == [ops.IntMatMul]


def test_a_mask_is_added_in_float():
    net = Network((1, 16))
    mask = net.then(ops.Affine(*np.float32([[0] * 16, [0] * 12 + [-1e9] * 4])), net.x)
    logits = net.then(ops.Elementwise("add"), net.dense(net.x, 16), mask)
    convert(net, net.then(ops.Softmax(), logits))


def test_a_grouped_transposed_convolution_is_integer():
    net = Network()
    layer = ops.TransposeConv2d(net.random(6, 2, 2, 2), net.random(6), (2, 2), groups=2)
    integer = convert(net, net.then(layer, net.x))
    assert any(isinstance(node.operator, ops.IntTransposeConv2d) for node in integer.nodes)
