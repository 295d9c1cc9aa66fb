"""ONNX's matrix products, as fully connected layers wherever one factor is a constant."""

import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import require
from systolith_model.formats.network import Value, apply, arithmetic, layers, layout
from systolith_model.formats.onnx.call import Call, Handler
from systolith_model.formats.onnx.qdq import Qdq
from systolith_model.graph import Array, Shape
from systolith_model.operators.checks import FLOAT32, broadcast

Multiply = Callable[[Value, Value], Value]

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_ELLIPSIS_LABELS = "01234567"


def as_matrices(multiply: Multiply, a: Value, b: Value) -> Value:
    """As in numpy, a vector is a row on the left and a column on the right."""
    inner = b.shape[-2:][:1]
    require(inner and a.shape[-1:] == inner, f"shapes {a.shape} and {b.shape} cannot be multiplied")
    if b.rank == 1:
        return layout.squeeze(as_matrices(multiply, a, layout.unsqueeze(b, [1])), [-1])
    if a.rank == 1:
        return layout.squeeze(multiply(layout.unsqueeze(a, [0]), b), [-2])
    return multiply(a, b)


def stacked(multiply: Multiply, a: Value, b: Value) -> Value:
    """For an operator that takes only [N, H, C] and [N, C, W]."""
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if math.prod(b.shape[:-2]) > 1:
        a, b = (layout.expand(x, batch + x.shape[-2:]) for x in (a, b))
    count = math.prod(b.shape[:-2])
    a, b = (layout.reshape(x, (count, -1, x.shape[-1])).arranged() for x in (a, b))
    return layout.reshape(multiply(a, b), shape)


def matmul(qdq: Qdq, a: Value, b: Value) -> Value:
    return as_matrices(partial(_product, qdq), a, b)


def _product(qdq: Qdq, a: Value, b: Value, bias: Array | None = None) -> Value:
    """Only a constant matrix `b` takes a `bias`."""
    require(
        a.dtype == b.dtype == FLOAT32, f"its inputs are {a.dtype} and {b.dtype}; it needs floats"
    )
    if b.data is not None and b.rank == 2:
        if b in qdq.blocked and qdq.blocked[b][1] == 0:
            return apply(ops.WeightOnlyFullyConnected(qdq.blocked[b][0], bias), a.arranged())
        if not (found := qdq.layer_operands(a, b, 1)):
            return layers.dense(a, b.array("it").T, bias)
        integers, weights, fields, scale = found
        rows, weights = layout.as_rows(integers, weights.T)
        sums = apply(ops.IntFullyConnected(np.ascontiguousarray(weights), **fields), rows)
        return qdq.real_sums(sums, scale, bias)
    if a.data is not None and a.rank == 2 and b.data is None:
        return _swapped(qdq, _product(qdq, _swapped(qdq, b), _swapped(qdq, a)))
    left, right = qdq.factor(a), qdq.factor(b)
    if not (left and right):
        return apply(ops.MatMul(), a.arranged(), b.arranged())
    operator = ops.IntMatMul(left[1].zero_point, right[1].zero_point)
    step = np.array([left[1].scale], FLOAT32) * np.float32(right[1].scale)
    return stacked(
        lambda *pair: qdq.real_sums(apply(operator, *pair), step, None), left[0], right[0]
    )


def _swapped(qdq: Qdq, x: Value) -> Value:
    return qdq.transposed(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _gemm(call: Call) -> Value:
    attributes, (a, b), addend = call.attributes, map(call.input, (0, 1)), call.optional(2)
    require(a.rank == b.rank == 2, "it needs two matrices")
    call.ignore("broadcast")  # It only permits what later opsets always do.
    a = _swapped(call.qdq, a) if attributes.flag("transA") else a
    b = _swapped(call.qdq, b) if attributes.flag("transB") else b
    alpha, beta = attributes.number("alpha", 1), attributes.number("beta", 1)
    if addend and beta != 1:
        addend = arithmetic.with_scalar("mul", addend, beta) if beta else None
    if addend and addend.data is not None and b.data is not None and alpha == 1:
        if addend.shape in (b.shape[1:], (1, b.shape[1])):
            return _product(call.qdq, a, b, addend.data.ravel())
    result = _product(call.qdq, a, b)
    result = result if alpha == 1 else arithmetic.with_scalar("mul", result, alpha)
    return arithmetic.binary("add", result, addend) if addend else result


def _labels(equation: str, operands: list[Value]) -> tuple[list[str], str]:
    """One character for each axis of each operand, and of the result."""
    valid = re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", equation)
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    require(valid and len(terms) == len(operands), f"the equation {equation!r:.60} is malformed")
    for index, (term, x) in enumerate(zip(terms, operands, strict=True)):
        hidden = max(x.rank - len(term) + len("..."), 0)
        terms[index] = term = term.replace("...", _ELLIPSIS_LABELS[8 - hidden :])
        require(len(term) == x.rank, f"the equation {equation!r} does not suit shape {x.shape}")
    used = "".join(terms)
    if not arrow:
        right = "..." + "".join(sorted(c for c in used if c.isalpha() and used.count(c) == 1))
    right = right.replace("...", "".join(c for c in _ELLIPSIS_LABELS if c in used))
    require(len(set(right) & set(used)) == len(right), f"the equation {equation!r} is malformed")
    return terms, right


def _diagonals(x: Value, labels: str) -> tuple[Value, str]:
    """Where a label is repeated, only the elements whose indices agree."""
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = labels.index(label), labels.rindex(label)
            size, others = x.shape[pair[0]], [a for a in range(x.rank) if a not in pair]
            require(x.shape[pair[1]] == size, f"shape {x.shape} has no such diagonal")
            moved = x.transposed((*others, *pair))
            flat = layout.reshape(moved, (*moved.shape[:-2], -1))
            x = layout.crop(flat, {-1: slice(None, None, size + 1)})
            labels = "".join(labels[axis] for axis in others) + label
    return x, labels


def _summed(x: Value, labels: str, needed: str) -> tuple[Value, str]:
    gone = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    return arithmetic.reduce("sum", x, gone, False) if gone else x, kept


def _contract(
    qdq: Qdq, a: Value, left: str, b: Value, right: str, needed: str
) -> tuple[Value, str]:
    """One product of an Einsum, with the labels that are `needed` after it."""
    (a, left), (b, right) = _summed(a, left, right + needed), _summed(b, right, left + needed)
    batch = "".join(c for c in left if c in right and c in needed)
    inner = "".join(c for c in left if c in right and c not in needed)
    rows, columns = ("".join(c for c in x if c not in batch + inner) for x in (left, right))
    sizes: dict[str, int] = {}
    for label, size in zip(left + right, a.shape + b.shape, strict=True):
        (sizes[label],) = broadcast((sizes.get(label, 1),), (size,))

    def shape(labels: str) -> Shape:
        return tuple(sizes[label] for label in labels)

    def matrices(x: Value, labels: str, first: str, second: str) -> Value:
        x = qdq.transposed(x, [labels.index(label) for label in batch + first + second])
        if x.shape != shape(batch + first + second):
            x = layout.expand(x, shape(batch + first + second))
        wanted = (*shape(batch), math.prod(shape(first)), math.prod(shape(second)))
        return x if x.shape == wanted else layout.reshape(x, wanted)

    a, b = matrices(a, left, rows, inner), matrices(b, right, inner, columns)
    product = _product(qdq, a, b) if inner else arithmetic.binary("mul", a, b)
    return layout.reshape(product, shape(batch + rows + columns)), batch + rows + columns


def _einsum(call: Call) -> Value:
    operands = call.inputs()
    terms, result = _labels(str(call.attributes.get("equation")).replace(" ", ""), operands)
    (x, labels), *rest = map(_diagonals, operands, terms)
    for index, (y, more) in enumerate(rest):
        x, labels = _contract(call.qdq, x, labels, y, more, result + "".join(terms[index + 2 :]))
    x, labels = _summed(x, labels, result)
    return x.transposed([labels.index(label) for label in result])


PRODUCTS: dict[str, Handler] = {
    "MatMul": lambda call: matmul(call.qdq, *call.inputs(2)),
    "Gemm": _gemm,
    "Einsum": _einsum,
}
