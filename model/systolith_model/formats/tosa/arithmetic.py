"""TOSA's elementwise operators, reductions and conversions."""

from functools import partial

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import require
from systolith_model.formats.network import Value, constant
from systolith_model.formats.network.arithmetic import complement
from systolith_model.formats.tosa.call import Call, Handler, without_nan
from systolith_model.graph import Operator
from systolith_model.operators.checks import (
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    check_zero_point,
    range_of,
)

_NEUTRAL = {"max": -np.inf, "min": np.inf}
_FLOAT_FUNCTIONS = (
    *("SIGMOID", "TANH", "ERF", "EXP", "LOG", "SIN", "COS"),
    *("RECIPROCAL", "RSQRT", "FLOOR", "CEIL"),
)


def _rescale(call: Call) -> Value:
    attribute, source, output = call.attributes, call.dtype, call.output_dtype
    require(source.kind in "iu" and output.kind in "iu", "it needs integers")
    count = (1, *call.shape())[-1] if attribute.per_channel else 1
    multiplier = np.array(call.numbers(1, "multiplier", count))
    shift = np.array(call.numbers(2, "shift", count))
    require(
        0 <= multiplier.min() and multiplier.max() < 2**31, "a multiplier is outside 0..2147483647"
    )
    require(0 <= shift.min() and shift.max() <= 63, "a shift is outside 0..63")
    mode = attribute.get(
        "rounding_mode", "DOUBLE_ROUND" if attribute.flag("double_round") else "SINGLE_ROUND"
    )
    require(
        mode in ("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"), f"its rounding mode is {mode}"
    )
    double = attribute.flag("scale32") and mode == "DOUBLE_ROUND"
    before, input_zero = _as_signed(call, "input", source, 3)
    after, output_zero = _as_signed(call, "output", output, 4)
    require(source.itemsize == 1 or not input_zero, f"the zero point of {source} must be 0")
    require(output.itemsize == 1 or not output_zero, f"the zero point of {output} must be 0")
    scaling = multiplier.astype(np.int32), shift.astype(np.int32), double
    core: Operator
    if output.itemsize > 1:
        core = ops.Rescale(
            input_zero,
            ops.Requantize(*scaling, output_zero, np.iinfo(output).min, np.iinfo(output).max),
            output,
        )
    else:
        core = ops.Rescale(input_zero, ops.Requantize(*scaling, output_zero))
        before += [ops.Cast(INT32)] if source == INT16 else []
    return call.apply(*before, core, *reversed(after))


def _as_signed(
    call: Call, side: str, dtype: np.dtype[np.integer], position: int
) -> tuple[list[Operator], int]:
    """The steps between one side of a RESCALE and signed values, and their zero point.

    From 0.80 on an unsigned tensor may be declared INT8, and is then unsigned only by a flag.
    """
    zero_point = call.number(position, f"{side}_zp")
    if not call.attributes.flag(f"{side}_unsigned") and dtype != UINT8:
        check_zero_point(zero_point, dtype)
        return [], zero_point
    require(dtype.itemsize == 1, f"an unsigned {side} must have 8 bits")
    require(-128 <= zero_point <= 255, f"the zero point {zero_point} does not fit 8 bits")
    flipped = ops.Lookup(ops.EVERY_INT8 ^ -128, "recenter")
    return [ops.Recenter() if dtype == UINT8 else flipped], zero_point % 256 - 128


def _clamp(call: Call) -> Value:
    attribute, bounds = call.attributes, []
    for end in ("min", "max"):
        call.ignore(f"{end}_int", f"{end}_fp")  # Only the one for its type counts.
        if call.early and not call.is_float:
            bounds.append(attribute.get(f"{end}_int"))
            continue
        data = attribute.get(f"{end}_fp" if call.early else f"{end}_val")
        require(
            len(data) >= call.dtype.itemsize, f"its {end}imum has too few bytes for {call.dtype}"
        )
        bounds.append(np.frombuffer(data, call.dtype, 1).item())
    x = without_nan(call.x, -np.inf) if call.ignores_nan() else call.x
    return call.apply(ops.Clamp(*bounds), to=[x])


def _table(call: Call) -> Value:
    require(call.dtype in (INT8, INT16), f"its input is {call.dtype}; it needs int8 or int16")
    given = np.array(call.numbers(1, "table"), np.int64)
    table = given.astype(call.dtype)
    require((table == given).all(), f"its table holds a value outside {call.dtype}")
    return call.apply(ops.Lookup(table) if call.dtype == INT8 else ops.InterpolatedLookup(table))


def _binary(function: str, call: Call) -> Value:
    return call.apply(ops.Elementwise(function), to=call.inputs(2))


def _extreme(function: str, call: Call) -> Value:
    return call.extreme(ops.Elementwise(function), _NEUTRAL[function], *call.inputs(2))


def _compare(function: str, call: Call) -> Value:
    return call.apply(ops.Compare(function), to=call.inputs(2))


def _abs(call: Call) -> Value:
    if call.is_float:
        return _activation("abs", call)
    negated = call.apply(ops.Elementwise("sub"), to=[constant(0, call.dtype), call.x])
    return call.apply(ops.Elementwise("max"), to=[call.x, negated])


def _negate(call: Call) -> Value:
    if call.is_float:
        call.check_zeros(1, "input1_zp", "output_zp")
        return _activation("negative", call)
    require(call.dtype.kind == "i", f"its input is {call.dtype}; it needs signed integers")
    offset = constant(call.number(1, "input1_zp") + call.number(2, "output_zp"), INT64)
    saturate = ops.Clamp(*range_of(call.dtype)), ops.Cast(call.dtype)
    return call.apply(ops.Elementwise("sub"), *saturate, to=[offset, call.apply(ops.Cast(INT64))])


def _mul(call: Call) -> Value:
    if call.is_float:
        call.check_zeros(2, "shift")
        return call.apply(ops.Elementwise("mul"), to=[call.x, call.input(1)])
    product = ops.Elementwise("mul", call.number(2, "shift"), INT32)
    return call.apply(product, to=[call.x, call.input(1)])


def _right_shift(call: Call) -> Value:
    return _binary("round_right" if call.attributes.round else "shift_right", call)


def _activation(function: str, call: Call) -> Value:
    return call.apply(ops.Activation(function))


def _reduce(function: str, call: Call) -> Value:
    reduction = ops.Reduce(function, (call.attributes.axis,), True)
    return call.extreme(reduction, _NEUTRAL.get(function, 0), call.x)


def _argmax(call: Call) -> Value:
    x = without_nan(call.x, -np.inf) if call.ignores_nan() else call.x
    return call.apply(ops.ArgMax(call.attributes.axis, INT32), to=[x])


def _cast(call: Call) -> Value:
    require(call.early or not call.attributes.input_unsigned, "input_unsigned is not supported")
    dtype = call.output_dtype
    rounds = call.is_float and dtype.kind != "f"
    return call.apply(ops.Quantize(1.0, 0, dtype, ties_to_even=True) if rounds else ops.Cast(dtype))


HANDLERS: dict[str, Handler] = {
    "RESCALE": _rescale,
    "CLAMP": _clamp,
    "TABLE": _table,
    "ADD": partial(_binary, "add"),
    "SUB": partial(_binary, "sub"),
    "MUL": _mul,
    "MAXIMUM": partial(_extreme, "max"),
    "MINIMUM": partial(_extreme, "min"),
    "INTDIV": partial(_binary, "div"),
    "POW": partial(_binary, "pow"),
    "ABS": _abs,
    "NEGATE": _negate,
    **{name.upper(): partial(_compare, name) for name in ("equal", "greater", "greater_equal")},
    "SELECT": lambda call: call.apply(ops.Where(), to=call.inputs(3)),
    **{
        f"{family}_{name.upper()}": partial(_binary, name)
        for family in ("BITWISE", "LOGICAL")
        for name in ("and", "or", "xor")
    },
    **dict.fromkeys(("BITWISE_NOT", "LOGICAL_NOT"), lambda call: complement(call.x)),
    "LOGICAL_LEFT_SHIFT": partial(_binary, "shift_left"),
    "ARITHMETIC_RIGHT_SHIFT": _right_shift,
    **{name: partial(_activation, name.lower()) for name in _FLOAT_FUNCTIONS},
    "CLZ": lambda call: call.apply(ops.CountLeadingZeros()),
    "REDUCE_SUM": partial(_reduce, "sum"),
    "REDUCE_PRODUCT": partial(_reduce, "prod"),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), partial(_reduce, "max")),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), partial(_reduce, "min")),
    "ARGMAX": _argmax,
    "CAST": _cast,
}
