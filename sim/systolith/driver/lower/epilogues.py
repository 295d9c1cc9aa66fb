"""The operators that the requantizers compute as they finish a kernel's sums."""

from dataclasses import replace

import numpy as np

from systolith.driver.lower.additions import weighted
from systolith.driver.lower.convolutions import clamp_of, requantizing
from systolith.driver.lower.kernels import Addition, Conv, MatMul, Scaling
from systolith.driver.lower.views import View
from systolith_hw.isa import ADD_LEFT_SHIFT, Output, Route, Table
from systolith_model import operators as ops
from systolith_model.graph import Operator

_SHORT_SUM = 16
"""A table for each channel halves the channels of an int4 tile. That is free for so few terms."""


def with_table(kernel: Conv, operator: ops.Lookup | ops.ChannelLookup | ops.Clamp) -> Conv:
    if isinstance(operator, ops.ChannelLookup):
        return kernel.with_epilogue(table=np.ascontiguousarray(operator.table.T[kernel.box[3]]))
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


def with_rescale(kernel: Conv, operator: ops.Rescale) -> Conv:
    bias = kernel.epilogue.bias - operator.input_zero_point
    return replace(kernel, epilogue=requantizing(operator.requantize, bias))


def can_take(kernel: Conv, operator: Operator, side: int) -> bool:
    """Whether DRAIN can also do this operator, whose input number `side` is the kernel's output."""
    epilogue = kernel.epilogue
    can_look_up = epilogue.table is None and epilogue.mode in (Output.QUANTIZE, Output.ADD)
    match operator:
        case ops.Lookup() | ops.Clamp():
            return can_look_up
        case ops.ChannelLookup():
            pays = kernel.int8 or kernel.weights[0].size <= _SHORT_SUM
            return can_look_up and pays and not isinstance(kernel, MatMul)
        case ops.Rescale():
            return epilogue.route == Route.RAW and operator.dtype == np.int8
        case ops.IntAdd(left=left, right=right, left_shift=shift):
            scalable = all(addend_scaling(addend, shift) for addend in (left, right))
            in_order = not (side and operator.subtract)
            plain = epilogue.mode == Output.QUANTIZE and operator.requantize.uniform
            return plain and scalable and in_order and epilogue.table_use != Table.OWN
    return False
