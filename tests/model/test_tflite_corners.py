"""Where TFLite's interpreters do the unexpected, and the ways in which weights are stored.

tflite-micro has no uint8 kernels, so those values are from LiteRT 2.4.1's reference kernels.
"""

import json

import numpy as np
import pytest

from systolith_model.errors import InputError
from systolith_model.execute import execute
from systolith_model.files.flatbuffer import BOOL, Table
from systolith_model.formats.tflite import schema
from systolith_model.graph import Quantization
from tests.model import tflite_models as models
from tests.model.tflite_models import read, tflite_micro
from tests.model.tflite_stateful import Program


@pytest.fixture(scope="module")
def oracle():
    with tflite_micro() as run:
        yield run


def result(model, sample=None, **options):
    graph = read(model.binary(), **options)
    return execute(graph, {"image": model.sample if sample is None else sample})[graph.outputs[-1]]


def check_ignored(oracle, model, words):
    expected = oracle(model.binary(), [model.sample], len(model.outputs))[-1]
    np.testing.assert_allclose(result(model), expected, atol=1e-5, strict=True)
    assert words in read(model.binary()).warnings[0]
    with pytest.raises(InputError, match=words):
        read(model.binary(), strict=True)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("step", ["conv", "depthwise", "pool", "binary"])
def test_a_fused_tanh_is_ignored_with_a_warning(oracle, step, dtype):
    model = models.Model(1, dtype)
    model.fused = lambda: {"fused_activation_function": "TANH"}
    getattr(models, step)(model, 0)
    check_ignored(oracle, model, "TANH is ignored")


def test_zero_points_for_each_channel_are_ignored_with_a_warning(oracle):
    model = models.Model(0, shape=(2, 8))
    parameters, meaning = model.parameters(0, (3, 8), bits=8, zero_point=20)
    model.tensors[parameters[0]]["quantization"]["scale"] = [0.002] * 3
    model.add("FULLY_CONNECTED", [0, parameters[0]], "FullyConnectedOptions", meaning=meaning)
    check_ignored(oracle, model, "zero points of its weights")


def test_a_channel_may_have_the_scale_zero(oracle):
    model = models.Model(0)
    models.conv(model, 0)
    for index in (1, 2):
        model.tensors[index]["quantization"]["scale"][0] = 0
    np.testing.assert_array_equal(result(model), *oracle(model.binary(), [model.sample], 1))


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "BATCH_MATMUL"])
def test_quantized_weights_of_a_float_product_are_dequantized(kind):
    model = models.Model(0, "float32", (2, 4))
    weights, scale = np.arange(-8, 8, dtype=np.int8).reshape(4, 4), np.float32([1, 2, 3, 4]) / 8
    options = {"adj_y": True} if kind == "BATCH_MATMUL" else {}
    table = schema.options_name(kind)
    model.add(
        kind, [0, model.scaled(weights, scale)], table, asymmetric_quantize_inputs=1, **options
    )
    np.testing.assert_allclose(result(model), model.sample @ (weights.T * scale), 1e-5)
    assert read(model.binary()).nodes[0].operator.kind == "fully_connected"


def test_an_open_batch_may_change_within_the_model():
    model = models.Model(0, shape=(1, 12, 8))
    x = model.add("SPACE_TO_BATCH_ND", [0, model.integers([4]), model.integers([[0, 0]])], like=0)
    model.tensors[x] |= {"shape": [1, 3, 8], "shape_signature": [-1, 3, 8]}
    np.testing.assert_array_equal(result(model), model.sample.reshape(3, 4, 8).swapaxes(0, 1))
    model.tensors[x] |= {"shape": [1, 4, 8], "shape_signature": [-1, 4, 8]}
    with pytest.raises(InputError, match="but the file says"):
        read(model.binary())


def _level(segments, indices):
    return {
        "format": "SPARSE_CSR",
        "array_segments": {"values": segments},
        "array_segments_type": "Int32Vector",
        "array_indices_type": "Uint8Vector",
        "array_indices": {"values": indices},
    }


DENSE = np.float32([[1, 2, 0, 0], [0, 0, 0, 0], [0, 0, 3, 0]])
LAYOUTS = {
    "rows": ([0, 1], [], [{"dense_size": 3}, _level([0, 2, 2, 3], [0, 1, 2])], [1, 2, 3]),
    "columns": (
        [1, 0],
        [],
        [_level([0, 3], [0, 1, 2]), _level([0, 1, 2, 3], [0, 0, 2])],
        [1, 2, 3],
    ),
    "blocks": (
        *([0, 1, 2], [1]),
        *([{"dense_size": 3}, _level([0, 1, 1, 2], [0, 1]), {"dense_size": 2}], [1, 2, 3, 0]),
    ),
}


@pytest.mark.parametrize("densify", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sparse_weights(layout, densify):
    model, (order, blocks, levels, values) = Program(0, "float32", (2, 4)), LAYOUTS[layout]
    weights = stored = model.constant(np.float32(values))
    sparsity = {"traversal_order": order, "block_map": blocks, "dim_metadata": levels}
    model.tensors[stored] |= {"shape": [3, 4], "sparsity": sparsity}
    if densify:
        weights = model.node("DENSIFY", [stored], [model.new((3, 4))])
    model.outputs = [model.node("FULLY_CONNECTED", [0, weights], [model.new((2, 3))])]
    np.testing.assert_allclose(result(model), model.sample @ DENSE.T, 1e-6)
    model.tensors[stored]["shape"] = [2, 4]
    with pytest.raises(InputError, match="sparse layout"):
        read(model.binary())


@pytest.mark.parametrize(("method", "axis"), [(0, 15), (0, 0), (0, 1), (2, 15), (2, 1)])
def test_compressed_weights_equal_tflite_micro(oracle, method, axis):
    model = Program()
    header = np.zeros(16, np.uint8)
    header[:7] = method, 1, 0, 0, 1, axis << 4 | 3, 8
    extra = np.append(header, model.values(48).view(np.uint8))
    model.outputs = [model.new((4, 6), meaning=Quantization(0.003, 5))]
    if axis != 15:
        count = (4, 6)[axis]
        scales = {"scale": [0.5] * count, "zero_point": list(range(count))}
        model.tensors[-1]["quantization"] = scales | {"quantized_dimension": axis}
    inputs = [model.constant(model.values(9).view(np.uint8)), model.constant(extra)]
    model.custom("TFLM_DECODE", inputs, model.outputs)
    np.testing.assert_array_equal(result(model), *oracle(model.binary(), [model.sample], 1))


def test_a_file_compiled_by_vela_is_called_by_name():
    model = Program()
    model.outputs = [model.like(0)]
    model.custom("ethos-u", [model.constant(np.zeros(64, np.uint8)), 0], model.outputs)
    with pytest.raises(InputError, match=r"compiled by Vela.*file that went into the compiler"):
        read(model.binary())


def test_an_option_of_a_newer_schema_is_refused(monkeypatch):
    model = models.Model(0, "float32")
    model.add("SOFTMAX", [0], "SoftmaxOptions", beta=1)
    model._operators[0]["builtin_options"]["newer"] = True
    with monkeypatch.context() as patch:
        fields = schema.OPTIONS.members["SoftmaxOptions"].fields
        patch.setitem(schema.OPTIONS.members, "SoftmaxOptions", Table(True, **fields, newer=BOOL))
        data = model.binary()
    with pytest.raises(InputError, match="SOFTMAX is not supported with the attribute '#1'"):
        read(data)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"builtin_options_type": "RNNOptions", "builtin_options": {"a": 1}}, "'RNNOptions.a'"),
        ({"custom_options": [1, 2, 3]}, "not a FlexBuffer map"),
    ],
)
def test_options_that_an_operator_does_not_have_are_refused(fields, message):
    model = models.Model(0, "float32")
    model.add("RELU", [0])
    model._operators[0] |= fields
    with pytest.raises(InputError, match=message):
        read(json.dumps(model.finish([0], model.outputs)).encode())


def test_sums_wider_than_int32_are_refused():
    model = models.Model(0)
    models.conv(model, 0)
    model._operators[0]["builtin_options"]["quantized_bias_type"] = "INT64"
    with pytest.raises(InputError, match="its sums are INT64"):
        read(model.binary())


def uint8_model(values, meaning, shape=(1, -1)):
    sample = np.uint8(values).reshape(shape)
    model = Program(0, "uint8", sample.shape)
    model.sample = sample
    model.tensors[0]["quantization"] = {"scale": [meaning[0]], "zero_point": [meaning[1]]}
    return model


def uint8_concatenation():
    model = uint8_model(range(0, 256, 20), (0.03, 10))
    model.add("CONCATENATION", [0], "ConcatenationOptions", meaning=Quantization(0.2, 50), axis=1)
    return model


def uint8_convolution():
    model = uint8_model(range(0, 256, 20), (0.07, 100), (1, -1, 1, 1))
    weights = model.constant(np.full((1, 1, 1, 1), 133, np.uint8), Quantization(0.7, 128))
    bias = model.constant(np.zeros(1, np.int32), Quantization(0.049, 0))
    meaning, window = Quantization(0.04, 128), {"stride_h": 1, "stride_w": 1}
    model.add("CONV_2D", [0, weights, bias], "Conv2DOptions", meaning=meaning, **window)
    return model


def uint8_fully_connected():
    model = uint8_model(range(94, 107), (0.5, 100), (-1, 1))
    weights = model.constant(np.uint8([[129]]), Quantization(0.5, 128))
    model.add("FULLY_CONNECTED", [0, weights], meaning=Quantization(1, 10))
    return model


def uint8_resize():
    model = uint8_model([0, 255, 31, 200], (0.5, 100), (1, 2, 2, 1))
    model.add("RESIZE_BILINEAR", [0, model.integers([3, 5])], "ResizeBilinearOptions", like=0)
    return model


def uint8_normalization():
    model = uint8_model(range(3, 256, 21), (0.5, 100))
    model.add("L2_NORMALIZATION", [0], "L2NormOptions", meaning=Quantization(1 / 128, 128))
    return model


def uint8_tanh():
    model = uint8_model(range(3, 256, 21), (0.02, 100))
    model.add("TANH", [0], meaning=Quantization(1 / 128, 128))
    return model


def int8_gelu():
    model = Program(shape=(1, 13))
    model.sample = np.arange(-128, 128, 20, np.int8)[None]
    model.tensors[0]["quantization"] = {"scale": [0.02], "zero_point": [3]}
    for approximate in (False, True):
        model.add(
            "GELU", [0], "GeluOptions", meaning=Quantization(0.01, -99), approximate=approximate
        )
    model.add("CONCATENATION", list(model.outputs), "ConcatenationOptions", like=model.outputs[0])
    return model


FROM_LITERT = {
    uint8_concatenation: [49, 51, 54, 57, 60, 63, 66, 69, 72, 75, 78, 81, 84],
    uint8_convolution: [0, 0, 0, 0, 5, 128, 251, 255, 255, 255, 255, 255, 255],
    uint8_fully_connected: [8, 9, 9, 9, 9, 10, 10, 10, 11, 11, 11, 11, 12],
    uint8_resize: [0, 102, 204, 255, 255, 21, 100, 179, 218, 218, 31, 99, 166, 200, 200],
    uint8_normalization: [87, 96, 105, 114, 122, 131, 140, 149, 158, 167, 176, 185, 194],
    uint8_tanh: [5, 12, 26, 52, 95, 148, 195, 225, 242, 250, 253, 255, 255],
    int8_gelu: [-100, -102, -105, -110, -115, -116, -108, -89, -57, -17, 27, 72, 116] * 2,
}


@pytest.mark.parametrize("build", FROM_LITERT, ids=lambda build: build.__name__)
def test_what_only_litert_runs(build):
    assert result(build()).ravel().tolist() == FROM_LITERT[build]


@pytest.mark.parametrize("kind", ["SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"])
def test_a_block_without_axes_is_refused(kind):
    model = models.Model(0, shape=(2, 8))
    with pytest.raises(InputError, match=r"the block \[\] does not suit"):
        model.add(kind, [0, model.integers([]), model.integers([])], like=0)
