"""Random models: the reader, `lower` and the writer against tflite-micro."""

from dataclasses import replace

import numpy as np
import pytest

from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.builder import GraphBuilder
from systolith_model.errors import InputError
from systolith_model.execute import execute
from systolith_model.formats import read_graph, tflite, write_tflite
from systolith_model.graph import Quantization
from systolith_model.passes import lower
from tests.model import tflite_models as models
from tests.model import tflite_rare_steps as rare

WRITABLE = [
    *(models.conv, models.depthwise, models.transpose_conv, models.fully_connected, models.pool),
    *(models.binary, models.extreme, models.prelu, models.activation, models.convert),
    *(models.argmax, models.split, models.slices),
]


@pytest.fixture(scope="module")
def oracle():
    with models.tflite_micro() as run:
        yield run


def outputs(graph, sample):
    found = execute(graph, {graph.inputs[0]: sample})
    return [found[name] for name in graph.outputs]


def assert_equal(found, expected, message=""):
    for index, (left, right) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_array_equal(left, right, f"{message}, output {index}", strict=True)


def check(oracle, model, message):
    expected = oracle(model.binary(), [model.sample], len(model.outputs))
    graph = models.read(model.binary())
    assert_equal(outputs(graph, model.sample), expected, message)
    # With a single output, the passes are free to fuse everything before it.
    lowered = lower(replace(graph, outputs=graph.outputs[-1:]))
    assert_equal(outputs(lowered, model.sample), expected[-1:], f"{message}, lowered")


@pytest.mark.parametrize("step", models.STEPS, ids=lambda step: step.__name__)
def test_each_operator_equals_tflite_micro(oracle, step):
    for seed in range(15):
        check(oracle, models.random_model(seed, [step], 1), f"seed {seed}")


@pytest.mark.parametrize("step", rare.STEPS, ids=lambda step: step.__name__)
@pytest.mark.parametrize("count", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_rare_operators_equal_tflite_micro(oracle, step, count):
    for seed in range(count):
        check(oracle, models.random_model(seed, [step], 1, kind=models.RoundModel), f"seed {seed}")


@pytest.mark.slow
@pytest.mark.parametrize("step", models.STEPS, ids=lambda step: step.__name__)
def test_results_next_to_a_tie_equal_tflite_micro(oracle, step):
    for seed in range(100):
        check(oracle, models.random_model(seed, [step], 1, kind=models.RoundModel), f"seed {seed}")


@pytest.mark.parametrize("count", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_random_networks_equal_tflite_micro(oracle, count):
    for seed in range(count):
        check(oracle, models.random_model(seed, length=6), f"seed {seed}")


def test_tables_equal_tflite_micro_for_every_input(oracle):
    for seed in range(40):
        model = models.Model(seed, shape=(1, 4, 4, 16))
        model.tensors[0]["quantization"]["scale"] = [2.0 ** model.random.uniform(-9, 0)]
        model.sample = np.arange(-128, 128).astype(np.int8).reshape(model.sample.shape)
        for _ in range(4):
            models.activation(model, 0)
        check(oracle, model, f"seed {seed}")


@pytest.mark.parametrize("step", models.STEPS + rare.STEPS, ids=lambda step: step.__name__)
def test_float_operators_are_close_to_tflite_micro(oracle, step):
    for seed in range(3 if step in models.STEPS else 1):
        model = models.random_model(seed, [step], 1, "float32")
        expected = oracle(model.binary(), [model.sample], len(model.outputs))
        found = outputs(models.read(model.binary()), model.sample)
        for left, right in zip(found, expected, strict=True):
            np.testing.assert_allclose(left, right, 1e-5, 1e-4, err_msg=f"seed {seed}")


@pytest.mark.parametrize("computed", [False, True])
def test_a_resize_grows_once_with_the_input(computed):
    model = models.Model(0, shape=(1, 4, 3, 2))
    size = model.integers([8, 6])
    if computed:
        sides = [model.add("SHAPE", [0], dtype="int32"), model.integers([1]), model.integers([2])]
        sides = model.add("SLICE", sides, dtype="int32")
        size = model.add("MUL", [sides, model.integers([2])], "MulOptions", dtype="int32")
    model.add("RESIZE_NEAREST_NEIGHBOR", [0, size], "ResizeNearestNeighborOptions", like=0)
    sample = model.values((1, 8, 9, 2))
    graph = models.read(model.binary(), input_shapes={"": sample.shape})
    assert_equal(outputs(graph, sample)[-1:], [sample.repeat(2, 1).repeat(2, 2)])


def test_every_name_in_the_table_is_an_operator_of_the_schema():
    assert {name.split(" ")[0] for name in tflite.OPERATORS} <= set(tflite.schema.OPERATOR.names)


def check_written(oracle, graph, sample, path, message=""):
    write_tflite(graph, path)
    expected = outputs(graph, sample)
    assert_equal(oracle(path.read_bytes(), [sample], len(expected)), expected, message)
    assert_equal(outputs(read_graph(path), sample), expected, f"{message}, read back")


@pytest.mark.parametrize("count", [25, pytest.param(400, marks=pytest.mark.slow)])
def test_written_models_give_the_same_results(oracle, tmp_path, count):
    for seed in range(count):
        model = models.random_model(seed, WRITABLE, 5)
        graph = models.read(model.binary())
        last = replace(graph, outputs=graph.outputs[-1:])
        for each in (graph, lower(graph, savable=True), lower(last, savable=True)):
            check_written(oracle, each, model.sample, tmp_path / "model.tflite", f"seed {seed}")


MEANING = Quantization(0.05, -3)


def hand_made():
    """What the quantizer makes and TFLite has no direct form of."""
    random, builder = np.random.default_rng(0), GraphBuilder("made")
    scale = random.uniform(0.02, 0.05, 4).astype(np.float32)
    layer = {
        "weight_bits": 4,
        "bias": random.integers(-99, 99, 4, np.int32),
        "input_zero_point": MEANING.zero_point,
        "requantize": scales.weighted(MEANING, scale, MEANING, (-70, 90)),
        "weight_scale": scale,
    }
    x = builder.input("image", (2, 5, 6, 4), np.int8, MEANING)
    for name, operator in {
        "conv": ops.IntConv2d(
            random.integers(-8, 8, (4, 3, 3, 4), np.int8),
            stride=(2, 2),
            padding=(2, 1, 1, 1),
            **layer,
        ),
        "silu": scales.lookup("silu", lambda x: x / (1 + np.exp(-x)), MEANING, MEANING),
        "resize": ops.ResizeNearest((2, 0, 0, 1), (1, 2, 2)),
        "pool": ops.MaxPool((3, 3), (2, 2), (1, 1, 1, 1)),
        "turn": ops.Transpose((0, 2, 1, 3)),
        "mean": scales.mean(MEANING, MEANING, 4),
        "flat": ops.Reshape((2, 4)),
        "dense": ops.IntFullyConnected(random.integers(-8, 8, (4, 4), np.int8), **layer),
    }.items():
        x = builder.add(name, operator, x, quantization=MEANING)
    builder.add("joined", ops.Concat(1), *[x] * 12, quantization=Quantization(0.1, 0))
    return builder


def test_the_writer_spells_out_what_tflite_has_no_operator_for(oracle, tmp_path):
    graph = hand_made().finish(["conv", "silu", "resize", "pool", "mean", "dense", "joined"])
    sample = np.random.default_rng(1).integers(-128, 128, (2, 5, 6, 4), np.int8)
    check_written(oracle, graph, sample, tmp_path / "model.tflite")
    operators = [node.operator for node in read_graph(tmp_path / "model.tflite").nodes]
    layers = [
        (op.kind, op.weights.shape, op.weight_bits) for op in operators if hasattr(op, "bias")
    ]
    assert layers == [("conv2d", (4, 3, 3, 4), 4), ("conv2d", (4, 1, 1, 4), 4)]


def test_the_writer_keeps_what_is_left_in_float(oracle, tmp_path):
    random, builder = np.random.default_rng(0), GraphBuilder("float")
    x = builder.input("image", (2, 5, 6, 3), np.float32)
    scale, offset = random.standard_normal((2, 3), np.float32)
    moved, mean = (
        builder.add("moved", ops.Affine(scale, offset), x),
        ops.Reduce("mean", (1, 2), True),
    )
    names = [moved, builder.add("mean", mean, x), builder.add("softmax", ops.Softmax(-1), x)]
    for function in ("add", "sub", "mul", "div"):
        names.append(builder.add(function, ops.Elementwise(function), moved, "mean"))
    for function in ("relu", "relu6", "sigmoid", "tanh", "hard_swish", "exp"):
        names.append(builder.add(function, ops.Activation(function), moved))
    graph, path = builder.finish(names), tmp_path / "model.tflite"
    write_tflite(graph, path)
    sample = random.uniform(1, 9, (2, 5, 6, 3)).astype(np.float32)
    found = oracle(path.read_bytes(), [sample], len(names))
    for name, theirs, ours in zip(names, found, outputs(graph, sample), strict=True):
        np.testing.assert_allclose(theirs, ours, 1e-5, 1e-6, err_msg=name)


def test_the_writer_lists_what_it_cannot_express_and_keeps_the_old_file(tmp_path):
    builder, path = hand_made(), tmp_path / "model.tflite"
    path.write_bytes(b"earlier")
    builder.add(
        "odd",
        ops.AveragePool((3, 3), (1, 1), (2, 0, 0, 0), rounding=ops.Rounding.AWAY),
        "image",
        quantization=MEANING,
    )
    builder.add("off", scales.mean(MEANING, MEANING, 7), "image", quantization=MEANING)
    builder.add(
        "tosa",
        ops.AveragePool((1, 1), (1, 1), rounding=ops.Rounding.RECIPROCAL),
        "image",
        quantization=MEANING,
    )
    with pytest.raises(InputError, match=r"'odd'.*SAME.*'off'.*scales.*'tosa'.*no such operator"):
        write_tflite(builder.finish(["odd", "off", "tosa"]), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]
    with pytest.raises(InputError, match="cannot write it"):
        write_tflite(hand_made().finish(["dense"]), tmp_path / "absent" / "model.tflite")
