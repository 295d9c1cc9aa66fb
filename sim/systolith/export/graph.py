"""A graph's program as C: its segments, its host steps, and the tensors between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from systolith.driver.allocation import pack
from systolith.driver.program import Program, Segment
from systolith.export.c_text import Buffer, block, c_type, quoted
from systolith.export.model import Model, Port, checked, read, run, write
from systolith.export.steps import body_of
from systolith.export.steps.step import Levels, Step
from systolith.export.tables import Tables
from systolith_model import operators as ops
from systolith_model.graph import Graph, Node, TensorType


def graph_model(graph: Graph, program: Program) -> Model:
    return _Builder(graph, program).build()


def _ends(step: Segment | Node) -> tuple[Sequence[str], Sequence[str]]:
    """The tensors that it reads, and those that it makes."""
    if isinstance(step, Node):
        return step.inputs, [step.output]
    return [x.name for x in step.inputs], [x.name for x in step.outputs]


class _Builder:
    def __init__(self, graph: Graph, program: Program) -> None:
        self._graph, self._program = graph, program
        self._model = Model(graph, Tables(program), [], [], [])
        self._types = {name: tensor.type for name, tensor in graph.tensors.items()}
        self._types |= {x.name: x.type for s in program.segments for x in (*s.inputs, *s.outputs)}
        self._pointers: dict[str, str] = {}
        self._functions: dict[tuple[str, str], str] = {}
        self._levels: dict[str, Levels] = {}
        self._rounders: list[Node] = []
        """The nodes whose C is not exact."""

    def build(self) -> Model:
        graph, model = self._graph, self._model
        self._place_tensors()
        statements = list(self._statements())
        inexact = self._coming_of({node.output for node in self._rounders})
        if nodes := [f"{node.name!r} ({node.operator.kind})" for node in self._rounders]:
            more = f" and {len(nodes) - 3:,} more" * (len(nodes) > 3)
            model.warnings.append(
                "float arithmetic on the host may differ in its last bits from the golden "
                f"model's, in {', '.join(nodes[:3])}{more}"
            )
        return replace(
            model,
            inputs=[Port(name, graph.tensors[name]) for name in graph.inputs],
            outputs=[Port(x, graph.tensors[x], x not in inexact) for x in graph.outputs],
            statements=statements,
        )

    def _coming_of(self, tensors: set[str]) -> set[str]:
        """These, and all that depend on them, in this run or through the state in a later one."""
        for used, made in map(_ends, self._program.steps):
            if tensors.intersection(used):
                tensors = tensors.union(made)
        carried = {state.input for state in self._graph.states if state.output in tensors}
        return tensors if carried <= tensors else self._coming_of(tensors | carried)

    def _place_tensors(self) -> None:
        """An input or an output stays in the caller's memory. The rest share static arrays, of
        which each type has its own, so that no pointer breaks C's rules on aliasing."""
        graph = self._graph
        ends = [
            ([], [state.input for state in graph.states]),
            *map(_ends, self._program.steps),
            ([*graph.outputs, *(state.output for state in graph.states)], []),
        ]
        born = {name: time for time, (_, made) in enumerate(ends) for name in made}
        last = born | {name: time for time, (used, _) in enumerate(ends) for name in used}
        kinds = {name: c_type(self._types[name].dtype) for name in (*graph.inputs, *born)}
        for index, name in enumerate(graph.inputs):
            self._pointers[name] = f"(const {kinds[name]} *)inputs[{index}]"
        for index, name in enumerate(graph.outputs):
            if name in born:
                self._pointers[name] = f"({kinds[name]} *)outputs[{index}]"

        pools: dict[str, dict[str, range]] = defaultdict(dict)
        for name in (name for name in born if name not in self._pointers):
            pools[kinds[name]][name] = range(born[name], last[name] + 1)
        for kind, lives in pools.items():
            places = pack({name: _buffer("", self._types[name]).size for name in lives}, lives)
            pool, size = f"scratch_{kind.removesuffix('_t')}", max(x.stop for x in places.values())
            self._model.definitions.append(f"static {kind} {pool}[{size}];")
            self._pointers |= {name: f"{pool} + {x.start}" for name, x in places.items()}

    def _pointer(self, name: str) -> str:
        if name not in self._pointers:
            self._pointers[name] = self._model.tables.add(self._program.constants[name]).name
        return self._pointers[name]

    def _span(self, name: str) -> tuple[str, int]:
        return self._pointer(name), _buffer("", self._types[name]).bytes

    def _statements(self) -> Iterator[str]:
        graph, segments = self._graph, count()
        states = {x: self._model.tables.add_state(x.initial) for x in graph.states}
        yield from (read(address, *self._span(x.input)) for x, address in states.items())
        for number, step in enumerate(self._program.steps):
            if isinstance(step, Node):
                yield f"\n/* Step {number}: {quoted(step.name)}, {quoted(step.operator.kind)}. */"
                yield self._host_step(number, step)
                continue
            yield f"\n/* Step {number}: the accelerator. */"
            yield from (write(x.address, *self._span(x.name)) for x in step.inputs)
            yield run(next(segments))
            yield from (read(x.address, *self._span(x.name)) for x in step.outputs)
        for index, name in enumerate(graph.outputs):
            pointer, size = self._span(name)
            if not pointer.endswith(own := f"outputs[{index}]"):
                yield f"memcpy({own}, {pointer}, {size});"
        # Last, so that a run that fails leaves the state as it was.
        yield from (write(address, *self._span(x.output)) for x, address in states.items())

    def _host_step(self, number: int, node: Node) -> str:
        operator, types = node.operator, self._types
        inputs = [_buffer(f"x{index}", types[name]) for index, name in enumerate(node.inputs)]
        levels = self._levels.get(node.inputs[0])
        step = Step(inputs, _buffer("y", types[node.output]), self._model.tables, levels)
        if isinstance(operator, ops.Dequantize) and inputs[0].dtype.itemsize == 1:
            self._levels[node.output] = Levels(operator, inputs[0].dtype)
        elif levels and isinstance(operator, ops.Reshape | ops.Transpose | ops.Slice):
            self._levels[node.output] = levels

        if (body := body_of(operator, step)) is None:
            return self._callback(number, node, step)
        if not step.exact:
            self._rounders.append(node)
        parameters = [f"const {c_type(x.dtype)} *{x.name}" for x in inputs]
        key = ", ".join([*parameters, f"{c_type(step.output.dtype)} *y"]), body
        if key not in self._functions:
            self._functions[key] = f"step_{number}"
            opening = f"static systolith_result step_{number}({key[0]})"
            self._model.definitions.append(block(opening, body, "return SYSTOLITH_OK;"))
        return checked(self._functions[key], *map(self._pointer, (*node.inputs, node.output)))

    def _callback(self, number: int, node: Node, step: Step) -> str:
        name, kind = f"systolith_model_step_{number}", node.operator.kind
        *inputs, output = (f"{x.dtype}{list(x.shape)}" for x in (*step.inputs, step.output))
        self._model.callbacks[name] = (
            f"Step {number} of manifest.json: {quoted(node.name)}, {quoted(kind)}, "
            f"from {' and '.join(inputs)} to {output}."
        )
        self._model.warnings.append(
            f"node {node.name!r} ({kind}) has no C form: set the callback {name} to compute it"
        )
        return block(
            "",
            f"const void *const operands[] = {{{', '.join(map(self._pointer, node.inputs))}}};",
            checked(name, "program->device->context", "operands", self._pointer(node.output)),
        )


def _buffer(name: str, type: TensorType) -> Buffer:
    return Buffer(name, type.shape, type.dtype)
