"""Command streams against the interpreter: random ones, long ones, and the units' speeds."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from systolith.device import Memory
from systolith.errors import HardwareError
from systolith.regress.bench import Bench
from systolith.regress.dice import Dice
from systolith.regress.stream_builder import PROFILE_BYTES, StreamBuilder
from systolith.regress.stream_runs import run_stream
from systolith.regress.streams import add_random_steps, random_stream, vector_stream
from systolith_hw import timing
from systolith_hw.config import BUS_BYTES, FETCH_WORDS, PROFILE_QUEUE_RECORDS, QUEUE_WORDS
from systolith_hw.instructions import Element, Instruction, Multiply, Source
from systolith_hw.isa import (
    AWAITED,
    POSITION_BITS,
    WAIT_BITS,
    Compute,
    Drain,
    Load,
    Output,
    Store,
    Unit,
    Vector,
    Weights,
    words_of,
)
from systolith_hw.registers import PROFILE_RECORD_BYTES
from systolith_hw.top import DEADLOCK_CYCLES

_FAST = Memory(2 * BUS_BYTES, 32)
_CYCLES = 4096
"""What each workload takes at best."""
_SLACK = 1.1
_BLAMED = 0.45
"""A little under half, which is all that the array computes when the drain sets the pace."""
_MARKS = PROFILE_BYTES // PROFILE_RECORD_BYTES


def random(bench: Bench, dice: Dice) -> None:
    run_stream(bench, dice, random_stream(dice, bench.config))


def vector(bench: Bench, dice: Dice) -> None:
    run_stream(bench, dice, vector_stream(dice, bench.config))


def slow_memory(bench: Bench, dice: Dice) -> None:
    """A long wait for a read or a write is no deadlock."""
    stream = random_stream(dice, bench.config, most_steps=1)
    run_stream(bench, dice, stream, Memory(BUS_BYTES, DEADLOCK_CYCLES + 100))


def round_trip(bench: Bench, dice: Dice) -> None:
    """Each LOAD reads what the STORE just before it wrote, which goes wrong if a STORE counts as
    done before memory has answered."""
    stream = StreamBuilder(bench.config, dice.data())
    length = dice.small(4 * BUS_BYTES)
    memory = stream.scratch + dice.between(0, 255)
    for buffer in range(0, 4 * length, length):
        stream.add(Store(memory=memory, bank=0, buffer=buffer, length=length))
        stream.add(Load(memory=memory, bank=1, buffer=buffer, length=length))
    stream.finish()
    run_stream(bench, dice, stream, Memory(BUS_BYTES, dice.between(32, 100)))


def crowded_marks(bench: Bench, dice: Dice) -> None:
    """Layers end faster than their records get past the stores, until their queue is full."""
    stream = StreamBuilder(bench.config, dice.data())
    compute, drain = blank_layer(stream)
    stream.add(Store(memory=stream.scratch, length=32 * BUS_BYTES, runs=8), after=AWAITED)
    for _ in range(2 * PROFILE_QUEUE_RECORDS):
        stream.add(replace(compute, mark=1, bank=1, int8=1), after=[Unit.LOAD])
    stream.add(replace(drain, width=2 * PROFILE_QUEUE_RECORDS))
    stream.finish()
    run_stream(bench, dice, stream, Memory(dice.small(4), dice.small(40)))


def counts_wrap(bench: Bench, dice: Dice) -> None:
    """Each unit's count of finished commands wraps round among random commands."""
    stream = StreamBuilder(bench.config, dice.data())
    transfers = [Load(memory=stream.scratch), Store(memory=stream.scratch + 1, buffer=1)]
    stream.repeat([*transfers, *blank_layer(stream)], (1 << WAIT_BITS) - 6)
    add_random_steps(stream, dice, 30, 40)
    stream.finish()
    run_stream(bench, dice, stream, _FAST)
    bench.bins["wrap.counts"] += min(stream.counts[unit] for unit in AWAITED[:-1]) > 1 << WAIT_BITS


def positions_wrap(bench: Bench, dice: Dice) -> None:
    """The position in the weight stream wraps round among random commands."""
    stream = StreamBuilder(bench.config, dice.data())
    filler = stream.place(dice.data().integers(0, 256, 1 << 20, np.uint8))
    while (left := (1 << POSITION_BITS) - 1024 - stream.interpreter.appended) > 0:
        # A reader can tell that its weights are yet to come only from half the range away.
        stream.add(Weights(memory=filler, length=min(left, 1 << 20)))
        for command in blank_layer(stream):
            stream.add(command)
    add_random_steps(stream, dice, 30, 40)
    stream.finish()
    run_stream(bench, dice, stream, _FAST)
    bench.bins["wrap.positions"] += stream.interpreter.appended > 1 << POSITION_BITS


def blank_layer(stream: StreamBuilder, pixels: int = 1) -> tuple[Compute, Drain]:
    """Commands that turn padding into a zero in bank 1. This adds their weights, but not them."""
    config = stream.config
    position = stream.append_weights(bytes(config.tile_bytes + 2 * config.record_bytes))
    compute = Compute(weights=position, width=pixels)
    return compute, Drain(bank=1, width=pixels, parameters=position)


class Workload(NamedTuple):
    add: Callable[[StreamBuilder], None]
    cause: str
    """The counter that must take `_BLAMED` of its cycles or more."""


def rate(workload: Workload, bench: Bench, dice: Dice) -> None:
    """A unit keeps up its full speed, and the counters blame the right one."""
    counters = []
    for add in (lambda stream: None, workload.add):
        stream = StreamBuilder(bench.config, dice.data())
        add(stream)
        compute, drain = blank_layer(stream)
        stream.add(compute, after=AWAITED)
        stream.add(drain)
        stream.add(Store(memory=stream.scratch), after=AWAITED)  # Nothing overlaps the last stores.
        stream.finish()
        counters.append(run_stream(bench, dice, stream, _FAST))
    cycles, blamed = (counters[1][name] - counters[0][name] for name in ("cycles", workload.cause))
    # Before the work begins, its commands fill the queues, which takes longer on a narrow bus.
    filling = (bench.config.beat_parts - 1) * (FETCH_WORDS + 2 * QUEUE_WORDS)
    if cycles > _SLACK * _CYCLES + filling:
        raise HardwareError(f"work for {_CYCLES:,} cycles took {cycles:,}")
    if blamed < _BLAMED * cycles:
        raise HardwareError(f"{workload.cause} has only {blamed:,} of {cycles:,} cycles")


def _beats(stream: StreamBuilder) -> int:
    """Those that the bus carries each way in `_CYCLES`."""
    return _CYCLES // stream.config.beat_parts


def _loads(stream: StreamBuilder) -> None:
    stream.add(Load(memory=stream.scratch, length=32 * BUS_BYTES, runs=_beats(stream) // 32))


def _both_ways(stream: StreamBuilder) -> None:
    _loads(stream)
    runs = _beats(stream) // 8
    stream.add(Store(memory=stream.scratch + 4096, bank=1, length=8 * BUS_BYTES, runs=runs))


def _weights(stream: StreamBuilder) -> None:
    length = _beats(stream) * BUS_BYTES
    address = stream.place(np.zeros(length, np.uint8))
    stream.add(Weights(memory=address, length=length), after=AWAITED)


def _tiles(stream: StreamBuilder, most: int = 64) -> None:
    """Short tiles follow each other without a gap, since weights load in their shadow."""
    config = stream.config
    tiles = min(most, config.weight_bytes // config.tile_bytes)
    pixels = min(config.accumulator_depth, 2 * config.columns + 8)
    position = stream.append_weights(bytes(tiles * config.tile_bytes))
    command = Compute(weights=position, width=pixels, kernel_height=tiles, suspend=1)
    for _ in range(_CYCLES // (tiles * pixels)):
        stream.add(command, after=[Unit.LOAD])


def _short_commands(stream: StreamBuilder) -> None:
    """A COMPUTE follows the last without a gap, since it is prepared during that one's tile."""
    fetch = words_of(Compute(suspend=1)) * stream.config.beat_parts
    pixels = max(timing.COMPUTE_TURNAROUND, stream.config.lanes, fetch)
    compute, _ = blank_layer(stream, pixels)
    for _ in range(_CYCLES // pixels):
        stream.add(replace(compute, suspend=1), after=[Unit.LOAD])


def _short_layers(stream: StreamBuilder) -> None:
    """The drain pauses neither for records nor between commands, and the marks cost nothing."""
    config = stream.config
    pixels = max(24, 2 * config.columns)
    position = stream.append_weights(bytes(2 * max(config.tile_bytes, config.record_bytes)))
    for number in range(_CYCLES // (2 * pixels)):
        mark = number < _MARKS
        compute = Compute(weights=position, width=pixels, column_tiles=2, int8=1, mark=mark)
        stream.add(compute, after=[Unit.LOAD])
        stream.add(Drain(bank=1, width=pixels, channels=2, parameters=position))


def _layer(mode: Output, pace: int) -> Callable[[StreamBuilder], None]:
    """The drain takes `pace` cycles a pixel: for that many groups of channels, or one addition."""

    def add(stream: StreamBuilder) -> None:
        config = stream.config
        # A pixel holds its place in the result queue from its read until it is drained.
        slowest = max(pace, (config.rows + config.lanes + 16) / config.accumulator_depth)
        compute, drain = blank_layer(stream, int(_CYCLES / slowest / 2))
        stream.add(replace(compute, height=2, bank=1), after=AWAITED)
        channels = pace * config.lanes if mode == Output.QUANTIZE else 1
        drain = replace(drain, height=2, mode=mode, channels=channels, tile_channels=channels)
        stream.add(replace(drain, operand_bank=1, operand_buffer=1))

    return add


def _addition_beside_stores(stream: StreamBuilder) -> None:
    """They read different banks, so neither slows the other."""
    _layer(Output.ADD, timing.OPERAND_PACE)(stream)
    stream.add(Store(memory=stream.scratch, length=8 * BUS_BYTES, runs=_beats(stream) // 8))


def _products(stream: StreamBuilder) -> None:
    """The vector unit reads, multiplies and writes a vector in each cycle, across short rows."""
    x = Instruction(a=Source.VECTOR, b=Source.FIRST, multiply=Multiply.SCALE, vector=Element.INT8)
    program, lanes = (replace(x, bank=1),) * 2, stream.config.vector_lanes
    stream.add(Vector(instructions=2, rows=_CYCLES // 2, length=lanes, output=1, program=program))


def _products_beside_tiles(stream: StreamBuilder) -> None:
    """They read different banks, so neither slows the other."""
    _products(stream)
    _tiles(stream, most=8)  # More weights would hold up the LOADs that both wait for.


WORKLOADS = {
    "loads": Workload(_loads, "waiting_inputs"),
    "both ways": Workload(_both_ways, "waiting_inputs"),
    "weights": Workload(_weights, "waiting_weights"),
    "tiles": Workload(_tiles, "computing"),
    "short commands": Workload(_short_commands, "computing"),
    "short layers": Workload(_short_layers, "computing"),
    "pixels": Workload(_layer(Output.QUANTIZE, 1), "computing"),
    "drain": Workload(_layer(Output.QUANTIZE, 2), "computing"),
    "addition": Workload(_addition_beside_stores, "waiting_output"),
    "products": Workload(_products, "waiting_inputs"),
    "products and tiles": Workload(_products_beside_tiles, "computing"),
}


CROWDS = {
    "loads": (Load, 100, "waiting_inputs"),
    "stores": (Store, 100, "waiting_output"),
    "last stores": (Store, 5, "waiting_output"),
    "weights": (Weights, 100, "waiting_commands"),
}
"""A hundred commands fill their queue and hold up the stream. Five let it come to its end."""


def blame(crowd: tuple[type[Load | Store | Weights], int, str], bench: Bench, dice: Dice) -> None:
    """While only transfers run, the idle array blames the right cause."""
    kind, few, cause = crowd
    counters = []
    for count in (few, 2 * few):
        stream = StreamBuilder(bench.config, dice.data())
        for _ in range(count):
            stream.add(kind(memory=stream.scratch, length=32 * BUS_BYTES))
        stream.finish()
        counters.append(run_stream(bench, dice, stream, _FAST))
    cycles, blamed = (counters[1][name] - counters[0][name] for name in ("cycles", cause))
    if blamed < 0.7 * cycles:
        raise HardwareError(f"{cause} has only {blamed:,} of {cycles:,} cycles")
