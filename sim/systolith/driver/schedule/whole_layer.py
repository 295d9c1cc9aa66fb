"""Runs one layer from start to end, with whatever is not on chip staged block by block."""

from collections.abc import Sequence
from math import inf

from systolith.device import Memory
from systolith.driver.lower.kernels import Box, Conv, Layer, whole
from systolith.driver.mapping import ceil_div, even_pieces
from systolith.driver.schedule.problem import Layout, Problem, Tiling
from systolith.driver.schedule.residency import Scratchpad
from systolith.driver.schedule.steps import Group, Work
from systolith.driver.schedule.tiling import choose_tiling

_STRIPES = (1, 2, 3, 4, 6)
_BUS_WEIGHT = 0.1
"""What a cycle of the bus costs the vector unit."""


def plan_layer(
    index: int,
    layer: Layer,
    kernels: Sequence[Conv],
    pad: Scratchpad,
    memory: Memory,
    stored: bool,
    beside: float,
) -> Group | None:
    """Inputs are staged in `pad.bank`, and outputs and operands in the other. None if they
    have no room. `beside` are the cycles of the vector unit just before and after it."""
    inputs, outputs = pad.staging(pad.bank), pad.staging(1 - pad.bank)
    steps, cycles = [], 0.0
    for kernel in kernels:
        output = kernel.share(layer.image, kernel.geometry.output_bytes)
        source, kept = pad.region(kernel.source), pad.region(output)
        operand = (pad.region(kernel.operand) or outputs) if kernel.operand else None
        problem = Problem(
            kernel.geometry,
            (source.steps[1], source.steps[2]) if source else Layout.of(kernel.source),
            pad.config,
            memory,
            operand=Layout.of(kernel.operand) if kernel.operand and operand is outputs else None,
            output=Layout.of(output) if stored else None,
            output_staged=not kept,
            input_bytes=0 if source else len(inputs.addresses),
            output_bytes=len(outputs.addresses) if operand is outputs or not kept else 0,
            overlapped=bool(beside),
        )
        if not (found := _in_stripes(problem, beside if len(kernels) == 1 else 0)):
            return None
        tiling, price, stripes = found
        places = (source or inputs, operand, kept or outputs)
        steps += [Work(index, kernel, tiling, pixels, output, *places) for pixels in stripes]
        cycles += price
    words = [word for word, region in (("input", source), ("output", kept)) if region]
    on_chip = f"; {' and '.join(words)} on chip" if words else ""
    description = tiling.describe(kernel.geometry) + on_chip
    return Group(range(index, index + 1), steps, [description], cycles)


def _in_stripes(problem: Problem, beside: float) -> tuple[Tiling, float, list[Box]] | None:
    """Each stripe of pixels is finished before the next, so that the vector unit can work on all
    the others meanwhile. That may take more fetches of the weights."""
    size, best, least = problem.kernel.size, None, inf
    axis = next((axis for axis, length in enumerate(size) if length > 1), 0)
    for count in (x for x in _STRIPES if x == 1 or (beside and x <= size[axis])):
        stripe = (*size[:axis], ceil_div(size[axis], count), *size[axis + 1 :])
        if found := choose_tiling(problem._replace(kernel=problem.kernel._replace(size=stripe))):
            tiling, price = found
            cycles = price.cycles * size[axis] / stripe[axis]
            # The vector unit's share of one stripe can hide behind all the other stripes.
            exposed = max(0, beside - (count - 1) * cycles / 2) / count
            fetching = count * price.weights / problem.memory.bytes_per_cycle
            if (total := cycles + exposed + _BUS_WEIGHT * fetching) < least:
                box, pieces = whole(size), even_pieces(range(size[axis]), count)
                stripes = [(*box[:axis], piece, *box[axis + 1 :]) for piece in pieces]
                best, least = (tiling, cycles, stripes), total
    return best
