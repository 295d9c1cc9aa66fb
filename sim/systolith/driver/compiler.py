"""From an integer graph to a program, pass by pass: lower, schedule, allocate and emit."""

from collections.abc import Sequence

from systolith.device import Memory
from systolith.driver.allocation import aligned, allocate
from systolith.driver.emit import emit
from systolith.driver.emit.weights import Shelf
from systolith.driver.lower import Lowered, Stage, lower
from systolith.driver.outline import summarize_layer
from systolith.driver.program import DENSE, Blob, Placed, Program, Segment
from systolith.driver.schedule import schedule
from systolith.driver.timing.cost import through_bus
from systolith.garbage import seldom_collected
from systolith_hw import isa
from systolith_hw.config import Config
from systolith_hw.registers import PROFILE_RECORD_BYTES
from systolith_model.errors import blame, require
from systolith_model.graph import Graph

ADDRESS_SPACE = 1 << 32


@seldom_collected()
def compile_graph(
    graph: Graph,
    config: Config,
    memory: Memory,
    *,
    observe: bool = False,
    fuse: bool = True,
    origin: int = 0,
    pinned: Sequence[Placed] = (),
    shelf: Shelf | None = None,
) -> Program:
    """With `observe`, every layer's output is also stored. Without `fuse`, no layers are merged.

    The image begins at `origin`. `pinned` are inputs and outputs that have places below that,
    and so have the matrices on the `shelf`, which gains this program's.
    """
    memory = through_bus(config, memory)
    lowered = lower(graph, observe=observe, fuse=fuse)
    image = _Image(origin, pinned, {} if shelf is None else shelf)
    steps = tuple(
        _segment(lowered, step, config, memory, image) if isinstance(step, Stage) else step
        for step in lowered.steps
    )
    return Program(config, steps, tuple(image.blobs), image.end, lowered.constants)


class _Image:
    """Memory holds the segments in turn: tensors, weights, commands, and profile records."""

    def __init__(self, origin: int, pinned: Sequence[Placed], shelf: Shelf) -> None:
        self.blobs: list[Blob] = []
        self.end, self.pinned, self.shelf = origin, pinned, shelf

    def reserve(self, size: int) -> int:
        start, self.end = self.end, self.end + aligned(size)
        require(self.end < ADDRESS_SPACE, "its tensors and weights exceed 4 GiB of memory")
        return start

    def add(self, data: bytes) -> int:
        self.blobs.append((self.reserve(len(data)), data))
        return self.blobs[-1][0]


def _segment(
    lowered: Lowered, stage: Stage, config: Config, memory: Memory, image: _Image
) -> Segment:
    with blame(node=stage.layers[0].name):
        groups = schedule(stage, config, memory)
        pinned = {stage.outputs.get(x.name, x.name): x for x in image.pinned}
        blocks = allocate(stage, groups, lowered.size, lowered.constants, pinned)
        start = image.reserve(max((block.stop for block in blocks.values()), default=0))
        addresses = {name: start + block.start for name, block in blocks.items()}
        addresses |= {name: x.address for name, x in pinned.items()}
        pitches = {name: x.pitch for name, x in pinned.items()}
        constants = [name for name in addresses if name in lowered.constants]
        image.blobs += [(addresses[x], lowered.constants[x].tobytes()) for x in constants]
        entries, weights = emit(groups, addresses, image.end, config, memory, pitches, image.shelf)
        commands, owners, contents, *_ = zip(*entries, strict=True)
        image.add(weights)
        command_address = image.add(words := b"".join(map(isa.encode, commands)))
        marks = sum(isinstance(command, isa.Compute) and command.mark for command in commands)
        profile_address = image.reserve(PROFILE_RECORD_BYTES * (marks + 1))

    def placed(name: str, source: str) -> Placed:
        return Placed(name, addresses[source], lowered.types[name], pitches.get(source, DENSE))

    made = {*constants, *(name for layer in stage.layers for name in layer.outputs)}
    made.update(*(group.sizes for group in groups))
    descriptions = (text for group in groups for text in group.descriptions)
    return Segment(
        layers=tuple(
            summarize_layer(layer, lowered.types, text)
            for layer, text in zip(stage.layers, descriptions, strict=True)
        ),
        inputs=tuple(placed(name, name) for name in addresses if name not in made),
        outputs=tuple(placed(name, source) for name, source in stage.outputs.items()),
        commands=commands,
        command_address=command_address,
        command_bytes=len(words),
        profile_address=profile_address,
        owners=owners,
        contents=contents,
        priced_cycles=round(sum(group.cycles for group in groups)),
    )
