"""Random graphs, through the driver, against the golden model."""

from systolith import driver
from systolith.check import Checker, Golden
from systolith.check.audit import audit
from systolith.check.interpreter import memory_addresses
from systolith.device import DRAM, SRAM
from systolith.errors import HardwareError
from systolith.regress.bench import Bench, expect
from systolith.regress.dice import Dice
from systolith.regress.graphs import (
    random_chain,
    random_inputs,
    random_layer,
    random_network,
    random_vector_network,
)
from systolith.regress.stream_runs import CAUSES, record_addresses
from systolith.report.text import dimensions
from systolith_hw.isa import Store
from systolith_model.graph import Graph
from systolith_model.passes import lower


def layer(bench: Bench, dice: Dice) -> None:
    _check(bench, dice, random_layer(dice), audited=False)


def network(bench: Bench, dice: Dice) -> None:
    _check(bench, dice, random_network(dice), audited=True)


def chain(bench: Bench, dice: Dice) -> None:
    _check(bench, dice, random_chain(dice), audited=False)


def vector(bench: Bench, dice: Dice) -> None:
    _check(bench, dice, random_vector_network(dice), audited=True)


def _check(bench: Bench, dice: Dice, graph: Graph, *, audited: bool) -> None:
    """An audit finds a missing dependency even where the timing of this run hides it."""

    def shape(tensor: str) -> str:
        return dimensions(graph.tensors[tensor].shape)

    bench.summary = ", ".join(
        f"{node.name} {shape(node.inputs[0])} -> {shape(node.output)}" for node in graph.nodes
    )
    observe, fuse = dice.chance(0.2), not dice.chance(0.1)
    planned_for = dice.one_of(SRAM, DRAM)
    lowered = lower(graph) if fuse else graph
    program = driver.compile_graph(lowered, bench.config, planned_for, observe=observe, fuse=fuse)
    commands = [command for segment in program.segments for command in segment.commands]
    bench.prepare(dice, range(program.memory_bytes), commands)
    inputs = random_inputs(graph, dice.data())
    execution = driver.run_program(program, bench, inputs)

    expect(
        "what was not read back", {*graph.outputs} - {*execution.tensors, *program.constants}, set()
    )
    golden = Golden(graph, lowered, program, inputs)
    checker = Checker(program, golden, {}, bench.base, bench.simulation.writers)
    checker.follow(bench.simulation.take_writes())
    if mismatch := checker.finish(execution.tensors):
        raise HardwareError("\n".join(filter(None, (mismatch["message"], mismatch["command"]))))
    for segment in program.segments if audited else ():
        if flaw := audit(program, segment, golden):
            raise HardwareError(f"The compiler is at fault: {flaw}")
    bench.check_no_stray_write(
        *(memory_addresses(command) for command in commands if isinstance(command, Store)),
        *(record_addresses(s.profile_address, len(s.turns) - 1) for s in program.segments),
    )
    for counters in execution.counters:
        causes = sum(getattr(counters, cause) for cause in CAUSES)
        expect("the sum of a layer's causes", causes, counters.cycles)

    for segment in program.segments:
        bench.bins["graph.several_layers"] += len(segment.layers) > 1
        bench.bins["graph.chained"] += len(segment.turns) > len(segment.layers)
        bench.bins["graph.matmul"] += any(layer.op == "matmul" for layer in segment.layers)
        bench.bins["graph.fused"] += any(layer.fused for layer in segment.layers)
    layers = [layer for segment in program.segments for layer in segment.layers]
    accelerated = {name for layer in layers for name in (layer.name, *layer.fused)}
    bench.bins.update(
        f"operator.{node.operator.kind}" for node in graph.nodes if node.name in accelerated
    )
