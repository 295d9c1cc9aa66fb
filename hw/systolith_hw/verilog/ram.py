"""The module that holds a memory and nothing else, so that a flow can replace it with a macro."""

from typing import Any

from amaranth import Module, Value
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from systolith_hw.logic import Component


class Ram(Component):
    """One write port and one or more read ports, of which the second's names end in `_2`.

    Members
    -------
    write_enable, write_address, write_data : written at the clock's edge. Each bit of the enable
        guards an equal share of the word.
    read_enable, read_address, read_data : the word comes a cycle later, and stays until the next
        read. A read of the word that is being written may give any value.

    With `clocked=False` it is a register file: a read has no enable, and takes no cycle.
    """

    def __init__(self, *, depth: int, width: int, enables: int, reads: int, clocked: bool) -> None:
        self._shape = depth, width, enables, clocked
        self._endings = [f"_{number}" * (number > 1) for number in range(1, reads + 1)]
        self.title = f"{'ram' if clocked else 'register_file'}_{depth}x{width}"
        self.title += f"_{reads}r" * (reads > 1) + f"_{enables}we" * (enables > 1)
        address = In(range(depth))
        members = {"write_enable": In(enables), "write_address": address, "write_data": In(width)}
        for ending in self._endings:
            members |= {f"read_enable{ending}": In(1)} if clocked else {}
            members |= {f"read_address{ending}": address, f"read_data{ending}": Out(width)}
        super().__init__(**members)

    @staticmethod
    def can_replace(memory: Any) -> bool:
        """A RAM macro has no first contents, no transparent reads and no second write port."""
        reads = memory.read_ports
        return (
            len(memory.write_ports) == len({read.domain for read in reads}) == 1
            and not any(memory.init)
            and not any(read.transparent_for for read in reads)
        )

    @staticmethod
    def in_place_of(m: Module, memory: Any) -> "Ram":
        """A `Ram` that is wired, in `m`, to the ports of `memory`."""
        (write,), reads = memory.write_ports, memory.read_ports
        (domain,) = {read.domain for read in reads}
        ram = Ram(
            depth=memory.depth,
            width=len(Value.cast(write.data)),
            enables=len(write.en),
            reads=len(reads),
            clocked=domain == "sync",
        )
        m.d.comb += [
            ram.write_enable.eq(write.en),
            ram.write_address.eq(write.addr),
            ram.write_data.eq(write.data),
        ]
        for read, ending in zip(reads, ram._endings, strict=True):
            m.d.comb += getattr(ram, f"read_address{ending}").eq(read.addr)
            m.d.comb += read.data.eq(getattr(ram, f"read_data{ending}"))
            if domain == "sync":
                m.d.comb += getattr(ram, f"read_enable{ending}").eq(read.en)
        return ram

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        depth, width, enables, clocked = self._shape
        words: Any = Memory(shape=width, depth=depth, init=[])
        m.submodules.words = words
        write = words.write_port(granularity=width // enables)
        m.d.comb += [
            write.en.eq(self.write_enable),
            write.addr.eq(self.write_address),
            write.data.eq(self.write_data),
        ]
        for ending in self._endings:
            read = words.read_port(domain="sync" if clocked else "comb")
            m.d.comb += read.addr.eq(getattr(self, f"read_address{ending}"))
            m.d.comb += getattr(self, f"read_data{ending}").eq(read.data)
            if clocked:
                m.d.comb += read.en.eq(getattr(self, f"read_enable{ending}"))
        return m
