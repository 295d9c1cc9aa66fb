"""A memory of bytes that reads and writes a whole vector at any address."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Value
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolith_hw import timing
from systolith_hw.config import Config
from systolith_hw.logic import Component, history, multiples, named, ones_below, rotated, staged


def address_bits(config: Config) -> int:
    return exact_log2(config.bank_bytes)


def read_layout(config: Config) -> data.StructLayout:
    """Byte n comes from `address + n + (segments[n] + 4 * groups[n]) * skip * bank_width`."""
    return data.StructLayout(
        {
            "address": address_bits(config),
            "skip": exact_log2(config.bank_bytes // config.bank_width),
            "segments": data.ArrayLayout(2, config.bank_width),
            "groups": data.ArrayLayout(max(1, exact_log2(_groups(config))), config.bank_width),
        }
    )


def _groups(config: Config) -> int:
    """Of four segments. A column has a segment for each of the vector unit's lanes."""
    return max(1, config.vector_lanes // 4)


def write_layout(config: Config) -> data.StructLayout:
    """Byte n goes to `address + n` if bit n of `mask` is set."""
    width = config.bank_width
    return data.StructLayout({"address": address_bits(config), "mask": width, "data": 8 * width})


class Bank(Component):
    """One RAM for each byte of the vector, each with an address of its own.

    Consecutive bytes lie in different RAMs, so an unaligned vector is a rotation. So is a
    window of several image rows, if the row pitch equals the kernel row's length modulo the
    vector's: each kernel row then takes up where the one before left off, `skip` words on.
    The elements of a matrix's column are read in the same way.

    Where `read_width` is two vectors, each RAM is split into its even and its odd words. A read
    with an odd `skip` then also gives the vector that lies `skip` words on.

    Members
    -------
    read, reading : a request, and its strobe.
    data : the bytes, `timing.BANK_READ` cycles later.
    write, writing : a request, and its strobe. A read requested a cycle later sees it.

    One read and one write a cycle, without stalls. Addresses wrap.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            read=In(read_layout(config)),
            reading=In(1),
            data=Out(8 * config.read_width),
            write=In(write_layout(config)),
            writing=In(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self._config
        depth, parts = (
            config.bank_bytes // config.read_width,
            config.read_width // config.bank_width,
        )
        lanes: list[list[Any]] = [
            [memory.Memory(shape=8, depth=depth, init=[]) for _ in range(parts)]
            for _ in range(config.bank_width)
        ]
        for lane, rams in enumerate(lanes):
            for part, ram in enumerate(rams):
                m.submodules[f"lane_{lane}_{part}"] = ram
        self._reader(m, [[ram.read_port() for ram in rams] for rams in lanes])
        self._writer(m, [[ram.write_port() for ram in rams] for rams in lanes])
        return m

    def _reader(self, m: Module, ports: list[list[Any]]) -> None:
        width, low_bits = len(ports), exact_log2(len(ports))
        reading = history(m, "reads", self.reading, timing.BANK_READ - 1)
        request = staged(m, "request", self.read)
        turns = [request.address[:low_bits]]
        for stage in (2, 3, 4):
            turns.append(staged(m, f"turn_{stage}", turns[-1]))

        word, skip = request.address[low_bits:], request.skip
        count = min(4, max(self._config.packed_rows, self._config.vector_lanes))
        words = Array(
            staged(m, f"word_{segment}", (word + offset)[: len(word)])
            for segment, offset in enumerate(multiples(skip)[:count])
        )
        segments = rotated(m, "turned_segments", request.segments, turns[0], unit=2, up=True)
        segments = staged(m, "segments", segments)
        beyond = self._beyond(m, request, turns[0])
        wrapped = staged(m, "read_wrapped", ones_below(turns[0], width))
        found = []
        for lane, rams in enumerate(ports):
            m.d.comb += [port.en.eq(reading[2]) for port in rams]
            first = words[segments.word_select(lane, 2)] + beyond[lane] + wrapped[lane]
            found.append(_read_lane(m, f"lane_{lane}", rams, first, words[1] + wrapped[lane]))

        vectors = []
        for part, bytes_ in enumerate(zip(*found, strict=True)):
            with m.If(reading[3]):
                fetched = staged(m, f"fetched_{part}", Cat(bytes_))
            aligned = rotated(m, f"aligned_{part}", fetched, turns[3], unit=8, up=False)
            with m.If(reading[4]):
                vectors.append(staged(m, f"vector_{part}", aligned))
        m.d.comb += self.data.eq(Cat(vectors))

    def _beyond(self, m: Module, request: Any, turn: Value) -> list[Value]:
        """For each RAM, a cycle later, the words that its group of segments adds."""
        width, count = self._config.bank_width, _groups(self._config)
        if count == 1:
            return [Const(0)] * width
        skip, bits = request.skip, exact_log2(count)
        offsets: list[Value] = [Const(0)]
        for group, offset in enumerate(multiples(skip.shift_left(2))[1:count], 1):
            offsets.append(staged(m, f"group_offset_{group}", offset[: len(skip)]))
        groups = rotated(m, "turned_groups", request.groups, turn, unit=bits, up=True)
        groups = staged(m, "groups", groups)
        return [Array(offsets)[groups.word_select(lane, bits)] for lane in range(width)]

    def _writer(self, m: Module, ports: list[list[Any]]) -> None:
        width, low_bits = len(ports), exact_log2(len(ports))
        # The RAMs are far from the clients, so a write takes two steps. A read takes as many.
        writing = history(m, "writes", self.writing, 1)
        request = staged(m, "write_request", self.write)
        turn = request.address[:low_bits]
        mask = request.mask & writing[1].replicate(width)
        mask = staged(m, "mask", rotated(m, "turned_mask", mask, turn, unit=1, up=True))
        bytes_ = staged(m, "bytes", rotated(m, "turned", request.data, turn, unit=8, up=True))
        word = staged(m, "word", request.address[low_bits:])
        wrapped = staged(m, "write_wrapped", ones_below(turn, width))
        for lane, rams in enumerate(ports):
            address, part_bits = word + wrapped[lane], exact_log2(len(rams))
            for part, port in enumerate(rams):
                m.d.comb += [
                    port.addr.eq(address[part_bits:]),
                    port.data.eq(bytes_.word_select(lane, 8)),
                    port.en.eq(mask[lane] & (address[0] == part) if part_bits else mask[lane]),
                ]


def _read_lane(m: Module, name: str, ports: list[Any], first: Value, second: Value) -> list[Value]:
    """The byte of word `first`, a cycle later, and that of `second` too if the RAM is split."""
    if len(ports) == 1:
        m.d.comb += ports[0].addr.eq(first)
        return [ports[0].data]
    even, odd = ports
    first = named(m, f"{name}_word", first)
    m.d.comb += [
        even.addr.eq(Mux(first[0], second, first)[1:]),
        odd.addr.eq(Mux(first[0], first, second)[1:]),
    ]
    swapped = staged(m, f"{name}_swapped", first[0])
    return [Mux(swapped, odd.data, even.data), Mux(swapped, even.data, odd.data)]
