"""Each operator that is spelled out in primitives, against the reference and its stated error."""

import numpy as np
import pytest

from systolith_model import operators as ops
from systolith_model.execute import execute
from systolith_model.operators.elementwise import ACTIVATIONS
from systolith_model.quantize import quantize
from systolith_model.quantize.primitives import curves, functions, statistics
from tests.model.quantize.networks import Network, assert_primitive, evaluate

RANDOM = np.random.default_rng(0)
TINY = np.geomspace(1e-30, 1, 2000)
WIDE = np.geomspace(1e-37, 1e38, 20000)
SPECIAL = np.float32([-np.inf, -1, 0, np.inf, np.nan])


def spelled(operator, *values, constant=None):
    """The results of the hardware's graph and of the reference."""
    net = Network(values[0].shape)
    names = [net.x, *(net.input(f"x{n}", x.shape, np.float32) for n, x in enumerate(values[1:]))]
    others = [] if constant is None else [net.value(constant)]
    graph = net.finish([net.then(operator, *names, *others)])
    inputs = {name: x.astype(np.float32) for name, x in zip(names, values, strict=True)}
    primitive = quantize(graph, inputs=inputs)
    assert_primitive(primitive)
    assert {node.part_of for node in primitive.nodes} == {operator.kind}
    return [execute(x, inputs)[graph.outputs[0]] for x in (primitive, graph)]


@pytest.mark.parametrize("name", curves.CURVES)
@pytest.mark.parametrize("fine", [False, True])
def test_a_curve_keeps_its_error(name, fine):
    x = np.float32([*np.linspace(-40, 40, 40001), -1e6, 1e6])
    with np.errstate(all="ignore"):
        expected = ACTIVATIONS[name](x.astype(float), 1, 0)
    spline = curves.activation_spline(name, fine=fine)
    error = np.abs(spline.execute(x) - expected) / np.maximum(np.abs(x), 1)
    assert error.max() < (curves.FINE_ERROR if fine else curves.COARSE_ERROR)
    assert spline.coefficients.size <= 256
    small = np.float32([-1e-12, 0, 1e-12])
    np.testing.assert_allclose(spline.execute(small), ACTIVATIONS[name](small, 1, 0), rtol=0.04)


@pytest.mark.parametrize(
    ("name", "x", "relative", "absolute"),
    [
        ("exp", np.linspace(-87, 88.3, 20000), 3e-7, 0),
        ("expm1", np.r_[np.linspace(-90, 88, 20000), TINY, -TINY], 5e-7, 0),
        ("log", np.r_[WIDE, np.linspace(0.5, 2, 5000)], 5e-7, 0),
        ("log1p", np.r_[WIDE, -TINY[:-1], np.linspace(-0.9, 2, 5000)], 1e-6, 0),
        ("rsqrt", WIDE, 3e-7, 0),
        ("sqrt", WIDE, 3e-7, 0),
        ("sin", np.linspace(-1e4, 1e4, 50001), 0, 5e-7),
        ("cos", np.linspace(-1e4, 1e4, 50001), 0, 5e-7),
        ("tan", np.linspace(-1.4, 1.4, 999), 2e-6, 0),
        ("sinh", np.r_[np.linspace(-80, 80, 999), TINY], 1e-6, 0),
        ("cosh", np.linspace(-80, 80, 999), 1e-6, 0),
        *((x, np.linspace(-30, 30, 999), 1e-6, 3e-6) for x in ("elu", "selu", "celu", "shrink")),
    ],
)
def test_a_function_keeps_its_error(name, x, relative, absolute):
    actual, _ = spelled(ops.Activation(name, 1.7, 1.05), x)
    expected = ACTIVATIONS[name](x.astype(np.float32).astype(float), 1.7, 1.05)
    np.testing.assert_allclose(actual, expected, relative, absolute)


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "rsqrt", "sqrt"])
def test_special_values_give_what_ieee_does(name):
    np.testing.assert_allclose(*spelled(ops.Activation(name), SPECIAL), rtol=1e-6)


def test_rounding_to_float16_is_exact():
    x = np.r_[RANDOM.standard_normal(5000) * np.geomspace(1e-9, 1e6, 5000), 65519, 65520, SPECIAL]
    np.testing.assert_array_equal(*spelled(ops.Activation("round_to_float16"), x))


def test_the_coarse_rsqrt_keeps_its_error():
    roots = evaluate(lambda x: functions.positive_rsqrt(x, fine=False), WIDE)
    np.testing.assert_allclose(roots, WIDE**-0.5, rtol=1e-3)


@pytest.mark.parametrize("exponent", [1, 2, 3, -5, 0.5, -0.5, 0, 1.7, 101])
def test_a_constant_power(exponent):
    x = np.r_[np.linspace(-2, 2, 400), 0]
    actual, expected = spelled(ops.Elementwise("pow"), x, constant=exponent)
    np.testing.assert_allclose(actual, expected, rtol=1e-6 * max(abs(exponent), 9), atol=1e-37)


def test_a_power_of_two_tensors():
    x, y = np.meshgrid([-3, -0.5, 0, 0.1, 1, 7], [-3, -2, -0.3, 0, 1, 2.5, 4])
    np.testing.assert_allclose(*spelled(ops.Elementwise("pow"), x, y), rtol=1e-5)


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 1, 70000)])
@pytest.mark.parametrize("axes", [(2,), (0, -1), (0, 1, 2)])
@pytest.mark.parametrize("size", [0, 1e-20, 1, 1e30])
def test_a_mean_is_as_good_as_float32(shape, axes, size):
    x = (RANDOM.standard_normal(shape) ** 3 * size).astype(np.float32)
    actual, expected = spelled(ops.Reduce("mean", axes), x)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= 1e-6 * np.abs(x).max()


def test_a_sum_does_not_depend_on_the_order_of_its_terms():
    x = RANDOM.standard_normal((1, 999)) ** 5
    sums = {spelled(ops.Reduce("sum", (1,)), RANDOM.permuted(x, axis=1))[0][0] for _ in range(5)}
    assert len(sums) == 1


@pytest.mark.parametrize(
    "norm",
    [
        ops.Normalize((-1,), 1e-5),
        ops.Normalize((3,), 1e-6, centered=False),
        ops.Normalize((1, 2), 1e-5),
        ops.Normalize((1, 2, 3), 1e-5, groups=4),
    ],
    ids=lambda norm: f"{norm.kind}{len(norm.axes)}",
)
@pytest.mark.parametrize("size", [0, 1e-4, 1, 1e12])
def test_a_normalization_keeps_its_error(norm, size):
    actual, expected = spelled(norm, (RANDOM.standard_normal((2, 5, 6, 48)) ** 3 + 2) * size)
    assert np.abs(actual - expected).max() <= 2e-6 * np.abs(expected).max()


@pytest.mark.parametrize("softmax", [ops.Softmax(), ops.Softmax(0, 0.3), ops.Softmax(log=True)])
@pytest.mark.parametrize("length", [10, 50000])
def test_a_softmax_keeps_its_error(softmax, length):
    x = RANDOM.standard_normal((3, length)) * 4
    x[0, 1], x[1, 2] = -np.inf, -3e38
    np.testing.assert_allclose(*spelled(softmax, x), rtol=2e-6, atol=2e-6 * softmax.log + 1e-37)


@pytest.mark.parametrize(
    ("operator", "error"),
    [
        (ops.ResizeBilinear((-0.3, 0.4, 2.5, 6.2), tuple(np.linspace(0, 8, 13))), 0),
        (ops.MaxPool((3, 2), (2, 1), (1, 1, 0, 1)), 0),
        (ops.MaxPool((7, 9), (1, 1)), 0),
        (ops.AveragePool((7, 9)), 1e-6),
        (ops.AveragePool((3, 3), (2, 2), (1, 1, 1, 1)), 1e-6),
        (ops.AveragePool((3, 2), (2, 2), (1, 2, 0, 1), True, (1, 1)), 1e-6),
        (ops.LocalResponseNorm(4, 0.3, 0.75, 2), 1e-6),
    ],
    ids=lambda x: getattr(x, "kind", ""),
)
def test_an_operator_on_images_keeps_its_error(operator, error):
    x = RANDOM.standard_normal((2, 7, 9, 6))
    actual, expected = spelled(operator, x)
    np.testing.assert_allclose(actual, expected, 0, error * np.abs(x).max())


def test_decoding_that_the_host_must_finish_is_left_to_it():
    net = Network((1, 8))
    scores = net.dense(net.x)
    best = net.then(ops.ArgMax(1), net.then(ops.Softmax(), scores))
    graph = net.finish([best, net.act("exp", net.then(ops.Reduce("max", (1,)), scores))])
    integer = quantize(graph, inputs={"x": net.random(1, 8)})
    assert [node.operator for node in integer.nodes if node.name == "softmax"] == [ops.Softmax()]
    assert "exp" in {node.part_of for node in integer.nodes}


@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_gates_that_share_a_table_keep_twice_the_error(name):
    x = np.linspace(-40, 40, 40001, dtype=np.float32)
    expected = ACTIVATIONS[name](x.astype(float), 0, 0)
    assert np.abs(curves.gate_splines()[name].execute(x) - expected).max() < 2 * curves.COARSE_ERROR
    if name == "tanh":
        assert (
            np.abs(evaluate(functions.tanh_by_sigmoid, x) - expected).max() < 2 * curves.FINE_ERROR
        )


@pytest.mark.parametrize("centered", [False, True])
def test_a_coarse_normalization_keeps_its_error(centered):
    x, norm = np.float32(RANDOM.standard_normal((50, 96)) ** 3), ops.Normalize((1,), 1e-5, centered)
    actual = evaluate(lambda x: statistics.normalize(x, norm, fine=False), x)
    expected = norm.execute(x)
    assert (np.abs(actual - expected).max(axis=1) < 6e-3 * np.abs(expected).max(axis=1)).all()


def test_a_long_window_is_spelled_out():
    x = RANDOM.standard_normal((1, 1, 1030, 2))
    np.testing.assert_array_equal(*spelled(ops.MaxPool((1, 1024), (1, 1)), x))
