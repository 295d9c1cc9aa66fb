"""The QLinear operators: each is a float operator between DequantizeLinear and QuantizeLinear."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from systolith_model.errors import require
from systolith_model.formats.network import Operands, Value, arithmetic, constant, layout
from systolith_model.formats.onnx.arithmetic import ARITHMETIC
from systolith_model.formats.onnx.call import Call, Handler
from systolith_model.formats.onnx.convolutions import CONVOLUTIONS
from systolith_model.formats.onnx.layout import LAYOUT
from systolith_model.formats.onnx.pooling import POOLING, Pooling, average
from systolith_model.formats.onnx.products import PRODUCTS
from systolith_model.formats.onnx.quantizers import Scaling, dequantize, quantize
from systolith_model.formats.onnx.reductions import REDUCTIONS
from systolith_model.operators.checks import FLOAT32


def _average_pool(call: Call) -> Value:
    """Unlike AveragePool, it also counts as padding what `ceil_mode` adds."""
    pool, padded = Pooling.of(call), call.attributes.flag("count_include_pad")
    return average(pool.with_overhang() if padded else pool, padded)


_FLOAT = ARITHMETIC | REDUCTIONS | CONVOLUTIONS | POOLING | PRODUCTS | LAYOUT
_FLOAT["AveragePool"] = _average_pool


def _real(call: Call, index: int, axis: int = 0) -> Value:
    """An input whose scales, along `axis`, and zero points follow it."""
    return dequantize(call.qdq, call.input(index), Scaling.at(call, index + 1, axis))


def _in_float(call: Call, kind: str, reals: Sequence[Value | None]) -> Value:
    return replace(call, kind=kind, operands=Operands(reals), outputs=1).run(_FLOAT[kind])[0]


def _quantized(call: Call, result: Value, index: int, like: int = 0) -> Value:
    """By the scale at `index`. Without a zero point, it has the type of input `like`."""
    scaling = Scaling.at(call, index)
    return quantize(call.qdq, result, scaling, (scaling.zero_point or call.input(like)).dtype)


def _bias(call: Call, index: int) -> Value | None:
    """It is int32, in steps of the data's scale times the weights'."""
    if not call.has(index):
        return None
    scale = constant(call.array(1).ravel() * call.array(4).ravel())
    return arithmetic.binary("mul", arithmetic.cast(call.input(index), FLOAT32), scale)


def _plain(call: Call, kind: str, count: int) -> Value:
    reals = [_real(call, 3 * index) for index in range(count)]
    return _quantized(call, _in_float(call, kind, reals), 3 * count)


def _pool(call: Call, kind: str) -> Value:
    x, last = _real(call, 0), call.attributes.flag("channels_last")
    result = _in_float(call, kind, [layout.to_channels_first(x) if last else x])
    return _quantized(call, layout.to_channels_last(result) if last else result, 3)


def _convolution(call: Call) -> Value:
    reals = _real(call, 0), _real(call, 3), _bias(call, 8)
    return _quantized(call, _in_float(call, "Conv", reals), 6)


def _matmul(call: Call) -> Value:
    return _quantized(call, _in_float(call, "MatMul", [_real(call, 0, -2), _real(call, 3, -1)]), 6)


def _gemm(call: Call) -> Value:
    """`alpha` scales the bias too. Without a scale of its own, the result is float."""
    require("beta" not in call.attributes, "QGemm has no 'beta'")
    attributes = call.attributes | {"beta": call.attributes.number("alpha", 1)}
    reals = _real(call, 0), _real(call, 3, 0 if attributes.flag("transB") else 1), _bias(call, 6)
    result = _in_float(replace(call, attributes=attributes), "Gemm", reals)
    return _quantized(call, result, 7) if call.has(7) else result


def _concat(call: Call) -> Value:
    reals = [_real(call, index) for index in range(2, len(call.operands), 3)]
    return _quantized(call, _in_float(call, "Concat", reals), 0, like=2)


def _where(call: Call) -> Value:
    return _quantized(call, arithmetic.where(call.x, _real(call, 1), _real(call, 4)), 7, like=1)


def _softmax(call: Call) -> Value:
    """`opset` says whose Softmax it is, but the default axis is always the last."""
    attributes = call.attributes | {"axis": call.attributes.integer("axis", -1)}
    return _plain(
        replace(call, opset=attributes.integer("opset"), attributes=attributes), "Softmax", 1
    )


_INPUTS = {"Add": 2, "Mul": 2, "LeakyRelu": 1, "Sigmoid": 1}

QLINEAR: dict[str, Handler] = {
    "QLinearConv": _convolution,
    "QLinearMatMul": _matmul,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearAveragePool": partial(_pool, kind="AveragePool"),
    "com.microsoft.QLinearGlobalAveragePool": partial(_pool, kind="GlobalAveragePool"),
    **{
        f"com.microsoft.QLinear{kind}": partial(_plain, kind=kind, count=count)
        for kind, count in _INPUTS.items()
    },
}
