"""Small pieces of logic that many units use."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import data, wiring

from systolith_hw.isa import OPCODE_BITS, Command, Field, fields_of


class Component(wiring.Component):
    """A component whose ports are declared once, as keyword arguments."""

    arguments: tuple[object, ...]
    """What it was made from. Components with equal arguments share one module in the Verilog."""

    def __new__(cls, *arguments: object, **options: object) -> Self:
        component = super().__new__(cls, src_loc_at=1)  # type: ignore[call-arg]  # Not in the stubs.
        component.arguments = arguments, options
        return component

    def __init__(self, **members: wiring.Member) -> None:
        super().__init__(members)

    if TYPE_CHECKING:

        def __getattr__(self, port: str) -> Any: ...


def named(m: Module, name: str, value: ValueLike) -> Any:
    """`value` on a wire, so that it is built once however often it is used."""
    wire = Signal.like(value, name=name)
    m.d.comb += wire.eq(value)
    return wire


def staged(m: Module, name: str, value: ValueLike) -> Any:
    """`value` a cycle later, in a register without reset. Inside `m.If`, that is its enable."""
    register = Signal.like(value, name=name, reset_less=True)
    m.d.sync += register.eq(value)
    return register


def delayed(
    m: Module,
    name: str,
    value: Any,
    cycles: int,
    *,
    reset: bool = False,
    enable: Value | None = None,
) -> Any:
    """`value` some cycles later, counting only those in which `enable` is high.

    One wide register simulates faster than many narrow ones, and costs little while it is still.
    """
    if cycles == 0:
        return value
    bits = Value.cast(value)
    line = Signal(len(bits) * cycles, name=f"{name}_line", reset_less=not reset)
    with nullcontext() if enable is None else m.If(enable):
        m.d.sync += line.eq(Cat(bits, line[: -len(bits)]))
    result = Signal.like(value, name=name)
    m.d.comb += result.eq(line[-len(bits) :])
    return result


def history(m: Module, name: str, bit: ValueLike, cycles: int) -> Value:
    """Bit n of the result is `bit` as it was n cycles ago."""
    line = Signal(cycles, name=name)
    m.d.sync += line.eq(Cat(bit, line[:-1]))
    return Cat(bit, line)


def has_room(
    m: Module, name: str, capacity: int, entering: Value, leaving: Value, *, ahead: bool = False
) -> Signal:
    """Whether fewer than `capacity` items have entered and not left, given a strobe for each.

    It is a register, where a queue's own `w_rdy` is a comparison at the head of a long path. With
    `ahead`, it is what that register will hold in the next cycle.
    """
    level = Signal(range(capacity + 1), name=f"{name}_level")
    room, coming = Signal(name=name, init=1), Signal(name=f"{name}_ahead")
    m.d.comb += coming.eq(room)
    m.d.sync += room.eq(coming)
    with m.If(entering & ~leaving):
        m.d.sync += level.eq(level + 1)
        m.d.comb += coming.eq(level != capacity - 1)
    with m.Elif(leaving & ~entering):
        m.d.sync += level.eq(level - 1)
        m.d.comb += coming.eq(1)
    return coming if ahead else room


def rotated(m: Module, name: str, value: Any, amount: Value, *, unit: int, up: bool) -> Value:
    """`value` rotated by `amount` times `unit` bits, towards its top if `up`."""
    bits = Value.cast(value)
    for stage in range(len(amount)):
        turned = bits.rotate_left((unit if up else -unit) << stage)
        bits = named(m, f"{name}_{stage}", Mux(amount[stage], turned, bits))
    return bits


def ones_below(count: Value, width: int) -> Value:
    """A mask of `width` bits in which the lowest `count` are set."""
    return ~(Const(-1, width).as_unsigned() << count)[:width]


def resized(value: Value, width: int) -> Value:
    """`value` cut to `width` bits, or extended as its signedness says."""
    fill = value[-1] if value.shape().signed else Const(0, 1)
    return Cat(value, fill.replicate(max(0, width - len(value))))[:width]


def multiples(value: Value) -> list[Value]:
    """0 to 4 times a value, without a multiplier."""
    twice = value.shift_left(1)
    return [Const(0), value, twice, twice + value, value.shift_left(2)]


def fields_layout(members: Iterable[Field]) -> data.FlexibleLayout:
    """Fields where the instruction set puts them."""
    fields: Any = {f.name: data.Field(Shape(f.bits, f.signed), f.offset) for f in members}
    return data.FlexibleLayout(max(field.offset + field.width for field in fields.values()), fields)


def layout_of(kind: type[Command]) -> data.FlexibleLayout:
    """A command's fields, and `short` from its opcode."""
    short = Field("short", OPCODE_BITS - 1, 1, False, False, "it is the shorter form")
    return fields_layout([*fields_of(kind), short])
