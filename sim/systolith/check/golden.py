"""The values that a program's tensors must have."""

from collections.abc import Mapping

import numpy as np

from systolith.driver.program import Program
from systolith_model.execute import trace
from systolith_model.graph import Array, Graph

MARGIN = 64
"""Spare bytes at both ends of `Golden.bytes`, so that a whole vector can be cut out anywhere."""


class Golden:
    """Runs the graph from before lowering, so that a wrong fusion cannot agree with itself.

    A tensor that only `lowered` has, such as a phase of a transposed convolution, is computed from
    the golden values of its inputs. `rejoined` has what `lowered` then makes of such tensors, for
    the tensors that both graphs have.
    """

    def __init__(
        self, graph: Graph, lowered: Graph, program: Program, inputs: Mapping[str, Array]
    ) -> None:
        values = {name: value for name, value in trace(graph, inputs) if name in lowered.tensors}
        values = {**program.constants, **values}
        self.rejoined: dict[str, Array] = {}
        for node in lowered.nodes:
            if not graph.tensors.keys() >= {*node.inputs, node.output}:
                known = self.rejoined if node.output in graph.tensors else values
                known[node.output] = node.operator.execute(*(values[x] for x in node.inputs))
        self.tensors: Mapping[str, Array] = values

        contents = (content for segment in program.segments for content in segment.contents)
        self.spans: dict[str, slice] = {}
        """Where in `bytes` each of the graph's tensors lies that a command writes."""
        end = MARGIN
        for name in dict.fromkeys(
            content.tensor for content in contents if content and content.tensor in values
        ):
            self.spans[name] = slice(end, end := end + values[name].nbytes)
        self.bytes = np.zeros(end + MARGIN, np.uint8)
        for name, span in self.spans.items():
            self.bytes[span] = values[name].ravel().view(np.uint8)
