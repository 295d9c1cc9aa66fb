"""The layout operators, as functions from views to a view."""

from collections.abc import Callable
from itertools import accumulate

from systolith.driver.lower.views import View
from systolith_model import operators as ops
from systolith_model.graph import Shape

Constants = Callable[[float], View]
"""Puts a row of one value in the program."""


def reshape(
    operator: ops.Reshape, views: list[View], shape: Shape, constant: Constants
) -> View | None:
    return views[0].reshaped(shape)


def transpose(
    operator: ops.Transpose, views: list[View], shape: Shape, constant: Constants
) -> View:
    return views[0].transposed(operator.permutation)


def concat(operator: ops.Concat, views: list[View], shape: Shape, constant: Constants) -> View:
    axis = operator.axis % len(shape)
    starts = accumulate((view.shape[axis] for view in views), initial=0)
    return View.joined(shape, [v.moved(axis, at) for v, at in zip(views, starts, strict=False)])


def slice_(operator: ops.Slice, views: list[View], shape: Shape, constant: Constants) -> View:
    return views[0].box(list(map(range, operator.begin, operator.end, operator.step)))


def pad(operator: ops.Pad, views: list[View], shape: Shape, constant: Constants) -> View:
    filling = constant(operator.value)
    view = views[0]
    for axis, (before, after) in enumerate(operator.padding):
        parts = [view.moved(axis, before)]
        for start, size in ((0, before), (shape[axis] - after, after)):
            if size:
                slab = (*view.shape[:axis], size, *view.shape[axis + 1 :])
                parts.append(filling.taken(0, 0, 1, slab[-1]).broadcast(slab).moved(axis, start))
        view = View.joined((*shape[: axis + 1], *view.shape[axis + 1 :]), parts)
    return view


def resize(
    operator: ops.ResizeNearest, views: list[View], shape: Shape, constant: Constants
) -> View:
    return views[0].gathered(1, operator.rows).gathered(2, operator.columns)


def interleave(
    operator: ops.Interleave, views: list[View], shape: Shape, constant: Constants
) -> View:
    rows, columns = operator.factor
    phases = [
        view.moved(1, phase // columns, rows).moved(2, phase % columns, columns)
        for phase, view in enumerate(views)
    ]
    return View.joined(shape, phases)
