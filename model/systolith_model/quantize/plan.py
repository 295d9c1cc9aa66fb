"""Decides which nodes of a float graph become integer operators, and which of them fuse."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from systolith_model import operators as ops
from systolith_model.graph import Array, Graph, Node, Shape
from systolith_model.operators.checks import FLOAT32
from systolith_model.passes.float_folding import IMAGE_MEAN, FloatLayer

UNBOUNDED = (-math.inf, math.inf)

_SUMS = (ops.Elementwise("add"), ops.Elementwise("sub"))
_CLAMPING = (*_SUMS, ops.Elementwise("mul"))
_LONGEST_MEAN = 2**31 // 255
"""How many int8 values, less their zero point, an int32 can always sum."""
_LARGEST_CONSTANT = 1000
"""A larger one is a mask, which would leave no steps for the other values."""


class Role(Enum):
    FLOAT = auto()
    """Stays as it is."""
    LAYER = auto()
    """Has weights."""
    ARITHMETIC = auto()
    """Of two operands that broadcast, each with its own scale. One may be a constant."""
    MEAN = auto()
    """Or a sum."""
    CURVE = auto()
    """A function of one value, which becomes a lookup table."""
    MOVE = auto()
    """Its inputs and its output share one scale and zero point."""


@dataclass(frozen=True, eq=False)
class Step:
    """One node of the integer graph, still in float."""

    node: Node
    role: Role
    final: bool
    """Whether no layer follows."""
    bounds: tuple[float, float] = UNBOUNDED
    """The clamp that it absorbed."""
    curve: tuple[Node, ...] = ()
    """For a CURVE, the float nodes that lead from the step's input to its output."""
    image: Shape | None = None
    """The shape in which its operator, being one for images, must see its input."""


def plan(graph: Graph, kept: Collection[Node] = ()) -> list[Step]:
    """Integer steps start at a layer or just before one, and go on for as long as they can.

    The `kept` nodes stay in float.
    """
    before_layer: set[str] = set()
    for node in reversed(graph.nodes):
        if (
            isinstance(node.operator, FloatLayer) and node not in kept
        ) or node.output in before_layer:
            before_layer.update(node.inputs)
    readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
    wide = _wide_tensors(graph)
    steps: dict[str, Step] = {}
    for node in graph.nodes:
        sources = [steps[name] for name in node.inputs if name in steps]
        integers = sum(source.role != Role.FLOAT for source in sources)
        final = node.output not in before_layer
        bounds = _clamp(node)
        if node in kept or (node.output in wide and node.operator in _SUMS and integers < 2):
            steps[node.output] = Step(node, Role.FLOAT, final)
        elif bounds and sources and readers[node.inputs[0]] == 1 and _takes_clamp(sources[0]):
            first = steps.pop(node.inputs[0])
            fused = (*first.node.fused, node.name, *node.fused)
            joined = replace(first.node, output=node.output, fused=fused)
            steps[node.output] = replace(first, node=joined, bounds=bounds)
        elif integers and (curve := _curve(graph, node, steps, final)):
            steps[node.output] = curve
        else:
            step = Step(node, _role(graph, node, integers > 0, final), final)
            variables = sum(graph.tensors[name].data is None for name in node.inputs)
            if integers and isinstance(node.operator, ops.Affine):
                step = _as_depthwise(graph, step, final or node.output in wide)
            elif step.role == Role.FLOAT and 0 < integers == variables:
                step = step if final or node.output in wide else _between_layers(graph, step)
            steps[node.output] = step
    return _in_order(graph, steps)


def _wide_tensors(graph: Graph) -> set[str]:
    """Those whose range is too wide for int8: masked scores, a residual stream, a variance."""
    wide = {n.inputs[0] for n in graph.nodes if isinstance(n.operator, ops.Normalize | ops.Softmax)}
    reduced = {node.inputs[0] for node in graph.nodes if isinstance(node.operator, ops.Reduce)}
    squares = {n.output for n in graph.nodes if n.operator == ops.Elementwise("squared_difference")}
    return wide | (squares & reduced)


def _in_order(graph: Graph, steps: dict[str, Step]) -> list[Step]:
    """The steps that are needed, with each curve just after its input, so that the two can fuse."""
    live = set(graph.outputs)
    for step in reversed(steps.values()):
        if step.node.output in live:
            live.update(step.node.inputs)
    places = {name: place for place, name in enumerate(steps)}
    for name, step in steps.items():
        if step.curve:
            places[name] = places[step.node.inputs[0]]
    return [steps[name] for name in sorted(steps, key=places.__getitem__) if name in live]


def pools_of(graph: Graph, name: str) -> list[Node]:
    """The max pools that read a tensor, if nothing else does."""
    readers = [node for node in graph.nodes if name in node.inputs]
    pooled = all(isinstance(node.operator, ops.MaxPool) for node in readers)
    return readers if pooled and name not in graph.outputs else []


def evaluate_curve(graph: Graph, step: Step, points: Array) -> Array:
    """A CURVE's float result for each of a vector of inputs."""
    values = {step.node.inputs[0]: points.astype(FLOAT32)}
    for node in step.curve:
        operator = node.operator
        if isinstance(operator, ops.Affine):
            operator = ops.Affine(operator.scale[:1], operator.offset[:1])
        operands = (values.get(name, graph.tensors[name].data) for name in node.inputs)
        with np.errstate(all="ignore"):
            values[node.output] = operator.execute(*(np.ravel(np.asarray(x)) for x in operands))
    return values[step.node.output]


def _role(graph: Graph, node: Node, follows_integer: bool, final: bool) -> Role:
    if isinstance(node.operator, FloatLayer):
        return Role.LAYER
    operator, inputs = node.operator, [graph.tensors[name] for name in node.inputs]
    if any(tensor.dtype != FLOAT32 or tensor.data is not None for tensor in inputs):
        return Role.FLOAT
    if follows_integer or not final:
        if operator == IMAGE_MEAN and len(inputs[0].shape) == 4:
            return Role.MEAN if math.prod(inputs[0].shape[1:3]) < _LONGEST_MEAN else Role.FLOAT
        if isinstance(operator, ops.MaxPool | ops.AveragePool | ops.ResizeNearest | ops.Interleave):
            return Role.MOVE
    if not follows_integer:
        return Role.FLOAT
    if operator in _SUMS:
        return Role.ARITHMETIC
    if isinstance(operator, ops.Pad):
        # After the last layer, a pad's value may be a mask, far from all the other values.
        harmless = operator.value == 0 or (operator.value < 0 and pools_of(graph, node.output))
        moves = bool(harmless) or (math.isfinite(operator.value) and not final)
    elif isinstance(operator, ops.Concat | ops.Transpose):
        # After the last layer, a concatenation joins unlike things, such as boxes and scores.
        moves = not final
    else:
        moves = isinstance(operator, ops.Reshape | ops.Slice)
    return Role.MOVE if moves else Role.FLOAT


def _between_layers(graph: Graph, step: Step) -> Step:
    """Makes a float step an integer one if it can, given that its result is quantized anyway."""
    node = step.node
    operands = node.inputs[:1] if isinstance(node.operator, ops.Gather) else node.inputs
    for tensor in (graph.tensors[name] for name in operands):
        peak = 0 if tensor.data is None else np.abs(tensor.data).max()
        if tensor.dtype != FLOAT32 or peak > _LARGEST_CONSTANT:
            return step
    match node.operator:
        case ops.Elementwise("add" | "sub" | "mul" | "prelu" | "squared_difference"):
            return replace(step, role=Role.ARITHMETIC)
        case ops.Elementwise("max" | "min") | ops.Reduce("max" | "min"):
            return replace(step, role=Role.MOVE)
        case ops.Concat() | ops.Gather() | ops.ResizeBilinear():
            return replace(step, role=Role.MOVE)
        case ops.Reduce("mean" | "sum", axes) if axes:
            shape = graph.tensors[node.inputs[0]].shape
            first, *_, last = sorted(2 * [axis % len(shape) for axis in axes])
            count = math.prod(shape[axis] for axis in axes)
            if count == math.prod(shape[first : last + 1]) < _LONGEST_MEAN:
                image = math.prod(shape[:first]), count, 1, math.prod(shape[last + 1 :])
                return replace(step, role=Role.MEAN, image=image)
    return step


def _clamp(node: Node) -> tuple[float, float] | None:
    if isinstance(node.operator, ops.Clamp):
        return node.operator.minimum, node.operator.maximum
    if isinstance(node.operator, ops.Activation):
        return {"relu": (0, math.inf), "relu6": (0, 6)}.get(node.operator.function)
    return None


def _takes_clamp(step: Step) -> bool:
    adds_up = step.role == Role.ARITHMETIC and step.node.operator in _CLAMPING
    return (adds_up or step.role == Role.LAYER) and step.bounds == UNBOUNDED


def _curve(graph: Graph, node: Node, steps: dict[str, Step], final: bool) -> Step | None:
    """The node as a function of one tensor, looking back through earlier curves."""
    operator, output = node.operator, graph.tensors[node.output]
    if isinstance(operator, ops.Affine):
        if np.ptp(operator.scale) or np.ptp(operator.offset):
            return None
    elif (
        not isinstance(operator, ops.Activation | ops.Clamp | ops.Elementwise)
        or output.dtype != FLOAT32
    ):
        return None
    roots: set[str] = set()
    nodes: list[Node] = []
    for name in node.inputs:
        if (data := graph.tensors[name].data) is not None and data.size == 1:
            continue
        step = steps.get(name)
        roots.add(step.node.inputs[0] if step and step.curve else name)
        nodes += step.curve if step else ()
    root = roots.pop()
    if roots or graph.tensors[root].shape != output.shape:
        return None
    earlier = tuple(dict.fromkeys(nodes))
    fused = (*(name for part in earlier for name in (part.name, *part.fused)), *node.fused)
    joined = replace(node, inputs=(root,), fused=fused)
    return Step(joined, Role.CURVE, final, curve=(*earlier, node))


def _as_depthwise(graph: Graph, step: Step, only_images: bool) -> Step:
    """A batch normalization that no layer could absorb is a 1x1 depthwise convolution."""
    affine, shape = step.node.operator, graph.tensors[step.node.output].shape
    assert isinstance(affine, ops.Affine)
    if only_images and len(shape) != 4:
        return step
    layer = ops.Conv2d(affine.scale.reshape(-1, 1, 1, 1), affine.offset, groups=len(affine.scale))
    image = None if len(shape) == 4 else (1, 1, math.prod(shape[:-1]), shape[-1])
    node = replace(step.node, operator=layer, file_macs=0)
    return replace(step, node=node, role=Role.LAYER, image=image)
