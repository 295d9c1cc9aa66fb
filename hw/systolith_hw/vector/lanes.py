"""Takes beats through the lanes, and gives each stage its part of the instruction."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out, connect

from systolith_hw import timing
from systolith_hw.config import Config
from systolith_hw.drain.scale import loan_signature
from systolith_hw.instructions import VECTOR_REGISTERS, Element, Multiply, Source
from systolith_hw.logic import Component, delayed, named, resized, staged
from systolith_hw.vector.beats import ENDS, beat_layout, by_element, has_parts
from systolith_hw.vector.fetch import fetched_layout
from systolith_hw.vector.lane import CONTROLS, Lane
from systolith_hw.vector.program import OPERATION, reader_signature

CLAIMS_AHEAD = 3
"""The cycles from a level of the results' queues until the last claim that it allowed."""


def results_signature(config: Config) -> wiring.Signature:
    """The last instruction's results, which nothing refuses. So their room is claimed ahead.

    valid, values, ends : a strobe and its vector.
    claims_beat, claims_row : strobes, for a beat that will be stored and a row that will end.
    room : a level; there is room for `CLAIMS_AHEAD` more of each than had been claimed by the
        cycle before.
    """
    return wiring.Signature(
        {
            "valid": Out(1),
            "values": Out(32).array(config.vector_lanes),
            "ends": Out(ENDS),
            **dict.fromkeys(("claims_beat", "claims_row"), Out(1)),
            "room": In(1),
        }
    )


class Lanes(Component):
    """A beat a cycle. The lanes' front stalls while the beat at its end waits for the scalers,
    while the results lack room, and for `timing.DIVIDE_STEPS` cycles while that beat divides.

    There is no interlock: a result is read `timing.VECTOR_STRIP` beats later at the earliest.

    Members
    -------
    lane_tables : that field of the command.
    beats : a stream.
    operations : reads each beat's instruction.
    loan : the scalers.
    results : `timing.VECTOR_RESULT + 2` cycles after a beat is taken, if nothing stalls.
    working : a strobe, a cycle after each beat and each step of a division.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            lane_tables=In(1),
            beats=In(stream.Signature(fetched_layout(config))),
            operations=Out(reader_signature(OPERATION)),
            loan=Out(loan_signature(config)),
            results=Out(results_signature(config)),
            working=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, loan, offered = self._config, self.loan, self.beats.payload
        controls: Any = CONTROLS.create(path=("controls",))
        advance, fields = controls.advance, self.operations.fields

        # The front begins with a stage in which a beat waits for its instruction. An empty stage
        # holds a beat without flags, as padding does.
        stages = range(timing.VECTOR_OPERANDS + 1)
        present = Signal(1 + len(stages))
        waiting: Any = Signal(beat_layout(config))
        beats: list[Any] = [Signal(beat_layout(config), name=f"beat_{n}") for n in stages]
        with m.If(advance):
            m.d.sync += present.eq(Cat(self.beats.valid, present))
            m.d.sync += waiting.eq(Mux(self.beats.valid, offered.beat, 0)), beats[0].eq(waiting)
            bytes_ = staged(m, "bytes", staged(m, "waiting_bytes", offered.data))
            operations = [staged(m, "operation_0", fields)]
            for stage in stages[1:]:
                m.d.sync += beats[stage].eq(beats[stage - 1])
                operations.append(staged(m, f"operation_{stage}", operations[-1]))
            for name, address in zip("abc", controls.addresses, strict=True):
                m.d.sync += address.eq(waiting.slot.registers + fields[name][:3])
        m.d.sync += self.working.eq(present[-1] & (advance | controls.dividing))
        m.d.comb += [
            self.beats.ready.eq(advance),
            self.operations.index.eq(offered.beat.slot.instruction),
            self.operations.enable.eq(advance),
            controls.multiply.eq(operations[2].multiply),
        ]
        elements = self._unpack(m, controls, beats[0], operations, bytes_)
        self._stall(m, controls, beats, operations)
        self._follow(m, controls, beats[-1], operations[-1])

        operation = operations[-1]
        scales = operation.multiply == Multiply.SCALE
        for index, element in enumerate(elements):
            m.submodules[f"lane_{index}"] = lane = Lane()
            connect(m, controls, lane.controls)
            operands = loan.operands[index]
            m.d.comb += [
                lane.element.eq(element),
                lane.table_entry.eq(
                    Mux(self.lane_tables, bytes_.word_select(index, 8), bytes_[:32])
                ),
                loan.values[index].eq(lane.left),
                operands.bias.eq(Mux(scales, operation.offset, 0)),
                operands.multiplier.eq(lane.right),
                operands.shift.eq(operation.shift),
                operands.double_round.eq(operation.double_round & scales),
                lane.raw.eq(loan.products[index]),
                lane.scaled.eq(loan.scaled[index]),
                self.results.values[index].eq(lane.result),
            ]
        return m

    def _unpack(
        self, m: Module, controls: Any, beat: Any, operations: list[Any], bytes_: Value
    ) -> list[Value]:
        """Sends a beat's bytes where they belong, and names the operands. Returns the vector."""
        config, (operation, later, *_) = self._config, operations

        def element_of(kind: Element, lane: int) -> Value:
            bits = bytes_.word_select(
                lane * kind.size % config.vector_beat_bytes // kind.size, 8 * kind.size
            )
            if kind == Element.BFLOAT16:
                return bits.shift_left(16)
            return resized(bits if kind == Element.UINT8 else bits.as_signed(), 32)

        def unpacked(element: Value, lane: int) -> Any:
            return by_element(element, lambda kind: element_of(kind or Element.WORD, lane))

        def part_with(lane: int) -> Any:
            return by_element(
                operation.vector, lambda kind: lane * kind.size // config.vector_beat_bytes
            )

        elements = []
        for lane in range(config.vector_lanes):
            arrives = controls.advance & beat.loads
            with m.If(arrives & (beat.part == part_with(lane)) if has_parts(config) else arrives):
                elements.append(staged(m, f"element_{lane}", unpacked(operation.vector, lane)))
        with m.If(controls.advance & beat["scalar"]):
            scalar = staged(m, "scalar", unpacked(operation["scalar"], 0))

        m.d.comb += controls.table_writing.eq(beat.table)
        with m.If(controls.advance & beat.table):
            m.d.sync += controls.table_index.eq(controls.table_index + 1)

        for name, source in zip("abc", controls.sources, strict=True):
            constant = Mux(later[name] == Source.FIRST, later.first, later.second)
            m.d.comb += [
                source.is_register.eq(later[name] < VECTOR_REGISTERS),
                source.is_vector.eq(later[name] == Source.VECTOR),
                source.common.eq(Mux(later[name] == Source.SCALAR, scalar, constant)),
            ]
        return elements

    def _stall(self, m: Module, controls: Any, beats: list[Any], operations: list[Any]) -> None:
        """Holds the front until its last beat can go on. What that needs is known a stage ahead."""
        results, beat, multiply = self.results, beats[-2], operations[-2].multiply
        borrows = Signal()
        ends_row = Signal()
        halted = Signal()
        steps = Signal(range(timing.DIVIDE_STEPS))
        with m.If(controls.advance):
            m.d.sync += [
                borrows.eq(
                    beat.executes & multiply.matches(int(Multiply.SCALE), int(Multiply.FLOAT))
                ),
                ends_row.eq(beat.executes & beat.slot.last & beat.slot.ends.row),
                steps.eq(timing.DIVIDE_STEPS - 1),
            ]
        with m.Elif(controls.dividing):
            m.d.sync += steps.eq(steps - 1)
        divides = beat.executes & (multiply == Multiply.DIVIDE)
        divides = named(
            m, "divides", Mux(controls.advance, divides, controls.dividing & steps.any())
        )
        m.d.sync += [
            controls.dividing.eq(divides),
            halted.eq(divides | ~results.room),
            results.claims_beat.eq(controls.advance & beats[-1].stores),
            results.claims_row.eq(controls.advance & ends_row),
        ]
        m.d.comb += controls.advance.eq(~halted & (self.loan.ready | ~borrows))

    def _follow(self, m: Module, controls: Any, beat: Any, operation: Any) -> None:
        """Delays each field from the end of the front until the stage that uses it."""
        combined = timing.VECTOR_PRODUCT + timing.VECTOR_COMBINE
        finished = combined + timing.VECTOR_FINISH
        executes = named(m, "executes", beat.executes & controls.advance)
        fields = {
            "table_offset": (operation.table_offset, timing.VECTOR_PRODUCT - 2),
            "look_up": (operation.look_up, timing.VECTOR_PRODUCT - 1),
            "combine": (operation.combine, timing.VECTOR_PRODUCT),
            "in_float": (operation.in_float, timing.VECTOR_PRODUCT),
            "finish": (operation.finish, combined),
            "limits": (Cat(operation.clamp, operation.minimum, operation.maximum), finished - 1),
            "result_address": ((beat.slot.registers + operation.result)[:-1], finished),
        }
        for name, (value, cycles) in fields.items():
            m.d.comb += getattr(controls, name).eq(delayed(m, name, value, cycles))
        yields = executes & beat.slot.last
        m.d.comb += [
            controls.writing.eq(delayed(m, "writing", executes, finished, reset=True)),
            self.results.valid.eq(delayed(m, "yields", yields, finished, reset=True)),
            self.results.ends.eq(delayed(m, "ends", beat.slot.ends, finished)),
        ]
