"""Products, and operators on the windows of an image."""

import numpy as np

from systolith.export.c_text import Buffer, is_real, literal, loops
from systolith.export.steps.reductions import combined, identity
from systolith.export.steps.step import Step, less, requantized, rounded_to
from systolith_model import operators as ops
from systolith_model.graph import Array
from systolith_model.operators.checks import INT16, INT32
from systolith_model.operators.windows import Padding, Pair

_Convolution = ops.Conv2d | ops.IntConv2d | ops.TransposeConv2d | ops.IntTransposeConv2d


def _from(step: Step, result: str, *statements: str) -> str:
    return step.each(result, *statements, operands=0)


def _window(
    step: Step, kernel: Pair, stride: Pair, padding: Padding, body: str, dilation: Pair = (1, 1)
) -> str:
    """Runs `body` for each tap `ky`, `kx` whose `row` and `column` are in the input."""
    row, column = (
        less(
            f"{step.place[1 + axis]} * {stride[axis]} + {tap} * {dilation[axis]}", padding[2 * axis]
        )
        for axis, tap in enumerate(("ky", "kx"))
    )
    return _taps(step.inputs[0], kernel, f"const long row = {row}, column = {column};", body)


def _spread_window(step: Step, kernel: Pair, stride: Pair, padding: Padding, body: str) -> str:
    """The same for a transposed convolution."""
    down, across = (less(step.place[1 + axis], -padding[2 * axis]) for axis in (0, 1))
    place = f"""const long down = {down} - ky, across = {across} - kx;
        if (down % {stride[0]} || across % {stride[1]}) continue;
        const long row = down / {stride[0]}, column = across / {stride[1]};"""
    return _taps(step.inputs[0], kernel, place, body)


def _taps(x: Buffer, kernel: Pair, place: str, body: str) -> str:
    outside = f"row < 0 || row >= {x.shape[1]} || column < 0 || column >= {x.shape[2]}"
    return loops({"ky": kernel[0], "kx": kernel[1]}, place, f"if ({outside}) continue;", body)


def _sum(step: Step, terms: str, bias: Array | None, how: ops.Requantize | None = None) -> str:
    """`terms` adds to `sum`."""
    real = is_real(step.output.dtype)
    step.exact = not real
    total = "sum" if bias is None else f"sum + {step.by_channel(bias)}"
    result = requantized(step, how, total) if how else total
    return _from(step, result, f"{'float' if real else 'int64_t'} sum = 0;", terms)


def _operands(layer: object, step: Step, weights: Array) -> tuple[Buffer, int]:
    """The weights less their zero points, and the input's zero point."""
    if not isinstance(layer, ops.IntLayer):
        return step.tables.add(weights), 0
    centered = (weights.T - np.asarray(layer.weight_zero_point, INT16)).T
    return step.tables.add(centered), layer.input_zero_point


def convolution(layer: _Convolution, step: Step) -> str:
    (x,), (n, *_, channel) = step.inputs, step.place
    weights, zero_point = _operands(layer, step, layer.weights)
    outputs, *_, depth = weights.shape
    source = f"{channel} / {outputs // layer.groups} * {depth} + k" if layer.groups > 1 else "k"
    value = less(x.at(n, "row", "column", source), zero_point)
    body = loops({"k": depth}, f"sum += {value} * {weights.at(channel, 'ky', 'kx', 'k')};")
    window = step, layer.kernel, layer.stride, layer.padding, body
    if isinstance(layer, ops.Conv2d | ops.IntConv2d):
        terms = _window(*window, layer.dilation)
    else:
        terms = _spread_window(*window)
    return _sum(step, terms, layer.bias, getattr(layer, "requantize", None))


def fully_connected(
    layer: ops.FullyConnected | ops.IntFullyConnected | ops.WeightOnlyFullyConnected, step: Step
) -> str:
    matrix = layer.weights.real() if isinstance(layer.weights, ops.BlockWeights) else layer.weights
    (weights, zero_point), (*row, channel) = _operands(layer, step, matrix), step.place
    value = less(step.inputs[0].at(*row, "k"), zero_point)
    terms = loops({"k": weights.shape[1]}, f"sum += {value} * {weights.at(channel, 'k')};")
    return _sum(step, terms, layer.bias, getattr(layer, "requantize", None))


def matmul(operator: ops.MatMul | ops.IntMatMul, step: Step) -> str:
    (a, b), (*batch, row, column) = step.inputs, step.place
    left, right = a.at(*batch, row, "k"), b.at(*batch, "k", column)
    if isinstance(operator, ops.IntMatMul):
        left, right = less(left, operator.a_zero_point), less(right, operator.b_zero_point)
    return _sum(step, loops({"k": a.shape[-1]}, f"sum += {left} * {right};"), None)


def _pixel(step: Step) -> str:
    return step.inputs[0].get(step.place[0], "row", "column", step.place[3])


def mean(operator: ops.IntMean, step: Step) -> str:
    _, rows, columns, _ = step.inputs[0].shape
    term = f"sum += {less(_pixel(step), operator.input_zero_point)};"
    return _sum(step, loops({"row": rows, "column": columns}, term), None, operator.requantize)


def max_pool(pool: ops.MaxPool, step: Step) -> str:
    (x,) = step.inputs
    body = f"top = {combined('max', x, 'top', _pixel(step))};"
    window = _window(step, pool.kernel, pool.stride, pool.padding, body)
    return _from(step, "top", f"{x.value_type} top = {identity('max', x)};", window)


def average_pool(pool: ops.AveragePool, step: Step) -> str:
    (x,), step.exact = step.inputs, pool.rounding is not None
    count = step.tables.add(pool.divisors(x.shape, step.output.shape), INT32).at(*step.place)
    if pool.in_float:
        term, result = _pixel(step), rounded_to(f"(float)sum / (float){count}", x.dtype)
    else:
        term, result = less(_pixel(step), pool.input_zero_point), f"divide_away(sum, {count})"
        if pool.rounding == ops.Rounding.RECIPROCAL:
            bits = f"bit_length({count} - 1)"
            result = f"scaled(sum, shifted_left({2**30 + 1}, {bits}) / {count}, 30 + {bits}, 0)"
        result = f"within({less(result, -pool.output_zero_point)}, {pool.minimum}, {pool.maximum})"
    window = _window(step, pool.kernel, pool.stride, pool.padding, f"sum += {term};")
    return _from(step, result, f"{x.value_type} sum = 0;", window)


def resize_bilinear(resize: ops.ResizeBilinear, step: Step) -> str:
    (x,), (n, *pixel, channel), units = step.inputs, step.place, resize.units or (1, 1)
    near, far, shares = [], [], []
    for axis, positions in enumerate((resize.rows, resize.columns)):
        last = x.shape[1 + axis] - 1
        whole, part = np.divmod(np.clip(positions, 0, last * units[axis]), units[axis])
        near.append(step.by_channel(whole.astype(INT32), pixel[axis]))
        far.append(step.by_channel(np.minimum(whole + 1, last).astype(INT32), pixel[axis]))
        shares.append(step.by_channel(part.astype(INT32 if resize.units else "f4"), pixel[axis]))

    def blend(axis: int, low: str, high: str) -> str:
        return f"({x.value_type}){low} * ({units[axis]} - {shares[axis]}) + {high} * {shares[axis]}"

    left, right = (
        blend(0, x.at(n, near[0], column, channel), x.at(n, far[0], column, channel))
        for column in (near[1], far[1])
    )
    result = blend(1, "left", "right")
    if resize.units and resize.normalize:
        result = f"divide_away((int32_t)({result}), {literal(units[0] * units[1], int)})"
    return _from(step, result, f"const {x.value_type} left = {left}, right = {right};")
