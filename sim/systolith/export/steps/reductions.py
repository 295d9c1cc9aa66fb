"""Operators that combine the values along some axes."""

import math
from collections.abc import Collection

import numpy as np

from systolith.export.c_text import Buffer, indices, is_real, literal, loops
from systolith.export.steps.step import Step
from systolith_model import operators as ops
from systolith_model.operators.checks import range_of


def combined(function: str, like: Buffer, a: str, b: str) -> str:
    """One of `REDUCTIONS`, on two values of that tensor."""
    real = is_real(like.dtype)
    if function in ("max", "min"):
        if like.value_type == "float":
            return f"{'larger' if function == 'max' else 'smaller'}({a}, {b})"
        wins = f"{a} {'>' if function == 'max' else '<'} {b}" + f" || {a} != {a}" * real
        return f"{wins} ? {a} : {b}"
    if like.dtype.kind == "b":
        return f"{a} {'|' if function == 'sum' else '&'} {b}"
    return f"{'(uint64_t)' * (not real)}{a} {'+' if function == 'sum' else '*'} {b}"


def identity(function: str, like: Buffer) -> str:
    low, high = range_of(like.dtype)
    value = {"sum": 0, "prod": 1, "max": low, "min": high}[function]
    return literal(value, np.float32 if is_real(like.dtype) else like.dtype)


def _split(x: Buffer, axes: Collection[int]) -> tuple[dict[str, int], dict[str, int]]:
    """The loops over the axes that stay, and those over `axes`."""
    counts = list(zip(indices(x.shape), x.shape, strict=True))
    gone = {axis % len(counts) for axis in axes}
    kept = dict(count for axis, count in enumerate(counts) if axis not in gone)
    return kept, dict(counts[axis] for axis in sorted(gone))


def reduce(operator: ops.Reduce, step: Step) -> str:
    (x,), name = step.inputs, operator.function
    (kept, gone), place = _split(x, operator.axes), indices(x.shape)
    y = step.output.reshaped(
        *(n if at in kept else 1 for at, n in zip(place, x.shape, strict=True))
    )
    step.exact = name in ("max", "min") or not is_real(x.dtype)
    if name == "mean":
        start, more = "double total = 0;", f"total += {x.get(*place)};"
        result = f"total / {math.prod(gone.values())}"
        result = f"{result} != 0" if x.dtype.kind == "b" else result
    else:
        start = f"{x.value_type if step.exact else 'double'} total = {identity(name, x)};"
        more, result = f"total = {combined(name, x, 'total', x.get(*place))};", "total"
    return loops(kept, start, loops(gone, more), y.set(result, *place))


def cumulative_sum(operator: ops.CumulativeSum, step: Step) -> str:
    x, y = step.inputs[0].around(operator.axis), step.output.around(operator.axis)
    outer, count, inner = x.shape
    place = "o", f"{count - 1} - k" if operator.reverse else "k", "i"
    work = [f"total = {combined('sum', x, 'total', x.get(*place))};", y.set("total", *place)]
    # Only a negative zero leaves every float as it is.
    zero = "-0.0f" if is_real(x.dtype) and not operator.exclusive else "0"
    return loops(
        {"o": outer, "i": inner},
        f"{x.value_type} total = {zero};",
        loops({"k": count}, *(reversed(work) if operator.exclusive else work)),
    )


def argmax(operator: ops.ArgMax, step: Step) -> str:
    x = step.inputs[0].around(operator.axis)
    outer, count, inner = x.shape
    wins = "a > top" + " || (a != a && top == top)" * is_real(x.dtype)
    return loops(
        {"o": outer, "i": inner},
        f"{x.value_type} top = {x.get('o', '0', 'i')};",
        "long best = 0;",
        loops(
            {"k": count},
            f"const {x.value_type} a = {x.get('o', 'k', 'i')};",
            f"if ({wins}) top = a, best = k;",
        ),
        step.output.reshaped(outer, inner).set("best", "o", "i"),
    )


def softmax(operator: ops.Softmax, step: Step) -> str:
    x, y = step.inputs[0].around(operator.axis), step.output.around(operator.axis)
    (outer, count, inner), step.exact = x.shape, False
    logit = f"{x.at('o', 'k', 'i')} * {literal(operator.beta)}"
    value = f"{logit} - top - logf(total)" if operator.log else f"expf({logit} - top) / total"
    return loops(
        {"o": outer, "i": inner},
        "float top = -INFINITY;\ndouble total = 0;",
        loops({"k": count}, f"top = larger(top, {logit});"),
        loops({"k": count}, f"total += expf({logit} - top);"),
        loops({"k": count}, y.set(value, "o", "k", "i")),
    )


def normalize(operator: ops.Normalize, step: Step) -> str:
    *leading, channels = step.output.shape
    shape, step.exact = (*leading, operator.groups, channels // operator.groups), False
    x, y = step.inputs[0].reshaped(*shape), step.output.reshaped(*shape)
    axes = (axis % (len(leading) + 1) for axis in operator.axes)
    kept, gone = _split(x, [-1 if axis == len(leading) else axis for axis in axes])
    value, count = x.at(*indices(shape)), math.prod(gone.values())
    return loops(
        kept,
        "double mean = 0, squares = 0;",
        f"{loops(gone, f'mean += {value};')}\nmean /= {count};" * operator.centered,
        loops(gone, f"squares += ({value} - mean) * ({value} - mean);"),
        f"const double spread = sqrt(squares / {count} + {literal(operator.epsilon, float)});",
        loops(gone, y.set(f"({value} - mean) / spread", *indices(shape))),
    )


def local_response_norm(operator: ops.LocalResponseNorm, step: Step) -> str:
    (x,), (*pixel, channel), step.exact = step.inputs, step.place, False
    bias, gain, power = (
        literal(x, float) for x in (operator.bias, operator.alpha / operator.size, operator.beta)
    )
    near = x.at(*pixel, "near")
    return step.each(
        f"a / pow({bias} + {gain} * squares, {power})",
        "double squares = 0;",
        loops(
            {"k": operator.size},
            f"const long near = {channel} + k - {(operator.size - 1) // 2};",
            f"if (near >= 0 && near < {x.shape[3]}) squares += (double){near} * {near};",
        ),
    )
