"""Float graphs whose products find their scales at run time."""

import numpy as np
import pytest

import systolith
from benchmarks import transformers
from systolith.examples import EXAMPLES
from systolith.runs.sequence import Steps, quantize_with_state, split_runs
from systolith_model import operators as ops
from systolith_model.errors import InputError
from systolith_model.formats import ReadOptions, read_graph
from systolith_model.passes import lower
from systolith_model.quantize import quantize
from systolith_model.quantize.measure import signal_to_noise
from systolith_model.quantize.primitives import attention, functions, products, ranges
from systolith_model.quantize.primitives.weights import round_weights
from tests.model.quantize.networks import Network, agreement, assert_primitive, evaluate, samples

RANDOM = np.random.default_rng(0)
(TRANSFORMER,) = (example.path for example in EXAMPLES if example.name == "onnx_transformer")


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def widths(graph):
    layers = (node.operator for node in graph.nodes)
    return [layer.weight_bits for layer in layers if hasattr(layer, "weight_bits")]


def check(graph, least, bits=8, inputs=None, **options):
    """Quantizes it with an input of zeros, which would ruin any calibration."""
    inputs = inputs or samples(graph)
    zeros = {name: np.zeros_like(x) for name, x in inputs.items()}
    integer = quantize(graph, weight_bits=bits, inputs=zeros, **options)
    assert_primitive(integer)
    assert agreement(graph, lower(integer), inputs) > least
    return integer


@pytest.fixture(scope="module")
def transformer():
    return read_graph(TRANSFORMER, ReadOptions()), {"sequence": normal(8, 16, 12)}


@pytest.mark.parametrize(("bits", "least"), [(8, 36), (4, 15)])
def test_a_transformer_needs_no_calibration(transformer, bits, least):
    graph, inputs = transformer
    integer = check(graph, least, bits, inputs)
    assert set(widths(integer)) == {bits}
    assert "without calibration" in integer.assumptions[-1]
    assert sum(node.file_macs or 0 for node in integer.nodes) == sum(map(graph.macs, graph.nodes))
    readers = [node.inputs for node in integer.nodes if node.name.endswith(("query", "key"))]
    assert readers[0] == readers[1] != readers[2]


def test_auto_keeps_to_its_budget(transformer):
    graph, inputs = transformer
    integer = quantize(graph, weight_bits="auto", inputs=inputs, error_budget=0.06)
    assert set(widths(integer)) == {4, 8}
    assert agreement(graph, integer, inputs) > 23


def test_calibration_improves_4_bits_and_is_needless_for_8(transformer):
    graph, _ = transformer
    data = {"sequence": normal(64, 16, 2) @ normal(2, 12)}
    blind, fitted = (quantize(graph, inputs=data, calibration=x) for x in (None, data))
    assert agreement(graph, fitted, data) > agreement(graph, blind, data) + 2
    (warning,) = quantize(graph, weight_bits=8, inputs=data, calibration=data).warnings
    assert "not used" in warning


def test_saving_as_tflite_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"--save-tflite.*at run time"):
        systolith.run(TRANSFORMER, backend="golden", save_tflite=tmp_path / "saved.tflite")


def test_a_run_gives_the_layers_errors_and_a_dump_that_numpy_can_load(tmp_path):
    result = systolith.run(TRANSFORMER, backend="golden", weight_bits=8, dump=True, out=tmp_path)
    assert all(x["snr_db"] > 30 for x in result.report["layers"] if x["name"].endswith(".up"))
    assert {x.dtype.kind for x in np.load(tmp_path / "tensors.npz").values()} == {"f", "i"}


def test_kept_nodes_stay_whole_on_the_host(transformer):
    graph, inputs = transformer
    kept = ["block0.softmax", "block1.up"]
    integer = quantize(graph, weight_bits=8, inputs=inputs, keep_float=kept)
    hosted = {node.name: type(node.operator) for node in integer.nodes if node.on_host}
    assert hosted == {"block0.softmax": ops.Softmax, "block1.up": ops.FullyConnected}
    assert agreement(graph, integer, inputs) > 36


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min, -1e30])
@pytest.mark.parametrize("length", [8, 100])
def test_masked_scores_get_no_weight(mask, length):
    scores = normal(3, length)
    scores[0, 1:] = scores[1, ::2] = scores[2] = mask
    weights = evaluate(attention.attention_weights, scores)
    assert weights[0, 0] == pytest.approx(1)
    assert not weights[0, 1:].any()
    assert not weights[1, ::2].any()
    np.testing.assert_allclose(weights[2], 1 / length, rtol=1e-6)
    expected = ops.Softmax().execute(scores[1])
    assert (np.abs(weights[1] - expected) < 0.04 * expected + expected.max() / 127).all()


def test_many_small_attention_weights_keep_their_share():
    scores = np.full((1, 400), -6, np.float32)
    scores[0, 0] = 0
    weights = evaluate(attention.attention_weights, scores)
    assert weights[0, 0] == pytest.approx(ops.Softmax().execute(scores)[0, 0], rel=0.03)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 24), (24, 7)),
        ((2, 3, 5, 24), (2, 1, 24, 7)),
        ((3, 5, 24), (2, 1, 24, 7)),
        ((2, 3, 5, 24), (3, 24, 7)),
    ],
)
def test_a_product_broadcasts_and_has_a_scale_for_each_row(left, right):
    a, b = normal(*left), normal(*right)
    sizes = np.geomspace(1e-9, 1e9, 5, dtype=np.float32)[:, None]
    assert signal_to_noise(a @ b, evaluate(products.matmul, a * sizes, b) / sizes) > 37
    assert not evaluate(products.matmul, a * 0, b).any()


@pytest.mark.parametrize(("bits", "least"), [(8, 33), (4, 30)])
def test_centered_weights_ignore_the_offset_that_standardize_leaves(bits, least):
    x, weights = normal(9, 128) + 1000, normal(20, 128)
    x[:, 5] += 30
    rounded = round_weights(weights, bits, 64 if bits == 4 else None, centered=True)
    normalized = ops.Normalize((1,), 0).execute(x)
    assert signal_to_noise(normalized, evaluate(lambda x: ranges.standardize(x, 0)[0], x)) > 45
    result = evaluate(lambda x: products.weigh(ranges.standardize(x, 0)[1], rounded), x)
    assert signal_to_noise(normalized @ rounded.real().T, result) > least


@pytest.mark.parametrize(("depth", "block"), [(96, 32), (100, 64), (40, 64), (4096, 2048)])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_minimums", [False, True])
def test_weights_in_blocks_keep_their_integers(depth, block, bits, has_minimums):
    values = RANDOM.integers(-(2**bits) // 2, 2**bits // 2, (12, depth), np.int8)
    scales = normal(12, -(-depth // block)) * np.geomspace(1, 1e3, 12, dtype=np.float32)[:, None]
    weights = ops.BlockWeights(values, bits, block, scales, scales * 3 if has_minimums else None)
    net = Network((3, depth))
    graph = net.finish([net.then(ops.WeightOnlyFullyConnected(weights, normal(12)), net.x)])
    integer = check(graph, 36, None)
    (layer,) = (node.operator for node in integer.nodes if node.name == "fully_connected")
    assert layer.weights is values
    assert layer.weight_bits == bits


def test_each_block_of_inputs_has_a_factor():
    x, weights = normal(4, 128), round_weights(normal(8, 128), 4, 32)
    x[:, :32], weights.values[:, :32] = 200, 0
    result = evaluate(lambda x: products.linear(x, weights, factors=True), x)
    assert signal_to_noise(x @ weights.real().T, result) > 36


@pytest.mark.parametrize(("bits", "least"), [(8, 33), (4, 12)])
def test_convolutions_mix_with_normalizations(bits, least):
    net = Network((2, 8, 8, 4))
    x = net.act("relu", net.then(ops.Normalize((1, 2), 1e-5), net.conv(net.x, 16, stride=(2, 2))))
    x = net.act("silu", net.conv(net.conv(x, 16, groups=16), 32, 1))
    x = net.conv(net.then(ops.Normalize((1, 2, 3), 1e-5, groups=4), x), 8, 1)
    up = ops.TransposeConv2d(net.random(6, 3, 3, 4), net.random(6), (2, 2), groups=2)
    assert set(widths(check(net.finish([net.then(up, x)]), least, bits))) == {bits}


def test_the_steps_of_a_recurrence_share_their_weights_and_one_table():
    net = Network((6, 48))
    recur, state, mul = (
        ops.FullyConnected(normal(48, 24) / 4, normal(48)),
        None,
        ops.Elementwise("mul"),
    )
    for step in range(6):
        sums = net.then(ops.Slice.along((6, 48), 0, step, step + 1), net.x)
        sums = net.then(ops.Elementwise("add"), sums, net.then(recur, state)) if state else sums
        gate, new = (net.then(ops.Slice.along((1, 48), 1, at, at + 24), sums) for at in (0, 24))
        state = net.then(mul, net.act("sigmoid", gate), net.act("tanh", new))
    integer = check(net.finish([net.dense(state)]), 34)
    operators = [node.operator for node in integer.nodes]
    assert len({id(x.coefficients) for x in operators if isinstance(x, ops.Spline)}) == 1
    assert len({id(x.weights) for x in operators if isinstance(x, ops.IntLayer)}) == 2


@pytest.mark.parametrize(("rows", "least"), [(4, 110), (600, 35)])
def test_float_products_of_a_quantized_graph_are_rounded_only_if_large(rows, least):
    net = Network((rows, 32))
    real = net.then(ops.Dequantize(0.05, 3), net.then(ops.Quantize(0.05, 3), net.x))
    hidden = net.dense(real, 16)
    graph = net.finish([net.then(ops.MatMul(), hidden, net.then(ops.Transpose((1, 0)), hidden))])
    integer = check(graph, least, None)
    note = "quantized at run time: 'fully_connected' and 1 more"
    assert any(note in text for text in integer.assumptions) == (rows > 4)


def test_a_state_stays_a_state():
    net = Network((1, 32))
    state = net.input("state", (1, 32), np.float32)
    sums = net.then(ops.Elementwise("add"), net.dense(net.x, 32), net.dense(state, 32))
    new = net.then(ops.Elementwise("mul"), net.act("sigmoid", sums), net.act("tanh", sums))
    graph = net.finish([net.dense(new), new])
    graph = graph.with_implicit_state([np.zeros((1, 32), np.float32)])
    sequence = {"x": normal(10, 32)}
    integer = quantize_with_state(graph, inputs={"x": sequence["x"] * 0}, weight_bits=8)
    runs = [Steps(x, split_runs(x, sequence), is_sequence=True) for x in (graph, integer)]
    for steps in runs:
        steps.compute()
    assert signal_to_noise(*(steps.outputs[0] for steps in runs)) > 34


def test_the_guard_of_pytorch_gives_zeros_for_a_row_that_is_all_masked():
    net = Network((4, 4))
    values, mask = net.input("values", (4, 8), np.float32), np.zeros((4, 1))
    mask[2] = -np.inf
    weights = net.then(ops.Softmax(), net.then(ops.Elementwise("add"), net.x, net.value(mask)))
    is_nan = net.then(ops.Compare("not_equal"), weights, weights)
    guarded = net.then(ops.Where(), is_nan, net.value(0), weights)
    graph = net.finish([net.then(ops.MatMul(), guarded, values)])
    integer = check(graph, 33, inputs={"x": normal(4, 4), "values": normal(4, 8)})
    assert "where" not in {node.operator.kind for node in integer.nodes}


@pytest.mark.parametrize(("size", "least"), [(1e-6, 27), (0.3, 35), (30, 42)])
def test_a_gelu_of_any_size_is_rounded_well(size, least):
    weights, x = round_weights(np.eye(256), 8), normal(8, 256) * size
    gelu = ops.Activation("gelu")
    result = evaluate(
        lambda x: products.linear(functions.activation(x, gelu, fine=False), weights), x
    )
    assert signal_to_noise(gelu.execute(x), result) > least


def test_an_expanded_axis_needs_no_host():
    net = Network((1, 5, 32))
    indices = net.constant("indices", np.zeros(3, np.int64))
    repeated = net.then(ops.Gather(0), net.dense(net.x, 5), indices)
    check(net.finish([net.then(ops.MatMul(), repeated, net.x)]), 36)


@pytest.mark.parametrize(
    ("name", "least"), [("matmul_nbits", 40), pytest.param("kws_lstm", 36, marks=pytest.mark.slow)]
)
def test_a_shared_network_is_close_to_its_framework(shared, name, least):
    folder = shared / "networks" / name
    (data,) = folder.glob("input-0.*")
    bits = 8 if name == "kws_lstm" else None
    result = systolith.run(folder / "graph.onnx", input=data, backend="golden", weight_bits=bits)
    assert (
        signal_to_noise(np.load(folder / "expected-0.npz")["output_0"], result.outputs[0]) > least
    )
    assert {layer["placement"] for layer in result.report["layers"]} == {"accelerator"}


@pytest.mark.slow
@pytest.mark.parametrize(("bits", "least"), [(8, 0.995), (4, 0.95)])
def test_minilm_keeps_its_embeddings(bits, least):
    assert transformers.embedding_cosines(bits).min() > least
