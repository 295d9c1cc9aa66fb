"""Ties `systolith_hw.timing` to the RTL.

The estimate is made of those latencies. On these short jobs it must equal the RTL to the cycle,
and it must miss if any one of the latencies is a cycle longer.
"""

from dataclasses import replace

import pytest

from systolith import cosim, driver
from systolith.device import Memory
from systolith.driver.program import Program, Segment
from systolith.regress.configs import NARROW, SMALL
from systolith_hw import timing
from systolith_hw.instructions import Element, Instruction, Multiply, Reduce
from systolith_hw.isa import Compute, Drain, Load, Output, Store, Vector, Weights, encode
from systolith_hw.registers import REGISTERS
from tests.hw.jobs import execute

MEMORY, ADDRESS, SIZE = Memory(16, 200), 0x1000, 0x2000
READY = [Weights(length=512), Load(length=16, runs=20)]
"""What comes after this LOAD finds its commands fetched and its weights in the buffer."""
PIXEL, RESULT = Compute(after_load=1), Drain(after_load=1, after_compute=1, bank=1)
STORED = Vector(after_load=1, output=Element.WORD, bank=1)
ROWS = Instruction(vector=Element.INT8, scalar=Element.INT8, scalar_row_step=1)

JOBS = {
    "weights": [Weights(length=16)],
    "loads": [Load(), Load(after_load=1)],
    "a store": [Store()],
    "many commands": [Weights(length=16)] * 150,
    "a long read": [Load(length=256, runs=12)],
    "tiles": [*READY, replace(PIXEL, kernel_height=5, suspend=1)],
    "computes": [*READY, *[replace(PIXEL, width=6, suspend=1)] * 4],
    "a mark": [*READY, replace(PIXEL, mark=1, suspend=1)],
    "two lines": [
        *READY,
        replace(PIXEL, depthwise=1, two_lines=1, y_step=8, kernel_height=3, height=7, keep_y=2),
    ],
    "a result": [*READY, PIXEL, Drain(bank=1)],
    "a full result queue": [*READY, replace(PIXEL, width=91), Drain(bank=1, width=91)],
    "int8 results": [*READY, replace(PIXEL, width=91, int8=1), Drain(bank=1, width=91)],
    "column tiles": [
        *READY,
        replace(PIXEL, width=9, column_tiles=3, int8=1),
        replace(RESULT, width=9, channels=3),
    ],
    "late records": [*READY, PIXEL, Weights(after_compute=1, length=32), Drain(parameters=512)],
    "a table": [*READY, PIXEL, replace(RESULT, load_table=1)],
    "drains": [*READY, replace(PIXEL, width=30, int8=1), *[replace(RESULT, width=15)] * 2],
    "raw drains": [
        *READY,
        replace(PIXEL, width=10),
        *[replace(RESULT, mode=Output.RAW, width=5, small_records=1)] * 2,
    ],
    "vectors": [*READY, *[replace(STORED, length=50)] * 2],
    "a long program": [Vector(instructions=4, program=(Instruction(),) * 4)],
    "strips": [*READY, replace(STORED, rows=9, length=5, instructions=2, program=(ROWS, ROWS))],
    "a reduction": [*READY, replace(STORED, output=Element.NONE, reduce=Reduce.SUM)],
    "quotients": [
        *READY,
        replace(STORED, rows=3, program=(Instruction(multiply=Multiply.DIVIDE),)),
    ],
    "a vector table": [*READY, replace(STORED, load_table=1)],
    "an idle compute": [*READY, STORED, Compute(after_vector=1, idle=1, mark=1)],
    "idle after work": [*READY, replace(PIXEL, width=20, suspend=1), Compute(idle=1)],
}
DESIGNS = {SMALL: ("verilator", JOBS), NARROW: ("icarus", ("loads", "a store"))}
NAMES = [name for name, value in vars(timing).items() if name.isupper() and type(value) is int]
LATENCIES = [name for name in NAMES[NAMES.index("FETCH_REQUEST") :] if name != "COMPUTE_TURNAROUND"]
"""Those that follow from the RTL's logic, but for one that is a sum of others."""


def estimated(config, job):
    commands = JOBS[job]
    size = len(b"".join(map(encode, commands)))
    segment = Segment((), (), (), tuple(commands), ADDRESS, size, 0)
    layers = driver.estimate_turns(Program(config, (segment,), (), 0, {}), MEMORY)
    return sum(layer.cycles for layer in layers)


@pytest.fixture(scope="module")
def measured():
    cycles = {}
    for config, (simulator, jobs) in DESIGNS.items():
        with cosim.simulate(config, simulator, memory=MEMORY, size=SIZE) as device:
            for job in jobs:
                execute(device, b"".join(map(encode, JOBS[job])), address=ADDRESS, size=SIZE)
                cycles[config, job] = device.read_register(REGISTERS["cycles"].offset)
    return cycles


def test_the_estimate_equals_the_rtl(measured):
    assert {case: estimated(*case) for case in measured} == measured


@pytest.mark.parametrize("name", LATENCIES)
def test_a_wrong_latency_would_show(measured, monkeypatch, name):
    monkeypatch.setattr(timing, name, getattr(timing, name) + 1)
    assert any(estimated(*case) != cycles for case, cycles in measured.items())
