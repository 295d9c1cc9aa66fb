"""Seeded random graphs, of all that the accelerator runs."""

from math import prod

import numpy as np
from numpy.random import Generator

from systolith.regress.dice import Dice
from systolith.regress.graphs.addressing import ADDRESSING
from systolith.regress.graphs.layers import LAYERS, pointwise, pool, residual, spatial_filter
from systolith.regress.graphs.maker import Maker
from systolith.regress.graphs.vector import STEPS
from systolith_model.graph import Array, Graph


def random_layer(rng: Generator | Dice) -> Graph:
    """One layer, most often a convolution."""
    maker = Maker(rng)
    return maker.builder.finish([maker.pick(LAYERS)(maker, maker.image())])


def random_network(rng: Generator | Dice) -> Graph:
    """A few layers, with branches and with addressing between them."""
    maker = Maker(rng)
    tensor, outputs = maker.image(), maker.outputs
    for _ in maker.steps(1, 7):
        result = maker.pick(LAYERS | ADDRESSING)(maker, tensor)
        made = maker.builder.tensor(result)
        if made.dtype == np.int8 and len(made.shape) == 4 and prod(made.shape) < 6000:
            tensor = result
            maker.earlier.append(result)
        if tensor != result or maker.chance(0.1):
            outputs.append(result)
    last = [] if tensor == maker.earlier[0] else [tensor]
    return maker.builder.finish(dict.fromkeys([*outputs, *last]))


def random_chain(rng: Generator | Dice) -> Graph:
    """Layers that feed each other through tensors too large for a small design, as the blocks of
    a mobile network do. The compiler runs such layers depth first."""
    maker = Maker(rng)
    shape = (1 + maker.chance(0.1), maker.between(6, 30), maker.between(6, 30), maker.small(12))
    tensor, outputs = maker.input(shape), maker.outputs
    for _ in maker.steps(2, 5):
        maker.earlier.append(tensor)
        tensor = maker.pick({pointwise: 4, spatial_filter: 4, pool: 1, residual: 2})(maker, tensor)
        outputs += [tensor] * maker.chance(0.1)
    return maker.builder.finish(dict.fromkeys([*outputs, tensor]))


def random_vector_network(rng: Generator | Dice) -> Graph:
    """Functions of elements and of rows in several types, with views and layers between them."""
    maker = Maker(rng)
    tensor = maker.image()
    for _ in maker.steps(1, 10):
        result = maker.pick(STEPS[maker.dtype(tensor)])(maker, tensor)
        if prod(maker.shape(result)) < 6000:
            maker.earlier.append(tensor := result)
        if tensor != result or maker.chance(0.15):
            maker.outputs.append(result)
    last = [] if tensor == maker.earlier[0] else [tensor]
    return maker.builder.finish(dict.fromkeys([*maker.outputs, *last]))


def random_inputs(graph: Graph, rng: Generator) -> dict[str, Array]:
    def values(name: str) -> Array:
        tensor = graph.tensors[name]
        if tensor.dtype == np.float32:
            return rng.normal(0, 2, tensor.shape).astype(np.float32)
        limits = np.iinfo(tensor.dtype)
        return rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)

    return {name: values(name) for name in graph.inputs}
