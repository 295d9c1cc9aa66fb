"""Resize, Upsample and GridSample. Positions are computed in float32, as onnxruntime does."""

import itertools
import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from systolith_model import operators as ops
from systolith_model.errors import require
from systolith_model.formats.network import Value, apply, arithmetic, constant, layout
from systolith_model.formats.network.arithmetic import activation, binary, cast, with_scalar
from systolith_model.formats.onnx.arithmetic import from_axis
from systolith_model.formats.onnx.call import Call, Handler
from systolith_model.graph import Array
from systolith_model.limits import check_image_size, check_shape
from systolith_model.operators.checks import FLOAT32, INT32


def _symmetric(index: Array, scale: np.float32, old: int, new: int) -> Array:
    offset = np.float32(old / 2) * (1 - new / (scale * old))
    return np.asarray(offset + (index.astype(float) + 0.5) / scale - 0.5, FLOAT32)


_POSITIONS: dict[str, Callable[[Array, np.float32, int, int], Array]] = {
    "half_pixel": lambda index, scale, old, new: (index + 0.5) / scale - 0.5,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda index, scale, old, new: ((index + 0.5) / scale - 0.5) * (new > 1),
    "asymmetric": lambda index, scale, old, new: index / scale,
    "align_corners": lambda index, scale, old, new: index * (old - 1) / max(new - 1, 1),
    "tf_half_pixel_for_nn": lambda index, scale, old, new: (index + 0.5) / scale,
}
"""Where in the input each output lies."""
_TIE = 1e-6
"""onnxruntime takes a position this near to a half for a tie."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - _TIE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic"}
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}


def _targets(call: Call, early: bool) -> dict[int, tuple[np.float32, int]]:
    """The scale and the new size of each axis that the node names. `early` is before opset 11."""
    x, attributes = call.x, call.attributes
    axes = [x.axis(axis) for axis in attributes.integers("axes", ())] or list(range(x.rank))
    sizes, factors = call.numbers(3), call.numbers(1 if early else 2, "scales", "f")
    if "height_scale" in attributes:
        factors = [1, 1, attributes.number("height_scale"), attributes.number("width_scale")]
    require(
        0 < len(sizes or factors) == len(set(axes)) == len(axes) and not (sizes and factors),
        "it needs either a size or a scale for each axis",
    )
    require(
        all(0 < number < 2**31 for number in sizes or factors), "a size or scale is out of range"
    )
    policy = _POLICIES[attributes.choice("keep_aspect_ratio_policy", _POLICIES, "stretch")]
    old = np.array([x.shape[axis] for axis in axes], FLOAT32)
    scales = np.array(sizes, FLOAT32) / old if sizes else np.array(factors, FLOAT32)
    if sizes and policy:
        scales[:] = policy(scales)
        sizes = np.floor((scales * old).astype(float) + 0.5).tolist()
    # In float32, size / old * old can fall short of size, so a given size is kept as it is.
    sizes = list(map(int, sizes or (scales * old).tolist()))
    return dict(zip(axes, zip(scales, sizes, strict=True), strict=True))


def _resize(call: Call) -> Value:
    x, attributes, early = call.x, call.attributes, call.opset < 11 or call.kind == "Upsample"
    mode = _MODES[attributes.choice("mode", _MODES, "nearest")]
    place = attributes.choice(
        "coordinate_transformation_mode", _POSITIONS, "asymmetric" if early else "half_pixel"
    )
    if not early:
        call.ignore(1, "extrapolation_value")  # Only for tf_crop_and_resize, which is refused.
    rounding = attributes.choice("nearest_mode", _ROUNDINGS, "round_prefer_floor")
    antialias, outside = attributes.flag("antialias"), attributes.flag("exclude_outside")
    cubic = attributes.number("cubic_coeff_a", -0.75)
    targets = _targets(call, early)
    shape = tuple(targets[a][1] if a in targets else n for a, n in enumerate(x.shape))
    check_shape(shape, "its result")
    if shape == x.shape:
        return x
    scales = {axis: scale for axis, (scale, _) in targets.items() if scale != 1}
    check_image_size(tuple(shape[axis] for axis in scales))
    positions = {
        a: _POSITIONS[place](np.arange(shape[a], dtype=FLOAT32), s, x.shape[a], shape[a]).astype(
            float
        )
        for a, s in scales.items()
    }
    if mode == "nearest":
        for axis, scale in scales.items():
            # Before opset 11, it rounds up where it shrinks and down where it grows.
            rule = ("ceil" if scale < 1 else "floor") if early else rounding
            positions[axis] = (
                _ROUNDINGS[rule](positions[axis]).clip(0, x.shape[axis] - 1).astype(int)
            )
        return layout.resample(x, positions)
    if mode == "linear" and not antialias:
        # onnxruntime interpolates integers in float, and truncates the result.
        return cast(layout.resample(cast(x, FLOAT32), positions), x.dtype)
    require(x.dtype == FLOAT32, f"a cubic or antialiased resize of {x.dtype} is not supported")
    require(len(scales) <= 2, "a cubic or antialiased resize of three axes is not supported")
    for axis, scale in scales.items():
        # onnxruntime's antialiasing filter, also used for NHWC, skips an axis that keeps its size.
        if shape[axis] == x.shape[axis] and (antialias or (x.rank == 4 and 1 in scales)):
            continue
        width = max(1 / float(scale), 1) if antialias else 1
        x = _filtered(x, axis, positions[axis], width, cubic if mode == "cubic" else None, outside)
    return x


def _filtered(
    x: Value, axis: int, positions: Array, width: float, cubic: float | None, exclude_outside: bool
) -> Value:
    """Along one axis, by a triangle or by Keys's cubic, stretched `width` times."""
    reach = math.ceil(width * (1 if cubic is None else 2))
    check_shape((len(positions), 2 * reach), "its filter")
    taps = np.floor(positions)[:, None] + np.arange(1 - reach, 1 + reach)
    d = np.abs(taps - positions[:, None]) / width
    if cubic is None:
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((cubic + 2) * d - cubic - 3) * d * d + 1, cubic * (d - 1) * (d - 2) ** 2
        weights = np.select([d < 1, d < 2], [near, far])
    places = taps.clip(0, x.shape[axis] - 1)
    weights *= (places == taps) | (not exclude_outside)
    shares = constant(weights / weights.sum(1, keepdims=True), FLOAT32)
    terms = apply(ops.Gather(axis), x.arranged(), constant(places, INT32))
    weighted = binary("mul", terms, from_axis(shares, axis, terms.rank))
    return arithmetic.reduce("sum", weighted, [axis + 1], False)


def _grid_taps(call: Call, coordinate: Value, size: int) -> list[tuple[Value, Value]]:
    """The indices that a coordinate from -1 to 1 reads along an axis, each with its weight."""
    choice = call.attributes.choice
    at = with_scalar("add", coordinate, 1)
    if call.attributes.flag("align_corners"):
        at = with_scalar("mul", with_scalar("div", at, 2), size - 1)
    else:
        at = with_scalar("div", with_scalar("sub", with_scalar("mul", at, size), 1), 2)
    if choice("padding_mode", ("zeros", "border"), "zeros") == "border":
        at = arithmetic.clip(at, 0, size - 1)
    if choice("mode", ("bilinear", "linear", "nearest"), "linear") == "nearest":
        taps = [(activation("round", at), constant(1, FLOAT32))]
    else:
        share = binary("sub", at, low := activation("floor", at))
        taps = [
            (low, binary("sub", constant(1, FLOAT32), share)),
            (with_scalar("add", low, 1), share),
        ]
    results = []
    for place, weight in taps:
        within = arithmetic.clip(place, 0, size - 1)
        inside = cast(arithmetic.compare("equal", place, within), FLOAT32)
        results.append((cast(within, INT32), binary("mul", weight, inside)))
    return results


def _grid_sample(call: Call) -> Value:
    """The grid's last axis has the image's axes in reverse: x, then y."""
    x, grid = call.inputs(2)
    require(x.rank == grid.rank > 2, f"a grid of shape {grid.shape} does not suit {x.shape}")
    coordinates = layout.split(grid, -1, [1] * (x.rank - 2))[::-1]
    image, terms = layout.to_channels_last(x).arranged(), []
    for corner in itertools.product(*map(partial(_grid_taps, call), coordinates, x.shape[2:])):
        places, weights = zip(*corner, strict=True)
        pixels = apply(ops.GatherND(1), image, layout.concat(places, -1).arranged())
        terms.append(binary("mul", pixels, reduce(partial(binary, "mul"), weights)))
    return layout.to_channels_first(reduce(partial(binary, "add"), terms))


RESIZE: dict[str, Handler] = {"Resize": _resize, "Upsample": _resize, "GridSample": _grid_sample}
