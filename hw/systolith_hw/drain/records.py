"""Walks a DRAIN's column tiles, and fetches their parameter records and the lookup table."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw import timing
from systolith_hw.buffers.weights import has_arrived, line_signature
from systolith_hw.config import TABLE_BYTES, Config
from systolith_hw.drain.requantize import TABLE_WRITE
from systolith_hw.isa import POSITION_BITS, Drain, Output, Route, Table
from systolith_hw.logic import Component, delayed, history, layout_of, named, staged


def record_layout(config: Config) -> data.StructLayout:
    """The parameters of `lanes` channels, as they lie in the weight stream."""
    return data.StructLayout(
        {
            "bias": data.ArrayLayout(signed(32), config.lanes),
            "multiplier": data.ArrayLayout(32, config.lanes),
            "shift": data.ArrayLayout(8, config.lanes),
        }
    )


def column_tile_layout(config: Config) -> data.StructLayout:
    """A column tile, or one block of it."""
    return data.StructLayout(
        {
            "channels": range(config.columns + 1),
            "first": 1,  # of its command
            "last": 1,
            "opens": 1,  # its column tile
            "closes": 1,
        }
    )


def route_of(command: Any) -> Value:
    """The `Route`. In the short form, the fields that refine a mode hold stale bits."""
    blocks = (command.mode == Output.RAW) & command.blocks.any()
    weighted = (command.mode == Output.ADD) & command.weighted
    return Cat(command.mode, ~command.short & (blocks | weighted))


def has_small_records(command: Any) -> Value:
    """In the long form, that bit belongs to the operand."""
    return command.short & command.small_records


class RecordFetcher(Component):
    """Fetches a column tile's records into shadow registers while the tile before is drained.

    It reads a line of a record, or four entries of each table that loads, in each cycle that the
    loader leaves it. The loader waits for records, but not for tables.

    Members
    -------
    commands : a stream. A command is taken with its last column tile.
    tiles : a stream of the column tiles, or of their blocks, whose records are ready.
    swap, records : the strobe `swap` shows a tile's records, from its offer until a cycle after
        it is taken. The second is for channels from `lanes` on. A block has an int16 multiplier
        for each channel, all in the first.
    buffer : reads the records and the table.
    tables : writes each lane's lookup table.
    quiet : a level; every tile that was taken is through, so the table may be replaced.
    waiting : a level; what it is to read has not yet arrived in the weight buffer.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            commands=In(stream.Signature(layout_of(Drain))),
            tiles=Out(stream.Signature(column_tile_layout(config))),
            swap=In(1),
            records=Out(data.ArrayLayout(record_layout(config), 2)),
            buffer=Out(line_signature(config)),
            tables=Out(data.ArrayLayout(TABLE_WRITE, config.lanes)),
            quiet=In(1),
            waiting=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command, tile = self._config, self.commands.payload, self.tiles.payload
        channels_left = Signal.like(command.channels)
        last = named(m, "last", channels_left <= command.tile_channels)
        channels = Mux(last, channels_left, command.tile_channels)[: len(tile.channels)]
        blocks = named(m, "blocks", route_of(command) == Route.BLOCKS)
        both = named(m, "both", channels > config.lanes)
        size = Mux(has_small_records(command), config.small_record_bytes, config.record_bytes)
        multipliers = Mux(both, *map(config.multiplier_bytes, (config.columns, config.lanes)))
        lines = staged(m, "lines", Mux(blocks, multipliers, size)[exact_log2(config.line_bytes) :])
        channels = staged(m, "channels", channels)
        fetch_table = Signal()
        fetch_records = Signal()
        twice = staged(m, "twice", both & ~blocks)
        busy = self._read(m, fetch_table, fetch_records, lines, both=twice)
        block = Signal.like(command.blocks)
        closes = staged(m, "closes", ~blocks | (block == command.blocks))

        with m.FSM():
            with m.State("idle"), m.If(self.commands.valid):
                m.d.sync += [
                    self.buffer.position.eq(command.parameters),
                    channels_left.eq(command.channels),
                    tile.first.eq(1),
                    tile.opens.eq(1),
                    block.eq(1),
                ]
                m.next = "begin"
            with m.State("begin"):
                with m.If(~command.load_table):
                    m.next = "request"
                with m.Elif(self.quiet):
                    m.d.comb += fetch_table.eq(1)
                    m.next = "table"
            with m.State("table"), m.If(~busy):
                m.next = "request"
            with m.State("request"):
                m.d.comb += fetch_records.eq(1)
                m.d.sync += [
                    tile.channels.eq(channels),
                    tile.last.eq(last & closes),
                    tile.closes.eq(closes),
                    block.eq(block + 1),
                ]
                with m.If(closes):
                    m.d.sync += channels_left.eq(channels_left - channels), block.eq(1)
                m.next = "records"
            with m.State("records"), m.If(~busy):
                m.d.sync += self.tiles.valid.eq(1)
                m.next = "offer"
            with m.State("offer"), m.If(self.tiles.ready):
                m.d.sync += self.tiles.valid.eq(0), tile.first.eq(0), tile.opens.eq(tile.closes)
                m.d.comb += self.commands.ready.eq(tile.last)
                m.next = "request"
                with m.If(tile.last):
                    m.next = "idle"
        return m

    def _read(
        self, m: Module, fetch_table: Value, fetch_records: Value, lines: Value, *, both: Value
    ) -> Value:
        """Reads on through the stream after a strobe. Returns a level until the last line comes."""
        config, buffer = self._config, self.buffer
        line_bytes = config.line_bytes
        slot_lines = config.record_bytes // line_bytes
        # It counts the table's words, or the shadow lines. A small record leaves some of those out.
        most_tables = config.own_table_bytes(config.columns) // TABLE_BYTES // config.table_lanes
        index = Signal(range(max(2 * slot_lines, most_tables * timing.TABLE_READS)))
        last_index = Signal.like(index)
        end = Signal(POSITION_BITS)
        is_table = Signal()

        command, together = self.commands.payload, exact_log2(config.table_lanes)
        own = named(m, "own", command.table == Table.OWN)
        groups = (command.tile_channels + config.table_lanes - 1)[together:]
        reads = staged(
            m, "table_reads", Mux(own, groups, 1).shift_left(exact_log2(timing.TABLE_READS))
        )

        with m.If(fetch_table | fetch_records):
            tables = Mux(own, reads.shift_left(together), reads).shift_left(2)
            size = Mux(fetch_table, tables, (lines << both).shift_left(exact_log2(line_bytes)))
            count = Mux(fetch_table, reads, Mux(both, slot_lines, 0) + lines)
            m.d.sync += [
                is_table.eq(fetch_table),
                index.eq(0),
                last_index.eq(count - 1),
                end.eq(buffer.position + size),
                self.waiting.eq(1),
            ]
        with m.If(self.waiting & has_arrived(buffer.written, end)):
            m.d.sync += self.waiting.eq(0), buffer.asking.eq(1)

        skips = ~is_table & has_small_records(command)
        small_lines = config.small_record_bytes // line_bytes
        served = buffer.asking & ~buffer.rival
        m.d.comb += buffer.yielding.eq(is_table | (index == last_index))
        with m.If(served):
            step = Mux(is_table, Mux(own, 4 << together, 4), line_bytes)
            m.d.sync += [
                buffer.position.eq(buffer.position + step),
                index.eq(Mux(skips & (index == small_lines - 1), slot_lines, index + 1)),
                buffer.asking.eq(index != last_index),
            ]
        arrivals = history(m, "arrivals", served, timing.WEIGHT_READ)
        arriving, arrived = arrivals[-1], delayed(m, "arrived", index, timing.WEIGHT_READ)

        self._write_tables(m, arriving & is_table, arrived, own)

        held = []
        for number in range(2 * slot_lines):
            with m.If(arriving & (arrived == number)):
                shadow = staged(m, f"shadow_{number}", buffer.line)
            with m.If(self.swap):
                held.append(staged(m, f"line_{number}", shadow))
        m.d.comb += [
            self.records[0].eq(Cat(held[:slot_lines])),
            self.records[1].eq(Cat(held[slot_lines:])),
        ]
        return self.waiting | buffer.asking | arrivals[1]

    def _write_tables(self, m: Module, arriving: Value, number: Value, own: Value) -> None:
        """`number` counts the reads. Own tables come for `table_lanes` lanes at a time."""
        config, line = self._config, self.buffer.line
        together, word_bits = config.table_lanes, exact_log2(timing.TABLE_READS)

        def part(words: int) -> Value:
            return line.word_select(number[: exact_log2(len(line) // 32 // words)], 32 * words)

        groups = range(-(-config.lanes // together))
        valid = staged(
            m, "table_valid", Cat(arriving & (~own | (number[word_bits:] == n)) for n in groups)
        )
        with m.If(arriving):
            index = staged(m, "table_index", number[:word_bits])
            entries = staged(m, "entries", Mux(own, part(together), part(1).replicate(together)))
        for lane in range(config.lanes):
            group, word = divmod(lane, together)
            m.d.comb += self.tables[lane].eq(
                Cat(valid[group], index, entries.word_select(word, 32))
            )
