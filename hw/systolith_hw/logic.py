"""Small pieces of logic that many units use."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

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


class SkidBuffer(Component):
    """Passes a stream on without delay, but `entering.ready` is a register.

    That cuts a long path of backpressure. It holds the one item that was on its way.
    """

    def __init__(self, shape: ShapeLike) -> None:
        super().__init__(entering=In(stream.Signature(shape)), leaving=Out(stream.Signature(shape)))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        entering, leaving = self.entering, self.leaving
        full = Signal()
        with m.If(~full):
            held = staged(m, "held", entering.payload)
        m.d.sync += full.eq(leaving.valid & ~leaving.ready)
        m.d.comb += [
            entering.ready.eq(~full),
            leaving.valid.eq(full | entering.valid),
            leaving.payload.eq(Mux(full, held, entering.payload)),
        ]
        return m


def named(m: Module, name: str, value: ValueLike) -> Any:
    """`value` on a wire, so that it is built once however often it is used.

    Inside `m.If` the wire would be 0 unless the condition holds, which lengthens its path.
    """
    wire = Signal.like(value, name=name)
    m.d.comb += wire.eq(value)
    return wire


def unreset(shape: ShapeLike) -> Any:
    """A register that is written before it is used. A reset would cost an FPGA wires and room."""
    return Signal(shape, reset_less=True, src_loc_at=1)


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

    One wide register simulates faster than many narrow ones.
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


def has_room(m: Module, name: str, capacity: int, entering: Value, leaving: Value) -> Signal:
    """Whether fewer than `capacity` items have entered and not left, given a strobe for each.

    It is a register, where a queue's own `w_rdy` is a comparison at the head of a long path.
    """
    level = occupancy(m, f"{name}_level", capacity, entering, leaving)
    room = Signal(name=name, init=1)
    with m.If(entering != leaving):
        m.d.sync += room.eq(leaving | (level != capacity - 1))
    return room


def occupancy(m: Module, name: str, capacity: int, entering: Value, leaving: Value) -> Signal:
    """The items that had entered and not left by the cycle before, given a strobe for each."""
    level = Signal(range(capacity + 1), name=name)
    with m.If(entering != leaving):
        m.d.sync += level.eq(Mux(entering, level + 1, level - 1))
    return level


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
