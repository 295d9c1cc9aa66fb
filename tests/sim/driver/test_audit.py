"""The audit must notice a wait that the compiler has left out."""

from dataclasses import replace

import numpy as np
import pytest

from systolith import driver
from systolith.check import Golden
from systolith.check.audit import audit
from systolith.device import SRAM
from systolith.regress.configs import OBLONG
from systolith.regress.graphs import random_inputs
from systolith_hw.isa import Store, Vector, Weights
from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder


@pytest.mark.parametrize(
    ("kind", "wait", "flaw"),
    [
        (Store, "after_vector", "a STORE, does not wait for an earlier VECTOR"),
        (Vector, "after_load", "a VECTOR, does not wait for an earlier LOAD"),
        (Weights, "after_store", "a WEIGHTS, does not wait for an earlier STORE"),
    ],
)
def test_a_missing_wait(kind, wait, flaw):
    builder = GraphBuilder("product")
    a, b = (builder.input(name, (1, 5, 5), np.int8) for name in "ab")
    larger = builder.add("larger", ops.Elementwise("max"), a, b)
    graph = builder.finish([builder.add("product", ops.IntMatMul(), a, larger)])
    program = driver.compile_graph(graph, OBLONG, SRAM)
    golden = Golden(graph, graph, program, random_inputs(graph, np.random.default_rng(0)))
    (segment,) = program.segments
    assert audit(program, segment, golden) == ""
    hasty = [replace(c, **{wait: 0}) if type(c) is kind else c for c in segment.commands]
    assert flaw in audit(program, replace(segment, commands=tuple(hasty)), golden)
