"""Operators that change a shape. Each aims at the shape that the file records for the function."""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction

from systolith_model.errors import require
from systolith_model.formats.network import CHANNELS_LAST, Value, arithmetic, layout
from systolith_model.formats.network.layout import to_channels_first, to_channels_last
from systolith_model.formats.tvm.function import Function
from systolith_model.graph import Shape
from systolith_model.synthetic import exactly

RESIZES = ("image_resize2d", "image_resize", "nn_upsampling", "upsampling", "resize")
_RESHAPES = ("reshape", "__nop", "squeeze", "nn_batch_flatten", "flatten", "expand_dims")


def _later(function: Function, *operators: str) -> bool:
    return any(operator in operators for operator in function.operators)


def _require_rank(function: Function, x: Value) -> None:
    if x.rank != len(function.target):
        raise function.contradiction(x.shape)


def reshape(function: Function) -> Value:
    x, target = function.x, function.target
    if function.operators[:1] and function.operators[0] in _RESHAPES:
        return x
    if function.operator.endswith("flatten") or _later(function, "nn_dense", "nn_matmul", "dense"):
        return layout.flatten(x)
    if _later(function, "transpose", "concatenate", "strided_slice", "split", *RESIZES):
        given = function.given("shape")
        require(
            "shape" in given or function.operators == ["transpose"] or not x.rank,
            f"the shape after its {function.operator} is compiled into the code; "
            f"give it as --set {function.node.name}.{given.get('')}=SIZES",
        )
        if "shape" not in given:
            first = tuple(target[axis] for axis in _unpermuted(len(target)))
            given = function.assume("shape", first)
        return layout.reshape(x, given.integers("shape"))
    smaller = x.rank in (1, 2) and len(target) == 4 and math.prod(x.shape) < math.prod(target)
    if function.decide("gate", lambda: smaller and function.operands != []):
        # One value for each channel, which the next operator spreads over an image.
        gate = layout.reshape(x, (-1, x.shape[-1], 1, 1))
        return to_channels_last(gate) if function.session.layout == "NHWC" else gate

    def infer() -> list[int | None]:
        """Sizes that stay at either end follow the input (None); the largest other one is free."""
        if math.prod(x.shape) != math.prod(target):
            raise function.contradiction(x.shape)
        sizes: list[int | None] = list(target)
        if target[:1] == x.shape[:1] and len(target) > 1:
            sizes[0] = None
        free = [axis for axis, size in enumerate(sizes) if size]
        if free:
            sizes[max(free, key=lambda axis: target[axis])] = -1
        return sizes

    sizes = function.decide("reshape", infer)
    return layout.reshape(x, [size or x.shape[0] for size in sizes])


def _unpermuted(rank: int) -> Shape:
    """The axes of the function's result, in their likeliest order before it was transposed."""
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else tuple(range(rank))[::-1]


def _transpose(function: Function) -> Value:
    x, target = function.x, function.target

    def infer() -> Shape:
        to_last, to_first = (0, *range(2, x.rank), 1), (0, x.rank - 1, *range(1, x.rank - 1))
        likely = [to_first, to_last] if function.session.layout == "NHWC" else [to_last, to_first]
        likely = likely if x.rank > 2 else [tuple(range(x.rank))[::-1]]
        if x.rank == 5 and len(target) == 4:  # A shuffle of the channels.
            return (0, 1, 2, 4, 3) if function.session.layout == "NHWC" else (0, 2, 1, 3, 4)
        others = itertools.islice(itertools.permutations(range(x.rank)), 1, None)
        for axes in itertools.chain(likely, others):
            if tuple(x.shape[axis] for axis in axes) == target:
                return axes
        return likely[0]

    axes = function.assume("axes", function.decide("axes", infer)).integers("axes")
    if axes in (CHANNELS_LAST, (0, 3, 1, 2)):
        function.session.layout = "NHWC" if axes == CHANNELS_LAST else "NCHW"
    return x.transposed(axes)


def _layout_transform(function: Function) -> Value:
    """Blocked layouts have already been read as plain ones, so only NHWC needs anything done."""
    x, attributes = function.x, function.node.attributes
    old, new = (str(attributes.get(key, ""))[:4] for key in ("src_layout", "dst_layout"))
    if x.rank == 4 == len(set(old)) and old != new and sorted(old) == sorted(new):
        function.session.layout = new if new in ("NCHW", "NHWC") else function.session.layout
        return x.transposed([old.index(axis) for axis in new])
    reordered = x.shape != function.target and sorted(x.shape) == sorted(function.target)
    if not old and function.decide("reordered", lambda: reordered):
        return _transpose(function)
    if len(function.target) == 3 and x.rank == 2 and x.data is not None:
        packed = layout.reshape(x, (-1, function.target[2], x.shape[1]))
        return packed.transposed((0, 2, 1))
    return x


def _concatenate(function: Function) -> Value:
    x, operands = function.x, function.operands
    count = function.position
    while count < len(operands) and len(operands[count].shape) == x.rank:
        if not isinstance(operands[count], Value) and _later(function, "add", "multiply"):
            break
        count += 1
    parts = [function.value(operand) for operand in operands[:count]]
    parts.insert(function.position, x)
    function.operands, function.position = operands[count:], 0
    if len(parts) == 1:
        return x

    def infer() -> int:
        differing = [a for a in range(x.rank) if len({p.shape[a : a + 1] for p in parts}) > 1]
        if x.rank == len(function.target) and not _later(function, "strided_slice", *RESIZES):
            total = [sum(part.shape[a] for part in parts if part.rank > a) for a in range(x.rank)]
            differing += [a for a in range(x.rank) if total[a] == function.target[a]]
        return (*differing, function.channel_axis(x))[0]

    return layout.concat(parts, function.decide("axis", infer))


def _strided_slice(function: Function) -> Value:
    x = function.x
    _require_rank(function, x)

    def infer() -> dict[int, int]:
        """How many elements each axis loses."""
        axes = [function.channel_axis(x)] if _later(function, *RESIZES) else range(x.rank)
        lost = {axis: x.shape[axis] - function.target[axis] for axis in axes}
        if min(lost.values(), default=0) < 0:
            raise function.contradiction(x.shape)
        return {axis: count for axis, count in lost.items() if count}

    lost = function.decide("slice", infer)
    if not lost:
        return x
    setting = function.assume("keep", "last")
    begins = lost if setting.get("keep") == "last" else dict.fromkeys(lost, 0)
    if setting.get("keep") not in ("first", "last"):
        begins = dict(zip(lost, setting.sizes("keep", len(lost)), strict=True))
    slices = {a: slice(begins[a], begins[a] + x.shape[a] - count) for a, count in lost.items()}
    return layout.crop(x, slices)


def _split(function: Function) -> list[Value]:
    x = function.x
    _require_rank(function, x)
    require(not function.operators, "operators after a split are not supported")
    require(not function.operands, "its name accounts for only one of its inputs")
    require(
        x.rank and {len(shape) for shape in function.shapes} == {x.rank},
        "its results differ in rank",
    )
    axis = function.decide(
        "axis", lambda: next((a for a in range(x.rank) if x.shape[a] != function.target[a]), 0)
    )
    return layout.split(x, axis, [shape[axis] for shape in function.shapes])


def _resize(function: Function) -> Value:
    target = function.target
    if function.result is None:
        # It applies to the input whose size is not yet that of the result.
        last = function.session.layout == "NHWC"
        size = slice(1, 3) if last else slice(2, 4)
        differs = [operand.shape[size] != target[size] for operand in function.operands]
        index = function.decide("input", lambda: differs.index(True) if any(differs) else 0)
        function.start_at(index)
    x = function.x
    require(x.rank == 4 == len(target), f"shape {x.shape} cannot be resized to {target}")
    last = function.is_channels_last(x)
    image = to_channels_first(x) if last else x
    sizes = zip(target[1:3] if last else target[2:], image.shape[2:], strict=True)
    factors = function.decide("factor", lambda: [Fraction(new, old) for new, old in sizes])
    new_size = [int(side * factor) for side, factor in zip(image.shape[2:], factors, strict=True)]
    method = function.assume("method", "nearest").choice("method", layout.RESIZE_METHODS)
    result = layout.resize_to(image, new_size, method)
    return to_channels_last(result) if last else result


def _pad(function: Function) -> Value:
    x = function.x
    _require_rank(function, x)
    totals = function.decide(
        "pad", lambda: [m - n for n, m in zip(x.shape, function.target, strict=True)]
    )
    before = function.assume("before", tuple(total // 2 for total in totals)).sizes(
        "before", x.rank
    )
    if function.operands and math.prod(function.operands[0].shape) == 1:
        fill = function.value(function.take(), exactly(0)).array("its value").item()
    else:
        fill = function.assume("value", 0).number("value")
    amounts = [(first, total - first) for first, total in zip(before, totals, strict=True)]
    return layout.pad(x, amounts, fill)


def _reduce(function: Function) -> Value:
    x, target, name = function.x, function.target, function.operator
    keep = len(target) == x.rank

    def infer() -> Shape:
        if keep:
            return tuple(axis for axis in range(x.rank) if x.shape[axis] != target[axis])
        channel = function.channel_axis(x)
        likely = (
            (channel,) if name == "argmax" else tuple(a for a in range(1, x.rank) if a != channel)
        )
        others = itertools.combinations(range(x.rank)[::-1], max(x.rank - len(target), 0))
        for axes in itertools.chain([likely], others):
            if tuple(size for axis, size in enumerate(x.shape) if axis not in axes) == target:
                return tuple(sorted(axes))
        raise function.contradiction(x.shape)

    axes = function.assume("axis", function.decide("axis", infer)).integers("axis")
    require(name != "argmax" or len(axes) == 1, "argmax needs one axis")
    return arithmetic.reduce(name, x, axes, keep) if axes else x


LAYOUT: dict[str, Callable[[Function], Value | list[Value]]] = {
    **dict.fromkeys(_RESHAPES[:-1], reshape),
    **dict.fromkeys(RESIZES, _resize),
    **dict.fromkeys(("mean", "sum", "max", "argmax"), _reduce),
    "transpose": _transpose,
    "layout_transform": _layout_transform,
    "concatenate": _concatenate,
    "strided_slice": _strided_slice,
    "split": _split,
    **dict.fromkeys(("nn_pad", "pad"), _pad),
}
