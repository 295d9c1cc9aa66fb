"""Single components in Amaranth's simulator, held to the timing that their docstrings give."""

import random
from collections import deque
from operator import mul

import numpy as np
import pytest
from amaranth.sim import Simulator

from systolith.regress.configs import OBLONG, SMALL
from systolith_hw import isa, timing
from systolith_hw.buffers.bank import Bank
from systolith_hw.compute.accumulator import Accumulator
from systolith_hw.compute.array import Array
from systolith_hw.compute.results import ResultQueue
from systolith_hw.config import Config
from systolith_hw.control.queue import CommandQueue
from systolith_hw.drain.requantize import Requantizer
from tests.hw.jobs import INT8, SEED, scaled, wrapped


@pytest.fixture
def choose():
    return random.Random(SEED)


def simulate(component, testbench):
    simulator = Simulator(component)
    simulator.add_clock(1e-6)
    simulator.add_testbench(testbench)
    simulator.run()


@pytest.mark.parametrize(("rows", "columns"), [(5, 6), (33, 4)])
def test_the_array_swaps_tiles_without_a_gap(choose, rows, columns):
    config = Config(rows=rows, columns=columns)
    array, lanes = Array(config), config.lanes
    tiles = [[choose.choices(range(-8, 8), k=rows) for _ in range(columns)] for _ in range(4)]
    vectors = [choose.choices(INT8, k=rows) for _ in range(len(tiles) * lanes)]

    async def testbench(ctx):
        # Each tile loads while the one before it computes, and serves `lanes` vectors.
        for cycle in range(lanes + len(vectors) + timing.array(config)):
            tile, lane = divmod(cycle, lanes)
            ctx.set(array.tile.load, lane == 0 and tile < len(tiles))
            ctx.set(array.inputs.wave.swap, lane == 0 and 1 <= tile <= len(tiles))
            if tile < len(tiles):
                pairs = zip(tiles[tile][lane], tiles[tile][lanes + lane], strict=True)
                ctx.set(array.tile.weights, [{"low": a, "high": b - (a < 0)} for a, b in pairs])
            if 0 <= cycle - lanes < len(vectors):
                ctx.set(array.inputs.vector, vectors[cycle - lanes])
            if (wave := cycle - lanes - timing.array(config)) >= 0:
                sums = [sum(map(mul, vectors[wave], column)) for column in tiles[wave // lanes]]
                assert list(ctx.get(array.outputs.sums)) == sums
            await ctx.tick()

    simulate(array, testbench)


@pytest.mark.parametrize("maximum", [False, True], ids=["total", "maximum"])
def test_the_accumulator_keeps_a_sum_for_each_pixel(choose, maximum):
    accumulator, pixels = Accumulator(OBLONG), OBLONG.accumulator_depth
    terms = [[choose.choices(INT8, k=OBLONG.columns) for _ in range(pixels)] for _ in range(3)]

    async def testbench(ctx):
        found = []
        for tile, vectors in enumerate([*terms, terms[0]]):
            for pixel, vector in enumerate(vectors):
                wave = {"valid": 1, "swap": pixel == 0, "first": tile == 0, "last": tile == 2}
                ctx.set(accumulator.terms.wave, wave | {"maximum": maximum})
                ctx.set(accumulator.terms.sums, vector)
                if ctx.get(accumulator.finished.valid):
                    found.append(list(ctx.get(accumulator.finished.sums)))
                await ctx.tick()
        join = max if maximum else sum
        assert found == np.apply_along_axis(join, 0, terms).tolist()

    simulate(accumulator, testbench)


@pytest.mark.parametrize("int8_share", [0, 0.5, 1])
def test_the_result_queue_keeps_the_order_of_pixels_of_both_widths(choose, int8_share):
    queue, lanes, entries = ResultQueue(SMALL), SMALL.lanes, 2 * SMALL.accumulator_depth

    async def testbench(ctx):
        held, free, most = deque(), entries, 0
        for cycle in range(300):
            int8 = choose.random() < int8_share
            sums = choose.choices(range(-(2**31), 2**31), k=SMALL.columns)
            free += ctx.get(queue.released)
            if entering := cycle < 200 and free >= 2 - int8:
                held.append(sums[:lanes] if int8 else sums)
                free, most = free - (2 - int8), max(most, len(held))
            ctx.set(queue.finished.valid, entering)
            ctx.set(queue.finished.int8, int8)
            ctx.set(queue.finished.sums, sums)
            ctx.set(queue.results.ready, leaving := cycle > 40 and choose.random() < 0.7)
            if leaving and ctx.get(queue.results.valid):
                oldest = held.popleft()
                for first in range(0, len(oldest), lanes):
                    ctx.set(queue.results.upper, first > 0)
                    assert list(ctx.get(queue.results.sums)) == oldest[first : first + lanes]
            await ctx.tick()
        assert (len(held), free) == (0, entries)
        assert most >= SMALL.result_depth(int8=int8_share == 1)

    simulate(queue, testbench)


def test_a_split_bank_reads_two_vectors_at_an_odd_distance(choose):
    config = Config(rows=4, columns=32, activation_bytes=4096)
    bank, size, width = Bank(config), config.bank_bytes, config.bank_width
    contents = choose.randbytes(size)

    async def testbench(ctx):
        ctx.set(bank.writing, 1)
        for address in range(5, size + 5, width):
            word = int.from_bytes((2 * contents)[address : address + width], "little")
            ctx.set(bank.write, {"address": address, "mask": 2**width - 1, "data": word})
            await ctx.tick()
        ctx.set(bank.reading, 1)
        for _ in range(40):
            address, pitch = choose.randrange(size), config.two_line_pitch(choose.randrange(999))
            ctx.set(bank.read, {"address": address, "skip": pitch // width})
            await ctx.tick().repeat(timing.BANK_READ)
            lines = ((2 * contents)[start : start + width] for start in (address, address + pitch))
            assert ctx.get(bank.data).to_bytes(2 * width, "little") == b"".join(lines)

    simulate(bank, testbench)


def test_the_bank_reads_and_writes_at_any_address(choose):
    bank, size, width = Bank(SMALL), SMALL.bank_bytes, SMALL.bank_width

    async def testbench(ctx):
        contents, expected = bytearray(size), []
        ctx.set(bank.reading, 1)
        ctx.set(bank.writing, 1)
        for cycle in range(200):
            # Near the wrap, and each read well clear of the writes that are not yet made.
            base = cycle // 20 % 2 * size // 2 - 2 * width
            address, skip = (base + choose.randrange(2 * width)) % size, choose.randrange(2)
            segments = sorted(choose.choices(range(SMALL.packed_rows), k=width))
            ctx.set(bank.read, {"address": address, "skip": skip, "segments": segments})
            places = (address + n + segment * skip * width for n, segment in enumerate(segments))
            expected.append(bytes(contents[place % size] for place in places))

            address = (base + size // 2 + choose.randrange(3 * width)) % size
            data, mask = choose.randbytes(width), choose.getrandbits(width)
            word = int.from_bytes(data, "little")
            ctx.set(bank.write, {"address": address, "mask": mask, "data": word})
            for n in range(width):
                if mask >> n & 1:
                    contents[(address + n) % size] = data[n]
            if cycle >= timing.BANK_READ:
                found = ctx.get(bank.data).to_bytes(width, "little")
                assert found == expected[cycle - timing.BANK_READ]
            await ctx.tick()

    simulate(bank, testbench)


def test_the_requantizer_looks_up_every_entry_of_its_table(choose):
    unit, table = Requantizer(), choose.randbytes(256)

    async def testbench(ctx):
        for index in range(64):
            entries = int.from_bytes(table[4 * index : 4 * index + 4], "little")
            ctx.set(unit.table, {"valid": 1, "index": index, "entries": entries})
            await ctx.tick()
        ctx.set(unit.limits, {"zero_point": -128, "minimum": -128, "maximum": 127})
        ctx.set(unit.look_up, 1)
        for cycle in range(256 + timing.REQUANTIZE):
            operands = {"bias": -2, "carry": 1, "multiplier": 2, "shift": 3}
            ctx.set(unit.operands, operands)
            ctx.set(unit.value, 4 * (cycle - 1))
            if cycle >= timing.SCALE:
                assert ctx.get(unit.scaled) == scaled(4 * (cycle - timing.SCALE) - 1, 2, 3, False)
            if cycle >= timing.REQUANTIZE:
                assert ctx.get(unit.result) == wrapped(table[cycle - timing.REQUANTIZE], 8)
            await ctx.tick()

    simulate(unit, testbench)


async def deal(ctx, queue, command):
    data = isa.encode(command)
    for start in range(0, len(data), 16):
        assert ctx.get(queue.words.ready)
        ctx.set(queue.words.payload, int.from_bytes(data[start : start + 16], "little"))
        ctx.set(queue.words.valid, 1)
        await ctx.tick()
    ctx.set(queue.words.valid, 0)
    await ctx.tick().repeat(8)


def test_a_queue_offers_a_command_when_the_count_has_wrapped_round_to_it():
    queue = CommandQueue(isa.Drain)

    async def testbench(ctx):
        ctx.set(queue.counts, {"store": 2**isa.WAIT_BITS - 1})
        await deal(ctx, queue, isa.Drain(after_store=1, total_maximum=-3))
        for count in (0, 1):
            assert (ctx.get(queue.unit.commands.valid), ctx.get(queue.unmet)) == (0, 0b1000)
            ctx.set(queue.counts.store, count)
            await ctx.tick().repeat(3)
        assert ctx.get(queue.unit.commands.valid)
        assert ctx.get(queue.unit.commands.payload.total_maximum) == -3

    simulate(queue, testbench)


@pytest.mark.parametrize("kind", [isa.Weights, isa.Load, isa.Compute, isa.Drain])
def test_a_queue_refuses_each_count_of_zero(kind):
    queue = CommandQueue(kind)

    for name in (field.name for field in isa.fields_of(kind) if field.positive):

        async def testbench(ctx, name=name):
            await deal(ctx, queue, kind(**{name: 0}))
            assert (ctx.get(queue.illegal), ctx.get(queue.unit.commands.valid)) == (1, 0), name

        simulate(queue, testbench)
