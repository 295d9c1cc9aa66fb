"""Cuts each slot into beats, and reads their operands from the activation buffer."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw import timing
from systolith_hw.buffers.activations import read_signature
from systolith_hw.config import OPERAND_QUEUE_BEATS, Config
from systolith_hw.instructions import TABLE_ENTRIES, Element
from systolith_hw.isa import Vector
from systolith_hw.logic import Component, delayed, has_room, history, layout_of, named, unreset
from systolith_hw.vector.beats import (
    beat_layout,
    by_element,
    has_parts,
    has_stores,
    last_part,
    part_shape,
)
from systolith_hw.vector.walker import request_layout


def fetched_layout(config: Config) -> data.StructLayout:
    return data.StructLayout({"beat": beat_layout(config), "data": 8 * config.vector_beat_bytes})


class Fetcher(Component):
    """Issues a beat a cycle. A slot takes, in this order:

    - a beat for each entry of the table, if it is the first of a VECTOR with `load_table`;
    - one for the scalar, at the start of a strip and where its address has changed;
    - as many as the vector operand or the stored result needs, and at least one.

    A queue holds what was read, so that the lanes can stall while reads are on their way.

    Members
    -------
    command : steady while it has slots.
    requests : a stream of slots. The first beat is issued in the cycle after one is taken.
    bank : reads the operands. A refused read is tried again.
    beats : a stream, `timing.BANK_READ + 1` cycles after their issue at the earliest.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            command=In(layout_of(Vector)),
            requests=In(stream.Signature(request_layout(config))),
            bank=Out(read_signature(config)),
            beats=Out(stream.Signature(fetched_layout(config))),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command, bank, new = self._config, self.command, self.bank, self.requests.payload
        request = unreset(request_layout(config))
        address = Signal.like(new.vector_address, reset_less=True)
        table_address = Signal.like(address)
        entry = Signal(range(TABLE_ENTRIES))
        part = Signal(part_shape(config))
        last_load, last_store = Signal.like(part), Signal.like(part)
        active = Signal()
        stores = Signal()
        issuing = Signal()
        # What the slot has yet to read. Other units wait on `reads`, so it is a register.
        pending: Any = Signal(data.StructLayout(dict.fromkeys(("table", "scalar", "loads"), 1)))
        following = named(m, "following", pending)
        reads = Signal()
        table, scalar, loads = pending.table, pending["scalar"], pending.loads
        m.d.sync += pending.eq(following), reads.eq(following.as_value().any())

        queue = SyncFIFO(width=fetched_layout(config).size, depth=OPERAND_QUEUE_BEATS)
        m.submodules.queue = queue
        left = history(m, "departures", queue.r_en & queue.r_rdy, 1)[-1]
        room = has_room(m, "room", queue.depth, issuing, left)
        is_part = named(m, "is_part", ~table & ~scalar)
        slot_ends = is_part
        if has_parts(config):
            slot_ends = named(m, "slot_ends", is_part & (part == last_load | last_store))
        m.d.comb += [
            bank.valid.eq(room & reads),
            bank.request.address.eq(
                Mux(table, table_address, Mux(scalar, request.scalar_address, address))
            ),
            bank.request.skip.eq(Mux(is_part, request.skip, 0)),
            Cat(bank.request.segments, bank.request.groups).eq(
                by_element(request.vector, self._segments)
            ),
            issuing.eq(active & room & (bank.ready | ~reads)),
            self.requests.ready.eq(~active | (issuing & slot_ends)),
        ]

        entry_bytes = Mux(command.lane_tables, config.vector_lanes, Element.WORD.size)
        with m.If(issuing):
            with m.If(table):
                m.d.sync += [
                    entry.eq(entry + 1),
                    table_address.eq(table_address + entry_bytes),
                ]
                with m.If(entry == TABLE_ENTRIES - 1):
                    m.d.comb += following.table.eq(0)
                    m.d.sync += bank.bank.eq(request.bank)
            with m.Elif(scalar):
                m.d.comb += following["scalar"].eq(0)
            with m.Else():
                m.d.sync += active.eq(~slot_ends)
                m.d.comb += following.loads.eq(0)
                if has_parts(config):
                    m.d.comb += following.loads.eq(loads & (part != last_load))
                    m.d.sync += [
                        part.eq(part + 1),
                        address.eq(address + self._part_step(request)),
                        stores.eq(stores & (part != last_store)),
                    ]
        with m.If(self.requests.valid & self.requests.ready):
            real, has_table = ~new.padding, new.first & command.load_table
            moves = (new.slot.registers == 0) | (new.scalar_address != request.scalar_address)
            m.d.sync += [
                request.eq(new),
                address.eq(new.vector_address),
                table_address.eq(command.table_buffer),
                active.eq(1),
                bank.bank.eq(Mux(has_table, command.bank, new.bank)),
                stores.eq(new.slot.last & has_stores(command)),
            ]
            m.d.comb += [
                following.table.eq(has_table),
                following["scalar"].eq(real & new.has_scalar & moves),
                following.loads.eq(real & new.vector.any()),
            ]
            if has_parts(config):
                m.d.sync += [
                    part.eq(0),
                    last_load.eq(Mux(real, last_part(config, new.vector), 0)),
                    last_store.eq(Mux(new.slot.last, last_part(config, command.output), 0)),
                ]

        beat: Any = Signal(beat_layout(config))
        m.d.comb += [
            beat.slot.eq(request.slot),
            beat.part.eq(part),
            beat.table.eq(table),
            # An operand's own beat comes last, and replaces what the lanes took from earlier ones.
            beat["scalar"].eq(scalar),
            beat.loads.eq(loads),
            beat.stores.eq(stores & is_part),
            beat.executes.eq(slot_ends & ~request.padding),
            queue.w_data.eq(Cat(delayed(m, "arriving", beat, timing.BANK_READ), bank.data)),
            queue.w_en.eq(history(m, "issues", issuing, timing.BANK_READ)[-1]),
            self.beats.payload.eq(queue.r_data),
            self.beats.valid.eq(queue.r_rdy),
            queue.r_en.eq(self.beats.ready),
        ]
        return m

    def _segments(self, kind: Element) -> Value:
        """Each element of a column is a segment of the read."""
        config = self._config
        bits = self.bank.request.groups.shape().elem_shape
        lanes = [n // max(1, kind.size) % config.vector_lanes for n in range(config.bank_width)]
        return Cat(*(Const(n % 4, 2) for n in lanes), *(Const(n // 4, bits) for n in lanes))

    def _part_step(self, request: Any) -> Any:
        """The bytes from one beat of the vector operand to the next."""
        width = self._config.bank_width

        def step(kind: Element) -> Value:
            return request.skip.shift_left(exact_log2(width * width // max(1, kind.size))) | width

        return by_element(request.vector, step)
