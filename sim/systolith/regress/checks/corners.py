"""Directed streams, for corners that random ones seldom reach."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np

from systolith.check.interpreter import tiles_of
from systolith.device import Memory
from systolith.errors import HardwareError
from systolith.regress.bench import Bench
from systolith.regress.checks.streams import blank_layer
from systolith.regress.dice import Dice
from systolith.regress.stream_builder import StreamBuilder
from systolith.regress.stream_runs import read_records, run_stream
from systolith_hw.config import BUS_BYTES, OPEN_READ_BEATS, TABLE_BYTES
from systolith_hw.instructions import Element, Instruction, Source
from systolith_hw.isa import (
    AWAITED,
    WAIT_BITS,
    Compute,
    Drain,
    Load,
    Output,
    Store,
    Unit,
    Vector,
    Weights,
)
from systolith_hw.top import DEADLOCK_CYCLES

_FAST = Memory(BUS_BYTES, 8)


def packed_padding(bench: Bench, dice: Dice) -> None:
    """Packed windows slide over every edge of a small image, with each length of run."""
    config, rows = bench.config, bench.config.packed_rows
    runs = sorted({1, 2, 3, 4, dice.between(1, config.rows)})
    stream, lines, pixels = StreamBuilder(config, dice.data()), rows + 3, 2
    outputs = 4 * config.lanes * lines * pixels
    for number, (run, left) in enumerate(product(runs, (True, False))):
        if number * outputs + outputs > config.bank_bytes:
            break
        pitch = run + config.bank_width
        command = Compute(
            buffer=dice.between(0, config.bank_bytes - 1),
            x=-1 if left else 1,
            y=-rows * pitch,
            x_limit=run,
            y_limit=2 * pitch,
            x_step=1,
            y_step=pitch,
            y_tap_step=pitch,
            run=run,
            kernel_height=max(1, min(rows, config.rows // run)),
            width=pixels,
            height=lines,
            padding=dice.between(-128, 127),
            int8=1,
            pack=1,
        )
        _add_raw_sums(stream, dice, command, number * outputs)
    stream.finish()
    run_stream(bench, dice, stream)


def packed_rows(bench: Bench, dice: Dice) -> None:
    """Each length of run, in a kernel so tall that a tile begins at each place within the run."""
    config = bench.config
    stream = StreamBuilder(config, dice.data())
    most_tiles = config.weight_bytes // 2 // config.tile_bytes
    for run in range(1, config.rows + 2):
        pitch = run + config.bank_width
        command = Compute(
            x_limit=run,
            y_limit=config.bank_bytes,
            y_tap_step=pitch,
            run=run,
            kernel_height=config.rows + 1,
            int8=1,
            pack=1,
        )
        while len(list(tiles_of(command, config))) > most_tiles:
            command.kernel_height -= 1
        _add_raw_sums(stream, dice, command, run * 4 * config.lanes % config.bank_bytes)
    stream.finish()
    run_stream(bench, dice, stream)


def _add_raw_sums(stream: StreamBuilder, dice: Dice, command: Compute, output: int) -> None:
    """No weight is 0 and no sum is scaled, so every input shows in bank 1, from `output` on."""
    config, rng = stream.config, dice.data()
    tiles = list(tiles_of(command, config))
    weights = np.zeros((len(tiles), config.lanes, config.column_bytes), np.uint8)
    for tile, own in zip(tiles, weights, strict=True):
        own[:, : len(tile.taps)] = rng.integers(1, 256, (config.lanes, len(tile.taps)))
    record = np.repeat(np.array([0, 1], "<i4"), config.lanes).tobytes()
    parameters = stream.append_weights(record.ljust(config.record_bytes, b"\0"))
    stream.add(replace(command, weights=stream.append_weights(weights.tobytes())))
    stream.add(
        Drain(
            mode=Output.RAW,
            bank=1,
            buffer=output,
            pixel_step=4 * config.lanes,
            width=command.width * command.height,
            channels=config.lanes,
            tile_channels=config.lanes,
            parameters=parameters,
        )
    )


def _only_computing(stream: StreamBuilder) -> None:
    """Few of its many sums are kept, so that any accumulators can hold them. It ends the job with
    a mark, whose record must still reach memory."""
    compute, _ = blank_layer(stream, 45)
    height = 2 * DEADLOCK_CYCLES // compute.width
    stream.add(replace(compute, height=height, keep_x=15, keep_y=15, suspend=1, mark=1), AWAITED)


def _only_draining(stream: StreamBuilder) -> None:
    """Each DRAIN spends most of its time on a new table."""
    count, config = 12, stream.config
    compute, _ = blank_layer(stream, count)
    position = stream.append_weights(bytes(TABLE_BYTES + config.record_bytes))
    stream.add(compute, AWAITED)
    for _ in range(count):
        stream.add(Drain(bank=1, parameters=position, load_table=1), AWAITED)


LONELY = {"computing": _only_computing, "draining": _only_draining}


def lonely(add: Callable[[StreamBuilder], None], bench: Bench, dice: Dice) -> None:
    """One unit works alone for longer than the deadlock limit, with the bus idle."""
    add(stream := StreamBuilder(bench.config, dice.data()))
    run_stream(bench, dice, stream, _FAST)


def last_commands(bench: Bench, dice: Dice) -> None:
    """A job that ends in one unit's queued commands goes on through the gaps between them."""
    for number in range(len(Unit) + 1):
        stream = StreamBuilder(bench.config, dice.data())
        compute, drain = blank_layer(stream)
        last = (
            Load(memory=stream.scratch),
            Store(memory=stream.scratch),
            Weights(memory=stream.scratch, length=BUS_BYTES),
            replace(compute, suspend=1),
            Compute(idle=1),
            drain,
            Vector(bank=1, output=Element.INT8, program=(Instruction(a=Source.FIRST),)),
        )[number]
        if last is drain:
            stream.add(replace(compute, width=3), AWAITED)
        for _ in range(3):
            stream.add(last, AWAITED)
        run_stream(bench, dice, stream, _FAST)


def crowded_drains(bench: Bench, dice: Dice) -> None:
    """While a full queue of DRAINs holds up the stream, the idle array waits for output."""
    waits = []
    for count in (30, 60):
        stream = StreamBuilder(bench.config, dice.data())
        compute, _ = blank_layer(stream)
        position = stream.append_weights(bytes(TABLE_BYTES + bench.config.record_bytes))
        for _ in range(count // 30):
            stream.add(replace(compute, width=30, int8=1), [Unit.LOAD])
            for _ in range(30):
                stream.add(Drain(bank=1, parameters=position, load_table=1))
        waits.append(run_stream(bench, dice, stream, _FAST))
    cycles, blamed = (waits[1][name] - waits[0][name] for name in ("cycles", "waiting_output"))
    if blamed < 0.85 * cycles:
        raise HardwareError(f"waiting_output has only {blamed:,} of {cycles:,} cycles")


def crowded_totals(bench: Bench, dice: Dice) -> None:
    """Sums of one block follow each other at the full rate, until the queue of totals is full."""
    config, rng, tiles = bench.config, dice.data(), 4
    stream, pixels, channels = StreamBuilder(config, rng), config.block_pixels, config.columns
    weights = stream.append_weights(rng.bytes(tiles * config.tile_bytes))
    records = stream.append_weights(rng.bytes(tiles * config.multiplier_bytes(channels)))
    image = {"x_step": 1, "x_limit": pixels + config.rows, "y_limit": 1, "run": config.rows}
    stream.add(Compute(weights=weights, width=pixels, column_tiles=tiles, **image), AWAITED)
    drain = Drain(mode=Output.RAW, blocks=1, parameters=records, width=pixels, bank=1)
    every = tiles * channels
    stream.add(replace(drain, channels=every, tile_channels=channels, pixel_step=4 * every))
    stream.finish()
    run_stream(bench, dice, stream, _FAST)


def fair_reads(bench: Bench, dice: Dice) -> None:
    """Weights and loads share the bus about evenly, so that neither starves the other."""
    stream, beats = StreamBuilder(bench.config, dice.data()), 8 * OPEN_READ_BEATS
    filler = stream.place(np.zeros(beats * BUS_BYTES, np.uint8))
    stream.add(Weights(memory=filler, length=beats * BUS_BYTES), [Unit.LOAD])
    stream.add(Load(memory=stream.scratch, length=32 * BUS_BYTES, runs=beats // 8))
    compute, _ = blank_layer(stream)
    stream.add(replace(compute, suspend=1, mark=1))
    run_stream(bench, dice, stream, _FAST)
    loaded = read_records(bench, stream)[0]["input_beats"]
    loaded -= bench.config.activation_bytes // BUS_BYTES
    if not beats // 2 < loaded < 2 * beats:
        raise HardwareError(f"{loaded:,} beats were loaded beside {beats:,} of weights")


def idle_units(bench: Bench, dice: Dice) -> None:
    """A unit that ran out of commands long ago waits for nothing else, however the counts go on."""
    for busy in ([Unit.LOAD], [Unit.STORE], [Unit.COMPUTE, Unit.DRAIN]):
        stream = StreamBuilder(bench.config, dice.data())
        transfers = [Load(memory=stream.scratch), Store(memory=stream.scratch + 1, buffer=1)]
        commands = [*transfers, *blank_layer(stream)]
        for command in commands:
            stream.add(command)
        stream.repeat([c for c in commands if c.unit in busy], (1 << WAIT_BITS - 1) + 100)
        run_stream(bench, dice, stream, _FAST)
