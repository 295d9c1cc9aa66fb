"""Single ONNX nodes against onnxruntime, mostly where it is easy to differ from it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from systolith_model.errors import InputError
from systolith_model.operators import IntLayer, IntMatMul
from tests.model.float_graphs import normal, read, run
from tests.model.onnx_models import reference

X, IMAGE = normal(2, 3, 4), normal(1, 2, 9, 7)
LARGEST = 2**63 - 1


class Live:
    """An input that is known only at run time, as the first is by default."""

    def __init__(self, value):
        self.value = value


def node(kind, *inputs, opset=21, outputs=1, live=0, **attributes):
    """The model, and its inputs. `ms.` marks one of onnxruntime's own operators."""
    feeds, constants, names = {}, [], []
    for index, given in enumerate(inputs):
        names.append("" if given is None else f"x{index}")
        value = np.asarray(given.value if isinstance(given, Live) else given)
        value = value.astype(np.float32) if value.dtype == float else value
        if index == live or isinstance(given, Live):
            feeds[names[-1]] = value
        elif given is not None:
            constants.append(numpy_helper.from_array(value, names[-1]))
    domain, results = "com.microsoft" * kind.startswith("ms."), [f"y{k}" for k in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(kind.removeprefix("ms."), names, results, "n", "", domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        constants,
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def codes(*shape, high=128):
    """Below 128, since onnxruntime's products of larger ones saturate on some processors."""
    return np.random.default_rng(shape).integers(0, high, shape).astype(np.uint8)


def scaled(*shape):
    return codes(*shape), 0.02, np.uint8(60)


def recurrent(kind, gates, *more, **attributes):
    weights = normal(2, 3 * gates, 4), normal(2, 3 * gates, 3), normal(2, 6 * gates)
    attributes |= {"hidden_size": 3, "direction": "bidirectional", "outputs": 2 + (gates == 4)}
    return node(kind, normal(5, 3, 4), *weights, *more, **attributes)


def resize(x, *scales, **attributes):
    return node("Resize", x, None, np.float32(scales), **attributes)


def nbits(*more, bits=4, **attributes):
    sizes = {"K": 40, "N": 6, "bits": bits, "block_size": 32} | attributes
    return node(
        "ms.MatMulNBits",
        normal(3, 40),
        codes(6, 2, 4 * bits, high=256),
        normal(6, 2),
        *more,
        **sizes,
    )


def case_name(case):
    return case[0].graph.node[0].op_type


EXACT = [
    node("Div", np.arange(41, 4100, 41.0), 41.0),
    node("Div", [-7, 7], Live([2, -2])),
    node("Mod", [-7, 7], Live([3, -3])),
    node("Clip", [2**53 + 2, -5], None, 2**53 + 1),
    node("Clip", X, Live(0.5), Live(0.25)),
    node("Abs", [-3, 4]),
    node("IsInf", [-np.inf, np.inf, 1], detect_negative=0),
    node("Where", X[0] > 0, Live(X), 2.0),
    node("Slice", X, [-9, -1], [LARGEST, -LARGEST], [1, 2], [-1, -2]),
    node("Pad", X, [0, -1, 2, 0, 1, 3], mode="reflect"),
    node("Pad", IMAGE, [0, 1, 2, 0, 0, 1, 1, 0], mode="wrap"),
    node("Pad", X, [0, 0, 1] * 2, 0.0, mode="edge"),
    node("Pad", X, opset=9, pads=[0, 0, 1] * 2, mode="reflect", value=0.0),
    node("Expand", [[1], [2]], [2, 1, 3]),
    node("Tile", X, [2, 1, 3]),
    node("Split", normal(7), outputs=3, num_outputs=3),
    node("Gather", X, [[3, 0], [-1, 1]], axis=2),
    node("Gather", X, Live([[-1, 0]]), axis=1),
    node("GatherElements", X, Live([[[-1, 0]], [[2, 2]]]), axis=1),
    node("ScatterElements", X, [[[1, 1]]], [[[5.0, 6.0]]], axis=2, reduction="max"),
    node("ScatterND", X, Live([[1, -1]]), normal(1, 4)),
    node("TopK", X.round(), [2], outputs=2, axis=1),
    node("ArgMin", X.round(), axis=2, select_last_index=1),
    node("OneHot", [-1, 2, 7], 3, [0.5, 2.0], axis=0),
    node("Trilu", X, 1, upper=0),
    node("Hardmax", X, opset=11),
    node("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 3], dilations=[2, 1], pads=[1, 1, 0, 1]),
    resize(
        IMAGE,
        1,
        1,
        1 / 3,
        10 / 7,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    resize(normal(1, 2, 6), 1, 1, 10 / 3),
    resize(IMAGE, 1, 1.5, 0.3, 1, nearest_mode="round_prefer_ceil"),
    node("Resize", IMAGE, [1, 1, 0.6, 1.5], opset=10),
    node("DynamicQuantizeLinear", X, outputs=3),
    node("DynamicQuantizeLinear", X * 0, outputs=3),
    node("QuantizeLinear", X, [0.01, 0.02, 0.03], codes(3)),
    node("QuantizeLinear", X, 0.001, np.uint16(900)),
    node("DequantizeLinear", codes(2, 6), normal(2, 2), codes(2, 2), block_size=4),
    node("MatMulInteger", codes(2, 3, 4), codes(4, 5), Live(np.uint8(9)), codes(5)),
    node("MatMulInteger", codes(2, 3, 4), *map(Live, (codes(2, 4, 5), np.uint8(9), np.uint8(70)))),
    node(
        "ConvInteger",
        codes(2, 2, 4, 4),
        codes(3, 2, 3, 3),
        Live(np.uint8(9)),
        np.uint8(50),
        pads=[1] * 4,
    ),
    node(
        "ms.GatherBlockQuantized",
        codes(5, 16),
        [1, -1],
        normal(5, 2),
        codes(5, 1),
        live=1,
        block_size=16,
    ),
]
CLOSE = [
    *(node(kind, X) for kind in ("Selu", "Celu", "Shrink", "ThresholdedRelu", "Sin", "Asinh")),
    *(node(f"Reduce{name}", abs(X), [0, -1]) for name in ("L1", "L2", "LogSum", "Prod")),
    node("ReduceLogSumExp", X * 100, [1], keepdims=0),
    node("ReduceSumSquare", X, noop_with_empty_axes=1),
    node("Gelu", X, approximate="tanh"),
    node("CumSum", X, 1, exclusive=1, reverse=1),
    node("Softmax", X, opset=11),
    node("LayerNormalization", X, normal(3, 4), normal(4), axis=1, outputs=3),
    node("RMSNormalization", X, normal(4), opset=23),
    node("InstanceNormalization", X, normal(3), normal(3, seed=1)),
    node("GroupNormalization", normal(2, 6, 3), normal(6), normal(6, seed=1), num_groups=2),
    node("BatchNormalization", X, *[abs(normal(3, 4))] * 4, opset=7, spatial=0),
    node("LpNormalization", X * (X > 1), p=1),
    node("MeanVarianceNormalization", IMAGE),
    node("AveragePool", IMAGE[None], kernel_shape=[2, 1, 3], pads=[1, 0, 1] * 2),
    node("LpPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    node("ConvTranspose", IMAGE, normal(2, 3, 2, 2), dilations=[2, 1], strides=[2, 2]),
    node("ConvTranspose", IMAGE, normal(2, 3, 1, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
    resize(X, 1, 1, 2.5, mode="linear"),
    resize(IMAGE, 1, 1, 1.5, 0.6, mode="cubic", exclude_outside=1),
    resize(IMAGE, 1, 1, 0.4, 1.1, mode="linear", antialias=1),
    node("GridSample", IMAGE, Live(normal(1, 3, 4, 2))),
    node("MatMul", X, normal(4)),
    node("Einsum", normal(3, 2, 3), equation="iai->ia"),
    node("Col2Im", normal(2, 12, 8), [3, 4], [2, 3], pads=[1, 1, 0, 1], strides=[2, 1]),
    node("Gemm", X[0], normal(3, 5), normal(4, 1), transA=1, alpha=2.0, beta=0.5),
    node("Einsum", X, Live(normal(1, 5, 4)), normal(5), equation="...id,...jd,j->i..."),
    node("Attention", normal(1, 4, 3, 2), *[Live(normal(1, 2, 3, 2))] * 2, opset=23, is_causal=1),
    node(
        "RotaryEmbedding",
        normal(1, 2, 3, 4),
        normal(5, 2),
        normal(5, 2, seed=1),
        Live([[4, 0, 2]]),
        opset=23,
    ),
    recurrent("RNN", 1, activations=["Relu", "Tanh"]),
    recurrent("GRU", 3, None, Live(normal(2, 3, 3)), clip=0.7),
    recurrent("GRU", 3, linear_before_reset=1),
    recurrent("LSTM", 4, Live(np.int32([5, 0, 2])), *[normal(2, 3, 3)] * 2, normal(2, 9)),
    recurrent("LSTM", 4, input_forget=1, activations=["HardSigmoid", "Tanh", "Softsign"] * 2),
    nbits(),
    nbits(codes(6, 1), None, normal(6)),
    nbits(codes(6, 2), bits=8),
    node("ms.QGemm", *scaled(3, 4), *scaled(4, 5), np.int32(codes(5)), alpha=0.5),
]
WITHIN_A_STEP = [
    node(
        "QLinearConv",
        *scaled(1, 2, 3, 3),
        codes(3, 2, 1, 1),
        [0.01, 0.02, 0.03],
        np.uint8(60),
        0.1,
        np.uint8(99),
    ),
    node(
        "QLinearMatMul",
        *scaled(2, 3, 4),
        Live(codes(2, 4, 5)),
        0.02,
        np.uint8(7),
        0.1,
        np.uint8(99),
    ),
    node("ms.QLinearWhere", X > 0, *scaled(4), *scaled(3, 4), 0.03, np.uint8(99)),
    node(
        "ms.QLinearAveragePool",
        *scaled(1, 5, 5, 2),
        0.03,
        np.uint8(99),
        kernel_shape=[2, 2],
        strides=[2, 2],
        ceil_mode=1,
        count_include_pad=1,
        channels_last=1,
    ),
]


def check(folder, case, tolerance):
    model, feeds = case
    graph = read(folder, model.SerializeToString())
    for found, expected in zip(run(graph, *feeds.values()), reference(model, feeds), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if tolerance:
            np.testing.assert_allclose(found.astype(float), expected, 1e-5, tolerance)
        else:
            np.testing.assert_array_equal(found, expected)
    return [step.operator for step in graph.nodes if graph.macs(step)]


@pytest.mark.parametrize("case", EXACT, ids=case_name)
def test_exact(tmp_path, case):
    assert all(isinstance(layer, IntLayer | IntMatMul) for layer in check(tmp_path, case, 0))


@pytest.mark.parametrize("case", CLOSE, ids=case_name)
def test_close(tmp_path, case):
    check(tmp_path, case, 2e-5)


@pytest.mark.parametrize("case", WITHIN_A_STEP, ids=case_name)
def test_quantized(tmp_path, case):
    assert all(isinstance(layer, IntLayer | IntMatMul) for layer in check(tmp_path, case, 1))


def test_accuracy_level_4_rounds_the_input_by_blocks(tmp_path):
    """Only on a processor for which onnxruntime has the int8 kernel."""
    (model, feeds), (plain, _) = nbits(accuracy_level=4), nbits()
    if np.allclose(reference(model, feeds), reference(plain, feeds), atol=1e-4):
        pytest.skip("onnxruntime multiplies in float here")
    check(tmp_path, (model, feeds), 1e-4)


def test_the_default_axis_of_a_quantized_softmax_is_the_last(tmp_path):
    model, feeds = node("ms.QLinearSoftmax", *scaled(1, 3, 4), 1 / 256, np.uint8(0))
    model.graph.node[0].attribute.append(helper.make_attribute("opset", 11))
    check(tmp_path, (model, feeds), 1)


SQUARE, THREE = normal(1, 3, 3, 3), np.float32([0.1, 0.5, 0.9])


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (node("PRelu", SQUARE, THREE, opset=6), np.maximum(SQUARE, SQUARE * THREE[:, None, None])),
        (node("Add", SQUARE, THREE, opset=6, broadcast=1, axis=2), SQUARE + THREE[:, None]),
        (node("Concat", X, X, opset=1), np.concatenate([X, X], 1)),
        (node("Upsample", SQUARE, opset=1, height_scale=2.0, width_scale=1.0), SQUARE.repeat(2, 2)),
        (
            node("GroupNormalization", [[[1.0], [3.0]]], [2.0], [1.0], opset=18, num_groups=1),
            [[[-1], [3]]],
        ),
    ],
)
def test_opsets_that_onnxruntime_lacks(tmp_path, case, expected):
    (found,) = run(read(tmp_path, case[0].SerializeToString()), *case[1].values())
    np.testing.assert_allclose(found, expected, 1e-4)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (node("Relu", X, alpha=0.1), "in opset 21, Relu has no attribute 'alpha'"),
        (node("ms.Gelu", X, bias=1), "Gelu is not supported with the attribute 'bias'"),
        (node("ms.Gelu", X, X), "Gelu is not supported with input 1"),
        (node("Squeeze", X, axes=[0]), "no attribute 'axes'"),
        (node("ReduceMean", X, [0], opset=13), "in opset 13, ReduceMean takes at most 1"),
        (node("Softmax", X, axis=1.0), "needs INT as 'axis'"),
        (node("Pad", X, opset=1, paddings=[0] * 6), "padding"),
        (node("BatchNormalization", X, *[THREE] * 4, opset=9, outputs=5), "training mode"),
        (node("Dropout", X, 0.5, True), "training mode"),
        (node("Reshape", X, [0, 12], allowzero=1), "cannot become"),
        (node("Reshape", X, Live([2, 12])), "its input 1 must be a constant"),
        (node("Conv", IMAGE, normal(1, 2, 3, 3), kernel_shape=[2, 2]), "'kernel_shape' is"),
        (node("Cast", X, to=TensorProto.FLOAT8E5M2), "FLOAT8E5M2"),
        (node("MaxPool", X, kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER"), "disagree"),
        (node("Celu", X, alpha=0.0), "alpha must not be 0"),
        (node("Einsum", X, equation="aii"), "no such diagonal"),
        (node("LSTM", X, normal(1, 8, 5), normal(1, 8, 2)), r"input 1 needs the shape \(1, 8, 4\)"),
    ],
)
def test_refusals(tmp_path, case, cause):
    with pytest.raises(InputError, match=f"node 'n': .*{cause}"):
        read(tmp_path, case[0].SerializeToString())


@pytest.mark.parametrize("transposed", [False, True])
def test_weights_dequantized_by_blocks_keep_their_integers(tmp_path, transposed):
    values, scales, points = codes(40, 6), normal(2, 6), codes(2, 6)
    constants = {"w": values, "s": scales, "z": points}
    constants = {name: x.T if transposed else x for name, x in constants.items()}
    nodes = [
        helper.make_node(
            "DequantizeLinear", [*constants], ["real"], axis=int(transposed), block_size=32
        ),
        helper.make_node("Gemm", ["x", "real"], ["y"], transB=int(transposed)),
    ]
    ends = (
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, [3, n])]
        for x, n in (("x", 40), ("y", 6))
    )
    stored = [numpy_helper.from_array(x, name) for name, x in constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "blocks", *ends, stored),
        opset_imports=[helper.make_opsetid("", 21)],
    )
    graph, x = read(tmp_path, model.SerializeToString()), normal(3, 40)
    (layer,) = (node.operator for node in graph.nodes if graph.macs(node))
    np.testing.assert_array_equal(
        layer.weights.values.T, values.astype(int) - 128 * (values.dtype == np.uint8)
    )
    real = (values - points.repeat(32, 0)[:40].astype(float)) * scales.repeat(32, 0)[:40]
    np.testing.assert_allclose(run(graph, x)[0], x @ real, rtol=1e-4, atol=1e-2)
