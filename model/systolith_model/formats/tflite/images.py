"""TFLite's operators on images: pooling, resizing, and moving blocks of pixels."""

import itertools
from functools import partial, reduce

import numpy as np

from systolith_model import operators as ops
from systolith_model import scales
from systolith_model.errors import require
from systolith_model.files.flatbuffer import Fields
from systolith_model.formats.network import Value, apply, constant
from systolith_model.formats.tflite.call import Call, Handler
from systolith_model.formats.tflite.layout import pairs, zero_of
from systolith_model.graph import Shape
from systolith_model.limits import check_image_size
from systolith_model.operators.checks import FLOAT32, UINT8
from systolith_model.operators.rounding import round_away
from systolith_model.operators.windows import Padding, Pair, same_padding

_BILINEAR_UNIT = 1024
_SWAP_BLOCKS = ops.Transpose((0, 1, 3, 2, 4, 5))


def stride_of(options: Fields) -> Pair:
    return options.stride_h, options.stride_w


def padding_of(options: Fields, shape: Shape, kernel: Shape, dilation: Pair = (1, 1)) -> Padding:
    require(
        options.padding in ("SAME", "VALID"), f"the padding {options.padding} is not SAME or VALID"
    )
    if options.padding == "VALID":
        return 0, 0, 0, 0
    return same_padding((shape[1], shape[2]), (kernel[0], kernel[1]), stride_of(options), dilation)


def resized(call: Call, position: int, size: list[int]) -> Pair:
    """An output size that the file fixes, grown as the user's input shape has grown the input.

    One that is not the recorded size was computed from the new shapes, and has grown already.
    """
    record, shape = call.record(position), call.shape(position, 4)
    recorded = call.output_record.shape[1:3] or size
    is_open = len(record.shape) != 4 or min(record.shape) < 1 or -1 in record.shape_signature[1:]
    if is_open or size != recorded:
        return size[0], size[1]
    return size[0] * shape[1] // record.shape[1], size[1] * shape[2] // record.shape[2]


def _window(call: Call) -> tuple[Pair, Pair, Padding]:
    options = call.attributes
    kernel = options.filter_height, options.filter_width
    return kernel, stride_of(options), padding_of(options, call.shape(0, 4), kernel)


def _max_pool(call: Call) -> Value:
    return call.apply(ops.MaxPool(*_window(call)), *call.activation())


def _average_pool(call: Call) -> Value:
    if call.is_float():
        return call.apply(ops.AveragePool(*_window(call)), *call.activation())
    if call.dtype() == UINT8:
        # Raw uint8 values are never negative, so their ties all round up.
        pool = ops.AveragePool(
            *_window(call),
            rounding=ops.Rounding.RECIPROCAL,
            input_zero_point=-128,
            output_zero_point=-128,
        )
        return call.apply(pool, *call.activation())
    return call.apply(scales.average_pool(*_window(call), call.bounds()))


def _l2_pool(call: Call) -> Value:
    mean = ops.AveragePool(*_window(call))
    return call.apply(ops.Activation("square"), mean, ops.Activation("sqrt"), *call.activation())


def _block_size(call: Call) -> int:
    block: int = call.attributes.block_size
    require(block > 0, f"its block size is {block}")
    return block


def _space_to_depth(call: Call) -> Value:
    (batch, height, width, depth), block = call.shape(0, 4), _block_size(call)
    rows, columns = height // block, width // block
    split = (batch, rows, block, columns, block, depth)
    return call.apply(
        ops.Reshape(split), _SWAP_BLOCKS, ops.Reshape((batch, rows, columns, block * block * depth))
    )


def _depth_to_space(call: Call) -> Value:
    (batch, height, width, depth), block = call.shape(0, 4), _block_size(call)
    split = (batch, height, width, block, block, depth // block**2)
    return call.apply(
        ops.Reshape(split),
        _SWAP_BLOCKS,
        ops.Reshape((batch, height * block, width * block, split[5])),
    )


def _blocks(call: Call) -> tuple[Shape, Pair, tuple[Pair, ...]]:
    """The input's shape, the block and its margins, with one spatial axis taken as two."""
    shape, block = call.shape(), call.integers(1)
    require(
        len(shape) == len(block) + 2 and len(block) in (1, 2) and min(block) > 0,
        f"the block {block} does not suit shape {shape}",
    )
    margins = (*pairs(call, 2, len(block)), (0, 0))[:2]
    return (*shape[:-1], 1)[:3] + shape[-1:], (block[0], (*block, 1)[1]), margins


def _like_input(call: Call, shape: Shape) -> ops.Reshape:
    return ops.Reshape(shape if len(call.shape()) == 4 else (*shape[:2], shape[3]))


def _space_to_batch(call: Call) -> Value:
    shape, (down, across), margins = _blocks(call)
    rows, columns = (shape[1] + sum(margins[0])) // down, (shape[2] + sum(margins[1])) // across
    return call.apply(
        ops.Reshape(shape),
        ops.Pad(((0, 0), *margins, (0, 0)), zero_of(call)),
        ops.Reshape((shape[0], rows, down, columns, across, shape[3])),
        ops.Transpose((2, 4, 0, 1, 3, 5)),
        _like_input(call, (down * across * shape[0], rows, columns, shape[3])),
    )


def _batch_to_space(call: Call) -> Value:
    shape, (down, across), ((top, bottom), (left, right)) = _blocks(call)
    batch, rows, columns = shape[0] // (down * across), shape[1] * down, shape[2] * across
    return call.apply(
        ops.Reshape((down, across, batch, *shape[1:])),
        ops.Transpose((2, 3, 0, 4, 1, 5)),
        ops.Reshape((batch, rows, columns, shape[3])),
        ops.Slice((0, top, left, 0), (batch, rows - bottom, columns - right, shape[3]), (1,) * 4),
        _like_input(call, (batch, rows - top - bottom, columns - left - right, shape[3])),
    )


def _resize(call: Call) -> list[tuple[int, int, tuple[int, int]]]:
    """For rows and for columns: the old size, the new, and the ratio of old steps to new."""
    options = call.attributes
    call.ignore("new_height", "new_width")  # Deprecated: the size is an input.
    require(
        not (options.align_corners and options.half_pixel_centers),
        "align_corners and half_pixel_centers exclude each other",
    )
    size = resized(call, 0, call.integers(1, 2))
    check_image_size(size)
    return [
        (old, new, (old - 1, new - 1) if options.align_corners and new > 1 else (old, new))
        for old, new in zip(call.shape()[1:3], size, strict=True)
    ]


def _resize_nearest(call: Call) -> Value:
    options, sources = call.attributes, []
    for old, new, ratio in _resize(call):
        centers = np.arange(new, dtype=np.float32) + 0.5 * options.half_pixel_centers
        positions = centers * (np.float32(ratio[0]) / np.float32(ratio[1]))
        nearest = round_away(positions) if options.align_corners else positions
        sources.append(tuple(nearest.astype(int).clip(0, old - 1).tolist()))
    return call.apply(ops.ResizeNearest(*sources))


def _bilinear_in_float(call: Call) -> Value:
    """LiteRT's kernel for uint8 weighs four pixels in float32, and the order decides its ties."""
    axes, offset = [], 0.5 * call.attributes.half_pixel_centers
    for old, new, ratio in _resize(call):
        step = np.float32(ratio[0]) / np.float32(ratio[1])
        places = (np.arange(new, dtype=np.float32) + offset) * step - offset
        low, high = (end(places).clip(0, old - 1) for end in (np.floor, np.ceil))
        shares = (low, 1 - (places - low)), (high, places - low)
        axes.append([(tuple(at.astype(int).tolist()), share) for at, share in shares])
    image, terms = call.apply(ops.Cast(FLOAT32), to=[call.operand(0)]), []
    for (columns, across), (rows, down) in itertools.product(axes[1], axes[0]):
        term = apply(ops.ResizeNearest(rows, columns), image)
        for weights in (down[:, None, None], across[:, None]):
            term = apply(ops.Elementwise("mul"), term, constant(weights))
        terms.append(term)
    total = reduce(partial(apply, ops.Elementwise("add")), [*terms, constant(0.5, FLOAT32)])
    return apply(ops.Cast(UINT8), total)


def _resize_bilinear(call: Call) -> Value:
    if call.dtype() == UINT8:
        return _bilinear_in_float(call)
    options, axes = call.attributes, []
    for _, new, (old_steps, new_steps) in _resize(call):
        if call.is_float():
            step = old_steps / new_steps
            start = (step - 1) / 2
        else:
            step = (_BILINEAR_UNIT * old_steps + new_steps // 2) // new_steps
            start = step // 2 - _BILINEAR_UNIT // 2
        axes.append(tuple((np.arange(new) * step + start * options.half_pixel_centers).tolist()))
    integer = partial(ops.ResizeBilinear, units=(_BILINEAR_UNIT,) * 2, normalize=True)
    return call.apply(ops.ResizeBilinear(axes[0], axes[1]) if call.is_float() else integer(*axes))


HANDLERS: dict[str, Handler] = {
    "MAX_POOL_2D": _max_pool,
    "AVERAGE_POOL_2D": _average_pool,
    "L2_POOL_2D": _l2_pool,
    "SPACE_TO_DEPTH": _space_to_depth,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "RESIZE_BILINEAR": _resize_bilinear,
}
