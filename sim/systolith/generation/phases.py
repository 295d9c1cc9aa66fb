"""Divides the work into phases. Each has one graph, which runs at several positions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from systolith.options import Options
from systolith.runs.hardware import Hardware
from systolith.runs.workload import Workload
from systolith_model.errors import require
from systolith_model.language import layers
from systolith_model.language.decoder import Batch, Decoder, FloatDecoder
from systolith_model.language.integer_decoder import IntegerDecoder
from systolith_model.language.model import LanguageModel

PREFILL, DECODE = "prefill", "decode"
MOST_ROWS = 32
"""A batch of this many tokens keeps the array busy for as long as its weights take to come."""


class Plan(NamedTuple):
    batch: Batch
    positions: Sequence[int]
    """Of the first token of each run."""


@dataclass(frozen=True, eq=False)
class Phase:
    name: str
    positions: Sequence[int]
    decoder: Decoder
    workload: Workload


def plan(prompt: int, tokens: int) -> dict[str, Plan]:
    """The prompt's batches are all alike, so the last may repeat a few tokens of the one before."""
    rows = -(-prompt // -(-prompt // MOST_ROWS))
    last = prompt - rows
    plans = {PREFILL: Plan(Batch(rows, last), [*range(0, last, rows), last])}
    if positions := range(prompt, prompt + tokens - 1):
        plans[DECODE] = Plan(Batch(1, positions[-1]), positions)
    return plans


def prepare(
    model: LanguageModel, plans: Mapping[str, Plan], options: Options, hardware: Hardware
) -> list[Phase]:
    """The phases share their weights."""
    exact, bits = options.backend == "reference", int(options.weight_bits or 0)
    widths = {} if exact else layers.choose_widths(model, bits)
    operators, notes = layers.operators(model, widths), tuple(layers.conversions(model, widths))
    require(options.backend in ("reference", "golden"), "only reference and golden run it yet")
    phases = []
    for name, (batch, positions) in plans.items():
        decoder = (FloatDecoder if exact else IntegerDecoder)(model, operators, batch).build()
        graph = decoder.graph
        workload = Workload(options, hardware, graph, graph, graph, (), notes)
        phases.append(Phase(name, positions, decoder, workload))
    return phases
