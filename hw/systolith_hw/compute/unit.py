"""The COMPUTE unit: from the two buffers, through the array, to finished sums."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib.wiring import In, Out, connect, flipped

from systolith_hw.buffers.activations import feeder_signature
from systolith_hw.buffers.weights import line_signature
from systolith_hw.compute.accumulator import Accumulator
from systolith_hw.compute.array import Array
from systolith_hw.compute.feeder import Feeder
from systolith_hw.compute.loader import Loader
from systolith_hw.compute.results import ResultQueue, results_signature
from systolith_hw.compute.tiles import TileWalker
from systolith_hw.compute.window import Window
from systolith_hw.config import Config
from systolith_hw.control.counters import MARKS
from systolith_hw.control.queue import unit_signature, wait_flags
from systolith_hw.isa import Compute
from systolith_hw.logic import Component, named


class ComputeUnit(Component):
    """A tile's weights load while the tile before it computes, also from one command to the next::

        command -> walker -+-> loader ------------+
                           +-> feeder -> window --+-> array -> accumulator -> result queue

    Members
    -------
    control : the commands. One is taken as its last tile begins, and is done when it has read its
        last input and weight. `progress` is a strobe for each vector, and `working` a level
        while a tile is under way. An `idle` one is taken and done in one cycle.
    weights, inputs : reads of the weight buffer and of the activation buffer.
    results : the finished sums.
    marks : a strobe as a command with `mark` is done. Such a command starts only if there is room.
    loading : a level; the next tile's weights are awaited or are on their way to the array.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            control=In(unit_signature(Compute)),
            weights=Out(line_signature(config)),
            inputs=Out(feeder_signature(config)),
            results=Out(results_signature(config)),
            marks=Out(MARKS),
            loading=Out(1),
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, control, commands = self._config, self.control, self.control.commands
        m.submodules.walker = walker = TileWalker(config)
        m.submodules.loader = loader = Loader(config)
        m.submodules.feeder = feeder = Feeder(config)
        m.submodules.window = window = Window(config)
        m.submodules.array = array = Array(config)
        m.submodules.accumulator = accumulator = Accumulator(config)
        m.submodules.queue = queue = ResultQueue(config)
        connect(m, loader.buffer, flipped(self.weights))
        connect(m, loader.tile, array.tile)
        connect(m, feeder.bank, flipped(self.inputs))
        connect(m, feeder.reads, window.reads)
        connect(m, window.vectors, array.inputs)
        connect(m, array.outputs, accumulator.terms)
        connect(m, accumulator.finished, queue.finished)
        connect(m, queue.results, flipped(self.results))

        started = Signal()
        loaded = Signal()
        skipping = Signal()
        due = named(
            m, "due", commands.valid & ~started & (self.marks.room | ~commands.payload.mark)
        )
        start = named(m, "start", due & ~commands.payload.idle)
        m.d.comb += [
            *(part.command.eq(commands.payload) for part in (walker, loader, feeder)),
            *(part.start.eq(start) for part in (walker, loader)),
            loader.wanted.eq(walker.tiles.valid & ~loaded),
            loader.opens.eq(walker.tiles.payload.opens),
            feeder.tiles.payload.eq(walker.tiles.payload),
            feeder.tiles.valid.eq(loaded),
            walker.tiles.ready.eq(loaded & feeder.tiles.ready),
            feeder.released.eq(queue.released),
        ]
        m.d.sync += [
            started.eq((started | start) & ~commands.ready),
            loaded.eq((loaded | loader.starting) & ~walker.tiles.ready),
        ]

        # After a small block is through, the loader may still be reading its last tile.
        lingering = Signal()
        finished = feeder.finished | lingering
        m.d.sync += lingering.eq(finished & ~control.done)
        skip = named(m, "skip", due & ~start & ~feeder.active & ~finished & ~skipping)
        m.d.sync += [
            skipping.eq(skip),
            commands.ready.eq((walker.tiles.ready & walker.tiles.payload.final) | skip),
        ]
        m.d.comb += [
            control.done.eq(
                (finished & (~self.weights.asking | loaded | feeder.active)) | skipping
            ),
            self.marks.valid.eq(control.done & Mux(skipping, commands.payload.mark, feeder.marked)),
            control.working.eq(feeder.active),
            control.progress.eq(feeder.issuing),
            control.waits.eq(
                wait_flags(drain=feeder.active & ~feeder.issuing, weights=loader.wanted)
            ),
            self.loading.eq(loader.wanted | self.weights.asking),
        ]
        return m
