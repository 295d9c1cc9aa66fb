"""The parameters of host steps, which users' programs read by name."""

from dataclasses import fields, replace

import numpy as np
import pytest

from systolith import driver
from systolith.device import SRAM
from systolith.export.manifest import describe
from systolith.regress.configs import DEFAULT
from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.operators.checks import FLOAT32, INT8, INT16, INT32

SCHEMA_1 = """
    Activation function alpha beta; Affine scale offset; ArgMax axis; Cast dtype;
    AveragePool kernel stride padding count_padding overhang minimum maximum;
    AveragePool input_zero_point output_zero_point; Clamp minimum maximum; Concat axis;
    Dequantize scale zero_point; DynamicConvert dtype; Elementwise function shift dtype;
    FinishSums data_type weight_steps bias truncate_bias bounds dtype; Gather axis;
    IntMul left_zero_point right_zero_point requantize; IntPRelu positive negative;
    IntSoftmax multiplier exponent; MaxPool kernel stride padding; Pad padding value;
    ProductAmax data_levels; Quantize scale zero_point dtype ties_to_even;
    Reduce function axes keep_dims; Rescale input_zero_point requantize dtype; Reshape shape;
    ResizeBilinear rows columns units normalize; ResizeNearest rows columns;
    Softmax axis beta log; Transpose permutation; YoloDecode grid anchors stride;
    Requantize multiplier shift double_round zero_point minimum maximum
"""


def test_no_operator_loses_a_field_that_the_manifest_has_named():
    for kind, *names in map(str.split, SCHEMA_1.split(";")):
        assert set(names) <= {field.name for field in fields(getattr(ops, kind))}, kind


def parameters(operator, *types):
    builder = GraphBuilder("one")
    inputs = [builder.input(f"x{index}", (1,), dtype) for index, dtype in enumerate(types)]
    graph = builder.finish([builder.add("step", operator, *inputs)])
    graph = replace(graph, nodes=(replace(*graph.nodes, on_host=True),))
    manifest, arrays = describe(graph, driver.compile_graph(graph, DEFAULT, SRAM), [])
    return manifest["steps"][0]["parameters"], arrays


def test_mxnet_s_ranges_are_called_reaches():
    assert parameters(ops.ProductAmax(127, 2.5), FLOAT32)[0]["weight_reach"] == 2.5
    one = np.ones(1, FLOAT32)
    finish = ops.FinishSums(INT8, one, one, False, (0, 6), INT8, 7.5)
    assert parameters(finish, INT32, FLOAT32)[0]["output_reach"] == 7.5


@pytest.mark.parametrize("dtype", [INT16, INT32])
def test_a_wide_rescale_has_its_numbers_at_the_top(dtype):
    scaling = ops.Requantize(np.int32([2**30 + 5]), np.int32([29]), True, 3)
    found, arrays = parameters(ops.Rescale(0, scaling, dtype), INT32)
    numbers = [np.frombuffer(arrays, "<i4", 1, found[x]["offset"]) for x in ("multiplier", "shift")]
    assert numbers == [2**30 + 5, 29]
    assert (found["double_round"], found["output_zero_point"]) == (True, 3)
    assert found["dtype"] == dtype.name
