"""What Verilog's expressions mean: their widths and signs, as section 5 of IEEE 1364 has them."""

from abc import ABC, abstractmethod
from functools import partial, reduce

from systolith.cosim.faster.syntax import Expression, Name, Number, Operation
from systolith.cosim.faster.words import Bits, Netlist, constant, extended

_SHIFTS = ("<<", ">>", ">>>")
_ARITHMETIC, _BITWISE = ("+", "-", "*"), ("&", "|", "^")


class Scope(ABC):
    """Evaluates expressions, given the meaning of their names."""

    netlist: Netlist

    @abstractmethod
    def read(self, name: Name) -> tuple[Bits, bool]:
        """Its value, and whether that is signed."""

    def assigned(self, expression: Expression, width: int) -> Bits:
        """What a target of this width gets."""
        own, signed = self._shape(expression)
        return self._value(expression, max(own, width), signed)[:width]

    def alone(self, expression: Expression) -> Bits:
        return self._value(expression, *self._shape(expression))

    def all_hold(self, conditions: tuple[Expression, ...]) -> Bits:
        result: Bits = (1,)
        for condition in conditions:
            result = self.netlist.mux(result, self.netlist.any(self.alone(condition)), (0,))
        return result

    def _shape(self, expression: Expression) -> tuple[int, bool]:
        match expression:
            case Number(_, width, signed):
                return width, signed
            case Name():
                bits, signed = self.read(expression)
                return len(bits), signed
        if not (operands := _sized_together(expression)):
            return len(self._by_itself(expression)), expression.operator == "$signed"
        widths, signs = zip(*map(self._shape, operands), strict=True)
        return max(widths), all(signs)

    def _value(self, expression: Expression, width: int, signed: bool) -> Bits:
        """In a context of this width and sign."""
        netlist = self.netlist
        match expression:
            case Number():
                return extended(constant(expression.value, expression.width), width, signed)
            case Name():
                return extended(self.read(expression)[0], width, signed)
        operator, operands = expression
        values = [self._value(x, width, signed) for x in _sized_together(expression)]
        if not values:
            return extended(self._by_itself(expression), width, signed)
        if operator == "?":
            return netlist.mux(self.all_hold(operands[:1]), *values)
        if operator in _ARITHMETIC:
            return netlist.arithmetic(operator, *[constant(0, width), *values][-2:])
        if operator not in _SHIFTS:
            return netlist.bitwise(operator, *values)
        amount = self.alone(operands[1])
        if operator == ">>>" and signed:
            signs = values[0][-1:] * width
            shifted = netlist.shift(">>", netlist.bitwise("^", values[0], signs), amount)
            return netlist.bitwise("^", shifted, signs)
        return netlist.shift(operator[:2], values[0], amount)

    def _by_itself(self, operation: Operation) -> Bits:
        """Of an operator whose operands take nothing from its context."""
        netlist, (operator, operands) = self.netlist, operation
        if operator in ("{", "$signed"):
            return sum(map(self.alone, reversed(operands)), ())
        if operator == "&&":
            return self.all_hold(operands)
        if len(operands) == 1:
            bits = self.alone(operands[0])
            if operator == "^":
                return reduce(partial(netlist.bitwise, "^"), ((bit,) for bit in bits))
            if operator == "&":
                return netlist.bitwise("~", netlist.differ(bits, (1,) * len(bits)))
            return netlist.any(bits) if operator == "|" else netlist.bitwise("~", netlist.any(bits))
        widths, signs = zip(*map(self._shape, operands), strict=True)
        left, right = (self._value(x, max(widths), all(signs)) for x in operands)
        if operator in (">", "<="):
            left, right = right, left
        equality = operator in ("==", "!=")
        result = netlist.differ(left, right) if equality else netlist.less(left, right, all(signs))
        return result if operator in ("!=", "<", ">") else netlist.bitwise("~", result)


def _sized_together(operation: Operation) -> tuple[Expression, ...]:
    """The operands that take the width and the sign of the operation's context."""
    operator, operands = operation
    if operator in _SHIFTS:
        return operands[:1]
    if operator == "?":
        return operands[1:]
    binary = operator in _BITWISE and len(operands) == 2
    return operands if binary or operator in (*_ARITHMETIC, "~") else ()
