"""Turns expressions into nodes of a graph."""

from collections.abc import Iterator
from dataclasses import replace

from systolith_model import operators as ops
from systolith_model.builder import GraphBuilder
from systolith_model.graph import Node, Quantization
from systolith_model.quantize.primitives.expression import Value, apply

_PRODUCTS = ops.IntLayer | ops.IntMatMul | ops.BlockFullyConnected


class Emitter:
    """Each value becomes one tensor, however many expressions use it."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self._names: dict[Value, str] = {}

    def read(self, name: str) -> Value:
        """A tensor that the builder has."""
        tensor = self.builder.tensor(name)
        value = Value(tensor.shape, tensor.dtype, data=tensor.data)
        self._names[value] = name
        return value

    def copy(self, node: Node, *operands: Value, quantization: Quantization | None) -> Value:
        """Adds a node as it is. Later expressions may look into it, unless it is the host's."""
        self.builder.append(node, quantization)
        if node.on_host:
            return self.read(node.output)
        value = apply(node.operator, *operands)
        self._names[value] = node.output
        return value

    def spell(self, node: Node, value: Value) -> Value:
        """Adds the nodes that `value` still needs in place of `node`, whose output the last gives.

        The first product on the array, or else the last node, takes the name of `node`, and the
        others are `NAME/PART`.
        """
        if value in self._names or value.operator is None:
            value = apply(ops.Reshape(value.shape), value)
        parts = list(self._missing(value, set()))
        main = next((x for x in parts if isinstance(x.operator, _PRODUCTS)), value)
        for part in parts:
            if part.operator is None:
                assert part.data is not None
                name = self.builder.fresh(f"{node.name}/constant")
                self._names[part] = self.builder.constant(name, part.data)
                continue
            name = self.builder.fresh(f"{node.name}/{part.operator.kind}")
            inputs = tuple(self._names[x] for x in part.operands)
            new = Node(name, part.operator, inputs, node.output if part is value else name)
            if part is main:
                new = replace(new, name=node.name, fused=node.fused, file_macs=node.file_macs)
            if not isinstance(part.operator, _PRODUCTS):
                new = replace(new, part_of=node.part_of or node.operator.kind)
            elif part is not main:
                new = replace(new, file_macs=0)
            self._names[part] = self.builder.append(new)
        return value

    def _missing(self, value: Value, seen: set[Value]) -> Iterator[Value]:
        if value not in self._names and value not in seen:
            seen.add(value)
            for operand in value.operands:
                yield from self._missing(operand, seen)
            yield value
