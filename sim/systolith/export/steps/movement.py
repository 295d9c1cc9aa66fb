"""Operators that move values, or choose them by indices."""

import math
from collections.abc import Iterable
from itertools import accumulate, product

import numpy as np

from systolith.export.c_text import Buffer, indices, is_real, literal, loops, over
from systolith.export.steps.reductions import combined
from systolith.export.steps.step import Step, refuse_if
from systolith_model import operators as ops
from systolith_model.graph import Shape


def _spread(shape: Shape, starts: Iterable[int], steps: Iterable[int]) -> list[str]:
    """The `indices` of a small tensor, as places in a large one."""
    return [
        str(start) if x == "0" else f"{start} + " * bool(start) + x + f" * {step}" * (step != 1)
        for x, start, step in zip(indices(shape), starts, steps, strict=False)
    ]


def _insert(x: Buffer, y: Buffer, starts: Iterable[int], steps: Iterable[int] = ()) -> str:
    place = _spread(x.shape, starts, steps or [1] * len(x.shape))
    return over(x.shape, f"{y.at(*place)} = {x.at(*indices(x.shape))};")


def _take(step: Step, *source: str) -> str:
    (x,), y = step.inputs, step.output
    return over(y.shape, f"{y.at(*step.place)} = {x.at(*source)};")


def same_bytes(_: ops.Reshape | ops.BitCast, step: Step) -> str:
    return f"memcpy({step.output.name}, {step.inputs[0].name}, {step.output.bytes});"


def transpose(operator: ops.Transpose, step: Step) -> str:
    return _take(step, *(step.place[axis] for axis in np.argsort(operator.permutation)))


def slice_(operator: ops.Slice, step: Step) -> str:
    return _take(step, *_spread(step.output.shape, operator.begin, operator.step))


def resize_nearest(operator: ops.ResizeNearest, step: Step) -> str:
    n, row, column, channel = step.place
    rows, columns = (np.array(x, np.int32) for x in (operator.rows, operator.columns))
    return _take(step, n, step.by_channel(rows, row), step.by_channel(columns, column), channel)


def concat(operator: ops.Concat, step: Step) -> str:
    parts, y = [x.around(operator.axis) for x in step.inputs], step.output.around(operator.axis)
    starts = accumulate((x.shape[1] for x in parts), initial=0)
    return "\n".join(_insert(x, y, (0, start, 0)) for x, start in zip(parts, starts, strict=False))


def pad(operator: ops.Pad, step: Step) -> str:
    (x,), y = step.inputs, step.output
    fill = loops({"i": y.size}, f"{y.name}[i] = {literal(operator.value, y.dtype)};")
    return f"{fill}\n{_insert(x, y, (before for before, _ in operator.padding))}"


def interleave(operator: ops.Interleave, step: Step) -> str:
    phases = zip(step.inputs, product(*map(range, operator.factor)), strict=True)
    steps = 1, *operator.factor, 1
    return "\n".join(_insert(x, step.output, (0, *start, 0), steps) for x, start in phases)


def _row(coordinates: Buffer, sizes: Shape, from_end: bool) -> list[str]:
    """Statements that make `row` of coordinates[n, k], which is a place among `sizes`."""
    lines = ["long row = 0;", "int64_t index;"]
    for axis, size in enumerate(sizes):
        lines += [
            f"index = (int64_t){coordinates.at('n', 'k', str(axis))};",
            refuse_if(f"index < {-size * from_end} || index >= {size}"),
            f"row = row * {size} + (long)(index < 0 ? index + {size} : index);",
        ]
    return lines


def gather(operator: ops.Gather | ops.GatherND, step: Step) -> str:
    (x, coordinates), first = step.inputs, operator.batch_dims
    if isinstance(operator, ops.Gather):
        axis, depth = operator.axis % len(x.shape), 1
    else:
        axis, depth = first, coordinates.shape[-1]
    data = x.grouped(first, axis, axis + depth)
    batch, outer, _, inner = data.shape
    count = math.prod(coordinates.shape[first:]) // depth
    y = step.output.reshaped(batch, outer, count, inner)
    to, source = y.at("n", "o", "k", "0"), data.at("n", "o", "row", "0")
    sizes = x.shape[axis : axis + depth]
    return loops(
        {"n": batch, "k": count},
        *_row(coordinates.reshaped(batch, count, depth), sizes, operator.from_end),
        loops({"o": outer}, f"memcpy(&{to}, &{source}, {inner * y.dtype.itemsize});"),
    )


def scatter(operator: ops.ScatterND, step: Step) -> str:
    x, coordinates, updates = step.inputs
    coordinates = coordinates.grouped(0, len(coordinates.shape) - 1)
    _, count, depth = coordinates.shape
    y = step.output.grouped(depth)
    new = updates.reshaped(count, y.shape[1]).get("k", "i")
    if operator.reduction:
        new = combined(operator.reduction, y, y.get("row", "i"), new)
    return f"memcpy({y.name}, {x.name}, {y.bytes});\n" + loops(
        {"k": count},
        *_row(coordinates, x.shape[:depth], operator.from_end),
        loops({"i": y.shape[1]}, y.set(new, "row", "i")),
    )


def sort(operator: ops.ArgSort, step: Step) -> str:
    """Shell's sort needs no memory. It is stable here because the indices break ties."""
    x, y = step.inputs[0].around(operator.axis), step.output.around(operator.axis)
    outer, count, inner = x.shape
    here, before = y.at("o", "j", "i"), y.at("o", "j - gap", "i")
    ordered = f"a < b || (a == b && {before} < moved)"
    if is_real(x.dtype):
        ordered += f" || (b != b && (a == a || {before} < moved))"
    return loops(
        {"o": outer, "i": inner},
        loops({"j": count}, f"{here} = j;"),
        f"""for (long gap = {count}; gap > 1;) {{
        gap = gap / 3 + 1;
        for (long k = gap; k < {count}; k++) {{
        const int64_t moved = {y.at("o", "k", "i")};
        long j = k;
        for (; j >= gap; j -= gap) {{
        const {x.value_type} a = {x.get("o", before, "i")}, b = {x.get("o", "moved", "i")};
        if ({ordered}) break;
        {here} = {before};
        }}
        {here} = moved;
        }}
        }}""",
    )
