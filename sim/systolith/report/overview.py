"""Sums up a report that has too many layers to read one by one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from systolith.report.schema import CAUSES, Layer
from systolith.report.text import dimensions

MANY_LAYERS = 24
"""A report with more opens with its kinds of operator and its slowest layers."""
MOST_ROWS = 200
"""The terminal gets no table of more layers than this."""
SLOWEST = 10

_SHORT_NAMES = {"conv2d": "conv", "depthwise_conv2d": "dw", "fully_connected": "fc"}


class Kind(NamedTuple):
    """The layers with one operator and one placement, summed."""

    label: str
    placement: str
    layers: int
    macs: int
    cycles: int
    utilization: float
    causes: dict[str, int]
    vector_cycles: int
    energy_microjoules: float


def operator_label(layer: Mapping[str, Any]) -> str:
    """As `conv3x3`, since convolutions of different kernels use the array very differently."""
    label, kernel = _SHORT_NAMES.get(layer["op"], str(layer["op"])), layer["kernel"]
    return label + dimensions(kernel) if kernel and label in ("conv", "dw") else label


def sum_label(layers: int) -> str:
    """For the last row of the kinds. Scripts look for one row called Total, and no more."""
    return "Total" if layers > MOST_ROWS else "All"


def kinds(layers: Sequence[Layer]) -> list[Kind]:
    """From the most cycles down, and then from the most MACs."""
    groups = defaultdict(list)
    for layer in layers:
        groups[operator_label(layer), layer["placement"]].append(layer)
    found = (_kind(*key, members) for key, members in groups.items())
    return sorted(found, key=lambda kind: (-kind.cycles, -kind.macs, -kind.layers))


def slowest(layers: Sequence[Layer], count: int = SLOWEST) -> list[Layer]:
    timed = (layer for layer in layers if layer["cycles"])
    return sorted(timed, key=lambda layer: -layer["cycles"])[:count]


def _kind(label: str, placement: str, layers: Sequence[Layer]) -> Kind:
    cycles = sum(layer["cycles"] for layer in layers)
    ideal = sum(layer["utilization"] * layer["cycles"] for layer in layers)
    return Kind(
        label=label,
        placement=placement,
        layers=len(layers),
        macs=sum(layer["macs"] for layer in layers),
        cycles=cycles,
        utilization=ideal / max(cycles, 1),
        causes={cause: sum(layer["causes"][cause] for layer in layers) for cause in CAUSES},
        vector_cycles=sum(layer["vector_cycles"] for layer in layers),
        energy_microjoules=sum(layer["energy_microjoules"] for layer in layers),
    )
