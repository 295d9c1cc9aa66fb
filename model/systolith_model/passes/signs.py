"""Rules that turn uint8 into int8, with the zero points moved by 128."""

from collections.abc import Sequence
from dataclasses import replace

from systolith_model import operators as ops
from systolith_model.graph import Node, Operator, Quantization
from systolith_model.operators.checks import INT8, UINT8
from systolith_model.passes.rewriting import Context, absorb

_MOVES = (ops.Reshape, ops.Transpose, ops.Concat, ops.Slice, ops.ResizeNearest)


def _lowered(quantization: Quantization | None) -> Quantization | None:
    return quantization and Quantization(quantization.scale, quantization.zero_point - 128)


def sign_operands(context: Context, node: Node) -> list[Node] | None:
    """Gives int8 operands to what the accelerator computes."""
    operator = node.operator
    if isinstance(operator, ops.IntLayer | ops.Rescale):
        fields = ["input_zero_point"]
    elif isinstance(operator, ops.IntMatMul):
        fields = ["a_zero_point", "b_zero_point"]
    elif isinstance(operator, ops.Dequantize) and context.source(node.inputs[0], ops.Recenter):
        fields = ["zero_point"]
    else:
        return None
    steps, inputs = [], list(node.inputs)
    for position, (name, field) in enumerate(zip(node.inputs, fields, strict=True)):
        if context.tensor(name).dtype == UINT8:
            quantization = _lowered(context.tensor(name).quantization)
            steps.append(
                context.step(f"{name}:int8", ops.Recenter(), name, quantization=quantization)
            )
            inputs[position] = steps[-1].output
            operator = replace(operator, **{field: getattr(operator, field) - 128})  # type: ignore[type-var]
    return [*steps, replace(node, operator=operator, inputs=tuple(inputs))] if steps else None


def move_as_int8(context: Context, node: Node) -> list[Node] | None:
    """Moves values before they become uint8, so that the next conversion can cancel this one."""
    operator: Operator = node.operator
    output = context.tensor(node.output)
    found = [context.source(name, ops.Recenter) for name in node.inputs]
    if output.dtype != UINT8 or not all(found):
        return None
    if isinstance(operator, ops.Pad):
        operator = replace(operator, value=operator.value - 128)
    elif isinstance(operator, ops.Clamp):
        operator = ops.Clamp(operator.minimum - 128, operator.maximum - 128)
    elif not isinstance(operator, _MOVES):
        return None
    return _as_int8(context, node, operator, [pair[0].inputs[0] for pair in found if pair])


def pool_as_int8(context: Context, node: Node) -> list[Node] | None:
    """The array takes maxima of int8 alone."""
    source = context.tensor(node.inputs[0])
    if not isinstance(node.operator, ops.MaxPool) or source.dtype != UINT8:
        return None
    quantization = _lowered(source.quantization)
    signed = context.step(
        f"{node.inputs[0]}:int8", ops.Recenter(), *node.inputs, quantization=quantization
    )
    return _as_int8(context, node, node.operator, [signed.output], signed)


def _as_int8(
    context: Context, node: Node, operator: Operator, inputs: Sequence[str], *before: Node
) -> list[Node]:
    quantization = _lowered(context.tensor(node.output).quantization)
    moved = context.step(f"{node.output}:int8", operator, *inputs, quantization=quantization)
    back = context.step(f"{node.name}:uint8", ops.Recenter(), moved.output)
    return [
        *before,
        replace(node, operator=operator, inputs=moved.inputs, output=moved.output),
        replace(back, output=node.output),
    ]


def cancel_recentering(context: Context, node: Node) -> list[Node] | None:
    if not isinstance(node.operator, ops.Recenter):
        return None
    output = context.tensor(node.output)
    if earlier := context.source(node.inputs[0], ops.Recenter):
        return [replace(node, operator=ops.Reshape(output.shape), inputs=earlier[0].inputs)]
    if output.dtype == INT8 and (found := context.source(node.inputs[0], ops.Quantize, sole=True)):
        first, quantize = found
        signed = replace(quantize, zero_point=quantize.zero_point - 128, dtype=INT8)
        return [absorb(replace(first, operator=signed, output=node.output), node)]
    return None
