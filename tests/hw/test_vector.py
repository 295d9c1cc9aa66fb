"""Streams that the vector unit must refuse, and numbers of lanes that no named design has."""

from dataclasses import replace

import numpy as np
import pytest

from systolith import cosim
from systolith.driver.runtime import HardwareFault
from systolith.regress.bench import Bench, TooLong
from systolith.regress.checks import streams
from systolith.regress.configs import SMALL
from systolith.regress.dice import Dice
from systolith_hw.config import BUS_BYTES
from systolith_hw.instructions import Instruction
from systolith_hw.isa import PREFIX, Load, Store, Vector, encode
from systolith_hw.registers import Fault
from tests.hw.jobs import SEED, execute

LONGEST = Vector(instructions=32, program=(Instruction(),) * 32)
LOAD_PREFIX = encode(Load(after_vector=1))[:BUS_BYTES]
MEANINGLESS = {
    "a": (6, 7, 12, 15),
    "b": (6, 12),
    "c": (7, 13),
    "result": (6, 7),
    "look_up": (2, 3),
    "combine": (12, 15),
    "finish": (3,),
    "vector": (6, 7),
    "scalar": (6, 7),
}
ILLEGAL = {
    "no instructions": encode(Vector(instructions=0, program=())),
    "too many": encode(Vector(instructions=33, program=(Instruction(),) * 33)),
    "half an instruction": encode(Vector())[:-BUS_BYTES],
    "output 6": encode(Vector(output=6)),
    "reduce 5": encode(Vector(reduce=5)),
    "a prefix at the end": LOAD_PREFIX,
    "another unit's prefix": LOAD_PREFIX + encode(Store()),
    **{
        f"a prefix for unit {unit}": (PREFIX | unit << 4).to_bytes(BUS_BYTES, "little")
        + encode(Load())
        for unit in (0, 7, 9)
    },
    **{
        f"{name} {value}": encode(Vector(program=(Instruction(**{name: value}),)))
        for name, values in MEANINGLESS.items()
        for value in values
    },
}


def test_illegal_streams_stop_the_job_and_the_next_job_runs():
    with cosim.simulate(SMALL) as device:
        for name, stream in ILLEGAL.items():
            with pytest.raises(HardwareFault) as stopped:
                execute(device, encode(LONGEST) + stream, address=0x100, size=0x2000)
            assert stopped.value.fault == Fault.ILLEGAL_COMMAND, name
            execute(device, encode(LONGEST) * 3, address=0x100, size=0x2000)


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [4, 16])
def test_random_programs(lanes):
    """With 16 lanes, a vector of words takes four beats, and each bank's RAMs are split."""
    sizes = {"activation_bytes": 8192 * lanes, "weight_bytes": 4096, "accumulator_bytes": 4096}
    config, ran = replace(SMALL, columns=2 * lanes, **sizes), 0
    assert config.vector_lanes == lanes
    with cosim.simulate(config, events=True, writes=config.bank_width) as device:
        bench = Bench(device, config, most_work=200_000)
        for seed in range(SEED, SEED + 30):
            try:
                streams.vector(bench, Dice(np.random.default_rng(seed)))
            except TooLong:
                continue
            ran += 1
    assert ran >= 15
