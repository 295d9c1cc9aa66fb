import pytest

from systolith.device import DRAM, SRAM
from systolith.report.limits import limit
from systolith.report.schema import CAUSES


@pytest.mark.parametrize(
    ("causes", "utilization", "memory", "start"),
    [
        ((95, 5, 0, 0, 0), 0.95, DRAM, "The array's size: the layer runs at 95%"),
        (
            (90, 5, 5, 0, 0),
            0.45,
            SRAM,
            "Its shape: the array computes in 90% of the cycles, but the layer fills only 50%",
        ),
        (
            (20, 80, 0, 0, 0),
            0.2,
            DRAM,
            "Memory bandwidth: the bus is busy 90% of the time, most of all with weights",
        ),
        ((20, 80, 0, 0, 0), 0.2, SRAM, "Weights: the array waits for a tile in 80%"),
        ((30, 0, 10, 60, 0), 0.2, SRAM, "Output: "),
        ((10, 0, 90, 0, 0), 0.1, SRAM, "The vector unit: it works in 60% of the cycles"),
    ],
)
def test_the_sentence_names_the_largest_loss(causes, utilization, memory, start):
    layer = {
        "cycles": 100,
        "executed_macs": 1,
        "vector_cycles": 60 * (causes[0] == 10),
        "utilization": utilization,
        "causes": dict(zip(CAUSES, causes, strict=True)),
        "bytes": {"weights": 300, "inputs": 40, "outputs": 20, "commands": 0},
    }
    assert limit(layer, memory, 128).startswith(start)
