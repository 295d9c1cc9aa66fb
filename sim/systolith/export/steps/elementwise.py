"""Conversions, and functions of each element as it is stored."""

import math
import re

import numpy as np

from systolith.export.c_text import is_real, literal
from systolith.export.steps.step import Step, less, refuse_if, saturated
from systolith_model import operators as ops
from systolith_model.operators.checks import INT8, INT16, INT32, UINT8

_EXACT_ACTIVATIONS = {
    "relu": "larger(a, 0)",
    "relu6": "clipped(a, 0, 6)",
    "leaky_relu": "a < 0 ? a * {alpha} : a",
    "thresholded_relu": "a > {alpha} ? a : 0",
    "shrink": "fabsf(a) > {alpha} ? a - signum(a) * {beta} : 0",
    "hard_sigmoid": "clipped(a * {alpha} + {beta}, 0, 1)",
    "hard_swish": "a * clipped(a + 3, 0, 6) / 6",
    "softsign": "a / (1 + fabsf(a))",
    "sqrt": "sqrtf(a)",
    "rsqrt": "1 / sqrtf(a)",
    "square": "a * a",
    "reciprocal": "1 / a",
    "abs": "fabsf(a)",
    "negative": "-a",
    "sign": "signum(a)",
    "floor": "floorf(a)",
    "ceil": "ceilf(a)",
    "round": "rintf(a)",
    "round_to_float16": "from_float16(to_float16(a))",
    "round_to_bfloat16": "from_bfloat16(to_bfloat16(a))",
}
_IN_MATH_H = """exp expm1 log log1p erf sin cos tan sinh cosh tanh
    arcsin arccos arctan arcsinh arccosh arctanh"""
_CURVES = {
    "elu": "a < 0 ? {alpha} * expm1f(a) : a",
    "selu": "{beta} * (a < 0 ? {alpha} * expm1f(a) : a)",
    "celu": "a < 0 ? {alpha} * expm1f(a / {alpha}) : a",
    "sigmoid": "logistic(a)",
    "silu": "a * logistic(a)",
    "gelu": f"a * (1 + erff(a / {literal(math.sqrt(2))})) / 2",
    "gelu_tanh": f"a * logistic({literal(math.sqrt(8 / math.pi))} * (a + 0.044715f * a * a * a))",
    "mish": "a * tanhf(softplus(a))",
    "softplus": "softplus(a)",
    **{name: f"{re.sub('^arc', 'a', name)}f(a)" for name in _IN_MATH_H.split()},
}
_OF_FLOATS = {
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "max": "larger(a, b)",
    "min": "smaller(a, b)",
    "floor_div": "floor_quotient(a, b)",
    "mod": "modulo(a, b)",
    "fmod": "fmodf(a, b)",
    "pow": "powf(a, b)",
    "squared_difference": "(a - b) * (a - b)",
    "prelu": "a < 0 ? a * b : a",
}
_OF_INTEGERS = {
    "add": "(uint64_t)a + b",
    "sub": "(uint64_t)a - b",
    "mul": "(uint64_t)a * b",
    "div": "quotient_of(a, b)",
    "max": "most(a, b)",
    "min": "least(a, b)",
    "floor_div": "quotient_of(a, b) - rounded_up(a, b)",
    "mod": "remainder_of(a, b) + (rounded_up(a, b) ? b : 0)",
    "fmod": "remainder_of(a, b)",
    "pow": "power_of(a, b)",
    "squared_difference": "power_of((uint64_t)a - b, 2)",
    "prelu": "(uint64_t)a * (a < 0 ? b : 1)",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "shift_left": "shifted_left(a, b)",
    "shift_right": "shifted_right(a, b)",
    "round_right": "shifted_right(a, b) + (b > 0 ? shifted_right(a, b - 1) & 1 : 0)",
}
_REFUSED = {"pow": "b < 0", **dict.fromkeys(("div", "floor_div", "mod", "fmod"), "b == 0")}
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


def quantize(operator: ops.Quantize, step: Step) -> str:
    steps = f"nearest(a / {literal(operator.scale)}, {operator.ties_to_even:d})"
    return step.each(saturated(less(steps, -operator.zero_point), step.output.dtype))


def dequantize(operator: ops.Dequantize, step: Step) -> str:
    return step.each(
        f"(float)(int32_t){less('a', operator.zero_point)} * {literal(operator.scale)}"
    )


def recenter(_: ops.Recenter, step: Step) -> str:
    return step.each("a ^ 128")


def cast(_: ops.Cast, step: Step) -> str:
    dtype = step.output.dtype
    if not is_real(step.inputs[0].dtype):
        return step.each("a != 0" if dtype.kind == "b" else "a")
    if dtype in (INT8, UINT8, INT16, INT32):
        return step.each(saturated("truncated((float)a)", INT32))
    return step.each({"b": "a != 0", "i": "truncated(a)", "u": "truncated(a)"}.get(dtype.kind, "a"))


def activation(operator: ops.Activation, step: Step) -> str:
    name = operator.function
    form = (_EXACT_ACTIVATIONS | _CURVES)[name]
    form = form.format(alpha=literal(operator.alpha), beta=literal(operator.beta))
    return step.each(step.curve(operator.execute, form, "a") if name in _CURVES else form)


def binary(operator: ops.Elementwise, step: Step) -> str | None:
    """Integers are computed in int64, which does not hold every uint64."""
    name, dtype = operator.function, step.inputs[0].dtype
    if dtype == np.uint64:
        return None
    if is_real(dtype):
        step.exact = name != "pow"
        return step.each(_OF_FLOATS[name])
    result, shift = _OF_INTEGERS[name], operator.shift
    if shift:
        result = f"(int64_t)((uint64_t)({result}) + {1 << shift - 1}) >> {shift}"
    return step.each(result, refuse_if(_REFUSED[name]) if name in _REFUSED else "")


def affine(operator: ops.Affine, step: Step) -> str:
    added = f" + {step.by_channel(operator.offset)}" if operator.offset.any() else ""
    return step.each(f"a * {step.by_channel(operator.scale)}{added}")


def clamp(operator: ops.Clamp, step: Step) -> str:
    dtype, kind = step.output.dtype, step.output.value_type
    bounds = np.array([operator.minimum, operator.maximum]).astype(dtype)
    low, high = (literal(x, float if is_real(dtype) else dtype) for x in bounds)
    result = "clipped(a, low, high)" if kind == "float" else "a < low ? low : a > high ? high : a"
    return step.each(result, f"const {kind} low = {low}, high = {high};")


def count_leading_zeros(_: ops.CountLeadingZeros, step: Step) -> str:
    return step.each("32 - bit_length((uint32_t)a)")


def compare(operator: ops.Compare, step: Step) -> str:
    return step.each(f"a {_COMPARISONS[operator.function]} b")


def where(_: ops.Where, step: Step) -> str:
    return step.each("a ? b : c")


def spline(operator: ops.Spline, step: Step) -> str:
    table, own = step.tables.add(operator.coefficients), operator.segments
    place = f"nearest(a * {literal(operator.scale)} + {literal(operator.offset)}, 1)"
    highest, *rest = (table.at(str(row), "segment") for row in range(table.shape[0]))
    return step.each(
        "sum",
        f"const int64_t segment = within({place}, {own[0]}, {own[-1]});",
        "(void)segment;" * (table.shape[1] == 1),
        f"float sum = {highest};",
        *(f"sum = sum * a + {coefficient};" for coefficient in rest),
    )
