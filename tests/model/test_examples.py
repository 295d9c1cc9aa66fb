import numpy as np
import pytest

from examples.make_examples import GENERATORS
from systolith.examples import EXAMPLES, LANGUAGE_MODEL
from systolith_model.execute import execute
from systolith_model.formats import ReadOptions, read_graph
from tests.model.float_graphs import normal


@pytest.mark.parametrize("example", [*EXAMPLES, LANGUAGE_MODEL], ids=lambda example: example.name)
def test_the_shipped_file_is_what_its_generator_writes(example):
    assert example.path.read_bytes() == GENERATORS[example.file](), "run examples.make_examples"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_every_layer_is_alive(example):
    graph = read_graph(example.path)
    source = graph.tensors[graph.inputs[0]]
    x = normal(*source.shape) * (1 if source.dtype.kind == "f" else 30)
    results = execute(graph, {graph.inputs[0]: x.astype(source.dtype)}, graph.tensors)
    assert not graph.warnings
    for node in graph.nodes:
        values = results[node.output]
        assert (values < np.inf).all(), "only a mask may be infinite, and that downwards"
        assert len(np.unique(values)) >= min(values.size, 3), node.name


def test_the_detector_at_its_full_size():
    detector = EXAMPLES[-1]
    graph = read_graph(detector.path, ReadOptions(input_shapes={"": detector.full_shape}))
    layers = [node for node in graph.nodes if node.operator.kind == "conv2d"]
    assert len(layers) == 26
    assert (
        sum(node.operator.macs(graph.tensors[node.output].type) for node in layers)
        == 10_981_874_176
    )
    assert [graph.tensors[name].shape for name in graph.outputs] == [(1, 845, 7), (1, 416, 416)]
