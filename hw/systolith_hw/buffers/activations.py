"""The activation buffer: two banks, and who gets their ports."""

from typing import Any

from amaranth import Cat, Const, Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systolith_hw import timing
from systolith_hw.buffers.bank import Bank, read_layout, write_layout
from systolith_hw.config import Config
from systolith_hw.logic import Component, delayed


def read_signature(config: Config) -> wiring.Signature:
    """A read happens where `valid` and `ready` are high; `data` follows by `timing.BANK_READ`.

    Unlike on a stream, a request that was refused may be withdrawn.
    """
    return wiring.Signature(
        {
            "valid": Out(1),
            "ready": In(1),
            "bank": Out(1),
            "request": Out(read_layout(config)),
            "data": In(8 * config.bank_width),
        }
    )


def feeder_signature(config: Config) -> wiring.Signature:
    """The same for up to two lines. While `locked` is high, no read is refused."""
    more = {"locked": Out(1), "data": In(8 * config.read_width)}
    return wiring.Signature({**read_signature(config).members, **more})


def write_signature(config: Config) -> wiring.Signature:
    """A write happens where `valid` and `ready` are high."""
    return wiring.Signature(
        {"valid": Out(1), "ready": In(1), "bank": Out(1), "request": Out(write_layout(config))}
    )


def result_signature(config: Config) -> wiring.Signature:
    """The same for the vector unit, which also says whether it writes a reduction."""
    return wiring.Signature({**write_signature(config).members, "reduction": Out(1)})


def retirement_signature(config: Config) -> wiring.Signature:
    """While a writer is `valid`, byte n of its `data` goes to `address + n` if `mask` says so.

    The vector unit's `reduction` tells a row's reduction from its stored elements.
    """
    fields = {name: Out(field.shape) for name, field in write_layout(config)}
    write = wiring.Signature({"valid": Out(1), "bank": Out(1), **fields})
    vector = wiring.Signature({**write.members, "reduction": Out(1)})
    return wiring.Signature({"drain": Out(write), "load": Out(write), "vector": Out(vector)})


class ActivationBuffer(Component):
    """Each bank reads and writes once a cycle. Clients of different banks never meet.

    Members
    -------
    operand, store, fetch, feeder : readers, in order of priority. Within a depthwise line the
        feeder is `locked`, and comes first.
    drain, vector, load : writers, in order of priority. The drain is never refused.
    retire : the writes that happen in this cycle.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            operand=In(read_signature(config)),
            store=In(read_signature(config)),
            fetch=In(read_signature(config)),
            feeder=In(feeder_signature(config)),
            drain=In(write_signature(config)),
            vector=In(result_signature(config)),
            load=In(write_signature(config)),
            retire=Out(retirement_signature(config)),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        feeder = self.feeder
        readers = {name: getattr(self, name) for name in ("operand", "store", "fetch", "feeder")}
        writers = {name: getattr(self, name) for name in ("drain", "vector", "load")}

        for clients in ([*readers.values()], [*writers.values()]):
            for rank, client in enumerate(clients):
                free = ~Cat(x.valid & (x.bank == client.bank) for x in clients[:rank]).any()
                if client is feeder:
                    free |= feeder.locked
                elif clients[-1] is feeder:
                    free &= ~(feeder.locked & (feeder.bank == client.bank))
                m.d.comb += client.ready.eq(free)

        m.d.comb += self.retire.vector.reduction.eq(self.vector.reduction)
        for name, writer in writers.items():
            retired = getattr(self.retire, name)
            m.d.comb += [
                retired.valid.eq(writer.valid & writer.ready),
                retired.bank.eq(writer.bank),
                Cat(retired.address, retired.mask, retired.data).eq(writer.request),
            ]

        banks = [Bank(self._config), Bank(self._config)]
        for index, bank in enumerate(banks):
            m.submodules[f"bank_{index}"] = bank
            locked = feeder.locked & (feeder.bank == index)
            for clients, request, strobe, withheld in (
                ([*readers.values()], bank.read, bank.reading, locked),
                ([*writers.values()], bank.write, bank.writing, Const(0)),
            ):
                asking = [client.valid & (client.bank == index) for client in clients]
                chosen = clients[-1].request.as_value()
                for client, asks in reversed([*zip(clients, asking, strict=True)][:-1]):
                    chosen = Mux(asks & ~withheld, client.request.as_value(), chosen)
                m.d.comb += request.eq(chosen), strobe.eq(Cat(asking).any())

        for name, client in readers.items():
            source = delayed(m, f"{name}_source", client.bank, timing.BANK_READ)
            low, high = (bank.data[: len(client.data)] for bank in banks)
            m.d.comb += client.data.eq(Mux(source, high, low))
        return m
