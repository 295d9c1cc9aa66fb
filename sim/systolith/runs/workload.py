"""Turns a graph and the user's options into the integer graph that the hardware must equal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from threadpoolctl import threadpool_limits

from systolith import driver
from systolith.driver.program import Program
from systolith.options import Options, parse_names
from systolith.report.text import count
from systolith.runs import inputs
from systolith.runs.hardware import Hardware
from systolith.runs.sequence import Steps, quantize_with_state, split_runs
from systolith_model.errors import blame
from systolith_model.formats import check_tflite
from systolith_model.graph import Array, Graph
from systolith_model.passes import lower
from systolith_model.quantize import is_float, spell_floats
from systolith_model.quantize.samples import Samples, select

_WEIGHT_BITS: dict[str, Literal[4, 8, "auto"]] = {"4": 4, "8": 8, "auto": "auto"}
_FROM_INITIAL_STATE = "the model has state, and starts from its initial state"
_OF_A_SEQUENCE = "; the outputs are those of every step, and the cycles those of the first"
_STATE_IS_NOT_SAVED = (
    "--save-tflite writes a model without state: each state becomes a further input and a further "
    "output, and the caller must pass it from each run to the next"
)


@dataclass(frozen=True)
class Workload:
    options: Options
    hardware: Hardware
    source: Graph
    """As its file defines it."""
    quantized: Graph
    """`source`, with whatever had to be quantized anew."""
    graph: Graph
    """What the backend runs: `quantized`, lowered for the driver."""
    sequence: Sequence[Samples]
    """The inputs of each run. Only a graph with state has more than one."""
    assumptions: tuple[str, ...]
    savable: Graph | None = None
    """For `--save-tflite`: `quantized` before its float operators were spelled out."""

    @property
    def inputs(self) -> Samples:
        """Those of the first run, with the initial state."""
        return {**self.sequence[0], **self.graph.initial_state}

    @property
    def requantized(self) -> bool:
        return self.quantized.nodes != self.source.nodes

    @property
    def warnings(self) -> list[str]:
        unused = self.options.unused(self.assumptions)
        saves_state = self.options.save_tflite is not None and bool(self.source.states)
        saved = [_STATE_IS_NOT_SAVED] * saves_state
        return [*self.graph.warnings, *self.hardware.warnings, *unused, *saved]

    def steps(self, batches: Sequence[Samples] = ()) -> Steps:
        """Of the workload's own sequence, or else of `batches`, which are none."""
        return Steps(self.graph, batches or self.sequence, is_sequence=not batches)

    def compile(self, *, observe: bool = False, fuse: bool = True) -> Program:
        return driver.compile_graph(self.graph, *self.hardware, observe=observe, fuse=fuse)


def prepare(
    source: Graph,
    values: Mapping[str, Array],
    assumptions: Sequence[str],
    options: Options,
    hardware: Hardware,
) -> Workload:
    """The reference backend runs the source itself, so nothing is quantized for it."""
    sequence = split_runs(source, values)
    if source.states:
        assumptions = [*assumptions, _FROM_INITIAL_STATE + _OF_A_SEQUENCE * (len(sequence) > 1)]
    if options.backend == "reference":
        notes = (*source.assumptions, *assumptions)
        return Workload(options, hardware, source, source, source, sequence, notes)
    calibration, more = _calibration(source, options)
    spared = parse_names("--keep-float", options.keep_float)
    quantizer = partial(
        quantize_with_state, source, seed=options.seed, rewrite=options.rewrite, keep_float=spared
    )
    weight_bits, saves = _WEIGHT_BITS.get(str(options.weight_bits)), options.save_tflite is not None
    # Fitting weights is many small products, on which BLAS's threads mostly wait for each other.
    with threadpool_limits(1):
        if saves:
            first = select(source, calibration or values, slice(1))
            _rehearse_saving(source, partial(quantizer, inputs=first, savable=True), options)
        quantized = quantizer(
            weight_bits=weight_bits,
            calibration=calibration,
            inputs=values,
            error_budget=options.error_budget,
            layer_cycles=partial(_layer_cycles, hardware),
            savable=saves,
        )
    savable = quantized if saves else None
    quantized = spell_floats(savable, source, weight_bits) if savable else quantized
    graph = lower(quantized)
    notes = (*graph.assumptions, *assumptions, *more)
    return Workload(options, hardware, source, quantized, graph, sequence, notes, savable)


def _calibration(source: Graph, options: Options) -> tuple[dict[str, Array] | None, list[str]]:
    if options.calibration is None:
        return None, []
    given = inputs.load(options.calibration, "--calibration")
    samples = inputs.samples_for(source, given, options, "calibration data")
    used = f"the calibration data is {count(samples.size, 'sample')} from {given.origin}"
    return samples.values, [*samples.assumptions, used]


def _rehearse_saving(source: Graph, quantizer: Callable[..., Graph], options: Options) -> None:
    """Calibrating and fitting int4 weights can take minutes. Whether TFLite can express the result
    already shows in a graph with int8 weights, quantized on one batch."""
    bits = str(options.weight_bits or (4 if is_float(source) else 8))
    if bits != "8" or options.calibration is not None:
        rough = quantizer(weight_bits=8)
        with blame(file=str(options.save_tflite)):
            check_tflite(rough if bits == "8" else lower(rough, savable=True))


def _layer_cycles(hardware: Hardware, graph: Graph) -> dict[str, int]:
    """Estimated cycles under the name of each layer, and of the nodes that it absorbed."""
    program = driver.compile_graph(lower(graph), *hardware)
    layers = [layer for segment in program.segments for layer in segment.layers]
    cycles: dict[str, int] = {}
    for layer, counters in zip(
        layers, driver.estimate_program(program, hardware.memory), strict=True
    ):
        for name in {layer.name, *layer.fused}:
            cycles[name] = cycles.get(name, 0) + counters.cycles
    return cycles
