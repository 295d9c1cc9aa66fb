"""Weights, parameters and lookup tables, as bytes of the weight stream."""

from typing import NamedTuple

import numpy as np

from systolith.driver.lower.kernels import Conv
from systolith.driver.mapping import Columns, Walk, tile_taps
from systolith_hw.config import TABLE_BYTES, Config
from systolith_hw.isa import SMALL_BIAS_BITS
from systolith_model.graph import Array


class Part(NamedTuple):
    """Some of the terms of each sum: one COMPUTE's share of the kernel."""

    rows: range
    columns: range
    channels: range


def pack_tiles(
    config: Config, kernel: Conv, columns: Columns, tiles: range, part: Part, walk: Walk
) -> bytes:
    """The weight tiles of some column tiles, in the order in which COMPUTE takes them, after
    their zero points if they need any."""
    weights, first, width = kernel.weights, tiles.start * columns.channels, columns.channels
    chosen = weights[first : tiles.stop * width, _cut(part.rows), _cut(part.columns)]
    if columns.step and not columns.depthwise:
        chosen = _block_diagonal(chosen, columns, len(weights) // kernel.groups)
    if not columns.depthwise:
        chosen = chosen[..., _cut(part.channels)]

    # The last tap is the zero that index -1 finds.
    flat = np.zeros((len(tiles) * width, chosen[0].size + 1), chosen.dtype)
    flat[: len(chosen), :-1] = chosen.reshape(len(chosen), -1)
    head = b""
    if kernel.nine_bits:
        zero_points = np.clip(0, -128 - flat.min(axis=1), 127 - flat.max(axis=1))
        flat += zero_points[:, None]
        head = pack_zero_points(config, zero_points.reshape(len(tiles), width))
    taps = tile_taps(config, walk)
    full = np.zeros((len(tiles), len(taps), config.columns, config.column_bytes), np.uint8)
    gathered = flat.astype(np.uint8)[:, taps].reshape(len(tiles), width, *taps.shape)
    full[:, :, :width] = gathered.swapaxes(1, 2)
    low, high = full[:, :, : config.lanes], full[:, :, config.lanes :]
    packed = (low if columns.int8 else (low & 15) | (high << 4)).tobytes()
    return head + packed + bytes(-len(packed) % config.line_bytes)


def pack_zero_points(config: Config, zero_points: Array) -> bytes:
    """From an array with a row for each column tile."""
    padding = config.zero_point_bytes - zero_points.shape[1]
    return np.pad(zero_points.astype(np.int8), ((0, 0), (0, padding))).tobytes()


def has_small_records(kernel: Conv) -> bool:
    """Whether its biases leave room for the shifts, and its DRAIN can take the short form."""
    if kernel.operand or kernel.epilogue.blocks:
        return False
    return bool((np.abs(_biases(kernel, slice(None))) < 1 << SMALL_BIAS_BITS - 1).all())


def pack_records(
    config: Config, kernel: Conv, columns: Columns, tiles: range, small: bool
) -> bytes:
    """A record for each `lanes` channels of each column tile."""
    own = slice(tiles.start * columns.channels, tiles.stop * columns.channels)
    bias = _biases(kernel, own)
    multiplier, shift = (
        np.broadcast_to(values, len(kernel.weights))[own].astype(np.int64)
        for values in (kernel.epilogue.multiplier, kernel.epilogue.shift)
    )
    fields = [bias.astype("<i4"), multiplier.astype("<i4"), shift.astype("u1")]
    if small:
        words = bias % (1 << SMALL_BIAS_BITS) | shift << SMALL_BIAS_BITS
        fields = [words.astype("<u4"), fields[1]]

    records, size = [], config.small_record_bytes if small else config.record_bytes
    for start in range(0, len(bias), columns.channels):
        end = min(start + columns.channels, len(bias))
        for low in range(start, end, config.lanes):
            lanes = slice(low, min(low + config.lanes, end))
            parts = (x[lanes].tobytes().ljust(config.lanes * x.itemsize, b"\0") for x in fields)
            records.append(b"".join(parts).ljust(size, b"\0"))
    return b"".join(records)


def pack_tables(config: Config, tables: Array) -> bytes:
    """From an array of [channels, 256]. Those that load together take turns, in words."""
    padded = np.pad(tables, ((0, -len(tables) % config.table_lanes), (0, 0)))
    return (
        padded.view("<u4")
        .reshape(-1, config.table_lanes, TABLE_BYTES // 4)
        .swapaxes(1, 2)
        .tobytes()
    )


def _biases(kernel: Conv, channels: slice) -> Array:
    """The array knows no zero point, so the input's is folded into the bias."""
    weights = kernel.weights
    biases = np.broadcast_to(kernel.epilogue.bias, len(weights))[channels].astype(np.int64)
    if kernel.zero_point:
        biases -= kernel.zero_point * weights[channels].sum(axis=(1, 2, 3), dtype=np.int64)
    return biases


def _cut(indices: range) -> slice:
    return slice(indices.start, indices.stop)


def _block_diagonal(weights: Array, columns: Columns, group_outputs: int) -> Array:
    """Each channel's weights at its own group's place in the tile's window."""
    outputs, height, width, inputs = weights.shape
    spread = np.zeros((outputs, height, width, columns.window // inputs, inputs), weights.dtype)
    channel = np.arange(outputs)
    spread[channel, :, :, channel % columns.channels // group_outputs] = weights
    return spread.reshape(outputs, height, width, columns.window)
