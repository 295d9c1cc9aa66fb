"""The first pass: from an integer graph to host steps, and stages of layers made of kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from systolith.driver.lower.kernels import Layer
from systolith.driver.lower.layers import Layering
from systolith.driver.lower.partition import Partition
from systolith.driver.lower.vector.layers import VectorLayer
from systolith_model.graph import Array, Graph, Node, TensorType


@dataclass(frozen=True)
class Stage:
    """The layers of one segment."""

    layers: list[Layer | VectorLayer]
    outputs: Mapping[str, str]
    """What must be in memory at its end: each tensor, and the layer output that has its bytes."""


@dataclass(frozen=True)
class Lowered:
    steps: list[Stage | Node]
    constants: Mapping[str, Array]
    types: Mapping[str, TensorType]
    """Of the graph's tensors, and of those that lowering has added."""

    def size(self, tensor: str) -> int:
        return prod(self.types[tensor].shape) * self.types[tensor].dtype.itemsize


def lower(graph: Graph, *, observe: bool = False, fuse: bool = True) -> Lowered:
    """With `observe`, every layer's output is wanted. Without `fuse`, no nodes are merged."""
    graph = graph.with_explicit_state()
    partition = Partition(graph)
    layering = Layering(graph, partition, fuse=fuse)
    stages = [
        Stage(layering.layers(nodes), {}) if accelerated else nodes
        for accelerated, nodes in partition.stages()
    ]
    wanted = partition.host_reads | (graph.tensors.keys() if observe else set())
    types = {name: TensorType(x.shape, x.dtype) for name, x in layering.constants.items()}
    steps: list[Stage | Node] = []
    for stage in reversed(stages):
        if not isinstance(stage, Stage):
            steps += reversed(stage)
        elif layers := stage.layers:
            made = dict.fromkeys(name for layer in layers for name in layer.outputs)
            outputs = {name: name for name in made if name in wanted}
            outputs |= {name: source for name, source in layering.aliases.items() if source in made}
            steps.append(Stage(layers, outputs))
            wanted.update(name for layer in layers for v in layer.views for name in v.sources)
            types |= {
                name: TensorType(shape, np.dtype(f"i{element.size}"))
                for layer in layers
                if isinstance(layer, VectorLayer)
                for (name, element), shape in layer.results.items()
            }
    types |= {name: tensor.type for name, tensor in graph.tensors.items()}
    lowered = Lowered(steps[::-1], layering.constants, types)
    verify(graph, lowered)
    return lowered


def verify(graph: Graph, lowered: Lowered) -> None:
    """Each step reads only what exists by then, and a layer fills its outputs."""
    stored = {*graph.inputs, *lowered.constants}
    for step in lowered.steps:
        if isinstance(step, Node):
            assert stored >= {*step.inputs}, f"{step.name!r} reads what the host does not have"
            stored.add(step.output)
            continue
        made: set[str] = set()
        for layer in step.layers:
            for part in layer.passes if isinstance(layer, VectorLayer) else [layer]:
                for name in (name for view in part.views for name in view.sources):
                    assert name in made or name in stored, f"{layer.name!r} cannot read {name!r}"
                for name, size in part.sizes.items():
                    assert size == lowered.size(name), f"{layer.name!r} does not fill {name!r}"
                    made.add(name)
        stored.update(step.outputs)
    assert stored >= {*graph.outputs}, "an output of the graph is never stored"
