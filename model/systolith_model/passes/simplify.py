"""Rules that remove work from a graph of any type."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from systolith_model.errors import blame
from systolith_model.graph import Graph, Node, Operator, Shape
from systolith_model.operators import Concat, Gather, Pad, Reshape, ResizeNearest, Slice, Transpose
from systolith_model.passes.axes import BROADCASTING, permuted
from systolith_model.passes.channels import moved_elements
from systolith_model.passes.duplicates import share_duplicates
from systolith_model.passes.movement import movements
from systolith_model.passes.rewriting import Context, Rule, absorb, apply_rules


def fold_constants(context: Context, node: Node) -> list[Node] | None:
    """Layers stay, even on constant inputs: they are what the user came to measure."""
    tensors = [context.tensor(name) for name in node.inputs]
    known = [context.constants.get(name, context.tensor(name).data) for name in node.inputs]
    data = [value for value in known if value is not None]
    types = [tensor.type for tensor in tensors]
    if len(data) < len(tensors) or node.operator.macs(context.tensor(node.output).type, *types):
        return None
    with blame(node=node.name), np.errstate(all="ignore"):
        context.constants[node.output] = np.asarray(node.operator.execute(*data))
    return []


def merge_transposes(context: Context, node: Node) -> list[Node] | None:
    """Also with reshapes between them."""
    if not isinstance(node.operator, Transpose):
        return None
    name, moves = node.inputs[0], list[Operator]([node.operator])
    while reshape := context.source(name, Reshape):
        name = reshape[0].inputs[0]
        moves.insert(0, reshape[1])
    if not (found := context.source(name, Transpose)):
        return None
    (source,), first = found[0].inputs, found[1]
    if len(moves) == 1:
        merged = Transpose(permuted(first.permutation, node.operator.permutation))
        return [replace(node, operator=merged, inputs=(source,))]
    movement, *more = movements(context.tensor(source).shape, [first, *moves])
    if more:
        return None
    *nodes, last = context.moved(source, movement.operators(context.tensor(node.output).shape))
    return [*nodes, replace(node, operator=last.operator, inputs=last.inputs)]


def slice_before_reversing(context: Context, node: Node) -> list[Node] | None:
    """So the steps of a recurrence that runs backwards need no reversed copy of their input."""
    second, found = node.operator, context.source(node.inputs[0], Slice)
    if not (isinstance(second, Slice) and found and min(found[1].step, default=1) < 0):
        return None
    earlier, first = found
    bounds = []
    for axis, size in enumerate(context.tensor(node.output).shape):
        begin = first.begin[axis] + first.step[axis] * second.begin[axis]
        step = first.step[axis] * second.step[axis] if size > 1 else 1
        bounds.append((begin, begin + step * (size - 1) + (1 if step > 0 else -1), step))
    return [replace(node, operator=Slice(*zip(*bounds, strict=True)), inputs=earlier.inputs)]


def slice_of_concat(context: Context, node: Node) -> list[Node] | None:
    """A slice within one part reads that part, as where only a recurrence's last step is used."""
    cut, found = node.operator, context.source(node.inputs[0], Concat)
    if not isinstance(cut, Slice) or not found or min(cut.step) < 0:
        return None
    axis, start = found[1].axis % len(cut.begin), 0
    for name in found[0].inputs:
        part = context.tensor(name)
        if start <= cut.begin[axis] and cut.end[axis] <= start + part.shape[axis]:
            if part.quantization != context.tensor(node.output).quantization:
                return None
            begin, end = (
                tuple(at - start * (index == axis) for index, at in enumerate(bounds))
                for bounds in (cut.begin, cut.end)
            )
            return [replace(node, operator=Slice(begin, end, cut.step), inputs=(name,))]
        start += part.shape[axis]
    return None


def moves_to_reshapes(context: Context, node: Node) -> list[Node] | None:
    """For an operator that leaves every element where it is in memory."""
    operator, shape = node.operator, context.tensor(node.output).shape
    if isinstance(operator, Transpose):
        order = [axis for axis, size in zip(operator.permutation, shape, strict=True) if size > 1]
        in_place = order == sorted(order)
    else:
        in_place = (
            isinstance(operator, Concat | Pad | Slice)
            and context.tensor(node.inputs[0]).shape == shape
            and not (isinstance(operator, Slice) and min(operator.step, default=1) < 0)
        )
    return [replace(node, operator=Reshape(shape))] if in_place else None


def repeats_to_resize(context: Context, node: Node) -> list[Node] | None:
    """Reshapes and gathers that only repeat an image's rows and columns, as Keras upsamples."""
    output, chain = context.tensor(node.output), list[Node]()
    if len(output.shape) != 4:
        return None
    step: Node | None = node
    while step and isinstance(step.operator, Reshape | Gather | ResizeNearest):
        if any(context.tensor(name).data is None for name in step.inputs[1:]):
            break
        chain.insert(0, step)
        step = context.producer(step.inputs[0])
    while any(isinstance(step.operator, Gather) for step in chain):
        source = context.tensor(chain[0].inputs[0])
        if source.quantization == output.quantization and (
            resize := _repetition(context, chain, source.shape, output.shape)
        ):
            return [absorb(replace(node, operator=resize, inputs=chain[0].inputs[:1]), *chain[:-1])]
        del chain[0]
    return None


def _repetition(
    context: Context, chain: list[Node], before: Shape, after: Shape
) -> ResizeNearest | None:
    """The resize by whole factors that sends every element where the chain does, if one does."""
    if len(before) != 4 or before[::3] != after[::3] or 0 in before:
        return None
    sizes = list(zip(before[1:3], after[1:3], strict=True))
    if any(new % size for size, new in sizes):
        return None
    resize = ResizeNearest(*(tuple(n * size // new for n in range(new)) for size, new in sizes))
    places = np.arange(prod(before), dtype=np.uint32).reshape(before)
    same = np.array_equal(moved_elements(context, chain), resize.execute(places))
    return resize if same else None


def skip_reshapes(context: Context, node: Node) -> list[Node] | None:
    """Reads past a run of reshapes that ends in the shape it began with, or in another reshape."""
    inputs = []
    for name in node.inputs:
        wanted, best = context.tensor(name), name
        while found := context.source(name, Reshape):
            name = found[0].inputs[0]
            earlier = context.tensor(name)
            if earlier.quantization != wanted.quantization:
                break
            if earlier.shape == wanted.shape or isinstance(node.operator, Reshape):
                best = name
        inputs.append(best)
    return None if tuple(inputs) == node.inputs else [replace(node, inputs=tuple(inputs))]


def name_outputs(context: Context, node: Node) -> list[Node] | None:
    """A reshape that only gives an output of the graph its name leaves that to the node before."""
    if not isinstance(node.operator, Reshape) or node.output not in context.graph.outputs:
        return None
    source, output = context.tensor(node.inputs[0]), context.tensor(node.output)
    earlier = context.producer(node.inputs[0], sole=True)
    if not earlier or (source.shape, source.quantization) != (output.shape, output.quantization):
        return None
    return [absorb(replace(earlier, output=node.output), node)]


def skip_leading_axes(context: Context, node: Node) -> list[Node] | None:
    """Reads past a reshape that only adds the leading axes which broadcasting adds anyway."""
    if not isinstance(node.operator, BROADCASTING):
        return None
    inputs = list(node.inputs)
    for position, name in enumerate(node.inputs):
        if found := context.source(name, Reshape):
            tensor, source = context.tensor(name), context.tensor(found[0].inputs[0])
            added = len(tensor.shape) - len(source.shape)
            others = inputs[:position] + inputs[position + 1 :]
            if (
                tensor.shape == (1,) * added + source.shape
                and tensor.quantization == source.quantization
                and any(len(context.tensor(x).shape) >= len(tensor.shape) for x in others)
            ):
                inputs[position] = found[0].inputs[0]
    return None if tuple(inputs) == node.inputs else [replace(node, inputs=tuple(inputs))]


_RULES: tuple[Rule, ...] = (
    fold_constants,
    merge_transposes,
    slice_of_concat,
    moves_to_reshapes,
    repeats_to_resize,
    skip_reshapes,
    name_outputs,
)


def simplify(graph: Graph, rules: Sequence[Rule], taken: Collection[str]) -> Graph:
    """Applies the rules that suit every graph, and `rules`, until there is nothing left to do."""
    while True:
        graph = apply_rules(graph, (*_RULES, *rules), taken)
        if (shared := share_duplicates(graph)) is graph:
            return graph
        graph = shared
