"""Rules that express an integer operator by ones that the accelerator has."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Node, Operator
from systolith_model.operators.checks import FLOAT32, INT8, INT32
from systolith_model.passes.rewriting import Context

_MOST_RUNS = 64
"""Each run of a gather is a piece that is loaded by itself."""


class _Steps:
    """The nodes that take the place of one. Methods give the name of the new node's output."""

    def __init__(self, context: Context, node: Node) -> None:
        self._context, self._node = context, node
        self._nodes: list[Node] = []

    def add(self, stem: str, operator: Operator, *operands: str | Array) -> str:
        stem = f"{self._node.name}:{stem}"
        inputs = [x if isinstance(x, str) else self._context.constant(stem, x) for x in operands]
        self._nodes.append(self._context.step(stem, operator, *inputs))
        return self._nodes[-1].output

    def add_chief(self, stem: str, operator: Operator, *inputs: str) -> str:
        """The one that keeps the node's name and its MACs."""
        node, output = self._node, self.add(stem, operator, *inputs)
        macs = self._context.graph.macs(node) if node.file_macs is None else node.file_macs
        self._nodes[-1] = replace(
            node, operator=operator, inputs=inputs, output=output, file_macs=macs
        )
        return output

    def finish(self, part_of: str | None = None) -> list[Node]:
        self._nodes[-1] = replace(self._nodes[-1], output=self._node.output)
        return [replace(node, part_of=node.part_of or part_of) for node in self._nodes]


def matmul_to_fully_connected(context: Context, node: Node) -> list[Node] | None:
    """A constant second operand is a layer's weights."""
    if not isinstance(node.operator, ops.IntMatMul):
        return None
    data = context.tensor(node.inputs[1]).data
    if data is None or len(data) != 1 or data.dtype != INT8:
        return None
    layer = ops.IntFullyConnected(
        np.ascontiguousarray(data[0].T),
        8,
        np.zeros(data.shape[2], np.int32),
        node.operator.a_zero_point,
        node.operator.b_zero_point,
    )
    return [replace(node, operator=layer, inputs=node.inputs[:1])]


def remove_zero_points(context: Context, node: Node) -> list[Node] | None:
    """The array's run-time weights have none, so a product's are made up for afterwards.

    Over K terms, `sum((a - p) * (b - q)) = sum(a * b) - q * sum(a) - p * (sum(b) - K * q)`. That
    holds in int32 too, where sums wrap.
    """
    operator = node.operator
    if not isinstance(operator, ops.IntMatMul) or operator == ops.IntMatMul():
        return None
    (a, b), p, q = node.inputs, operator.a_zero_point, operator.b_zero_point
    steps = _Steps(context, node)
    terms = []
    for stem, name, axis, factor in (("rows", a, 2, -q), ("columns", b, 1, -p)):
        if factor:
            wide = steps.add(f"{stem}_int32", ops.Cast(INT32), name)
            total = steps.add(f"{stem}_sum", ops.Reduce("sum", (axis,), keep_dims=True), wide)
            terms.append(steps.add(f"{stem}_term", ops.Elementwise("mul"), total, _int32(factor)))
    if p and q:
        both = _int32(context.tensor(a).shape[2] * p * q)
        terms[1] = steps.add("columns_offset", ops.Elementwise("add"), terms[1], both)
    result = steps.add_chief("product", ops.IntMatMul(), a, b)
    for term in terms:
        result = steps.add("corrected", ops.Elementwise("add"), result, term)
    return steps.finish()


def _int32(value: int) -> Array:
    return np.array(value).astype(INT32)


def divide_pool_in_float(context: Context, node: Node) -> list[Node] | None:
    """MXNet's average of integers: a convolution with weights of one, and a float division."""
    pool = node.operator
    if not isinstance(pool, ops.AveragePool) or pool.rounding != ops.Rounding.EVEN:
        return None
    if prod(pool.kernel) * 255 > 2**24:  # The pool's own sums, being floats, would round.
        return None
    source, output = context.tensor(node.inputs[0]), context.tensor(node.output)
    depth, steps = source.shape[3], _Steps(context, node)
    ones, bias = np.ones((depth, *pool.kernel, 1), INT8), np.zeros(depth, INT32)
    layer = ops.IntConv2d(ones, 4, bias, pool.stride, padding=pool.padding, groups=depth)
    sums = steps.add("float32", ops.Cast(FLOAT32), steps.add_chief("sums", layer, *node.inputs))
    divisors = pool.divisors(source.shape, output.shape).astype(FLOAT32)
    means = steps.add("means", ops.Elementwise("div"), sums, divisors)
    steps.add("rounded", ops.Quantize(1, 0, output.dtype, ties_to_even=True), means)
    return steps.finish(part_of=pool.kind)


def gather_by_slices(context: Context, node: Node) -> list[Node] | None:
    """Constant indices, as of a tile or a reversal, need only addressing if they form few runs."""
    source, output = context.tensor(node.inputs[0]), context.tensor(node.output)
    runs = {axis: _runs(indices) for axis, indices in _constant_indices(context, node).items()}
    if not runs or prod(map(len, runs.values())) > _MOST_RUNS or source.dtype.itemsize > 4:
        return None
    name, shape, graph = node.inputs[0], list(source.shape), context.graph
    if runs.get(len(shape) - 1, [])[1:] and (name in graph.inputs or node.output in graph.outputs):
        return None  # Like a transpose, a change of the channels at an edge is the host's.
    steps = _Steps(context, node)
    for axis, own in runs.items():
        cuts = (ops.Slice.along(tuple(shape), axis, x.start, x[-1] + 1, x.step) for x in own)
        parts = [steps.add("part", cut, name) for cut in cuts]
        name, shape[axis] = steps.add("parts", ops.Concat(axis), *parts), sum(map(len, own))
    steps.add_chief("result", ops.Reshape(output.shape), name)
    nodes = steps.finish()
    context.quantizations |= dict.fromkeys((x.output for x in nodes), output.quantization)
    return nodes


def _constant_indices(context: Context, node: Node) -> dict[int, Sequence[int]]:
    """For each axis, what a move takes that the driver's views cannot express."""
    shape = context.tensor(node.inputs[0]).shape
    match node.operator:
        case ops.Slice(begin, end, step) if min(step, default=1) < 0:
            return dict(enumerate(map(range, begin, end, step)))
        case ops.ResizeNearest(rows, columns) if any(
            min(np.diff([0, *x])) < 0 for x in (rows, columns)
        ):
            return {1: rows, 2: columns}
        case ops.Gather(axis, batch_dims=0, from_end=from_end):
            data, size = context.tensor(node.inputs[1]).data, shape[axis]
            if data is not None and -size * from_end <= data.min() and data.max() < size:
                return {axis % len(shape): [index % size for index in data.ravel().tolist()]}
    return {}


def _runs(indices: Sequence[int]) -> list[range]:
    """Rising progressions that hold the indices, in their order."""
    runs: list[range] = []
    for index in indices:
        step = index - runs[-1][-1] if runs else 0
        if step > 0 and (len(runs[-1]) == 1 or runs[-1].step == step):
            runs[-1] = range(runs[-1].start, index + 1, step)
        else:
            runs.append(range(index, index + 1))
    return runs


@dataclass(frozen=True)
class _Phase:
    """Along one axis, the outputs `index, index + stride, ...` as a convolution of the input."""

    taps: list[int]
    padding: tuple[int, int]
    kept: range
    size: int


def _phases(size: int, kernel: int, stride: int, cut: int, outputs: int) -> list[_Phase]:
    phases = []
    for index in range(min(stride, outputs)):
        newest, first_tap = divmod(index + cut, stride)
        taps = list(range(first_tap, kernel, stride))[::-1]
        count, span = len(range(index, outputs, stride)), max(len(taps), 1)
        before, after = span - 1 - newest, count + newest - size
        skipped = max(-before, 0)
        phases.append(
            _Phase(
                taps,
                (max(before, 0), max(after, 0)),
                range(skipped, skipped + count),
                skipped + count + max(-after, 0),
            )
        )
    return phases


def split_transpose_conv(context: Context, node: Node) -> list[Node] | None:
    """One convolution for each phase of the stride, so that no MAC is spent on inserted zeros."""
    operator = node.operator
    if not isinstance(operator, ops.IntTransposeConv2d):
        return None
    source, output = context.tensor(node.inputs[0]), context.tensor(node.output)
    rows, columns = (
        _phases(
            source.shape[axis],
            operator.weights.shape[axis],
            operator.stride[axis - 1],
            operator.padding[2 * axis - 2],
            output.shape[axis],
        )
        for axis in (1, 2)
    )
    asked = operator.macs(output.type, source.type) if node.file_macs is None else node.file_macs
    nodes: list[Node] = []
    results = []
    for index, (row, column) in enumerate(itertools.product(rows, columns)):
        stem, quantization = f"{node.name}:phase{index}", output.quantization
        step = context.step(
            stem, _convolution(operator, row, column), *node.inputs, quantization=quantization
        )
        share = (asked + index) // (len(rows) * len(columns))
        nodes.append(
            replace(step, file_macs=share, fused=() if index else (node.name, *node.fused))
        )
        if (len(row.kept), len(column.kept)) != (row.size, column.size):
            begin = (0, row.kept.start, column.kept.start, 0)
            end = (output.shape[0], row.kept.stop, column.kept.stop, output.shape[3])
            crop = ops.Slice(begin, end, (1, 1, 1, 1))
            nodes.append(
                context.step(f"{stem}:slice", crop, step.output, quantization=quantization)
            )
        results.append(nodes[-1].output)
    if len(results) == 1:
        return [*nodes[:-1], replace(nodes[-1], output=node.output)]
    interleave = ops.Interleave((len(rows), len(columns)))
    name = context.builder.fresh(f"{node.name}:interleave")
    return [*nodes, Node(name, interleave, tuple(results), node.output)]


def _convolution(operator: ops.IntTransposeConv2d, row: _Phase, column: _Phase) -> ops.IntConv2d:
    weights = operator.weights.take(row.taps or [0], 1).take(column.taps or [0], 2)
    zero_point = operator.weight_zero_point
    if not (row.taps and column.taps):
        # A stride longer than the kernel leaves outputs that hold only the bias.
        weights, zero_point = np.zeros_like(weights), 0
    return ops.IntConv2d(
        weights,
        operator.weight_bits,
        operator.bias,
        padding=row.padding + column.padding,
        input_zero_point=operator.input_zero_point,
        weight_zero_point=zero_point,
        requantize=operator.requantize,
        weight_scale=operator.weight_scale,
    )
