import numpy as np
import onnx
import pytest

from systolith_model.errors import InputError
from systolith_model.formats import read_graph
from systolith_model.formats.onnx.qlinear import QLINEAR
from systolith_model.operators import IntLayer
from systolith_model.passes import lower
from systolith_model.quantize import quantize
from tests.model import onnx_models
from tests.model.float_graphs import close, normal, read, run
from tests.model.onnx_models import Model, quantized, reference

NETWORKS = (onnx_models.resnet, onnx_models.mobilenet, onnx_models.yolo)


def sample(model, batch=2):
    return normal(
        batch, *(size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim[1:])
    )


@pytest.mark.parametrize("network", NETWORKS)
def test_float_networks_match_onnxruntime(tmp_path, network):
    model = network()
    x = sample(model)
    close(
        run(read(tmp_path, model.SerializeToString(), shape=x.shape), x)[0], reference(model, x)[0]
    )


def test_a_symbolic_batch_is_one_and_shape_arithmetic_is_folded(tmp_path):
    graph = read(tmp_path, onnx_models.resnet().SerializeToString())
    assert "1,3,16,16" in graph.assumptions[0]
    assert all(graph.tensors[node.output].dtype == np.float32 for node in graph.nodes)
    assert [node.operator.kind for node in graph.nodes].count("transpose") == 1


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"activations": "QUInt8", "per_channel": False},
        {"activations": "QUInt8", "weights": "QUInt8"},
        {"weights": "QInt4"},
    ],
    ids=str,
)
def test_qdq_layers_are_integer_and_within_steps_of_onnxruntime(tmp_path, network, form):
    x = sample(network())
    data = quantized(network(21), x, tmp_path / "quantized", **form)
    graph = read(tmp_path, data, shape=x.shape)
    layers = [node.operator for node in graph.nodes if hasattr(node.operator, "weights")]
    assert len(layers) > 3 and all(isinstance(layer, IntLayer) for layer in layers)
    assert layers[0].weight_bits == (4 if form.get("weights") == "QInt4" else 8)
    (found,), (expected,) = run(graph, x), reference(onnx.load_from_string(data), x)
    close(found, expected, 0.02)
    np.testing.assert_array_equal(run(lower(graph), x)[0], found)


def test_qlinear_operators_are_within_steps_of_onnxruntime(tmp_path):
    seen = set()
    for network in (*NETWORKS, onnx_models.segmenter):
        x = sample(network())
        data = quantized(network(), x, tmp_path / "quantized", "QUInt8", form="QOperator")
        model, graph = onnx.load_from_string(data), read(tmp_path, data, shape=x.shape)
        seen |= {node.op_type for node in model.graph.node}
        close(run(graph, x)[0], reference(model, x)[0], 0.02)
        # onnxruntime has no QLinear form of a transposed convolution.
        layers = [node.operator for node in graph.nodes if node.operator.kind == "conv2d"]
        assert all(isinstance(layer, IntLayer) for layer in layers)
    assert {kind.rpartition(".")[2] for kind in QLINEAR} - seen == {"QLinearWhere"}


@pytest.mark.parametrize("zero_point", [np.int8(-3), np.uint8(130)])
def test_a_quantized_convolution_differs_only_at_ties_and_by_one_step(tmp_path, zero_point):
    model, x = Model(4, 8, 8), normal(1, 4, 8, 8)
    y = model.add(
        "DequantizeLinear", model.add("QuantizeLinear", "x", 0.25, zero_point), 0.25, zero_point
    )
    weights = model.add("DequantizeLinear", (normal(6, 4, 3, 3) * 3).astype(np.int8), 0.125)
    real = model.add("Conv", y, weights, pads=[1] * 4)
    y = model.add(
        "DequantizeLinear", model.add("QuantizeLinear", real, 0.25, zero_point), 0.25, zero_point
    )
    proto = model.finish(real, y)
    (sums, found), (exact, expected) = (
        run(read(tmp_path, proto.SerializeToString()), x),
        reference(proto, x),
    )
    np.testing.assert_array_equal(sums, exact)
    np.testing.assert_array_equal(found - expected, 0.25 * (exact * 4 % 2 == 0.5))


def test_a_layer_stays_integer_after_padding_and_with_transposed_weights(tmp_path):
    model, x = Model(3, 4, 4), normal(1, 3, 4, 4)
    y = model.add(
        "DequantizeLinear", model.add("QuantizeLinear", "x", 0.02, np.int8(5)), 0.02, np.int8(5)
    )
    stored = (normal(3, 3, 3, 2) * 30).astype(np.int8)
    weights = model.add("DequantizeLinear", stored, [0.01, 0.03], axis=3)
    y = model.add("Pad", y, [0, 0, 1, 0, 0, 0, 0, 1])
    proto = model.finish(
        model.add("Conv", y, model.add("Transpose", weights, perm=[3, 2, 0, 1]), auto_pad="")
    )
    graph = read(tmp_path, proto.SerializeToString())
    close(run(graph, x)[0], reference(proto, x)[0])
    assert any(isinstance(node.operator, IntLayer) for node in graph.nodes)


def test_an_add_whose_scales_lie_too_far_apart_stays_in_float(tmp_path):
    model, x = Model(4), normal(1, 4)

    def rounded(value, scale):
        return model.add("DequantizeLinear", model.add("QuantizeLinear", value, scale), scale)

    proto = model.finish(rounded(model.add("Add", rounded("x", 0.02), rounded("x", 1e36)), 0.03))
    close(run(read(tmp_path, proto.SerializeToString()), x)[0], reference(proto, x)[0])


def test_float_layers_in_a_quantized_graph_are_listed(tmp_path):
    model = Model(3, 4, 4)
    y = model.add("DequantizeLinear", model.add("QuantizeLinear", "x", 0.02), 0.02)
    proto = model.finish(model.conv(model.conv(y, 2, 3, 1, 1), 2, 2, 1, 1))
    graph = quantize(read(tmp_path, proto.SerializeToString()), inputs={"x": normal(1, 3, 4, 4)})
    assert graph.assumptions[-1].endswith("quantized at run time: 'n2' and 1 more")


def test_shape_arithmetic_may_make_an_empty_constant(tmp_path):
    model, x = Model(3, 4, 4), normal(1, 3, 4, 4)
    nothing = model.add("Cast", model.add("ConstantOfShape", [0]), to=onnx.TensorProto.INT64)
    proto = model.finish(model.add("Reshape", "x", model.add("Concat", nothing, [6, 8], axis=0)))
    close(run(read(tmp_path, proto.SerializeToString()), x)[0], x.reshape(6, 8))


def test_external_data_stays_in_the_folder(tmp_path):
    model, folder = onnx_models.resnet(), tmp_path / "model"
    x = sample(model, 1)
    expected = reference(model, x)[0]
    folder.mkdir()
    onnx.save(model, folder / "net", save_as_external_data=True, location="data", size_threshold=0)
    close(run(read_graph(folder / "net"), x)[0], expected)
    (folder / "data").rename(tmp_path / "data")
    with pytest.raises(InputError, match="not a file"):
        read_graph(folder / "net")
    (folder / "link").symlink_to(tmp_path / "data")
    for location in ("../data", str(tmp_path / "data"), "link"):
        model.graph.initializer[0].external_data[0].value = location
        with pytest.raises(InputError, match="outside the model's folder"):
            read(folder, model.SerializeToString())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m.add("Det", m.add("Unique", "x")), "Unique at 'n0'; Det at 'n1'"),
        (lambda m: m.add("Relu", "nowhere"), "node 'n0': nothing defines its input 'nowhere'"),
        (lambda m: m.add("Relu", m.add("Relu", "t1_0")), "part of a cycle"),
        (lambda m: m.add("Conv", "x", np.full((1, 3, 1, 1), np.nan)), "'c0' holds NaN"),
        (lambda m: m.add("Conv", "x", normal(1, 5, 1, 1)), "node 'n0': the input has 3 channels"),
        (lambda m: m.add("QuantizeLinear", "x", 0.0), "node 'n0': its scales must not be 0"),
        (lambda m: m.add("Slice", "x", [0], [0], [1]), r"\(1, 0, 4, 4\), which holds nothing"),
        (lambda m: m.add("ConstantOfShape", [2**20, 2**20]), "the limit is"),
        (lambda m: m.add("Resize", "x", "", "", [1, 3, 2**21, 1]), "node 'n0': the new size"),
    ],
)
def test_bad_models(tmp_path, build, message):
    model = Model(3, 4, 4)
    with pytest.raises(InputError, match=message):
        read(tmp_path, model.finish(build(model)).SerializeToString())
