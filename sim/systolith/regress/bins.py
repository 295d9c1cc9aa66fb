"""Functional coverage. A bin counts only what the RTL showed, in a case that then passed.

The `events` port gives the cycles in which each command started and ended. Inside the design,
probes count conditions that no port shows.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from systolith.cosim.strobes import DONE, STARTED
from systolith.regress import command_bins
from systolith.regress.bench import Bench
from systolith_hw.isa import (
    AWAITED,
    WAIT_BITS,
    Command,
    Unit,
)
from systolith_hw.registers import Fault

_RELEASE_CYCLES = 3
"""A command that starts this soon after the one it awaits was being held back by it."""

PROBES = {
    **{
        f"bus.{channel}_stalled": ("", f"m_axi_{channel}valid && !m_axi_{channel}ready")
        for channel in ("ar", "r", "aw", "w")
    },
    "bus.longest_read": ("", "m_axi_arvalid && (m_axi_arlen + 1) << m_axi_arsize == 256"),
    "bus.longest_write": ("", "m_axi_awvalid && (m_axi_awlen + 1) << m_axi_awsize == 256"),
    "bus.partial_write": (
        "",
        "m_axi_wvalid && !m_axi_wstrb[0] && !m_axi_wstrb[(1 << m_axi_awsize) - 1]",
    ),
    "bus.both_ways": ("", "m_axi_rvalid && m_axi_rready && m_axi_wvalid && m_axi_wready"),
    "bus.read_bursts_full": ("reader", "!room && !idle"),
    "bus.read_window_full": ("reader", "open_beats > 0 && !window_open"),
    "bus.write_bursts_full": ("writer.open_bursts", "!w_rdy"),
    "bus.write_beats_full": ("writer.beats", "!w_rdy"),
    "bus.stop_with_reads_open": ("reader", "stop && !idle"),
    "bus.stop_with_writes_open": ("writer", "stop && !idle"),
    **{
        f"bank.{client}_refused": ("activations", f"{client}__valid && !{client}__ready")
        for client in ("operand", "store", "fetch", "feeder", "vector", "load")
    },
    **{
        f"queue.{unit}_full": (f"core.sequencer.{unit}_queue", "words__valid && !words__ready")
        for unit in ("load", "compute", "drain", "store", "vector")
    },
    "queue.programs_full": ("core.vector.ring", "words__valid && !words__ready"),
    "lanes.scalers_taken": (
        "core.vector.lanes",
        "beats__valid && !controls__advance && !loan__ready",
    ),
    "lanes.results_full": ("core.vector.writer", "!results__room && claimed_beats > claimed_rows"),
    "lanes.reductions_full": (
        "core.vector.writer",
        "!results__room && claimed_rows > claimed_beats",
    ),
    "lanes.operands_full": ("core.vector.fetcher", "active && !room"),
    "queue.results_full": ("core.compute.feeder", "active && !bank__valid"),
    "queue.mark_waits": ("core.compute", "control__commands__valid && !started && !start"),
    "queue.results_mixed": ("core.compute.queue", "leaving && leaves_high && !int8"),
    "overlap.two_computes": ("core.compute.feeder", "finished && issuing"),
    "overlap.two_drains": ("core.drain", "control__done && active"),
    "overlap.two_blocks": ("core.drain", "active && taking"),
    "queue.totals_full": ("core.drain.totals", "claiming && !room"),
    "weights.loader_gives_way": ("core.compute.loader", "wanted && arrived && buffer__rival"),
    "weights.drain_refused": ("core.drain.fetcher", "buffer__asking && buffer__rival"),
    "requantize.far_above": ("core.drain.path.lane_0", "range == 1"),
    "requantize.far_below": ("core.drain.path.lane_0", "range == 3"),
    "requantize.nudge_up": ("core.drain.path.lane_0.scaler", "nudging && !total[31]"),
    "requantize.nudge_down": ("core.drain.path.lane_0.scaler", "nudging && total[31]"),
}
"""The module, and a condition on its signals. They are in the build that measures coverage."""

_OPERATORS = (
    *("conv2d", "depthwise_conv2d", "fully_connected", "matmul", "add", "sub", "table", "rescale"),
    *("mul", "max_pool2d", "average_pool2d", "mean"),
    *("concat", "slice", "pad", "reshape", "resize_nearest", "interleave", "transpose"),
)

BINS = (
    *command_bins.NAMES,
    *(f"overlap.{a.name.lower()}_{b.name.lower()}" for a, b in combinations(Unit, 2)),
    "overlap.all",
    *(f"held.{u.name.lower()}_by_{a.name.lower()}" for u in Unit for a in AWAITED if u != a),
    *PROBES,
    *(f"fault.{fault.name.lower()}" for fault in Fault if fault),
    *("job.back_to_back", "job.empty", "job.reset_while_busy", "wrap.counts", "wrap.positions"),
    *("graph.several_layers", "graph.matmul", "graph.fused", "graph.chained"),
    "vector.counted_past_wrap",
    *(f"operator.{kind}" for kind in _OPERATORS),
)


def sample(bench: Bench) -> Counter[str]:
    """The bins of the streams that a bench ran, once its simulation has ended."""
    events, found = bench.simulation.events, Counter[str]()
    for cycles, commands in bench.jobs:
        first, last = (bisect_left(events, (cycle, 0)) for cycle in (cycles.start, cycles.stop))
        found.update(_sample_job(events[first:last], commands))
    return found


def _sample_job(events: Sequence[tuple[int, int]], commands: Sequence[Command]) -> Iterator[str]:
    cycles, bits = np.array(events, np.int64).reshape(-1, 2).T
    started = {unit: np.sign(bits & STARTED[unit]) for unit in Unit}
    ended = {unit: np.sign(bits & DONE[unit]) for unit in Unit}
    busy = {unit: np.cumsum(started[unit] - ended[unit]) > 0 for unit in Unit}
    for one, other in combinations(Unit, 2):
        if (busy[one] & busy[other]).any():
            yield f"overlap.{one.name.lower()}_{other.name.lower()}"
    if np.all([*busy.values()], axis=0).any():
        yield "overlap.all"
    if len(commands) >> WAIT_BITS:
        return

    ends = {unit: cycles[ended[unit] == 1] for unit in Unit}
    for unit in Unit:
        own = [command for command in commands if command.unit == unit][: len(ends[unit])]
        for command, start in zip(own, cycles[started[unit] == 1], strict=False):
            yield from command_bins.filled_by(command)
            for other in AWAITED:
                count = getattr(command, f"after_{other.name.lower()}")
                if (
                    0 < count <= len(ends[other])
                    and start - ends[other][count - 1] <= _RELEASE_CYCLES
                ):
                    yield f"held.{unit.name.lower()}_by_{other.name.lower()}"
