"""Channel shuffles go into the layers' weights, and no tensor changes."""

from functools import partial

import numpy as np
import pytest

from systolith_model import operators as ops
from systolith_model.execute import execute
from systolith_model.passes import lower
from systolith_model.passes.movement import movements
from systolith_model.quantize import quantize
from tests.model.quantize.networks import Network, kinds, samples
from tests.model.verifying import verify


def lowered(net, *outputs):
    graph = net.finish(outputs)
    inputs = samples(graph)
    integer = quantize(graph, weight_bits=8, inputs=inputs)
    result = lower(integer)
    verify(result)
    shared = integer.tensors.keys() & result.tensors.keys()
    np.testing.assert_equal(*(execute(each, inputs, shared) for each in (result, integer)))
    assert sum(map(result.macs, result.nodes)) == sum(map(integer.macs, integer.nodes))
    return result


def in_nchw(net, x, shape, order, result):
    """As an exporter spells it."""
    for move in (ops.Transpose((0, 3, 1, 2)), ops.Reshape(shape), ops.Transpose(order)):
        x = net.then(move, x)
    return net.then(ops.Transpose((0, 2, 3, 1)), net.then(ops.Reshape(result), x))


def shuffle(net, x, groups):
    batch, *size, depth = net.tensor(x).shape
    shape = batch, groups, depth // groups, *size
    return in_nchw(net, x, shape, (0, 2, 1, 3, 4), (batch, depth, *size))


def cut(net, x, *bounds):
    return net.then(ops.Slice.along(net.tensor(x).shape, 3, *bounds), x)


def most_pieces(graph):
    assert {step for node in graph.nodes for step in getattr(node.operator, "step", ())} <= {1}
    return max(len(node.inputs) for node in graph.nodes)


@pytest.mark.parametrize("split", ["halves", "even and odd"])
@pytest.mark.parametrize("groups", [2, 4])
def test_shufflenet_v2_needs_only_a_few_slices(split, groups):
    net = Network((2, 3, 3, 4))
    x = net.conv(net.x, 64)
    for _ in range(3):
        bounds = [(0, 32), (32, 64)] if split == "halves" else [(0, 64, 2), (1, 64, 2)]
        kept, x = (cut(net, x, *each) for each in bounds)
        x = net.conv(net.conv(net.act("relu", net.conv(x, 32, 1)), 32, groups=32), 32, 1)
        x = shuffle(net, net.then(ops.Concat(3), kept, x), groups)
    graph = lowered(net, net.conv(net.conv(x, 64, groups=64)), net.conv(x))
    assert not {"transpose", "gather"} & set(kinds(graph))
    assert most_pieces(graph) <= 12


@pytest.mark.parametrize(("groups", "transposes"), [(2, 0), (3, 0), (8, 1)])
def test_grouped_convolutions_read_slices_unless_those_are_too_short(groups, transposes):
    net = Network((1, 3, 3, 24))
    x = shuffle(net, net.act("relu", net.conv(net.x, 48, 1, groups=groups)), groups)
    graph = lowered(net, net.conv(net.conv(x, 48, groups=48), 24, 1, groups=groups))
    assert kinds(graph).count("transpose") == transposes
    assert most_pieces(graph) == (1 if transposes else groups**2)


def test_the_writer_takes_a_shuffle_that_its_reader_cannot():
    net = Network()
    x = shuffle(net, net.act("silu", net.conv(net.x, 24)), 3)
    graph = lowered(net, net.conv(net.then(ops.Elementwise("add"), x, net.conv(net.x, 24))))
    assert sorted(kinds(graph)[1:-1]) == ["add", "conv2d", "conv2d", "conv2d", "silu"]


def test_a_pixel_shuffle_and_its_inverse_move_whole_pixels():
    net = Network((1, 3, 5, 4))
    x = in_nchw(net, net.conv(net.x, 32), (1, 8, 2, 2, 3, 5), (0, 1, 4, 2, 5, 3), (1, 8, 6, 10))
    x = in_nchw(net, net.conv(x), (1, 8, 3, 2, 5, 2), (0, 1, 3, 5, 2, 4), (1, 32, 3, 5))
    graph = lowered(net, net.conv(x))
    moves = [node for node in graph.nodes if isinstance(node.operator, ops.Transpose)]
    found = [movements(graph.tensors[x.inputs[0]].shape, [x.operator])[0] for x in moves]
    assert [movement.loops[-1] for movement in found] == [(16, 1)] * 2


@pytest.mark.parametrize("seed", range(32))
def test_a_random_graph_keeps_every_tensor(seed):
    net, generator = Network((2, 2, 3, 4)), np.random.default_rng(seed)
    blocks = [
        *(partial(shuffle, net, groups=groups) for groups in (2, 3, 12)),
        *(partial(net.conv, outputs=24, groups=groups) for groups in (1, 1, 2, 24)),
        partial(net.act, "leaky_relu"),
        lambda x: net.then(ops.Elementwise("prelu"), x, net.value(net.random(24))),
        lambda x: net.then(ops.MaxPool((3, 3), (1, 1), (1, 1, 1, 1)), x),
        lambda x: net.then(ops.Elementwise("add"), x, earlier()),
        lambda x: net.then(ops.Concat(3), cut(net, x, 0, 12), cut(net, earlier(), 12, 24)),
        lambda x: cut(net, net.then(ops.Concat(-1), x, earlier()), 47, -1, -2),
    ]
    tensors = [net.conv(net.x, 24)]

    def earlier():
        return str(generator.choice(tensors[-3:]))

    for choice in generator.integers(len(blocks), size=8):
        tensors.append(blocks[choice](tensors[-1]))
    lowered(net, net.conv(tensors[-1]), *tensors[seed % 16 :][:1])
