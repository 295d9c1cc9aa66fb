"""The queue of finished sums, between the accumulators and the drain."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.fifo import SyncFIFOBuffered
from amaranth.lib.wiring import In, Out

from systolith_hw.config import Config
from systolith_hw.logic import Component, named


def finished_signature(config: Config) -> wiring.Signature:
    """A pixel's sums, with the strobe `valid`. With `int8`, only the first `lanes` count."""
    sums = data.ArrayLayout(signed(32), config.columns)
    return wiring.Signature({"valid": Out(1), "int8": Out(1), "sums": Out(sums)})


def results_signature(config: Config) -> wiring.Signature:
    """A stream of pixels. `sums` shows the first `lanes` channels, or the rest while `upper`.

    `ahead` is what `valid` will be in the next cycle.
    """
    sums = data.ArrayLayout(signed(32), config.lanes)
    return wiring.Signature(
        {"valid": Out(1), "ahead": Out(1), "ready": In(1), "upper": In(1), "sums": Out(sums)}
    )


class ResultQueue(Component):
    """The accumulators' second bank: it drains while the next block accumulates.

    It is two queues of `lanes` sums each. An int4 pixel takes an entry of both, and int8 pixels
    go to each in turn, so that twice as many of them fit. That matters in a small design, where
    the pixels on their way through the array would otherwise claim the whole queue.

    Members
    -------
    finished : a pixel a cycle. Nothing refuses it, so the feeder must count the free entries.
    results : the oldest pixel, two cycles later at the earliest.
    released : the entries that the drain freed in the cycle before.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            finished=In(finished_signature(config)),
            results=Out(results_signature(config)),
            released=Out(2),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        finished, results, bits = self.finished, self.results, 32 * self._config.lanes
        depth = self._config.accumulator_depth
        m.submodules.low = low = SyncFIFOBuffered(width=bits, depth=depth)
        m.submodules.high = high = SyncFIFOBuffered(width=bits, depth=depth)
        m.submodules.widths = widths = SyncFIFOBuffered(width=1, depth=2 * depth)

        # Whether the next int8 pixel enters, and leaves, by the high queue.
        enters_high = Signal()
        leaves_high = Signal()
        lower, upper = (finished.sums.as_value().word_select(half, bits) for half in (0, 1))
        int8 = named(m, "int8", widths.r_data)
        m.d.comb += [
            widths.w_data.eq(finished.int8),
            widths.w_en.eq(finished.valid),
            low.w_data.eq(lower),
            high.w_data.eq(Mux(finished.int8, lower, upper)),
            low.w_en.eq(finished.valid & ~(finished.int8 & enters_high)),
            high.w_en.eq(finished.valid & ~(finished.int8 & ~enters_high)),
            results.valid.eq(widths.r_rdy),
            results.sums.eq(Mux(Mux(int8, leaves_high, results.upper), high.r_data, low.r_data)),
        ]
        with m.If(finished.valid & finished.int8):
            m.d.sync += enters_high.eq(~enters_high)

        leaving = named(m, "leaving", results.valid & results.ready)
        m.d.comb += [
            results.ahead.eq(widths.r_level != leaving),
            widths.r_en.eq(leaving),
            low.r_en.eq(leaving & ~(int8 & leaves_high)),
            high.r_en.eq(leaving & ~(int8 & ~leaves_high)),
        ]
        m.d.sync += self.released.eq(low.r_en + high.r_en)
        with m.If(leaving & int8):
            m.d.sync += leaves_high.eq(~leaves_high)
        return m
