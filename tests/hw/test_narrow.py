"""The adapters of a narrow bus, in Amaranth's simulator."""

import random
from collections import deque

import pytest

from systolith_hw.bus.narrow import NarrowReader, NarrowWriter
from tests.hw.jobs import SEED
from tests.hw.test_units import simulate

pytestmark = pytest.mark.parametrize("bits", [32, 64])

BEATS = 40


def carry(adapter, source, sink, channel, names, items, count, stall):
    """Offers `items` at `source`. Gives the `count` that `sink` then takes, and their cycles."""
    choose, waiting, found, cycles = random.Random(SEED), deque(items), [], []

    def signals(side):
        return [getattr(side, channel + name) for name in ("valid", "ready", *names)]

    async def testbench(ctx):
        (valid, ready, *offer), (offered, taking, *payload) = signals(source), signals(sink)
        for cycle in range(40 * BEATS):
            if not ctx.get(valid):
                ctx.set(valid, bool(waiting) and choose.random() >= stall)
                for n, signal in enumerate(offer):
                    noise = choose.getrandbits(len(signal))
                    ctx.set(signal, waiting[0][n] if ctx.get(valid) else noise)
            # A sink that stalls also waits for `valid`, as AXI allows.
            ctx.set(taking, not stall or (ctx.get(offered) and choose.random() >= stall))
            if ctx.get(offered) and ctx.get(taking):
                found.append(tuple(map(ctx.get, payload)))
                cycles.append(cycle)
            taken = ctx.get(valid) and ctx.get(ready)
            await ctx.tick()
            if taken:
                waiting.popleft()
                ctx.set(valid, 0)
            if len(found) == count and not ctx.get(offered):
                break

    simulate(adapter, testbench)
    return found, cycles


def split(value, bits, parts):
    return [value >> bits * part & (1 << bits) - 1 for part in range(parts)]


@pytest.mark.parametrize("stall", [0, 0.5])
def test_parts_are_gathered_and_an_error_in_one_fails_its_beat_alone(bits, stall):
    adapter, parts, choose = NarrowReader(bits), 128 // bits, random.Random(SEED)
    beats, transfers = [], []
    for number in range(BEATS):
        data, error, last = choose.getrandbits(128), choose.choice((2, 3)), number % 3 == 0
        failing = number % (parts + 1)
        beats.append((data, error * (failing < parts), last))
        for part, word in enumerate(split(data, bits, parts)):
            transfers.append((word, error * (part == failing), last and part == parts - 1))
    names = ("data", "resp", "last")
    found, cycles = carry(adapter, adapter.bus, adapter.master, "r", names, transfers, BEATS, stall)
    assert found == beats
    assert stall or cycles == [*range(parts, parts * BEATS + 1, parts)]


@pytest.mark.parametrize("stall", [0, 0.5])
def test_beats_are_sent_in_parts_with_their_strobes(bits, stall):
    adapter, parts, choose = NarrowWriter(bits), 128 // bits, random.Random(SEED)
    beats = [(choose.getrandbits(128), choose.getrandbits(16), n % 3 == 0) for n in range(BEATS)]
    transfers = []
    for data, strobes, last in beats:
        lasts = [False] * (parts - 1) + [last]
        words = split(data, bits, parts), split(strobes, bits // 8, parts)
        transfers += zip(*words, lasts, strict=True)
    names, count = ("data", "strb", "last"), len(transfers)
    found, cycles = carry(adapter, adapter.master, adapter.bus, "w", names, beats, count, stall)
    assert found == transfers
    assert stall or cycles == [*range(1, count + 1)]


@pytest.mark.parametrize(("kind", "channel"), [(NarrowReader, "ar"), (NarrowWriter, "aw")])
def test_a_burst_keeps_its_bytes(bits, kind, channel):
    adapter, bursts = kind(bits), [(0x1000 - 16 * beats, beats - 1, 4) for beats in range(1, 17)]
    names = ("addr", "len", "size")
    found, _ = carry(adapter, adapter.master, adapter.bus, channel, names, bursts, 16, 0.5)
    ends = [(address, address + (more + 1 << size), 8 << size) for address, more, size in found]
    assert ends == [(address, 0x1000, bits) for address, _, _ in bursts]
