"""Expressions with Python's operators, in which the rules of the vector unit are written."""

from dataclasses import dataclass, replace
from typing import Union

import numpy as np

from systolith.driver.lower.vector.expressions import Constant, Expression, Operation, Stage
from systolith_hw.instructions import Combine, Element, Finish, Multiply
from systolith_model.graph import Array, Shape

SIGN = 1 << 31
INT32_RANGE = (-SIGN, SIGN - 1)
_SMALL = range(-256, 256)
"""What an instruction's offset and clamp can hold."""

Operand = Union["Value", float]


@dataclass(frozen=True)
class Value:
    """32 bits for each element, seen as a float32 or as an int32. Each operator is one operation
    of the hardware: floats round once, and integers wrap."""

    expression: Expression
    is_float: bool = False

    @property
    def shape(self) -> Shape:
        return self.expression.shape

    @property
    def bits(self) -> "Value":
        return Value(self.expression)

    @property
    def as_float(self) -> "Value":
        return Value(self.expression, True)

    @property
    def with_one_nan(self) -> "Value":
        """Arithmetic gives 0x7FC00000 for every NaN, but a negation or a load may not."""
        fields = self.expression.fields if isinstance(self.expression, Operation) else {}
        computed = fields.get("in_float") or fields.get("multiply", 0) >= Multiply.FLOAT
        return self if computed else self.maximum(self)

    @property
    def number(self) -> float | None:
        """If it is a constant."""
        if not isinstance(self.expression, Constant):
            return None
        number: float = np.uint32(self.expression.bits).view("f4" if self.is_float else "i4").item()
        return number

    def like(self, other: Operand) -> "Value":
        if isinstance(other, Value):
            return other
        with np.errstate(over="ignore"):
            bits = np.float32(other).view(np.uint32) if self.is_float else int(other) % (2 * SIGN)
        return Value(Constant((), int(bits)), self.is_float)

    def _apply(self, stage: Stage, *others: Operand, **fields: int) -> Operation:
        operands = tuple(self.like(operand).expression for operand in (self, *others))
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        return Operation(shape, stage, operands, fields)

    def _combine(self, combine: Combine, other: Operand) -> "Value":
        in_float = self.is_float and combine < Combine.AND
        operation = self._apply(Stage.COMBINE, other, combine=combine, in_float=in_float)
        if combine in (Combine.LESS, Combine.EQUAL):
            return Value(replace(operation, element=Element.UINT8))
        return Value(operation, self.is_float)

    def _is_number(self, other: Operand, number: int) -> bool:
        """Whether `other` is this constant, and does not widen the result."""
        operand = self.like(other)
        return (
            operand.number == number
            and np.broadcast_shapes(operand.shape, self.shape) == self.shape
        )

    def __add__(self, other: Operand) -> "Value":
        # In float, adding 0 changes the sign of -0.
        unchanged = not self.is_float and self._is_number(other, 0)
        return self if unchanged else self._combine(Combine.ADD, other)

    def __sub__(self, other: Operand) -> "Value":
        if not (self.is_float or isinstance(other, Value)):
            return self + -other
        return self._combine(Combine.SUBTRACT, other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Value":
        if self._is_number(other, 1):
            return self
        if not self.is_float:
            return self.scaled(other, 0)
        return Value(self._apply(Stage.MULTIPLY, other, multiply=Multiply.FLOAT), True)

    def __truediv__(self, other: Operand) -> "Value":
        divisor = self.like(other)
        fraction, exponent = np.frexp(divisor.number or 0)
        if fraction == 0.5 and abs(exponent) < 126 and not divisor.shape:
            return self * 2.0 ** (1 - int(exponent))
        return Value(self._apply(Stage.MULTIPLY, other, multiply=Multiply.DIVIDE), True)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __and__(self, other: Operand) -> "Value":
        return self._combine(Combine.AND, self.bits.like(other))

    def __or__(self, other: Operand) -> "Value":
        return self._combine(Combine.OR, self.bits.like(other))

    def __xor__(self, other: Operand) -> "Value":
        return self._combine(Combine.XOR, self.bits.like(other))

    def __rshift__(self, count: int) -> "Value":
        return (self & -(1 << count)).scaled(1, count) if count else self

    def __neg__(self) -> "Value":
        return self ^ SIGN if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        return self & SIGN - 1 if self.is_float else self.maximum(-self)

    def __lt__(self, other: Operand) -> "Value":
        return self._combine(Combine.LESS, other)

    def __gt__(self, other: Operand) -> "Value":
        return self.like(other) < self

    def equals(self, other: Operand) -> "Value":
        return self._combine(Combine.EQUAL, other)

    def minimum(self, other: Operand) -> "Value":
        return self._combine(Combine.MINIMUM, other)

    def maximum(self, other: Operand) -> "Value":
        return self._combine(Combine.MAXIMUM, other)

    def clamped(self, low: float, high: float) -> "Value":
        if not self.is_float and low in _SMALL and high in _SMALL:
            operation = self._apply(Stage.CLAMP, clamp=1, minimum=int(low), maximum=int(high))
            return Value(replace(operation, element=_element_of(low, high)))
        least, most = (-np.inf, np.inf) if self.is_float else INT32_RANGE
        result = self.maximum(low) if low > least else self
        return result.minimum(high) if high < most else result

    def scaled(
        self, multiplier: Operand, shift: int, *, offset: int = 0, double_round: bool = False
    ) -> "Value":
        """`(self + offset) * multiplier / 2**shift`, with ties rounded up."""
        if offset not in _SMALL:
            return (self + offset).scaled(multiplier, shift, double_round=double_round)
        fields = {"offset": offset, "shift": shift, "double_round": double_round}
        return Value(self._apply(Stage.MULTIPLY, multiplier, multiply=Multiply.SCALE, **fields))

    def to_float(self) -> "Value":
        return Value(self._apply(Stage.COMBINE, combine=Combine.TO_FLOAT), True)

    def to_integer(self) -> "Value":
        """The nearest, with ties to even. It saturates, and NaN gives 0."""
        return Value(self._apply(Stage.FINISH, finish=Finish.ROUND))

    def to_bfloat16(self) -> "Value":
        operation = self._apply(Stage.FINISH, finish=Finish.BFLOAT16)
        return Value(replace(operation, element=Element.BFLOAT16), True)

    def look_up(self, table: Array, offset: int = 0) -> "Value":
        """`table[self + offset]`."""
        operation = replace(self._apply(Stage.LOOK_UP, table_offset=offset), table=table)
        return Value(operation, table.dtype.kind == "f")

    def select(self, chosen: "Value", other: Operand) -> "Value":
        """`chosen` where this is 1, and `other` where it is 0."""
        rest = chosen.like(other).bits
        return Value((self * (chosen.bits - rest) + rest).expression, chosen.is_float)


def _element_of(low: float, high: float) -> Element:
    if low >= -128 and high <= 127:
        return Element.INT8
    return Element.UINT8 if low >= 0 else Element.INT16
