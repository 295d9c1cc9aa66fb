"""The estimate against the RTL, in the default configuration."""

import re
from dataclasses import astuple

import numpy as np
import pytest

from benchmarks import estimate as benchmark
from systolith import cosim, driver
from systolith.api import workload_for
from systolith.device import DRAM, SRAM, Memory
from systolith.driver.program import Counters
from systolith.examples import EXAMPLES
from systolith.options import Options
from systolith_hw.config import Config

# The one that has a full size is long even at its small one.
EXAMPLES_BY_LENGTH = [
    pytest.param(example, marks=[pytest.mark.slow] * bool(example.full_shape))
    for example in EXAMPLES
]


@pytest.fixture(scope="module")
def device():
    with cosim.simulate(Config()) as simulation:
        yield simulation


def compare(device, workload, memory):
    program = driver.compile_graph(workload.graph, Config(), memory)
    estimated = driver.estimate_program(program, memory)
    return benchmark.Comparison(estimated, benchmark.measure(device, workload, program, memory))


@pytest.mark.parametrize("example", EXAMPLES_BY_LENGTH, ids=lambda example: example.name)
def test_every_counter_of_the_examples_is_predicted(device, example):
    workload = workload_for(example.path, Options())
    for memory in (SRAM, DRAM):
        run = compare(device, workload, memory)
        assert abs(run.total_error) <= 0.03
        for guess, layer in zip(*run, strict=True):
            # In a slow memory, a fetch of commands at a layer's end may fall to the next layer.
            misplaced = abs(guess.command_bytes - layer.command_bytes) if memory == DRAM else 0
            moved = misplaced / memory.bytes_per_cycle
            if layer.cycles > benchmark.LONG_LAYER_CYCLES:
                assert abs(guess.cycles - layer.cycles) <= 0.10 * layer.cycles + moved
        estimated, measured = (np.array(astuple(sum(layers, Counters()))) for layers in run)
        assert estimated[1] == measured[1], "cycles of computing"
        assert estimated[6:].tolist() == measured[6:].tolist(), "bytes"
        np.testing.assert_allclose(estimated[2:6], measured[2:6], atol=0.04 * measured[0])


@pytest.mark.parametrize("memory", [Memory(32, 0), Memory(5, 20), Memory(1, 100)], ids=str)
def test_other_memories_are_predicted(device, memory):
    (example,) = (example for example in EXAMPLES if example.name == "tflite_network")
    assert abs(compare(device, workload_for(example.path, Options()), memory).total_error) <= 0.03


def test_the_benchmark_counts_a_miss():
    def layers(*cycles):
        return [Counters(count) for count in cycles]

    assert benchmark.Comparison(layers(20_000, 2190, 10), layers(20_000, 2000, 100)).on_target
    assert not benchmark.Comparison(layers(20_000, 2210), layers(20_000, 2000)).on_target
    assert not benchmark.Comparison(layers(20_700), layers(20_000)).on_target


def test_the_benchmark_prints_its_table(capsys):
    benchmark.main(["--array", "16x16", "--only", "tosa_conv_int4"])
    out = capsys.readouterr().out
    assert "| 16x16 | sram | 1 |" in out and "| 16x16 | dram | 1 |" in out
    assert "Outside" not in out


@pytest.mark.slow
def test_the_shared_graphs_are_predicted(shared, capsys):
    benchmark.main(["--array", "16x16", "--only", "/", "--most-cycles", "1000000"])
    out = capsys.readouterr().out
    rows = re.findall(r"\| 16x16 \| (\w+) \| \d\d \| (\S+)% \|.*\| (\S+)% \|", out)
    assert [memory for memory, *_ in rows] == ["sram", "dram"]
    for memory, total, layer in rows:
        # In a slow memory, two requests in the other order can move the end of a short layer.
        assert float(total) <= 3 and float(layer) <= {"sram": 10, "dram": 12}[memory]
