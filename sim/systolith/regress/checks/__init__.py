"""The tests that run on a bench, by name. A name begins with its suite's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from systolith.regress.bench import Bench
from systolith.regress.checks import baseline, corners, faults, graphs, stops, streams, vectors
from systolith.regress.dice import Dice

Check = Callable[[Bench, Dice], None]


class Test(NamedTuple):
    variants: Mapping[str, Check]
    """The seeds take turns at these."""
    share: float
    """Its cases for each of `--seeds`."""
    long: bool = False
    """It takes a million cycles, so it runs only on Verilator and on the smallest array."""
    recorded: bool = False
    """It compares with a recording, so it runs only on our design of `baseline.CONFIG`."""


def _test(check: Check, share: float, *, long: bool = False) -> Test:
    return Test({"": check}, share, long)


def _varied(check: Callable[[Any, Bench, Dice], None], variants: Mapping[str, Any]) -> Test:
    checks = {name: partial(check, variant) for name, variant in variants.items()}
    return Test(checks, len(checks) / DEFAULT_SEEDS)


DEFAULT_SEEDS = 200
"""With this many, every variant runs once."""

TESTS = {
    "streams.random": _test(streams.random, 0.6),
    "streams.vector": _test(streams.vector, 0.4),
    "streams.vector_arithmetic": _varied(vectors.arithmetic, vectors.OPERATIONS),
    "streams.vector_reductions": _test(vectors.reductions, 0.01),
    "streams.vector_crowded": _test(vectors.crowded, 0.005),
    "streams.vector_loops": _varied(vectors.longest, vectors.LONGEST),
    "streams.vector_late_program": _test(vectors.late_program, 0.005),
    "streams.slow_memory": _test(streams.slow_memory, 0.005),
    "streams.round_trip": _test(streams.round_trip, 0.01),
    "streams.crowded_marks": _test(streams.crowded_marks, 0.01),
    "streams.rate": _varied(streams.rate, streams.WORKLOADS),
    "streams.blame": _varied(streams.blame, streams.CROWDS),
    "streams.packed_padding": _test(corners.packed_padding, 0.01),
    "streams.packed_rows": _test(corners.packed_rows, 0.005),
    "streams.lonely": _varied(corners.lonely, corners.LONELY),
    "streams.last_commands": _test(corners.last_commands, 0.005),
    "streams.crowded_drains": _test(corners.crowded_drains, 0.005),
    "streams.crowded_totals": _test(corners.crowded_totals, 0.005),
    "streams.fair_reads": _test(corners.fair_reads, 0.005),
    "faults.back_to_back": _test(faults.back_to_back, 0.03),
    "faults.empty": _test(faults.empty, 0.005),
    "faults.reset": _test(faults.reset, 0.04),
    "faults.abort": _test(faults.abort, 0.04),
    "faults.abort_on_the_bus": _varied(faults.abort_on_the_bus, faults.TRANSFERS),
    "faults.bus_error": _varied(faults.bus_error, faults.CLIENTS),
    "faults.out_of_bounds": _varied(faults.out_of_bounds, faults.CLIENTS),
    "faults.image_wraps": _test(faults.image_wraps, 0.01),
    "faults.illegal": _varied(faults.illegal, faults.ILLEGAL),
    "faults.dependency": _varied(faults.dependency, faults.DEPENDENCIES),
    "faults.starved": _varied(faults.starved, faults.STARVED),
    "faults.failed_beats": _varied(stops.failed_beats, stops.READERS),
    "faults.failed_store": _test(stops.failed_store, 0.005),
    "faults.illegal_never_starts": _varied(stops.illegal_never_starts, stops.KINDS),
    "faults.no_read_outside": _varied(stops.no_read_outside, stops.READERS),
    "faults.nothing_after_outside": _varied(stops.nothing_after_outside, faults.TRANSFERS),
    "faults.abort_with_writes_waiting": _test(stops.abort_with_writes_waiting, 0.005),
    "faults.illegal_vector": _varied(faults.illegal, vectors.ILLEGAL),
    "faults.vector_cut_short": _varied(vectors.cut_short, vectors.CUT_SHORT),
    "faults.vector_abort": _test(vectors.abort, 0.02),
    "faults.vector_deadlock": _test(vectors.deadlock, 0.005),
    "layers.random": _test(graphs.layer, 1),
    "networks.random": _test(graphs.network, 0.25),
    "networks.chain": _test(graphs.chain, 0.05),
    "networks.vector": _test(graphs.vector, 0.5),
    "streams.idle_units": _test(corners.idle_units, 0.005, long=True),
    "streams.counts_wrap": _test(streams.counts_wrap, 0.005, long=True),
    "streams.vector_count": _test(vectors.count_goes_on, 0.005, long=True),
    "streams.positions_wrap": _test(streams.positions_wrap, 0.005, long=True),
    "streams.baseline": _varied(
        baseline.compare, {name: name for name in baseline.STREAMS}
    )._replace(recorded=True),
}
