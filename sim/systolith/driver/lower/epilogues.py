"""The operators that the requantizers compute: fused into a kernel, or after a copy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from systolith.driver.lower.additions import weighted
from systolith.driver.lower.convolutions import Operands, clamp_of, identity, requantizing
from systolith.driver.lower.kernels import Addition, Conv, Scaling, whole
from systolith.driver.lower.views import View
from systolith_hw.isa import ADD_LEFT_SHIFT, Output
from systolith_model import operators as ops


def with_table(kernel: Conv, operator: ops.Lookup | ops.Clamp) -> Conv:
    if isinstance(operator, ops.Lookup):
        return kernel.with_epilogue(table=operator.table)
    table = np.arange(-128, 128).clip(operator.minimum, operator.maximum).astype(np.int8)
    return kernel.with_epilogue(table=table)


def with_addition(kernel: Conv, add: ops.IntAdd, operand: View, *, swapped: bool = False) -> Conv:
    """Adds `operand` to the kernel's result, which is the right-hand side if `swapped`."""
    addends = (add.right, add.left) if swapped else (add.left, add.right)
    left, right = (addend_scaling(addend, add.left_shift) for addend in addends)
    assert left and right
    total = add.requantize
    addition = Addition(
        offsets=(-addends[0].zero_point, -addends[1].zero_point),
        left=left,
        right=right,
        subtract=add.subtract,
        total=Scaling(int(total.multiplier[0]), int(total.shift[0]), bool(total.double_round)),
        clamp=clamp_of(total),
    )
    table_first = kernel.epilogue.table is not None
    return kernel.with_epilogue(
        mode=Output.ADD,
        addition=weighted(addition) or addition,
        operand=operand,
        table_first=table_first,
    )


def addend_scaling(addend: ops.Addend, left_shift: int) -> Scaling | None:
    """What gives the same bits with the hardware's own left shift, if anything does."""
    extra = ADD_LEFT_SHIFT - left_shift
    if extra < 0:
        return None
    if addend.shift <= 31:
        return Scaling(addend.multiplier, addend.shift + extra, False)
    if addend.multiplier % (1 << extra) == 0:
        return Scaling(addend.multiplier >> extra, addend.shift, True)
    return None


def rescale(operator: ops.Rescale, operands: Operands) -> Iterator[Conv]:
    source, shape = operands.view(0), operands.shape
    if source.shape == shape:
        epilogue = requantizing(operator.requantize)
        yield replace(identity(source), zero_point=operator.input_zero_point, epilogue=epilogue)
        return
    # The array cannot carry int32. It paces the drain with zeros while the drain reads the input.
    epilogue = requantizing(operator.requantize, -operator.input_zero_point)
    yield Conv(
        source=source.taken(3, 0, 1, 1),
        box=whole(shape),
        weights=np.zeros((shape[3], 1, 1, 1), np.int8),
        epilogue=replace(epilogue, mode=Output.RESCALE, operand=source),
    )


def add(operator: ops.IntAdd, operands: Operands) -> Iterator[Conv]:
    left, right = (operands.view(side).broadcast(operands.shape) for side in range(2))
    yield with_addition(identity(left), operator, right)


def look_up(operator: ops.Lookup | ops.Clamp, operands: Operands) -> Iterator[Conv]:
    yield with_table(identity(operands.view(0)), operator)
