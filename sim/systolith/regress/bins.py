"""Functional coverage. A bin counts only what the RTL showed, in a case that then passed.

The `events` port gives the cycles in which each command started and ended. Inside the design,
probes count conditions that no port shows.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from systolith.cosim.strobes import DONE, STARTED
from systolith.regress.bench import Bench
from systolith_hw.config import BUS_BYTES
from systolith_hw.isa import AWAITED, WAIT_BITS, Command, Output, Route, Table, Unit, words_of
from systolith_hw.registers import Fault

_RELEASE_CYCLES = 3
"""A command that starts this soon after the one it awaits was being held back by it."""

_TRANSFER: dict[str, Callable[[Any], object]] = {
    "one_byte": lambda c: c.length == 1,
    "unaligned": lambda c: c.memory % BUS_BYTES and (c.memory - c.buffer) % BUS_BYTES,
    "across_4k": lambda c: c.memory % 4096 + c.length > 4096,
    "planes": lambda c: c.runs > 1 and c.planes > 1,
}
COMMAND_BINS: dict[Unit, dict[str, Callable[[Any], object]]] = {
    Unit.LOAD: _TRANSFER,
    Unit.STORE: _TRANSFER,
    Unit.COMPUTE: {
        "int4": lambda c: not c.int8 and not c.depthwise,
        "int8": lambda c: c.int8 and not c.depthwise,
        "depthwise_int4": lambda c: c.depthwise and not c.int8,
        "depthwise_int8": lambda c: c.depthwise and c.int8,
        "depthwise_strided": lambda c: c.depthwise and 1 < c.keep_x < c.width,
        "depthwise_one_pixel": lambda c: c.depthwise and c.width == 1,
        "depthwise_large_kernel": lambda c: (
            c.depthwise and min(c.kernel_height, c.kernel_width) > 3
        ),
        "two_lines": lambda c: c.two_lines and c.keep_y == 1 and c.kernel_height > 1,
        "two_lines_strided": lambda c: c.two_lines and 2 == c.keep_y < c.height,
        "two_lines_padded": lambda c: c.two_lines and c.kernel_height > 1 and c.y < 0,
        "packed": lambda c: c.pack and c.kernel_height > 1,
        "packed_padded": lambda c: c.pack and c.kernel_height > 1 and c.x < 0 and c.y < 0,
        "maximum": lambda c: c.maximum and c.kernel_height > 1,
        "maximum_resumed": lambda c: c.maximum and c.resume,
        "resumed_and_suspended": lambda c: c.resume and c.suspend,
        "one_pixel": lambda c: c.width * c.height == 1 and c.kernel_height > 1,
        "column_tiles": lambda c: c.column_tiles > 1,
        "zero_points": lambda c: c.zero_points and c.column_tiles > 1 and not c.idle,
        "blocks": lambda c: c.blocks and c.kernel_width > 1,
        "mark": lambda c: c.mark,
    },
    Unit.DRAIN: {
        **{route.name.lower(): lambda c, route=route: c.route == route for route in Route},
        "blocks_with_factors": lambda c: c.blocks > 1 and c.factors,
        "blocks_of_one_pixel": lambda c: c.blocks > 1 and c.width * c.height == 1,
        "blocks_resumed": lambda c: c.blocks and c.resume,
        "weighted_table": lambda c: c.weighted and c.table == Table.BEFORE_ADD,
        "subtract": lambda c: c.route == Route.ADD and c.subtract,
        "table_before_add": lambda c: c.mode == Output.ADD and c.table == Table.BEFORE_ADD,
        "table_after_add": lambda c: c.mode == Output.ADD and c.table == Table.LAST,
        "table_kept": lambda c: c.mode != Output.RAW and c.table == Table.LAST and not c.load_table,
        "short_form": lambda c: words_of(c) < words_of(type(c)),
        "small_records": lambda c: c.small_records and c.channels > c.tile_channels,
        "single_round": lambda c: not c.double_round,
        "double_round": lambda c: c.double_round,
        "short_last_tile": lambda c: c.channels > c.tile_channels and c.channels % c.tile_channels,
    },
}

PROBES = {
    **{
        f"bus.{channel}_stalled": ("", f"m_axi_{channel}valid && !m_axi_{channel}ready")
        for channel in ("ar", "r", "aw", "w")
    },
    "bus.longest_read": ("", "m_axi_arvalid && m_axi_arlen == 15"),
    "bus.longest_write": ("", "m_axi_awvalid && m_axi_awlen == 15"),
    "bus.partial_write": ("", "m_axi_wvalid && !m_axi_wstrb[0] && !m_axi_wstrb[15]"),
    "bus.both_ways": ("", "m_axi_rvalid && m_axi_rready && m_axi_wvalid && m_axi_wready"),
    "bus.read_bursts_full": ("reader", "!room && !idle"),
    "bus.read_window_full": ("reader", "open_beats > 0 && !window_open"),
    "bus.write_bursts_full": ("writer.open_bursts", "!w_rdy"),
    "bus.write_beats_full": ("writer.beats", "!w_rdy"),
    "bus.stop_with_reads_open": ("reader", "stop && !idle"),
    "bus.stop_with_writes_open": ("writer", "stop && !idle"),
    **{
        f"bank.{client}_refused": ("activations", f"{client}__valid && !{client}__ready")
        for client in ("operand", "store", "feeder", "load")
    },
    **{
        f"queue.{unit}_full": (f"core.sequencer.{unit}_queue", "words__valid && !words__ready")
        for unit in ("load", "compute", "drain", "store")
    },
    "queue.results_full": ("core.compute.feeder", "active && !bank__valid"),
    "queue.mark_waits": ("core.compute", "control__commands__valid && !started && !start"),
    "queue.results_mixed": ("core.compute.queue", "leaving && leaves_high && !int8"),
    "overlap.two_computes": ("core.compute.feeder", "finished && issuing"),
    "overlap.two_drains": ("core.drain", "control__done && active"),
    "overlap.two_blocks": ("core.drain", "active && taking"),
    "queue.totals_full": ("core.drain.totals", "!room && busy"),
    "weights.loader_lingers": ("core.compute", "lingering"),
    "weights.loader_gives_way": ("core.compute.loader", "wanted && arrived && buffer__rival"),
    "weights.drain_refused": ("core.drain.fetcher", "buffer__asking && buffer__rival"),
    "requantize.far_above": ("core.drain.path.lane_0", "awake && range == 1"),
    "requantize.far_below": ("core.drain.path.lane_0", "awake && range == 3"),
    "requantize.nudge_up": ("core.drain.path.lane_0", "awake && scaler.nudge == 2'b01"),
    "requantize.nudge_down": ("core.drain.path.lane_0", "awake && scaler.nudge == 2'b11"),
}
"""The module, and a condition on its signals. They are in the build that measures coverage."""

_OPERATORS = (
    *("conv2d", "depthwise_conv2d", "fully_connected", "matmul", "add", "sub", "table", "rescale"),
    *("mul", "max_pool2d", "average_pool2d", "mean"),
    *("concat", "slice", "pad", "reshape", "resize_nearest", "interleave", "transpose"),
)

BINS = (
    *(f"{unit.name.lower()}.{name}" for unit, named in COMMAND_BINS.items() for name in named),
    *(f"overlap.{a.name.lower()}_{b.name.lower()}" for a, b in combinations(Unit, 2)),
    "overlap.all",
    *(f"held.{u.name.lower()}_by_{a.name.lower()}" for u in Unit for a in AWAITED if u != a),
    *PROBES,
    *(f"fault.{fault.name.lower()}" for fault in Fault if fault),
    *("job.back_to_back", "job.empty", "job.reset_while_busy", "wrap.counts", "wrap.positions"),
    *("graph.several_layers", "graph.matmul", "graph.fused", "graph.chained"),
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
            for name, applies in COMMAND_BINS.get(unit, {}).items():
                if applies(command):
                    yield f"{unit.name.lower()}.{name}"
            for other in AWAITED:
                count = getattr(command, f"after_{other.name.lower()}")
                if (
                    0 < count <= len(ends[other])
                    and start - ends[other][count - 1] <= _RELEASE_CYCLES
                ):
                    yield f"held.{unit.name.lower()}_by_{other.name.lower()}"
