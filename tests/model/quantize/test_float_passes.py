import numpy as np
import pytest

from systolith_model import operators as ops
from systolith_model.passes import lower
from systolith_model.passes.float_folding import fold_float
from systolith_model.passes.upsampling import split_upsampled_convolutions
from systolith_model.quantize import layer_errors, quantize
from systolith_model.quantize.measure import EXACT
from systolith_model.quantize.samples import graph_macs
from tests.model.quantize.networks import Network, agreement, kinds, samples


def fold(net, *outputs):
    graph = net.finish(outputs)
    folded = fold_float(graph)
    assert agreement(graph, folded, samples(graph)) > 100
    return folded


@pytest.mark.parametrize(
    ("function", "constant_first"),
    [("add", True), ("sub", True), ("sub", False), ("mul", False), ("div", False)],
)
def test_norms_and_channel_arithmetic_fold_into_the_convolution(function, constant_first):
    net = Network()
    constant = net.act("exp", net.value(net.random(1, 1, 1, 8)))
    operands = net.norm(net.conv(net.x)), constant
    last = net.then(ops.Elementwise(function), *operands[:: -1 if constant_first else 1])
    (node,) = fold(net, last).nodes
    assert (node.name, set(node.fused)) == ("conv2d", {"batch_norm", function})


def test_a_result_that_is_read_twice_keeps_its_norm():
    net = Network()
    conv = net.conv(net.x)
    assert kinds(fold(net, net.norm(conv), conv)) == ["conv2d", "batch_norm"]


def test_dividing_a_constant_by_a_tensor_is_not_folded():
    net = Network()
    last = net.then(ops.Elementwise("div"), net.value(2), net.conv(net.x))
    assert kinds(fold(net, last)) == ["conv2d", "div"]


@pytest.mark.parametrize(("value", "left"), [(0, ["conv2d"]), (1, ["pad", "conv2d"])])
def test_only_zero_padding_joins_the_convolution(value, left):
    net = Network()
    padded = net.then(ops.Pad(((0, 0), (0, 1), (2, 3), (0, 0)), value), net.x)
    assert kinds(fold(net, net.conv(padded))) == left


def test_a_transpose_and_a_norm_fold_into_the_fully_connected_layer_after_them():
    net = Network((2, 3, 4, 5))
    flat = net.then(ops.Reshape((2, 60)), net.then(ops.Transpose((0, 3, 1, 2)), net.x))
    hidden = net.norm(net.act("relu", net.dense(flat)))
    last = net.then(ops.MatMul(), hidden, net.value(net.random(10, 3)))
    assert kinds(fold(net, last)) == ["reshape", "fully_connected", "relu", "fully_connected"]


def test_padding_that_counts_goes_before_the_pool():
    net = Network()
    last = net.then(ops.AveragePool((3, 3), (2, 2), (1, 2, 1, 2), True, (1, 1)), net.x)
    assert kinds(fold(net, last)) == ["pad", "average_pool2d"]


@pytest.mark.parametrize("groups", [1, 4])
def test_a_convolution_of_a_doubled_image_takes_four_ninths_of_the_macs(groups):
    net = Network((2, 3, 5, 4))
    conv = net.conv(net.double(net.x), groups=groups)
    graph = net.finish([net.then(ops.Elementwise("mul"), conv, net.act("sigmoid", conv))])
    split = split_upsampled_convolutions(graph)
    assert agreement(graph, split, samples(graph)) > 100
    assert graph_macs(split) * 9 == graph_macs(graph) * 4
    assert sum(node.file_macs or 0 for node in split.nodes) == graph_macs(graph)
    assert kinds(split)[4:] == [*np.repeat(["sigmoid", "mul"], 4), "interleave"]


@pytest.mark.parametrize(
    "geometry", [{"stride": (2, 2)}, {"padding": (0, 2, 1, 1)}, {"dilation": (2, 2)}, {"kernel": 5}]
)
def test_other_convolutions_are_not_split(geometry):
    net = Network()
    graph = net.finish([net.conv(net.double(net.x), **geometry)])
    assert kinds(split_upsampled_convolutions(graph)) == kinds(graph)


def test_other_resizes_are_not_split():
    net = Network((1, 2, 2, 4))
    graph = net.finish([net.conv(net.then(ops.ResizeNearest((0, 1, 1, 1), (0, 0, 1, 1)), net.x))])
    assert kinds(split_upsampled_convolutions(graph)) == kinds(graph)


def test_the_phases_have_their_own_lookups_and_share_one_scale():
    net = Network()
    graph = net.finish([net.conv(net.act("leaky_relu", net.conv(net.double(net.x))))])
    inputs = samples(graph)
    integer = quantize(graph, weight_bits=8, inputs=inputs)
    assert kinds(integer)[1:-2] == [*["conv2d", "leaky_relu"] * 4, "interleave"]
    join = integer.nodes[-3]
    assert len({integer.tensors[name].quantization for name in (*join.inputs, join.output)}) == 1
    errors = layer_errors(graph, integer, inputs)
    assert min(errors[name] for name in join.inputs) > 30
    assert "interleave" not in kinds(quantize(graph, weight_bits=8, inputs=inputs, rewrite=False))


@pytest.mark.parametrize(("begin", "end", "is_joined"), [(9, 15, False), (7, 9, True)])
def test_a_slice_within_one_part_needs_no_concatenation(begin, end, is_joined):
    net = Network((2, 8))
    joined = net.then(ops.Concat(-1), net.x, net.act("abs", net.x))
    graph = net.finish([net.then(ops.Slice.along((2, 16), 1, begin, end), joined)])
    assert ("concat" in kinds(lower(graph))) == is_joined
    assert agreement(graph, lower(graph), samples(graph)) == EXACT
