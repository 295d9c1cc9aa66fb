"""Small float networks for the quantizer's tests."""

from functools import cache

import numpy as np

from systolith.driver.lower.rules import Place, place_of
from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.execute import execute
from systolith_model.passes import lower
from systolith_model.quantize.measure import signal_to_noise
from systolith_model.quantize.primitives.expression import constant


class Network(GraphBuilder):
    def __init__(self, shape=(1, 8, 8, 4)):
        super().__init__("network")
        self.generator = np.random.default_rng(0)
        self.x = self.input("x", shape, np.float32)

    def random(self, *shape):
        return self.generator.standard_normal(shape, np.float32)

    def then(self, operator, *inputs):
        return self.add(self.fresh(operator.kind), operator, *inputs)

    def value(self, data):
        return self.constant(self.fresh("constant"), np.asarray(data, np.float32))

    def conv(self, x, outputs=8, kernel=3, gain=1, groups=1, **geometry):
        weights = self.random(outputs, kernel, kernel, self.tensor(x).shape[3] // groups)
        weights *= gain / weights[0].size ** 0.5
        geometry = {"padding": (kernel // 2,) * 4, "groups": groups} | geometry
        return self.then(ops.Conv2d(weights, self.random(outputs) * gain / 4, **geometry), x)

    def dense(self, x, outputs=10):
        depth = self.tensor(x).shape[-1]
        layer = ops.FullyConnected(
            self.random(outputs, depth) / depth**0.5, self.random(outputs) / 9
        )
        return self.then(layer, x)

    def norm(self, x):
        channels = self.tensor(x).shape[-1]
        return self.then(ops.BatchNorm(1 + self.random(channels) / 4, self.random(channels) / 4), x)

    def act(self, function, x):
        return self.then(ops.Activation(function, alpha=0.1), x)

    def double(self, x):
        sizes = self.tensor(x).shape[1:3]
        return self.then(
            ops.ResizeNearest(*(tuple(i // 2 for i in range(2 * n)) for n in sizes)), x
        )


def classifier(batch=1):
    """Takes NCHW, as an exported model does."""
    net = Network((batch, 3, 8, 8))
    x = net.then(ops.Transpose((0, 2, 3, 1)), net.x)
    x = net.act("relu", net.norm(net.conv(x, 16)))
    branch = net.act("relu6", net.norm(net.conv(x, 16, groups=16)))
    x = net.act("relu", net.then(ops.Elementwise("add"), x, net.conv(branch, 16, 1)))
    x = net.act("relu", net.conv(x, 24, stride=(2, 2)))
    return net.finish([net.then(ops.Softmax(), net.dense(net.then(ops.Reduce("mean", (1, 2)), x)))])


def samples(graph, count=None, seed=1):
    """Inputs whose elements are alike within a sample, as a picture's are."""
    batch, *shape = graph.tensors["x"].shape
    count, generator = count or batch, np.random.default_rng(seed)
    level = generator.standard_normal((count, shape[0], *[1] * (len(shape) - 1)), np.float32)
    return {"x": level + generator.standard_normal((count, *shape), np.float32) / 2}


def agreement(expected, actual, inputs):
    """The worst output's signal-to-noise ratio."""
    first, second = execute(expected, inputs), execute(actual, inputs)
    return min(signal_to_noise(first[name], second[name]) for name in expected.outputs)


def kinds(graph):
    return [node.operator.kind for node in graph.nodes]


def widths(graph):
    return [node.operator.weight_bits for node in graph.nodes if hasattr(node.operator, "bias")]


def assert_primitive(graph):
    """The accelerator has every operator of it."""
    graph = lower(graph)
    assert not [node.name for node in graph.nodes if place_of(graph, node) == Place.HOST]


def evaluate(function, *arrays):
    """A function of expressions, on float32 arrays."""

    def run(value):
        if value.operator is None:
            return value.data
        with np.errstate(all="ignore"):
            return value.operator.execute(*map(run, value.operands))

    run = cache(run)
    return run(function(*map(constant, arrays)))
