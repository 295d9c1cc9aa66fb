"""A vector instruction as a line of text, such as `r1 = round(r0 *f 0.5 +f scalar)`."""

import numpy as np

from systolith_hw.instructions import (
    Combine,
    Element,
    Finish,
    Instruction,
    LookUp,
    Multiply,
    Source,
)

_COMBINATIONS: dict[int, str] = {
    Combine.NONE: "{p}",
    Combine.ADD: "{p} +{f} {c}",
    Combine.SUBTRACT: "{p} -{f} {c}",
    Combine.SUBTRACT_FROM: "{c} -{f} {p}",
    Combine.MINIMUM: "min{f}({p}, {c})",
    Combine.MAXIMUM: "max{f}({p}, {c})",
    Combine.LESS: "{p} <{f} {c}",
    Combine.EQUAL: "{p} =={f} {c}",
    Combine.AND: "{p} & {c}",
    Combine.OR: "{p} | {c}",
    Combine.XOR: "{p} ^ {c}",
    Combine.TO_FLOAT: "float({p})",
}


def instruction_text(x: Instruction) -> str:
    """A float operation ends in `f`. The places of the vector and the scalar follow a semicolon."""
    in_float = bool(x.in_float) and Combine.NONE < x.combine <= Combine.EQUAL
    c = _operand(x, x.c, in_float and not x.look_up)
    if x.look_up:
        c = f"table[{_plus(c, x.table_offset)}]"
        c += "" if x.look_up == LookUp.WORD else f".byte{x.look_up - LookUp.BYTE_0}"
    pattern = _COMBINATIONS.get(x.combine, f"combine{x.combine}({{p}}, {{c}})")
    text = pattern.format(p=_product(x, in_float), c=c, f="f" * in_float)
    if x.finish:
        text = f"{_name(Finish, x.finish)}({text})"
    if x.clamp:
        text = f"clamp({text}, {x.minimum}, {x.maximum})"
    places = [_place(x, name) for name in ("vector", "scalar") if getattr(x, name)]
    return "; ".join([f"r{x.result} = {text}", *places])


def _product(x: Instruction, in_float: bool) -> str:
    if x.multiply == Multiply.NONE:
        return _operand(x, x.a, in_float)
    a, b = (_operand(x, source, x.multiply != Multiply.SCALE) for source in (x.a, x.b))
    if x.multiply == Multiply.SCALE:
        name = "scale_twice" if x.double_round else "scale"
        return f"{name}({_plus(a, x.offset)}, {b}, {x.shift})"
    return f"{a} {'*' if x.multiply == Multiply.FLOAT else '/'}f {b}"


def _operand(x: Instruction, source: int, in_float: bool) -> str:
    if source in (Source.FIRST, Source.SECOND):
        bits = np.uint32(x.first if source == Source.FIRST else x.second)
        return str(bits.view(np.float32 if in_float else np.int32))
    return Source(source).name.lower() if source in list(Source) else f"r{source}"


def _place(x: Instruction, operand: str) -> str:
    steps = ("row_step", "plane_step", "skip")
    given = {name: getattr(x, f"{operand}_{name}", 0) for name in steps}
    start = f"{operand} {_name(Element, getattr(x, operand))} at {x.bank}:"
    start += str(getattr(x, f"{operand}_buffer"))
    return " ".join([start, *(f"{name}={value}" for name, value in given.items() if value)])


def _plus(text: str, offset: int) -> str:
    return f"{text} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else text


def _name(kind: type[Element | Finish], value: int) -> str:
    return kind(value).name.lower() if value in list(kind) else f"{kind.__name__.lower()}{value}"
