"""The frameworks' integer functions of each element or row, and MXNet's ranges."""

from typing import Any

import numpy as np

from systolith.export.c_text import Buffer, literal, loops
from systolith.export.steps.step import Step, less, requantized, rounded_to, saturated
from systolith_model import operators as ops
from systolith_model.operators.checks import FLOAT32, INT8, INT32
from systolith_model.operators.dynamic import LEVELS


def rescale(operator: ops.Rescale, step: Step) -> str:
    return step.each(requantized(step, operator.requantize, less("a", operator.input_zero_point)))


def on_common_scale(operator: ops.IntAdd | ops.IntSquaredDifference, step: Step) -> str:
    terms = (
        f"const int64_t {name} = (int32_t)scaled({less(x, addend.zero_point)} * "
        f"{1 << operator.left_shift}, {addend.multiplier}, {addend.shift}, 1);"
        for name, x, addend in (("left", "a", operator.left), ("right", "b", operator.right))
    )
    forms = {"add": "left + right", "sub": "left - right"}
    value = forms.get(operator.kind, "power_of(left - right, 2)")
    return step.each(requantized(step, operator.requantize, value), *terms)


def _product(operator: ops.IntMul, step: Step) -> str:
    value = f"{less('a', operator.left_zero_point)} * {less('b', operator.right_zero_point)}"
    return requantized(step, operator.requantize, value)


def multiply(operator: ops.IntMul, step: Step) -> str:
    return step.each(_product(operator, step))


def prelu(operator: ops.IntPRelu, step: Step) -> str:
    x = less("a", operator.negative.left_zero_point)
    positive = requantized(step, operator.positive, x)
    return step.each(f"{x} < 0 ? {_product(operator.negative, step)} : {positive}")


def divide(operator: ops.IntDiv, step: Step) -> str:
    how = operator.requantize
    steps = f"scaled(shift < 63 ? quotient : 0, {how.multiplier.item()}, within(shift, 0, 62), 1)"
    return step.each(
        f"within({less(steps, -how.zero_point)}, {how.minimum}, {how.maximum})",
        f"""const int64_t right = {less("b", operator.right_zero_point)};
        const int64_t left = {less("a", operator.left_zero_point)} * (right < 0 ? -1 : 1);
        const int64_t divisor = most(magnitude(right), 1);
        const int64_t headroom = least(31 - bit_length(most(left, ~left)), 30);
        const int64_t quotient = fixed_rescale(left, fixed_reciprocal(divisor), headroom);
        const int64_t shift = {how.shift.item() - 1} + bit_length(divisor) + headroom;""",
    )


def look_up(operator: ops.Lookup | ops.ChannelLookup, step: Step) -> str:
    channel = step.place[-1:] * (operator.table.ndim - 1)
    return step.each(step.tables.add(operator.table).at("a + 128", *channel))


def interpolate(operator: ops.InterpolatedLookup, step: Step) -> str:
    table = step.tables.add(operator.table)
    return step.each(
        f"{table.at('index')} * (128 - share) + {table.at('index + 1')} * share",
        "const int64_t index = (a + 32768) / 128, share = (a + 32768) % 128;",
    )


def sigmoid(operator: ops.IntSigmoid, step: Step) -> str:
    points, unit = step.tables.add(operator.points, np.uint16), 256 if operator.tanh else 512
    of_tanh = "sign_of(x) * ((curve - 8388608 + 128) >> 8)"
    return step.each(
        of_tanh if operator.tanh else "x < 0 ? 32768 - positive : positive",
        f"""const int64_t x = scaled(a, {operator.multiplier}, {operator.shift}, 0);
        const int64_t index = least(magnitude(x) / {unit}, 255), share = magnitude(x) % {unit};
        const int64_t low = {points.at("index")}, high = {points.at("least(index + 1, 255)")};
        const int64_t curve = low * {unit} + share * (high - low);""",
        "const int64_t positive = index < 255 ? (curve + 512) >> 10 : 32767;" * (not operator.tanh),
    )


def _rows(step: Step) -> tuple[Buffer, Buffer]:
    return step.inputs[0].grouped(-1), step.output.grouped(-1)


def softmax(operator: ops.IntSoftmax | ops.IntLogSoftmax, step: Step) -> str:
    x, y = _rows(step)
    gap, row, bounds = f"top - {x.at('n', 'k')}", {"k": x.shape[1]}, np.iinfo(y.dtype)
    power = step.tables.add(operator.powers, INT32).at(gap)
    if isinstance(operator, ops.IntSoftmax):
        of_row = f"share = fixed_reciprocal(total), shift = bit_length(total) + {11 - bounds.bits}"
        value = f"fixed_right(fixed_product(share, {power}), shift) - {-bounds.min}"
    else:
        of_row = "offset = fixed_log(total)"
        value = f"fixed_right({step.tables.add(operator.logits, INT32).at(gap)} - offset, 22) + 127"
    return loops(
        {"n": x.shape[0]},
        "int64_t top = -128, total = 0;",
        loops(row, f"top = most(top, {x.at('n', 'k')});"),
        loops(row, f"total += fixed_right({power}, 12);"),
        f"const int64_t {of_row};",
        loops(row, y.set(saturated(value, y.dtype), "n", "k")),
    )


def l2_normalize(operator: ops.IntL2Normalize, step: Step) -> str:
    (x, y), room = _rows(step), operator.headroom
    centered, row = less(f"(int64_t){x.at('n', 'k')}", operator.zero_point), {"k": x.shape[1]}
    value = f"fixed_rescale({centered} * {1 << room}, multiplier, {less('exponent', room - 7)})"
    return loops(
        {"n": x.shape[0]},
        "int64_t total = 0, exponent;",
        loops(row, f"total += {centered} * {centered};"),
        "const int64_t multiplier = fixed_inverse_root(total, &exponent);",
        loops(row, y.set(saturated(value, INT8), "n", "k")),
    )


def _steps_per_unit(dtype: np.dtype[Any], amax: str) -> str:
    return f"({literal(LEVELS[dtype])} / ({amax} > 0 ? {amax} : 1))"


def find_amax(_: ops.FindAmax, step: Step) -> str:
    of_sums = step.inputs[0].dtype == INT32
    scans = (
        loops({"i": x.size}, f"top = larger(top, fabsf((float){x.name}[i]));")
        for x in step.inputs[: 1 if of_sums else None]
    )
    amax = f"top * {step.inputs[1].at()} / {literal(LEVELS[INT32])}" if of_sums else "top"
    return "\n".join(["float top = 0;", *scans, step.output.set(amax)])


def product_amax(operator: ops.ProductAmax, step: Step) -> str:
    levels, weights = literal(operator.data_levels), literal(operator.weight_amax)
    return step.each(f"a / {levels} * ({weights} / 127) * {literal(LEVELS[INT32])}")


def convert(operator: ops.DynamicConvert, step: Step) -> str:
    source, dtype, amaxes = operator.source, operator.dtype, [x.at() for x in step.inputs[1:]]
    unit = "1" if source == FLOAT32 else f"{amaxes[0]} / {literal(LEVELS[source])}"
    steps = "1" if dtype == FLOAT32 else _steps_per_unit(dtype, amaxes[-1])
    elements = step.each(rounded_to("(float)a * factor", dtype), operands=1)
    return f"const float factor = {unit} * {steps};\n{elements}"


def finish_sums(operator: ops.FinishSums, step: Step) -> str:
    (sums, y), (amax, *residual), dtype = _rows(step), step.inputs[1:], operator.dtype
    if dtype == INT32:
        steps, factor = "data_steps * weight_steps", "1"
    else:
        own = literal(operator.output_amax)
        steps = "1" if dtype == FLOAT32 else _steps_per_unit(dtype, own)
        factor = "steps / data_steps / weight_steps"
    bias = f"{step.by_channel(operator.bias, 'k')} * (data_steps * weight_steps)"
    bias = f"truncated({bias})" if operator.truncate_bias else f"nearest({bias}, 1)"
    value, gain = f"((float){sums.at('n', 'k')} + bias) * factor", ""
    if residual:
        addend, addend_amax = residual
        gain = f"const float gain = steps / {_steps_per_unit(addend.dtype, addend_amax.at())};"
        value += f" + (float){addend.grouped(-1).at('n', 'k')} * gain"
    low, high = map(literal, operator.bounds)
    return loops(
        {"k": y.shape[1]},
        f"""const float data_steps = {_steps_per_unit(operator.data_type, amax.at())};
        const float weight_steps = {step.by_channel(operator.weight_steps, "k")};
        const float steps = {steps}, factor = {factor};
        const float bias = (float){saturated(bias, INT32)};
        const float low = {low} * steps, high = {high} * steps;""",
        gain,
        loops(
            {"n": y.shape[0]}, y.set(rounded_to(f"clipped({value}, low, high)", dtype), "n", "k")
        ),
    )
