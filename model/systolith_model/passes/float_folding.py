"""Folds what a float graph computes around its layers into the layers' weights."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Graph, Node
from systolith_model.operators.checks import FLOAT32
from systolith_model.passes.fuse import join_padding
from systolith_model.passes.layout import choose_layouts
from systolith_model.passes.rewriting import Context, absorb, apply_rules, drop_dead_nodes
from systolith_model.passes.simplify import simplify

FloatLayer = ops.Conv2d | ops.FullyConnected | ops.TransposeConv2d
IMAGE_MEAN = ops.Reduce("mean", (1, 2), keep_dims=True)


def fold_float(graph: Graph) -> Graph:
    """The same function, up to float rounding, in the forms that have integer operators."""
    rules = (
        _constant_matmul,
        _channel_arithmetic,
        _image_mean,
        _padded_pool,
        _affine_after,
        _pad_before,
        _transpose_before,
    )
    fold = partial(simplify, rules=rules, taken=graph.tensors)
    folded = choose_layouts(fold(drop_dead_nodes(graph)), fold, graph.tensors, exact=False)
    return apply_rules(folded, (_affine_before,))


def _constant_matmul(context: Context, node: Node) -> list[Node] | None:
    matrix = context.tensor(node.inputs[-1]).data
    if not isinstance(node.operator, ops.MatMul) or matrix is None or matrix.ndim != 2:
        return None
    layer = ops.FullyConnected(np.ascontiguousarray(matrix.T), np.zeros(matrix.shape[1], FLOAT32))
    return [replace(node, operator=layer, inputs=node.inputs[:1])]


def _channel_arithmetic(context: Context, node: Node) -> list[Node] | None:
    """Arithmetic with one constant, or with one for each channel, is an `Affine`."""
    if (
        not isinstance(node.operator, ops.Elementwise)
        or context.tensor(node.output).dtype != FLOAT32
    ):
        return None
    constant_first = context.tensor(node.inputs[0]).data is not None
    source, other = node.inputs[::-1] if constant_first else node.inputs
    shape, value = context.tensor(source).shape, context.tensor(other).data
    if value is None or not shape or context.tensor(node.output).shape != shape:
        return None
    if math.prod(value.shape[:-1]) > 1 or not np.isfinite(value).all():
        return None
    values = np.broadcast_to(value.ravel(), shape[-1])
    affine = ops.Affine.of(node.operator.function, values, constant_first)
    return [replace(node, operator=affine, inputs=(source,))] if affine else None


def _image_mean(context: Context, node: Node) -> list[Node] | None:
    """Every average of a whole image becomes `IMAGE_MEAN`."""
    operator, shape = node.operator, context.tensor(node.inputs[0]).shape
    mean = replace(node, operator=IMAGE_MEAN)
    if isinstance(operator, ops.AveragePool) and not operator.rounding:
        return [mean] if operator.kernel == shape[1:3] and not any(operator.padding) else None
    if not isinstance(operator, ops.Reduce) or operator == IMAGE_MEAN or len(shape) != 4:
        return None
    if operator.function != "mean" or {axis % 4 for axis in operator.axes} != {1, 2}:
        return None
    if operator.keep_dims:
        return [mean]
    image = replace(mean, output=context.builder.fresh(f"{node.output}/image"))
    flatten = context.step(f"{node.name}/flatten", ops.Reshape((shape[0], shape[3])), image.output)
    return [image, replace(flatten, output=node.output)]


def _padded_pool(context: Context, node: Node) -> list[Node] | None:
    """The integer pool leaves its padding out of the divisor, so padding that counts goes first."""
    pool = node.operator
    if not isinstance(pool, ops.AveragePool) or pool.rounding:
        return None
    if not (pool.count_padding and any(pool.padding)):
        return None
    (top, bottom, left, right), (below, beside) = pool.padding, pool.overhang
    padding = (0, 0), (top, bottom - below), (left, right - beside), (0, 0)
    pad = context.step(f"{node.name}/pad", ops.Pad(padding), *node.inputs)
    bare = ops.AveragePool(pool.kernel, pool.stride, (0, below, 0, beside))
    return [pad, replace(node, operator=bare, inputs=(pad.output,))]


def _affine_after(context: Context, node: Node) -> list[Node] | None:
    affine, earlier = node.operator, context.producer(node.inputs[0], sole=True)
    if not (isinstance(affine, ops.Affine) and earlier):
        return None
    joined: FloatLayer | ops.Affine
    if isinstance(first := earlier.operator, FloatLayer):
        scale = affine.scale.reshape(-1, *[1] * (first.weights.ndim - 1))
        joined = replace(first, weights=first.weights * scale, bias=affine.execute(first.bias))
    elif isinstance(first, ops.Affine):
        joined = ops.Affine(first.scale * affine.scale, affine.execute(first.offset))
    else:
        return None
    return [absorb(replace(earlier, operator=joined, output=node.output), node)]


def _affine_before(context: Context, node: Node) -> list[Node] | None:
    layer, found = node.operator, context.source(node.inputs[0], ops.Affine, sole=True)
    if not (isinstance(layer, ops.FullyConnected) and found):
        return None
    earlier, affine = found
    joined = ops.FullyConnected(layer.weights * affine.scale, layer.execute(affine.offset))
    return [absorb(replace(node, operator=joined, inputs=earlier.inputs), earlier)]


def _pad_before(context: Context, node: Node) -> list[Node] | None:
    return join_padding(context, node, 0) if isinstance(node.operator, ops.Conv2d) else None


def _transpose_before(context: Context, node: Node) -> list[Node] | None:
    """A fully connected layer can take the features of a flattened image in any order."""
    layer, flatten = node.operator, context.source(node.inputs[0], ops.Reshape)
    if not (isinstance(layer, ops.FullyConnected) and flatten):
        return None
    if not (found := context.source(flatten[0].inputs[0], ops.Transpose)):
        return None
    earlier, transpose = found
    order, shape = transpose.permutation, context.tensor(earlier.output).shape
    if order[0] != 0 or math.prod(shape[1:]) != layer.weights.shape[1]:
        return None
    weights = layer.weights.reshape(-1, *shape[1:]).transpose(np.argsort(order))
    reordered = replace(layer, weights=weights.reshape(layer.weights.shape))
    flat = context.step(f"{earlier.inputs[0]}/flatten", flatten[1], *earlier.inputs)
    joined = replace(node, operator=reordered, inputs=(flat.output,))
    return [flat, absorb(joined, earlier, flatten[0])]
