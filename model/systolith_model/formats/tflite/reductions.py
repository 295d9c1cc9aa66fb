"""TFLite's operators that combine the values along axes."""

import math
from functools import partial

from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.errors import require
from systolith_model.formats.network import Value, apply
from systolith_model.formats.network.arithmetic import reversed_order
from systolith_model.formats.tflite.arithmetic import quantized_sum
from systolith_model.formats.tflite.call import Call, Handler
from systolith_model.graph import Operator, Shape


def _reduction(call: Call) -> tuple[tuple[int, ...], Shape]:
    """The axes to reduce, which may be none, and the output's shape."""
    axes, keep = tuple(sorted(set(map(call.x.axis, call.integers(1))))), call.attributes.keep_dims
    sizes = enumerate(call.shape())
    return axes, tuple(1 if at in axes else size for at, size in sizes if keep or at not in axes)


def _mean(function: str, call: Call) -> Value:
    """A quantized mean or sum is that of an image's pixels, after moving the axes there."""
    if not call.is_quantized():
        return _reduce(function, call)
    (axes, result), shape = _reduction(call), call.shape()
    count = math.prod(shape[axis] for axis in axes)
    divisor = count if function == "mean" else 1
    chain: list[Operator] = [scales.mean(call.quantization(), call.output_quantization, divisor)]
    if len(shape) != 4 or axes != (1, 2):
        first = min(axes, default=0)
        order = (*range(first), *axes, *(at for at in range(first, len(shape)) if at not in axes))
        outer = math.prod(shape[:first])
        chain.insert(0, ops.Reshape((outer, count, 1, math.prod(shape) // outer // count)))
        if order != tuple(sorted(order)):
            chain.insert(0, ops.Transpose(order))
    elif len(result) == 4:
        return call.apply(*chain)
    return call.apply(*chain, ops.Reshape(result))


def _reduce(function: str, call: Call) -> Value:
    axes, result = _reduction(call)
    if not call.is_quantized():
        return call.apply(ops.Reduce(function, axes, len(result) == len(call.shape())))
    require(function != "prod", f"{call.kind} is not supported with {call.dtype()}")
    return call.apply(ops.Reduce(function, axes, True), ops.Reshape(result))


def _position(function: str, call: Call) -> Value:
    (axis,), dtype, x = call.integers(1, 1), call.output_dtype, call.x
    call.ignore("output_type")  # The output's own type counts.
    require(
        dtype.kind == "i" and dtype.itemsize >= 4,
        f"its output is {dtype}; it must be int32 or int64",
    )
    return call.apply(ops.ArgMax(axis, dtype), to=[reversed_order(x) if function == "min" else x])


def _top_k(call: Call) -> list[Value]:
    """The largest values of each row, and their indices."""
    (count,), x = call.integers(1, 1), call.x
    first = ops.Slice.along(x.shape, -1, 0, count)
    places = call.apply(ops.ArgSort(-1), first, to=[reversed_order(x)])
    values = call.apply(ops.Gather(-1, batch_dims=x.rank - 1), to=[x, places])
    return [values, apply(ops.Cast(call.tensors.dtype(call.node.outputs[-1])), places)]


def _cumulative_sum(call: Call) -> Value:
    options = call.attributes
    operator = ops.CumulativeSum(call.integers(1, 1)[0], options.exclusive, options.reverse)
    if not call.is_quantized():
        return call.apply(operator)
    return quantized_sum(call, [call.x], lambda terms: apply(operator, *terms))


HANDLERS: dict[str, Handler] = {
    "MEAN": partial(_mean, "mean"),
    "SUM": partial(_mean, "sum"),
    "REDUCE_PROD": partial(_reduce, "prod"),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), partial(_reduce, "max")),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), partial(_reduce, "min")),
    "ARG_MAX": partial(_position, "max"),
    "ARG_MIN": partial(_position, "min"),
    "TOPK_V2": _top_k,
    "CUMSUM": _cumulative_sum,
}
