"""Divides the work into phases. Each has one graph, which runs at several positions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from systolith.cosim.image import MAX_SIZE
from systolith.driver.compiler import ADDRESS_SPACE
from systolith.options import Options
from systolith.report.text import byte_size
from systolith.runs.hardware import Hardware
from systolith.runs.workload import Workload
from systolith_model.errors import require
from systolith_model.language import layers
from systolith_model.language.decoder import Batch, Decoder, FloatDecoder
from systolith_model.language.integer_decoder import LONGEST_CONTEXT, IntegerDecoder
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


def plan(prompt: int, tokens: int, context: int | None = None) -> dict[str, Plan]:
    """The prompt's batches are all alike, so the last may repeat a few tokens of the one before."""
    rows = -(-prompt // -(-prompt // MOST_ROWS))
    last = prompt - rows
    plans = {PREFILL: Plan(Batch(rows, last), [*range(0, last, rows), last])}
    if positions := range(prompt, prompt + tokens - 1):
        plans[DECODE] = Plan(Batch(1, (context or positions.stop) - 1), positions)
    return plans


def span(plans: Collection[tuple[Batch, Sequence[int]]]) -> range:
    """The positions that are read or written. Early windows reach back past 0."""
    first = min(positions[0] - batch.window for batch, positions in plans)
    return range(first, max(positions[-1] + batch.rows for batch, positions in plans))


def prepare(
    model: LanguageModel, plans: Mapping[str, Plan], options: Options, hardware: Hardware
) -> list[Phase]:
    """The phases share their weights."""
    exact, bits = options.backend == "reference", int(options.weight_bits or 0)
    widths = {} if exact else layers.choose_widths(model, bits)
    if not exact:
        _check_size(model, plans.values(), widths, options)
    operators, notes = layers.operators(model, widths), tuple(layers.conversions(model, widths))
    if left_out := [f"blk.{n} for {count}" for n, count in model.samples.items() if count > 1]:
        notes += (
            f"one block stands for all that are like it, in every figure: {', '.join(left_out)}",
        )
    phases = []
    for name, (batch, positions) in plans.items():
        decoder = (FloatDecoder if exact else IntegerDecoder)(model, operators, batch).build()
        graph = decoder.graph
        workload = Workload(options, hardware, graph, graph, graph, (), notes)
        phases.append(Phase(name, positions, decoder, workload))
    return phases


def _check_size(
    model: LanguageModel, plans: Collection[Plan], widths: layers.Widths, options: Options
) -> None:
    """By the weights and the cache alone, which are known before anything is compiled."""
    size, positions = model.dimensions, span(plans)
    context = max(batch.window + batch.rows for batch, _ in plans)
    require(
        context <= LONGEST_CONTEXT,
        f"the hardware attends to at most {LONGEST_CONTEXT:,} tokens, not {context:,}",
    )
    weights = sum(model.copies(x) * each for x, each in layers.matrix_bytes(model, widths).items())
    cache = len(positions) * size.layers * 2 * size.key_value_heads * (size.head_width + 2)
    room, memory = (MAX_SIZE, "simulated") if options.uses_rtl else (ADDRESS_SPACE, "addressable")
    require(
        weights + cache <= room or options.backend == "golden",
        f"it needs {byte_size(weights)} for weights and {byte_size(cache)} for the key-value "
        f"cache, but the {memory} memory has {byte_size(room)}",
    )
