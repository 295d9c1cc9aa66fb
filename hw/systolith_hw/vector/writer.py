"""Packs the vector unit's results, and queues them for the activation buffer."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw.buffers.activations import result_signature
from systolith_hw.buffers.bank import address_bits
from systolith_hw.config import RESULT_QUEUE_BEATS, Config
from systolith_hw.instructions import Element
from systolith_hw.isa import Vector
from systolith_hw.logic import Component, layout_of, occupancy, ones_below, staged, unreset
from systolith_hw.vector.beats import (
    advanced,
    by_element,
    cursor_at,
    cursor_layout,
    has_parts,
    has_stores,
    last_lane,
    last_part,
    part_shape,
)
from systolith_hw.vector.lanes import CLAIMS_AHEAD, results_signature
from systolith_hw.vector.reducer import Reducer

_REDUCTION = data.StructLayout({"data": 32, "final": 1})


class Writer(Component):
    """Writes a beat or a reduction a cycle, and a reduction first where it has both::

        results -+-> packing -> queue -+-> activation buffer
                 +-> reducer -> queue -+

    Each queue has room for all that can be in the lanes, which cannot stop. Beats leave in
    row-major order, and each lies within a row.

    Members
    -------
    command, start : the strobe `start` begins a command, which stays steady until `done`.
    results : from the lanes. Those that are stored are as many cycles apart as they have beats.
    bank : the writes. A refused one is tried again.
    done : a strobe, in the cycle after the command's last write.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._beat = data.StructLayout(
            {
                "address": address_bits(config),
                "count": range(config.vector_beat_bytes + 1),
                "data": 8 * config.vector_beat_bytes,
                "final": 1,
            }
        )
        super().__init__(
            command=In(layout_of(Vector)),
            start=In(1),
            results=In(results_signature(config)),
            bank=Out(result_signature(config)),
            done=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command, results, bank = self._config, self.command, self.results, self.bank
        m.submodules.reducer = reducer = Reducer(config)
        m.submodules.beats = beats = SyncFIFO(width=self._beat.size, depth=RESULT_QUEUE_BEATS)
        m.submodules.rows = rows = SyncFIFO(width=_REDUCTION.size, depth=RESULT_QUEUE_BEATS)
        self._pack(m, beats)
        claims_row = results.claims_row & command.reduce.any()
        claimed = (
            occupancy(m, "claimed_beats", beats.depth, results.claims_beat, beats.r_en),
            occupancy(m, "claimed_rows", rows.depth, claims_row, rows.r_en),
        )
        free = ~bank.valid | bank.ready
        m.d.comb += [
            reducer.command.eq(command),
            reducer.valid.eq(results.valid),
            Cat(reducer.values).eq(Cat(results.values)),
            reducer.ends.eq(results.ends),
            rows.w_en.eq(reducer.done),
            rows.w_data.eq(Cat(reducer.result, reducer.final)),
            rows.r_en.eq(free & rows.r_rdy),
            beats.r_en.eq(free & beats.r_rdy & ~rows.r_rdy),
            results.room.eq(Cat(x <= RESULT_QUEUE_BEATS - CLAIMS_AHEAD for x in claimed).all()),
            bank.bank.eq(command.bank),
        ]

        beat, row = data.View(self._beat, beats.r_data), data.View(_REDUCTION, rows.r_data)
        address = Signal.like(bank.request.address, reset_less=True)
        mask = Signal.like(bank.request.mask, reset_less=True)
        bytes_ = Signal.like(beat.data, reset_less=True)
        row_address = Signal.like(address)
        storing = Signal()
        reducing = Signal()
        running = Signal()
        m.d.comb += bank.request.eq(Cat(address, mask, bytes_))
        with m.If(free):
            m.d.sync += bank.valid.eq(0), bank.reduction.eq(rows.r_rdy)
        with m.If(rows.r_en):
            m.d.sync += [
                bank.valid.eq(1),
                address.eq(row_address),
                mask.eq((1 << Element.WORD.size) - 1),
                bytes_[:32].eq(row.data),
                row_address.eq(row_address + Element.WORD.size),
                reducing.eq(~row.final),
            ]
        with m.If(beats.r_en):
            m.d.sync += [
                bank.valid.eq(beat.count != 0),
                address.eq(beat.address),
                mask.eq(ones_below(beat.count, config.vector_beat_bytes)),
                bytes_.eq(beat.data),
                storing.eq(~beat.final),
            ]

        ending = running & ~storing & ~reducing & free
        m.d.sync += self.done.eq(ending), running.eq(self.start | (running & ~ending))
        with m.If(self.start):
            m.d.sync += [
                storing.eq(has_stores(command)),
                reducing.eq(command.reduce.any()),
                row_address.eq(command.reduce_buffer),
            ]
        return m

    def _pack(self, m: Module, queue: Any) -> None:
        """Puts a vector's beats into the queue, from the cycle after it comes. At the end of a
        row, some may have no bytes."""
        config, command, results = self._config, self.command, self.results
        width, output = config.vector_beat_bytes, command.output
        cursor = unreset(cursor_layout(config))
        address = Signal.like(cursor.address, reset_less=True)
        left = Signal(range(Element.WORD.size * config.vector_lanes + 1))
        part = Signal(part_shape(config))
        final = Signal()

        def bytes_of(elements: Value) -> Any:
            return by_element(output, lambda x: elements.shift_left(exact_log2(x.size)) if x else 0)

        whole = staged(m, "whole", bytes_of(Const(config.vector_lanes)))
        tail = staged(m, "tail", bytes_of(last_lane(config, command) + 1))
        moved = advanced(
            m, "next_address", cursor, results.ends, whole, command.row_step, command.plane_step
        )
        with m.If(self.start):
            m.d.sync += cursor.eq(cursor_at(config, command.buffer))
        count: Value = left
        is_final: Value = final
        m.d.sync += queue.w_en.eq(0)
        if has_parts(config):
            vector_ends = part == last_part(config, output)
            count, is_final = Mux(left > width, width, left), final & vector_ends
            with m.If(queue.w_en):
                m.d.sync += [
                    part.eq(Mux(vector_ends, 0, part + 1)),
                    address.eq(address + width),
                    left.eq(Mux(left > width, left - width, 0)),
                    queue.w_en.eq(~vector_ends),
                ]
        with m.If(results.valid & has_stores(command)):
            values = [staged(m, f"value_{n}", value) for n, value in enumerate(results.values)]
            m.d.sync += [
                address.eq(cursor.address),
                left.eq(Mux(results.ends.row, tail, whole)),
                queue.w_en.eq(1),
                final.eq(results.ends.command),
                cursor.eq(moved),
            ]

        def packed(kind: Element) -> Any:
            low = 16 if kind == Element.BFLOAT16 else 0
            bits = Cat(value[low : low + 8 * max(1, kind.size)] for value in values)
            parts = [bits[start : start + 8 * width] for start in range(0, len(bits), 8 * width)]
            return Array(parts)[part] if len(parts) > 1 else bits

        beat = data.View(self._beat, queue.w_data)
        m.d.comb += [
            beat.address.eq(address),
            beat.count.eq(count),
            beat.data.eq(by_element(output, packed)),
            beat.final.eq(is_final),
        ]
