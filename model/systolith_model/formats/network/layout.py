"""Operators that move values, for handlers. Axes and shapes are the file's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import require
from systolith_model.formats.network.value import CHANNELS_LAST, Value, apply, constant, natural
from systolith_model.graph import Array, Operator, Shape
from systolith_model.limits import check_image_size, check_shape

_MOST_SLICES = 256


def move(operator: Operator, *values: Value) -> Value:
    """Applies an operator that only chooses among its inputs. uint8 goes through as int8."""
    require(len({value.dtype for value in values}) == 1, "it needs inputs, all of one type")
    return apply(operator, *map(Value.signed, values)).restored(values[0].dtype)


def resolve_shape(sizes: Sequence[int], source: Shape) -> Shape:
    """A new shape for `source`. One size may be -1, for whatever is left."""
    count, known = math.prod(source), math.prod(size for size in sizes if size != -1)
    shape = tuple(count // max(known, 1) if size == -1 else size for size in sizes)
    require(
        math.prod(shape) == count and min(shape, default=1) > 0 and list(sizes).count(-1) < 2,
        f"shape {source} cannot become {tuple(sizes)}",
    )
    check_shape(shape, "its result")
    return shape


def reshape(x: Value, sizes: Sequence[int]) -> Value:
    shape = resolve_shape(sizes, x.shape)
    if x.data is not None:
        return constant(x.array("it").reshape(shape))
    if shape == x.shape:
        return x
    source = x.signed()
    old, new = ([axis for axis, size in enumerate(s) if size > 1] for s in (x.shape, shape))
    if [x.shape[axis] for axis in old] == [shape[axis] for axis in new]:
        # Only axes of size 1 come or go, so the values can stay as they are laid out.
        kept = [new[old.index(axis)] for axis in x.order if axis in old]
        order = CHANNELS_LAST if len(shape) == 4 else natural(len(shape))
        if [axis for axis in order if axis in new] != kept:
            order = (*(axis for axis in range(len(shape)) if axis not in new), *kept)
    else:
        source, order = source.arranged(), natural(len(shape))
    result = apply(ops.Reshape(tuple(shape[axis] for axis in order)), source, order=order)
    result = result.restored(x.dtype)
    if len(shape) == 2 and x.rank > 2 and x.order[0] == 0 and shape[0] == x.shape[0]:
        return replace(result, flattened=x)
    return result


def flatten(x: Value, axis: int = 1) -> Value:
    """Two axes: those before `axis`, and the rest."""
    return reshape(x, (math.prod(x.shape[:axis]), -1))


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    rank = x.rank + len(axes)
    added = {axis % rank for axis in axes if -rank <= axis < rank}
    require(len(added) == len(axes), f"axes {tuple(axes)} cannot be added to shape {x.shape}")
    sizes = iter(x.shape)
    return reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def squeeze(x: Value, axes: Sequence[int] = ()) -> Value:
    """Removes `axes`, or else every axis of size 1."""
    gone = set(map(x.axis, axes)) or {axis for axis, size in enumerate(x.shape) if size == 1}
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


def to_channels_first(x: Value) -> Value:
    return x.transposed((0, x.rank - 1, *range(1, x.rank - 1)))


def to_channels_last(x: Value) -> Value:
    return x.transposed((0, *range(2, x.rank), 1))


def concat(values: Sequence[Value], axis: int) -> Value:
    require(values, "it has no input")
    if len(values) == 1:
        return values[0]
    live = [value for value in values if value.data is None] or values
    lead = max(live, key=lambda value: value.order == CHANNELS_LAST)
    shapes = [value.shape for value in values]
    others = {tuple(size for i, size in enumerate(s) if i != lead.axis(axis)) for s in shapes}
    require(len(others) == 1, f"the shapes {shapes} cannot be joined along axis {axis}")
    parts = [value.arranged(lead.order) for value in values]
    return move(ops.Concat(lead.stored_axis(axis)), *parts)


def crop(x: Value, slices: Mapping[int, slice]) -> Value:
    """Python's slices, by axis."""
    require(all(part.step != 0 for part in slices.values()), "a slice has a step of 0")
    by_axis = {x.axis(axis): part for axis, part in slices.items()}
    bounds = [by_axis.get(axis, slice(None)).indices(x.shape[axis]) for axis in x.order]
    require(all(range(*each) for each in bounds), f"its slice of shape {x.shape} is empty")
    if bounds == [(0, size, 1) for size in x.stored_shape]:
        return x
    return move(ops.Slice(*zip(*bounds, strict=True)), x)


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    require(
        sum(sizes) == x.shape[x.axis(axis)] and min(sizes) > 0,
        f"axis {axis} of shape {x.shape} cannot be split into {tuple(sizes)}",
    )
    ends = np.cumsum(sizes).tolist()
    return [crop(x, {axis: slice(end - n, end)}) for n, end in zip(sizes, ends, strict=True)]


def take(x: Value, axis: int, indices: Array) -> Value:
    """By a vector of constant indices, as slices where few will do: the accelerator has those."""
    steps = np.diff(indices)
    if len(steps) and steps[0] and (steps == steps[0]).all():
        stop = int(indices[-1] + steps[0])
        return crop(x, {axis: slice(int(indices[0]), None if stop < 0 else stop, int(steps[0]))})
    if x.data is not None or np.count_nonzero(steps != 1) >= _MOST_SLICES:
        return apply(ops.Gather(x.stored_axis(axis)), x, constant(indices, np.int32))
    runs = [
        (int(run[0]), int(run[-1]) + 1) for run in np.split(indices, np.flatnonzero(steps != 1) + 1)
    ]
    parts = {run: crop(x, {axis: slice(*run)}) for run in dict.fromkeys(runs)}
    return concat([parts[run] for run in runs], axis)


def gather(x: Value, sources: Sequence[Array]) -> Value:
    """Takes the indices `sources[axis]` along each axis whose size they change."""
    for axis, indices in enumerate(sources):
        if len(indices) != x.shape[axis]:
            chosen = apply(ops.Gather(x.stored_axis(axis)), x, constant(indices, np.int32))
            x = chosen.described(x.quantization)
    return x


def tile(x: Value, counts: Sequence[int]) -> Value:
    pairs = list(zip(x.shape, counts, strict=True))
    check_shape(tuple(size * count for size, count in pairs), "its result")
    return gather(x, [np.arange(size * count) % size for size, count in pairs])


def expand(x: Value, shape: Shape) -> Value:
    """To a shape that it broadcasts to."""
    check_shape(shape, "its result")
    if x.data is not None:
        return constant(np.broadcast_to(x.array("it"), shape))
    x = reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
    return tile(x, [new // old for old, new in zip(x.shape, shape, strict=True)])


def pad(x: Value, amounts: Sequence[tuple[int, int]], fill: float = 0) -> Value:
    require(len(amounts) == x.rank, f"the padding {tuple(amounts)} does not suit shape {x.shape}")
    if not any(map(any, amounts)):
        return x
    return apply(ops.Pad(tuple(amounts[axis] for axis in x.order), fill), x)


def pad_from_itself(x: Value, amounts: Sequence[tuple[int, int]], mode: str) -> Value:
    """`mode` is edge, reflect or wrap."""
    require(
        0 < len(amounts) == x.rank and min(map(min, amounts)) >= 0,
        f"the padding {tuple(amounts)} does not suit shape {x.shape}",
    )
    pairs = list(zip(x.shape, amounts, strict=True))
    check_shape(tuple(size + sum(pair) for size, pair in pairs), "its result")
    sources = [np.pad(np.arange(size), pair, mode) for size, pair in pairs]  # type: ignore[call-overload]
    return resample(x, {axis: sources[axis] for axis in range(x.rank) if any(amounts[axis])})


def resample(x: Value, positions: Mapping[int, Array]) -> Value:
    """`resize` along any axes."""
    for axes in ((2, 3), (1, 2)):
        if x.rank == 4 and positions and set(positions) <= set(axes):
            kind = next(iter(positions.values())).dtype
            rows, columns = (positions.get(a, np.arange(x.shape[a], dtype=kind)) for a in axes)
            order = (0, 6 - sum(axes), *axes)
            image = x.transposed(order)
            check_resize(image, (len(rows), len(columns)))
            return resize(image, rows, columns).transposed(np.argsort(order).tolist())
    for axis, places in positions.items():
        if places.dtype.kind == "f":
            rows_of_axis = reshape(x, (1, math.prod(x.shape[:axis]), x.shape[axis], -1))
            shape = (*x.shape[:axis], len(places), *x.shape[axis + 1 :])
            x = reshape(resample(rows_of_axis, {2: places}), shape)
        else:
            x = take(x, axis, places)
    return x


def check_resize(x: Value, size: Sequence[int]) -> None:
    """The limits on resizing an NCHW image, to check before its rows and columns are listed."""
    check_shape((*x.shape[:2], *size), "its result")
    check_image_size(tuple(size))


def resize(x: Value, rows: Array, columns: Array) -> Value:
    """Whole positions pick a row or column of the NCHW input; real ones interpolate."""
    image = x.arranged(CHANNELS_LAST)
    if rows.dtype.kind == "f":
        return apply(ops.ResizeBilinear(tuple(rows.tolist()), tuple(columns.tolist())), image)
    return move(ops.ResizeNearest(tuple(rows.tolist()), tuple(columns.tolist())), image)


def resize_to(x: Value, size: Sequence[int], method: str) -> Value:
    """`method` is one of `RESIZE_METHODS`."""
    require(x.rank == 4 and len(size) == 2, f"shape {x.shape} cannot be resized to {tuple(size)}")
    check_resize(x, size)
    rows, columns = (
        RESIZE_METHODS[method](np.arange(new), old, new)
        for old, new in zip(x.shape[2:], size, strict=True)
    )
    return resize(x, rows, columns)


RESIZE_METHODS: dict[str, Callable[[Array, int, int], Array]] = {
    "nearest": lambda index, old, new: index * old // new,
    "bilinear": lambda index, old, new: (index + 0.5) * old / new - 0.5,
    "align_corners": lambda index, old, new: index * (old - 1) / max(new - 1, 1),
}


def as_rows(x: Value, weights: Array) -> tuple[Value, Array]:
    """The input and the [O, I] weights of a fully connected layer.

    After an image has been flattened, it is the weights that are put in its order.
    """
    image = x.flattened
    if image is None or x.order != (0, 1) or x.shape != (image.shape[0], weights.shape[1]):
        return x.arranged(), weights
    stored = replace(image, shape=image.stored_shape, order=natural(image.rank))
    permuted = weights.reshape(-1, *image.shape[1:]).transpose(image.order)
    return reshape(stored, x.shape).arranged(), permuted.reshape(weights.shape)
