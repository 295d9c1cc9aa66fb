"""Graphs at the edges of what int8 and int32 hold, and nodes that the user spares."""

import subprocess
import sys

import numpy as np
import pytest

from systolith_model import operators as ops
from systolith_model.errors import InputError
from systolith_model.execute import execute
from systolith_model.quantize import int4, quantize
from tests.model.quantize.networks import Network, agreement, classifier, kinds, samples, widths


def sum_of_ones(count, bias=0):
    net = Network((1, count))
    layer = ops.FullyConnected(np.ones((1, count), np.float32), np.full(1, bias, np.float32))
    return net.finish([net.then(layer, net.x)]), {"x": np.ones((1, count), np.float32)}


@pytest.mark.parametrize(("bits", "bias"), [(8, 0), (4, 0), (8, 30_000)])
def test_a_long_sum_gets_coarser_weights_and_does_not_wrap(bits, bias):
    graph, inputs = sum_of_ones(70_000, bias)
    integer = quantize(graph, weight_bits=bits, inputs=inputs)
    assert execute(integer, inputs)["fully_connected"] == pytest.approx(70_000 + bias, rel=0.01)
    assert "within int32" in integer.warnings[0]


def test_a_sum_too_long_for_any_weights_is_refused():
    graph, inputs = sum_of_ones(2**23 + 2**20)
    with pytest.raises(InputError, match="--keep-float"):
        quantize(graph, weight_bits=8, inputs=inputs)


@pytest.mark.parametrize("value", [-np.inf, np.finfo(np.float32).min, -1e4])
@pytest.mark.parametrize("place", ["first", "between", "last"])
def test_the_padding_of_a_max_pool_takes_no_part_in_the_range(value, place):
    net = Network()
    x = net.x if place == "first" else net.conv(net.x)
    x = net.then(ops.Pad(((0, 0), (1, 1), (1, 1), (0, 0)), value), x)
    x = net.then(ops.MaxPool((3, 3), (1, 1)), x)
    graph = net.finish([x if place == "last" else net.conv(x)])
    integer = quantize(graph, weight_bits=8, inputs=samples(graph))
    assert agreement(graph, integer, samples(graph)) > 30
    pool = integer.nodes[kinds(integer).index("max_pool2d")]
    assert integer.tensors[pool.output].dtype == np.int8


def test_scores_padded_with_a_mask_keep_their_resolution():
    net = Network((1, 16))
    scores = net.then(ops.Pad(((0, 0), (0, 2)), -1e9), net.dense(net.x))
    graph = net.finish([net.then(ops.Softmax(), scores)])
    integer = quantize(graph, weight_bits=8, inputs=samples(graph))
    assert agreement(graph, integer, samples(graph)) > 30


@pytest.mark.parametrize("name", ["conv2d", "batch_norm"])
def test_a_kept_layer_stays_float_with_what_is_folded_into_it(name):
    graph = classifier()
    integer = quantize(graph, inputs=samples(graph), keep_float=[name])
    layers = [node.operator for node in integer.nodes if hasattr(node.operator, "weights")]
    assert [layer.weights.dtype for layer in layers] == [np.float32, *[np.int8] * 4]
    assert "'conv2d'" in integer.assumptions[0]


def test_a_kept_activation_is_not_fused():
    graph = classifier()
    integer = quantize(graph, weight_bits=8, inputs=samples(graph), keep_float=["relu6"])
    assert "dequantize relu6 quantize" in " ".join(kinds(integer))


def test_keeping_every_layer_changes_no_value():
    net = Network()
    graph = net.finish([net.conv(net.double(net.x))])
    integer = quantize(graph, inputs=samples(graph), keep_float=["conv2d"])
    assert [node.operator for node in integer.nodes] == [node.operator for node in graph.nodes]
    assert [node.on_host for node in integer.nodes] == [False, True]


def test_a_kept_layer_of_an_integer_graph_is_not_narrowed():
    graph = classifier()
    wide = quantize(graph, weight_bits=8, inputs=samples(graph))
    narrow = quantize(wide, weight_bits=4, inputs=samples(graph), keep_float=["conv2d"])
    assert widths(narrow) == [8, 4, 4, 4, 4]


def test_keeping_an_unknown_node_is_an_error():
    graph = classifier()
    with pytest.raises(InputError, match="no node 'conv'; try 'conv2d'"):
        quantize(graph, inputs=samples(graph), keep_float=["conv"])


@pytest.mark.parametrize("calibrated", [False, True])
def test_fitting_a_layer_in_parts_gives_the_same_layer(monkeypatch, calibrated):
    net = Network()
    graph = net.finish([net.conv(net.x, 14, groups=2)])
    wide = quantize(graph, weight_bits=8, inputs=samples(graph))
    options = {"inputs": samples(graph), "calibration": samples(graph, 8) if calibrated else None}
    whole = quantize(wide, weight_bits=4, **options)
    monkeypatch.setattr(int4, "_PART_ELEMENTS", 1500)
    assert agreement(whole, quantize(wide, weight_bits=4, **options), samples(graph)) > 60


VOCABULARY_LAYER = """
import resource
from systolith_model.quantize import quantize
from tests.model.quantize.networks import Network, samples

net = Network((1, 576))
graph = net.finish([net.dense(net.x, 49152)])
quantize(graph, inputs=samples(graph), calibration=samples(graph, 1024))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives the peak in KiB")
def test_fitting_a_language_models_last_layer_takes_under_a_gigabyte(pytestconfig):
    command = [sys.executable, "-c", VOCABULARY_LAYER]
    assert int(subprocess.check_output(command, cwd=pytestconfig.rootpath)) * 1024 < 1e9
