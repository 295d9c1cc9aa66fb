"""The timing model's parts, and what holds of any estimate. No simulator is needed."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from systolith import driver
from systolith.device import DRAM, SRAM, Memory
from systolith.driver.program import Program, Segment
from systolith.driver.timing.estimate.clock import Clock, Flow, Log
from systolith.driver.timing.estimate.packets import transfer_traffic
from systolith.errors import HardwareError
from systolith.regress.graphs import random_network
from systolith_hw import isa
from systolith_hw.config import Config
from systolith_model.passes import lower

SMALL = Config(rows=4, columns=4, activation_bytes=2048, weight_bytes=1024, accumulator_bytes=512)


def estimate(commands, memory=SRAM, **settings):
    size = sum(16 * isa.words_of(command) for command in commands)
    segment = Segment((), (), (), tuple(commands), 0, size, 0)
    (counters,) = driver.estimate_turns(Program(Config(**settings), (segment,), (), 0, {}), memory)
    return counters


def test_a_flow_is_even_within_its_spans():
    flow = Flow(Clock())
    flow.add(10, 20, 10)
    flow.add(30, 50, 5)
    assert [flow.at(cycle) for cycle in (0, 15, 25, 38, 99)] == [0, 5, 10, 12, 15]
    assert [flow.when(amount) for amount in (0, 4, 10, 11, 15)] == [0, 14, 20, 34, 50]
    # Five cycles free, ten taken, ten free, and then one in four is taken.
    assert [flow.delay(5, needed) for needed in (4, 6, 18, 100)] == [0, 10, 11, 15]
    # Work that needs the port in every other cycle is halted too, but slowed only half as much.
    assert [flow.pace(start, 4, 0.5) for start in (5, 10, 30)] == [1, 0, 6 / 7]


def test_processes_take_turns_in_order_of_time():
    clock, seen = Clock(), []
    log = Log(clock)

    def sleeper(name, *cycles):
        for cycle in cycles:
            yield cycle
            seen.append((name, clock.now))
        log.add(clock.now)

    def waiter():
        yield log
        seen.append(("woken", clock.now))

    clock.run([sleeper("a", 3, 9), sleeper("b", 1, 5), waiter()])
    assert seen == [("b", 1), ("a", 3), ("b", 5), ("woken", 5), ("a", 9)]


@pytest.mark.parametrize("seed", range(20))
def test_a_transfer_is_cut_at_every_page(seed):
    address, length, step, plane_step = np.random.default_rng(seed).integers(1, 700, 4).tolist()
    steps = {"memory_run_step": step, "memory_plane_step": plane_step}
    load = isa.Load(memory=address, length=length, runs=5, planes=3, **steps)
    starts = [address + plane * plane_step + run * step for plane in range(3) for run in range(5)]
    runs = [np.unique(np.arange(start, start + length) // 16) for start in starts]
    bursts = [int(n) for beats in runs for n in np.unique(beats // 16, return_counts=True)[1]]
    assert transfer_traffic(load, 1).packets == tuple((beats, 1) for beats in bursts)
    assert np.sum(transfer_traffic(load, 8).packets, axis=0).tolist() == [sum(bursts), len(bursts)]


@pytest.mark.parametrize(
    ("memory", "length", "cycles_a_beat"),
    [
        (SRAM, 256, 1),
        (DRAM, 256, 4),
        (DRAM, 16, 500 / 64),  # 64 bursts may be open
        (Memory(16, 2000), 256, 2000 / 144),  # and 144 beats
    ],
)
def test_the_pace_of_a_long_load(memory, length, cycles_a_beat):
    counters = estimate([isa.Load(length=length, runs=16000, memory_run_step=256)], memory)
    assert counters.input_bytes == length * 16000
    assert counters.cycles == pytest.approx(length * 1000 * cycles_a_beat, rel=0.03)


@pytest.mark.parametrize(("bytes_per_cycle", "cycles"), [(8, 16384), (16, 8192), (32, 4096)])
def test_reads_and_writes_share_the_bandwidth(bytes_per_cycle, cycles):
    commands = [isa.Load(length=65536), isa.Store(length=65536, bank=1)]
    assert estimate(commands, Memory(bytes_per_cycle, 1)).cycles == pytest.approx(cycles, abs=60)


@pytest.mark.parametrize(("bytes_per_cycle", "cycles"), [(4, 32768), (5, 26214), (16, 16384)])
def test_a_narrow_bus_limits_each_direction(bytes_per_cycle, cycles):
    commands = [isa.Load(length=65536), isa.Store(length=65536, bank=1)]
    counters = estimate(commands, Memory(bytes_per_cycle, 1), bus_bits=32)
    assert counters.cycles == pytest.approx(cycles, abs=80)


def test_dependencies_hold_beyond_the_wrap_of_their_counts():
    def chained(count):
        commands = []
        for n in range(count):
            commands.append(isa.Load(after_load=n % 2**14, after_store=n % 2**14))
            commands.append(isa.Store(after_load=(n + 1) % 2**14, after_store=n % 2**14))
        return estimate(commands).cycles

    assert chained(17_000) == pytest.approx(17 * chained(1000), rel=0.005)
    assert chained(1000) > 1000 * 2 * SRAM.latency


def test_a_program_that_would_hang_is_reported():
    with pytest.raises(HardwareError, match="STORE stops after 1 commands"):
        estimate([isa.Load(), isa.Store(after_load=1), isa.Store(after_load=2)])


@pytest.mark.parametrize("seed", range(12))
def test_counters_add_up_for_any_graph_and_hardware(seed):
    graph = lower(random_network(np.random.default_rng(seed)))
    config = (SMALL, Config(), replace(Config(), rows=9, columns=22))[seed % 3]
    memory = (SRAM, DRAM, Memory(3, 0), Memory(1024, 7))[seed % 4]
    program = driver.compile_graph(graph, config, memory)
    layers = driver.estimate_program(program, memory)
    assert len(layers) == sum(len(segment.layers) for segment in program.segments)
    for values in map(astuple, layers):
        assert all(type(value) is int and value >= 0 for value in values)
        assert values[0] == sum(values[1:6]) >= values[-1]
    assert sum(x.command_bytes for x in layers) == sum(s.command_bytes for s in program.segments)
