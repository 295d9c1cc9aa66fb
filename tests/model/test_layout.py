"""Transposes cancel or shrink, and no tensor changes."""

from math import prod

import numpy as np
import pytest

from systolith_model import operators as ops
from systolith_model.execute import execute
from systolith_model.passes import lower
from systolith_model.passes.float_folding import fold_float
from systolith_model.passes.movement import movements
from tests.model.quantize.networks import Network, agreement, kinds, samples
from tests.model.verifying import verify


def rewritten(graph):
    """Lowered and folded, each checked against the graph."""
    inputs, lowered, folded = samples(graph), lower(graph), fold_float(graph)
    verify(lowered)
    expected, actual = (execute(each, inputs, graph.tensors) for each in (graph, lowered))
    for name, values in actual.items():
        assert (values.shape, values.tobytes()) == (expected[name].shape, expected[name].tobytes())
    assert agreement(graph, folded, inputs) > 90
    return lowered, folded


def transposed_elements(graph):
    moves = [(graph.tensors[node.inputs[0]].shape, node.operator) for node in graph.nodes]
    return sum(
        prod(shape)
        for shape, move in moves
        if isinstance(move, ops.Transpose) and not movements(shape, [move])[0].keeps_rows
    )


def random_shape(generator, size):
    shape = []
    while len(shape) < 3:
        shape.append(int(generator.choice([n for n in range(1, 7) if size % n == 0])))
        size //= shape[-1]
    return (*shape[generator.integers(2) * (shape[0] == 1) :], size)


def random_step(net, generator, x, y):
    shape = net.tensor(x).shape
    axis = int(generator.integers(len(shape)))
    thin = [size if generator.random() < 0.5 else 1 for size in shape[axis:]]
    y = y if net.tensor(y).shape == shape else x
    order = tuple(generator.permutation(len(shape)).tolist())
    steps = [
        *[lambda: net.then(ops.Transpose(order), x)] * 5,
        *[lambda: net.then(ops.Reshape(random_shape(generator, prod(shape))), x)] * 2,
        lambda: net.act("leaky_relu", x),
        lambda: net.norm(x),
        lambda: net.dense(x, shape[-1]),
        lambda: net.then(ops.Elementwise("sub"), x, y),
        lambda: net.then(ops.Elementwise("mul"), net.value(net.random(*thin)), x),
        lambda: net.then(ops.Elementwise("add"), x, net.value(net.random(*thin))),
        lambda: net.then(ops.Concat(axis - len(shape)), x, y),
        lambda: net.then(ops.Slice.along(shape, axis, shape[axis] - 1, -1, -2), x),
        lambda: net.then(ops.Pad(tuple((0, int(a == axis)) for a in range(len(shape))), 1), x),
        lambda: net.then(ops.Reduce("max", (axis,), len(shape) < 3), x),
        lambda: net.then(ops.Elementwise("add"), x, net.then(ops.Reduce("max", (0,)), x)),
        lambda: net.then(ops.Reduce("sum", (axis,), True), x),
        lambda: net.then(ops.Softmax(axis), x),
    ]
    return steps[generator.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(100))
def test_a_random_graph_keeps_every_tensor(seed):
    net, generator = Network((2, 3, 4, 6)), np.random.default_rng(seed)
    tensors = [net.x]
    for _ in range(14):
        tensors.append(random_step(net, generator, tensors[-1], str(generator.choice(tensors))))
    rewritten(net.finish({tensors[-1]: None, str(generator.choice(tensors[1:])): None}))


def test_a_residual_stream_takes_the_layout_of_its_layers():
    net, swap = Network((1, 3, 3, 8)), ops.Transpose((0, 2, 1))
    x = net.then(ops.Reshape((1, 8, 9)), net.then(ops.Transpose((0, 3, 1, 2)), net.conv(net.x)))
    x = net.then(ops.Concat(2), net.value(net.random(1, 8, 1)), x)
    for _ in range(2):
        y = net.then(ops.Normalize((1,), 1e-5), x)
        for function in ("mul", "add"):
            y = net.then(ops.Elementwise(function), y, net.value(net.random(1, 8, 1)))
        y = net.then(ops.Elementwise("add"), y, x)
        x = net.then(ops.Elementwise("add"), y, net.then(swap, net.dense(net.then(swap, y), 8)))
    _, folded = rewritten(net.finish([net.then(swap, x)]))
    block = ["layer_norm", "affine", "add", "fully_connected", "add"]
    assert kinds(folded) == ["conv2d", "reshape", "concat", *block * 2]


def test_lowering_moves_exact_operators_and_leaves_float_sums():
    def between_transposes(*operators):
        net = Network((1, 5, 8))
        x = net.then(ops.Transpose((0, 2, 1)), net.dense(net.x, 8))
        for function in ("mul", "add"):
            x = net.then(ops.Elementwise(function), x, net.value(net.random(8, 1)))
        for operator in operators:
            x = net.then(operator, x)
        lowered, _ = rewritten(net.finish([net.dense(net.then(ops.Transpose((0, 2, 1)), x))]))
        return kinds(lowered)[1:-1]

    assert between_transposes(ops.Reduce("max", (2,), True)) == ["affine", "reduce_max"]
    assert "transpose" in between_transposes(ops.Softmax(1))


def test_cutting_an_image_into_patches_moves_whole_pixels():
    net = Network((1, 4, 6, 8))
    x = net.then(ops.Transpose((0, 3, 1, 2)), net.conv(net.x))
    for shape, order in (((16, 2, 3, 2), (0, 2, 1, 3)), ((1, 8, 6, 4), (0, 3, 2, 1))):
        x = net.then(ops.Transpose(order), net.then(ops.Reshape(shape), x))
    for graph in rewritten(net.finish([net.dense(x)])):
        assert (kinds(graph).count("transpose"), transposed_elements(graph)) == (1, 0)


def test_a_scale_for_the_whole_input_does_not_keep_its_transpose_from_the_edge():
    net = Network((1, 4, 6, 6))
    peak = net.then(ops.Reduce("max", (0, 1, 2, 3), keep_dims=True), net.x)
    x = net.then(ops.Transpose((0, 2, 3, 1)), net.then(ops.Elementwise("div"), net.x, peak))
    lowered, _ = rewritten(
        net.finish([net.dense(net.then(ops.Elementwise("mul"), net.conv(x), peak))])
    )
    assert " ".join(kinds(lowered)) == "transpose reduce_max div conv2d mul fully_connected"


def test_what_is_computed_twice_is_computed_once():
    net = Network((2, 8))
    halves = [net.then(ops.Elementwise("max"), net.x, net.value(x)) for x in (0.0, 0.0, -0.0)]
    lowered, _ = rewritten(net.finish([net.dense(net.act("exp", x)) for x in halves]))
    assert sorted(kinds(lowered)) == ["exp"] * 2 + ["fully_connected"] * 3 + ["max"] * 2


def test_an_operand_needs_no_reshape_to_broadcast():
    net = Network((2, 8))
    peak = net.then(ops.Reshape((1, 1)), net.then(ops.Reduce("max", (0, 1)), net.x))
    lowered, _ = rewritten(net.finish([net.then(ops.Elementwise("div"), net.x, peak)]))
    assert kinds(lowered) == ["reduce_max", "div"]
