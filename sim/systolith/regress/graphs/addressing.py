"""Random steps that only move values."""

from math import prod

from systolith.regress.graphs.layers import lookup
from systolith.regress.graphs.maker import Maker
from systolith_model import operators as ops
from systolith_model.graph import Shape


def _concat(maker: Maker, tensor: str) -> str:
    axis, shape = maker.pick({3: 4, 2: 1, 1: 1, 0: 1}), maker.shape(tensor)

    def rest(found: Shape) -> Shape:
        return found[:axis] + found[axis + 1 :]

    other = maker.partner(lambda found: rest(found) == rest(shape), shape)
    return maker.add(ops.Concat(axis), tensor, other)


def _slice(maker: Maker, tensor: str) -> str:
    shape = maker.shape(tensor)
    begin = tuple(maker.between(0, size // 2) * maker.chance(0.5) for size in shape)
    end = tuple(size - maker.between(0, (size - 1) // 3) for size in shape)
    return maker.add(ops.Slice(begin, end, tuple(maker.small(2) for _ in shape)), tensor)


def _pad(maker: Maker, tensor: str) -> str:
    padding = ((0, 0), *((maker.small(3) - 1, maker.small(3) - 1) for _ in range(3)))
    return maker.add(ops.Pad(padding, maker.zero_point()), tensor)


def _resize(maker: Maker, tensor: str) -> str:
    def sources(size: int) -> tuple[int, ...]:
        wanted = 2 * size if maker.chance(0.5) else maker.between(1, 2 * size)
        return tuple(index * size // wanted for index in range(wanted))

    return maker.add(ops.ResizeNearest(*map(sources, maker.shape(tensor)[1:3])), tensor)


def _interleave(maker: Maker, tensor: str) -> str:
    factor = maker.pick({(2, 2): 2, (1, 2): 1, (3, 1): 1})
    phases = (lookup(maker, tensor) for _ in range(prod(factor)))
    return maker.add(ops.Interleave(factor), *phases)


def _transpose(maker: Maker, tensor: str) -> str:
    return maker.add(ops.Transpose((0, *(maker.data().permutation(3) + 1).tolist())), tensor)


def _reshape(maker: Maker, tensor: str) -> str:
    batch, height, width, channels = maker.shape(tensor)
    return maker.add(ops.Reshape((batch, width, channels, height)), tensor)


ADDRESSING = dict.fromkeys((_concat, _slice, _pad, _resize, _interleave, _transpose, _reshape), 2)
VIEWS = (_slice, _pad, _resize, _transpose, _reshape)
"""Those that take an image of any type."""
