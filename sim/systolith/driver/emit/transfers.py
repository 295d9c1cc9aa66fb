"""Copies between memory and the activation buffer, as LOAD and STORE commands."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from systolith.driver.emit.hazards import MEMORY, Extent
from systolith.driver.emit.stream import Stream
from systolith.driver.lower.views import View
from systolith.driver.program import DENSE, Content
from systolith_hw.isa import Load, Store, Transfer, largest


class Patch(NamedTuple):
    """A box of an image in the activation buffer, with its channels contiguous."""

    bank: int
    address: int
    line_step: int
    pixel_step: int

    def extent(self, height: int, width: int, channels: int) -> Extent:
        repeats = (width, self.pixel_step), (height, self.line_step)
        return Extent(self.bank, self.address, channels, repeats)


class _Loop(NamedTuple):
    size: int
    memory_step: int
    buffer_step: int


def transfer(
    stream: Stream, kind: type[Load | Store], view: View, patch: Patch, addresses: Mapping[str, int]
) -> None:
    """Copies a view of one image, which lies in memory, to or from a patch."""
    steps = (0, patch.line_step, patch.pixel_step, 1)
    copy(stream, kind, view, patch.bank, patch.address, steps, 1, addresses)


def copy(
    stream: Stream,
    kind: type[Load | Store],
    view: View,
    bank: int,
    address: int,
    steps: Sequence[int],
    itemsize: int,
    addresses: Mapping[str, int],
) -> None:
    """Copies a view that lies in memory to or from a bank, where its axes have these steps."""
    for piece in view.pieces:
        axes = list(zip(piece.spans, steps, strict=True))
        buffer = address + sum(span.start * step for span, step in axes)
        pitch = stream.pitches.get(piece.source, DENSE)
        along = sum((x.size - 1) * x.stride for x in piece.spans if x.stride % pitch.row)
        assert piece.offset % pitch.row + along < pitch.row, "a loop runs on into the next row"
        loops = [_Loop(x.size, pitch.spread(x.stride), x.step * step) for x, step in reversed(axes)]
        loops = [
            _Loop(itemsize, 1, 1),
            *sorted(loops, key=lambda loop: loop[1:] != (itemsize,) * 2),
        ]
        first = addresses[piece.source] + pitch.spread(piece.offset)
        for far_offset, near_offset, (run, runs, planes) in _cut(*loops):
            memory, start = first + far_offset, buffer + near_offset
            command = kind(
                memory=memory,
                bank=bank,
                buffer=start,
                length=run.size,
                runs=runs.size,
                planes=planes.size,
                memory_run_step=runs.memory_step,
                memory_plane_step=planes.memory_step,
                buffer_run_step=runs.buffer_step,
                buffer_plane_step=planes.buffer_step,
            )
            outer = (runs, planes)
            far = Extent(
                MEMORY, memory, run.size + sum((o.size - 1) * o.memory_step for o in outer)
            )
            near = Extent(bank, start, run.size, tuple((o.size, o.buffer_step) for o in outer))
            offset = pitch.dense(memory - addresses[piece.source])
            dense_steps = pitch.dense(planes.memory_step), pitch.dense(runs.memory_step)
            content = Content(piece.source, offset, dense_steps)
            read, written = (far, near) if kind is Load else (near, far)
            stream.append(command, [read], [written], content)


@lru_cache(maxsize=1024)
def _cut(*loops: _Loop) -> Sequence[tuple[int, int, Sequence[_Loop]]]:
    """Cuts a loop nest, innermost first, into commands of a contiguous run and two loops. Each
    comes with its offsets in memory and in the buffer."""
    merged = [_Loop(1, 1, 1)]
    for loop in loops:
        inner = merged[-1]
        if loop[1:] == (inner.size * inner.memory_step, inner.size * inner.buffer_step):
            merged[-1] = inner._replace(size=inner.size * loop.size)
        elif loop.size > 1:
            merged.append(loop)
    merged += [_Loop(1, 0, 0)] * (3 - len(merged))

    def most(level: int, loop: _Loop) -> int:
        if level == 0:
            return loop.size
        encodable = level < 3 and loop.memory_step <= largest(Transfer, "memory_run_step")
        return largest(Transfer, "runs") if encodable else 1

    limits = [most(level, loop) for level, loop in enumerate(merged)]
    starts = [range(0, loop.size, limit) for loop, limit in zip(merged, limits, strict=True)]

    def command(indices: Sequence[int]) -> tuple[int, int, Sequence[_Loop]]:
        cuts = list(zip(merged, limits, indices, strict=True))
        sizes = [min(limit, loop.size - index) for loop, limit, index in cuts]
        return (
            sum(index * loop.memory_step for loop, _, index in cuts),
            sum(index * loop.buffer_step for loop, _, index in cuts),
            [
                loop._replace(size=size) if size > 1 else _Loop(1, 0, 0)
                for loop, size in zip(merged[:3], sizes, strict=False)
            ],
        )

    return list(map(command, product(*starts)))
